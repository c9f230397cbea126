//! Tables whose columns shrink to fit a terminal.

use std::io::{self, Write};

use console::{Style, measure_text_width, truncate_str};

/// No text column shrinks below this, however narrow the terminal.
const NARROWEST: usize = 10;
const GAP: &str = "  ";

/// The colour of a share: red from 5%, green from 0.5%, as in perf.
pub(crate) fn heat(percent: f64) -> Style {
    match percent {
        5.0.. => Style::new().red(),
        0.5.. => Style::new().green(),
        _ => Style::new(),
    }
}

pub(crate) fn share(percent: f64) -> String {
    heat(percent).apply_to(format!("{percent:.2}%")).to_string()
}

/// Cuts `text` to `width` columns, if there is a limit.
pub(crate) fn fit(text: &str, width: Option<usize>) -> std::borrow::Cow<'_, str> {
    width.map_or(text.into(), |width| truncate_str(text, width, "…"))
}

#[derive(Clone, Copy)]
pub(crate) enum Heading {
    /// Aligned right, and never cut.
    Number(&'static str),
    Text(&'static str),
}

impl Heading {
    fn title(self) -> &'static str {
        let (Self::Number(title) | Self::Text(title)) = self;
        title
    }
}

pub(crate) struct Columns {
    headings: Vec<Heading>,
    widths: Vec<usize>,
}

impl Columns {
    /// Makes each column as wide as its cells, then narrows the widest text until all fit in `limit`.
    pub(crate) fn measure(headings: Vec<Heading>, rows: &[Vec<String>], limit: Option<usize>) -> Self {
        let width = |(column, heading): (usize, &Heading)| {
            rows.iter().map(|row| measure_text_width(&row[column])).fold(heading.title().len(), usize::max)
        };
        let mut widths: Vec<usize> = headings.iter().enumerate().map(width).collect();
        if let Some(limit) = limit {
            let room = limit.saturating_sub(GAP.len() * (widths.len() - 1));
            while widths.iter().sum::<usize>() > room {
                // The last column names the row, so it keeps three times what the others keep.
                let claim = |&column: &usize| widths[column] * if column + 1 == widths.len() { 1 } else { 3 };
                let shrinks = |&column: &usize| {
                    matches!(headings[column], Heading::Text(_)) && widths[column] > NARROWEST
                };
                let Some(widest) = (0..widths.len()).filter(shrinks).max_by_key(claim) else { break };
                widths[widest] -= 1;
            }
        }
        Self { headings, widths }
    }

    pub(crate) fn write_headings(&self, out: &mut dyn Write) -> io::Result<()> {
        let titles: Vec<_> =
            self.headings.iter().map(|heading| console::style(heading.title()).bold().to_string()).collect();
        self.write_row(out, &titles)
    }

    pub(crate) fn write_row(&self, out: &mut dyn Write, cells: &[String]) -> io::Result<()> {
        let mut line = String::new();
        for ((cell, heading), &width) in cells.iter().zip(&self.headings).zip(&self.widths) {
            let padding = " ".repeat(width.saturating_sub(measure_text_width(cell)));
            match heading {
                Heading::Number(_) => line.extend([&padding, cell, GAP]),
                Heading::Text(_) => line.extend([&fit(cell, Some(width)), padding.as_str(), GAP]),
            }
        }
        writeln!(out, "{}", line.trim_end())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(limit: Option<usize>) -> String {
        let rows = [["12.50%", "a-rather-long-library.so", "名前::with::a::long::path::to::it"]
            .map(String::from)
            .into()];
        let headings = vec![Heading::Number("Overhead"), Heading::Text("Object"), Heading::Text("Symbol")];
        let mut out = Vec::new();
        Columns::measure(headings, &rows, limit).write_row(&mut out, &rows[0]).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn text_is_cut_only_to_fit_a_limit() {
        assert_eq!(row(None), "  12.50%  a-rather-long-library.so  名前::with::a::long::path::to::it\n");
        assert_eq!(row(Some(50)), "  12.50%  a-rather-…  名前::with::a::long::path::…\n");
    }
}
