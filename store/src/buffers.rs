//! Page-aligned memory for whole files, used again and again: fresh pages cost as much as a copy.

use std::sync::{Arc, Mutex};

use memmap2::{Advice, MmapMut};

use crate::lock;

/// The size of a huge page, and so of the smallest buffer.
const SMALLEST: usize = 2 << 20;
const LARGEST: usize = 64 << 20;

/// The most bytes of all buffers together.
const BUDGET: usize = 256 << 20;

/// A pool of buffers.
#[derive(Default)]
pub(crate) struct Buffers(Arc<Mutex<Pool>>);

#[derive(Default)]
struct Pool {
    free: Vec<MmapMut>,
    allocated: usize,
}

/// A buffer that returns to its pool when dropped.
pub(crate) struct Lease {
    memory: Option<MmapMut>,
    length: usize,
    pool: Arc<Mutex<Pool>>,
}

impl Buffers {
    /// A buffer of `length` bytes with any content, unless that is too large or the budget is spent.
    pub(crate) fn lease(&self, length: u64) -> Option<Lease> {
        let length = usize::try_from(length).ok().filter(|&length| length <= LARGEST)?;
        let mut pool = lock(&self.0);
        let fitting = pool.free.iter().enumerate().filter(|(_, memory)| memory.len() >= length);
        let memory = match fitting.min_by_key(|(_, memory)| memory.len()) {
            Some((index, _)) => pool.free.swap_remove(index),
            None => {
                let size = length.next_power_of_two().max(SMALLEST);
                let memory = (pool.allocated + size <= BUDGET).then(|| MmapMut::map_anon(size).ok())??;
                let _ = memory.advise(Advice::HugePage);
                pool.allocated += size;
                memory
            }
        };
        Some(Lease { memory: Some(memory), length, pool: self.0.clone() })
    }
}

impl Lease {
    pub(crate) fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }
}

impl AsRef<[u8]> for Lease {
    fn as_ref(&self) -> &[u8] {
        self.memory.as_ref().map_or(&[], |memory| &memory[..self.length])
    }
}

impl AsMut<[u8]> for Lease {
    fn as_mut(&mut self) -> &mut [u8] {
        self.memory.as_mut().map_or(&mut [], |memory| &mut memory[..self.length])
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&self.pool).free.extend(self.memory.take());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_budget_is_kept_and_returned_buffers_are_used_again() {
        let buffers = Buffers::default();
        assert!(buffers.lease(LARGEST as u64 + 1).is_none());
        let mut leases: Vec<Lease> = std::iter::from_fn(|| buffers.lease(LARGEST as u64)).take(9).collect();
        assert_eq!(leases.len(), BUDGET / LARGEST);
        assert!(buffers.lease(1).is_none());
        leases.pop();
        assert_eq!(buffers.lease(7).unwrap().as_ref().len(), 7);
    }
}
