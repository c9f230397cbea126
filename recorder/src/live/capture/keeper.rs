//! Puts captured files into the store, and their entries into the recording's manifest.
//!
//! Nothing here fails: whatever goes wrong becomes a miss with its reason, or a remark.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use buildidfs_store::{
    BuildId, Capture, Captured, Companions, Entry, Error, Fact, Hash, Manifest, ManifestKey, RawPath,
    Refusal, SourceRoots, Store, Writer,
};
use foldhash::HashMap;
use rustix::process::{Resource, getrlimit};

use super::ledger::{Captures, Ledger, Missed};
use super::locate::Located;
use super::pool::{Pool, Urgency};
use super::proof::Version;
use super::{Reason, Ticket, Verdict};
use crate::live::notice::Claim;
use crate::live::watcher::lock;

/// The pause between commits, which bounds what a killed recorder loses.
const COMMIT_INTERVAL: Duration = Duration::from_millis(100);

/// The largest file that is copied to memory as soon as it is mapped, and the most of such copies at a time.
const SNAPSHOT: u64 = 4 << 20;
const SNAPSHOTS: u64 = 24 << 20;

/// The most files that wait for their capture.
const WAITING: u64 = 16384;

/// The room that captures leave on a disk that they share with the profile, unless that is tiny.
const RESERVE: u64 = 64 << 20;

const LARGEST_JIT_MAP: u64 = 4 << 30;

/// Where and how captures are kept.
pub struct Keeping {
    /// The store, or why there is none. Then every binary is missed, and the profile is still made.
    pub store: Result<Store, String>,
    /// The system's debug directories.
    pub debug_dirs: Vec<PathBuf>,
    /// Where sources may be taken from.
    pub sources: SourceRoots,
}

/// Leave to hold one snapshot in memory.
pub(super) struct Allowance(Arc<Keeper>, u64);

impl Drop for Allowance {
    fn drop(&mut self) {
        self.0.in_snapshots.fetch_sub(self.1, Relaxed);
    }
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
    pub(super) fn ticket(&self, claim: &Claim, path: RawPath, version: Option<Version>) -> Arc<Ticket> {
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

    pub(super) fn allow_snapshot(self: &Arc<Self>, size: u64) -> Option<Allowance> {
        let grant = |used| (size <= SNAPSHOT && used + size <= SNAPSHOTS).then_some(used + size);
        self.in_snapshots.fetch_update(Relaxed, Relaxed, grant).ok().map(|_| Allowance(self.clone(), size))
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

    pub(super) fn keep_file(
        self: &Arc<Self>,
        ticket: Arc<Ticket>,
        located: Located,
        snapshot: Option<Allowance>,
    ) {
        self.keep(ticket, Urgency::First, move |keeper, writer, ticket| {
            let (located, _snapshot) = (located, snapshot);
            keeper.leave_room_for_profile(located.stat.len())?;
            let companions = match located.root.foreign {
                true => Companions::Inside(located.root.dir.as_fd(), &keeper.debug_dirs),
                false => Companions::Host(&keeper.debug_dirs),
            };
            let how = Capture { stat: Some(&located.stat), companions, ..ticket.how() };
            let captured = writer.capture(&located.file, &how)?;
            if located.doubtful && ticket.own != Some(captured.fact.id.short()) {
                return Err(Reason::Unproven);
            }
            let kept = keeper.pin(ticket, &captured);
            keeper.keep_sources(ticket.path.clone(), captured);
            Ok(kept)
        });
    }

    pub(super) fn keep_vdso(self: &Arc<Self>, ticket: Arc<Ticket>, image: Vec<u8>) {
        self.keep(ticket, Urgency::First, move |keeper, writer, ticket| {
            let captured =
                writer.capture_stream(&image[..], &Capture { vdso: true, ..keeper.how_on_host(ticket) })?;
            Ok(keeper.pin(ticket, &captured))
        });
    }

    /// How to take in a file of the recorder's own machine.
    pub(in crate::live) fn how_on_host(&self, ticket: &Ticket) -> Capture<'_> {
        Capture { companions: Companions::Host(&self.debug_dirs), ..ticket.how() }
    }

    /// Enters a captured file in the manifest.
    pub(in crate::live) fn pin(&self, ticket: &Ticket, captured: &Captured) -> (BuildId, bool) {
        self.enter(captured.entries(&ticket.path));
        (captured.fact.id, captured.new)
    }

    /// Enters facts that the store has in the manifest, unless one of their objects is gone.
    pub(in crate::live) fn pin_stored(&self, ticket: &Ticket, facts: &[Fact]) -> Result<bool, Error> {
        let Ok(writer) = &self.writer else { return Ok(false) };
        for object in facts.iter().flat_map(Fact::objects) {
            if !writer.reuse(&object)? {
                return Ok(false);
            }
        }
        self.enter(facts.iter().map(|fact| Entry::file(ticket.path.clone(), fact.clone())));
        Ok(true)
    }

    fn keep_sources(self: &Arc<Self>, path: RawPath, captured: Captured) {
        self.keep_extra(format!("the sources of {path}"), move |keeper, writer| {
            let sources = writer.sources(&captured, &keeper.sources)?;
            for source in sources.changed {
                keeper.remark(format!("{source} was left out: it has changed since {path} was built"));
            }
            Ok(sources.fact.map(|fact| Entry::file(path, fact)))
        });
    }

    pub(super) fn keep_jit_map(self: &Arc<Self>, pid: i32, map: File) {
        self.keep_extra(format!("the JIT map of process {pid}"), move |_, writer| {
            // A process that outlives the recording goes on writing.
            let size = map.metadata().map_or(0, |stat| stat.len()).min(LARGEST_JIT_MAP);
            let object = writer.put_stream(&RawPath::from(&format!("perf-{pid}.map")), map.take(size))?;
            Ok(Some(Entry::JitMap { pid: pid as u32, object }))
        });
    }

    /// Keeps something whose lack is worth a remark, but is no miss.
    fn keep_extra(
        self: &Arc<Self>,
        what: String,
        work: impl FnOnce(&Self, &Writer) -> Result<Option<Entry>, Error> + Send + 'static,
    ) {
        let keeper = self.clone();
        self.pool.add(Urgency::Later, move || {
            match keeper.writer.as_ref().map(|writer| work(&keeper, writer)) {
                Ok(Ok(Some(entry))) => keeper.enter([entry]),
                Ok(Err(error)) => keeper.remark(format!("{what} could not be kept: {error}")),
                Ok(Ok(None)) | Err(_) => {}
            }
        });
    }

    fn leave_room_for_profile(&self, size: u64) -> Result<(), Reason> {
        let Some(disk) = self.neighbour.as_ref().and_then(|file| rustix::fs::fstatvfs(file).ok()) else {
            return Ok(());
        };
        let reserve = RESERVE.min(disk.f_blocks * disk.f_frsize / 4);
        let short = disk.f_blocks > 0 && disk.f_bavail * disk.f_frsize < size + reserve;
        if short { Err(Reason::NoRoom) } else { Ok(()) }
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

    /// Ends a capture without its file, unless it has ended already.
    pub(in crate::live) fn miss(&self, ticket: &Ticket, reason: Reason) {
        if let (Some(own), Reason::Overwritten | Reason::Unproven) = (ticket.own, &reason) {
            lock(&self.ledger).distrust(own);
        }
        let presumed = ticket.own.filter(|own| !self.is_contested(own));
        if ticket.decide(presumed.map_or(Verdict::Missed, Verdict::Presumed)) {
            self.list(Missed { path: ticket.path.clone(), id: ticket.id(), reason: reason.to_string() });
        }
        ticket.close();
    }

    fn is_contested(&self, id: &BuildId) -> bool {
        let build = || self.store()?.build_in(&Manifest::default(), id).ok()?;
        lock(&self.ledger).is_shared(id) || build().is_some_and(|build| !build.conflict.is_empty())
    }

    /// Whether a missed file must give up its own id, because another file has turned up with it.
    pub(in crate::live) fn withdraw_presumption(&self, ticket: &Ticket) -> bool {
        let mut ledger = lock(&self.ledger);
        let Some(own) = ticket.own.filter(|own| ledger.is_shared(own)) else { return false };
        let withdrawn: Vec<_> =
            ledger.missed.extract_if(.., |it| it.id == own && it.path == ticket.path).collect();
        drop(ledger);
        let reason = withdrawn.into_iter().next().map_or(Reason::Gone.to_string(), |missed| missed.reason);
        self.list(Missed { path: ticket.path.clone(), id: ticket.stand_in, reason });
        true
    }

    fn list(&self, missed: Missed) {
        if lock(&self.ledger).missed.insert(missed.clone()) {
            self.enter([Entry::Missed { path: missed.path, id: Some(missed.id), reason: missed.reason }]);
        }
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
    while let Some(keeper) = keeper.upgrade() {
        if keeper.open.load(Relaxed) {
            keeper.commit();
        }
        drop(keeper);
        std::thread::sleep(COMMIT_INTERVAL);
    }
}

impl From<Error> for Reason {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused { reason: Refusal::Changed, .. } => Self::Overwritten,
            Error::Refused { reason: Refusal::WrongId { .. }, .. } => Self::Replaced,
            Error::Refused { reason, .. } => Self::Refused(reason.to_string()),
            error => Self::Store(error.to_string()),
        }
    }
}
