//! What an archive is made for: a profile or a core, with what it needs.

use std::collections::BTreeSet;

use anyhow::Result;
use buildidfs_store::{Entry, Manifest, ManifestKey, Store};

use crate::ingest::core;
use crate::profile::{Lead, Missing, Need, Places, Profile, take_in, write_portable};

/// A profile or core whose files have been taken in.
pub(super) struct Subject {
    /// Its bytes, as one file.
    pub(super) file: Profile,
    pub(super) key: ManifestKey,
    pub(super) manifest: Manifest,
    pub(super) needs: Vec<Need>,
    pub(super) missing: Vec<Missing>,
}

impl Subject {
    pub(super) fn take_in(
        store: &Store,
        file: Profile,
        places: &Places,
        progress: impl FnMut(u64) + Send,
    ) -> Result<Self> {
        let mut file = file.saved(store)?;
        if let Some((key, manifest)) = as_core(store, &file, places)? {
            let needs = needs_of_core(&manifest);
            let missing = Need::check_all(&needs, store, &manifest)?;
            return Ok(Self { file, key, manifest, needs, missing });
        }
        let taken = take_in(store, &file, places, progress)?;
        if file.is_directory() {
            let single = store.scratch_file()?;
            write_portable(&file, &taken, single.try_clone()?)?;
            file = Profile::of_file(file.name().clone(), single);
        }
        Ok(Self {
            file,
            key: taken.key,
            manifest: taken.manifest,
            needs: taken.needs,
            missing: taken.missing,
        })
    }
}

/// The manifest of `file`, if that is a core.
fn as_core(store: &Store, file: &Profile, places: &Places) -> Result<Option<(ManifestKey, Manifest)>> {
    let Some(key) = file.stored_key() else {
        let path = Some(file.name().as_path()).filter(|path| core::is_core(path));
        return path
            .map(|path| core::take_in(store, path, places).map(|core| (core.key, core.manifest)))
            .transpose();
    };
    Ok(store.manifest(&key)?.filter(Manifest::is_core).map(|manifest| (key, manifest)))
}

/// A debugger needs every file that was mapped.
fn needs_of_core(manifest: &Manifest) -> Vec<Need> {
    let held = manifest.entries.iter().filter_map(|entry| match entry {
        Entry::File { path, fact, .. } if fact.is_primary() => Some((path, Lead::Id(fact.id))),
        _ => None,
    });
    let missed =
        manifest.missed().map(|(path, id, reason)| (path, id.map_or(Lead::Lost(reason.into()), Lead::Id)));
    let needs: BTreeSet<Need> =
        held.chain(missed).map(|(path, lead)| Need { path: path.clone(), lead }).collect();
    needs.into_iter().collect()
}
