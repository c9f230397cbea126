//! Giving a remote what it lacks.

use std::collections::BTreeSet;

use super::packer::Packer;
use super::{Moved, Objects, Parcel, Tally, Watch, lacking};
use crate::remote::Remote;
use crate::remote::object::base_of;
use crate::{Encoding, Hash, Key, Prefix, Result, Store, lock};

impl Store {
    /// Copies a parcel of this store's [files](Store::files) to `remote`, as packs. Every file
    /// arrives whole and after those it refers to, so an interrupted push can simply be repeated.
    pub fn push(&self, parcel: Parcel, remote: &dyn Remote, watch: &dyn Watch) -> Result<Moved> {
        let parcel = parcel.without_unnamed_subjects();
        let (store, tally) = (&self.local(), &Tally::new(watch));
        let packer = Packer { store, remote, tally, may_vanish: false, repairs: parcel.repairs };
        let mut objects = parcel.listed(store)?;
        objects.extend(parcel.objects());

        // A damaged or lost object may be the base of others, so it is replaced first, and by no delta.
        let mut damaged: Objects =
            parcel.damaged(remote, &objects)?.into_keys().map(|object| (object, None)).collect();
        if parcel.repairs {
            let lost = lost_bases(remote)?;
            damaged.extend(
                objects.keys().filter(|object| lost.contains(&object.hash)).map(|object| (*object, None)),
            );
        }
        packer.pack_all(&damaged, |_| Ok(()))?;
        let lacked = lacking(remote, &objects, parcel.everything)?;
        lock(&tally.moved).present = (objects.len() - lacked.len()).saturating_sub(damaged.len()) as u64;
        packer.pack_all(&lacked, |_| Ok(()))?;
        parcel.deliver(remote, tally, |_, _| Ok(()))?;
        // Until the records were in place, gc was free to take the objects.
        packer.pack_all(&lacking(remote, &objects, parcel.everything)?, |_| Ok(()))?;
        Ok(tally.total())
    }
}

/// The bases of the remote's deltas that it has no pack of.
fn lost_bases(remote: &dyn Remote) -> Result<BTreeSet<Hash>> {
    let held: BTreeSet<Key> = remote.list(&Prefix::Objects)?.into_iter().map(|file| file.key).collect();
    Ok(held
        .iter()
        .filter_map(base_of)
        .filter(|base| !held.contains(&Key::Object(*base, Encoding::Pack)))
        .collect())
}
