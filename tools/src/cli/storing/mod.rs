//! The commands that fill, inspect and look after a store.

use super::{Context, Exit};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the stored build-ids
    Ls,
}

impl Command {
    pub(crate) fn run(self, context: &Context) -> anyhow::Result<Exit> {
        context.local_store().map(|_| Exit::Done)
    }
}
