//! Stores elsewhere: a directory, a server or a bucket, all behind one trait over stored files.

mod address;
mod admit;
mod client;
pub(crate) mod debuginfod;
mod directory;
mod failure;
mod http;
mod mend;
pub(crate) mod object;
mod parallel;
mod s3;
mod token;
mod transfer;
pub mod wire;

use std::fmt;
use std::ops::Range;
use std::time::{Duration, SystemTime};

pub use crate::fetch::Ask;
pub(crate) use address::Place;
pub use address::{Address, AddressError};
pub use admit::admit;
pub use client::tls_provider;
pub(crate) use failure::Failure;
pub use object::check_object;
pub(crate) use parallel::in_parallel;
pub use token::{Token, TokenError};
pub use transfer::{Compacted, Moved, Naming, Parcel, Watch};
pub(crate) use transfer::{marks, on};

use crate::{Key, Prefix, Record, Result};

/// A stored file in a listing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Listed {
    /// Its name.
    pub key: Key,
    /// Its size as it is stored.
    pub size: u64,
    /// When it got its name.
    pub modified: SystemTime,
}

/// Some bytes of a stored file, which nothing has checked yet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Part {
    /// The bytes that were asked for, as far as the file has them.
    pub bytes: Vec<u8>,
    /// The size of the whole file.
    pub total: u64,
}

/// The files of a store, wherever it is. It displays as its address, without secrets.
///
/// An absent file is never an error, and a failure is never reported as an absent file.
pub trait Remote: fmt::Display + Send + Sync {
    /// Checks that this is a store that this version reads. With `create`, an empty place becomes one.
    fn check_format(&self, create: bool) -> Result<()>;

    /// The files under `prefix`, in no order. Foreign names are passed over.
    fn list(&self, prefix: &Prefix) -> Result<Vec<Listed>>;

    /// Reads a range of a file.
    fn read(&self, key: &Key, range: Range<u64>) -> Result<Option<Part>>;

    /// The names and unchecked bytes of the records under `prefix`.
    fn records(&self, prefix: &Prefix) -> Result<Vec<(Key, Vec<u8>)>> {
        records_one_by_one(self, prefix)
    }

    /// Adds a file whole and durably, unless there is one of that name. Says whether it did.
    fn put(&self, key: &Key, bytes: &[u8]) -> Result<bool>;

    /// Whether the other side checks what is put, and lets it take the place of what is damaged.
    fn checks_uploads(&self) -> bool {
        false
    }

    /// Deletes a file, if it is there.
    fn delete(&self, key: &Key) -> Result<()>;

    /// Moves an object to or from the trash, and dates it now. Says whether it was there to be moved.
    fn rename(&self, from: &Key, to: &Key) -> Result<bool>;
}

fn records_one_by_one(remote: &(impl Remote + ?Sized), prefix: &Prefix) -> Result<Vec<(Key, Vec<u8>)>> {
    let read = |file: &Listed| {
        Ok(remote.read(&file.key, 0..Record::MAX_SIZE + 1)?.map(|part| (file.key, part.bytes)))
    };
    Ok(in_parallel(&remote.list(prefix)?, read)?.into_iter().flatten().collect())
}

/// How long a remote may take before it counts as down.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    /// A tool is waiting for one file.
    Brief,
    /// Moving files is the whole job.
    Long,
}

impl Patience {
    /// The longest that a remote may say nothing.
    pub(crate) fn silence(self) -> Duration {
        Duration::from_secs(if self == Self::Brief { 5 } else { 60 })
    }

    /// How often a request is repeated after a broken connection or a 5xx.
    fn retries(self) -> u32 {
        if self == Self::Brief { 2 } else { 5 }
    }
}
