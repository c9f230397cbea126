//! The commands that help with the others.

use std::io::Write;

use anyhow::Result;

use super::{Context, Exit};
use crate::doctor::{self, Check, Status};
use crate::ui;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Check what works on this machine, and say how to fix what does not
    #[command(after_help = "\
Tries perf events, kernel symbols, FUSE, the store, the remotes, and the perf, gdb and objdump at hand.
It fails only if profiles cannot be recorded and stored.

Example:
  buildidfs doctor")]
    Doctor {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Print the completion script for a shell
    #[command(after_help = "\
Examples:
  buildidfs completions bash > ~/.local/share/bash-completion/completions/buildidfs
  buildidfs completions zsh > ~/.zfunc/_buildidfs
  buildidfs completions fish > ~/.config/fish/completions/buildidfs.fish")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

impl Command {
    pub(crate) fn run(self, context: impl FnOnce() -> Result<Context>) -> Result<Exit> {
        match self {
            Self::Doctor { json } => doctor(&context()?, json),
            Self::Completions { shell } => {
                // The generator panics when its output fails.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut super::definition(), "buildidfs", &mut script);
                std::io::stdout().write_all(&script)?;
                Ok(Exit::Done)
            }
        }
    }
}

fn doctor(context: &Context, json: bool) -> Result<Exit> {
    let progress = ui::spinner("checking");
    let checks = doctor::examine(context.local_store(), &context.remotes()?)?;
    drop(progress);
    ui::despite_closed_pipe(if json {
        ui::print_json(&checks)
    } else {
        ui::print_lines(checks.iter().map(describe))
    })?;
    Ok(if checks.iter().any(|check| check.status == Status::Failed) { Exit::Failed } else { Exit::Done })
}

fn describe(Check { check, status, detail, fix }: &Check) -> String {
    let status = match status {
        Status::Ok => console::style("ok").green(),
        Status::Warning => console::style("warning").yellow(),
        Status::Failed => console::style("FAILED").red(),
    };
    let fix = fix.as_ref().map(|fix| format!("\n{:24} fix: {fix}", "")).unwrap_or_default();
    format!("{status:8} {check:15} {detail}{fix}")
}
