//! The id that a file gets in the profile, which is only known once its capture has ended.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use buildidfs_store::{BuildId, Capture, RawPath};
use rustix::io::Errno;

/// Why a file was not captured.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(in crate::live) enum Reason {
    #[error("it was deleted or replaced before it could be opened")]
    Gone,
    #[error("it was overwritten before it could be copied")]
    Overwritten,
    #[error("it changed just as it was mapped, and no build-id of its own tells which content ran")]
    Unproven,
    #[error("it is not an ELF file")]
    NotElf,
    #[error("the file at its path is another build by now")]
    Replaced,
    #[error("its addresses are hidden from this user by kernel.kptr_restrict or kernel.perf_event_paranoid")]
    Hidden,
    #[error("the store refused it: {0}")]
    Refused(String),
    #[error("too many files were waiting to be copied")]
    TooMany,
    #[error("it cannot be read: {0}")]
    Unreadable(String),
    #[error("the store failed: {0}")]
    Store(String),
    #[error("storing it would have left no room for the profile")]
    NoRoom,
    #[error("the stream could not wait any longer for its capture")]
    TooSlow,
    #[error("the recorder was interrupted during its capture")]
    Interrupted,
}

impl From<io::Error> for Reason {
    fn from(error: io::Error) -> Self {
        match Errno::from_io_error(&error) {
            Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::XDEV | Errno::SRCH) => Self::Gone,
            _ => Self::Unreadable(error.to_string()),
        }
    }
}

/// How a capture ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::live) enum Verdict {
    /// The store serves the file under this id.
    Kept(BuildId),
    /// The file was missed. It keeps its own id, so that a copy stored later serves it, for as long
    /// as nothing suggests that the id also stands for another file.
    Presumed(BuildId),
    /// The file was missed, and gets its stand-in.
    Missed,
}

/// One version of one file, from its first mapping on.
#[derive(Debug)]
pub(in crate::live) struct Ticket {
    pub(super) path: RawPath,
    /// The id that the kernel read from the file.
    pub(super) own: Option<BuildId>,
    /// An id that no file has, so that no tool finds a wrong one.
    pub(in crate::live) stand_in: BuildId,
    verdict: OnceLock<Verdict>,
    committed: AtomicBool,
}

impl Ticket {
    pub(in crate::live) fn new(path: RawPath, own: Option<BuildId>, stand_in: BuildId) -> Self {
        Self { path, own, stand_in, verdict: OnceLock::new(), committed: AtomicBool::new(false) }
    }

    /// How to take in the file, if nothing more is known of it.
    pub(super) fn how(&self) -> Capture<'static> {
        Capture {
            path: self.path.clone(),
            expected: self.own,
            ran: true,
            may_derive: true,
            ..Capture::default()
        }
    }

    pub(in crate::live) fn verdict(&self) -> Option<Verdict> {
        self.verdict.get().copied()
    }

    /// Gives the verdict, unless there is one already.
    pub(in crate::live) fn decide(&self, verdict: Verdict) -> bool {
        self.verdict.set(verdict).is_ok()
    }

    /// The id to write now.
    pub(in crate::live) fn id(&self) -> BuildId {
        match self.verdict() {
            Some(Verdict::Kept(id) | Verdict::Presumed(id)) => id,
            Some(Verdict::Missed) | None => self.stand_in,
        }
    }

    /// Notes that the store has nothing more to do for it.
    pub(in crate::live) fn close(&self) {
        self.committed.store(true, Ordering::Release);
    }

    /// Whether another process that is told the id will find all that it ever will.
    pub(in crate::live) fn is_closed(&self) -> bool {
        self.committed.load(Ordering::Acquire)
    }
}
