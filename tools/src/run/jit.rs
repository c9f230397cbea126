//! perf reads a process's JIT map from `/tmp/perf-PID.map`, and from nowhere else.

use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use rustix::fs::OFlags;

/// A map that lies in `/tmp` until this is dropped.
pub(super) struct LentMap(PathBuf);

/// Puts `map` where perf looks for it, unless a file is there already.
/// That must then be the same map, or one that the process has gone on writing.
pub(super) fn lend(pid: u32, map: &[u8]) -> io::Result<Option<LentMap>> {
    let path = PathBuf::from(format!("/tmp/perf-{pid}.map"));
    match fs::File::options().write(true).create_new(true).mode(0o600).open(&path) {
        Ok(mut file) => {
            let lent = LentMap(path);
            file.write_all(map).map(|()| Some(lent))
        }
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            let mut start = Vec::new();
            let file =
                fs::File::options().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(&path)?;
            file.take(map.len() as u64).read_to_end(&mut start)?;
            if start == map { Ok(None) } else { Err(io::Error::other("another process's map is there")) }
        }
        Err(error) => Err(error),
    }
}

impl Drop for LentMap {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
