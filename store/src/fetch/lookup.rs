//! Asking remotes for facts, manifests and names.
//!
//! What they say is kept under `cache/`, and never among the store's own records, whose objects
//! must all be present.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::memo::Memo;
use super::{Remotes, in_background};
use crate::remote::debuginfod::{Kind, lacking};
use crate::remote::{Remote, in_parallel, on, wire};
use crate::{BuildId, Error, Key, Prefix, Record, Result, Store, Topic};

type Records = Vec<(Key, Vec<u8>)>;

/// What the remotes said lately, each under its place in the list.
pub(super) struct Answers {
    records: Memo<(usize, Prefix), Arc<Records>>,
    /// What was wrong with the file that a debuginfod server sent, if anything.
    downloads: Memo<(usize, BuildId, Kind), Option<(String, String)>>,
}

impl Default for Answers {
    fn default() -> Self {
        Self { records: Memo::new(4096), downloads: Memo::new(1024) }
    }
}

/// Whom to wait for when a debug file is wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ask {
    /// All remotes: the client has no use for anything less.
    Everyone,
    /// Only debuginfod servers, which say nothing unless they are waited for.
    Debuginfod,
}

fn is_shared(prefix: &Prefix) -> bool {
    matches!(prefix, Prefix::FactsOf(_) | Prefix::Manifest(_)) || is_name(prefix)
}

fn is_name(prefix: &Prefix) -> bool {
    matches!(prefix, Prefix::Topic(Topic::Name) | Prefix::Subject(Topic::Name, _))
}

fn memo_name(remote: &dyn Remote, prefix: &Prefix) -> String {
    format!("remote\0{remote}\0{prefix}")
}

impl Store {
    /// The names and unchecked bytes of the records under `prefix`. Every look-up comes through here.
    ///
    /// Nothing waits for a remote if the store has an answer of its own, and there is no empty
    /// answer unless every remote gave one.
    pub(crate) fn records(&self, prefix: &Prefix) -> Result<Records> {
        let local = self.disk.records(prefix)?;
        let Some(remotes) = self.fetch.0.as_ref().filter(|_| is_shared(prefix)) else { return Ok(local) };
        let prefix = &match prefix {
            Prefix::FactsOf(id) => Prefix::FactsOf(id.short()),
            other => *other,
        };
        let mut found = BTreeMap::new();
        if matches!(prefix, Prefix::Topic(_)) {
            // A name of the store's own hides the same name on a remote, as it does when it is looked up.
            let (theirs, failure) = self.await_stores(remotes, prefix)?;
            if let Some(failure) = failure.filter(|_| theirs.is_empty() && local.is_empty()) {
                return Err(failure);
            }
            found.extend(
                theirs
                    .into_iter()
                    .filter(|(key, _)| local.iter().all(|(own, _)| own.prefix() != key.prefix())),
            );
        } else if local.is_empty() {
            let (theirs, mut failure) = self.await_stores(remotes, prefix)?;
            found.extend(theirs);
            if let (Prefix::FactsOf(id), true) = (prefix, found.is_empty()) {
                failure =
                    failure.or(self.await_debuginfods(remotes, id, &[Kind::Executable, Kind::Debug]).err());
                found.extend(self.disk.records(prefix)?);
            }
            if let Some(failure) = failure.filter(|_| found.is_empty()) {
                return Err(failure);
            }
        } else if !is_name(prefix) {
            (0..remotes.stores.len())
                .for_each(|index| found.extend(self.known(remotes, index, prefix).to_vec()));
        }
        found.extend(local);
        Ok(found.into_iter().collect())
    }

    /// Waits until the remotes have said whether they have DWARF for `id`, unless some is known.
    /// [`Store::build`] does not wait for them when the store has the executable.
    pub fn seek_debug(&self, id: &BuildId, ask: Ask) -> Result<()> {
        let Some(remotes) = &self.fetch.0 else { return Ok(()) };
        let satisfied =
            || Ok::<_, Error>(self.facts(id)?.iter().any(|fact| fact.elf().is_some_and(|elf| elf.dwarf)));
        let mut failure = None;
        if ask == Ask::Everyone && !satisfied()? {
            let prefix = Prefix::FactsOf(id.short());
            let places = Vec::from_iter(0..remotes.stores.len());
            let outcomes = in_parallel(&places, |&index| Ok(self.ask_store(remotes, index, &prefix).err()))?;
            failure = outcomes.into_iter().flatten().next();
        }
        if !remotes.debuginfods.is_empty() && !satisfied()? {
            // A file under a derived id has its debug file under its own.
            let own = self.facts(id)?.iter().find_map(|fact| fact.elf()?.id);
            failure = failure.or(self.await_debuginfods(remotes, &own.unwrap_or(*id), &[Kind::Debug]).err());
        }
        match failure {
            Some(failure) if !satisfied()? => Err(failure),
            _ => Ok(()),
        }
    }

    /// Forgets what the remotes said about `prefix`, because it is known to have changed.
    pub fn forget(&self, prefix: &Prefix) {
        if let Some(remotes) = &self.fetch.0 {
            (0..remotes.stores.len()).for_each(|index| remotes.answers.records.forget(&(index, *prefix)));
        }
    }

    /// What all remote stores have, and the failure of one that could not say. For that one, what
    /// it said before stands in.
    fn await_stores(&self, remotes: &Arc<Remotes>, prefix: &Prefix) -> Result<(Records, Option<Error>)> {
        let slot = |index| remotes.answers.records.slot((index, *prefix));
        let places = Vec::from_iter(0..remotes.stores.len());
        // Facts and fragments only add up, so old ones are as true as new ones.
        if !is_name(prefix)
            && places.iter().any(|&index| slot(index).last().is_some_and(|last| !last.is_empty()))
        {
            return Ok((
                places.iter().flat_map(|&index| self.known(remotes, index, prefix).to_vec()).collect(),
                None,
            ));
        }
        let (mut records, mut failure) = (Vec::new(), None);
        let answers = in_parallel(&places, |&index| Ok(self.ask_store(remotes, index, prefix)))?;
        for (index, answer) in answers.into_iter().enumerate() {
            let answer = answer.unwrap_or_else(|error| {
                failure.get_or_insert(error);
                self.known(remotes, index, prefix)
            });
            records.extend(answer.iter().cloned());
        }
        Ok((records, failure))
    }

    /// What a remote last said, in this process or an earlier one. If that is old, it is asked
    /// again in the background.
    fn known(&self, remotes: &Arc<Remotes>, index: usize, prefix: &Prefix) -> Arc<Records> {
        let slot = remotes.answers.records.slot((index, *prefix));
        if slot.fresh().is_none() && !slot.is_being_asked() {
            let (store, remotes, prefix) = (self.local(), remotes.clone(), *prefix);
            in_background(move || drop(store.ask_store(&remotes, index, &prefix)));
        }
        slot.last().unwrap_or_else(|| self.recalled(&*remotes.stores[index], prefix).into())
    }

    fn recalled(&self, remote: &dyn Remote, prefix: &Prefix) -> Records {
        let json = self.recall(memo_name(remote, prefix));
        json.and_then(|json| wire::decode_records(prefix, &json)).unwrap_or_default()
    }

    fn ask_store(&self, remotes: &Remotes, index: usize, prefix: &Prefix) -> Result<Arc<Records>> {
        let remote = &*remotes.stores[index];
        let mut changed = false;
        let records = remotes.answers.records.slot((index, *prefix)).get(|| {
            let mut records = remote.records(prefix)?;
            records.sort();
            for (key, bytes) in &records {
                Record::decode(key, bytes).map_err(|error| on(remote, error))?;
            }
            changed = records != self.recalled(remote, prefix);
            if changed {
                self.remember(memo_name(remote, prefix), &wire::encode_records(&records));
            }
            Ok(records.into())
        })?;
        if changed {
            self.disk.touch(prefix);
        }
        Ok(records)
    }

    /// Takes each kind of file that the store lacks from the first server that has it.
    fn await_debuginfods(&self, remotes: &Remotes, id: &BuildId, kinds: &[Kind]) -> Result<()> {
        let mut failure = None;
        for (index, (server, breaker)) in remotes.debuginfods.iter().enumerate() {
            for &kind in kinds {
                let download = || {
                    let wanted = lacking(self, id)?.contains(&kind);
                    match wanted.then(|| breaker.call(|| server.fetch(self, id, kind))) {
                        Some(Err(Error::Damaged { file, reason })) => Ok(Some((file, reason))),
                        other => other.transpose().map(|_| None),
                    }
                };
                let outcome = remotes.answers.downloads.slot((index, *id, kind)).get(download);
                let complaint =
                    outcome.map(|wrong| wrong.map(|(file, reason)| Error::Damaged { file, reason }));
                failure = failure.or(complaint.unwrap_or_else(Some));
            }
        }
        failure.map_or(Ok(()), Err)
    }
}
