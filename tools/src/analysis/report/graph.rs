//! The call graph under each row of a report.

use std::cmp::Reverse;
use std::str::FromStr;

use foldhash::HashMap;

use super::rows::{Grouping, RowKey};
use crate::analysis::model::{Frame, Recording, Trace, Weight};

/// How a call graph is laid out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layout {
    /// A tree, with shares of the whole profile.
    Graph,
    /// A tree, with shares of the parent.
    Fractal,
    /// Each chain in a column.
    Flat,
    /// Each chain on a line.
    Folded,
    None,
}

/// What stands beside each branch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Figure {
    Percent,
    Period,
    Count,
}

/// The value of perf's `-g`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct GraphStyle {
    pub(crate) layout: Layout,
    /// Branches below this percentage are left out.
    pub(crate) threshold: f64,
    /// Whether chains run from caller to callee. By default they do when children are counted.
    pub(crate) callers_first: Option<bool>,
    pub(crate) lines: bool,
    pub(crate) figure: Figure,
}

impl Default for GraphStyle {
    fn default() -> Self {
        Self {
            layout: Layout::Graph,
            threshold: 0.5,
            callers_first: None,
            lines: false,
            figure: Figure::Percent,
        }
    }
}

impl FromStr for GraphStyle {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut style = Self::default();
        for word in text.split(',') {
            match word {
                "graph" => style.layout = Layout::Graph,
                "fractal" => style.layout = Layout::Fractal,
                "flat" => style.layout = Layout::Flat,
                "folded" => style.layout = Layout::Folded,
                "none" => style.layout = Layout::None,
                "caller" | "callee" => style.callers_first = Some(word == "caller"),
                "function" | "srcline" | "address" => style.lines = word != "function",
                "percent" => style.figure = Figure::Percent,
                "period" => style.figure = Figure::Period,
                "count" => style.figure = Figure::Count,
                _ => {
                    style.threshold = word.parse().ok().filter(|limit| (0.0..=100.0).contains(limit)).ok_or(
                        "expected a comma-separated choice of graph|fractal|flat|folded|none, a percentage, \
                         caller|callee, function|srcline and percent|period|count",
                    )?;
                }
            }
        }
        Ok(style)
    }
}

/// One node of a call tree. A tree is a list of them, each followed by its descendants.
pub(crate) struct Branch {
    pub(crate) depth: usize,
    pub(crate) frame: Frame,
    pub(crate) weight: Weight,
    /// The chains that end here.
    pub(crate) ending: Weight,
    /// The share that the layout shows.
    pub(crate) percent: f64,
    /// Whether it carries all of its parent's weight, and so needs no figure.
    pub(crate) is_sole: bool,
    pub(crate) is_last: bool,
}

/// The part of a trace that is yet to be placed in the tree.
#[derive(Clone, Copy)]
struct Chain<'a> {
    frames: &'a [Frame],
    weight: Weight,
}

/// Grows call trees for the rows of one event.
pub(crate) struct Grower<'a> {
    pub(crate) recording: &'a Recording,
    pub(crate) grouping: &'a Grouping,
    pub(crate) style: GraphStyle,
    pub(crate) total: Weight,
}

impl Grower<'_> {
    fn callers_first(&self) -> bool {
        self.style.callers_first.unwrap_or(self.grouping.children)
    }

    /// The tree of each of `rows`. With children it starts at the row's own frame.
    pub(crate) fn trees(
        &self,
        traces: &[Trace],
        rows: impl Iterator<Item = (RowKey, Weight)>,
    ) -> HashMap<RowKey, Vec<Branch>> {
        let can_show = |weight: &Weight| {
            self.style.layout == Layout::Fractal || weight.percent_of(self.total) >= self.style.threshold
        };
        let mut chains: HashMap<RowKey, (Vec<Chain>, Option<usize>)> =
            rows.filter(|(_, weight)| can_show(weight)).map(|(key, _)| (key, Default::default())).collect();
        for (index, trace) in traces.iter().enumerate() {
            for (key, depth) in self.grouping.rows_of(self.recording, trace) {
                let Some((chains, last_trace)) = chains.get_mut(&key) else { continue };
                let frames = match depth {
                    None => &trace.frames[..],
                    Some(depth) if self.callers_first() => &trace.frames[..=depth],
                    Some(depth) => &trace.frames[depth..],
                };
                // Under recursion, take the occurrence that leaves the longest chain.
                if last_trace.replace(index) != Some(index) {
                    chains.push(Chain { frames, weight: trace.weight });
                } else if let Some(chain) = chains.last_mut().filter(|_| self.callers_first()) {
                    chain.frames = frames;
                }
            }
        }
        chains.into_iter().map(|(key, (chains, _))| (key, self.grow(chains))).collect()
    }

    /// Splits the chains level by level, and never descends below the threshold.
    fn grow(&self, chains: Vec<Chain>) -> Vec<Branch> {
        let weight = chains.iter().map(|chain| chain.weight).sum();
        let mut pending = self.split(chains, 0, weight);
        let mut tree = Vec::new();
        while let Some((branch, chains)) = pending.pop() {
            pending.extend(self.split(chains, branch.depth + 1, branch.weight));
            tree.push(branch);
        }
        tree
    }

    /// Groups chains by their next frame, lightest first.
    fn split<'c>(
        &self,
        chains: Vec<Chain<'c>>,
        depth: usize,
        parent: Weight,
    ) -> Vec<(Branch, Vec<Chain<'c>>)> {
        let mut groups = HashMap::<Frame, Vec<Chain>>::default();
        for Chain { frames, weight } in chains {
            if let Some((next, frames)) =
                if self.callers_first() { frames.split_last() } else { frames.split_first() }
            {
                let frame = Frame { line: next.line.filter(|_| self.style.lines), ..*next };
                groups.entry(frame).or_default().push(Chain { frames, weight });
            }
        }
        let whole = if self.style.layout == Layout::Fractal { parent } else { self.total };
        let branches = groups.into_iter().map(|(frame, chains)| {
            let weight: Weight = chains.iter().map(|chain| chain.weight).sum();
            let ending =
                chains.iter().filter(|chain| chain.frames.is_empty()).map(|chain| chain.weight).sum();
            let percent = weight.percent_of(whole);
            (
                Branch { depth, frame, weight, ending, percent, is_sole: weight == parent, is_last: false },
                chains,
            )
        });
        let mut branches: Vec<_> =
            branches.filter(|(branch, _)| branch.percent >= self.style.threshold).collect();
        branches.sort_by_key(|(Branch { frame, weight, .. }, _)| {
            let name = &self.recording.functions[frame.function].name;
            (weight.period, Reverse((name, frame.function.index(), frame.line.map(|line| line.number))))
        });
        if let Some((lightest, _)) = branches.first_mut() {
            lightest.is_last = true;
        }
        branches
    }
}
