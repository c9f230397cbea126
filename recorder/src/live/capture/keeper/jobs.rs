//! What it takes to keep each kind of file.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use buildidfs_store::{BuildId, Capture, Captured, Companions, Entry, Error, Fact, RawPath, Writer};

use super::{Keeper, Urgency};
use crate::live::capture::locate::Located;
use crate::live::capture::{Reason, Ticket};

/// The largest file that is copied to memory as soon as it is mapped, and the most of such copies at a time.
const SNAPSHOT: u64 = 4 << 20;
const SNAPSHOTS: u64 = 24 << 20;

/// The room that captures leave on a disk that they share with the profile, unless that is tiny.
const RESERVE: u64 = 64 << 20;

const LARGEST_JIT_MAP: u64 = 4 << 30;

/// Leave to hold one snapshot in memory.
pub(in crate::live::capture) struct Allowance(Arc<Keeper>, u64);

impl Drop for Allowance {
    fn drop(&mut self) {
        self.0.in_snapshots.fetch_sub(self.1, Relaxed);
    }
}

impl Keeper {
    pub(in crate::live::capture) fn allow_snapshot(self: &Arc<Self>, size: u64) -> Option<Allowance> {
        let grant = |used| (size <= SNAPSHOT && used + size <= SNAPSHOTS).then_some(used + size);
        self.in_snapshots.fetch_update(Relaxed, Relaxed, grant).ok().map(|_| Allowance(self.clone(), size))
    }

    pub(in crate::live::capture) fn keep_file(
        self: &Arc<Self>,
        ticket: Arc<Ticket>,
        located: Located,
        snapshot: Option<Allowance>,
    ) {
        self.keep(ticket, Urgency::First, move |keeper, writer, ticket| {
            keeper.leave_room_for_profile(located.stat.len())?;
            let companions = match located.root.foreign {
                true => Companions::Inside(located.root.dir.as_fd(), &keeper.debug_dirs),
                false => Companions::Host(&keeper.debug_dirs),
            };
            let how = Capture { stat: Some(&located.stat), companions, ..ticket.how() };
            // The store must not remember a file by timestamps that a later write could have left as they were.
            let captured = match snapshot.is_some() && !located.settled {
                true => writer.capture_stream(&located.file, &how)?,
                false => writer.capture(&located.file, &how)?,
            };
            if located.doubtful && ticket.own != Some(captured.fact.id.short()) {
                return Err(Reason::Unproven);
            }
            let kept = keeper.pin(ticket, &captured);
            keeper.keep_sources(ticket.path.clone(), captured);
            Ok(kept)
        });
    }

    pub(in crate::live::capture) fn keep_vdso(self: &Arc<Self>, ticket: Arc<Ticket>, image: Vec<u8>) {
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

    pub(in crate::live::capture) fn keep_jit_map(self: &Arc<Self>, pid: i32, map: File) {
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
}
