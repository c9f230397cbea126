//! Files that were sent whole lately, kept mapped or unpacked for the next client.

use std::num::NonZeroUsize;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use buildidfs_store::{Content, Reader, Result};
use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The most bytes that are held unpacked, in this cache or by responses that are under way.
const UNPACKED: usize = 512 << 20;

const FILES: NonZeroUsize = NonZeroUsize::new(256).expect("not zero");

/// A file, and the inode if it is a raw object: one that was repaired must be mapped again.
type Files = lru::LruCache<(Content, Option<u64>), Arc<Mutex<Option<Bytes>>>>;

pub(super) struct Hot {
    files: Mutex<Files>,
    room: Arc<Semaphore>,
}

struct Held {
    bytes: buildidfs_store::Bytes,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Default for Hot {
    fn default() -> Self {
        Self { files: Mutex::new(Files::new(FILES)), room: Arc::new(Semaphore::new(UNPACKED)) }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Hot {
    /// All bytes of a file that was just opened, and so checked; none if there is no room for them.
    pub(super) fn whole(&self, content: &Content, reader: &Reader) -> Result<Option<Bytes>> {
        let inode = reader.file().and_then(|file| file.metadata().ok()).map(|stat| stat.ino());
        let cost = if inode.is_some() { 0 } else { reader.size() };
        if cost > UNPACKED as u64 / 4 {
            return Ok(None);
        }
        let slot = lock(&self.files).get_or_insert((*content, inode), Arc::default).clone();
        let mut slot = lock(&slot);
        if slot.is_none()
            && let Some(room) = self.make_room(cost as u32)
        {
            *slot = Some(Bytes::from_owner(Held { bytes: reader.map()?, _room: room }));
        }
        Ok(slot.clone())
    }

    fn make_room(&self, bytes: u32) -> Option<OwnedSemaphorePermit> {
        loop {
            match self.room.clone().try_acquire_many_owned(bytes) {
                Ok(room) => return Some(room),
                Err(_) => lock(&self.files).pop_lru()?,
            };
        }
    }
}
