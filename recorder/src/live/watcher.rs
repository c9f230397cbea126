//! The thread that reacts to each mapping at once, however busy the writing of samples is.

use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::capture::Catcher;
use super::listener::Listener;
use super::lock;
use super::sys::{self, MappedRing};

/// Mappings come in bursts, and a workload that finds the thread pausing does not pay for waking it.
/// Starting and deleting a program takes several times as long.
const PAUSE: Duration = Duration::from_micros(250);

/// The tracking rings, and what acts on their records.
pub(super) struct Watch {
    pub(super) listener: Listener<MappedRing>,
    pub(super) catcher: Catcher,
}

impl Watch {
    /// Acts on all that the rings hold.
    pub(super) fn catch_up(&mut self, last: bool) {
        self.listener.listen(last).into_iter().for_each(|notice| self.catcher.observe(notice));
    }
}

/// Runs until it is dropped.
pub(super) struct Watcher {
    watch: Arc<Mutex<Watch>>,
    /// The thread, and a pipe whose closing ends it.
    running: Option<(JoinHandle<()>, PipeWriter)>,
}

impl Watcher {
    /// Starts the thread, which `wakers` wake, and waits until it runs.
    pub(super) fn start(watch: Watch, wakers: Vec<OwnedFd>) -> io::Result<Self> {
        let watch = Arc::new(Mutex::new(watch));
        let ((ended, end), (ready, is_ready)) = (io::pipe()?, mpsc::channel::<()>());
        let shared = watch.clone();
        let thread = thread::Builder::new().name("watch".into()).spawn(move || {
            sys::hurry_this_thread();
            drop(ready);
            let sources = [ended.as_fd()].into_iter().chain(wakers.iter().map(AsFd::as_fd));
            let mut sources: Vec<_> = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
            let mut timeout = None;
            while poll(&mut sources, timeout.as_ref()).is_err() || sources[0].revents().is_empty() {
                let mut watch = lock(&shared);
                if !watch.catcher.is_full() {
                    watch.catch_up(false);
                }
                timeout = watch.listener.expects_more().then(Timespec::default);
                drop(watch);
                thread::sleep(PAUSE);
            }
        })?;
        let _ = is_ready.recv();
        Ok(Self { watch, running: Some((thread, end)) })
    }

    /// Keeps the thread out while the caller looks.
    pub(super) fn lock(&self) -> MutexGuard<'_, Watch> {
        lock(&self.watch)
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        if let Some((thread, end)) = self.running.take() {
            drop(end);
            let _ = thread.join();
        }
    }
}
