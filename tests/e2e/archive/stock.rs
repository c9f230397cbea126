//! Recordings and archives that stock perf made.

use std::path::Path;

use super::{RECORD, hot_after_tar, hot_symbols, listed};
use crate::support::{Run, Sandbox, build_id, versions};

/// A program that needs no library: other tests' perf would link those into a cache, which counts as a change.
fn program(sandbox: &Sandbox, name: &str, hot: &str, flags: &[&str]) -> String {
    build_id(sandbox.spinner(name, hot, &[&["-static"], flags].concat()))
}

fn record(sandbox: &Sandbox, perf: &Path, rest: &str) {
    sandbox.sh(&format!("{} {RECORD} {rest}", perf.display())).ok();
}

#[test]
fn every_form_is_archived_with_its_program() {
    require!("perf-events", "cc", "tar");
    let sandbox = Sandbox::new();
    let id = program(&sandbox, "app", "hot_one", &[]);
    let forms = [
        "-N ./app",
        "-z ./app",
        "--buildid-mmap ./app",
        "--no-buildid-mmap -o - ./app >perf.data",
        "-N --threads ./app",
    ];
    for (perf, form) in versions("perf").iter().flat_map(|perf| forms.map(|form| (perf, form))) {
        sandbox.sh("rm -rf store perf.data*").ok();
        record(&sandbox, perf, form);
        let archived = sandbox.buildidfs(&["archive", "-o", "a.tar"]).ok();
        sandbox.buildidfs(&["restore", "--list", "a.tar"]).ok().prints(&format!("{id} executable"));
        if form.starts_with("--no-buildid-mmap") {
            archived.says("/app is taken on evidence: inode");
        }
    }
}

#[test]
fn a_profile_without_ids_is_exported_with_them_elsewhere() {
    require!("perf-events", "cc", "perf", "fuse");
    let sender = Sandbox::new();
    program(&sender, "app", "hot_one", &[]);
    sender.spinner("bare", "hot_bare", &["-static", "-Wl,--build-id=none"]);
    record(&sender, "perf".as_ref(), "-o - sh -c './app; ./bare' >perf.data");
    sender.buildidfs(&["add", "perf.data"]).finish().says("unchanged since before it was mapped");
    sender.spinner("app", "hot_later", &["-static", "-DPAD=64"]);
    sender.buildidfs(&["archive", "-o", "a.tar"]).finish();

    let receiver = Sandbox::new();
    receiver.buildidfs(&["restore", sender.path("a.tar").to_str().unwrap()]).finish();
    receiver.buildidfs(&["export", "--format", "perf", "-o", "portable.data"]).ok();
    let _mount = receiver.mount("m", &[]);
    for perf in versions("perf") {
        assert_eq!(hot_symbols(&receiver, perf, "m", "portable.data"), ["hot_bare", "hot_one"]);
    }
}

#[test]
fn a_deleted_program_comes_from_perfs_cache() {
    require!("perf-events", "cc", "tar");
    for perf in versions("perf") {
        let sandbox = Sandbox::new();
        program(&sandbox, "app", "hot_one", &[]);
        record(&sandbox, &perf, "./app");
        program(&sandbox, "app", "hot_later", &["-DPAD=64"]);
        sandbox.buildidfs(&["archive", "-o", "a.tar"]).ok();
        assert_eq!(hot_after_tar(perf, &sandbox.path("a.tar"), "perf.data"), ["hot_one"]);
    }
}

#[test]
fn a_later_build_is_never_taken_for_the_one_that_ran() {
    require!("perf-events", "cc", "perf");
    let cases = [
        ("-N ./app", "rm app; cp later app", "its build-id is"),
        ("./app", "cp later app", "neither in the store nor in perf's cache"),
        ("-o - ./app >perf.data", "rm app; cp later app", "has changed since it ran"),
        ("-o - ./app >perf.data", "cp -p later app", "has changed since it ran"),
        ("-o - ./app >perf.data", "rm app", "the file is gone"),
        ("-N sh -c './app; mv later app'", "true", "replaced during the recording"),
        ("-N sh -c './app; cp later app'", "true", "replaced during the recording"),
    ];
    let built = Sandbox::new();
    program(&built, "later", "hot_later", &["-DPAD=64"]);
    program(&built, "app", "hot_one", &[]);
    for (recording, change, why) in cases {
        let sandbox = Sandbox::new();
        sandbox.sh(&format!("cp -p {0}/app {0}/later .", built.root().display())).ok();
        record(&sandbox, "perf".as_ref(), recording);
        sandbox.sh(change).ok();
        sandbox.buildidfs(&["archive", "-o", "a.tar"]).exits(3).says("/app").says(why);
        let listed = listed(&sandbox, "a.tar");
        assert!(listed.contains("missing app") && !listed.contains("executable app"), "{change}: {listed:?}");

        sandbox.buildidfs(&["export", "--format", "perf", "-o", "portable.data"]).ok();
        assert_eq!(hot_symbols(&sandbox, "perf", "nothing", "portable.data"), [""; 0], "{change}");
    }
}

#[test]
fn an_id_that_two_programs_share_needs_other_proof() {
    require!("perf-events", "cc", "perf", "tar");
    let (sandbox, shared) = (Sandbox::new(), "-Wl,--build-id=0x00112233445566778899aabbccddeeff00112233");
    program(&sandbox, "first", "hot_first", &[shared]);
    program(&sandbox, "second", "hot_second", &[shared, "-DPAD=64"]);
    sandbox.sh(&format!("buildidfs {RECORD} -o ours.data -- sh -c './first 1; ./second 1'")).ok();
    record(&sandbox, "perf".as_ref(), "-N -o proven.data ./second");
    record(&sandbox, "perf".as_ref(), "-N -o doubtful.data ./second");

    sandbox.sh("cp -a store before; buildidfs archive proven.data -o a.tar; cp first second").ok();
    assert_eq!(hot_after_tar("perf", &sandbox.path("a.tar"), "proven.data"), ["hot_second"]);
    let doubtful = ["--store", "before", "archive", "doubtful.data", "-o", "b.tar"];
    sandbox.buildidfs(&doubtful).exits(3).says("several different files have its build-id");
    assert!(!listed(&sandbox, "b.tar").contains("executable second"));
}

#[test]
fn a_jit_map_travels_with_its_profile() {
    require!("perf-events", "perf", "node");
    let sandbox = Sandbox::new();
    let script = "const end = process.cpuUsage().user + 100000; let n = 0; \
        while (process.cpuUsage().user < end) for (let i = 0; i < 1e6; i++) n ^= i; console.log(process.pid)";
    let ran = sandbox.sh(&format!("perf {RECORD} -N node --perf-basic-prof -e '{script}'")).ok();
    let map = format!("perf-{}.map", ran.stdout.trim());
    sandbox
        .sh(&format!("trap 'mv /tmp/{map} map' EXIT; buildidfs archive --only /dev/null -o a.tar"))
        .finish();
    assert!(listed(&sandbox, "a.tar").contains(&format!("jit-map {map}")));

    let hash = buildidfs_store::Hash::of(&sandbox.read("map"));
    let lost = format!("rm store/objects/*/{hash}; buildidfs archive --only /dev/null -o a.tar");
    sandbox.sh(&lost).finish().says(&format!("{map} is left out"));

    let link = format!("trap 'rm /tmp/{map}' EXIT; ln -s $PWD/map /tmp/{map}");
    sandbox.sh(&format!("{link}; buildidfs --store other archive --only /dev/null -o b.tar")).finish();
    assert!(!listed(&sandbox, "b.tar").contains(&format!("jit-map {map}")));
}

#[test]
fn what_perf_archive_wrote_is_restored() {
    require!("perf-events", "cc", "perf", "fuse", "bzip2", "gzip");
    let sender = Sandbox::new();
    let id = program(&sender, "app", "hot_one", &[]);
    let (shard, rest) = id.split_at(2);
    record(&sender, "perf".as_ref(), "./app");
    let old_layout = format!(
        "mkdir -p old/bin/app old/.build-id/{shard}; cp app old/bin/app/{id}
        ln -s ../../bin/app/{id} old/.build-id/{shard}/{rest}; tar czf old.tgz -C old ."
    );
    // As a newer perf's `--all` wraps it.
    let all = "cp perf.data.tar.bz2 perf.symbols.tar.bz2; tar cjf all perf.data perf.symbols.tar.bz2";
    sender.sh(&format!("perf archive; {old_layout}; {all}; rm app")).ok();
    for name in ["perf.data.tar.bz2", "old.tgz", "all"] {
        let receiver = Sandbox::new();
        receiver.write("archive", sender.read(name));
        assert!(listed(&receiver, "archive").contains("executable app"), "{name}");
        let restored = receiver.buildidfs(&["restore", "archive"]).ok();
        assert_eq!(restored.stdout, if name == "all" { "perf.data\n" } else { "" });
        let _mount = receiver.mount("m", &[]);
        assert_eq!(
            hot_symbols(&receiver, "perf", "m", sender.path("perf.data").to_str().unwrap()),
            ["hot_one"]
        );
    }
}

#[test]
fn an_overwritten_entry_of_a_perf_archive_is_left_out() {
    require!("cc", "tar");
    let (sandbox, id) = (Sandbox::new(), "ab".repeat(20));
    sandbox.spinner(format!("cache/bin/app/{id}/elf"), "hot_later", &[]);
    sandbox.sh("tar cf a.tar -C cache bin; buildidfs restore a.tar").exits(3).says(&format!("not {id}"));
    assert_eq!(sandbox.sh("find store -path '*/facts/*' -type f").ok().stdout, "");
}
