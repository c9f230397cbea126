//! Finding a form of an object to read frames from, and the base of a delta.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use super::Remotes;
use super::lazy::{Lazy, Shared};
use super::memo::Memo;
use crate::object::Frames;
use crate::pack::frames_of;
use crate::remote::object::{Accept, Form, Pack, encoding_of, first_sound, forms};
use crate::{Blob, Encoding, Error, Key, Prefix, Reader, Result, Store, lock, printable_path};

/// The remote objects that are being read, and where those read lately were found.
pub(super) struct Objects {
    open: Mutex<HashMap<(Blob, Accept), Weak<Shared>>>,
    found: Memo<(usize, Blob, Accept), Found>,
}

impl Default for Objects {
    fn default() -> Self {
        Self { open: Mutex::default(), found: Memo::new(64) }
    }
}

#[derive(Clone)]
enum Found {
    Packed(Arc<Pack<'static>>),
    /// The remote has only the raw form, which cannot be checked in parts. It is now in the store.
    Fetched,
}

/// An object that can be read at any offset.
enum Opened {
    Raw(Reader),
    Packed(Lazy),
}

/// A pack, with its base if it is a delta.
pub(super) struct Link {
    pub(super) pack: Arc<Pack<'static>>,
    base: Option<Opened>,
}

/// Where the frames of an object come from.
pub(super) enum Supply {
    Local(Link),
    /// The remotes, and the link to the one that served last.
    Remote {
        store: Store,
        object: Blob,
        accept: Accept,
        link: Mutex<Option<(usize, Arc<Link>)>>,
    },
}

impl Link {
    /// Starts to fetch the parts of the base that `frames` need.
    pub(super) fn expect(&self, frames: Range<usize>) {
        if let Some(Opened::Packed(base)) = &self.base {
            base.prefetch(
                frames.flat_map(|index| frames_of(&self.pack.table.prefix(index))).collect::<BTreeSet<_>>(),
            );
        }
    }

    /// The bytes of the base that a frame needs.
    pub(super) fn prefix(&self, index: usize) -> Result<Vec<u8>> {
        let range = self.pack.table.prefix(index);
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let read = match &self.base {
            Some(Opened::Raw(base)) => base.read_exact_at(&mut bytes, range.start),
            Some(Opened::Packed(base)) => base.read(&mut bytes, range.start),
            None => Ok(()),
        };
        read.map(|()| bytes).map_err(|error| self.pack.without_base(error))
    }
}

impl Supply {
    /// The object's raw form, if that has come into the store since it was opened.
    pub(super) fn raw(&self) -> Option<Reader> {
        let Self::Remote { store, object, .. } = self else { return None };
        store.local().open_blob(object).ok().filter(|reader| reader.file().is_some())
    }

    /// Runs `fetch` on the pack that served last. If that fails, each remote is searched afresh.
    pub(super) fn using<T>(&self, fetch: impl Fn(&Link) -> Result<T>) -> Result<T> {
        let (store, object, accept, current) = match self {
            Self::Local(link) => return fetch(link),
            Self::Remote { store, object, accept, link } => (store, *object, *accept, link),
        };
        let remotes = store.fetch.0.as_ref().ok_or(Error::Missing(object.hash))?;
        let last = lock(current).clone();
        first_sound(
            &object.hash,
            last.map(Ok).into_iter().chain((0..remotes.stores.len()).map(Err)),
            |candidate| {
                let (index, link) =
                    candidate.or_else(|index| match store.find(remotes, index, &object, accept)? {
                        Found::Packed(pack) => Ok((index, Arc::new(store.link(pack)?))),
                        Found::Fetched => Err(Error::Missing(object.hash)),
                    })?;
                *lock(current) = Some((index, link.clone()));
                fetch(&link).inspect_err(|_| remotes.objects.found.forget(&(index, object, accept)))
            },
        )
    }
}

impl Frames for Reader {
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        self.read_at(buffer, offset).map(drop)
    }
}

impl Store {
    /// Opens an object of which the store has no sound raw form.
    pub(crate) fn open_frames(&self, object: &Blob) -> Result<Option<Arc<dyn Frames>>> {
        match self.open_packed(object, Accept::Any) {
            Ok(Opened::Raw(reader)) => Ok(Some(Arc::new(reader))),
            Ok(Opened::Packed(lazy)) => Ok(Some(Arc::new(lazy))),
            Err(Error::Missing(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn open_packed(&self, object: &Blob, accept: Accept) -> Result<Opened> {
        let local = self.local().open_local(object, accept).map(Opened::Packed);
        match (local, &self.fetch.0) {
            (Err(Error::Missing(_)), Some(remotes)) => self.open_remote(remotes, object, accept),
            (Err(damage), Some(remotes)) => self.open_remote(remotes, object, accept).or(Err(damage)),
            (local, _) => local,
        }
    }

    fn open_local(&self, object: &Blob, accept: Accept) -> Result<Lazy> {
        let mut keys = self.disk.list(&Prefix::Forms(object.hash))?;
        keys.extend(self.disk.list(&Prefix::TrashedForms(object.hash))?);
        keys.retain(|key| accept.takes(key) && encoding_of(key) != Some(Encoding::Raw));
        keys.sort();
        first_sound(&object.hash, keys, |key| {
            let file = self.disk.open_file(&key)?.ok_or(Error::Missing(object.hash))?;
            let form = Form::held(key, printable_path(self.disk.path(&key)), file);
            let link = self.link(form.into_pack(object.size)?.of_size(object.size)?.into())?;
            Ok(Lazy::new(link.pack.table.clone(), Supply::Local(link), None))
        })
    }

    /// Opens the base that a pack needs. A local copy saves fetching it.
    fn link(&self, pack: Arc<Pack<'static>>) -> Result<Link> {
        let open = |base: Blob| match self.open_raw(&base) {
            Ok(Some(_)) => self.local().open_blob(&base).map(Opened::Raw),
            raw => self.open_packed(&base, Accept::Standalone).map_err(|error| raw.err().unwrap_or(error)),
        };
        let base = pack.table.base().map(open).transpose().map_err(|error| pack.without_base(error))?;
        Ok(Link { pack, base })
    }

    /// Readers of one object share one [`Lazy`], so that they share its requests.
    fn open_remote(&self, remotes: &Remotes, object: &Blob, accept: Accept) -> Result<Opened> {
        let key = (*object, accept);
        if let Some(shared) = lock(&remotes.objects.open).get(&key).and_then(Weak::upgrade) {
            return Ok(Opened::Packed(Lazy(shared)));
        }
        let table = match remotes.cache.table(object) {
            Some(table) => table,
            None => match first_sound(&object.hash, 0..remotes.stores.len(), |index| {
                self.find(remotes, index, object, accept)
            })? {
                Found::Packed(pack) => pack.table.clone(),
                Found::Fetched => return self.local().open_blob(object).map(Opened::Raw),
            },
        };
        let mut open = lock(&remotes.objects.open);
        open.retain(|_, shared| shared.strong_count() > 0);
        let lazy = open.get(&key).and_then(Weak::upgrade).map(Lazy).unwrap_or_else(|| {
            let supply =
                Supply::Remote { store: self.clone(), object: *object, accept, link: Mutex::default() };
            Lazy::new(table, supply, Some(remotes.cache.clone()))
        });
        open.insert(key, Arc::downgrade(&lazy.0));
        Ok(Opened::Packed(lazy))
    }

    /// Deletes the objects that were fetched longest ago, but not `wanted`, until the rest fit in `room`.
    fn trim_loose(&self, room: u64, wanted: &Blob) -> Result<()> {
        let mut files = self.files().list(&Prefix::Objects)?;
        files.retain(|file| file.key.hash() != wanted.hash);
        files.sort_by_key(|file| std::cmp::Reverse(file.modified));
        let mut used = wanted.size;
        files.iter().try_for_each(|file| {
            used += file.size;
            if used > room { self.disk.remove(&file.key) } else { Ok(()) }
        })
    }

    /// Finds an object on one remote. A pack is the likeliest form, and is tried without a listing.
    fn find(&self, remotes: &Remotes, index: usize, object: &Blob, accept: Accept) -> Result<Found> {
        let remote = &remotes.stores[index];
        let open = |key: Key| {
            let form = Form::on(remote.clone(), key);
            if encoding_of(&key) == Some(Encoding::Raw) {
                self.fetch_whole(form, object, &|base| Err(Error::Missing(base.hash)))?;
                remotes.loose.map(|room| self.trim_loose(room, object)).transpose()?;
                return Ok(Found::Fetched);
            }
            Ok(Found::Packed(form.into_pack(object.size)?.of_size(object.size)?.into()))
        };
        let (found, question) = (&remotes.objects.found, (index, *object, accept));
        match found.slot(question).last() {
            Some(packed @ Found::Packed(_)) => return Ok(packed),
            Some(Found::Fetched) if !self.disk.path(&Key::Object(object.hash, Encoding::Raw)).exists() => {
                found.forget(&question);
            }
            _ => {}
        }
        found.slot(question).get(|| {
            let likeliest = Key::Object(object.hash, Encoding::Pack);
            let guess = Form::at(remote.clone(), likeliest).into_pack(object.size);
            first_sound(&object.hash, [Some(guess), None], |guess| match guess {
                Some(guess) => Ok(Found::Packed(guess?.of_size(object.size)?.into())),
                None => {
                    first_sound(&object.hash, forms(&**remote, &object.hash, accept)?, |form| open(form.key))
                }
            })
        })
    }
}
