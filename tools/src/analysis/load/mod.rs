//! From a profile's records to a [`Recording`].

mod binary;
mod callers;
mod counter;
mod library;
mod namer;
mod naming;
mod sites;
mod tally;
mod unwind;

use std::sync::Arc;
use std::thread;

use buildidfs_store::Store;

pub(crate) use binary::Binary;
use counter::Counter;
use library::Library;
use tally::Tallied;

use super::intern::Id;
use super::model::{Detail, Object, Recording};
use super::unresolved::Reason;
use crate::profile::{Places, Profile};
use crate::ui;

/// A recording, and the files that hold its code.
pub(crate) struct Loaded {
    pub(crate) recording: Recording,
    /// For each object.
    binaries: Vec<Result<Arc<Binary>, Reason>>,
}

impl Loaded {
    /// Reads a profile to its end. What its manifest lacks is looked for in `places`.
    pub(crate) fn read(
        store: &Store,
        places: &Places,
        profile: &Profile,
        detail: Detail,
    ) -> anyhow::Result<Self> {
        let reader = profile.reader()?;
        let library = Library::new(store, places, profile, reader.header());
        let progress = ui::byte_progress(&format!("reading {}", profile.name()), reader.size());
        let Tallied { mut recording, sites, machines } = thread::scope(|scope| {
            scope.spawn(|| library.manifest());
            tally::tally(reader.ordered(), &library, Counter::start(scope), detail, &|position| {
                progress.set_position(position)
            })
        })?;
        drop(progress);
        let _progress = ui::spinner("finding symbols");
        library.catch_up();
        let binaries = naming::name_sites(&mut recording, &sites, &machines, &library, detail);
        let warnings = library.finish(recording.objects.iter().filter_map(|object| object.id));
        recording.warnings.extend(warnings);
        Ok(Self { recording, binaries })
    }

    /// The file that holds an object's code.
    pub(crate) fn binary(&self, object: Id<Object>) -> Result<&Binary, Reason> {
        self.binaries[object.index()].as_deref().map_err(Reason::clone)
    }
}
