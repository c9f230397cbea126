//! The commands that fill, inspect and look after a store.

mod add;
mod cat;
mod gc;
mod ls;
mod profiles;
mod rm;
mod show;
mod verify;
mod verify_kernel;
mod watch;

use super::{Context, Exit};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Store ELF files, trees, packages and perf caches, or all that a profile or core needs
    Add(add::Args),
    /// Store each build as it is finished
    Watch(watch::Args),
    /// List the stored build-ids
    #[command(visible_alias = "list")]
    Ls(ls::Args),
    /// Show what is known of a build-id
    Show(show::Args),
    /// Write a stored file to standard output
    Cat(cat::Args),
    /// List the named profiles
    Profiles(profiles::Args),
    /// Remove build-ids or named profiles
    Rm(rm::Args),
    /// Check every stored file, and say how to mend what is wrong
    Verify(verify::Args),
    /// Evict the least recently used, down to a size or an age
    Gc(gc::Args),
}

impl Command {
    pub(crate) fn run(self, context: &Context) -> anyhow::Result<Exit> {
        match self {
            Self::Add(args) => args.run(context),
            Self::Watch(args) => args.run(context),
            Self::Ls(args) => args.run(context),
            Self::Show(args) => args.run(context),
            Self::Cat(args) => args.run(context),
            Self::Profiles(args) => args.run(context),
            Self::Rm(args) => args.run(context),
            Self::Verify(args) => args.run(context),
            Self::Gc(args) => args.run(context),
        }
    }
}
