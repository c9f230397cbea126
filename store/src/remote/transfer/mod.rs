//! Moving objects and their records between stores, and into packs.

mod compact;
mod packer;
mod parcel;
mod pull;
mod push;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

pub use compact::Compacted;
pub use parcel::{Naming, Parcel};

use super::admit::{horizon, is_foreign_companion};
use super::mend::{damaged_forms, put_over_damage};
use super::object::base_of;
use super::{Remote, in_parallel};
use crate::mark::now;
use crate::{
    Blob, BuildId, Claim, Encoding, Error, Key, Mark, Prefix, ProfileName, RawPath, Record, Result, Topic,
    lock,
};

/// Follows long work, in bytes of objects as they are when unpacked.
pub trait Watch: Sync {
    /// This much more is to be done.
    fn expect(&self, bytes: u64);
    /// This much more is done.
    fn advance(&self, bytes: u64);
}

/// What a push or a pull did.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Moved {
    /// The objects that the other side lacked.
    pub objects: u64,
    /// How many of them travelled as deltas.
    pub deltas: u64,
    /// Their size.
    pub bytes: u64,
    /// Their size as they travelled.
    pub packed_bytes: u64,
    /// The objects that the other side had already.
    pub present: u64,
    /// The facts and manifest fragments that it lacked.
    pub records: u64,
    /// The names that it was given.
    pub named: Vec<ProfileName>,
    /// The names that it has for other profiles, and keeps.
    pub names_taken: Vec<ProfileName>,
}

/// Objects, each with the name of the line of builds that it belongs to, if any.
type Objects = BTreeMap<Blob, Option<RawPath>>;

/// The shared account of a transfer.
struct Tally<'a> {
    moved: Mutex<Moved>,
    watch: &'a dyn Watch,
}

impl<'a> Tally<'a> {
    fn new(watch: &'a dyn Watch) -> Self {
        Self { moved: Mutex::default(), watch }
    }

    fn expect(&self, objects: &Objects) {
        self.watch.expect(objects.keys().fold(0, |sum, object| object.size.saturating_add(sum)));
    }

    fn object(&self, object: &Blob, form: &Key, packed: u64) {
        let mut moved = lock(&self.moved);
        moved.objects += 1;
        moved.deltas += u64::from(base_of(form).is_some());
        moved.bytes += object.size;
        moved.packed_bytes += packed;
        self.watch.advance(object.size);
    }

    fn total(&self) -> Moved {
        lock(&self.moved).clone()
    }
}

/// The records under `prefix`, checked against their names.
fn decoded(store: &dyn Remote, prefix: &Prefix) -> Result<Vec<Record>> {
    let decode = |(key, bytes): &(Key, Vec<u8>)| Record::decode(key, bytes).map_err(|error| on(store, error));
    store.records(prefix)?.iter().map(decode).collect()
}

/// Says which store a damaged record is in.
pub(crate) fn on(store: &(impl std::fmt::Display + ?Sized), error: Error) -> Error {
    match error {
        Error::Damaged { file, reason } => Error::damaged(format!("{store}/{file}"), reason),
        other => other,
    }
}

pub(crate) fn marks(store: &dyn Remote, prefix: &Prefix) -> Result<impl Iterator<Item = Mark> + use<>> {
    Ok(decoded(store, prefix)?.into_iter().filter_map(|record| match record {
        Record::Mark(mark) => Some(mark),
        _ => None,
    }))
}

/// The mark that wins for each subject of a topic.
fn newest_marks(store: &dyn Remote, topic: Topic) -> Result<impl Iterator<Item = Mark> + use<>> {
    let in_order: BTreeSet<Mark> = marks(store, &Prefix::Topic(topic))?.collect();
    Ok(in_order.into_iter().map(|mark| (mark.subject(), mark)).collect::<BTreeMap<_, _>>().into_values())
}

/// The ids that were removed from a store, each with the mark that says so.
fn removals(store: &dyn Remote) -> Result<BTreeMap<BuildId, Mark>> {
    let removed = |mark: Mark| match mark.claim {
        Claim::Removal { id, removed: true } => Some((id, mark)),
        _ => None,
    };
    Ok(newest_marks(store, Topic::Removal)?.filter_map(removed).collect())
}

/// Adds a mark, dated later if it would not otherwise overrule `previous`. A date that lies far
/// ahead is not carried from one store to another.
fn put_mark(store: &dyn Remote, mark: Mark, previous: Option<&Mark>) -> Result<()> {
    let time = if mark.time > horizon() { now() } else { mark.time };
    let time = time.max(previous.map_or(0, |previous| previous.time.saturating_add(1)));
    put_record(store, &Record::Mark(Mark { time, ..mark })).map(drop)
}

fn put_record(store: &dyn Remote, record: &Record) -> Result<bool> {
    let (key, bytes) = record.encode();
    store.put(&key, &bytes)
}

/// The keys under `prefixes`, which are all part of `whole`. With `everything`, one listing does.
fn keys(
    store: &dyn Remote,
    prefixes: BTreeSet<Prefix>,
    whole: &[Prefix],
    everything: bool,
) -> Result<BTreeSet<Key>> {
    let prefixes = if everything { whole.to_vec() } else { Vec::from_iter(prefixes) };
    let listings = in_parallel(&prefixes, |prefix| store.list(prefix))?;
    Ok(listings.into_iter().flatten().map(|file| file.key).collect())
}

/// Those of `objects` that `store` does not have in a form that can be read.
fn lacking(store: &dyn Remote, objects: &Objects, everything: bool) -> Result<Objects> {
    let forms = objects.keys().map(|object| Prefix::Forms(object.hash)).collect();
    let mut held = keys(store, forms, &[Prefix::Objects], everything)?;
    if !everything {
        held.extend(keys(store, held.iter().filter_map(base_of).map(Prefix::Forms).collect(), &[], false)?);
    }
    let usable =
        |key: &&Key| base_of(key).is_none_or(|base| held.contains(&Key::Object(base, Encoding::Pack)));
    let usable: BTreeSet<_> = held.iter().filter(usable).map(Key::hash).collect();
    let lacked = objects.iter().filter(|(object, _)| !usable.contains(&object.hash));
    Ok(lacked.map(|(object, line)| (*object, line.clone())).collect())
}

impl Parcel {
    /// The damaged forms that `store` has of `objects`, if the parcel is to repair them.
    fn damaged(&self, store: &dyn Remote, objects: &Objects) -> Result<BTreeMap<Blob, Vec<Key>>> {
        let objects = Vec::from_iter(objects.keys().filter(|_| self.repairs));
        let found = in_parallel(&objects, |object| Ok((**object, damaged_forms(store, &object.hash)?)))?;
        Ok(found.into_iter().filter(|(_, forms)| !forms.is_empty()).collect())
    }

    /// Gives `store`, which has the objects, the records: each kind before the kinds that refer to it.
    fn deliver(
        &self,
        store: &dyn Remote,
        tally: &Tally,
        check: impl Fn(&Key, &Record) -> Result<()> + Sync,
    ) -> Result<()> {
        self.claim(store)?;
        let groups = self.records.keys().map(Key::prefix).collect();
        let mut held = keys(store, groups, &[Prefix::Facts, Prefix::Manifests], self.everything)?;
        if self.repairs {
            let is_sound = |(key, record): &(&Key, &Record)| {
                let stored = store.read(key, 0..Record::MAX_SIZE + 1)?;
                Ok(stored.filter(|stored| stored.bytes == record.encode().1).map(|_| **key))
            };
            held = in_parallel(&Vec::from_iter(&self.records), is_sound)?.into_iter().flatten().collect();
        }
        let mut stages = [const { Vec::new() }; 4];
        for (key, record) in self.records.iter().filter(|(key, _)| !held.contains(key)) {
            let stage = match record {
                Record::Fact(fact) if is_foreign_companion(fact) => 2,
                Record::Fact(fact) if matches!(fact.role, crate::Role::Executable { .. }) => 1,
                Record::Fact(_) => 0,
                _ => 3,
            };
            stages[stage].push((key, record));
        }
        for stage in stages {
            let new = in_parallel(&stage, |(key, record)| {
                check(key, record)?;
                let (key, bytes) = record.encode();
                if self.repairs { put_over_damage(store, &key, &bytes) } else { store.put(&key, &bytes) }
            })?;
            lock(&tally.moved).records += new.into_iter().filter(|new| *new).count() as u64;
        }
        self.deliver_names(store, tally)
    }

    /// Marks the ids as wanted and in use. That comes before the records are looked for or written,
    /// so that a gc which deletes them meanwhile sees the marks and puts them back.
    fn claim(&self, store: &dyn Remote) -> Result<()> {
        let ids: BTreeSet<BuildId> = self.facts().map(|fact| fact.id.short()).collect();
        for (id, removal) in removals(store)?.iter().filter(|(id, _)| ids.contains(id)) {
            let claim = Claim::Removal { id: *id, removed: false };
            put_mark(store, Mark { time: now(), claim }, Some(removal))?;
        }
        for mark in crate::mark::use_marks(&ids, &self.manifests) {
            put_record(store, &mark)?;
        }
        Ok(())
    }

    fn deliver_names(&self, store: &dyn Remote, tally: &Tally) -> Result<()> {
        for (name, (ours, naming)) in &self.names {
            let theirs = marks(store, &Topic::Name.about(name.as_str()))?.max();
            if theirs.as_ref().is_some_and(|theirs| theirs.claim == ours.claim) {
                continue;
            }
            let wins = theirs.as_ref().is_none_or(|theirs| match naming {
                Naming::IfFree => matches!(theirs.claim, Claim::Name { profile: None, .. }),
                Naming::IfNewer => ours > theirs,
                Naming::Always => true,
            });
            if wins {
                put_mark(store, ours.clone(), theirs.as_ref())?;
            }
            let moved = &mut *lock(&tally.moved);
            if wins { &mut moved.named } else { &mut moved.names_taken }.push(name.clone());
        }
        Ok(())
    }
}
