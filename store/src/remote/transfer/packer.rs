//! Storing local objects as packs on a remote, each against an earlier build where that pays.

use std::collections::BTreeMap;

use super::{Objects, Tally, marks, put_mark};
use crate::mark::now;
use crate::pack::Table;
use crate::remote::mend::put_over_damage;
use crate::remote::object::{in_temp_dir, load_form, spool, spooled};
use crate::remote::{Remote, check_object, in_parallel};
use crate::{Blob, Bytes, Claim, Encoding, Error, Key, Mark, RawPath, Result, Store, Topic, pack};

/// A smaller object is not worth the requests that finding and reading a base takes.
const MIN_DELTA: u64 = 32 << 10;

pub(super) struct Packer<'a> {
    pub(super) store: &'a Store,
    pub(super) remote: &'a dyn Remote,
    pub(super) tally: &'a Tally<'a>,
    /// Whether an object that gc has deleted meanwhile is passed over, instead of being an error.
    pub(super) may_vanish: bool,
    /// Whether a pack takes the place of the damaged forms of its object.
    pub(super) repairs: bool,
}

/// An object that the remote has as a pack.
struct Base {
    object: Blob,
    content: Bytes,
    packed: u64,
}

impl Packer<'_> {
    /// Stores `objects`, and tells `stored` of each. The builds of one line go in turn, oldest
    /// first, so that each can be the base of the next.
    pub(super) fn pack_all(
        &self,
        objects: &Objects,
        stored: impl Fn(&Key) -> Result<()> + Sync,
    ) -> Result<()> {
        let mut lines = BTreeMap::<_, Vec<Blob>>::new();
        let mut jobs = Vec::new();
        for (object, line) in objects {
            match line.as_ref().filter(|_| object.size >= MIN_DELTA) {
                Some(line) => lines.entry(line).or_default().push(*object),
                None => jobs.push((None, vec![*object])),
            }
        }
        for (line, mut builds) in lines {
            let added = |object: &Blob| {
                self.store
                    .disk
                    .path(&Key::Object(object.hash, Encoding::Raw))
                    .metadata()
                    .ok()?
                    .modified()
                    .ok()
            };
            builds.sort_by_cached_key(added);
            jobs.push((Some(line), builds));
        }
        jobs.sort_by_key(|(_, builds)| std::cmp::Reverse(builds[0].size));
        self.tally.expect(objects);
        in_parallel(&jobs, |(line, builds)| self.pack_line(*line, builds, &stored)).map(drop)
    }

    fn pack_line(
        &self,
        line: Option<&RawPath>,
        builds: &[Blob],
        stored: impl Fn(&Key) -> Result<()>,
    ) -> Result<()> {
        let latest = line.map(|line| self.latest(line)).transpose()?.flatten();
        let mut base = latest.as_ref().map(|mark| self.base(mark)).transpose()?.flatten();
        for object in builds {
            let content = match self.store.open_blob(object).and_then(|reader| reader.map()) {
                Err(Error::Missing(_)) if self.may_vanish => continue,
                other => other?,
            };
            let against = base.as_ref().filter(|base| base.object != *object);
            let (mut table, mut bytes) = packed(&content, against)?;
            if table.base().is_some() && against.is_some_and(|base| table.pack_size() > base.packed / 2) {
                (table, bytes) = packed(&content, None)?;
            }
            let mut stored_as = self.put(object, &table, &bytes);
            if stored_as.is_err() && table.base().is_some_and(|base| self.is_unsound(&base)) {
                (table, bytes) = packed(&content, None)?;
                stored_as = self.put(object, &table, &bytes);
            }
            let key = stored_as?;
            if let Some(line) = line.filter(|_| table.base().is_none()) {
                let claim = Claim::Latest { program: line.clone(), object: *object };
                put_mark(self.remote, Mark { time: now(), claim }, latest.as_ref())?;
                base = Some(Base { object: *object, content, packed: table.pack_size() });
            }
            stored(&key)?;
            self.tally.object(object, &key, table.pack_size());
        }
        Ok(())
    }

    fn latest(&self, line: &RawPath) -> Result<Option<Mark>> {
        Ok(unless_damaged(marks(self.remote, &Topic::Latest.about(line.as_bytes())))?.and_then(Iterator::max))
    }

    /// The build that a mark names, if the remote has a sound pack of it.
    fn base(&self, mark: &Mark) -> Result<Option<Base>> {
        let Claim::Latest { object, .. } = mark.claim else { return Ok(None) };
        let key = Key::Object(object.hash, Encoding::Pack);
        let Some(head) = self.remote.read(&key, 0..0)? else { return Ok(None) };
        let content = match self.store.open_blob(&object).and_then(|reader| reader.map()) {
            // A server reads the base itself, and refuses a delta against a damaged one.
            Ok(content) if self.remote.checks_uploads() => Ok(content),
            Ok(content) => check_object(self.remote, &key).map(|_| content),
            Err(_) => load_form(self.remote, key),
        };
        Ok(unless_damaged(content)?.map(|content| Base { object, content, packed: head.total }))
    }

    /// Whether the remote's pack of `base` is damaged or gone.
    fn is_unsound(&self, base: &Blob) -> bool {
        matches!(unless_damaged(check_object(self.remote, &Key::Object(base.hash, Encoding::Pack))), Ok(None))
    }

    fn put(&self, object: &Blob, table: &Table, bytes: &[u8]) -> Result<Key> {
        if table.object() != *object {
            return Err(Error::damaged(format!("object {}", object.hash), "it changed while it was read"));
        }
        let key =
            Key::Object(object.hash, table.base().map_or(Encoding::Pack, |base| Encoding::Delta(base.hash)));
        let put = if self.repairs {
            put_over_damage(self.remote, &key, bytes)
        } else {
            self.remote.put(&key, bytes)
        };
        put.map(|_| key)
    }
}

/// Damage to a base or its mark only costs a delta.
fn unless_damaged<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::Damaged { .. } | Error::Missing(_)) => Ok(None),
        other => other.map(Some),
    }
}

fn packed(content: &[u8], base: Option<&Base>) -> Result<(Table, Bytes)> {
    let mut spool = spool();
    let table =
        in_temp_dir(pack::write(content, base.map(|base| (base.object, &*base.content)), &mut spool))?;
    Ok((table, spooled(spool)?))
}
