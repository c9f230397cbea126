//! Taking in what `add` and `watch` are given: ELF files, trees, packages, profiles and cores.

pub(crate) mod core;
pub(crate) mod package;
mod tally;
mod tree;
pub(crate) mod watch;

use std::collections::BTreeSet;
use std::fs::{File, Metadata};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail};
use buildidfs_store::{
    BuildId, Capture, Captured, Companions, ElfError, Error, Familiar, Origin, ProfileName, RawPath, Refusal,
    Store, SubjectKind, Writer, open_regular, printable_path,
};
use indicatif::ProgressBar;
use rayon::prelude::*;
pub(crate) use tally::{Added, Tally};

use crate::profile::{self, Missing, Places, Profile};
use crate::{archive, lock, ui};

/// One command's additions. Many threads may use it at once.
pub(crate) struct Ingest<'a> {
    store: &'a Store,
    places: &'a Places,
    writer: Writer,
    progress: ProgressBar,
    tally: Mutex<Tally>,
    /// The files that seem to be stored already, each with its path and size.
    familiar: Mutex<Vec<(Familiar, PathBuf, u64)>>,
}

/// Whether an error is the store's, so that going on to the next file is of no use.
fn is_fatal(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Error>().is_some_and(|error| !matches!(error, Error::Refused { .. }))
}

/// Runs `job` on more threads than cores, so that some copy while others wait for the disk.
fn in_parallel(paths: &[PathBuf], job: impl Fn(&Path) -> Result<()> + Sync) -> Result<()> {
    if paths.is_empty() {
        return Ok(());
    }
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(14) + 2;
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build()?;
    pool.install(|| paths.par_iter().with_max_len(1).try_for_each(|path| job(path)))
}

impl<'a> Ingest<'a> {
    pub(crate) fn new(store: &'a Store, places: &'a Places, progress: ProgressBar) -> Self {
        let writer = store.writer().in_bulk();
        Self { store, places, writer, progress, tally: Mutex::default(), familiar: Mutex::default() }
    }

    fn tally(&self) -> MutexGuard<'_, Tally> {
        lock(&self.tally)
    }

    /// Takes in what the user named. Whatever is of no use is said and counted; only a failure
    /// of the store itself is an error.
    pub(crate) fn all(&self, paths: &[PathBuf]) -> Result<()> {
        in_parallel(paths, |path| if self.recognises(path) { Ok(()) } else { self.named(path) })
    }

    fn named(&self, path: &Path) -> Result<()> {
        match self.whatever(path) {
            Err(error) if !is_fatal(&error) => {
                ui::error(&error);
                self.tally().failed += 1;
                Ok(())
            }
            other => other,
        }
    }

    fn whatever(&self, path: &Path) -> Result<()> {
        let name = || printable_path(path);
        let (file, stat) = match open_regular(path) {
            Err(_) if profile::is_profile(path) => return self.profile(path),
            Err(_) if path.is_dir() => return self.tree(path),
            opened => opened.with_context(name)?,
        };
        match self.elf(&file, &stat, path) {
            Err(Error::Refused { reason: Refusal::Elf(ElfError::Core), .. }) => return self.core(path),
            Err(Error::Refused { reason: Refusal::Elf(ElfError::NotElf), .. }) => {}
            other => return Ok(other?),
        }
        if profile::is_profile(path) {
            return self.profile(path);
        }
        if stat.len() == 0 {
            bail!("{}: the file is empty", name());
        }
        self.package(file, &stat, path)
            .map_err(|error| if error.is::<Error>() { error } else { error.context(name()) })
    }

    /// Sets aside a file that an earlier command took in, without opening it. Says whether it is one.
    fn recognises(&self, path: &Path) -> bool {
        let recognise = || {
            let found = path.symlink_metadata().ok()?;
            let is_link = found.is_symlink();
            let stat = if is_link { path.metadata().ok()? } else { found };
            Some((self.writer.recognise(&self.how(path, is_link, &stat))?, path.to_owned(), stat.len()))
        };
        recognise().map(|file| lock(&self.familiar).push(file)).is_some()
    }

    /// Counts the files that were set aside, and takes in again those that the store has lost.
    fn confirm_familiar(&self) -> Result<()> {
        let files = std::mem::take(&mut *lock(&self.familiar));
        let stored = self.writer.confirm(&Vec::from_iter(files.iter().map(|(file, ..)| file)));
        let mut lost = Vec::new();
        for ((file, path, size), is_stored) in files.into_iter().zip(stored) {
            if is_stored {
                self.tally().added.push(Added::familiar(&file, (&path).into(), size));
            } else {
                lost.push(path);
            }
        }
        in_parallel(&lost, |path| self.named(path))
    }

    fn elf(&self, file: &File, stat: &Metadata, path: &Path) -> Result<(), Error> {
        let captured = self.writer.capture(file, &self.how(path, path.is_symlink(), stat));
        let captured = captured.map_err(|error| match error {
            Error::Refused { reason, .. } => Error::Refused { path: path.into(), reason },
            other => other,
        })?;
        self.count(&captured, path.into())
    }

    fn how<'b>(&'b self, path: &Path, is_link: bool, stat: &'b Metadata) -> Capture<'b> {
        // Debug files lie beside the file itself, and not beside a link to it.
        let real = if is_link { path.canonicalize() } else { std::path::absolute(path) };
        Capture {
            path: real.as_deref().unwrap_or(path).into(),
            stat: Some(stat),
            companions: Companions::Host(&self.places.debug_dirs),
            ..Capture::default()
        }
    }

    /// Keeps a captured file's sources, and counts it.
    fn count(&self, captured: &Captured, path: RawPath) -> Result<(), Error> {
        let sources = self.writer.sources(captured, &self.places.sources)?;
        for changed in &sources.changed {
            ui::warn(format_args!("{changed} has changed since {path} was built, and is left out"));
        }
        self.progress.inc(captured.fact.object.size);
        if !self.progress.is_hidden() {
            self.progress.set_message(path.to_string());
        }
        let mut tally = self.tally();
        tally.debug_files += captured.companions.len();
        tally.sources += sources.kept;
        tally.added.push(Added::of(&captured.fact, path, Some(captured.new)));
        Ok(())
    }

    fn profile(&self, path: &Path) -> Result<()> {
        let taken = profile::take_in(self.store, &Profile::at(path)?, self.places, |_| {})?;
        self.tally().add_manifest(taken.key, &taken.manifest, taken.missing);
        Ok(())
    }

    fn core(&self, path: &Path) -> Result<()> {
        let taken = core::take_in(self.store, path, self.places)?;
        self.tally().add_manifest(taken.key, &taken.manifest, Missing::all_in(&taken.manifest));
        Ok(())
    }

    /// Keeps the profile or core at `path`, which has just been taken in, under a name.
    pub(crate) fn name(&self, name: &ProfileName, path: &Path) -> Result<()> {
        let Some(&manifest) = self.tally().manifests.first() else { return Ok(()) };
        let (file, _) =
            open_regular(path).with_context(|| format!("{} cannot be named", printable_path(path)))?;
        let kind = if core::is_core(path) { SubjectKind::Core } else { SubjectKind::Profile };
        let object = self.writer.put_stream(&path.into(), file)?;
        Ok(self.writer.name(
            name,
            kind,
            RawPath::from(path).base_name(),
            buildidfs_store::Profile { manifest, object },
        )?)
    }

    /// Takes in the kallsyms of the kernel `id`, which may be another machine's or a guest's.
    pub(crate) fn kallsyms(&self, id: BuildId, path: &Path, modules: Option<&Path>) -> Result<()> {
        let read = |path: &Path| archive::read_kallsyms(archive::decompress(File::open(path)?)?);
        let named = |path: &Path| read(path).with_context(|| printable_path(path));
        let modules = modules.map(named).transpose()?.unwrap_or_default();
        let fact = self.writer.kallsyms(id, &named(path)?, &modules, Origin::own(path.into()))?;
        self.tally().added.push(Added::of(&fact, path.into(), None));
        Ok(())
    }

    /// Makes it all durable, and gives what may now be reported as stored.
    pub(crate) fn finish(self) -> Result<Tally> {
        self.confirm_familiar()?;
        self.progress.set_message("syncing");
        self.writer.commit()?;
        self.progress.finish_and_clear();
        let mut tally = self.tally.into_inner().unwrap_or_else(PoisonError::into_inner);
        tally.added.sort();
        tally.added.dedup();
        let new: BTreeSet<BuildId> =
            tally.added.iter().filter(|file| file.new == Some(true)).map(|file| file.id).collect();
        let store = self.store.local();
        let is_conflict =
            |id: &BuildId| matches!(store.build(id), Ok(Some(build)) if !build.conflict.is_empty());
        for id in new.into_par_iter().filter(is_conflict).collect::<Vec<_>>() {
            ui::warn(format_args!(
                "conflict: {id} now stands for several programs; see `buildidfs show {id}`"
            ));
        }
        Ok(tally)
    }
}

/// The first bytes of a file; zeros where it has none.
fn start_of<const N: usize>(file: &File) -> [u8; N] {
    let mut start = [0; N];
    let _ = file.read_at(&mut start, 0);
    start
}
