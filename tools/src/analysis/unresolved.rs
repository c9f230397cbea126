//! Why addresses have no name, how much of a profile that affects, and what to do about it.

use std::cmp::Reverse;
use std::fmt;
use std::io::{self, Write};
use std::sync::Arc;

use buildidfs_store::{BuildId, RawPath, printable};
use console::style;
use foldhash::HashMap;
use serde::Serialize;

use super::intern::Id;
use super::model::{Event, Object, Recording, Site, Stack, percent};
use super::symbols::ElfError;
use crate::ui::count;

/// Why an address has no name.
#[derive(Debug, Clone, PartialEq, Eq, Hash, thiserror::Error)]
pub(crate) enum Reason {
    #[error("the profile has no mapping for these addresses")]
    Unmapped,
    #[error("no file backs this memory")]
    NoFile,
    /// Nothing identifies the file that ran.
    #[error("{0}")]
    NoId(Arc<str>),
    #[error("{0}")]
    NotStored(Arc<str>),
    #[error("different programs share its build-id, and the profile does not say which one ran")]
    Conflict,
    #[error("its stored file cannot be read: {0}")]
    Unreadable(Arc<str>),
    #[error("it is stripped, and no debug file is in the store")]
    Stripped,
    #[error("no symbol covers these addresses")]
    NoSymbol,
    #[error("the store has no kallsyms or vmlinux of this kernel")]
    NoKallsyms,
    #[error("the profile does not say where the kernel was loaded")]
    KernelHidden,
    #[error("no JIT map was kept for this process")]
    NoJitMap,
    #[error("the JIT map names several functions at these addresses")]
    JitReused,
}

impl From<buildidfs_store::Error> for Reason {
    fn from(error: buildidfs_store::Error) -> Self {
        Self::Unreadable(printable(error.to_string()).into())
    }
}

impl From<ElfError> for Reason {
    fn from(error: ElfError) -> Self {
        Self::Unreadable(printable(error.to_string()).into())
    }
}

impl Reason {
    /// A name for scripts, which does not change.
    pub(crate) fn slug(&self) -> &'static str {
        match self {
            Self::Unmapped => "unmapped",
            Self::NoFile => "no-file",
            Self::NoId(_) => "no-build-id",
            Self::NotStored(_) => "not-stored",
            Self::Conflict => "conflict",
            Self::Unreadable(_) => "unreadable",
            Self::Stripped => "stripped",
            Self::NoSymbol => "no-symbol",
            Self::NoKallsyms => "no-kallsyms",
            Self::KernelHidden => "kernel-hidden",
            Self::NoJitMap => "no-jit-map",
            Self::JitReused => "jit-reused",
        }
    }

    fn fix(&self, object: &Object) -> String {
        let id = object.id.map_or("ID".into(), |id| id.to_string());
        match self {
            Self::Unmapped => "if records were lost, record again with a larger -m".into(),
            Self::NoId(_) | Self::Conflict => "record again with `buildidfs record`".into(),
            Self::NotStored(_) => {
                format!("`buildidfs add` the file of build {id}, or name a remote that has it")
            }
            Self::Unreadable(_) => "`buildidfs verify`, then add the file again".into(),
            Self::Stripped => format!("`buildidfs add` the debug file or debug package of build {id}"),
            Self::NoSymbol | Self::NoFile => "none; this code has no name".into(),
            Self::NoKallsyms => {
                format!("`buildidfs add --kallsyms FILE --build-id {id}`, or add its vmlinux")
            }
            Self::KernelHidden => "record as root, or with kernel.kptr_restrict=0".into(),
            Self::NoJitMap => {
                "have the runtime write /tmp/perf-PID.map, as `node --perf-basic-prof` does".into()
            }
            Self::JitReused => "keep the runtime from moving or freeing code".into(),
        }
    }
}

/// The samples of one object that stayed unresolved for one reason.
#[derive(Serialize)]
pub(crate) struct Gap<'a> {
    dso: &'a str,
    path: &'a RawPath,
    build_id: Option<BuildId>,
    /// Taken at such an address.
    samples: u64,
    percent: f64,
    /// Taken elsewhere, with such an address among their callers.
    callers: u64,
    reason: &'static str,
    message: String,
    fix: String,
}

/// What stayed unresolved in `events`, the largest first.
pub(crate) fn gaps<'a>(recording: &'a Recording, events: &[&Event]) -> Vec<Gap<'a>> {
    let cause = |site: &'a Site| {
        let function = &recording.functions[site.frames.last()?.function];
        Some((function.object, function.unresolved()?))
    };
    let causes: Vec<Option<(Id<Object>, &Reason)>> = recording.sites.iter().map(cause).collect();
    // Most stacks have no gap, and need not be walked.
    let has_gap = |stack: &Stack, callers: &[bool]| {
        causes[stack.site.index()].is_some() || stack.caller.is_some_and(|caller| callers[caller.index()])
    };
    let mut callers = Vec::with_capacity(recording.stacks.len());
    recording.stacks.iter().for_each(|stack| callers.push(has_gap(stack, &callers)));
    let mut tallies = HashMap::<_, (u64, u64)>::default();
    let mut seen = Vec::new();
    for count in events.iter().flat_map(|event| &event.counts).filter(|count| has_gap(&count.stack, &callers))
    {
        seen.clear();
        for (depth, site) in recording.sites_of(count.stack).enumerate() {
            let Some(cause) = causes[site.index()].filter(|cause| !seen.contains(cause)) else { continue };
            seen.push(cause);
            match (depth, cause.1) {
                (0, _) => tallies.entry(cause).or_default().0 += count.weight.samples,
                // Code without frame pointers leaves arbitrary numbers in a call chain.
                (_, Reason::Unmapped) => {}
                _ => tallies.entry(cause).or_default().1 += count.weight.samples,
            }
        }
    }
    let total = events.iter().map(|event| event.total.samples).sum();
    let gaps = tallies.into_iter().map(|((object, reason), (samples, callers))| {
        let object = &recording.objects[object];
        Gap {
            dso: &object.name,
            path: &object.path,
            build_id: object.id,
            samples,
            percent: percent(samples, total),
            callers,
            reason: reason.slug(),
            message: reason.to_string(),
            fix: reason.fix(object),
        }
    });
    let mut gaps: Vec<Gap> = gaps.collect();
    gaps.sort_by_key(|gap| (Reverse((gap.samples, gap.callers)), gap.dso, gap.reason));
    gaps
}

impl Gap<'_> {
    fn as_caller(&self) -> String {
        if self.callers == 0 {
            String::new()
        } else {
            format!(" (and a caller in {})", count(self.callers, "sample"))
        }
    }
}

impl fmt::Display for Gap<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { percent, dso, message, fix, .. } = self;
        write!(
            f,
            "{percent:.2}% of samples are unresolved in {dso}{}: {message}; fix: {fix}",
            self.as_caller()
        )
    }
}

/// Writes the footer: the recording's warnings, and the gaps of `events`. `place` names the profile if there are two.
pub(crate) fn write_footer(
    out: &mut dyn Write,
    recording: &Recording,
    events: &[&Event],
    place: &str,
) -> io::Result<()> {
    for warning in &recording.warnings {
        writeln!(out, "\n{} {warning}", style(format!("Warning{place}:")).yellow().bold())?;
    }
    let gaps = gaps(recording, events);
    if gaps.is_empty() {
        return Ok(());
    }
    let total: f64 = gaps.iter().map(|gap| gap.percent).sum();
    writeln!(out, "\n{} {total:.2}% of samples", style(format!("Unresolved{place}:")).yellow().bold())?;
    for gap @ Gap { dso, percent, message, fix, .. } in &gaps {
        let callers = gap.as_caller();
        writeln!(out, "{percent:7.2}%  {}{callers}: {message}", style(dso).bold())?;
        writeln!(out, "          {} {fix}", style("fix:").dim())?;
    }
    Ok(())
}
