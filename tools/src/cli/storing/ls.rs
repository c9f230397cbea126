//! `buildidfs ls`.

use std::io::Write;

use anyhow::Result;
use buildidfs_store::{Build, BuildId, ElfKind, RawPath, Role};
use rayon::prelude::*;

use crate::cli::{Context, Exit};
use crate::config::Size;
use crate::ui;

#[derive(clap::Args)]
#[command(after_help = "\
Each line gives an id, the size of its main file, what is held for it, and the path it was first seen at.

Examples:
  buildidfs ls | grep libc
  buildidfs ls --json 4f2a")]
pub(crate) struct Args {
    /// List only the ids that start with this
    prefix: Option<String>,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize)]
struct Row {
    id: BuildId,
    size: u64,
    holds: Vec<&'static str>,
    path: RawPath,
}

/// What is held for an id, in a word each.
pub(super) fn holds(build: &Build) -> Vec<&'static str> {
    let kind = build.executable_fact().and_then(|fact| fact.elf()).map(|elf| elf.kind);
    let debug =
        build.debug.and_then(|debug| build.facts.iter().find(|fact| Some(fact.object) == debug.object()));
    let dwarf = debug.and_then(|fact| fact.elf()).map(|elf| elf.dwarf);
    [
        ("conflict", !build.conflict.is_empty()),
        ("elf", kind == Some(ElfKind::Program)),
        ("module", kind == Some(ElfKind::Module)),
        ("vmlinux", kind == Some(ElfKind::Kernel)),
        ("vdso", build.vdso.is_some()),
        ("kallsyms", !build.kallsyms.is_empty()),
        ("symbols", dwarf == Some(false)),
        ("debug", dwarf == Some(true)),
        ("dwp", build.dwp.is_some()),
        ("dwo", build.dwos.is_some()),
        ("sources", build.sources.is_some()),
    ]
    .into_iter()
    .filter_map(|(word, held)| held.then_some(word))
    .collect()
}

impl Row {
    fn of(build: Build) -> Option<Self> {
        let main = build.facts.iter().find(|fact| !matches!(fact.role, Role::Probes))?;
        Some(Self {
            id: build.id,
            size: main.object.size,
            holds: holds(&build),
            path: main.origin.path.clone(),
        })
    }
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let store = context.local_store()?;
        let prefix = self.prefix.unwrap_or_default().to_ascii_lowercase();
        let (mut out, mut all, mut exit) = (ui::stdout(), Vec::new(), Exit::Done);
        for ids in crate::ids::candidates(&store, &prefix)?.chunks(1024) {
            for build in ids
                .par_iter()
                .map(|id| store.build(id).map(|build| build.and_then(Row::of)))
                .collect::<Vec<_>>()
            {
                match build.map(|row| row.filter(|row| row.id.to_string().starts_with(&prefix))) {
                    Ok(Some(row)) if self.json => all.push(row),
                    Ok(Some(row)) => writeln!(
                        out,
                        "{:40} {:>10}  {:17}  {}",
                        row.id,
                        Size(row.size),
                        row.holds.join(","),
                        row.path
                    )?,
                    Ok(None) => {}
                    Err(error) => {
                        ui::error(&error.into());
                        exit = Exit::Failed;
                    }
                }
            }
        }
        out.flush()?;
        if self.json {
            ui::print_json(&all)?;
        }
        Ok(exit)
    }
}
