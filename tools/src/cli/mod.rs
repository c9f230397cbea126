//! The command line: what can be typed, and how a command's end becomes an exit status.

mod analysing;
mod archiving;
mod context;
mod habits;
mod helping;
mod mounting;
mod recording;
mod storing;
mod team;

use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use buildidfs_store::Error;
use clap::{CommandFactory, Parser};

use crate::ui::{self, Usage};
use context::{Context, SourceArgs};

/// Keeps the exact binaries that a profile or core ran, and shows them to stock perf, objdump and gdb
#[derive(Parser)]
#[command(name = "buildidfs", version, max_term_width = 110, after_help = EXAMPLE)]
struct Cli {
    #[command(flatten)]
    global: context::GlobalArgs,
    #[command(subcommand)]
    command: Command,
}

const EXAMPLE: &str = "\
Example:
  buildidfs record -- ./app        # then rebuild or delete ./app
  buildidfs run -- perf annotate   # stock perf, on the bytes that ran";

#[derive(clap::Subcommand)]
enum Command {
    #[command(flatten)]
    Recording(recording::Command),
    #[command(flatten)]
    Mounting(mounting::Command),
    #[command(flatten)]
    Analysing(analysing::Command),
    #[command(flatten)]
    Storing(storing::Command),
    #[command(flatten)]
    Archiving(archiving::Command),
    #[command(flatten)]
    Team(team::Command),
    #[command(flatten)]
    Helping(helping::Command),
}

/// How a command that had no error ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    /// 0.
    Done,
    /// 1: it has said what failed.
    Failed,
    /// 3: a binary that a profile or core needs is missing, and was named.
    Missing,
    /// 4: a regression past `diff --fail-above`.
    Regression,
    /// The status of the user's own command; 128 plus the signal if one ended it.
    Child(ExitStatus),
}

/// The definition of the command line, from which the manual pages are made.
pub fn definition() -> clap::Command {
    Cli::command()
}

impl Cli {
    fn run(self) -> anyhow::Result<Exit> {
        // Unmounting and completions do without the configuration, so that a mistake in it cannot stop them.
        let context = || Context::new(self.global);
        match self.command {
            Command::Recording(command) => command.run(&context()?),
            Command::Mounting(command) => command.run(context),
            Command::Analysing(command) => command.run(&context()?),
            Command::Storing(command) => command.run(&context()?),
            Command::Archiving(command) => command.run(&context()?),
            Command::Team(command) => command.run(&context()?),
            Command::Helping(command) => command.run(context),
        }
    }
}

/// Runs the command that this process's arguments name.
pub fn main() -> ExitCode {
    let cli: Cli = habits::parse();
    // Once there are threads, each growth of the descriptor table waits some milliseconds for all cores.
    drop(rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), 1000));
    ExitCode::from(match cli.run() {
        Ok(Exit::Done) => 0,
        Ok(Exit::Failed) => 1,
        Ok(Exit::Missing) => 3,
        Ok(Exit::Regression) => 4,
        Ok(Exit::Child(status)) => {
            status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
        }
        Err(error) if is_closed_pipe(&error) => 0,
        Err(error) => {
            ui::error(&error);
            if error
                .chain()
                .any(|cause| matches!(cause.downcast_ref(), Some(Error::Damaged { .. } | Error::Missing(_))))
            {
                ui::note("`buildidfs verify` finds all damage, and says how to mend it");
            }
            if error.is::<Usage>() { 2 } else { 1 }
        }
    })
}

/// Whether the reader of our output has left, as `head` does. Only a bare error counts: one with
/// context is about some other pipe or socket.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.chain().count() == 1
        && error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
