//! Gets hold of a mapped file, by whichever way still leads to it.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use buildidfs_store::{BuildId, build_id_of};
use rustix::fs::MemfdFlags;

use super::Reason;
use super::proof::{self, History, Likeness, Version, WallTime, now};
use super::root::{Found, Root, Roots};
use crate::live::notice::Mapping;
use crate::live::procfs;

/// A path without the note that the kernel adds once the file is deleted.
pub(super) fn undeleted(path: &[u8]) -> &[u8] {
    path.strip_suffix(b" (deleted)").unwrap_or(path)
}

/// The file that was mapped.
pub(super) struct Located {
    /// The file itself, or a snapshot of it.
    pub(super) file: File,
    /// The file's own state when it was found.
    pub(super) stat: Metadata,
    /// The root under which its debug files are to be found.
    pub(super) root: Arc<Root>,
    /// Whether only its build-id vouches for its content.
    pub(super) doubtful: bool,
    /// Whether any later write is sure to change its timestamps.
    pub(super) settled: bool,
}

/// The search for one mapping's file.
pub(super) struct Search<'a> {
    pub(super) mapping: &'a Mapping,
    /// When the file was mapped.
    pub(super) at: WallTime,
    /// When the search began.
    pub(super) began: WallTime,
}

impl Search<'_> {
    /// Tries the process's own links, and then the path under each root that may be the process's: its
    /// own, those of its `ancestors`, and the recorder's.
    pub(super) fn find(
        &self,
        roots: &mut Roots,
        ancestors: impl Iterator<Item = i32>,
    ) -> Result<Located, Reason> {
        let place = &self.mapping.place;
        let own = roots.own.clone();
        let mut reason = Reason::Gone;
        let mut consider = |found: io::Result<Found>, root: &Arc<Root>, by_process| {
            match found.map_err(Reason::from).and_then(|found| self.accept(&found, root, by_process)) {
                Ok(located) => return Some(located),
                Err(Reason::Gone) => {}
                Err(other) => reason = other,
            }
            None
        };
        let path = self.mapping.file.path.as_path();
        let alive = [place.tid, place.pid].into_iter().find_map(|task| Some((task, roots.of(task)?)));
        let located = alive.and_then(|(task, root)| {
            // Following the first link takes privileges, whose lack is no news.
            let mut links = self.links(task).filter_map(|link| Found::through(link).ok());
            let linked = links.find_map(|found| consider(Ok(found), &root, true));
            linked
                .or_else(|| consider(root.dir.find(path), &root, true))
                .or_else(|| self.descriptors(task).find_map(|found| consider(Ok(found), &root, true)))
        });
        let mut others = ancestors.filter_map(|pid| roots.of(pid)).filter(|root| !Arc::ptr_eq(root, &own));
        let located = located
            .or_else(|| others.find_map(|root| consider(root.dir.find(path), &root, false)))
            .or_else(|| consider(own.dir.find(path), &own, false));
        located.ok_or(reason)
    }

    /// Those of a task's links that bear the mapped file's name now.
    fn links(&self, task: i32) -> impl Iterator<Item = PathBuf> {
        let links = [procfs::mapping_link(task, &self.mapping.place), format!("/proc/{task}/exe").into()];
        // A file that was renamed meanwhile is known by its inode.
        let renamed = move |link: &Path| {
            let number = self.mapping.file.inode.map(|inode| inode.number);
            rustix::fs::stat(link).is_ok_and(|stat| Some(stat.st_ino) == number)
        };
        links.into_iter().filter(move |link| self.bears_name(link) || renamed(link))
    }

    /// The task's open files that have the mapped file's name: the only way for most users to a library in a memfd.
    fn descriptors(&self, task: i32) -> impl Iterator<Item = Found> {
        const MOST: usize = 4096;
        let links = std::fs::read_dir(format!("/proc/{task}/fd")).into_iter().flatten().flatten().take(MOST);
        let named = links.map(|link| link.path()).filter(|link| self.bears_name(link));
        named.filter_map(|link| Found::through(link).ok())
    }

    /// Whether a link in /proc shows the mapped file's path. In a chroot, it starts at the recorder's root.
    fn bears_name(&self, link: &Path) -> bool {
        let name = undeleted(self.mapping.file.path.as_bytes());
        link.read_link().is_ok_and(|target| undeleted(target.as_os_str().as_bytes()).ends_with(name))
    }

    /// The id in the process's own image of the file's first pages.
    pub(super) fn id_in_memory(&self) -> Option<BuildId> {
        let Mapping { place, file } = self.mapping;
        let mut mappings = procfs::mappings(place.pid, place.tid).into_iter();
        let first = mappings.find(|other| other.place.pgoff == 0 && other.file == *file)?;
        build_id_of(io::Cursor::new(procfs::memory(&first.place).ok()?)).ok()?.map(|id| id.short())
    }

    fn in_use(&self) -> bool {
        self.links(self.mapping.place.pid).next().is_some()
    }

    fn accept(&self, found: &Found, root: &Arc<Root>, by_process: bool) -> Result<Located, Reason> {
        if !found.stat.is_file() {
            return Err(if self.is_same_device_node(found) { Reason::NotElf } else { Reason::Gone });
        }
        let (claim, file) = (&self.mapping.file, found.open()?);
        let likeness =
            claim.inode.map_or(Likeness::Unknown, |inode| proof::compare(&file, &found.stat, inode));
        let proven = match likeness {
            Likeness::Different => return Err(Reason::Gone),
            Likeness::Same => true,
            Likeness::Plausible => by_process,
            Likeness::Unknown => by_process && self.in_use(),
        };
        if !proven && claim.id.is_none() {
            return Err(Reason::Gone);
        }
        let version = Version::of(&found.stat);
        let history = version.since(self.at, now(), || self.in_use());
        let mut magic = [0; 4];
        let elf = file.read_exact_at(&mut magic, 0).is_ok() && magic == *b"\x7fELF";
        match history {
            // The code that a JIT compiler keeps in a file changes all the time. An empty one is being rewritten.
            _ if !elf && claim.id.is_none() && found.stat.len() > 0 => Err(Reason::NotElf),
            History::Overwritten => Err(Reason::Overwritten),
            History::TooClose if claim.id.is_none() => Err(Reason::Unproven),
            _ if !elf => Err(Reason::Overwritten),
            _ => {
                let doubtful = !proven || history == History::TooClose;
                Ok(Located {
                    file,
                    stat: found.stat.clone(),
                    root: root.clone(),
                    doubtful,
                    settled: version.settled_by(self.began),
                })
            }
        }
    }

    fn is_same_device_node(&self, found: &Found) -> bool {
        let number = self.mapping.file.inode.map(|inode| inode.number);
        found.stat.file_type().is_char_device() && Some(found.stat.ino()) == number
    }
}

impl Located {
    /// Replaces the descriptor, which survives deletion but not overwriting, with a copy in memory.
    /// Where there is no memory for that, the descriptor stays.
    pub(super) fn snapshot(&mut self) -> Result<(), Reason> {
        let copy = rustix::fs::memfd_create("snapshot", MemfdFlags::CLOEXEC).map(File::from);
        let Ok(mut copy) = copy else { return Ok(()) };
        let copied = io::copy(&mut (&self.file).take(self.stat.len()), &mut copy);
        if !Version::of(&self.file.metadata()?).same_content(&Version::of(&self.stat)) {
            return Err(Reason::Overwritten);
        }
        if copied.is_ok_and(|len| len == self.stat.len()) {
            self.file = copy;
        }
        Ok(io::Seek::rewind(&mut self.file)?)
    }
}
