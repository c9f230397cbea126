//! The immutable, content-addressed store of buildidfs.

#![deny(unsafe_code)]

mod id;
pub mod pack;
pub mod remote;
mod text;

pub use id::{Blob, BuildId, Hash, IdError, ManifestKey};
pub use text::{RawPath, printable, printable_path};
