//! The same files read by perf and by us.

use std::collections::BTreeSet;

use super::{Counts, assert_has_stack, entry, list, samples_by, text, total, with_work};
use crate::support::{Run, Sandbox, corpus};

/// The lines of `perf report` with these arguments, split into columns.
fn perf_rows(sandbox: &Sandbox, arguments: &str) -> Vec<Vec<String>> {
    let output =
        sandbox.sh(&format!("perf report --stdio -q -g none --no-inline -t $'\\t' {arguments}")).ok().stdout;
    let columns = |line: &str| line.split('\t').map(|column| column.trim().to_owned()).collect();
    output.lines().filter(|line| line.contains('\t')).map(columns).collect()
}

/// Requires perf's count for every function of `objects`. perf takes PLT stubs for one another, and for `_init`.
#[track_caller]
fn assert_counts_agree(sandbox: &Sandbox, objects: &[&str]) -> Counts {
    let is_compared = |name: &String, _: &mut u64| {
        let (object, symbol) = name.split_once(' ').unwrap();
        objects.contains(&object) && !symbol.starts_with("0x") && !symbol.contains("plt") && symbol != "_init"
    };
    let rows = perf_rows(sandbox, "-n --no-children -s dso,sym");
    let mut theirs =
        total(rows.iter().map(|row| (format!("{} {}", row[2], &row[3][4..]), row[1].parse().unwrap())));
    let report = sandbox.report_json("");
    assert_eq!(report["samples"], theirs.values().sum::<u64>());
    let mut ours = samples_by(&report, &["dso", "symbol"]);
    theirs.retain(is_compared);
    ours.retain(is_compared);
    assert_eq!(ours, theirs);
    ours
}

#[test]
fn counts_agree_in_c_libc_and_the_kernel() {
    require!("perf", "root");
    let sandbox = with_work(&[]);
    sandbox.configure("");
    sandbox.sample_with_perf("./work 400");
    let counts = assert_counts_agree(&sandbox, &["work", "libc.so.6", "[kernel.kallsyms]"]);
    for start in ["work mix", "libc.so.6 ", "[kernel.kallsyms] "] {
        assert!(counts.keys().any(|name| name.starts_with(start)), "no {start} in {counts:?}");
    }
}

#[test]
fn counts_agree_in_cpp() {
    require!("perf", "perf-events", "g++");
    let sandbox = Sandbox::new();
    sandbox.sh("g++ -O1 -o work $FIXTURES/analysis/work.cpp").ok();
    sandbox.sample_with_perf("./work");
    let counts = assert_counts_agree(&sandbox, &["work"]);
    assert!(counts["work shapes::Grid::step"] > 0 && counts["work shapes::sum<int>"] > 0);
}

#[test]
fn counts_agree_in_rust() {
    require!("perf", "perf-events", "rustc");
    let sandbox = Sandbox::new();
    sandbox.sh("rustc --edition 2024 -O -o work $FIXTURES/analysis/work.rs").ok();
    sandbox.sample_with_perf("./work");
    // perf 6.1 cannot demangle the standard library's names, so only the fixture's own are compared.
    let rows = perf_rows(&sandbox, "-n -s sym -d work");
    let ours = samples_by(&sandbox.report_json("-d work"), &["symbol"]);
    for name in ["<work::Grid as work::Shape>::area", "work::repeat"] {
        let rows = rows.iter().filter(|row| row.last().unwrap()[4..] == *name);
        assert_eq!(ours[name], rows.map(|row| row[1].parse::<u64>().unwrap()).sum::<u64>());
    }
}

#[test]
fn children_agree() {
    require!("perf", "perf-events");
    let sandbox = with_work(&[]);
    sandbox.sample_with_perf("-g ./work");
    let (theirs, ours) = (perf_rows(&sandbox, "--children -s sym"), sandbox.report_json("--children -s sym"));
    for name in ["main", "descend", "mix"] {
        let row = theirs.iter().find(|row| row[2] == format!("[.] {name}")).unwrap();
        let percent = entry(&ours, "rows", "symbol", name)["children"]["percent"].as_f64().unwrap();
        // A stray function pointer in a chain counts for that function in perf, and not here.
        let difference = percent - row[0].trim_end_matches('%').parse::<f64>().unwrap();
        assert!(difference.abs() < 1.0, "{name} has {percent}%, and in perf {}", row[0]);
    }
}

/// Requires that `percent` of the samples have the stack that `perf script` gives them, as far as
/// the fixture's own functions go. Returns our stacks.
#[track_caller]
fn assert_stacks_agree(sandbox: &Sandbox, inline: &str, percent: u64) -> Counts {
    let own = BTreeSet::from([
        "main",
        "descend",
        "mix",
        "stir",
        "compare",
        "shuffle_and_sort",
        "visit_kernel",
        "on_signal",
    ]);
    let keep = |frames: Vec<&str>| {
        frames.into_iter().filter(|name| own.contains(name)).collect::<Vec<_>>().join(";")
    };
    let script = sandbox.sh(&format!("perf script -F comm,ip,sym {inline}")).ok().stdout;
    let theirs = script.split_terminator("\n\n").map(|sample| {
        (keep(sample.lines().rev().filter_map(|line| line.split_whitespace().nth(1)).collect()), 1)
    });
    let ours =
        sandbox.folded(inline).into_iter().map(|(stack, count)| (keep(stack.split(';').collect()), count));
    let (ours, theirs) = (total(ours), total(theirs));
    let shared: u64 = ours.iter().map(|(stack, &count)| count.min(*theirs.get(stack).unwrap_or(&0))).sum();
    assert!(shared * 100 >= theirs.values().sum::<u64>() * percent, "ours: {ours:#?}\nperf's: {theirs:#?}");
    ours
}

#[test]
fn call_chains_agree() {
    require!("perf", "perf-events");
    let sandbox = with_work(&[]);
    sandbox.sample_with_perf("-g ./work");
    let ours = assert_stacks_agree(&sandbox, "--no-inline", 99);
    assert_has_stack(&ours, "main;descend;descend;descend;descend;mix");
}

#[test]
fn unwound_stacks_with_inlined_frames_agree() {
    require!("perf", "perf-events");
    let sandbox = with_work(&["-O2", "-fomit-frame-pointer"]);
    sandbox.sample_with_perf("--call-graph dwarf,16384 -m 16M ./work");
    // perf's own unwinder gives up on a few samples.
    let ours = assert_stacks_agree(&sandbox, "", 90);
    for stack in ["main;mix;stir", "main;shuffle_and_sort", "main;on_signal;mix;stir"] {
        assert_has_stack(&ours, stack);
    }
}

#[test]
fn each_event_of_a_group_read_gets_its_own_period() {
    require!("perf", "perf-events");
    let sandbox = with_work(&[]);
    sandbox.sh("perf record -q --no-bpf-event -e '{cpu-clock,task-clock}:S' ./work 100").ok();
    let script = sandbox.sh("perf script -F event,period").ok().stdout;
    let periods = script.lines().map(|line| line.trim().split_once(' ').unwrap());
    let theirs =
        total(periods.map(|(period, event)| {
            (event.trim().split(':').next().unwrap().into(), period.parse().unwrap())
        }));
    let report = sandbox.report_json("");
    let ours = list(&report, "events").map(|event| {
        (text(event, "name").split(':').next().unwrap().into(), event["period"].as_u64().unwrap())
    });
    assert_eq!(total(ours), theirs);
    sandbox.analyse("report").prints("samples of cpu-clock").prints("samples of task-clock");
    sandbox.analyse("report -e task-clock").omits("cpu-clock");
    sandbox.buildidfs(&["report", "-e", "cycles"]).exits(1).says("it has cpu-clock");
}

#[test]
fn other_peoples_recordings_give_their_totals_and_no_names_from_this_machine() {
    let Some(corpus) = corpus() else { return };
    let sandbox = Sandbox::new();
    for line in std::fs::read_to_string(corpus.join("EXPECTED.tsv")).unwrap().lines().skip(1) {
        let [file, samples, ..] = line.split('\t').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let report = sandbox
            .buildidfs(&["report", "--json", "--children", "-g", "-i"])
            .arg(corpus.join(file))
            .ok()
            .json();
        let samples: u64 = samples.parse().unwrap();
        assert_eq!(report["samples"], samples, "{file}");
        assert_eq!(samples_by(&report, &["dso"]).values().sum::<u64>(), samples, "{file}");
        assert_eq!(
            list(&report, "unresolved").map(|gap| gap["samples"].as_u64().unwrap()).sum::<u64>(),
            samples,
            "{file}"
        );
    }
}
