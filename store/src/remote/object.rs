//! Reading objects in any form from a remote. What leaves here has been checked against its hash.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use super::{Listed, Part, Remote};
use crate::error::Doing;
use crate::pack::{PackError, Table, span};
use crate::store::{check_list_size, parse_list};
use crate::{Blob, Bytes, Encoding, Error, Hash, Key, Prefix, Result};

/// How much is read with a table, in the hope that it holds the first frame.
const HEAD_START: u64 = 64 << 10;

/// The number of frames, and the raw bytes, that one request moves when an object is read whole.
const BATCH: usize = 32;
const RAW_BATCH: u64 = 4 << 20;

/// Reads ranges of one stored file.
type Ranges<'a> = Box<dyn Fn(Range<u64>) -> Result<Option<Part>> + Send + Sync + 'a>;

/// One form of an object, wherever its bytes come from.
pub(crate) struct Form<'a> {
    key: Key,
    /// The file's name in errors.
    name: String,
    read: Ranges<'a>,
}

/// A pack whose table has been read and checked.
pub(crate) struct Pack<'a> {
    form: Form<'a>,
    pub(crate) table: Table,
    /// The first bytes of the file.
    start: Vec<u8>,
}

pub(crate) fn encoding_of(key: &Key) -> Option<Encoding> {
    match key {
        Key::Object(_, encoding) | Key::Trash(_, encoding) => Some(*encoding),
        _ => None,
    }
}

pub(crate) fn base_of(key: &Key) -> Option<Hash> {
    match encoding_of(key)? {
        Encoding::Delta(base) => Some(base),
        _ => None,
    }
}

impl<'a> Form<'a> {
    fn new(key: Key, name: String, read: Ranges<'a>) -> Self {
        Self { key, name, read }
    }

    /// A file on a remote, under exactly this key.
    pub(crate) fn at(remote: impl std::ops::Deref<Target: Remote> + Send + Sync + 'a, key: Key) -> Self {
        Self::new(key, format!("{}/{key}", &*remote), Box::new(move |range| remote.read(&key, range)))
    }

    /// A file on a remote. It is followed if gc moves it to or from the trash.
    pub(crate) fn on(remote: impl std::ops::Deref<Target: Remote> + Send + Sync + 'a, key: Key) -> Self {
        let moved = match key {
            Key::Object(hash, encoding) => Key::Trash(hash, encoding),
            Key::Trash(hash, encoding) => Key::Object(hash, encoding),
            other => other,
        };
        let name = format!("{}/{key}", &*remote);
        let read = move |range: Range<u64>| match remote.read(&key, range.clone())? {
            None => remote.read(&moved, range),
            found => Ok(found),
        };
        Self::new(key, name, Box::new(read))
    }

    /// An open file, which stays readable whatever gc does.
    pub(crate) fn held(
        key: Key,
        name: String,
        file: impl std::borrow::Borrow<File> + Send + Sync + 'a,
    ) -> Self {
        let path = name.clone();
        let read =
            move |range| super::directory::read_part(file.borrow(), range).map(Some).doing("read", &path);
        Self::new(key, name, Box::new(read))
    }

    fn part(&self, range: Range<u64>) -> Result<Part> {
        (self.read)(range)?.ok_or(Error::Missing(self.key.hash()))
    }

    fn damaged(&self, error: PackError) -> Error {
        Error::damaged(&self.name, error)
    }

    /// Reads the table. It takes one request if `size` is the object's.
    pub(crate) fn into_pack(self, size: u64) -> Result<Pack<'a>> {
        let size = size.min(crate::pack::MAX_OBJECT);
        let Part { bytes: mut start, total } = self.part(0..Table::length_for(size) + HEAD_START)?;
        let length = Table::length_in(&start).map_err(|error| self.damaged(error))?;
        if length > start.len() as u64 && length <= total {
            start = self.part(0..length)?.bytes;
        }
        let table = Table::parse(&start).and_then(|table| {
            table.check_name(&self.key.hash(), base_of(&self.key).as_ref())?;
            table.check_length(total).map(|()| table)
        });
        Ok(Pack { table: table.map_err(|error| self.damaged(error))?, form: self, start })
    }

    /// Checks the whole object while passing it to `sink`, which must keep nothing after an error.
    /// `base` gives the bytes of a delta's base.
    pub(crate) fn unpack(
        self,
        base: &dyn Fn(&Blob) -> Result<Arc<Bytes>>,
        sink: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<Blob> {
        if encoding_of(&self.key) == Some(Encoding::Raw) {
            return self.copy_raw(sink);
        }
        let pack = self.into_pack(0)?;
        let base = pack
            .table
            .base()
            .map(|blob| base(&blob).map_err(|error| pack.without_base(error)))
            .transpose()?;
        let prefix = |index| base.as_ref().and_then(|base| base.get(span(pack.table.prefix(index))));
        for first in (0..pack.table.frames()).step_by(BATCH) {
            let stored = pack.stored(first..pack.table.frames().min(first + BATCH))?;
            let decode = |(index, frame): (usize, &Vec<u8>)| {
                pack.decode(first + index, frame, prefix(first + index).unwrap_or_default())
            };
            let frames = stored.par_iter().enumerate().map(decode).collect::<Result<Vec<_>>>()?;
            frames.iter().try_for_each(|frame| sink(frame))?;
        }
        Ok(pack.table.object())
    }

    fn copy_raw(&self, sink: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<Blob> {
        let mut hasher = blake3::Hasher::new();
        loop {
            let part = self.part(hasher.count()..hasher.count() + RAW_BATCH)?;
            hasher.update(&part.bytes);
            sink(&part.bytes)?;
            if part.bytes.is_empty() || hasher.count() >= part.total {
                break;
            }
        }
        if Hash::from(hasher.finalize()) != self.key.hash() {
            return Err(Error::damaged(&self.name, "its content does not have the hash in its name"));
        }
        Ok(Blob { hash: self.key.hash(), size: hasher.count() })
    }
}

impl Pack<'_> {
    /// The unchecked bytes of each frame of a run, in one request at most.
    pub(crate) fn stored(&self, frames: Range<usize>) -> Result<Vec<Vec<u8>>> {
        let range = self.table.stored(frames.clone());
        let known = range.end.min(self.start.len() as u64);
        let mut bytes = self.start.get(span(range.start..known)).unwrap_or_default().to_vec();
        if known < range.end {
            bytes.extend(self.form.part(known.max(range.start)..range.end)?.bytes);
        }
        let frame = |index| {
            let at = self.table.stored(index..index + 1);
            bytes.get(span(at.start - range.start..at.end - range.start)).unwrap_or_default().to_vec()
        };
        Ok(frames.map(frame).collect())
    }

    pub(crate) fn decode(&self, index: usize, stored: &[u8], prefix: &[u8]) -> Result<Vec<u8>> {
        self.table.decode(index, stored, prefix).map_err(|error| self.form.damaged(error))
    }

    /// Checks that the pack holds an object of the size that a record gave.
    pub(crate) fn of_size(self, size: u64) -> Result<Self> {
        if self.table.object().size == size { Ok(self) } else { Err(self.form.damaged(PackError::Misnamed)) }
    }

    /// A delta without a sound base is as good as damaged.
    pub(crate) fn without_base(&self, error: Error) -> Error {
        match error {
            Error::Missing(base) => Error::damaged(&self.form.name, format!("its base {base} is missing")),
            Error::Damaged { .. } => Error::damaged(&self.form.name, format!("its base {error}")),
            other => other,
        }
    }
}

/// Which forms of an object will do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Accept {
    Any,
    /// No delta, as for a base: so no chain of deltas is ever followed.
    Standalone,
}

impl Accept {
    pub(crate) fn takes(self, key: &Key) -> bool {
        self == Self::Any || base_of(key).is_none()
    }
}

/// The forms of an object, smallest first; those in the trash if there are no others.
pub(crate) fn forms(remote: &dyn Remote, hash: &Hash, accept: Accept) -> Result<Vec<Listed>> {
    // The third look finds an object that was restored between the first two.
    for prefix in [Prefix::Forms(*hash), Prefix::TrashedForms(*hash), Prefix::Forms(*hash)] {
        let mut forms = remote.list(&prefix)?;
        forms.retain(|form| accept.takes(&form.key));
        forms.sort_by_key(|form| (encoding_of(&form.key) == Some(Encoding::Raw), form.size));
        if !forms.is_empty() {
            return Ok(forms);
        }
    }
    Ok(Vec::new())
}

/// What `attempt` gives for the first candidate that works; else the first error that says more
/// than that the object is missing.
pub(crate) fn first_sound<C, T>(
    hash: &Hash,
    candidates: impl IntoIterator<Item = C>,
    mut attempt: impl FnMut(C) -> Result<T>,
) -> Result<T> {
    let mut problem = Error::Missing(*hash);
    for candidate in candidates {
        match attempt(candidate) {
            Ok(done) => return Ok(done),
            Err(error) if matches!(problem, Error::Missing(_)) => problem = error,
            Err(_) => {}
        }
    }
    Err(problem)
}

/// Bytes that are collected in memory while they are few, and else in a nameless temporary file.
pub(super) fn spool() -> tempfile::SpooledTempFile {
    tempfile::spooled_tempfile(4 << 20)
}

pub(super) fn spooled(spool: tempfile::SpooledTempFile) -> Result<Bytes> {
    match spool.into_inner() {
        tempfile::SpooledData::InMemory(bytes) => Ok(bytes.into_inner().into()),
        tempfile::SpooledData::OnDisk(file) => in_temp_dir(Bytes::map(&file)),
    }
}

pub(super) fn in_temp_dir<T>(result: io::Result<T>) -> Result<T> {
    result.doing("write to", std::env::temp_dir())
}

/// All bytes of an object.
pub(crate) fn load(remote: &dyn Remote, hash: &Hash, accept: Accept) -> Result<Bytes> {
    first_sound(hash, forms(remote, hash, accept)?, |form| load_form(remote, form.key))
}

/// All bytes of an object, from one of its forms.
pub(super) fn load_form(remote: &dyn Remote, key: Key) -> Result<Bytes> {
    let mut spool = spool();
    let base = |base: &Blob| load(remote, &base.hash, Accept::Standalone).map(Arc::new);
    Form::on(remote, key).unpack(&base, &mut |bytes| in_temp_dir(spool.write_all(bytes)))?;
    spooled(spool)
}

/// The files of a list.
pub(crate) fn read_list(remote: &dyn Remote, list: &Blob) -> Result<Vec<Blob>> {
    check_list_size(list)?;
    Ok(parse_list(list, &load(remote, &list.hash, Accept::Any)?)?.into_values().collect())
}

/// Checks a form completely, with the base that `remote` has for it.
pub(super) fn check(remote: &dyn Remote, form: Form) -> Result<Blob> {
    form.unpack(&|base| load(remote, &base.hash, Accept::Standalone).map(Arc::new), &mut |_| Ok(()))
}

/// Checks one form of an object completely, in place or in the trash. Damage to it or to its
/// base is [`Error::Damaged`], and a file that has gone is [`Error::Missing`].
pub fn check_object(remote: &dyn Remote, key: &Key) -> Result<Blob> {
    check(remote, Form::on(remote, *key))
}
