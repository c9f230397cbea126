//! Timing, and the table of results.

use std::cell::RefCell;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use crate::support::Run;

/// What a figure counts.
#[derive(Clone, Copy)]
pub(crate) enum Unit {
    Seconds,
    Bytes,
    PerSecond,
    Count,
}

/// What our figure has to be.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    /// At most this many times the peer's.
    AtMost(f64),
    /// At least this many times the peer's.
    AtLeast(f64),
    /// The row only informs.
    None,
}

pub(crate) struct Bench {
    words: Vec<String>,
    rounds: usize,
    rows: RefCell<Vec<String>>,
}

/// The seconds that `work` takes.
pub(crate) fn time<T>(work: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// The seconds that a command takes to succeed.
pub(crate) fn time_command(command: &mut Command) -> f64 {
    let start = Instant::now();
    let running = command.start();
    running.ends_within(std::time::Duration::from_secs(1800));
    let seconds = start.elapsed().as_secs_f64();
    running.finish().exited(0);
    seconds
}

/// The seconds and the peak resident bytes that a command takes to succeed: according to GNU time, and
/// with those of the addr2line processes that perf keeps running beside it.
pub(crate) fn time_and_memory(command: &Command) -> (f64, f64) {
    let report = tempfile::NamedTempFile::new().unwrap();
    let mut timed = Command::new("/usr/bin/time");
    timed.args(["-f", "%M", "-o"]).arg(report.path()).arg(command.get_program()).args(command.get_args());
    timed.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    timed.current_dir(command.get_current_dir().unwrap_or(".".as_ref())).stdin(std::process::Stdio::null());
    let (seconds, helpers) = std::thread::scope(|scope| {
        let (run, mut peak) = (scope.spawn(|| time_command(&mut timed)), 0.0);
        while !run.is_finished() {
            peak = addr2line_kib(&std::process::id().to_string()).max(peak);
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        (run.join().unwrap(), peak)
    });
    (seconds, (std::fs::read_to_string(report).unwrap().trim().parse::<f64>().unwrap() + helpers) * 1024.0)
}

/// The sum of the peak resident KiB of the addr2line processes among `pid` and its descendants.
fn addr2line_kib(pid: &str) -> f64 {
    let read = |path: PathBuf| std::fs::read_to_string(path).unwrap_or_default();
    let status = read(format!("/proc/{pid}/status").into());
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
    let own = field("VmHWM:").filter(|_| field("Name:") == Some("addr2line"));
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let children: String = threads.map(|thread| read(thread.path().join("children"))).collect();
    own.map_or(0.0, |kib| kib.parse().unwrap()) + children.split_whitespace().map(addr2line_kib).sum::<f64>()
}

pub(crate) fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    (figures[(figures.len() - 1) / 2] + figures[figures.len() / 2]) / 2.0
}

impl Unit {
    fn show(self, figure: f64) -> String {
        match self {
            Self::Seconds if figure < 0.001 => format!("{:.1} µs", figure * 1e6),
            Self::Seconds if figure < 1.0 => format!("{:.1} ms", figure * 1e3),
            Self::Seconds => format!("{figure:.2} s"),
            Self::Bytes if figure < 1e6 => format!("{:.1} kB", figure / 1e3),
            Self::Bytes => format!("{:.1} MB", figure / 1e6),
            Self::PerSecond => format!("{figure:.0}/s"),
            Self::Count => format!("{figure:.0}"),
        }
    }
}

impl Bench {
    /// `BENCH_ROUNDS` sets how often each contender runs; the default is 5.
    pub(crate) fn from_args() -> Self {
        let words = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
        let rounds = std::env::var("BENCH_ROUNDS")
            .map_or(5, |rounds| rounds.parse().expect("BENCH_ROUNDS is a number"));
        Self { words, rounds, rows: RefCell::default() }
    }

    /// Runs one case, set-up and all, if it was asked for. Its name is one word, such as `record-true`.
    pub(crate) fn case(&self, name: &str, case: impl FnOnce(&Self)) {
        if self.words.is_empty() || self.words.iter().any(|word| name.contains(word)) {
            eprintln!("== {name}");
            eprintln!("   took {:.0} s", time(|| case(self)));
        }
    }

    pub(crate) fn rounds(&self) -> usize {
        self.rounds
    }

    /// Runs the contenders in turn, round after round, and gives the median of what each returns.
    pub(crate) fn medians<const N: usize>(&self, contenders: [&mut dyn FnMut() -> f64; N]) -> [f64; N] {
        self.medians_of(self.rounds, contenders)
    }

    /// As [`Bench::medians`], for work that is short enough for more rounds, or long enough for fewer.
    pub(crate) fn medians_of<const N: usize>(
        &self,
        rounds: usize,
        mut contenders: [&mut dyn FnMut() -> f64; N],
    ) -> [f64; N] {
        let mut figures = [(); N].map(|()| Vec::new());
        for _ in 0..rounds.max(1) {
            figures
                .iter_mut()
                .zip(&mut contenders)
                .for_each(|(figures, contender)| figures.push(contender()));
        }
        figures.map(median)
    }

    /// Adds a row: our figure beside a peer's, or beside a fixed limit that stands in for one.
    pub(crate) fn report(
        &self,
        work: &str,
        unit: Unit,
        ours: f64,
        (peer, theirs): (&str, f64),
        target: Target,
    ) {
        let ratio = if ours == theirs { 1.0 } else { ours / theirs };
        let verdict = |met: bool| if met { "met" } else { "**missed**" };
        let target = match target {
            Target::AtMost(limit) => format!("≤ {}: {}", short(limit), verdict(ratio <= limit)),
            Target::AtLeast(limit) => format!("≥ {}: {}", short(limit), verdict(ratio >= limit)),
            Target::None => String::new(),
        };
        let row = format!(
            "| {work} | {} | {peer}: {} | {} | {target} |",
            unit.show(ours),
            unit.show(theirs),
            short(ratio)
        );
        eprintln!("{row}");
        self.rows.borrow_mut().push(row);
    }

    /// Prints the table, as Markdown.
    pub(crate) fn finish(self) {
        println!("| work | buildidfs | peer | ratio | target |\n|---|---|---|---|---|");
        self.rows.into_inner().iter().for_each(|row| println!("{row}"));
    }
}

fn short(ratio: f64) -> String {
    if ratio > 0.0 && ratio < 0.1 { format!("1/{:.0}", 1.0 / ratio) } else { format!("{ratio:.2}") }
}
