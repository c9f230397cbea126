//! One function's instructions, each with its share of the samples and its source line.

mod choose;
mod objdump;

use std::io::{self, Write};

use buildidfs_store::{BuildId, RawPath, printable};
use console::style;
use foldhash::HashMap;
use serde::Serialize;

pub(crate) use objdump::Objdump;

use super::columns::{fit, share};
use super::filter::Filter;
use super::load::{Binary, Loaded};
use super::model::{Event, Weight};
use super::symbols::dwarf::Scope;
use super::symbols::{demangle, symtab};
use super::unresolved::Reason;

#[derive(Debug, thiserror::Error)]
pub(crate) enum AnnotateError {
    #[error("no function named {query} has samples; these have:{candidates}")]
    Unknown { query: String, candidates: String },
    #[error(
        "{query} is ambiguous; give one of these as NAME@ADDRESS, or its build-id to --dsos:{candidates}"
    )]
    Ambiguous { query: String, candidates: String },
    #[error("the code of {object} is not at hand: {reason}")]
    NoCode { object: String, reason: Reason },
    #[error("{program} could not disassemble the function: {problem}")]
    Objdump { program: String, problem: String },
}

#[derive(Serialize)]
struct Instruction {
    #[serde(serialize_with = "in_hex")]
    address: u64,
    text: String,
    #[serde(flatten)]
    weight: Weight,
    /// The share of the function.
    percent: f64,
    #[serde(flatten)]
    origin: Option<SourceLine>,
}

/// As a number, a kernel's address would be rounded by jq and JavaScript.
fn in_hex<S: serde::Serializer>(address: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{address:#x}"))
}

#[derive(PartialEq, Serialize)]
struct SourceLine {
    file: RawPath,
    line: u32,
    /// The line's text, if the file is stored as it was built.
    source: Option<String>,
    /// The inlined function that the line belongs to.
    inlined: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Annotation<'a> {
    symbol: &'a str,
    dso: &'a str,
    build_id: Option<BuildId>,
    event: &'a str,
    #[serde(flatten)]
    weight: Weight,
    /// The share of the profile.
    percent: f64,
    instructions: Vec<Instruction>,
    /// Why the DWARF cannot be read, if so.
    #[serde(skip)]
    unreadable: Option<Reason>,
}

impl<'a> Annotation<'a> {
    pub(crate) fn new(
        loaded: &'a Loaded,
        event: &'a Event,
        filter: &Filter,
        query: &str,
        objdump: &Objdump,
    ) -> Result<Self, AnnotateError> {
        let recording = &loaded.recording;
        let chosen = choose::choose(recording, event, filter, query)?;
        let object = &recording.objects[chosen.function.object];
        let no_code = |reason| AnnotateError::NoCode { object: object.name.clone(), reason };
        let binary = loaded.binary(chosen.function.object).map_err(no_code)?;
        let executable = &binary.executable;

        let file = binary.on_disk().map_err(no_code)?;
        let section = symtab::module_text(executable).filter(|_| executable.is_relocatable);
        let section = section.map(|index| printable(&executable.sections[index].name));
        let mut listing =
            objdump.disassemble(&file.path(), chosen.symbol.start..chosen.symbol.end, section)?;
        let functions = binary.functions().map_err(no_code)?;
        listing.sort_by_key(|&(address, _)| address);

        let mut weights = vec![Weight::default(); listing.len()];
        for count in
            filter.counts(recording, event).filter(|count| recording.sampled_function(count) == chosen.id)
        {
            let sampled = recording.sites[count.stack.site].address;
            weights[listing.partition_point(|&(address, _)| address <= sampled).saturating_sub(1)] +=
                count.weight;
        }
        let addresses: Vec<u64> = listing.iter().map(|&(address, _)| address).collect();
        let (scopes, unreadable) = match binary.scopes(&addresses) {
            Ok(scopes) => (scopes, None),
            Err(reason) => (Vec::new(), Some(reason)),
        };
        let mut origins = source_lines(binary, scopes).into_iter();
        let instructions = listing.into_iter().zip(weights).map(|((address, text), weight)| Instruction {
            address,
            text: objdump::rename_target(&text, &functions),
            weight,
            percent: weight.percent_of(chosen.weight),
            origin: origins.next().flatten(),
        });
        Ok(Self {
            symbol: &chosen.function.name,
            dso: &object.name,
            build_id: object.id,
            event: &event.name,
            weight: chosen.weight,
            percent: chosen.weight.percent_of(event.total),
            instructions: instructions.collect(),
            unreadable,
        })
    }

    /// Writes each run of instructions under its source line. Lines are cut to `width`, if there is one.
    pub(crate) fn write_text(
        &self,
        out: &mut dyn Write,
        show_samples: bool,
        width: Option<usize>,
    ) -> io::Result<()> {
        let build = self.build_id.map(|id| format!(", build {id}")).unwrap_or_default();
        writeln!(out, "{} in {}{build}", style(self.symbol).bold(), self.dso)?;
        writeln!(
            out,
            "{} samples of {}, {:.2}% of the profile\n",
            self.weight.samples, self.event, self.percent
        )?;
        let figures = |percent: &str, samples: &str| {
            let percent = console::pad_str(percent, 7, console::Alignment::Right, None);
            if show_samples { format!("{percent}  {samples:>7}") } else { percent.into_owned() }
        };
        writeln!(out, "{}", style(figures("Percent", "Samples") + "  Source and instructions").bold())?;
        let mut last = None;
        for Instruction { address, text, weight, percent, origin } in &self.instructions {
            if let Some(origin) = origin.as_ref().filter(|&origin| last.replace(origin) != Some(origin)) {
                writeln!(out, "{}", fit(&format!("{}  {}", figures("", ""), origin.describe()), width))?;
            }
            let cost = if weight.samples == 0 {
                figures("", "")
            } else {
                figures(&share(*percent), &weight.samples.to_string())
            };
            writeln!(
                out,
                "{}",
                fit(&format!("{cost}    {}  {text}", style(format!("{address:x}:")).dim()), width)
            )?;
        }
        let origins = || self.instructions.iter().filter_map(|instruction| instruction.origin.as_ref());
        if let Some(reason) = &self.unreadable {
            writeln!(out, "\nNo source lines: {reason}.")?;
        } else if origins().next().is_none() {
            writeln!(out, "\nNo source lines: the store has no DWARF for this function.")?;
        } else if origins().all(|origin| origin.source.is_none()) {
            writeln!(
                out,
                "\nNo source text: run `buildidfs add BINARY` in the unchanged source tree to keep it."
            )?;
        }
        Ok(())
    }
}

impl SourceLine {
    fn describe(&self) -> String {
        let inlined = self.inlined.as_ref().map(|name| format!(" in {name}")).unwrap_or_default();
        let place = style(format!("{}:{}{inlined}", self.file.base_name(), self.line)).cyan();
        self.source
            .as_ref()
            .map_or_else(|| place.to_string(), |source| format!("{place}  {}", style(source).bold()))
    }
}

fn source_lines(binary: &Binary, scopes: Vec<Vec<Scope>>) -> Vec<Option<SourceLine>> {
    let mut files = HashMap::<RawPath, Vec<String>>::default();
    let read = |file: &RawPath| {
        let content = binary.source(file).unwrap_or_default();
        let lines = content.split_inclusive(|&byte| byte == b'\n');
        lines.map(|line| printable(line.trim_ascii()).replace("\\x09", " ")).collect()
    };
    let origins = scopes.into_iter().map(|scopes| {
        let innermost = scopes.into_iter().next()?;
        let (file, line) = innermost.line?;
        let source =
            files.entry(file.clone()).or_insert_with_key(read).get(line.checked_sub(1)? as usize).cloned();
        Some(SourceLine { file, line, source, inlined: innermost.inlined.map(|name| demangle(&name)) })
    });
    origins.collect()
}
