//! A report as tables for people.

use std::io::{self, Write};

use console::style;
use foldhash::HashMap;

use super::graph::{Branch, Figure, GraphStyle, Layout};
use super::{Report, Row, SortKey, Table};
use crate::analysis::columns::{Columns, Heading, fit, share};
use crate::analysis::model::{Event, Frame, Weight};
use crate::analysis::unresolved::write_footer;

/// The margin of a call graph.
const INDENT: &str = "          ";

impl Report<'_> {
    /// Writes the tables and the footer. Lines are cut to `width`, if there is one.
    pub(crate) fn write_text(&self, out: &mut dyn Write, width: Option<usize>) -> io::Result<()> {
        if self.tables.is_empty() {
            writeln!(out, "The profile has no samples.")?;
        }
        for (index, table) in self.tables.iter().enumerate() {
            if index > 0 {
                writeln!(out)?;
            }
            self.write_table(out, table, width)?;
        }
        write_footer(out, self.recording, &self.events(), "")
    }

    fn write_table(&self, out: &mut dyn Write, table: &Table, width: Option<usize>) -> io::Result<()> {
        let Event { name, total, .. } = table.event;
        let namesakes = self.namesakes(table);
        let cells: Vec<_> = table.rows.iter().map(|row| self.cells(table, row, &namesakes)).collect();
        let columns = Columns::measure(self.headings(), &cells, width);
        if self.options.headings {
            let amount = table.event.amount(total.period);
            writeln!(out, "{} samples of {}, {amount}\n", total.samples, style(name).bold())?;
            columns.write_headings(out)?;
        }
        for (row, cells) in table.rows.iter().zip(&cells) {
            columns.write_row(out, cells)?;
            if let Some(style) = self.options.graph().filter(|_| !row.tree.is_empty()) {
                let lines = match style.layout {
                    Layout::Flat | Layout::Folded => self.chains(&row.tree, style, table.event.total),
                    _ => self.tree(&row.tree, style),
                };
                lines
                    .iter()
                    .try_for_each(|line| writeln!(out, "{}", fit(&format!("{INDENT}{line}"), width)))?;
                writeln!(out)?;
            }
        }
        Ok(())
    }

    fn headings(&self) -> Vec<Heading> {
        let options = self.options;
        let mut numbers = if options.grouping.children { vec!["Children", "Self"] } else { vec!["Overhead"] };
        numbers.extend(options.show_samples.then_some("Samples"));
        numbers.extend(options.show_period.then_some("Period"));
        numbers
            .into_iter()
            .map(Heading::Number)
            .chain(options.grouping.keys.iter().map(|key| key.heading()))
            .collect()
    }

    /// For each object's name, whether the table has several builds of that name.
    fn namesakes(&self, table: &Table) -> HashMap<&str, bool> {
        let (mut first_ids, mut namesakes) = (HashMap::default(), HashMap::default());
        for object in table.rows.iter().filter_map(|row| Some(&self.recording.objects[row.key.object?])) {
            *namesakes.entry(object.name.as_str()).or_default() |=
                *first_ids.entry(&object.name).or_insert(object.id) != object.id;
        }
        namesakes
    }

    fn cells(
        &self,
        table: &Table,
        Row { key, cost, .. }: &Row,
        namesakes: &HashMap<&str, bool>,
    ) -> Vec<String> {
        let (recording, options) = (self.recording, self.options);
        let mut cells = vec![share(cost.total.percent_of(table.event.total))];
        cells.extend(options.grouping.children.then(|| share(cost.own.percent_of(table.event.total))));
        cells.extend(options.show_samples.then(|| cost.own.samples.to_string()));
        cells.extend(options.show_period.then(|| cost.own.period.to_string()));
        cells.extend(options.grouping.keys.iter().map(|&column| {
            let label = key.label(recording, column);
            match (column, key.function, key.object.and_then(|object| recording.objects[object].id)) {
                (SortKey::Symbol, Some(function), _) => {
                    format!(
                        "[{}] {label}",
                        recording.objects[recording.functions[function].object].level.letter()
                    )
                }
                (SortKey::Dso, _, Some(id)) if namesakes[label.as_str()] => format!("{label} ({id:.8})"),
                _ => label,
            }
        }));
        cells
    }

    fn frame_label(&self, frame: Frame) -> String {
        let name = self.recording.functions[frame.function].label();
        if frame.line.is_some() { format!("{name} {}", self.recording.line_label(frame.line)) } else { name }
    }

    /// Draws a tree. A frame that carries all of its parent's weight stands right below it.
    fn tree(&self, tree: &[Branch], graph: GraphStyle) -> Vec<String> {
        let mut margins = vec![String::new()];
        let line = |branch: &Branch| {
            margins.truncate(branch.depth + 1);
            let (margin, label) = (margins[branch.depth].clone(), self.frame_label(branch.frame));
            if branch.is_sole {
                margins.push(margin.clone());
                return format!("{}{label}", style(margin).dim());
            }
            let (joint, below) = if branch.is_last { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            margins.push(margin.clone() + below);
            format!("{}{} {label}", style(margin + joint).dim(), figure(graph, branch.weight, branch.percent))
        };
        tree.iter().map(line).collect()
    }

    /// Lists the whole chains of a tree, the heaviest first.
    fn chains(&self, tree: &[Branch], graph: GraphStyle, total: Weight) -> Vec<String> {
        let (mut path, mut chains) = (Vec::new(), Vec::new());
        for branch in tree {
            path.truncate(branch.depth);
            path.push(self.frame_label(branch.frame));
            if branch.ending.samples > 0 && branch.ending.percent_of(total) >= graph.threshold {
                chains.push((branch.ending, path.clone()));
            }
        }
        chains.sort_by_key(|(weight, _)| std::cmp::Reverse(weight.period));
        let lines = chains.into_iter().flat_map(|(weight, path)| {
            let figure = figure(graph, weight, weight.percent_of(total));
            match graph.layout {
                Layout::Folded => vec![format!("{figure} {}", path.join(";"))],
                _ => [figure].into_iter().chain(path.iter().map(|label| format!("    {label}"))).collect(),
            }
        });
        lines.collect()
    }
}

fn figure(graph: GraphStyle, weight: Weight, percent: f64) -> String {
    match graph.figure {
        Figure::Percent => share(percent),
        Figure::Period => weight.period.to_string(),
        Figure::Count => weight.samples.to_string(),
    }
}
