//! Taking from a remote what the local store lacks.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use super::{Moved, Objects, Parcel, Tally, Watch, lacking};
use crate::error::Doing;
use crate::remote::admit::check_record;
use crate::remote::object::{Accept, Form, base_of, first_sound, forms, load};
use crate::remote::{Listed, Remote, in_parallel};
use crate::{Blob, Bytes, Encoding, Error, Key, Result, Store, lock};

impl Store {
    /// Copies a parcel of a remote's files into this store, unpacked and checked. Every file
    /// arrives whole and after those it refers to, so an interrupted pull can simply be repeated.
    pub fn pull(&self, parcel: Parcel, watch: &dyn Watch) -> Result<Moved> {
        let parcel = parcel.without_unnamed_subjects();
        let (store, files, tally) = (self.local(), self.files(), Tally::new(watch));
        let fetch = |objects: &Objects| {
            store.fetch_all(&*parcel.source, &lacking(&*files, objects, parcel.everything)?, &tally)
        };
        let mend = |objects: &Objects| {
            let damaged = parcel.damaged(&*files, objects)?;
            let (raw, packed): (Vec<&Key>, Vec<&Key>) =
                damaged.values().flatten().partition(|form| matches!(form, Key::Object(_, Encoding::Raw)));
            // The good file takes a raw form's name. A delta may be sound but for its base, and stays until it is replaced.
            raw.into_iter().try_for_each(|form| files.delete(form))?;
            store.fetch_all(
                &*parcel.source,
                &damaged.keys().map(|object| (*object, None)).collect(),
                &tally,
            )?;
            packed.into_iter().try_for_each(|form| files.delete(form))
        };
        let mut objects = parcel.objects();
        mend(&objects)?;
        fetch(&objects)?;
        let listed = parcel.listed(&store)?;
        mend(&listed)?;
        objects.extend(listed);
        fetch(&objects)?;
        let fetched = tally.total().objects;
        lock(&tally.moved).present = (objects.len() as u64).saturating_sub(fetched);
        parcel.deliver(&*files, &tally, |key, record| check_record(&*files, key, record))?;
        // Until the records were in place, gc was free to take the objects.
        fetch(&objects)?;
        Ok(tally.total())
    }

    /// Fetches the objects that stand alone, and then the deltas, those of one base in turn.
    fn fetch_all(&self, remote: &dyn Remote, objects: &Objects, tally: &Tally) -> Result<()> {
        tally.expect(objects);
        let objects = Vec::from_iter(objects.keys());
        let found =
            in_parallel(&objects, |object| Ok((**object, forms(remote, &object.hash, Accept::Any)?)))?;
        let (mut alone, mut by_base) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (object, forms) in found {
            match forms.first().and_then(|form| base_of(&form.key)) {
                Some(base) => by_base.entry(base).or_default().push((object, forms)),
                None => alone.push(vec![(object, forms)]),
            }
        }
        let fetch_group = |group: &Vec<(Blob, Vec<Listed>)>| {
            let last = RefCell::new(None::<(Blob, Arc<Bytes>)>);
            let base = |base: &Blob| {
                let kept = last.take().filter(|(kept, _)| kept == base).map(|(_, content)| Ok(content));
                let content = kept.unwrap_or_else(|| self.base_content(remote, base).map(Arc::new))?;
                last.replace(Some((*base, content.clone())));
                Ok(content)
            };
            group.iter().try_for_each(|(object, forms)| {
                first_sound(&object.hash, forms, |form| {
                    self.fetch_whole(Form::on(remote, form.key), object, &base)?;
                    tally.object(object, &form.key, form.size);
                    Ok(())
                })
            })
        };
        in_parallel(&alone, fetch_group)?;
        in_parallel(&Vec::from_iter(by_base.into_values()), fetch_group).map(drop)
    }

    /// The bytes of a base, from this store if it has them, and else from `remote`.
    fn base_content(&self, remote: &dyn Remote, base: &Blob) -> Result<Bytes> {
        let local = self.open_blob(base).and_then(|reader| reader.map());
        local.or_else(|_| load(remote, &base.hash, Accept::Standalone))
    }

    /// Makes a remote's form of `object` a raw object here.
    pub(crate) fn fetch_whole(
        &self,
        form: Form,
        object: &Blob,
        base: &dyn Fn(&Blob) -> Result<Arc<Bytes>>,
    ) -> Result<()> {
        let mut temp = self.disk.temp()?;
        let misstated = || {
            Error::damaged(format!("object {}", object.hash), "it is not of the size that its record gives")
        };
        let mut room = object.size;
        let mut write = |bytes: &[u8]| {
            room = room.checked_sub(bytes.len() as u64).ok_or_else(misstated)?;
            temp.file.write_all(bytes).doing("write to", self.root())
        };
        if form.unpack(base, &mut write)? != *object {
            return Err(misstated());
        }
        let key = Key::Object(object.hash, Encoding::Raw);
        self.disk.sync_files(&[&temp.file])?;
        self.disk.link(&temp, &key)?;
        self.disk.sync_names([&key])
    }
}
