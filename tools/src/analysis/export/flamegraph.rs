//! Flame graphs as interactive SVG.

use std::collections::BTreeMap;
use std::io::{self, Write};

use inferno::flamegraph::color::{BackgroundColor, MultiPalette, Palette};
use inferno::flamegraph::{Options, TextTruncateDirection, from_lines};

use super::folded::{Folded, Measure, plain_name};
use crate::analysis::diff::{Diff, DiffOptions};
use crate::analysis::filter::Filter;
use crate::analysis::model::{Event, Recording};

/// Draws one event, with the kernel in orange, inlined functions in aqua and JIT code in green.
pub(crate) fn write(
    out: &mut dyn Write,
    title: &str,
    recording: &Recording,
    event: &Event,
    filter: &Filter,
    measure: Measure,
) -> io::Result<()> {
    let Folded(stacks) = Folded::new(recording, event, filter, true, |id| {
        let function = &recording.functions[id];
        let object = &recording.objects[function.object];
        let colour = match object.level {
            _ if function.is_inlined() => "_[i]",
            _ if object.is_jit => "_[j]",
            'k' | 'g' => "_[k]",
            _ => "",
        };
        plain_name(recording, id) + colour
    });
    let mut options = titled(title, format!("{} samples of {}", event.total.samples, event.name));
    options.colors = Palette::Multi(MultiPalette::Java);
    if measure == Measure::Period {
        options.count_name = if event.is_clock { "ns" } else { "events" }.into();
    }
    draw(out, options, stacks.into_iter().map(|(stack, weight)| format!("{stack} {}", measure.of(weight))))
}

/// Draws the new profile, red where a function's own cost grew and blue where it shrank.
/// Unless amounts are compared, the old profile is first scaled to the same total.
pub(crate) fn write_differential(
    out: &mut dyn Write,
    title: &str,
    diff: &Diff,
    options: &DiffOptions,
) -> io::Result<()> {
    let (filter, absolute) = (&options.grouping.filter, options.absolute);
    let sides = diff.first_event();
    let [old_total, new_total] = sides.map(|(_, event)| event.total);
    let mut stacks = BTreeMap::<String, [f64; 2]>::new();
    for (index, (side, event)) in sides.into_iter().enumerate() {
        // Both sides are put in terms of the new profile's samples.
        let whole = if absolute || index == 1 { new_total } else { old_total };
        let Folded(folded) =
            Folded::new(side.recording, event, filter, false, |function| side.frame_name(function));
        for (stack, weight) in folded {
            stacks.entry(stack).or_default()[index] =
                weight.percent_of(whole) / 100.0 * new_total.samples as f64;
        }
    }
    let options =
        titled(title, format!("{}: red grew, blue shrank; widths are the new profile's", sides[1].1.name));
    draw(out, options, stacks.into_iter().map(|(stack, [old, new])| format!("{stack} {old:.0} {new:.0}")))
}

fn titled(title: &str, subtitle: String) -> Options<'static> {
    let mut options = Options::default();
    options.title = title.into();
    options.subtitle = Some(subtitle);
    options.deterministic = true;
    options.bgcolors = Some(BackgroundColor::Grey);
    options.text_truncate_direction = TextTruncateDirection::Right;
    options
}

fn draw(out: &mut dyn Write, mut options: Options, lines: impl Iterator<Item = String>) -> io::Result<()> {
    let lines: Vec<String> = lines.collect();
    from_lines(&mut options, lines.iter().map(String::as_str), out)
}
