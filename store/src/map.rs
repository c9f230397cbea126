//! Memory maps of immutable files: the only unsafe code of this crate.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Deref;

/// The whole of a file's bytes in memory.
pub struct Bytes(Backing);

enum Backing {
    Mapped(memmap2::Mmap),
    Owned(Vec<u8>),
}

impl Bytes {
    /// Maps an object, or a temporary file that this process has finished writing.
    pub(crate) fn map(file: &File) -> io::Result<Self> {
        // SAFETY: a store's files are read-only and written once. They are replaced and deleted
        // by name alone, which leaves a mapping as it is.
        unsafe { memmap2::Mmap::map(file) }.map(|map| Self(Backing::Mapped(map)))
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Backing::Owned(bytes))
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0 {
            Backing::Mapped(map) => map,
            Backing::Owned(bytes) => bytes,
        }
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
