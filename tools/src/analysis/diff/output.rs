//! A diff as tables for people, and as JSON.

use std::io::{self, Write};

use console::{Style, style};
use serde_json::{Value, json};

use super::change::{Change, Part};
use super::{Diff, Row, Table};
use crate::analysis::columns::{Columns, Heading};
use crate::analysis::unresolved::{gaps, write_footer};

impl Row {
    fn status(&self) -> &'static str {
        match (self.old.weight.samples, self.new.weight.samples) {
            (0, _) => "new",
            (_, 0) => "gone",
            _ => "both",
        }
    }
}

impl Table<'_> {
    /// Whether both profiles counted the same thing, so that their totals can be compared.
    fn has_one_unit(&self) -> bool {
        self.events[0].plain_name() == self.events[1].plain_name()
    }
}

fn change_cell(change: Change) -> String {
    let (colour, mark) = match change {
        _ if change.is_noise() => (Style::new().dim(), "~"),
        _ if change.points > 0.0 => (Style::new().red(), ""),
        _ => (Style::new().green(), ""),
    };
    colour.apply_to(format!("{mark}{:+.2}%", change.points)).to_string()
}

impl Diff<'_> {
    fn shown<'t>(&self, table: &'t Table) -> impl Iterator<Item = &'t Row> {
        let is_large = |row: &Row| row.old.percent().max(row.new.percent()) >= self.options.percent_limit;
        table.rows.iter().filter(move |row| is_large(row) || self.is_regression(row.change))
    }

    /// Writes the tables and both footers. Lines are cut to `width`, if there is one.
    pub(crate) fn write_text(&self, out: &mut dyn Write, width: Option<usize>) -> io::Result<()> {
        for table in &self.tables {
            self.write_table(out, table, width)?;
        }
        let unit = if self.options.absolute {
            "amounts, as shares of the baseline's total"
        } else {
            "shares of each profile"
        };
        writeln!(out, "{}", style(format!("Change compares {unit}; ~ marks sampling noise.")).dim())?;
        self.inputs.iter().try_for_each(|input| {
            write_footer(out, input.recording, input.events, &format!(" in {}", input.name))
        })
    }

    fn write_table(&self, out: &mut dyn Write, table: &Table, width: Option<usize>) -> io::Result<()> {
        let totals = [
            String::new(),
            if table.has_one_unit() { format!(" ({})", change_cell(table.total)) } else { String::new() },
        ];
        for (((role, input), event), change) in
            ["Baseline", "Current"].iter().zip(&self.inputs).zip(table.events).zip(totals)
        {
            let (samples, amount) = (event.total.samples, event.amount(event.total.period));
            writeln!(
                out,
                "{role:<8}  {}: {samples} samples of {}, {amount}{change}",
                style(input.name).bold(),
                event.name
            )?;
        }
        let share = |part: Part, absent: &str| match part.weight.samples {
            0 => style(absent).yellow().to_string(),
            _ => format!("{:.2}%", part.percent()),
        };
        let cells = |row: &Row| {
            let figures = [share(row.old, "new"), share(row.new, "gone"), change_cell(row.change)];
            figures.into_iter().chain(row.labels.iter().cloned()).collect()
        };
        let rows: Vec<Vec<String>> = self.shown(table).map(cells).collect();
        let keys = self.options.grouping.keys.iter().map(|key| key.heading());
        let headings =
            ["Baseline", "Current", "Change"].map(Heading::Number).into_iter().chain(keys).collect();
        let columns = Columns::measure(headings, &rows, width);
        writeln!(out)?;
        columns.write_headings(out)?;
        rows.iter().try_for_each(|row| columns.write_row(out, row))?;
        writeln!(out)
    }

    pub(crate) fn to_json(&self) -> Value {
        let [old, new] = self.inputs.map(|input| {
            json!({
                "profile": input.name,
                "samples": input.events.iter().map(|event| event.total.samples).sum::<u64>(),
                "unresolved": gaps(input.recording, input.events),
                "warnings": input.recording.warnings,
            })
        });
        let events = self.tables.iter().map(|table| {
            let [old, new] = table.events;
            let change = table.has_one_unit().then_some(table.total.points);
            json!({ "name": new.name, "old": old.total, "new": new.total, "change": change })
        });
        let rows =
            self.tables.iter().flat_map(|table| self.shown(table).map(|row| self.json_row(table, row)));
        json!({
            "old": old,
            "new": new,
            "events": events.collect::<Value>(),
            "rows": rows.collect::<Value>(),
            "regressions": self.regressions().len(),
        })
    }

    fn json_row(&self, table: &Table, row: &Row) -> Value {
        let part = |part: Part| json!({ "samples": part.weight.samples, "period": part.weight.period, "percent": part.percent() });
        let mut fields = json!({
            "event": table.events[1].name,
            "old": part(row.old),
            "new": part(row.new),
            "status": row.status(),
            "change": row.change.points,
            "noise": row.change.noise,
            "significant": !row.change.is_noise(),
            "regression": self.is_regression(row.change),
        });
        for (key, label) in self.options.grouping.keys.iter().zip(&row.labels) {
            fields[key.field()] = label.as_str().into();
        }
        fields
    }
}
