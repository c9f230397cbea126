//! Finds on this machine the files that a stock recording ran, and puts them into the store.

use std::collections::BTreeSet;
use std::fs::{File, Metadata};
use std::path::{Path, PathBuf};

use buildidfs_recorder::data::{HOST, Header, Object, ObjectKind};
use buildidfs_store::{
    BuildId, Capture, Companions, ElfInfo, Entry, Error, Fact, FileCursor, Manifest, ManifestKey, RawPath,
    Result, Role, SourceRoots, Store, Writer, build_id_of, open_regular,
};

use super::evidence::{Circumstances, Nanos};
use super::{Profile, Survey, recorded_path};
use crate::archive::{CacheEntry, is_packed_module, unpacked_module};

/// Where files are looked for, besides the paths in the profile.
#[derive(Default)]
pub(crate) struct Places {
    /// perf's build-id cache.
    pub(crate) cache: Option<PathBuf>,
    /// The directories of separate debug files.
    pub(crate) debug_dirs: Vec<PathBuf>,
    /// The directories from which sources may be kept.
    pub(crate) sources: SourceRoots,
}

/// The search for one profile's files. Many threads may use it at once.
pub(crate) struct Intake<'a> {
    pub(super) store: &'a Store,
    pub(super) writer: Writer,
    pub(super) places: &'a Places,
    pub(super) when: Circumstances,
    /// Whether the profile can still be told other ids.
    may_derive: bool,
}

/// How a manifest's evidence and reasons tell one object from others at its path.
pub(super) fn tag(object: &Object) -> String {
    match (object.inode, object.id) {
        (Some(inode), _) if inode.generation != 0 => format!("inode {}.{}: ", inode.number, inode.generation),
        (Some(inode), _) => format!("inode {}: ", inode.number),
        (None, Some(id)) => format!("build-id {id}: "),
        (None, None) => "no build-id: ".into(),
    }
}

/// Whether a reason starts with a [`tag`], and so forbids the use of that object's id.
fn is_tagged(reason: &str) -> bool {
    reason.starts_with("inode ") || reason.starts_with("build-id ")
}

/// The path that a manifest knows an object by.
pub(super) fn path_of(object: &Object) -> RawPath {
    let path = recorded_path(object.path.as_bytes());
    // Our recorder marks a file that it missed, so that perf does not find another at its path.
    RawPath::from_bytes(path.strip_suffix(b" (missed)").unwrap_or(path))
}

pub(super) fn missed(object: &Object, reason: impl Into<String>) -> Vec<Entry> {
    vec![Entry::Missed { path: path_of(object), id: object.id, reason: reason.into() }]
}

pub(super) fn pinned(
    object: &Object,
    facts: impl IntoIterator<Item = Fact>,
    evidence: Option<&str>,
) -> Vec<Entry> {
    let evidence = evidence.map(|evidence| tag(object) + evidence);
    let entry =
        |fact| Entry::File { path: path_of(object), fact: Box::new(fact), evidence: evidence.clone() };
    facts.into_iter().map(entry).collect()
}

/// Parts a file that is of no use from a failure of the store.
pub(super) fn usable<T>(taken: Result<T>) -> Result<Result<T, String>> {
    match taken {
        Err(Error::Refused { reason, .. }) => Ok(Err(reason.to_string())),
        other => other.map(Ok),
    }
}

impl<'a> Intake<'a> {
    /// For a profile that is being read, and of which only the header is known.
    pub(crate) fn new(store: &'a Store, places: &'a Places, profile: &Profile, header: &Header) -> Self {
        let when = Circumstances::new(header, profile.metadata().as_ref(), None);
        Self { store, writer: store.writer(), places, when, may_derive: false }
    }

    /// For a profile that has been read to its end, which dates its records better.
    pub(super) fn surveyed(store: &'a Store, places: &'a Places, profile: &Profile, survey: &Survey) -> Self {
        let when = Circumstances::new(&survey.header, profile.metadata().as_ref(), survey.times);
        Self { when, ..Self::new(store, places, profile, &survey.header) }
    }

    /// Lets files get derived ids, for a profile that is being rewritten.
    pub(super) fn deriving(self) -> Self {
        Self { may_derive: true, ..self }
    }

    /// The entries that pin `object`, or the one that says why it is missing; [`id_in`](super::id_in)
    /// reads them. Their files are in the store after [`Self::commit`].
    pub(crate) fn find(&self, object: &Object) -> Result<Manifest> {
        let entries = match (&object.kind, object.id) {
            (ObjectKind::Kernel { anchor, address }, _) => self.kernel(object, anchor, *address)?,
            (ObjectKind::Vdso, _) => self.vdso(object)?,
            (ObjectKind::Anonymous { pid }, _) => self.jit_map(*pid)?,
            (ObjectKind::File | ObjectKind::Module, Some(id)) => self.by_id(object, id)?,
            (ObjectKind::File | ObjectKind::Module, None) => self.by_inode(object)?,
            (ObjectKind::Ksymbol | ObjectKind::Special, _) => Vec::new(),
        };
        Ok(Manifest { entries: entries.into_iter().collect() })
    }

    /// Makes what was found so far part of the store.
    pub(crate) fn commit(&self) -> Result<()> {
        self.writer.commit()
    }

    /// Commits, and adds what was `found` to `manifest`, both here and in the store under `key`.
    pub(crate) fn keep(&self, key: ManifestKey, manifest: &mut Manifest, mut found: Manifest) -> Result<()> {
        // The first reason for a miss is the best: later there is less to go by.
        let noted: BTreeSet<_> = manifest.missed().map(|(path, id, _)| (path, id)).collect();
        found.entries.retain(|entry| match entry {
            Entry::Missed { path, id, reason } if !is_tagged(reason) => !noted.contains(&(path, *id)),
            _ => !manifest.entries.contains(entry),
        });
        if !found.entries.is_empty() || manifest.entries.is_empty() {
            self.writer.entries(key, found.entries.iter().cloned());
        }
        manifest.entries.extend(found.entries);
        self.commit()
    }

    fn at_path(&self, object: &Object) -> Option<(File, Metadata)> {
        let path = path_of(object);
        (object.machine == HOST && path.as_path().is_absolute()).then(|| open_regular(path.as_path()).ok())?
    }

    /// A value that differs between two mappings of an object if [`Self::find`] may.
    pub(super) fn version(&self, object: &Object) -> Option<Nanos> {
        self.at_path(object).and_then(|(file, stat)| self.when.unchanged(object, &file, &stat))
    }

    fn by_inode(&self, object: &Object) -> Result<Vec<Entry>> {
        let why = match self.at_path(object) {
            _ if !self.when.here => "it was recorded on another machine".into(),
            _ if object.inode.is_none() => "no inode to know the file by".into(),
            None => "the file is gone, or cannot be read".into(),
            Some((file, stat)) if self.when.unchanged(object, &file, &stat).is_some() => {
                let how = Capture { stat: Some(&stat), ran: true, ..Capture::default() };
                let has_id = build_id_of(&file).is_ok_and(|id| id.is_some());
                match self.capture(
                    object,
                    &file,
                    Capture { may_derive: self.may_derive || !has_id, ..how },
                )? {
                    Ok(facts) => {
                        return Ok(pinned(object, facts, Some("unchanged since before it was mapped")));
                    }
                    Err(why) => why,
                }
            }
            Some(_) => "the file has changed since it ran".into(),
        };
        Ok(missed(object, format!("the profile gives no build-id, and {why}")))
    }

    fn by_id(&self, object: &Object, id: BuildId) -> Result<Vec<Entry>> {
        let how = || Capture { expected: Some(id), ..Capture::default() };
        let (mut facts, mut at_path) = (Vec::new(), "nothing readable is at its path".to_owned());
        if let Some((file, stat)) = self.at_path(object) {
            let has_id =
                build_id_of(&file).is_ok_and(|found| found.is_some_and(|found| found.answers_to(&id)));
            if has_id && object.id_by_path && self.when.took_place_of(object, &file, &stat) {
                let reason = tag(object)
                    + "it was replaced during the recording, and perf noted the new file's build-id";
                return Ok(vec![Entry::Missed { path: path_of(object), id: None, reason }]);
            }
            let ran = self.when.unchanged(object, &file, &stat).is_some();
            let how = Capture { stat: Some(&stat), ran, may_derive: ran && self.may_derive, ..how() };
            match self.capture(object, &file, how)? {
                Ok(found) if ran => {
                    let evidence =
                        (found[0].id.short() != id).then_some("unchanged since before it was mapped");
                    return Ok(pinned(object, found, evidence));
                }
                Ok(found) => facts.extend(found),
                Err(why) => at_path = format!("the file at its path is not it: {why}"),
            }
        }
        facts.extend(self.cached(object, id, |entry| !entry.is_kallsyms())?);
        if !facts.iter().any(is_executable) {
            facts.extend(self.in_debug_dirs(object, id, &[])?);
        }

        // Only the id vouches for these files, so it must stand for nothing else.
        let known = self.store.facts(&id)?;
        let mut claims: Vec<&Fact> = facts.iter().chain(&known).filter(|fact| claims_id(fact)).collect();
        if claims.iter().any(|fact| fact.origin.trusted) {
            claims.retain(|fact| fact.origin.trusted);
        }
        let programs: Vec<&ElfInfo> = claims.iter().filter_map(|fact| fact.elf()).collect();
        if !programs.iter().all(|a| programs.iter().all(|b| is_interchangeable(a, b))) {
            return Ok(missed(
                object,
                tag(object) + "several different files have its build-id, and nothing tells which ran",
            ));
        }
        let trusted = claims.iter().any(|fact| fact.origin.trusted);
        facts.retain(|fact| fact.origin.trusted || !trusted);
        if facts.iter().any(is_executable) {
            return Ok(pinned(object, facts, None));
        }
        Ok(
            match self
                .store
                .build_in(&Manifest::default(), &id)?
                .filter(|build| build.executable_fact().is_some())
            {
                Some(build) => pinned(object, self.kept(build.facts)?, None),
                None => {
                    missed(object, format!("it is neither in the store nor in perf's cache, and {at_path}"))
                }
            },
        )
    }

    /// Takes in a file with its debug files and sources. The first fact is its own.
    fn capture(&self, object: &Object, file: &File, how: Capture<'_>) -> Result<Result<Vec<Fact>, String>> {
        let how =
            Capture { path: path_of(object), companions: Companions::Host(&self.places.debug_dirs), ..how };
        let captured = match is_packed_module(&how.path).then(|| unpacked_module(FileCursor::new(file))) {
            None => self.writer.capture(file, &how),
            Some(Ok(unpacked)) => self.writer.capture_stream(unpacked, &how),
            Some(Err(error)) => return Ok(Err(format!("cannot unpack it: {error}"))),
        };
        usable(captured.and_then(|captured| {
            let sources = self.writer.sources(&captured, &self.places.sources)?.fact;
            Ok([captured.fact].into_iter().chain(captured.companions).chain(sources).collect())
        }))
    }

    /// Takes in the entries of perf's cache that are `wanted`.
    pub(super) fn cached(
        &self,
        object: &Object,
        id: BuildId,
        wanted: impl Fn(&CacheEntry) -> bool,
    ) -> Result<Vec<Fact>> {
        let mut facts = Vec::new();
        let entries =
            self.places.cache.iter().flat_map(|cache| CacheEntry::all_of(cache, id, &path_of(object)));
        for (entry, path) in entries.filter(|(entry, _)| wanted(entry)) {
            let Ok((file, _)) = open_regular(&path) else { continue };
            // The debug directories may have what perf did not cache.
            let taken = match entry.is_binary() {
                true => self.capture(object, &file, Capture { expected: Some(id), ..Capture::default() })?,
                false => usable(entry.take_file(&self.writer, &file))?,
            };
            facts.extend(taken.unwrap_or_default());
        }
        Ok(facts)
    }

    /// Takes in the first file with this id: by its link in a debug directory, or at one of `names` below one.
    pub(super) fn in_debug_dirs(&self, object: &Object, id: BuildId, names: &[PathBuf]) -> Result<Vec<Fact>> {
        let (shard, rest) = id.split();
        let link = Path::new(".build-id").join(shard).join(rest);
        let paths = self
            .places
            .debug_dirs
            .iter()
            .flat_map(|dir| [&link].into_iter().chain(names).map(|name| dir.join(name)));
        for (file, _) in paths.filter_map(|path| open_regular(&path).ok()) {
            if let Ok(facts) =
                self.capture(object, &file, Capture { expected: Some(id), ..Capture::default() })?
            {
                return Ok(facts);
            }
        }
        Ok(Vec::new())
    }

    /// Those of the store's facts that a manifest may name: a remote's files stay where they are.
    pub(super) fn kept(&self, facts: impl IntoIterator<Item = Fact>) -> Result<Vec<Fact>> {
        let mut kept = Vec::new();
        for fact in facts {
            if fact
                .objects()
                .iter()
                .try_fold(true, |all, object| Result::Ok(all && self.writer.reuse(object)?))?
            {
                kept.push(fact);
            }
        }
        Ok(kept)
    }
}

fn is_executable(fact: &Fact) -> bool {
    matches!(fact.role, Role::Executable { .. })
}

fn claims_id(fact: &Fact) -> bool {
    matches!(fact.role, Role::Executable { .. } | Role::Collision { .. })
}

fn is_interchangeable(a: &ElfInfo, b: &ElfInfo) -> bool {
    a.fingerprints.same_program(&b.fingerprints) && a.fingerprints.same_layout(&b.fingerprints)
}
