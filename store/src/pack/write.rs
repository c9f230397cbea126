//! Packing an object.

use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;

use rayon::prelude::*;
use zstd::zstd_safe::{self, CCtx, CParameter};

use super::table::Entry;
use super::{FRAME, MAX_OBJECT, Table, align, span, tree};
use crate::Blob;

/// Higher levels take several times as long, and shrink a delta by only a few percent.
const LEVEL: i32 = 3;

/// The number of frames compressed at once, which bounds memory.
const BATCH: usize = 64;

/// Writes `content` as a pack to the start of `out`, using all cores. With a `base`, it is a delta,
/// unless no frame gains by that: the table that is returned tells.
pub fn write(
    content: &[u8],
    base: Option<(Blob, &[u8])>,
    out: &mut (impl Write + Seek),
) -> io::Result<Table> {
    let size = content.len() as u64;
    if size > MAX_OBJECT {
        let message = format!("an object of over {} GiB cannot be packed", MAX_OBJECT >> 30);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    let frames: Vec<_> = content.chunks(FRAME as usize).collect();
    let (prefixes, earlier) = match base {
        Some((_, earlier)) => (align::prefixes(content, earlier), earlier),
        None => (vec![0..0; frames.len()], &[][..]),
    };

    let mut end = out.seek(SeekFrom::Start(Table::length_for(size)))?;
    let mut entries = Vec::with_capacity(frames.len());
    for first in (0..frames.len()).step_by(BATCH) {
        let batch = (first..frames.len().min(first + BATCH)).into_par_iter().map(|index| {
            let (stored, prefix) = smallest(frames[index], earlier, prefixes[index].clone())?;
            Ok((tree::value(index, frames.len(), frames[index]), stored, prefix))
        });
        for (value, stored, prefix) in batch.collect::<io::Result<Vec<_>>>()? {
            out.write_all(&stored)?;
            entries.push(Entry { value, stored: end..end + stored.len() as u64, prefix });
            end += stored.len() as u64;
        }
    }

    let used = entries.iter().any(|entry| !entry.prefix.is_empty());
    let table = Table::new(size, base.filter(|_| used).map(|(blob, _)| blob), entries);
    out.rewind()?;
    out.write_all(&table.to_bytes())?;
    Ok(table)
}

/// Compresses a frame against the prefix if that saves enough to be worth fetching it, and else alone.
fn smallest(frame: &[u8], base: &[u8], prefix: Range<u64>) -> io::Result<(Vec<u8>, Range<u64>)> {
    if prefix.is_empty() {
        return Ok((compress(frame, &[])?, 0..0));
    }
    let delta = compress(frame, &base[span(prefix.clone())])?;
    if delta.len() < frame.len() / 32 {
        return Ok((delta, prefix));
    }
    let plain = compress(frame, &[])?;
    Ok(if delta.len() < plain.len() / 4 * 3 { (delta, prefix) } else { (plain, 0..0) })
}

/// Compresses one frame.
pub(crate) fn compress(frame: &[u8], prefix: &[u8]) -> io::Result<Vec<u8>> {
    let failed = |code| io::Error::other(zstd_safe::get_error_name(code));
    let mut stored = Vec::with_capacity(zstd_safe::compress_bound(frame.len()));
    let mut context = CCtx::create();
    context.set_parameter(CParameter::CompressionLevel(LEVEL)).map_err(failed)?;
    context.ref_prefix(prefix).map_err(failed)?;
    context.compress2(&mut stored, frame).map_err(failed)?;
    Ok(stored)
}
