//! Overhead by command, object, symbol or source line, with call graphs.

mod graph;
mod json;
mod rows;
mod text;

use std::cmp::Reverse;

pub(crate) use graph::GraphStyle;
use graph::{Branch, Grower, Layout};
pub(crate) use rows::{Cost, Grouping, RowKey, SortKey};

use super::model::{Detail, Event, Recording};

/// What a report shows.
pub(crate) struct ReportOptions {
    pub(crate) grouping: Grouping,
    pub(crate) graph: Option<GraphStyle>,
    pub(crate) inlines: bool,
    pub(crate) show_samples: bool,
    pub(crate) show_period: bool,
    pub(crate) headings: bool,
    /// Rows below this share are left out.
    pub(crate) percent_limit: f64,
}

impl ReportOptions {
    fn graph(&self) -> Option<GraphStyle> {
        let style = self.graph.filter(|style| style.layout != Layout::None)?;
        Some(GraphStyle { threshold: style.threshold.max(self.percent_limit), ..style })
    }

    /// What the report needs to know of each sample.
    pub(crate) fn detail(&self) -> Detail {
        let rows = self.grouping.detail();
        let stacks = rows.stacks || self.graph().is_some();
        let lines = rows.lines || self.graph().is_some_and(|style| style.lines);
        let names_functions = self.graph().is_some() || rows.lines || self.grouping.has(SortKey::Symbol);
        Detail { stacks, lines, inlines: stacks && names_functions && self.inlines, ..rows }
    }
}

struct Row {
    key: RowKey,
    cost: Cost,
    tree: Vec<Branch>,
}

/// The rows of one event, the largest first.
struct Table<'a> {
    event: &'a Event,
    rows: Vec<Row>,
}

/// A table for each event.
pub(crate) struct Report<'a> {
    recording: &'a Recording,
    options: &'a ReportOptions,
    tables: Vec<Table<'a>>,
}

impl<'a> Report<'a> {
    pub(crate) fn new(recording: &'a Recording, events: &[&'a Event], options: &'a ReportOptions) -> Self {
        let tables =
            events.iter().map(|&event| Table { event, rows: rows(recording, event, options) }).collect();
        Self { recording, options, tables }
    }

    fn events(&self) -> Vec<&'a Event> {
        self.tables.iter().map(|table| table.event).collect()
    }
}

fn rows(recording: &Recording, event: &Event, options: &ReportOptions) -> Vec<Row> {
    let grouping = &options.grouping;
    let traces = recording.traces(&event.counts);
    let costs = grouping.costs(recording, &traces, |key| key);
    let shown = costs.filter(|(_, cost)| cost.total.percent_of(event.total) >= options.percent_limit);
    let mut rows: Vec<Row> = shown.map(|(key, cost)| Row { key, cost, tree: Vec::new() }).collect();
    rows.sort_by_cached_key(|Row { key, cost, .. }| {
        let labels: Vec<String> = grouping.keys.iter().map(|&column| key.label(recording, column)).collect();
        (Reverse(cost.total.period), cost.own.period, labels, key.function.map(|function| function.index()))
    });
    if let Some(style) = options.graph() {
        let grower = Grower { recording, grouping, style, total: event.total };
        let mut trees = grower.trees(&traces, rows.iter().map(|row| (row.key, row.cost.total)));
        rows.iter_mut().for_each(|row| row.tree = trees.remove(&row.key).unwrap_or_default());
    }
    rows
}
