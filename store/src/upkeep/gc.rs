//! Evicting the least recently used, safely beside writers and readers.
//!
//! Records are deleted first. The objects that they alone needed move to the trash, where readers
//! still find them, and are deleted once a grace period has passed and a fresh survey agrees.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use super::survey::Survey;
use super::usage::{Usage, is_trash};
use crate::remote::object::base_of;
use crate::remote::{Listed, Remote, in_parallel, marks};
use crate::store::is_removed;
use crate::{BuildId, Hash, Key, ManifestKey, Prefix, RawPath, Result};

/// What a store may keep.
#[derive(Debug, Clone, Copy)]
pub struct Budget {
    /// The most bytes, not counting the trash.
    pub max_size: Option<u64>,
    /// The longest time since the last use.
    pub max_age: Option<Duration>,
    /// Nothing that was used within this time is evicted, and the trash is kept as long.
    pub grace: Duration,
    /// Only say what would happen.
    pub dry_run: bool,
}

impl Default for Budget {
    fn default() -> Self {
        Self { max_size: None, max_age: None, grace: Duration::from_secs(3600), dry_run: false }
    }
}

/// Something that gc evicted as a whole.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Evicted {
    /// A build-id, with a path that it was seen at.
    Id(BuildId, RawPath),
    /// The manifest of a profile or core that has no name.
    Manifest(ManifestKey),
}

/// What gc did, or would do.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Collected {
    /// What was evicted, least recently used first.
    pub evicted: Vec<Evicted>,
    /// The bytes in use before.
    pub before: u64,
    /// The bytes in use afterwards.
    pub after: u64,
    /// The bytes of objects that were deleted for good.
    pub deleted: u64,
    /// The bytes that wait in the trash.
    pub trash: u64,
    /// The time of last use up to which everything was evicted to meet the size.
    pub(super) cutoff: Option<SystemTime>,
}

/// Damage stops gc, since a record that cannot be read may be all that holds an object.
fn sound_survey(store: &dyn Remote) -> Result<Survey> {
    let mut survey = Survey::of(store)?;
    let lists = survey.lists.extract_if(|_, files| files.is_err()).filter_map(|(_, files)| files.err());
    let first = survey.damaged.pop().map(|(_, error)| error).into_iter().chain(lists).next();
    first.map_or(Ok(survey), Err)
}

/// Brings a remote within `budget`. For the local store, use [`Store::gc`](crate::Store::gc).
pub fn gc(store: &dyn Remote, budget: &Budget) -> Result<Collected> {
    collect(store, budget, &[])
}

pub(super) fn collect(
    store: &dyn Remote,
    budget: &Budget,
    cached: &[(SystemTime, u64)],
) -> Result<Collected> {
    let survey = sound_survey(store)?;
    let mut usage = Usage::of(&survey);
    confirm_removals(store, &mut usage)?;
    let was_needed: HashSet<Hash> = usage.references.keys().copied().collect();
    let files = || survey.forms.values().flatten();
    let in_use = files().filter(|file| !is_trash(file)).chain(survey.records.iter().map(|(file, _)| file));
    let before = in_use.map(|file| file.size).chain(cached.iter().map(|(_, size)| *size)).sum();
    let mut outcome = Collected { before, ..Collected::default() };
    let victims = usage.evict(budget, cached, &mut outcome);
    outcome.evicted = victims.iter().filter_map(|victim| usage.describe(victim)).collect();

    // An object that no record has needed yet may be waiting for its writer's next step.
    let is_old = |file: &Listed| file.modified.elapsed().unwrap_or_default() >= budget.grace;
    let waiting: Vec<&Listed> = files()
        .filter(|file| !is_trash(file) && !was_needed.contains(&file.key.hash()) && !is_old(file))
        .collect();
    waiting.iter().for_each(|file| usage.hold(file.key.hash()));
    let unneeded: Vec<&Listed> = files().filter(|file| !usage.is_needed(&file.key.hash())).collect();
    if budget.dry_run {
        for file in unneeded {
            let due = budget.grace.is_zero() || (is_trash(file) && is_old(file));
            *if due { &mut outcome.deleted } else { &mut outcome.trash } += file.size;
        }
        return Ok(outcome);
    }

    for manifests in [true, false] {
        let units = victims.iter().filter(|victim| matches!(victim, Prefix::Manifest(_)) == manifests);
        let records: Vec<_> = units.flat_map(|victim| &usage.units[victim].records).collect();
        in_parallel(&records, |(file, _)| store.delete(&file.key))?;
    }
    in_parallel(&unneeded, |file| match file.key {
        Key::Object(hash, encoding) => store.rename(&file.key, &Key::Trash(hash, encoding)),
        _ => Ok(false),
    })?;
    if !victims.is_empty() {
        bring_back(store, &usage, &victims)?;
    }
    if !unneeded.is_empty() || files().any(is_trash) {
        empty_trash(store, budget, &mut outcome)?;
    }
    let old_marks = survey
        .records
        .iter()
        .filter(|(file, _)| is_old(file))
        .map(|(file, _)| file.key)
        .collect::<HashSet<_>>();
    usage.stale_marks.retain(|key| old_marks.contains(key));
    in_parallel(&usage.stale_marks, |key| store.delete(key))?;
    Ok(outcome)
}

/// The survey read the marks before the facts, which may be those of an id that has since been added again.
fn confirm_removals(store: &dyn Remote, usage: &mut Usage) -> Result<()> {
    for (prefix, unit) in usage.units.iter_mut().filter(|(_, unit)| unit.removed) {
        let Prefix::FactsOf(id) = prefix else { continue };
        unit.removed = is_removed(id, |subject| marks(store, subject))?;
    }
    Ok(())
}

/// Puts back the records of victims that a writer has used, named or added again since the survey.
fn bring_back(store: &dyn Remote, old: &Usage, victims: &[Prefix]) -> Result<()> {
    let mut fresh = sound_survey(store)?;
    let deleted = victims.iter().flat_map(|victim| &old.units[victim].records);
    fresh.records.extend(deleted.map(|&entry| entry.clone()));
    let usage = Usage::of(&fresh);
    let revived = victims.iter().filter(|victim| {
        let (then, now) = (&old.units[victim], &usage.units[victim]);
        !now.removed && (now.pinned || now.used > then.used || then.removed)
    });
    for (_, record) in revived.flat_map(|victim| &old.units[victim].records) {
        let (key, bytes) = record.encode();
        store.put(&key, &bytes)?;
    }
    Ok(())
}

/// Surveys afresh, takes out of the trash what is needed after all, and deletes what has waited long enough.
fn empty_trash(store: &dyn Remote, budget: &Budget, outcome: &mut Collected) -> Result<()> {
    let survey = sound_survey(store)?;
    let mut usage = Usage::of(&survey);
    let (trash, kept): (Vec<&Listed>, Vec<&Listed>) =
        survey.forms.values().flatten().partition(|file| is_trash(file));
    kept.iter().filter_map(|file| base_of(&file.key)).for_each(|base| usage.hold(base));

    let (needed, trash): (Vec<&Listed>, Vec<&Listed>) =
        trash.into_iter().partition(|file| usage.is_needed(&file.key.hash()));
    in_parallel(&needed, |file| match file.key {
        Key::Trash(hash, encoding) => store.rename(&file.key, &Key::Object(hash, encoding)),
        _ => Ok(false),
    })?;

    // A delta that stays in the trash may yet be taken out of it, so its base stays as long.
    let is_old = |file: &Listed| file.modified.elapsed().unwrap_or_default() >= budget.grace;
    let bases: HashSet<Hash> =
        trash.iter().filter(|file| !is_old(file)).filter_map(|file| base_of(&file.key)).collect();
    let (due, waiting): (Vec<&Listed>, Vec<&Listed>) =
        trash.into_iter().partition(|file| is_old(file) && !bases.contains(&file.key.hash()));
    for deltas in [true, false] {
        let files: Vec<_> = due.iter().filter(|file| base_of(&file.key).is_some() == deltas).collect();
        in_parallel(&files, |file| store.delete(&file.key))?;
    }
    outcome.deleted = due.iter().map(|file| file.size).sum();
    outcome.trash = waiting.iter().map(|file| file.size).sum();
    Ok(())
}
