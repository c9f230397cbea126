//! Which files have been taken in before, so that an unchanged one is not read again.
//!
//! A fixed table in a sparse file under `cache/`. Each slot checks itself, so writers need no
//! lock, and a slot that is lost or torn costs one more copy.

use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::OFlags;

use crate::disk::read_small;
use crate::{BuildId, Encoding, Fact, Hash, Key, Record, Store};

/// A file's identity (16), an id with its length (21), a fact's hash (32), the object's change time (12),
/// padding, and a checksum (16).
const SLOT: usize = 128;
const WAYS: usize = 8;
const BUCKETS: u64 = 1 << 15;

/// A file's device, inode, size and times.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Identity([u8; 16]);

impl Identity {
    /// None for a file that changed so recently that another change might get the same timestamp.
    pub(crate) fn of(stat: &Metadata) -> Option<Self> {
        let tick = Duration::from_millis(if stat.ctime_nsec() == 0 { 2000 } else { 20 });
        let changed = UNIX_EPOCH + Duration::new(stat.ctime().try_into().ok()?, stat.ctime_nsec() as u32);
        let times =
            [stat.mtime(), stat.mtime_nsec(), stat.ctime(), stat.ctime_nsec()].map(|time| time as u64);
        let fields = [[stat.dev(), stat.ino(), stat.len(), 0], times].concat();
        let hash = Hash::of(&fields.iter().flat_map(|field| field.to_le_bytes()).collect::<Vec<_>>());
        (changed + tick < SystemTime::now()).then(|| Self(*hash.as_bytes().first_chunk().expect("32 bytes")))
    }

    fn bucket(&self) -> u64 {
        u64::from(u16::from_le_bytes([self.0[0], self.0[1]])) % BUCKETS * (SLOT * WAYS) as u64
    }
}

/// A file, and a fact that describes its bytes.
pub(crate) struct Sighting {
    pub(crate) identity: Identity,
    pub(crate) fact: Fact,
}

pub(crate) struct Seen {
    store: Store,
    table: OnceLock<Option<File>>,
}

fn change_time(stat: &Metadata) -> Vec<u8> {
    [&stat.ctime().to_le_bytes()[..], &(stat.ctime_nsec() as u32).to_le_bytes()].concat()
}

fn checksum(slot: &[u8]) -> [u8; 16] {
    *Hash::of(&slot[..SLOT - 16]).as_bytes().first_chunk().expect("32 bytes")
}

impl Seen {
    pub(crate) fn new(store: &Store) -> Self {
        Self { store: store.clone(), table: OnceLock::new() }
    }

    /// Each user has a table, and uses none that another has made.
    fn table(&self) -> Option<&File> {
        let open = || {
            let user = rustix::process::geteuid().as_raw();
            let mut options = File::options();
            options
                .read(true)
                .write(true)
                .create(true)
                .mode(0o600)
                .custom_flags(OFlags::NOFOLLOW.bits() as i32);
            let table = options.open(self.store.root().join(format!("cache/seen-{user}"))).ok()?;
            table.metadata().is_ok_and(|stat| stat.uid() == user && stat.nlink() == 1).then_some(table)
        };
        self.table.get_or_init(open).as_ref()
    }

    fn bucket(&self, identity: &Identity) -> Option<[u8; SLOT * WAYS]> {
        let mut bucket = [0; SLOT * WAYS];
        self.table()?.read_at(&mut bucket, identity.bucket()).ok()?;
        Some(bucket)
    }

    /// The fact that was noted for this file, and its open object, if that has not changed since.
    pub(crate) fn find(&self, identity: &Identity) -> Option<(Box<Fact>, File)> {
        let bucket = self.bucket(identity)?;
        let slot = bucket
            .chunks(SLOT)
            .find(|slot| slot.starts_with(&identity.0) && slot.ends_with(&checksum(slot)))?;
        let id = BuildId::from_bytes(slot[17..37].get(..usize::from(slot[16]))?).ok()?;
        let key = Key::Fact(id, Hash::from_bytes(&slot[37..69]).ok()?);
        let Record::Fact(fact) =
            Record::decode(&key, &read_small(&self.store.disk.path(&key)).ok()??).ok()?
        else {
            return None;
        };
        let object = self.store.disk.open_file(&Key::Object(fact.object.hash, Encoding::Raw)).ok()??;
        (change_time(&object.metadata().ok()?) == slot[69..81]).then_some((fact, object))
    }

    /// Notes a file whose fact and object are durable.
    pub(crate) fn note(&self, Sighting { identity, fact }: &Sighting) {
        let write = || {
            let object =
                std::fs::metadata(self.store.disk.path(&Key::Object(fact.object.hash, Encoding::Raw)))
                    .ok()?;
            let id = fact.id.short();
            let mut slot = [&identity.0[..], &[id.as_bytes().len() as u8], id.as_bytes()].concat();
            slot.resize(37, 0);
            slot.extend(fact.key().hash().as_bytes());
            slot.extend(change_time(&object));
            slot.resize(SLOT - 16, 0);
            slot.extend(checksum(&slot));

            let bucket = self.bucket(identity)?;
            let free =
                bucket.chunks(SLOT).position(|old| old.starts_with(&identity.0) || old.starts_with(&[0; 16]));
            let way = free.unwrap_or(usize::from(identity.0[2]) % WAYS);
            self.table()?.write_all_at(&slot, identity.bucket() + (way * SLOT) as u64).ok()
        };
        write();
    }
}
