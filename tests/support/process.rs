//! Running programs, with a guard against hangs and their output in every failure.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, kill_process_group, pidfd_open};

/// Far longer than anything takes, even on a busy machine.
const HANG: Duration = Duration::from_secs(300);

/// Polls until `condition` holds.
#[track_caller]
pub(crate) fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < HANG / 4, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Ways to run a command. Its stdout and stderr are captured, and its stdin is empty unless it was set.
pub(crate) trait Run {
    /// Starts it in a process group of its own, which is killed when the value is dropped.
    fn start(&mut self) -> Running;

    /// Runs it to its end, whatever its status.
    #[track_caller]
    fn finish(&mut self) -> Finished {
        self.start().finish()
    }

    /// Runs it, and requires success.
    #[track_caller]
    fn ok(&mut self) -> Finished {
        self.finish().exited(0)
    }

    /// Runs it, and requires this exit status.
    #[track_caller]
    fn exits(&mut self, code: i32) -> Finished {
        self.finish().exited(code)
    }

    /// Gives it these bytes as its stdin.
    fn input(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self;
}

impl Run for Command {
    #[track_caller]
    fn start(&mut self) -> Running {
        // Files, not pipes: a daemon that inherits one cannot keep the test waiting.
        let [stdout, stderr] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let append = |file: &tempfile::NamedTempFile| File::options().append(true).open(file).unwrap();
        let command = format!("{:?} {:?}", self.get_program(), self.get_args().collect::<Vec<_>>());
        self.stdout(append(&stdout)).stderr(append(&stderr)).process_group(0);
        let mut child = self.spawn();
        // Another test's fork may briefly hold the descriptor through which the program was written.
        wait_until("the program is not busy", || {
            let busy = matches!(&child, Err(error) if error.kind() == std::io::ErrorKind::ExecutableFileBusy);
            if busy {
                child = self.spawn();
            }
            !busy
        });
        let child = child.unwrap_or_else(|error| panic!("cannot start {command}: {error}"));
        Running { child, command, stdout, stderr }
    }

    fn input(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes.as_ref()).and_then(|()| file.rewind()).unwrap();
        self.stdin(file)
    }
}

/// A program that was started.
pub(crate) struct Running {
    child: Child,
    command: String,
    stdout: tempfile::NamedTempFile,
    stderr: tempfile::NamedTempFile,
}

fn text(file: &tempfile::NamedTempFile) -> String {
    String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned()
}

impl Running {
    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Signals the program alone.
    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Signals the program and its children, as Ctrl-C does.
    pub(crate) fn signal_group(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Whether it ends within `time`.
    pub(crate) fn ends_within(&self, time: Duration) -> bool {
        let handle = pidfd_open(Pid::from_child(&self.child), PidfdFlags::empty()).unwrap();
        let timeout = Timespec::try_from(time).unwrap();
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&handle, PollFlags::IN)], Some(&timeout)))
            .unwrap()
            == 1
    }

    /// What it has written to stdout so far.
    pub(crate) fn stdout(&self) -> String {
        text(&self.stdout)
    }

    /// What it has written to stderr so far.
    pub(crate) fn stderr(&self) -> String {
        text(&self.stderr)
    }

    /// Waits for its end.
    #[track_caller]
    pub(crate) fn finish(mut self) -> Finished {
        assert!(self.ends_within(HANG), "{} hangs\n{}", self.command, self.stderr());
        // Whatever it left in its group goes too, while the id is still the unreaped child's.
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let status = self.child.wait().unwrap();
        Finished {
            code: status.code().or(status.signal().map(|signal| 128 + signal)).unwrap(),
            bytes: std::fs::read(&self.stdout).unwrap(),
            stdout: self.stdout(),
            stderr: self.stderr(),
            command: self.command.clone(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

/// A program that has ended.
pub(crate) struct Finished {
    /// Its exit status, or 128 plus the signal that ended it.
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
    /// Its stdout, unchanged.
    pub(crate) bytes: Vec<u8>,
    command: String,
}

impl std::fmt::Display for Finished {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} gave {}\n--- stdout\n{:.6000}\n--- stderr\n{:.6000}",
            self.command, self.code, self.stdout, self.stderr
        )
    }
}

impl Finished {
    #[track_caller]
    pub(crate) fn exited(self, code: i32) -> Self {
        assert!(self.code == code, "expected status {code}, but {self}");
        self
    }

    /// Requires `text` in its stdout.
    #[track_caller]
    pub(crate) fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "expected {text:?} on stdout, but {self}");
        self
    }

    /// Requires `text` in its stderr.
    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected {text:?} on stderr, but {self}");
        self
    }

    /// Requires that `text` is in neither.
    #[track_caller]
    pub(crate) fn omits(self, text: &str) -> Self {
        assert!(
            !self.stdout.contains(text) && !self.stderr.contains(text),
            "expected no {text:?}, but {self}"
        );
        self
    }

    #[track_caller]
    pub(crate) fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in the JSON of {self}"))
    }
}
