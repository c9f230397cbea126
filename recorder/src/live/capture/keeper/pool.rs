//! The threads that do the store's work.

use std::collections::VecDeque;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::live::lock;

/// Enough that a few huge files do not keep small ones waiting.
const THREADS: usize = 4;

type Job = Box<dyn FnOnce() + Send>;

/// When a job is done.
#[derive(Clone, Copy)]
pub(in crate::live) enum Urgency {
    /// What it needs may be gone soon.
    First,
    Later,
}

#[derive(Default)]
struct State {
    queues: [VecDeque<Job>; 2],
    /// The jobs that wait or run.
    unfinished: usize,
    closed: bool,
}

#[derive(Default)]
pub(super) struct Pool {
    state: Mutex<State>,
    work: Condvar,
    rest: Condvar,
}

impl Pool {
    /// Starts the threads. They are never joined, so that a stalled disk cannot hold up the recorder's exit.
    pub(super) fn start() -> io::Result<Arc<Self>> {
        let pool = Arc::new(Self::default());
        for _ in 0..THREADS {
            let pool = pool.clone();
            std::thread::Builder::new().name("keep".into()).spawn(move || pool.serve())?;
        }
        Ok(pool)
    }

    pub(super) fn add(&self, urgency: Urgency, job: impl FnOnce() + Send + 'static) {
        let mut state = lock(&self.state);
        state.unfinished += 1;
        state.queues[urgency as usize].push_back(Box::new(job));
        drop(state);
        self.work.notify_one();
    }

    /// How many jobs are unfinished, after waiting this long for there to be none.
    pub(super) fn wait(&self, at_most: Duration) -> usize {
        let waited = self.rest.wait_timeout_while(lock(&self.state), at_most, |state| state.unfinished > 0);
        waited.unwrap_or_else(PoisonError::into_inner).0.unfinished
    }

    /// Drops the jobs that wait, and lets the threads end.
    pub(super) fn close(&self) {
        let mut state = lock(&self.state);
        let dropped = std::mem::take(&mut state.queues);
        state.closed = true;
        drop(state);
        drop(dropped);
        self.work.notify_all();
    }

    fn serve(&self) {
        let mut state = lock(&self.state);
        while !state.closed {
            let Some(job) = state.queues.iter_mut().find_map(VecDeque::pop_front) else {
                state = self.work.wait(state).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            drop(state);
            // A job that panics leaves its ticket undecided, and that is reported as a miss.
            let _ = catch_unwind(AssertUnwindSafe(job));
            state = lock(&self.state);
            state.unfinished -= 1;
            if state.unfinished == 0 {
                self.rest.notify_all();
            }
        }
    }
}
