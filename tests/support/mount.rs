//! A mount that is gone when its test ends.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{Run, Sandbox};

/// A sandbox's store, mounted. The test needs `"fuse"`.
pub(crate) struct Mount(PathBuf);

impl Sandbox {
    /// Runs `buildidfs mount` on a new directory `name`, with more arguments.
    #[track_caller]
    pub(crate) fn mount(&self, name: &str, args: &[&str]) -> Mount {
        std::fs::create_dir_all(self.path(name)).unwrap();
        self.buildidfs(&["mount", name]).args(args).ok();
        Mount(self.path(name))
    }
}

impl Mount {
    pub(crate) fn root(&self) -> &Path {
        &self.0
    }

    pub(crate) fn path(&self, below: impl AsRef<Path>) -> PathBuf {
        self.0.join(below)
    }

    /// `.build-id/xx/REST` with `suffix` after it, such as `/elf` or `.debug`.
    pub(crate) fn by_id(&self, id: &str, suffix: &str) -> PathBuf {
        self.path(format!(".build-id/{}/{}{suffix}", &id[..2], &id[2..]))
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        detach(&self.0);
    }
}

/// Unmounts, whether or not the mount is busy or its daemon alive.
pub(super) fn detach(point: impl AsRef<Path>) {
    if rustix::mount::unmount(point.as_ref(), rustix::mount::UnmountFlags::DETACH)
        == Err(rustix::io::Errno::PERM)
    {
        let _ = Command::new("fusermount3").arg("-uz").arg(point.as_ref()).stderr(Stdio::null()).status();
    }
}
