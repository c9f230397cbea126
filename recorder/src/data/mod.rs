//! The perf.data format: its records, one reader for all its forms, a writer, and
//! the model of processes and mappings that the records describe.

mod attr;
mod body;
mod bytes;
mod error;
mod events;
mod features;
mod header;
mod input;
mod model;
pub(crate) mod names;
mod ordered;
mod reader;
mod record;
mod sample;
mod source;
mod writer;

pub use attr::{Attr, sample_type};
pub(crate) use attr::{PORTABLE_ATTR_SIZE, read_format};
pub(crate) use body::MISC_MMAP_BUILD_ID;
pub use body::{Backing, Body, Comm, FileId, Inode, Ksymbol, Mmap, Task};
pub use bytes::{ByteOrder, Words};
use error::Cause;
pub use error::Error;
pub use events::{Event, Events};
pub(crate) use features::Group;
pub use features::{Feature, Features};
pub use header::{Header, is_profile};
pub use model::{
    CommId, HOST, Machines, Mapping, Object, ObjectId, ObjectKind, Space, harmless_path, module_name,
};
pub use ordered::Ordered;
pub use reader::Reader;
pub use record::{CpuMode, Record, SampleId, kind};
pub use sample::{GroupReads, Regs, Sample};
pub use writer::{Options, Writer};

/// Reads all of a profile and resolves its addresses, and returns how many were in a mapping.
/// This is the entry point for fuzzing.
pub fn exercise(profile: Vec<u8>) -> Result<u64, Error> {
    let mut reader = Reader::from_bytes(profile, "profile")?.ordered();
    let (mut machines, mut reads, mut found) = (Machines::new(reader.header()), GroupReads::default(), 0);
    while let Some(record) = reader.read()? {
        let body = record.parse()?;
        machines.apply(&body);
        if let Body::Sample(sample) = body {
            let space = machines.space(&sample);
            let addresses = sample.frames().chain([(sample.mode, sample.ip)]);
            let mapped = addresses.filter_map(|(mode, address)| space.find(mode, address)).count();
            reads.split(record.events(), &sample, |_, _| found += mapped as u64);
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests;
