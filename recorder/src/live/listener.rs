//! Reads the tracking rings, and joins the two records of each mapping into one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::counters::{Purpose, Purposes};
use super::echoes::Echoes;
use super::notice::{News, Notice};
use super::ring::{self, Memory, Ring};
use crate::data::{Events, kind};

/// The two records of a mapping are written back to back. One that is still alone after this long
/// comes from a thread that had only one of the events yet.
const PATIENCE: Duration = Duration::from_millis(50);

/// The bit of a record's `misc` that says that a mapping has a build-id.
const HAS_BUILD_ID: u16 = 1 << 14;

/// A mapping that waits for its other record, and since when.
type Waiting = Option<(Notice, Instant)>;

pub(super) struct Listener<M> {
    rings: Vec<(Ring<M>, Waiting)>,
    /// One event, with the trackers' layout.
    layout: Events,
    purposes: Arc<Purposes>,
    echoes: Option<Echoes>,
    bytes: Vec<u8>,
}

impl<M: Memory> Listener<M> {
    pub(super) fn new(
        rings: Vec<Ring<M>>,
        layout: Events,
        purposes: Arc<Purposes>,
        overlapping: bool,
    ) -> Self {
        let echoes = overlapping.then(|| Echoes::new(purposes.clone()));
        let rings = rings.into_iter().map(|ring| (ring, None)).collect();
        Self { rings, layout, purposes, echoes, bytes: Vec::new() }
    }

    /// What has happened since the last call, in time order. Nothing is held back from the `last`.
    pub(super) fn listen(&mut self, last: bool) -> Vec<Notice> {
        let mut heard = Vec::new();
        for (ring, waiting) in &mut self.rings {
            ring.take(ring.head(), &mut self.bytes);
            for raw in ring::split(&self.bytes) {
                let Some((notice, purpose)) = decode(&self.layout, &self.purposes, raw) else { continue };
                let lost = matches!(notice.news, News::Lost(_));
                let (id, tid) = (notice.trailer.id, notice.trailer.tid);
                if !lost && self.echoes.as_mut().is_some_and(|echoes| echoes.is_echo(id, tid)) {
                    continue;
                }
                match (waiting.take(), &notice.news) {
                    (Some((first, _)), News::Mapping(_)) if are_twins(&first, &notice) => {
                        heard.push(join(first, notice));
                    }
                    (alone, News::Mapping(_)) => {
                        heard.extend(alone.map(|(notice, _)| notice));
                        *waiting = Some((notice, Instant::now()));
                    }
                    (alone, _) => {
                        heard.extend(alone.map(|(notice, _)| notice));
                        heard.extend((lost || purpose == Purpose::Tracking).then_some(notice));
                    }
                }
            }
            heard.extend(
                waiting.take_if(|(_, since)| last || since.elapsed() > PATIENCE).map(|(notice, _)| notice),
            );
        }
        heard.sort_by_key(|notice| notice.trailer.time);
        if let Some(echoes) = &mut self.echoes {
            heard.iter().filter_map(Notice::born).for_each(|tid| echoes.forget(tid));
        }
        heard
    }
}

fn decode(layout: &Events, purposes: &Purposes, raw: ring::Raw<'_>) -> Option<(Notice, Purpose)> {
    let record = layout.record(raw.0).ok()?;
    let trailer = record.sample_id();
    let (purpose, _) = *purposes.get(&trailer.id)?;
    let notice =
        if purpose == Purpose::Inodes && raw.kind() == kind::MMAP2 && record.misc() & HAS_BUILD_ID != 0 {
            // Many kernels leave the bit set for every event after the first that asked for build-ids.
            let mut mended = raw.0.to_vec();
            mended[4..6].copy_from_slice(&(record.misc() & !HAS_BUILD_ID).to_ne_bytes());
            Notice::of(&layout.record(&mended).ok()?.parse().ok()?, trailer)?
        } else {
            Notice::of(&record.parse().ok()?, trailer)?
        };
    Some((notice, purpose))
}

fn are_twins(first: &Notice, second: &Notice) -> bool {
    matches!((&first.news, &second.news), (News::Mapping(a), News::Mapping(b))
        if first.trailer.id != second.trailer.id && a.place == b.place && a.file.path == b.file.path)
}

fn join(mut first: Notice, second: Notice) -> Notice {
    if let (News::Mapping(a), News::Mapping(b)) = (&mut first.news, second.news) {
        (a.file.id, a.file.inode) = (a.file.id.or(b.file.id), a.file.inode.or(b.file.inode));
    }
    first
}
