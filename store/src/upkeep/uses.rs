//! Noting what is used, so that gc evicts what is not.

use crate::mark::use_marks;
use crate::{BuildId, ManifestKey, Record, Result, Store};

impl Store {
    /// Notes for gc that these are in use. A store that cannot be written is left alone.
    ///
    /// The mark is the same all day, so repeating a command only dates its file anew.
    pub fn note_use(
        &self,
        ids: impl IntoIterator<Item = BuildId>,
        manifests: impl IntoIterator<Item = ManifestKey>,
    ) {
        let ids = ids.into_iter().map(|id| id.short()).collect();
        for mark in use_marks(&ids, &manifests.into_iter().collect()) {
            let _ = self.put_use(&mark);
        }
    }

    fn put_use(&self, mark: &Record) -> Result<bool> {
        let (key, bytes) = mark.encode();
        if crate::disk::touch(&self.disk.path(&key)).is_ok() {
            return Ok(false);
        }
        let temp = self.disk.temp_with(&bytes)?;
        self.disk.sync_files(&[&temp.file])?;
        self.disk.link(&temp, &key)
    }
}
