//! The one pass over a profile's records, which counts samples by task and stack.

use buildidfs_recorder::data::{self, Body, CommId, Events, GroupReads, Machines, Ordered, Sample};
use buildidfs_store::printable;
use foldhash::HashMap;

use super::callers::Callers;
use super::library::Library;
use super::sites::{RawSite, Sites};
use crate::analysis::intern::{Id, Interner};
use crate::analysis::model::{Count, Detail, Event, Recording, Stack, Task, Weight};

const RECORDS_PER_PROGRESS: u64 = 1 << 14;
const SOFTWARE_EVENT: u32 = 1;
/// cpu-clock and task-clock.
const CLOCKS: [u64; 2] = [0, 1];

/// A recording whose sites are yet to be named.
pub(super) struct Tallied {
    pub(super) recording: Recording,
    pub(super) sites: Vec<RawSite>,
    pub(super) machines: Machines,
}

/// A [`Task`] before its name is looked up.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct RawTask {
    comm: CommId,
    thread: Option<(i32, i32)>,
    cpu: Option<u32>,
}

struct Tally<'a> {
    detail: Detail,
    machines: Machines,
    callers: Callers<'a>,
    sites: Sites,
    stacks: Interner<Stack>,
    tasks: Interner<RawTask>,
    last_task: Option<(RawTask, Id<RawTask>)>,
    groups: GroupReads,
    /// For each event.
    counts: Vec<HashMap<(Id<RawTask>, Stack), Weight>>,
}

/// Reads to the end. `progress` hears the position in the file now and then.
pub(super) fn tally(
    mut records: Ordered,
    library: &Library,
    detail: Detail,
    progress: &dyn Fn(u64),
) -> Result<Tallied, data::Error> {
    let mut tally = Tally {
        detail,
        machines: Machines::new(records.header()),
        callers: Callers::new(library, records.header()),
        sites: Sites::new(),
        stacks: Interner::default(),
        tasks: Interner::default(),
        last_task: None,
        groups: GroupReads::default(),
        counts: Vec::new(),
    };
    // New perfs count the same losses twice, once in each kind of record.
    let (mut lost_records, mut lost_samples, mut seen) = (0_u64, 0_u64, 0_u64);
    while let Some(record) = records.read()? {
        match &tally.machines.follow(&record)? {
            Body::Sample(sample) => tally.count(record.events(), sample),
            Body::Lost { count, .. } => lost_records = lost_records.saturating_add(*count),
            Body::LostSamples(count) => lost_samples = lost_samples.saturating_add(*count),
            _ => {}
        }
        seen += 1;
        if seen % RECORDS_PER_PROGRESS == 0 {
            progress(records.position());
        }
    }
    let mut tallied = tally.finish(&records.header().events, lost_records.max(lost_samples));
    if records.unfinished() {
        tallied
            .recording
            .warnings
            .push("the recorder did not finish this profile, so its last samples may be missing".into());
    }
    Ok(tallied)
}

impl Tally<'_> {
    #[inline]
    fn count(&mut self, events: &Events, sample: &Sample) {
        let mut space = self.machines.space(sample);
        if space.comm() == CommId::UNKNOWN {
            self.machines.apply(&Body::Sample(*sample));
            space = self.machines.space(sample);
        }
        let task = RawTask {
            comm: space.comm(),
            thread: self.detail.threads.then_some((sample.pid, sample.tid)),
            cpu: sample.cpu.filter(|_| self.detail.cpus),
        };
        let task = match self.last_task {
            Some((last, id)) if last == task => id,
            _ => self.last_task.insert((task, self.tasks.intern(task))).1,
        };
        let mut caller = None;
        if self.detail.stacks {
            for &(mode, address) in self.callers.of(&self.machines, space, sample).iter().rev() {
                let site = self.sites.find(&self.machines, space, mode, address, true).cast();
                caller = Some(self.stacks.intern(Stack { site, caller }));
            }
        }
        let site = self.sites.find(&self.machines, space, sample.mode, sample.ip, false).cast();
        self.counts.resize_with(events.len(), HashMap::default);
        self.groups.split(events, sample, |event, period| {
            *self.counts[event].entry((task, Stack { site, caller })).or_default() +=
                Weight { samples: 1, period };
        });
    }

    fn finish(self, events: &Events, lost: u64) -> Tallied {
        let sampled = events.iter().zip(self.counts).filter(|(_, counts)| !counts.is_empty());
        let events = sampled.map(|(event, counts)| Event {
            name: printable(event.label()),
            is_clock: event.attr.kind() == SOFTWARE_EVENT && CLOCKS.contains(&event.attr.config()),
            total: counts.values().copied().sum(),
            counts: counts
                .into_iter()
                .map(|((task, stack), weight)| Count { task: task.cast(), stack, weight })
                .collect(),
        });
        let mut comms = Interner::default();
        let tasks = self.tasks.into_values().into_iter().map(|RawTask { comm, thread, cpu }| {
            let (pid, tid) = thread.unzip();
            Task { comm: comms.intern(printable(self.machines.comm(comm))), pid, tid, cpu }
        });
        let mut recording = Recording {
            events: events.collect(),
            tasks: tasks.collect(),
            comms: comms.into_values(),
            stacks: self.stacks.into_values(),
            lost,
            ..Recording::default()
        };
        if lost > 0 {
            recording
                .warnings
                .push(format!("{lost} records were lost; record with a larger -m or a lower -F"));
        }
        if let count @ 1.. = self.callers.not_unwound {
            recording
                .warnings
                .push(format!("{count} stacks were not unwound: only those of x86-64 and aarch64 can be"));
        }
        Tallied { recording, sites: self.sites.into_values(), machines: self.machines }
    }
}
