//! Commands that show the store to other tools.

mod daemon;
mod mount;
mod run;

use anyhow::Result;

use super::{Context, Exit};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Mount(mount::MountArgs),
    Umount(mount::UmountArgs),
    Run(run::RunArgs),
}

impl Command {
    pub(crate) fn run(self, context: impl FnOnce() -> Result<Context>) -> Result<Exit> {
        match self {
            Self::Mount(args) => args.run(&context()?),
            Self::Umount(args) => args.run(),
            Self::Run(args) => args.run(&context()?),
        }
    }
}
