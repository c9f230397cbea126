//! The thread that reacts to each mapping at once, however busy the writing of samples is.

use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::capture::{Catcher, Encounters};
use super::listener::Listener;
use super::lock;
use super::ring::Ring;
use super::sys::{self, MappedRing};

/// Mappings come in bursts, and a workload that finds the thread pausing does not pay for waking it.
/// Starting and deleting a program takes several times as long.
const PAUSE: Duration = Duration::from_micros(250);

/// After this many mappings in a row of files that have been caught before, the thread looks by the clock...
const ROUTINE: u32 = 64;
/// ...this often, which is about as long as it takes to run the smallest program and delete it...
const ROUTINE_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };
/// ...until it finds a new file, or this many times in a row nothing at all.
const IDLE_LOOKS: u32 = 4;

/// Decides whether mappings have become a routine that is not worth a wake-up each.
#[derive(Default)]
struct Pace {
    /// The mappings of known files since the last new one, or the last lull.
    known: u32,
    idle_looks: u32,
}

impl Pace {
    fn is_routine_after(&mut self, Encounters { known, new }: Encounters) -> bool {
        self.idle_looks = if known == 0 { self.idle_looks.saturating_add(1) } else { 0 };
        self.known =
            if new > 0 || self.idle_looks >= IDLE_LOOKS { 0 } else { self.known.saturating_add(known) };
        self.known >= ROUTINE
    }
}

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
    /// Starts the thread, and waits until it runs.
    pub(super) fn start(watch: Watch, bells: Vec<Ring<MappedRing>>) -> io::Result<Self> {
        let ((ended, end), (ready, is_ready)) = (io::pipe()?, mpsc::channel::<()>());
        let wakers = bells.iter().chain(watch.listener.rings()).map(|ring| ring.memory.as_fd());
        let wakers = [ended.as_fd()].into_iter().chain(wakers).map(|fd| fd.try_clone_to_owned());
        let wakers = wakers.collect::<io::Result<Vec<_>>>()?;
        let watch = Arc::new(Mutex::new(watch));
        let shared = watch.clone();
        let thread = thread::Builder::new().name("watch".into()).spawn(move || {
            sys::hurry_this_thread();
            drop(ready);
            keep_watch(&shared, bells, &wakers);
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

/// Runs until the first of `wakers` is readable. The others are the rings.
fn keep_watch(watch: &Mutex<Watch>, mut bells: Vec<Ring<MappedRing>>, wakers: &[OwnedFd]) {
    let mut sources: Vec<_> = wakers.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
    let (mut pace, mut routine, mut timeout) = (Pace::default(), false, None);
    loop {
        let heeded = if routine { &mut sources[..1] } else { &mut sources[..] };
        if poll(heeded, timeout.as_ref()).is_ok() && !heeded[0].revents().is_empty() {
            return;
        }
        let mut looking = lock(watch);
        if !looking.catcher.is_full() {
            looking.catch_up(false);
        }
        routine = pace.is_routine_after(looking.catcher.take_encounters());
        drop(looking);
        timeout = if routine {
            // The bells fill up, and so fall silent.
            Some(ROUTINE_INTERVAL)
        } else {
            bells.iter_mut().for_each(Ring::discard);
            thread::sleep(PAUSE);
            // A bell may have rung ahead of its mapping's records, or have been full.
            let watch = lock(watch);
            (watch.listener.expects_more() && !watch.catcher.is_full()).then(Timespec::default)
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_file_or_a_lull_ends_a_routine() {
        let known = |known| Encounters { known, new: 0 };
        let mut pace = Pace::default();
        assert!(!pace.is_routine_after(known(ROUTINE - 1)) && pace.is_routine_after(known(1)));
        assert!(!pace.is_routine_after(Encounters { known: ROUTINE, new: 1 }));
        assert!(!pace.is_routine_after(known(1)) && pace.is_routine_after(known(ROUTINE)));
        assert!((1..IDLE_LOOKS).all(|_| pace.is_routine_after(known(0))));
        assert!(!pace.is_routine_after(known(0)) && !pace.is_routine_after(known(1)));
    }
}
