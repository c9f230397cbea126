//! The files that a profile may use: those that its manifest pins, and those that prove to be the ones that ran.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use buildidfs_recorder::data::{self, Header, ObjectId, ObjectKind};
use buildidfs_store::remote::Ask;
use buildidfs_store::{Build, BuildId, Entry, Manifest, ManifestKey, Role, Store, printable};
use bytes::Bytes;
use foldhash::HashMap;

use super::binary::{Binary, read_whole};
use crate::analysis::unresolved::Reason;
use crate::profile::{Intake, Places, Profile, id_in, is_settled};

const TAKING_IN: &str = "take the profile's files into the store";

#[derive(Default)]
struct State {
    stored: Manifest,
    /// The stored manifest, and what has been found since.
    manifest: Arc<Manifest>,
    binaries: HashMap<ObjectId, Arc<Binary>>,
    warnings: Vec<String>,
}

pub(super) struct Library<'a> {
    store: &'a Store,
    profile: &'a Profile,
    header: Header,
    intake: Intake<'a>,
    key: OnceLock<Option<ManifestKey>>,
    state: Mutex<State>,
}

impl<'a> Library<'a> {
    pub(super) fn new(store: &'a Store, places: &'a Places, profile: &'a Profile, header: &Header) -> Self {
        let intake = Intake::new(store, places, profile, header);
        Self { store, profile, header: header.clone(), intake, key: OnceLock::new(), state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        crate::lock(&self.state)
    }

    fn extend(&self, more: Manifest) {
        Arc::make_mut(&mut self.state().manifest).entries.extend(more.entries);
    }

    /// Notes what went wrong on the way to files. The store's ids still serve, since they are never a guess.
    fn tolerate<T>(&self, doing: &str, result: Result<T, impl Into<anyhow::Error>>) -> Option<T> {
        let note = |error: anyhow::Error| {
            let (warnings, start) = (&mut self.state().warnings, format!("cannot {doing}: "));
            if !warnings.iter().any(|warning| warning.starts_with(&start)) {
                warnings.push(start + &printable(format!("{error:#}")));
            }
        };
        result.map_err(|error| note(error.into())).ok()
    }

    /// The manifest so far. The first call hashes a stock recording, which is filed under its hash.
    pub(super) fn manifest(&self) -> Arc<Manifest> {
        self.key.get_or_init(|| {
            let key = self.tolerate("find the profile's manifest", self.profile.key(&self.header)).flatten();
            key.inspect(|key| self.read_manifest(key))
        });
        Arc::clone(&self.state().manifest)
    }

    fn read_manifest(&self, key: &ManifestKey) {
        let stored = self.tolerate("read the profile's manifest", self.store.manifest(key));
        if let Some(stored) = stored.flatten() {
            self.state().stored.clone_from(&stored);
            self.extend(stored);
        }
    }

    /// Learns what the recorder of a live stream has captured since the stream began.
    pub(super) fn catch_up(&self) {
        if let Some(key) = self.header.key.filter(|_| self.profile.is_live()) {
            self.read_manifest(&key);
        }
    }

    /// The manifest, after a search of this machine for `object` if it lacked that.
    fn manifest_with(&self, object: &data::Object) -> Arc<Manifest> {
        if !is_settled(&self.manifest(), object) {
            let found = self.intake.find(object).and_then(|found| self.intake.commit().map(|()| found));
            self.extend(self.tolerate(TAKING_IN, found).unwrap_or_default());
        }
        self.manifest()
    }

    /// The id under which the store knows an object that was asked for.
    pub(super) fn id_of(&self, object: &data::Object) -> Option<BuildId> {
        id_in(&self.manifest(), object).ok()
    }

    /// The build of `object`, and the part of it that `pick` wants.
    fn build<T>(
        &self,
        object: &data::Object,
        pick: impl FnOnce(&Build) -> Option<T>,
    ) -> Result<(T, Build), Reason> {
        let manifest = self.manifest_with(object);
        let id = id_in(&manifest, object).map_err(|why| Reason::NoId(printable(why).into()))?;
        match self.store.build_in(&manifest, &id)? {
            Some(build) if !build.conflict.is_empty() => Err(Reason::Conflict),
            build => build.and_then(|build| Some((pick(&build)?, build))).ok_or_else(|| {
                let why = manifest.missed().find(|&(_, missed, _)| missed == Some(id)).map(|(.., why)| why);
                Reason::NotStored(printable(why.unwrap_or("it is not in the store")).into())
            }),
        }
    }

    pub(super) fn binary(&self, id: ObjectId, object: &data::Object) -> Result<Arc<Binary>, Reason> {
        if let Some(binary) = self.state().binaries.get(&id) {
            return Ok(Arc::clone(binary));
        }
        let code = |build: &Build| build.executable.or(build.vdso);
        let (mut content, mut build) = self.build(object, code)?;
        if self.store.has_remotes() {
            self.tolerate("ask the remotes for debug files", self.store.seek_debug(&build.id, Ask::Everyone));
            (content, build) = self.build(object, code)?;
        }
        let binary = Arc::new(Binary::open(self.store, content, build)?);
        self.state().binaries.insert(id, Arc::clone(&binary));
        Ok(binary)
    }

    /// The kallsyms of the boot in which `kernel` ran, or else of any boot of it.
    pub(super) fn kallsyms(&self, kernel: &data::Object) -> Result<Bytes, Reason> {
        let is_own = |text| matches!(kernel.kind, ObjectKind::Kernel { address, .. } if address == text);
        let pick = |build: &Build| {
            let own = build.kallsyms.iter().find(|(boot, _)| is_own(boot.text));
            Some(own.or(build.kallsyms.first())?.1)
        };
        match self.build(kernel, pick) {
            Ok((content, _)) => read_whole(self.store, &content),
            Err(Reason::NotStored(_)) => Err(Reason::NoKallsyms),
            Err(reason) => Err(reason),
        }
    }

    /// Whether our recorder kept a kallsyms with the profile. One that was found later may
    /// list another build of a module at the same address.
    pub(super) fn has_own_kallsyms(&self) -> bool {
        self.header.key.is_some()
            && self.state().stored.facts().any(|fact| matches!(fact.role, Role::Kallsyms(_)))
    }

    /// A map only grows, so the largest copy is the latest.
    pub(super) fn jit_map(&self, code: &data::Object, process: i32) -> Result<Bytes, Reason> {
        let manifest = self.manifest_with(code);
        let copies = manifest.entries.iter().filter_map(|entry| match entry {
            Entry::JitMap { pid, object } if *pid == process.cast_unsigned() => Some(*object),
            _ => None,
        });
        read_whole(self.store, &copies.max_by_key(|copy| copy.size).ok_or(Reason::NoJitMap)?.into())
    }

    /// Files what was found for a stock recording, tells gc what was used, and returns what went wrong.
    pub(super) fn finish(self, used: impl Iterator<Item = BuildId>) -> Vec<String> {
        let (key, manifest) = (self.key.get().copied().flatten(), self.manifest());
        let mut stored = std::mem::take(&mut self.state().stored);
        if let Some(key) = key.filter(|_| self.header.key.is_none() && *manifest != stored) {
            self.tolerate(TAKING_IN, self.intake.keep(key, &mut stored, Arc::unwrap_or_clone(manifest)));
        }
        self.store.note_use(used, key);
        std::mem::take(&mut self.state().warnings)
    }
}
