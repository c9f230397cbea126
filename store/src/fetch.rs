//! Where a store finds what it does not hold raw: packed objects, and remotes.

use std::sync::Arc;

use crate::object::Frames;
use crate::{Blob, Key, Prefix, Result, Store};

/// The remotes that a store consults.
#[derive(Clone, Default)]
pub(crate) struct State {}

impl Store {
    /// The same store, without its remotes.
    pub fn local(&self) -> Self {
        let State {} = self.fetch;
        self.clone()
    }

    /// The names and unchecked bytes of the records under `prefix`. Every look-up comes through here.
    pub(crate) fn records(&self, prefix: &Prefix) -> Result<Vec<(Key, Vec<u8>)>> {
        self.disk.records(prefix)
    }

    /// Opens an object of which the store has no raw form.
    pub(crate) fn open_frames(&self, _object: &Blob) -> Result<Option<Arc<dyn Frames>>> {
        Ok(None)
    }
}
