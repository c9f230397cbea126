//! Additions that become durable together: objects, then facts, then manifests and marks.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;

use crate::copy::Copied;
use crate::disk::{Disk, Temp, read_small};
use crate::error::Doing;
use crate::remote::object::{Accept, forms};
use crate::seen::Sighting;
use crate::{
    Blob, Claim, Encoding, Entry, Error, Fact, Key, Manifest, ManifestKey, Mark, Prefix, Record, Result,
    Store,
};

/// A batch is published when it has this many open files or records, which bounds descriptors and memory.
const BATCH: usize = 160;

/// The entries in one fragment, which stays far below the size of a record.
const ENTRIES: usize = 256;

#[derive(Default)]
pub(super) struct Batch {
    pub(super) new: BTreeMap<Blob, Temp>,
    /// Objects that were there already, in case gc takes them before the records are in place.
    pub(super) old: BTreeMap<Blob, Held>,
    /// Names that another writer may have made and not yet synced.
    pub(super) unsynced: Vec<Key>,
    pub(super) facts: Vec<Fact>,
    pub(super) entries: BTreeMap<ManifestKey, BTreeSet<Entry>>,
    pub(super) marks: Vec<Mark>,
    pub(super) sightings: Vec<Sighting>,
}

pub(super) enum Held {
    Raw(File),
    Packed(Encoding),
}

impl Batch {
    pub(super) fn is_full(&self) -> bool {
        self.new.len() + self.old.len() >= BATCH
            || self.facts.len() >= BATCH
            || self.sightings.len() >= 4 * BATCH
    }

    pub(super) fn absorb(&mut self, other: Self) {
        self.new.extend(other.new);
        self.old.extend(other.old);
        self.unsynced.extend(other.unsynced);
        self.facts.extend(other.facts);
        for (key, entries) in other.entries {
            self.entries.entry(key).or_default().extend(entries);
        }
        self.marks.extend(other.marks);
        self.sightings.extend(other.sightings);
    }

    fn fragments(&self) -> Vec<Record> {
        let mut records = Vec::new();
        for (key, entries) in &self.entries {
            let entries: Vec<&Entry> = entries.iter().collect();
            let chunks = entries.chunks(ENTRIES).chain(entries.is_empty().then_some(&[][..]));
            let fragment = |chunk: &[&Entry]| Manifest { entries: chunk.iter().copied().cloned().collect() };
            records.extend(chunks.map(|chunk| Record::Fragment(*key, fragment(chunk))));
        }
        records
    }

    /// Gives all files their names, each stage durable before the next. After a failure it may be called again.
    pub(super) fn publish(&self, store: &Store) -> Result<()> {
        let disk = &*store.disk;
        let facts = prepare(disk, self.facts.iter().map(|fact| Record::Fact(fact.clone().into())))?;
        let fragments = prepare(disk, self.fragments())?;
        let marks = prepare(disk, self.marks.iter().cloned().map(Record::Mark))?;
        let records = facts.iter().chain(&fragments).chain(&marks).map(|(_, temp)| temp);
        disk.sync_files(&self.new.values().chain(records).map(|temp| &temp.file).collect::<Vec<_>>())?;

        let mut linked = self.unsynced.clone();
        for (object, temp) in &self.new {
            let key = Key::Object(object.hash, Encoding::Raw);
            disk.link(temp, &key)?;
            linked.push(key);
        }
        disk.sync_names(&linked)?;
        for stage in [&facts, &fragments, &marks] {
            for (key, temp) in stage {
                disk.link(temp, key)?;
            }
            disk.sync_names(stage.iter().map(|(key, _)| key))?;
        }

        let removals = self.marks.iter().filter_map(|mark| match mark.claim {
            Claim::Removal { id, .. } => Some(id),
            _ => None,
        });
        self.facts.iter().map(|fact| fact.id).chain(removals).for_each(|id| disk.touch(&Prefix::FactsOf(id)));

        self.new.iter().try_for_each(|(object, temp)| hold(disk, object, Encoding::Raw, Some(&temp.file)))?;
        self.old.iter().try_for_each(|(object, held)| match held {
            Held::Raw(file) => hold(disk, object, Encoding::Raw, Some(file)),
            Held::Packed(encoding) => hold(disk, object, *encoding, None),
        })?;
        self.facts.iter().try_for_each(|fact| self.check_earlier(store, fact))
    }

    /// An object of an earlier batch is no longer held. Only a gc without a grace period can have
    /// deleted it, and then its fact must not be reported as stored.
    fn check_earlier(&self, store: &Store, fact: &Fact) -> Result<()> {
        for object in store.objects_of(fact)? {
            let is_there = self.new.contains_key(&object)
                || self.old.contains_key(&object)
                || store.disk.path(&Key::Object(object.hash, Encoding::Raw)).exists()
                || !forms(&*store.files(), &object.hash, Accept::Any)?.is_empty();
            if !is_there {
                return Err(Error::Missing(object.hash));
            }
        }
        Ok(())
    }
}

/// Writes records to temporary files, and deletes any damaged one that has the name of one of them.
fn prepare(disk: &Disk, records: impl IntoIterator<Item = Record>) -> Result<Vec<(Key, Temp)>> {
    let prepare = |record: Record| {
        let (key, bytes) = record.encode();
        let path = disk.path(&key);
        if read_small(&path).doing("read", &path)?.is_some_and(|stored| stored != bytes) {
            disk.remove(&key)?;
        }
        Ok((key, disk.temp_with(&bytes)?))
    };
    records.into_iter().map(prepare).collect()
}

/// Checks, now that the records are in place, that gc has not taken an object that they
/// need; and brings it back from the trash, or from `file`, if it has.
fn hold(disk: &Disk, object: &Blob, encoding: Encoding, file: Option<&File>) -> Result<()> {
    let key = Key::Object(object.hash, encoding);
    if disk.path(&key).exists() {
        return Ok(());
    }
    if !disk.rename(&Key::Trash(object.hash, encoding), &key)? && !disk.path(&key).exists() {
        let file = file.ok_or(Error::Missing(object.hash))?;
        let copy = Copied::of_file(disk, &disk.path(&key).as_path().into(), file, object.size, None)?;
        if copy.object != *object {
            return Err(Error::Missing(object.hash));
        }
        let temp = copy.into_temp(disk)?;
        disk.sync_files(&[&temp.file])?;
        disk.link(&temp, &key)?;
    }
    disk.sync_names([&key])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{BuildId, Origin, Role, lock};

    fn store() -> (tempfile::TempDir, Store) {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::at(directory.path()).unwrap();
        (directory, store)
    }

    #[test]
    fn neither_new_nor_reused_objects_pile_up_as_open_files() {
        let (_directory, store) = store();
        for writer in [store.writer(), store.writer()] {
            for number in 0..3 * BATCH {
                writer.put(&number.to_le_bytes()).unwrap();
                let batch = lock(&writer.batch);
                assert!((1..=BATCH).contains(&(batch.new.len() + batch.old.len())));
            }
            writer.commit().unwrap();
        }
    }

    #[test]
    fn an_object_that_gc_takes_is_brought_back_or_its_fact_is_not_reported() {
        let (_directory, store) = store();
        let writer = store.writer();
        let object = writer.put(b"probes").unwrap();
        let (id, key) = (BuildId::derived(&object.hash), Key::Object(object.hash, Encoding::Raw));
        writer.commit().unwrap();

        assert!(writer.reuse(&object).unwrap());
        store.disk.remove(&key).unwrap();
        writer.commit().unwrap();
        assert_eq!(&store.open_blob(&object).unwrap().map().unwrap()[..], b"probes");

        store.disk.remove(&key).unwrap();
        writer.fact(Fact { id, object, origin: Origin::own("probes".into()), role: Role::Probes }).unwrap();
        assert!(matches!(writer.commit(), Err(Error::Missing(hash)) if hash == object.hash));
    }
}
