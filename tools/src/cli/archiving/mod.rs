//! Commands for archives, and for the ids in a profile.

mod archive;
mod buildid_list;
mod export;
mod inject;
mod restore;

use std::path::PathBuf;

use buildidfs_fuse::MountPoint;

use super::{Context, Exit, SourceArgs};
use crate::profile::{Missing, Places};
use crate::ui;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Archive(archive::Args),
    Restore(restore::Args),
    BuildidList(buildid_list::Args),
    Inject(inject::Args),
}

impl Command {
    pub(crate) fn run(self, context: &Context) -> anyhow::Result<Exit> {
        match self {
            Self::Archive(args) => args.run(context),
            Self::Restore(args) => args.run(context),
            Self::BuildidList(args) => args.run(context),
            Self::Inject(args) => args.run(context),
        }
    }
}

impl Context {
    /// Where the files of a stock recording are looked for.
    pub(crate) fn places(&self, sources: &SourceArgs) -> anyhow::Result<Places> {
        // Our own mount may stand in for the cache. What it serves for an id need not be what ran.
        let is_mount = |dir: &PathBuf| MountPoint::at(dir).is_ok_and(|point| point.is_mounted());
        let cache = crate::run::perfconfig::buildid_dir().filter(|dir| !is_mount(dir));
        let debug_dirs = self.config.debug_dirs.clone();
        Ok(Places { cache, debug_dirs, sources: self.source_roots(sources)? })
    }
}

/// Names each missing binary, and gives the status that follows.
pub(crate) fn report_missing<'a>(missing: impl IntoIterator<Item = &'a Missing>) -> Exit {
    let named = missing.into_iter().inspect(|missing| ui::warn(format_args!("missing: {missing}"))).count();
    if named == 0 { Exit::Done } else { Exit::Missing }
}
