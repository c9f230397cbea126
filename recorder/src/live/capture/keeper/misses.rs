//! Which id a missed file gets, and its entry in the manifest.

use buildidfs_store::{BuildId, Entry, Error, Manifest, Refusal};

use super::{Keeper, Missed};
use crate::live::capture::{Reason, Ticket, Verdict};
use crate::live::lock;

impl Keeper {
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
