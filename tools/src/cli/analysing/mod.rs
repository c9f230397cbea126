//! Commands for analysing.

use super::{Context, Exit};

#[derive(clap::Subcommand)]
pub(crate) enum Command {}

impl Command {
    pub(crate) fn run(self, _context: &Context) -> anyhow::Result<Exit> {
        match self {}
    }
}
