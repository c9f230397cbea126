//! `inject -b` gives a stock recording its ids, and keeps its binaries.

use std::io::Write;

use super::{RECORD, count_samples, hot_in, hot_symbols};
use crate::support::{Run, Sandbox, build_id, versions, wait_until};

#[test]
fn a_live_stream_passes_through_to_perf() {
    require!("perf-events", "cc");
    let sandbox = Sandbox::new();
    let id = build_id(sandbox.spinner("app", "hot_one", &["-static"]));
    for perf in versions("perf") {
        let perf = perf.display();
        let pipeline = format!(
            "{perf} {RECORD} -o - ./app | tee in.data | buildidfs inject -b | tee out.data | {perf} script -F comm,ip,sym -i -"
        );
        assert_eq!(hot_in(&sandbox.sh(&pipeline).ok().stdout), ["hot_one"]);
        assert_eq!(count_samples(&sandbox.path("out.data")), count_samples(&sandbox.path("in.data")));
        sandbox.sh(&format!("{perf} buildid-list -i - <out.data")).ok().prints(&id);
    }
    assert_eq!(sandbox.buildidfs(&["buildid-list", "--missing", "-i", "out.data"]).ok().stdout, "");
}

/// The first program is replaced only once its id has come out of the filter.
#[test]
fn two_builds_at_one_path_are_each_captured_as_they_pass() {
    require!("perf-events", "cc", "perf", "fuse");
    let sandbox = Sandbox::new();
    sandbox.spinner("later", "hot_later", &["-static", "-DPAD=64"]);
    let first = build_id(sandbox.spinner("app", "hot_one", &["-static"]));
    sandbox.write(
        "work",
        format!(
            "./app; until [ -e store/facts/{}/{first} ]; do ./app 20; done; cp later app; ./app",
            &first[..2]
        ),
    );
    sandbox
        .sh(&format!("perf {RECORD} -m 8 -o - sh work | buildidfs inject -b -o out.data; rm app later"))
        .ok();
    let list = sandbox.buildidfs(&["buildid-list", "-i", "out.data"]).ok();
    assert_eq!(
        list.stdout.lines().filter(|line| line.ends_with("/app") && !line.starts_with(' ')).count(),
        2,
        "{list}"
    );
    let _mount = sandbox.mount("m", &[]);
    for perf in versions("perf") {
        assert_eq!(hot_symbols(&sandbox, perf, "m", "out.data"), ["hot_later", "hot_one"]);
    }
}

#[test]
fn from_file_to_file_a_changed_program_is_named_and_hidden() {
    require!("perf-events", "cc", "perf", "fuse");
    let sandbox = Sandbox::new();
    sandbox.spinner("app", "hot_one", &["-static"]);
    sandbox.spinner("bare", "hot_bare", &["-static", "-Wl,--build-id=none"]);
    sandbox.sh(&format!("perf {RECORD} -z -o perf.data sh -c './app; ./bare'")).ok();
    sandbox.spinner("app", "hot_later", &["-static"]);
    sandbox
        .sh("buildidfs inject -b -i perf.data -o perf.data; rm bare")
        .ok()
        .says("/app")
        .says("has changed");
    let _mount = sandbox.mount("m", &[]);
    assert_eq!(hot_symbols(&sandbox, "perf", "m", "perf.data"), ["hot_bare"]);
}

#[test]
fn ctrl_c_is_left_to_the_recorder() {
    require!("perf-events", "cc", "perf");
    let sandbox = Sandbox::new();
    let id = build_id(sandbox.spinner("app", "hot_one", &["-static"]));
    let stream = sandbox.sh(&format!("perf {RECORD} -o - ./app | tee in.data")).ok().bytes;
    let (input, mut pipe) = std::io::pipe().unwrap();
    let filter = sandbox.buildidfs(&["inject", "-b", "-o", "out.data"]).stdin(input).start();
    let (most, rest) = stream.split_at(stream.len() - 1000);
    pipe.write_all(most).unwrap();
    wait_until("it catches SIGINT", || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", filter.pid())).unwrap();
        let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
        u64::from_str_radix(caught.trim(), 16).unwrap() & 2 != 0
    });
    filter.signal(rustix::process::Signal::INT);
    pipe.write_all(rest).map(|()| drop(pipe)).unwrap();
    filter.finish().exited(0);
    sandbox.serves(&[&id], "app");
    assert_eq!(count_samples(&sandbox.path("out.data")), count_samples(&sandbox.path("in.data")));
}

#[test]
fn a_reader_that_leaves_ends_it_quietly() {
    require!("perf-events", "cc", "perf");
    let sandbox = Sandbox::new();
    sandbox.spinner("app", "hot_one", &["-static"]);
    let script =
        format!("perf {RECORD} -N --call-graph dwarf ./app; buildidfs inject -b -i perf.data | head -c 8");
    let run = sandbox.sh(&script).ok();
    assert_eq!((run.stdout.as_str(), run.stderr.as_str()), ("PERFILE2", ""));
}
