//! The packed form of an object: compressed frames that can be fetched and verified one by one.
//!
//! A pack is a [`Table`] followed by the frames. The table holds each frame's BLAKE3 subtree
//! value, and these fold to the object's name, so a reader that knows only the name can trust
//! any single frame. In a delta, a frame may also use a range of one base object as its zstd
//! prefix, or be stored as its difference from that range. docs/packs.md gives the bytes.

mod align;
mod table;
pub(crate) mod tree;
mod write;

#[cfg(test)]
pub(crate) mod tests;

pub use table::Table;
pub(crate) use write::compress;
pub use write::write;

/// The number of an object's bytes in each frame but the last.
pub const FRAME: u64 = 256 << 10;

/// The size of the largest object that can be packed.
pub(crate) const MAX_OBJECT: u64 = 256 << 30;

/// The most bytes of its base that one frame may use.
const MAX_PREFIX: u64 = 4 * FRAME;

/// The most bytes that a compressed frame may take: a little over zstd's worst case.
const MAX_STORED: u64 = FRAME + 4096;

/// What is wrong with a pack.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PackError {
    /// The file ends inside its table.
    #[error("it ends at byte {0}, inside its table")]
    Truncated(u64),
    /// The file is something else, or a pack of a later version.
    #[error("it is not a version 1 pack")]
    Magic,
    /// A field has a value that no writer gives it.
    #[error("{field} at byte {offset} is out of range")]
    Field {
        /// The field's name.
        field: &'static str,
        /// Where the field is in the pack.
        offset: u64,
    },
    /// The table does not match its checksum.
    #[error("its table does not match its checksum")]
    Checksum,
    /// The table describes another object or base than the file's name says.
    #[error("it holds another object than its name says")]
    Misnamed,
    /// The file is longer or shorter than its frames.
    #[error("it is {found} bytes long, where its table says {expected}")]
    Length {
        /// The size of the file.
        found: u64,
        /// The end of the last frame.
        expected: u64,
    },
    /// A frame does not decompress to the bytes that the object's hash demands.
    #[error("frame {index} at byte {offset} does not match its hash")]
    Frame {
        /// The frame's number.
        index: usize,
        /// Where the frame is in the pack.
        offset: u64,
    },
}

/// The frames that hold a range of an object's bytes.
pub(crate) fn frames_of(bytes: &std::ops::Range<u64>) -> std::ops::Range<usize> {
    if bytes.is_empty() { 0..0 } else { (bytes.start / FRAME) as usize..bytes.end.div_ceil(FRAME) as usize }
}

/// Unpacks a whole pack held in memory. `base` is empty unless the pack is a delta.
pub fn unpack(pack: &[u8], base: &[u8]) -> Result<Vec<u8>, PackError> {
    let table = Table::parse(pack)?;
    table.check_length(pack.len() as u64)?;
    let mut content = Vec::new();
    for index in 0..table.frames() {
        let prefix = base.get(span(table.prefix(index))).unwrap_or_default();
        content.extend(table.decode(index, &pack[span(table.stored(index..index + 1))], prefix)?);
    }
    Ok(content)
}

/// A range of bytes as an index into a slice.
pub(crate) fn span(range: std::ops::Range<u64>) -> std::ops::Range<usize> {
    range.start as usize..range.end as usize
}
