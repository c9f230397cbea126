//! Running requests side by side. They mostly wait, so they get threads of their own, not rayon's.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::Result;

/// The most requests that are under way at once.
const THREADS: usize = 16;

/// Maps `items` in order. After an error, no further item is begun.
pub(crate) fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    job: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let next = AtomicUsize::new(0);
    let work = || {
        let mut done = Vec::new();
        loop {
            let index = next.fetch_add(1, Relaxed);
            let Some(item) = items.get(index) else { return done };
            let outcome = job(item).inspect_err(|_| next.store(items.len(), Relaxed));
            done.push((index, outcome));
        }
    };
    let mut done = std::thread::scope(|scope| {
        let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, work).ok();
        let others: Vec<_> = (1..items.len().min(THREADS)).filter_map(spawn).collect();
        let mut done = work();
        for other in others {
            done.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        done
    });
    done.sort_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, outcome)| outcome).collect()
}
