//! One checked file with profiles and all that they need: a tar in the layout of perf's cache.

mod cache;
mod compression;
mod index;
mod members;
mod outputs;
mod plan;
mod restore;
mod stream;
mod subject;
mod write;

pub(crate) use cache::{CacheEntry, is_packed_module, read_kallsyms, unpacked_module};
pub(crate) use compression::{Compression, decompress};
pub(crate) use index::INDEX;
pub(crate) use plan::{Plan, Selection};
pub(crate) use restore::{Destination, Source, list, restore};
pub(crate) use stream::{Tap, peek};
