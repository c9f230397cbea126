//! Reading a profile, and choosing among its samples.

use std::path::Path;

use anyhow::{Context as _, Result, bail};
use buildidfs_recorder::live::Cpus;
use buildidfs_store::printable;

use crate::analysis::filter::Filter;
use crate::analysis::load::Loaded;
use crate::analysis::model::{Detail, Event, Recording};
use crate::analysis::unresolved::gaps;
use crate::cli::{Context, SourceArgs};
use crate::profile::Profile;
use crate::ui;

pub(super) const DEFAULT_PROFILE: &str = "perf.data";
const MOST_WARNINGS: usize = 5;

/// The flags that choose samples.
#[derive(clap::Args)]
#[group(id = "selection")]
pub(super) struct Selection {
    /// Only this event
    #[arg(short, long, value_name = "NAME")]
    event: Option<String>,
    /// Only these commands
    #[arg(short, long, value_name = "LIST", value_delimiter = ',')]
    comms: Vec<String>,
    /// Only these objects, by name, path or build-id
    #[arg(short, long, value_name = "LIST", value_delimiter = ',')]
    dsos: Vec<String>,
    /// Only these functions
    #[arg(short = 'S', long, value_name = "LIST", value_delimiter = ',')]
    symbols: Vec<String>,
    /// Only these processes
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pid: Vec<i32>,
    /// Only these threads
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    tid: Vec<i32>,
    /// Only these CPUs, as in 0,2-5, of a profile that was recorded with -a or -C
    #[arg(short = 'C', long, value_name = "LIST")]
    cpu: Option<Cpus>,
}

impl Selection {
    pub(super) fn filter(&self) -> Filter {
        let Self { comms, dsos, symbols, pid, tid, cpu, .. } = self;
        Filter {
            comms: comms.clone(),
            dsos: dsos.clone(),
            symbols: symbols.clone(),
            pids: pid.clone(),
            tids: tid.clone(),
            cpus: cpu.clone(),
        }
    }

    pub(super) fn is_everything(&self) -> bool {
        self.event.is_none() && self.filter() == Filter::default()
    }

    pub(super) fn load(&self, context: &Context, argument: &Path, detail: Detail) -> Result<Loaded> {
        let store = context.store()?;
        let profile = Profile::resolve(&store, argument)?;
        profile.outlast_recorder()?;
        let places = context.places(&SourceArgs::default())?;
        let loaded = Loaded::read(&store, &places, &profile, self.filter().needing(detail))?;
        if self.filter().matches_nothing(&loaded.recording) {
            ui::warn(format_args!(
                "nothing in {} matches the chosen names; `buildidfs report --sort pid,dso,symbol` shows what it has",
                profile.name()
            ));
        }
        Ok(loaded)
    }

    /// The chosen events among those that have samples.
    pub(super) fn events<'a>(&self, loaded: &'a Loaded) -> Result<Vec<&'a Event>> {
        let all: Vec<&Event> = loaded.recording.events.iter().collect();
        let Some(name) = &self.event else { return Ok(all) };
        let exact = all.iter().find(|event| event.name == *name);
        match exact.or_else(|| all.iter().find(|event| event.plain_name() == name)) {
            Some(event) => Ok(vec![event]),
            None if all.is_empty() => bail!("the profile has no samples"),
            None => bail!("the profile has no samples of {}; it has {}", printable(name), Event::list(&all)),
        }
    }

    /// The first chosen event, for a view that can show only one.
    pub(super) fn one_event<'a>(&self, loaded: &'a Loaded) -> Result<&'a Event> {
        let events = self.events(loaded)?;
        let (first, others) = events.split_first().context("the profile has no samples")?;
        if !others.is_empty() {
            ui::note(format_args!(
                "showing {}; --event picks among the others: {}",
                first.name,
                Event::list(others)
            ));
        }
        Ok(first)
    }
}

/// Says on stderr what a report would say in its footer.
pub(super) fn warn_of_gaps(recording: &Recording, events: &[&Event]) {
    recording.warnings.iter().for_each(ui::warn);
    let gaps = gaps(recording, events);
    gaps.iter().take(MOST_WARNINGS).for_each(ui::warn);
    if let more @ 1.. = gaps.len().saturating_sub(MOST_WARNINGS) {
        ui::warn(format_args!("`buildidfs report` lists {more} more with unresolved samples"));
    }
}
