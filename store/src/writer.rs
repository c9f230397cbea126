//! Adding to a store: objects, then facts, then manifests and marks, each durable before the next.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::Read;
use std::sync::Mutex;

use crate::copy::Copied;
use crate::disk::Temp;
use crate::error::Doing;
use crate::mark::{DAY, now};
use crate::remote::object::{Accept, forms};
use crate::seen::{Seen, Sighting};
use crate::{
    Blob, BuildId, Claim, Encoding, Entry, Error, Fact, Key, Manifest, ManifestKey, Mark, Prefix, Profile,
    ProfileName, RawPath, Record, Result, Store, SubjectKind, lock,
};

/// A batch is published when it has this many open files or records, which bounds descriptors and memory.
const BATCH: usize = 160;

/// Entries in one fragment, and ids in one mark: both stay far below the size of a record.
const ENTRIES: usize = 256;
const USES: usize = 50_000;

/// A batch of additions, which many threads may fill at once.
///
/// Nothing is sure to be stored before [`Writer::commit`] returns; dropping the writer or killing
/// the process leaves a valid store that has some of it.
pub struct Writer {
    pub(crate) store: Store,
    pub(crate) seen: Seen,
    batch: Mutex<Batch>,
    /// Facts that are not on disk yet, by the short form of their id.
    unpublished: Mutex<HashMap<BuildId, Vec<Fact>>>,
    /// Facts that were there already, in case gc evicts them before the commit.
    old_facts: Mutex<HashMap<Key, Fact>>,
    /// Held from reading an id's facts until the choice that rests on them is filed.
    pub(crate) filing: Mutex<()>,
    committing: Mutex<()>,
}

#[derive(Default)]
struct Batch {
    new: BTreeMap<Blob, Temp>,
    /// Objects that were there already, in case gc takes them before the records are in place.
    old: BTreeMap<Blob, Held>,
    /// Names that another writer may have made and not yet synced.
    unsynced: Vec<Key>,
    facts: Vec<Fact>,
    entries: BTreeMap<ManifestKey, BTreeSet<Entry>>,
    marks: Vec<Mark>,
    sightings: Vec<Sighting>,
}

enum Held {
    Raw(File),
    Packed(Encoding),
}

impl Batch {
    fn is_full(&self) -> bool {
        self.new.len() + self.old.len() >= BATCH
            || self.facts.len() >= BATCH
            || self.sightings.len() >= 4 * BATCH
    }

    fn absorb(&mut self, other: Self) {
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
}

/// The marks that say "used today".
pub(crate) fn use_marks(ids: &BTreeSet<BuildId>, manifests: &BTreeSet<ManifestKey>) -> Vec<Record> {
    // Only its owner can date a file anew, so each member of a team has marks of their own.
    let time = now() / DAY * DAY + u64::from(rustix::process::geteuid().as_raw());
    let (mut ids, mut manifests, mut marks) = (ids.iter().copied(), manifests.iter().copied(), Vec::new());
    while ids.len() + manifests.len() > 0 {
        let (ids, manifests) = (ids.by_ref().take(USES).collect(), manifests.by_ref().take(USES).collect());
        marks.push(Record::Mark(Mark { time, claim: Claim::Use { ids, manifests } }));
    }
    marks
}

pub(crate) fn key_of(fact: &Fact) -> Key {
    Record::Fact(fact.clone().into()).encode().0
}

impl Writer {
    pub(crate) fn new(store: Store) -> Self {
        Self {
            seen: Seen::new(&store),
            store,
            batch: Mutex::default(),
            unpublished: Mutex::default(),
            old_facts: Mutex::default(),
            filing: Mutex::default(),
            committing: Mutex::default(),
        }
    }

    /// The store that is written to, without its remotes.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Adds an object.
    pub fn put(&self, content: &[u8]) -> Result<Blob> {
        let object = Blob::of(content);
        if !self.reuse(&object)? {
            let temp = self.store.disk.temp_with(content)?;
            lock(&self.batch).new.insert(object, temp);
        }
        Ok(object)
    }

    /// Adds all that `source` gives as an object. `name` is for errors.
    pub fn put_stream(&self, name: &RawPath, source: impl Read) -> Result<Blob> {
        let copy = Copied::of_stream(&self.store.disk, name, source)?;
        let object = copy.object;
        self.keep(copy).map(|_| object)
    }

    /// Makes a copy an object, and says whether the store lacked it.
    pub(crate) fn keep(&self, copy: Copied) -> Result<bool> {
        if self.reuse(&copy.object)? {
            return Ok(false);
        }
        copy.start_writeback();
        Ok(lock(&self.batch).new.insert(copy.object, copy.temp).is_none())
    }

    /// Whether the store has a sound copy of `object`, which new records may then refer to.
    /// A damaged one is deleted, so that adding the good file again repairs it.
    pub fn reuse(&self, object: &Blob) -> Result<bool> {
        self.make_room()?;
        {
            let batch = lock(&self.batch);
            if batch.new.contains_key(object) || batch.old.contains_key(object) {
                return Ok(true);
            }
        }
        let (encoding, held) = match self.store.open_raw(object) {
            Ok(Some(file)) => (Encoding::Raw, Held::Raw(file)),
            Ok(None) | Err(Error::Damaged { .. }) => match self.sound_form(object)? {
                Some(encoding) => (encoding, Held::Packed(encoding)),
                None => return Ok(false),
            },
            Err(error) => return Err(error),
        };
        let mut batch = lock(&self.batch);
        batch.unsynced.push(Key::Object(object.hash, encoding));
        batch.old.insert(*object, held);
        Ok(true)
    }

    /// Checks each form of an object, deletes the damaged ones, and gives a sound one that is packed.
    fn sound_form(&self, object: &Blob) -> Result<Option<Encoding>> {
        let disk = &self.store.disk;
        let mut sound = None;
        for key in
            [disk.list(&Prefix::TrashedForms(object.hash))?, disk.list(&Prefix::Forms(object.hash))?].concat()
        {
            match (crate::remote::check_object(&*self.store.files(), &key), key) {
                (Ok(found), Key::Object(_, encoding)) if found == *object && encoding != Encoding::Raw => {
                    sound = Some(encoding);
                }
                (Err(Error::Damaged { .. }), _) => disk.remove(&key)?,
                _ => {}
            }
        }
        Ok(sound)
    }

    /// Relies on an object that an earlier commit made durable, and that has not changed since.
    pub(crate) fn rely_on(&self, object: &Blob, file: File) -> Result<()> {
        self.make_room()?;
        lock(&self.batch).old.insert(*object, Held::Raw(file));
        Ok(())
    }

    fn make_room(&self) -> Result<()> {
        if lock(&self.batch).is_full() {
            let _turn = lock(&self.committing);
            if lock(&self.batch).is_full() {
                return self.publish_batch();
            }
        }
        Ok(())
    }

    /// The facts filed under `id` so far, with those of this writer. Damaged ones are left out.
    pub(crate) fn known(&self, id: &BuildId) -> Result<Vec<Fact>> {
        let mut facts = lock(&self.unpublished).get(&id.short()).cloned().unwrap_or_default();
        for (key, bytes) in self.store.disk.records(&Prefix::FactsOf(*id))? {
            if let Ok(Record::Fact(fact)) = Record::decode(&key, &bytes) {
                facts.push(*fact);
            }
        }
        Ok(facts)
    }

    /// Files a fact whose objects were added or [reused](Writer::reuse). If the store knows as
    /// much already, nothing is written. Returns the fact as it is filed, and whether it is new.
    pub fn fact(&self, fact: Fact) -> Result<(Fact, bool)> {
        self.make_room()?;
        let _turn = lock(&self.filing);
        let known = self.known(&fact.id)?;
        self.file(fact, &known, false)
    }

    /// As [`Writer::fact`], given what is `known` of the id. With `settled`, those are durable.
    pub(crate) fn file(&self, fact: Fact, known: &[Fact], settled: bool) -> Result<(Fact, bool)> {
        let id = fact.id.short();
        let revived = self.store.is_removed(&id).unwrap_or(true);
        if revived {
            // This goes ahead of the facts, or gc would take them for those that were removed.
            let (key, bytes) = Record::Mark(self.dated(Claim::Removal { id, removed: false })?).encode();
            self.store.files().put(&key, &bytes)?;
            self.store.disk.touch(&Prefix::FactsOf(id));
        }
        let filed = known.iter().find(|known| known.implies(&fact));
        match filed.map(|filed| (key_of(filed), filed)) {
            Some((key, filed)) => {
                lock(&self.batch).unsynced.extend((!settled).then_some(key));
                lock(&self.old_facts).insert(key, filed.clone());
            }
            None => {
                lock(&self.unpublished).entry(id).or_default().push(fact.clone());
                lock(&self.batch).facts.push(fact.clone());
            }
        }
        Ok((filed.cloned().unwrap_or(fact), filed.is_none() || revived))
    }

    /// Adds an entry to a manifest. Its objects were added or [reused](Writer::reuse).
    pub fn entry(&self, key: ManifestKey, entry: Entry) {
        self.entries(key, [entry]);
    }

    /// Adds entries to a manifest, which exists afterwards even if there are none.
    pub fn entries(&self, key: ManifestKey, entries: impl IntoIterator<Item = Entry>) {
        lock(&self.batch).entries.entry(key).or_default().extend(entries);
    }

    /// Adds a mark that is newer than all others about its subject, even if the clock is behind.
    pub fn mark(&self, claim: Claim) -> Result<()> {
        let mark = self.dated(claim)?;
        lock(&self.batch).marks.push(mark);
        Ok(())
    }

    fn dated(&self, claim: Claim) -> Result<Mark> {
        let mut mark = Mark { time: now(), claim };
        let (topic, subject) = mark.subject();
        for (key, bytes) in self.store.disk.records(&Prefix::Subject(topic, subject))? {
            match Record::decode(&key, &bytes) {
                Ok(Record::Mark(other)) => mark.time = mark.time.max(other.time.saturating_add(1)),
                // Whatever a damaged mark said, this one overrules it.
                _ => self.store.disk.remove(&key)?,
            }
        }
        Ok(mark)
    }

    /// Keeps a profile or core itself, and gives it a name. `file_name` is what it is restored as.
    pub fn name(
        &self,
        name: &ProfileName,
        kind: SubjectKind,
        file_name: RawPath,
        profile: Profile,
    ) -> Result<()> {
        self.entry(profile.manifest, Entry::Subject { kind, name: file_name, object: profile.object });
        self.mark(Claim::Name { name: name.clone(), profile: Some(profile) })
    }

    pub(crate) fn sighted(&self, sighting: Sighting) {
        lock(&self.batch).sightings.push(sighting);
    }

    /// Makes everything added so far visible and durable. After a failure it may be called again.
    pub fn commit(&self) -> Result<()> {
        let _turn = lock(&self.committing);
        let mut old = std::mem::take(&mut *lock(&self.old_facts));
        // gc looks for uses again after it has evicted an id, so either it or this check sees the other.
        self.store.note_use(old.values().map(|fact| fact.id), []);
        old.retain(|key, _| !self.store.disk.path(key).exists());
        let mut batch = lock(&self.batch);
        old.retain(|_, fact| !batch.facts.contains(fact));
        batch.facts.extend(old.into_values());
        drop(batch);
        self.publish_batch()
    }

    fn publish_batch(&self) -> Result<()> {
        let batch = std::mem::take(&mut *lock(&self.batch));
        if let Err(error) = self.publish(&batch) {
            lock(&self.batch).absorb(batch);
            return Err(error);
        }
        let mut unpublished = lock(&self.unpublished);
        unpublished.retain(|_, facts| {
            facts.retain(|fact| !batch.facts.contains(fact));
            !facts.is_empty()
        });
        drop(unpublished);
        batch.sightings.iter().for_each(|sighting| self.seen.note(sighting));
        Ok(())
    }

    fn publish(&self, batch: &Batch) -> Result<()> {
        let disk = &self.store.disk;
        let prepare = |records: Vec<Record>| -> Result<Vec<(Key, Temp)>> {
            let mut temps = Vec::new();
            for (key, bytes) in records.iter().map(Record::encode) {
                let path = disk.path(&key);
                match crate::disk::read_small(&path).doing("read", &path)? {
                    Some(stored) if stored != bytes => disk.remove(&key)?,
                    _ => {}
                }
                temps.push((key, disk.temp_with(&bytes)?));
            }
            Ok(temps)
        };
        let facts = prepare(batch.facts.iter().map(|fact| Record::Fact(fact.clone().into())).collect())?;
        let fragments = prepare(batch.fragments())?;
        let marks = prepare(batch.marks.iter().cloned().map(Record::Mark).collect())?;
        let records = || facts.iter().chain(&fragments).chain(&marks);
        let files: Vec<&File> =
            batch.new.values().chain(records().map(|(_, temp)| temp)).map(|temp| &temp.file).collect();
        disk.sync_files(&files)?;

        let mut linked = batch.unsynced.clone();
        for (object, temp) in &batch.new {
            linked.push(Key::Object(object.hash, Encoding::Raw));
            disk.link(temp, &linked[linked.len() - 1])?;
        }
        disk.sync_names(&linked)?;
        for stage in [&facts, &fragments, &marks] {
            for (key, temp) in stage {
                disk.link(temp, key)?;
            }
            disk.sync_names(stage.iter().map(|(key, _)| key))?;
        }

        let removals = batch.marks.iter().filter_map(|mark| match mark.claim {
            Claim::Removal { id, .. } => Some(id),
            _ => None,
        });
        batch
            .facts
            .iter()
            .map(|fact| fact.id)
            .chain(removals)
            .for_each(|id| disk.touch(&Prefix::FactsOf(id)));

        batch.new.iter().try_for_each(|(object, temp)| self.hold(object, Encoding::Raw, Some(&temp.file)))?;
        batch.old.iter().try_for_each(|(object, held)| match held {
            Held::Raw(file) => self.hold(object, Encoding::Raw, Some(file)),
            Held::Packed(encoding) => self.hold(object, *encoding, None),
        })?;
        batch.facts.iter().try_for_each(|fact| self.check_earlier(fact, batch))
    }

    /// An object of an earlier batch is no longer held. Only a gc without a grace period can have
    /// deleted it, and then its fact must not be reported as stored.
    fn check_earlier(&self, fact: &Fact, batch: &Batch) -> Result<()> {
        for object in self.store.objects_of(fact)? {
            let is_there = batch.new.contains_key(&object)
                || batch.old.contains_key(&object)
                || self.store.disk.path(&Key::Object(object.hash, Encoding::Raw)).exists()
                || !forms(&*self.store.files(), &object.hash, Accept::Any)?.is_empty();
            if !is_there {
                return Err(Error::Missing(object.hash));
            }
        }
        Ok(())
    }

    /// Checks, now that the records are in place, that gc has not taken an object that they
    /// need; and brings it back from the trash, or from `file`, if it has.
    fn hold(&self, object: &Blob, encoding: Encoding, file: Option<&File>) -> Result<()> {
        let disk = &self.store.disk;
        let key = Key::Object(object.hash, encoding);
        if disk.path(&key).exists() {
            return Ok(());
        }
        if !disk.rename(&Key::Trash(object.hash, encoding), &key)? && !disk.path(&key).exists() {
            let file = file.ok_or(Error::Missing(object.hash))?;
            let copy = Copied::of_file(disk, &disk.path(&key).as_path().into(), file, object.size)?;
            if copy.object != *object {
                return Err(Error::Missing(object.hash));
            }
            disk.sync_files(&[&copy.temp.file])?;
            disk.link(&copy.temp, &key)?;
        }
        disk.sync_names([&key])
    }
}
