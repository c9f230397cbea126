//! Reading an archive: ours, or one from `perf archive`.

mod ours;
mod stock;

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use buildidfs_store::{BuildId, RawPath, Store};
use serde::Serialize;

use super::index::{INDEX, Index};
use super::members::{Member, Meter, walk};
use super::outputs::Outputs;
use crate::profile::Missing;

/// An archive to be read.
pub(crate) struct Source<R> {
    /// Its bytes.
    pub(crate) input: R,
    /// Their number, unless it is a stream.
    pub(crate) size: Option<u64>,
    /// The most bytes that it may unpack to, in place of the limit that follows from its size.
    pub(crate) limit: Option<u64>,
}

/// Where an archive's content goes.
pub(crate) struct Destination<'a> {
    /// Gets the binaries.
    pub(crate) store: &'a Store,
    /// Gets the profiles.
    pub(crate) directory: &'a Path,
    /// Whether a profile may replace another file.
    pub(crate) force: bool,
}

/// What came out of an archive.
#[derive(Debug, Default)]
pub(crate) struct Restored {
    /// The paths of the profiles.
    pub(crate) profiles: Vec<PathBuf>,
    /// The ids that it had files for.
    pub(crate) ids: BTreeSet<BuildId>,
    /// The binaries that a profile needs, and that neither the archive nor the store had.
    pub(crate) missing: BTreeSet<Missing>,
    /// The files that are not what their place in a perf archive says, and were left out.
    pub(crate) refused: Vec<String>,
}

/// One thing in an archive.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Listed {
    /// `profile`, `missing`, `jit-map`, or what the file is to its id.
    pub(crate) kind: &'static str,
    /// Its build-id.
    #[serde(rename = "build_id")]
    pub(crate) id: Option<BuildId>,
    /// Its size.
    pub(crate) size: Option<u64>,
    /// Its name, or the path that it came from.
    pub(crate) path: RawPath,
}

/// Shows `visit` each file of an archive, with the index if it starts with one.
fn read(
    source: Source<impl Read>,
    mut visit: impl FnMut(Option<&Index>, Member<'_>) -> Result<()>,
) -> Result<Option<Index>> {
    let meter = Meter::new(source.size, source.limit);
    let (mut index, mut first) = (None, true);
    walk(&mut meter.watch(source.input), &meter, &mut |member| {
        if std::mem::take(&mut first) && member.path.as_path() == Path::new(INDEX) {
            index = Some(Index::read(member.content, member.size)?);
            Ok(())
        } else if index.is_none() && stock::is_inner_archive(&member.path) {
            walk(member.content, &meter, &mut |member| visit(None, member))
        } else {
            visit(index.as_ref(), member)
        }
    })?;
    Ok(index)
}

/// Checks an archive, fills the store from it, and writes out its profiles. After a failure the
/// store is valid and no profile has been written.
pub(crate) fn restore(source: Source<impl Read>, to: &Destination<'_>) -> Result<Restored> {
    let writer = to.store.writer();
    let mut outputs = Outputs::new(to.directory, to.force);
    let (mut ours, mut stock) = (ours::Arrivals::default(), stock::Arrivals::default());
    let index = read(source, |index, member| match index {
        Some(index) => ours.take(index, member, &writer, &mut outputs),
        None => stock.take(member, &writer, &mut outputs),
    })?;
    match index {
        Some(index) => ours.finish(&index, &writer, to.store, outputs),
        None => stock.finish(&writer, to.store, outputs),
    }
}

/// What an archive holds. Its hashes are not checked.
pub(crate) fn list(source: Source<impl Read>) -> Result<BTreeSet<Listed>> {
    let mut listed = BTreeSet::new();
    let index = read(source, |index, member| {
        if index.is_none() {
            listed.extend(stock::describe(member)?);
        }
        Ok(())
    })?;
    listed.extend(index.iter().flat_map(ours::describe));
    Ok(listed)
}
