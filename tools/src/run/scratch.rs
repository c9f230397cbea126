//! The private directory of one run.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use buildidfs_fuse::MountPoint;

const PREFIX: &str = "buildidfs-run-";
const TREE: &str = "mount";

/// A temporary directory, locked while its run lasts. What a killed run leaves, the next removes.
pub(super) struct Scratch {
    path: PathBuf,
    _lock: File,
}

impl Scratch {
    pub(super) fn new() -> io::Result<Self> {
        let temp = std::env::temp_dir().canonicalize()?;
        remove_abandoned(&temp);
        let mut builder = tempfile::Builder::new();
        let path = builder.prefix(PREFIX).permissions(Permissions::from_mode(0o700)).tempdir_in(temp)?.keep();
        let scratch = Self { _lock: File::open(&path)?, path };
        scratch._lock.lock()?;
        scratch.make_dir(TREE)?;
        Ok(scratch)
    }

    /// Where the view is shown.
    pub(super) fn tree(&self) -> PathBuf {
        self.path.join(TREE)
    }

    pub(super) fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path.join(name)
    }

    pub(super) fn make_dir(&self, name: impl AsRef<Path>) -> io::Result<PathBuf> {
        let dir = self.join(name);
        DirBuilder::new().recursive(true).mode(0o700).create(&dir).map(|()| dir)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

fn remove_abandoned(temp: &Path) {
    let us = rustix::process::geteuid().as_raw();
    for entry in temp.read_dir().into_iter().flatten().flatten() {
        let is_ours = entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.metadata().is_ok_and(|dir| dir.is_dir() && dir.uid() == us);
        // The tree is made after the lock is taken, so a run that is just starting has none.
        let has_tree =
            || entry.path().read_dir().is_ok_and(|dir| dir.flatten().any(|e| e.file_name() == TREE));
        if is_ours
            && has_tree()
            && let Ok(lock) = File::open(entry.path())
            && lock.try_lock().is_ok()
        {
            remove(&entry.path());
        }
    }
}

fn remove(dir: &Path) {
    let still_mounted =
        MountPoint::at(&dir.join(TREE)).is_ok_and(|tree| tree.is_mounted() && tree.detach().is_err());
    if !still_mounted {
        let _ = fs::remove_dir_all(dir);
    }
}
