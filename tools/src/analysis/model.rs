//! A profile with its samples counted and its addresses named: what every view is made from.
//!
//! Its size follows the number of distinct stacks, not the number of samples.

use std::hash::{Hash, Hasher};
use std::iter;
use std::ops::AddAssign;

use buildidfs_store::{BuildId, RawPath};
use foldhash::HashMap;
use serde::Serialize;

use super::intern::{Id, Interner};
use super::symbols::Symbol;
use super::unresolved::Reason;

/// How much was sampled.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Weight {
    pub(crate) samples: u64,
    /// The number of events that the samples stand for.
    pub(crate) period: u64,
}

impl AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.period = self.period.saturating_add(other.period);
    }
}

impl iter::Sum for Weight {
    fn sum<I: Iterator<Item = Self>>(weights: I) -> Self {
        let mut sum = Self::default();
        weights.for_each(|weight| sum += weight);
        sum
    }
}

impl Weight {
    /// The share of `total`'s period, in percent.
    pub(crate) fn percent_of(self, total: Self) -> f64 {
        percent(self.period, total.period)
    }
}

pub(crate) fn percent(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { 100.0 * part as f64 / whole as f64 }
}

/// What to keep of each sample. All that is left out saves time and memory.
#[derive(Clone, Copy, Default)]
pub(crate) struct Detail {
    pub(crate) threads: bool,
    pub(crate) cpus: bool,
    pub(crate) stacks: bool,
    pub(crate) inlines: bool,
    pub(crate) lines: bool,
}

/// Who was running. A part is absent unless [`Detail`] asked for it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Task {
    pub(crate) comm: Id<String>,
    pub(crate) pid: Option<i32>,
    pub(crate) tid: Option<i32>,
    pub(crate) cpu: Option<u32>,
}

/// A binary, the kernel, a module or a process's JIT code.
pub(crate) struct Object {
    /// The short, printable name that reports show.
    pub(crate) name: String,
    pub(crate) path: RawPath,
    pub(crate) id: Option<BuildId>,
    pub(crate) level: Level,
    pub(crate) is_jit: bool,
}

/// The privilege that code ran with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Level {
    User,
    Kernel,
    GuestUser,
    GuestKernel,
    Hypervisor,
}

impl Level {
    /// The letter that perf shows.
    pub(crate) fn letter(self) -> char {
        match self {
            Self::User => '.',
            Self::Kernel => 'k',
            Self::GuestUser => 'u',
            Self::GuestKernel => 'g',
            Self::Hypervisor => 'H',
        }
    }
}

#[derive(Clone)]
pub(crate) enum Origin {
    Symbol(Symbol),
    Inlined,
    /// An address that stands for itself.
    Unresolved(Reason),
}

pub(crate) struct Function {
    pub(crate) object: Id<Object>,
    /// Demangled and printable.
    pub(crate) name: String,
    pub(crate) origin: Origin,
}

impl Function {
    pub(crate) fn is_inlined(&self) -> bool {
        matches!(self.origin, Origin::Inlined)
    }

    pub(crate) fn unresolved(&self) -> Option<&Reason> {
        if let Origin::Unresolved(reason) = &self.origin { Some(reason) } else { None }
    }

    /// `name`; or, for an address, which would only clutter a picture, its `object` in brackets.
    pub(crate) fn name_within(&self, object: &str, name: &str) -> String {
        match self.unresolved() {
            None => name.into(),
            Some(_) if object.starts_with('[') => object.into(),
            Some(_) => format!("[{object}]"),
        }
    }

    /// The name as tables and call graphs show it.
    pub(crate) fn label(&self) -> String {
        if self.is_inlined() { format!("{} (inlined)", self.name) } else { self.name.clone() }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Line {
    pub(crate) file: Id<RawPath>,
    pub(crate) number: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Frame {
    pub(crate) function: Id<Function>,
    pub(crate) line: Option<Line>,
}

/// An instruction that was sampled, or that made a call.
#[derive(Default)]
pub(crate) struct Site {
    /// The offset in the object's file; for the kernel and JIT code, the address in memory.
    pub(crate) offset: u64,
    /// The address in terms of the object's symbols.
    pub(crate) address: u64,
    /// Any inlined functions, innermost first, and then the function that holds the instruction.
    pub(crate) frames: Vec<Frame>,
}

/// A site and the stack that led to it. Stacks share their callers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stack {
    pub(crate) site: Id<Site>,
    /// Always an earlier entry of [`Recording::stacks`].
    pub(crate) caller: Option<Id<Stack>>,
}

/// As one word, since every frame of every sample is hashed.
impl Hash for Stack {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let caller = self.caller.map_or(0, |caller| caller.index() as u64 + 1);
        state.write_u64(caller << 32 | self.site.index() as u64);
    }
}

/// The samples that one task took with one stack.
pub(crate) struct Count {
    pub(crate) task: Id<Task>,
    pub(crate) stack: Stack,
    pub(crate) weight: Weight,
}

pub(crate) struct Event {
    pub(crate) name: String,
    /// Whether the period is in nanoseconds.
    pub(crate) is_clock: bool,
    pub(crate) total: Weight,
    pub(crate) counts: Vec<Count>,
}

impl Event {
    /// The name without modifiers such as `:u`.
    pub(crate) fn plain_name(&self) -> &str {
        let are_modifiers = |letters: &str| letters.chars().all(|letter| "ukhIGHpPSDWeb".contains(letter));
        self.name
            .rsplit_once(':')
            .filter(|(_, letters)| are_modifiers(letters))
            .map_or(&self.name, |(name, _)| name)
    }

    /// The names of `events`, for a message.
    pub(crate) fn list(events: &[&Self]) -> String {
        events.iter().map(|event| event.name.as_str()).collect::<Vec<_>>().join(", ")
    }

    /// A period in words: a time, or a number of events.
    pub(crate) fn amount(&self, period: u64) -> String {
        if self.is_clock { format!("{:.3} s", period as f64 / 1e9) } else { format!("{period} events") }
    }
}

/// The samples that one task took under one sequence of frames, innermost first.
pub(crate) struct Trace {
    pub(crate) task: Task,
    pub(crate) frames: Vec<Frame>,
    pub(crate) weight: Weight,
}

#[derive(Default)]
pub(crate) struct Recording {
    pub(crate) events: Vec<Event>,
    pub(crate) tasks: Vec<Task>,
    pub(crate) comms: Vec<String>,
    pub(crate) objects: Vec<Object>,
    pub(crate) functions: Vec<Function>,
    pub(crate) files: Vec<RawPath>,
    pub(crate) sites: Vec<Site>,
    pub(crate) stacks: Vec<Stack>,
    /// The records that the kernel had to drop.
    pub(crate) lost: u64,
    /// What else limits the results, in sentences.
    pub(crate) warnings: Vec<String>,
}

impl Recording {
    /// The sites of a stack, innermost first.
    pub(crate) fn sites_of(&self, stack: Stack) -> impl Iterator<Item = Id<Site>> {
        iter::successors(Some(stack), |stack| Some(self.stacks[stack.caller?])).map(|stack| stack.site)
    }

    /// The function that holds the sampled instruction.
    pub(crate) fn sampled_function(&self, count: &Count) -> Id<Function> {
        self.own_frame(&self.sites[count.stack.site].frames).function
    }

    /// Where a sample itself is counted: in the function whose code ran, at the innermost line.
    pub(crate) fn own_frame(&self, frames: &[Frame]) -> Frame {
        let holder = frames.iter().find(|frame| !self.functions[frame.function].is_inlined());
        Frame { function: holder.unwrap_or(&frames[0]).function, line: frames[0].line }
    }

    /// Merges the counts that differ only in the instructions within their frames.
    pub(crate) fn traces<'a>(&self, counts: impl IntoIterator<Item = &'a Count>) -> Vec<Trace> {
        // Sites with the same frames are one step, and stacks with the same steps one path.
        let (mut steps, mut paths) = (Interner::default(), Interner::default());
        let step_of: Vec<_> = self.sites.iter().map(|site| steps.intern(&site.frames[..]).cast()).collect();
        let mut path_of = Vec::with_capacity(self.stacks.len());
        let path = |stack: &Stack, path_of: &[Id<Stack>]| Stack {
            site: step_of[stack.site.index()],
            caller: stack.caller.map(|caller| path_of[caller.index()]),
        };
        self.stacks.iter().for_each(|stack| path_of.push(paths.intern(path(stack, &path_of))));
        let mut merged = HashMap::<_, (Stack, Weight)>::default();
        for Count { task, stack, weight } in counts {
            merged.entry((*task, path(stack, &path_of))).or_insert((*stack, Weight::default())).1 += *weight;
        }
        let trace = |((task, _), (stack, weight)): ((Id<Task>, _), _)| {
            let frames = self.sites_of(stack).flat_map(|site| &self.sites[site].frames).copied().collect();
            Trace { task: self.tasks[task], frames, weight }
        };
        merged.into_iter().map(trace).collect()
    }

    /// `FILE:LINE`, with the file's base name.
    pub(crate) fn line_label(&self, line: Option<Line>) -> String {
        line.map_or_else(
            || "??:0".into(),
            |line| format!("{}:{}", self.files[line.file].base_name(), line.number),
        )
    }
}
