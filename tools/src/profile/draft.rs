//! A file that gets its name only when it is whole.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::TempPath;

const PREFIX: &str = ".buildidfs-";

/// A file that only its owner can read. Where the filesystem allows it has no name at all
/// meanwhile, so that not even a kill leaves it behind.
pub(crate) struct Draft {
    file: File,
    temporary: Option<TempPath>,
    path: PathBuf,
}

fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."))
}

impl Draft {
    /// Starts the file that is to be at `path`.
    pub(crate) fn new(path: PathBuf) -> io::Result<Self> {
        let (directory, flags) = (directory_of(&path), OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC);
        let (file, temporary) = match rustix::fs::open(directory, flags, Mode::RUSR | Mode::WUSR) {
            Ok(file) if Path::new("/proc/self/fd").is_dir() => (file.into(), None),
            // The error would have the temporary name in it, which means nothing to the user.
            _ => {
                let named = tempfile::Builder::new().prefix(PREFIX).tempfile_in(directory);
                let (file, temporary) = named.map_err(|error| error.kind())?.into_parts();
                (file, Some(temporary))
            }
        };
        Ok(Self { file, temporary, path })
    }

    /// Where to write.
    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    /// Makes it durable and names it. Unless `replace` is set, a file of that name is an error.
    pub(crate) fn publish(self, replace: bool) -> io::Result<File> {
        self.file.sync_all()?;
        let own = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        let link = |name: &Path| Ok(rustix::fs::linkat(CWD, &own, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        let temporary = match self.temporary {
            Some(temporary) => temporary,
            None => tempfile::Builder::new()
                .prefix(PREFIX)
                .make_in(directory_of(&self.path), link)?
                .into_temp_path(),
        };
        let named =
            if replace { temporary.persist(self.path) } else { temporary.persist_noclobber(self.path) };
        named.map(|()| self.file).map_err(|failed| failed.error)
    }
}
