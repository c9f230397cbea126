//! Starts one capture for each version of each mapped file.

use std::num::NonZero;
use std::sync::Arc;

use buildidfs_store::RawPath;
use lru::LruCache;

use super::locate::{Located, Search, undeleted};
use super::proof::{SECOND, Version, WallTime};
use super::root::Roots;
use super::{Keeper, Reason, Ticket, Verdict};
use crate::live::notice::Claim;

/// How many files are remembered. One that is forgotten is just offered to the store again.
const FILES: NonZero<usize> = NonZero::new(8192).unwrap();

/// A file that changed within this time is likely to change again.
const VOLATILE: WallTime = 24 * 3600 * SECOND;

/// What became of a mapped file.
pub(super) enum Catch {
    /// Its capture has begun.
    Caught(Arc<Ticket>),
    /// It was caught before, and has not changed.
    Known(Arc<Ticket>),
    /// It could not be opened.
    Missed(Arc<Ticket>),
    /// It is no binary.
    Other,
}

pub(super) struct Files {
    keeper: Arc<Keeper>,
    known: LruCache<Claim, (Version, Arc<Ticket>)>,
    /// When the recording began.
    began: WallTime,
}

impl Files {
    pub(super) fn new(keeper: Arc<Keeper>, began: WallTime) -> Self {
        Self { keeper, known: LruCache::new(FILES), began }
    }

    pub(super) fn catch(
        &mut self,
        search: &Search<'_>,
        roots: &mut Roots,
        ancestors: impl Iterator<Item = i32>,
    ) -> Catch {
        let claim = &search.mapping.file;
        let known = self.known.get(claim).filter(|(version, _)| version.settled_by(search.at)).cloned();
        // Only its timestamps can tell that it was overwritten with another build of the same id.
        if let Some((version, ticket)) = &known
            && claim.path.as_path().symlink_metadata().is_ok_and(|stat| Version::of(&stat) == *version)
        {
            return Catch::Known(ticket.clone());
        }
        let reason = match (search.find(roots, ancestors), known) {
            (Ok(located), Some((version, ticket))) if Version::of(&located.stat) == version => {
                return Catch::Known(ticket);
            }
            (Ok(located), _) => match self.capture(claim, located) {
                Ok(ticket) => return Catch::Caught(ticket),
                Err(reason) => reason,
            },
            (Err(Reason::NotElf), _) => return Catch::Other,
            // A file that nobody was writing, with the same inode and the same id, is the same.
            (Err(Reason::Gone), Some((version, ticket)))
                if version.settled_by(self.began) && is_itself(&ticket) =>
            {
                return Catch::Known(ticket);
            }
            (Err(reason), _) => reason,
        };
        // /proc gives no id, and with one a copy from elsewhere can still serve.
        let claim = &Claim { id: claim.id.or_else(|| search.id_in_memory()), ..claim.clone() };
        let ticket = self.keeper.ticket(claim, RawPath::from_bytes(undeleted(claim.path.as_bytes())), None);
        self.keeper.miss(&ticket, reason);
        Catch::Missed(ticket)
    }

    fn capture(&mut self, claim: &Claim, mut located: Located) -> Result<Arc<Ticket>, Reason> {
        let version = Version::of(&located.stat);
        let snapshot = if version.settled_by(self.began - VOLATILE) {
            None
        } else {
            self.keeper.allow_snapshot(located.stat.len())
        };
        if snapshot.is_some() {
            located.snapshot()?;
        }
        let path = if version.is_linked() { claim.path.as_bytes() } else { undeleted(claim.path.as_bytes()) };
        let ticket = self.keeper.ticket(claim, RawPath::from_bytes(path), Some(version));
        if located.settled && !located.doubtful {
            self.known.put(claim.clone(), (version, ticket.clone()));
        }
        self.keeper.keep_file(ticket.clone(), located, snapshot);
        Ok(ticket)
    }
}

/// Whether the file has an id of its own that is not known to stand for anything else.
fn is_itself(ticket: &Ticket) -> bool {
    match ticket.verdict() {
        Some(Verdict::Kept(id)) => ticket.own == Some(id.short()),
        _ => ticket.own.is_some(),
    }
}
