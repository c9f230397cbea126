//! The main job: record two builds, lose both, and read them with stock tools.

use crate::support::{BUILDIDFS, Run, Sandbox, build_id, versions};

#[test]
fn two_lost_builds_are_compared_annotated_and_debugged() {
    require!("perf-events", "fuse", "cc", "strip");
    let sandbox = Sandbox::new();
    let mut ids = Vec::new();
    for (profile, hot) in [("old.data", "hot_old"), ("new.data", "hot_new")] {
        ids.push(build_id(sandbox.spinner("app", hot, &[])));
        let recorded = sandbox.buildidfs(&["record", "-o", profile, "--", "./app", "60"]).ok();
        recorded.says(&format!(" samples to {profile} (")).says("0 records lost").says("captured, 0 missed");
    }
    sandbox.sh("strip -o stripped app && rm app").ok();

    sandbox.with_each_perf(|perf| {
        perf.quietly(&["report", "-i", "old.data", "--stdio", "--header"])
            .prints("hot_old")
            .prints("-- ./app 60");
        perf.quietly(&["diff", "old.data", "new.data"]).prints("hot_old").prints("hot_new");
        let objdump = perf.program.with_file_name("objdump");
        perf.run(&[
            "annotate",
            "--objdump",
            objdump.to_str().unwrap(),
            "-i",
            "old.data",
            "--stdio",
            "hot_old",
        ])
        .prints("<hot_old>:")
        .prints("the hot line");
        perf.quietly(&["buildid-list", "-i", "new.data"]).prints(&format!(
            "{} {}",
            ids[1],
            sandbox.path("app").display()
        ));
    });
    let mount = sandbox.mount("m", &[]);
    for objdump in versions("objdump") {
        sandbox
            .command(objdump)
            .arg("-dS")
            .arg(mount.by_id(&ids[0], "/elf"))
            .ok()
            .prints("<hot_old>:")
            .prints("the hot line");
    }
    for gdb in versions("gdb") {
        let args =
            ["-nx", "-batch", "-iex", "set debug-file-directory m", "-ex", "info line hot_new", "stripped"];
        sandbox.command(gdb).args(args).ok().prints("spin.c");
    }
}

#[test]
fn a_large_real_program_is_resolved_after_it_is_gone() {
    require!("perf-events", "fuse");
    let sandbox = Sandbox::new();
    sandbox.command("cp").args([BUILDIDFS, "large"]).ok();
    sandbox.record_script(
        &["-F", "10000"],
        "for turn in {1..8}; do ./large record --help; done >/dev/null; rm large",
    );
    sandbox.with_each_perf(|perf| {
        let script = perf.quietly(&["script", "--no-demangle", "-F", "comm,ip,sym,dso"]);
        let mut samples = super::truth::parse_samples(&script.stdout);
        samples.retain(|sample| sample.object.ends_with("/large"));
        assert!(samples.iter().any(|sample| sample.symbol.contains("clap_builder")), "{script}");
    });
}

#[test]
fn the_systems_debug_files_and_the_sources_come_along() {
    require!("perf-events", "fuse", "cc");
    let sandbox = Sandbox::new();
    sandbox.configure(&format!("debug-dirs = [{:?}]", sandbox.path("debug")));
    sandbox.sh("mkdir src && cp $FIXTURES/record/{actor.c,hot.h} src && cc -g -O1 -DHOT=hot_a $PWD/src/actor.c -o app").ok();
    let id = build_id(sandbox.path("app"));
    let (dir, rest) = (format!("debug/.build-id/{}", &id[..2]), &id[2..]);
    sandbox
        .sh(&format!("mkdir -p {dir} && objcopy --only-keep-debug app {dir}/{rest}.debug && strip app"))
        .ok();
    sandbox.record_script(&[], "./app spin 40");
    sandbox.sh("rm -r app debug && cc -g -O1 -DHOT=hot_b $PWD/src/actor.c -o app").ok();
    sandbox.assert_right(&["hot_a"]);

    let (id, source) = (build_id(sandbox.path("app")), sandbox.read("src/hot.h"));
    sandbox.record_script(&["--source-root", "src"], "./app spin 1");
    sandbox.sh("rm -r app src").ok();
    let kept = sandbox.mount("m", &[]);
    assert_eq!(sandbox.read(kept.path(format!(".src/{id}{}", sandbox.path("src/hot.h").display()))), source);
}

#[test]
fn the_manuals_commands_work() {
    require!("perf-events", "fuse", "cc", "perf");
    let sandbox = Sandbox::new();
    sandbox.spinner("app", "hot_function", &[]);
    sandbox.guide("docs/record.md", &[]).ok().prints("hot_function");
}
