//! Copying a file into the store's filesystem, hashing it on the way.

use std::fs::File;
use std::io::{self, Read, Write};

use crate::disk::{Disk, Temp};
use crate::error::Doing;
use crate::{Blob, Bytes, Error, FileCursor, RawPath, Refusal, Result};

/// Small enough to stay in the processor's cache between reading, hashing and writing.
const CHUNK: u64 = 256 << 10;

/// A private copy of a file, which nobody else can change.
pub(crate) struct Copied {
    pub(crate) temp: Temp,
    pub(crate) object: Blob,
    pub(crate) crc: u32,
}

impl Copied {
    /// Reflinks or copies a file that is `size` bytes long. `name` is for errors.
    pub(crate) fn of_file(disk: &Disk, name: &RawPath, file: &File, size: u64) -> Result<Self> {
        let temp = disk.temp()?;
        if rustix::fs::ioctl_ficlone(&temp.file, file).is_ok() {
            return Self::of_temp(disk, name, temp);
        }
        // One byte more shows a file that has grown, and no more is read of one that keeps growing.
        let source = FileCursor::new(file).take(size.saturating_add(1));
        let (object, crc) = pump(disk, name, source, &temp.file, size.saturating_add(1))?;
        Ok(Self { temp, object, crc })
    }

    pub(crate) fn of_stream(disk: &Disk, name: &RawPath, source: impl Read) -> Result<Self> {
        let temp = disk.temp()?;
        let (object, crc) = pump(disk, name, source, &temp.file, CHUNK)?;
        Ok(Self { temp, object, crc })
    }

    /// Hashes a temporary file that is already written.
    pub(crate) fn of_temp(disk: &Disk, name: &RawPath, temp: Temp) -> Result<Self> {
        let (object, crc) = pump(disk, name, FileCursor::new(&temp.file), io::sink(), CHUNK)?;
        Ok(Self { temp, object, crc })
    }

    pub(crate) fn bytes(&self, disk: &Disk) -> Result<Bytes> {
        match self.object.size {
            0 => Ok(Vec::new().into()),
            _ => Bytes::map(&self.temp.file).doing("map a file in", disk.root()),
        }
    }

    /// Has the kernel begin to write the copy out, so that the sync at the commit waits less.
    /// The pages are still dirty, so the advice drops none of them.
    pub(crate) fn start_writeback(&self) {
        let _ = rustix::fs::fadvise(&self.temp.file, 0, None, rustix::fs::Advice::DontNeed);
    }
}

fn pump(
    disk: &Disk,
    name: &RawPath,
    mut source: impl Read,
    mut sink: impl Write,
    size: u64,
) -> Result<(Blob, u32)> {
    let (mut hash, mut crc) = (blake3::Hasher::new(), crc32fast::Hasher::new());
    let mut buffer = vec![0; size.min(CHUNK) as usize];
    loop {
        let length = fill(&mut source, &mut buffer)
            .map_err(|error| Error::refused(name, Refusal::Unreadable(error)))?;
        let chunk = &buffer[..length];
        hash.update(chunk);
        crc.update(chunk);
        sink.write_all(chunk).doing("write to", disk.root())?;
        if length < buffer.len() {
            return Ok((Blob { hash: hash.finalize().into(), size: hash.count() }, crc.finalize()));
        }
    }
}

/// Reads until `buffer` is full or the source ends: BLAKE3 is fastest on whole, aligned chunks.
fn fill(source: &mut impl Read, buffer: &mut [u8]) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match source.read(&mut buffer[filled..]) {
            Ok(0) => break,
            Ok(length) => filled += length,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(filled)
}
