//! The view as inodes, with what may be cached and for how long. Nothing here knows of fuser.

mod additions;
mod changes;
mod drafts;
mod inodes;
mod slow;
mod upkeep;
mod upload;
mod uses;

use std::ffi::OsString;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use buildidfs_store::{BuildId, Content, Error as StoreError, Reader};
pub(crate) use rustix::io::Errno as Refusal;

pub(crate) use self::additions::Author;
use self::changes::Changes;
use self::drafts::Drafts;
use self::inodes::{Answer, Inodes};
pub(crate) use self::inodes::{Ino, Inode, Name};
pub(crate) use self::slow::Caller;
use self::slow::SlowRequests;
use self::upkeep::Bell;
pub(crate) use self::upkeep::Upkeep;
pub(crate) use self::upload::Upload;
use self::uses::Uses;
use crate::view::paths::{PROFILES, Place};
use crate::view::{Dependence, Kind, PRIVATE, View};
use crate::{Fault, Log, locked};

/// How long the kernel may keep what cannot change, or what it will be told of changes to.
const LONG: Duration = Duration::from_secs(3600);
/// How long it may keep what a remote could know better.
const REMOTE: Duration = Duration::from_secs(20);
/// How long it may keep what could change unseen.
const SHORT: Duration = Duration::from_millis(500);

pub(crate) type Result<T, E = Refusal> = std::result::Result<T, E>;
pub(crate) type Listing = Vec<(OsString, Kind)>;

pub(crate) struct Attr {
    pub(crate) ino: Ino,
    pub(crate) kind: Kind,
    pub(crate) size: u64,
    pub(crate) mode: u16,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) valid_for: Duration,
}

impl Attr {
    pub(crate) const MISSING: Self =
        Self { ino: Ino(0), kind: Kind::File, size: 0, mode: 0, uid: 0, gid: 0, valid_for: Duration::ZERO };
}

/// What a name leads to, before the kernel is told.
pub(crate) struct Found {
    name: Name,
    id: Option<BuildId>,
    inode: Option<Inode>,
    lifetime: Lifetime,
}

enum Lifetime {
    Draft,
    /// What it depends on, and the view's generation before it was asked.
    View(Dependence, u64),
}

/// What a name leads to, as the kernel is told.
pub(crate) struct Entry {
    pub(crate) attr: Option<Attr>,
    pub(crate) valid_for: Duration,
}

pub(crate) struct Fs {
    view: View,
    inodes: Mutex<Inodes>,
    drafts: Mutex<Drafts>,
    uses: Uses,
    watched: AtomicBool,
    uid: u32,
    gid: u32,
    /// The store's permissions for its group and for others, which private files follow.
    sharing: u16,
    log: Log,
    pub(crate) slow: SlowRequests,
    pub(crate) bell: Bell,
}

impl Fs {
    pub(crate) fn new(view: View, log: Log) -> io::Result<Self> {
        let store = view.store().root().metadata()?;
        Ok(Self {
            view,
            inodes: Mutex::new(Inodes::new()),
            drafts: Mutex::default(),
            uses: Uses::default(),
            watched: AtomicBool::new(false),
            uid: rustix::process::geteuid().as_raw(),
            gid: store.gid(),
            sharing: store.mode() as u16 & 0o055,
            log,
            slow: SlowRequests::new(),
            bell: Bell::new()?,
        })
    }

    /// Whether lookups and reads may wait for the network.
    pub(crate) fn may_wait(&self) -> bool {
        self.view.store().has_remotes()
    }

    pub(crate) fn find(&self, name: Name) -> Result<Found> {
        let (path, generation) = (self.path(&name)?, self.view.generation());
        let (node, draft) = (self.view.lookup(&path), locked(&self.drafts).get(&path));
        let (inode, lifetime) = match (node, draft) {
            (Ok(None) | Err(_), Some(draft)) => (Some(draft), Lifetime::Draft),
            (Ok(node), _) => (
                node.map(|node| Inode::new(&path, node)),
                Lifetime::View(self.view.dependence(&path), generation),
            ),
            (Err(source), None) => return Err(self.fail(Fault::Lookup { path, source: source.into() })),
        };
        Ok(Found { name, id: Place::of(&path).id(), inode, lifetime })
    }

    /// Records that the kernel is about to be told of `found`.
    pub(crate) fn enter(&self, found: Found) -> Entry {
        let described = found.inode.map(|inode| (self.describe(&inode), inode));
        let mut inodes = locked(&self.inodes);
        let attr = described.map(|(attr, inode)| Attr { ino: inodes.acquire(inode, found.id), ..attr });
        let (family, valid_for) = match found.lifetime {
            Lifetime::Draft => (None, Duration::ZERO),
            Lifetime::View(Dependence::None, _) => return Entry { attr, valid_for: LONG },
            Lifetime::View(Dependence::Facts(family), generation) => {
                // A change since the view was asked was reported too early for this answer.
                let is_watched = self.watched.load(Ordering::SeqCst) && generation == self.view.generation();
                let watched_for = if self.may_wait() { REMOTE } else { LONG };
                (Some(family), if is_watched { watched_for } else { SHORT })
            }
            Lifetime::View(Dependence::More, _) => (None, SHORT),
        };
        if inodes.remember(found.name, Answer { ino: attr.as_ref().map(|attr| attr.ino), family }) {
            self.bell.ring();
        }
        Entry { attr, valid_for }
    }

    pub(crate) fn forget(&self, ino: Ino, lookups: u64) {
        locked(&self.inodes).forget(ino, lookups);
    }

    pub(crate) fn inode(&self, ino: Ino) -> Result<Arc<Inode>> {
        locked(&self.inodes).get(ino).ok_or(Refusal::STALE)
    }

    pub(crate) fn attr(&self, ino: Ino) -> Result<Attr> {
        Ok(Attr { ino, ..self.describe(&*self.inode(ino)?) })
    }

    fn describe(&self, inode: &Inode) -> Attr {
        let (size, mode, valid_for) = match inode {
            Inode::Dir(path) if path == Path::new(PROFILES) => (0, 0o500 | self.sharing, LONG),
            Inode::Dir(_) => (0, 0o755, LONG),
            Inode::Link(target) => (target.as_os_str().len() as u64, 0o777, LONG),
            Inode::File { content, mode: PRIVATE } => (content.size(), PRIVATE | self.sharing & 0o044, LONG),
            Inode::File { content, mode } => (content.size(), *mode, LONG),
            Inode::Upload(upload) => (upload.size(), 0o600, Duration::ZERO),
        };
        Attr { kind: inode.kind(), size, mode, uid: self.uid, gid: self.gid, valid_for, ..Attr::MISSING }
    }

    /// Whether listing `dir` takes no longer than a local lookup in it.
    pub(crate) fn lists_quickly(&self, dir: Ino) -> bool {
        !self.may_wait() && self.dir(dir).is_ok_and(|path| matches!(Place::of(&path), Place::Build(_)))
    }

    pub(crate) fn list(&self, dir: Ino) -> Result<Listing> {
        let path = self.dir(dir)?;
        let mut listing = self
            .view
            .list(&path)
            .map_err(|source| self.fail(Fault::Lookup { path: path.clone(), source: source.into() }))?;
        for (path, draft) in locked(&self.drafts).children(&path) {
            listing.entry(path.file_name().unwrap_or_default().into()).or_insert(draft.kind());
        }
        Ok([".", ".."].into_iter().map(|name| (name.into(), Kind::Dir)).chain(listing).collect())
    }

    pub(crate) fn note_use(&self, file: Ino) {
        let id = locked(&self.inodes).id(file);
        id.into_iter().for_each(|id| self.uses.note(id));
    }

    pub(crate) fn save_uses(&self) {
        self.uses.save(self.view.store());
    }

    pub(crate) fn open(&self, content: &Content) -> Result<Reader> {
        self.view.store().open(content).map_err(|source| self.fail(Fault::Read(source)))
    }

    pub(crate) fn read(&self, reader: &Reader, offset: u64, size: u32) -> Result<Vec<u8>> {
        let mut bytes = vec![0; reader.size().saturating_sub(offset).min(size.into()) as usize];
        reader.read_at(&mut bytes, offset).map_err(|source| self.fail(Fault::Read(source)))?;
        Ok(bytes)
    }

    pub(crate) fn space(&self) -> Result<rustix::fs::StatVfs> {
        rustix::fs::statvfs(self.view.store().root())
    }

    pub(crate) fn report(&self, fault: Fault) {
        (self.log)(fault);
    }

    fn fail(&self, fault: Fault) -> Refusal {
        self.report(fault);
        Refusal::IO
    }

    fn dir(&self, ino: Ino) -> Result<PathBuf> {
        match &*self.inode(ino)? {
            Inode::Dir(path) => Ok(path.clone()),
            _ => Err(Refusal::NOTDIR),
        }
    }

    fn path(&self, name: &Name) -> Result<PathBuf> {
        Ok(self.dir(name.parent)?.join(&name.name))
    }

    /// The names for which the kernel holds an answer that `changes` have made wrong.
    fn outdated(&self, changes: &Changes) -> Vec<Name> {
        let answers = locked(&self.inodes).answers(|family| changes.touch(family));
        let view = self.view.local();
        let is_outdated = |(name, ino): &(Name, Option<Ino>)| {
            self.path(name).is_ok_and(|path| match view.lookup(&path) {
                Ok(Some(node)) => {
                    ino.is_none() || locked(&self.inodes).number(&Inode::new(&path, node)) != *ino
                }
                Ok(None) => ino.is_some(),
                Err(_) => true,
            })
        };
        answers.into_iter().filter(is_outdated).map(|(name, _)| name).collect()
    }

    /// The names that the kernel should drop so that we can: the oldest, and drafts left behind.
    fn take_unwanted(&self) -> Vec<Name> {
        let left = locked(&self.drafts).sweep();
        let mut inodes = locked(&self.inodes);
        let mut names = inodes.take_surplus();
        names.extend(left.iter().filter_map(|path| {
            Some(Name {
                parent: inodes.number(&Inode::Dir(path.parent()?.into()))?,
                name: path.file_name()?.into(),
            })
        }));
        names
    }
}

fn refusal(error: io::Error) -> Refusal {
    Refusal::from_io_error(&error).unwrap_or(Refusal::IO)
}

fn store_refusal(error: &StoreError) -> Refusal {
    match error {
        StoreError::Refused { .. } => Refusal::INVAL,
        StoreError::Io { cause, .. } => Refusal::from_io_error(cause).unwrap_or(Refusal::IO),
        _ => Refusal::IO,
    }
}
