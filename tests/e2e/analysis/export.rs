//! `export`.

use super::made_up::MadeUp;
use super::{counts, hot_line, samples_by, with_work};
use crate::support::{Run, Sandbox, build_id};

#[test]
fn folds_stacks() {
    let sandbox = Sandbox::new();
    sandbox.make_up("perf.data", "app", &[(3, "main;read"), (2, "main")]);
    assert_eq!(sandbox.folded(""), counts([("app;main", 2), ("app;main;read", 3)]));
    assert_eq!(sandbox.folded("--weight period -S read"), counts([("app;main;read", 3_000_000)]));
    sandbox.analyse("export --format folded -o stacks.txt");
    assert_eq!(sandbox.read("stacks.txt"), b"app;main 2\napp;main;read 3\n");
}

#[test]
fn a_failed_export_costs_no_file() {
    let sandbox = Sandbox::new();
    sandbox.make_up("perf.data", "app", &[(3, "main")]);
    sandbox.write("kept.svg", "kept");
    sandbox
        .buildidfs(&["export", "-f", "flamegraph", "-o", "kept.svg", "-S", "absent"])
        .exits(1)
        .says("no samples");
    sandbox.buildidfs(&["export", "-f", "folded", "-o", "./perf.data"]).exits(2).says("the profile itself");
    sandbox
        .buildidfs(&["export", "-f", "folded", "-o", "absent/file"])
        .exits(1)
        .says("cannot write absent/file");
    sandbox.buildidfs(&["export", "-f", "folded", "-o", "/dev/full"]).exits(1).says("No space left");
    assert_eq!(sandbox.read("kept.svg"), b"kept");
    assert_eq!(sandbox.folded(""), counts([("app;main", 3)]));
}

#[test]
fn hostile_names_stay_text() {
    require!("xmllint");
    let sandbox = Sandbox::new();
    sandbox.library_of("app", &["main"]);
    let mut profile = MadeUp::new(&sandbox, "<i>&.data", "x86_64");
    profile.map("app").name(b"<b>;\x1b[1m\n\xff\xef\xbf\xbf").stack(3, "main");
    profile.finish();
    sandbox.analyse("report -i <i>&.data").prints(r"<b>;\x1b[1m\x0a\xff");
    assert_eq!(sandbox.folded("-i <i>&.data"), counts([("<b>:\\x1b[1m\\x0a\\xff\u{ffff};main", 3)]));
    let svg = sandbox.analyse("export -i <i>&.data --format flamegraph").omits("<b>").omits("<i>");
    let svg = svg.prints("<title>main (3 samples, 100.00%)</title>").bytes;
    sandbox.command("xmllint").args(["--noout", "--nonet", "-"]).input(svg).ok();
}

#[test]
fn pprof_reads_counts_lines_and_build_ids() {
    require!("perf-events", "go");
    let sandbox = with_work(&[]);
    let id = build_id(sandbox.path("work"));
    sandbox.sample("-g ./work 200");
    sandbox.sh("rm work; buildidfs export --format pprof -o profile.pb.gz").ok();
    let pprof = |arguments| sandbox.sh(&format!("go tool pprof {arguments} profile.pb.gz")).ok();
    pprof("-raw")
        .prints(&format!("/work {id} [FN][FL][LN][IN]"))
        .prints(&format!("work.c:{}", hot_line()))
        .prints("comm:[work]");
    let top = pprof("-top -noinlines -sample_index=samples -nodefraction=0").prints("File: work");
    let report = sandbox.report_json("");
    let flat = top
        .stdout
        .lines()
        .find(|line| line.ends_with(" mix"))
        .and_then(|line| line.split_whitespace().next());
    assert_eq!(flat, Some(samples_by(&report, &["symbol"])["mix"].to_string().as_str()));
    top.prints(&format!("of {} total", report["samples"]));
    pprof("-top").prints("Type: cpu-clock").prints("stir (inline)");
}

#[test]
fn the_portable_form_reports_the_same() {
    require!("perf", "perf-events");
    let sandbox = with_work(&[]);
    sandbox.sample("-z ./work 100");
    sandbox.analyse("export --format perf -o portable.data");
    let [original, portable] = ["-i perf.data", "-i portable.data"].map(|input| sandbox.report_json(input));
    assert_eq!(
        samples_by(&portable, &["dso", "path", "symbol"]),
        samples_by(&original, &["dso", "path", "symbol"])
    );
    assert_eq!(
        sandbox.sh("perf script -i portable.data -F tid").ok().stdout.lines().count(),
        original["samples"]
    );
    sandbox.buildidfs(&["export", "--format", "perf", "--comms", "work"]).exits(2);
}
