//! Puts captured files into the store, and their entries into the recording's manifest.
//!
//! Nothing here fails: whatever goes wrong becomes a miss with its reason, or a remark.

mod jobs;
mod ledger;
mod misses;
mod pool;

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use buildidfs_store::{BuildId, Entry, Hash, ManifestKey, RawPath, SourceRoots, Store, Writer};
use foldhash::HashMap;
use rustix::process::{Resource, getrlimit};

use self::ledger::Ledger;
pub use self::ledger::{Captures, Missed};
use self::pool::Pool;
pub(in crate::live) use self::pool::Urgency;
use super::proof::Version;
use super::{Reason, Ticket, Verdict};
use crate::live::lock;
use crate::live::notice::Claim;

/// How often gc is told that the manifest is in use. It spares only what was used within its grace period.
const USE_INTERVAL: Duration = Duration::from_secs(600);

/// The pause between commits, which bounds what a killed recorder loses.
const COMMIT_INTERVAL: Duration = Duration::from_millis(100);

/// The most files that wait for their capture.
const WAITING: u64 = 16384;

/// Where and how captures are kept.
pub struct Keeping {
    /// The store, or why there is none. Then every binary is missed, and the profile is still made.
    pub store: Result<Store, String>,
    /// The system's debug directories.
    pub debug_dirs: Vec<PathBuf>,
    /// Where sources may be taken from.
    pub sources: SourceRoots,
}

/// What has been added to the store since the last commit that succeeded.
#[derive(Default)]
struct Unsaved {
    dirty: bool,
    /// Each with whether the store lacked its file.
    tickets: Vec<(Arc<Ticket>, bool)>,
}

pub(in crate::live) struct Keeper {
    key: ManifestKey,
    writer: Result<Writer, String>,
    debug_dirs: Vec<PathBuf>,
    sources: SourceRoots,
    /// The profile, if it lies on the store's filesystem.
    neighbour: Option<File>,
    pool: Arc<Pool>,
    ledger: Mutex<Ledger>,
    /// The captures that have no verdict yet, by their ticket's address.
    under_way: Mutex<HashMap<usize, Arc<Ticket>>>,
    most_under_way: usize,
    in_snapshots: AtomicU64,
    unsaved: Mutex<Unsaved>,
    /// Held during a commit; says why the last one failed.
    committing: Mutex<Option<String>>,
    /// Whether there is a recording to make a manifest for.
    open: AtomicBool,
}

impl Keeper {
    pub(in crate::live) fn start(
        keeping: Keeping,
        key: ManifestKey,
        profile: Option<&File>,
    ) -> io::Result<Arc<Self>> {
        let store_device =
            keeping.store.as_ref().ok().and_then(|store| store.root().metadata().ok()).map(|it| it.dev());
        let neighbour = profile.filter(|file| file.metadata().ok().map(|it| it.dev()) == store_device);
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let keeper = Arc::new(Self {
            key,
            writer: keeping.store.map(|store| store.writer()),
            debug_dirs: keeping.debug_dirs,
            sources: keeping.sources,
            neighbour: neighbour.map(File::try_clone).transpose()?,
            pool: Pool::start()?,
            ledger: Mutex::default(),
            under_way: Mutex::default(),
            most_under_way: WAITING.min(descriptors / 2) as usize,
            in_snapshots: AtomicU64::new(0),
            unsaved: Mutex::default(),
            committing: Mutex::default(),
            open: AtomicBool::new(false),
        });
        let weak = Arc::downgrade(&keeper);
        std::thread::Builder::new().name("commit".into()).spawn(move || keep_committing(&weak))?;
        Ok(keeper)
    }

    /// Lets commits begin. The manifest exists from then on, even if nothing is captured.
    pub(in crate::live) fn open_manifest(&self) {
        self.enter([]);
        self.open.store(true, Relaxed);
    }

    pub(in crate::live) fn store(&self) -> Option<&Store> {
        self.writer.as_ref().ok().map(Writer::store)
    }

    /// A ticket for the file that `claim` describes, with its `version` if it could be opened.
    pub(in crate::live::capture) fn ticket(
        &self,
        claim: &Claim,
        path: RawPath,
        version: Option<Version>,
    ) -> Arc<Ticket> {
        if let Some(id) = claim.id {
            lock(&self.ledger).seen(id, claim.inode, version);
        }
        let file = format!("{} {:?} {:?} ", self.key, claim.id, claim.inode);
        let stand_in = BuildId::derived(&Hash::of(&[file.as_bytes(), path.as_bytes()].concat()));
        Arc::new(Ticket::new(path, claim.id, stand_in))
    }

    /// A ticket for a part of the kernel.
    pub(in crate::live) fn ticket_for(&self, path: RawPath, id: Option<BuildId>) -> Arc<Ticket> {
        self.ticket(&Claim { path: path.clone(), id, inode: None }, path, None)
    }

    /// Has another thread run `work`, which returns the file's id and whether it is new to the store.
    pub(in crate::live) fn keep(
        self: &Arc<Self>,
        ticket: Arc<Ticket>,
        urgency: Urgency,
        work: impl FnOnce(&Arc<Self>, &Writer, &Ticket) -> Result<(BuildId, bool), Reason> + Send + 'static,
    ) {
        let (keeper, address) = (self.clone(), Arc::as_ptr(&ticket).addr());
        let mut under_way = lock(&self.under_way);
        if under_way.len() >= self.most_under_way {
            return self.miss(&ticket, Reason::TooMany);
        }
        under_way.insert(address, ticket.clone());
        self.pool.add(urgency, move || {
            let writer = keeper.writer.as_ref().map_err(|why| Reason::Store(why.clone()));
            match writer.and_then(|writer| work(&keeper, writer, &ticket)) {
                Ok((id, new)) if ticket.decide(Verdict::Kept(id)) => {
                    lock(&keeper.ledger).kept.insert(id.short());
                    let mut unsaved = lock(&keeper.unsaved);
                    unsaved.dirty = true;
                    unsaved.tickets.push((ticket, new));
                }
                Ok(_) => {}
                Err(reason) => keeper.miss(&ticket, reason),
            }
            lock(&keeper.under_way).remove(&address);
        });
    }

    pub(in crate::live) fn enter(&self, entries: impl IntoIterator<Item = Entry>) {
        if let Ok(writer) = &self.writer {
            writer.entries(self.key, entries);
            lock(&self.unsaved).dirty = true;
        }
    }

    pub(in crate::live) fn remark(&self, remark: String) {
        lock(&self.ledger).remarks.insert(remark);
    }

    /// Makes all that was added durable. What a failure leaves over is tried again with the next addition.
    fn commit(&self) {
        let mut failure = lock(&self.committing);
        let Unsaved { dirty, tickets } = std::mem::take(&mut *lock(&self.unsaved));
        let (true, Ok(writer)) = (dirty, &self.writer) else { return };
        *failure = writer.commit().err().map(|error| error.to_string());
        tickets.iter().for_each(|(ticket, _)| ticket.close());
        if failure.is_some() {
            lock(&self.unsaved).tickets.extend(tickets.into_iter().filter(|&(_, new)| new));
        }
    }

    /// How many jobs are left, after waiting this long for there to be none.
    pub(in crate::live) fn wait(&self, at_most: Duration) -> usize {
        self.pool.wait(at_most)
    }

    /// Gives every capture its verdict: those that are still under way are missed.
    pub(in crate::live) fn conclude(&self) {
        self.pool.close();
        let under_way = std::mem::take(&mut *lock(&self.under_way));
        under_way.values().for_each(|ticket| self.miss(ticket, Reason::Interrupted));
        self.commit();
    }

    /// Commits for the last time, and closes the account.
    pub(in crate::live) fn finish(&self) -> Captures {
        let failed_before = lock(&self.committing).is_some();
        lock(&self.unsaved).dirty |= failed_before;
        self.commit();
        let mut ledger = std::mem::take(&mut *lock(&self.ledger));
        if let Some(failure) = lock(&self.committing).take() {
            ledger.remarks.insert(format!("the recording's manifest is incomplete: {failure}"));
            for (ticket, _) in lock(&self.unsaved).tickets.drain(..) {
                let reason = Reason::Store(failure.clone()).to_string();
                ledger.kept.remove(&ticket.id().short());
                ledger.missed.insert(Missed { path: ticket.path.clone(), id: ticket.id(), reason });
            }
        }
        ledger.close()
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.pool.close();
    }
}

fn keep_committing(keeper: &Weak<Keeper>) {
    let mut used = Instant::now();
    while let Some(keeper) = keeper.upgrade() {
        if keeper.open.load(Relaxed) {
            keeper.commit();
        }
        if let Some(store) = keeper.store().filter(|_| used.elapsed() >= USE_INTERVAL) {
            store.note_use([], [keeper.key]);
            used = Instant::now();
        }
        drop(keeper);
        std::thread::sleep(COMMIT_INTERVAL);
    }
}
