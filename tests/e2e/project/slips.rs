//! What people type by mistake or from habit gets what they meant, or says what to type.

use crate::support::{Run, Sandbox};

#[test]
fn a_command_given_a_remote_never_works_on_the_local_store_instead() {
    let s = Sandbox::new();
    let id = s.added("app");
    for command in ["gc --max-size 0 --grace 0", "verify --repair", "compact --all", &format!("rm {id}")] {
        s.sh(&format!("buildidfs {command} --remote team")).exits(2).says("--remote only says where to look");
    }
    assert_eq!(s.ids(), [id]);
}

#[test]
fn ls_lists_the_remote_that_it_is_given() {
    let (ours, theirs) = (Sandbox::new(), Sandbox::new());
    let (own, other) = (ours.added("own"), theirs.added("other"));
    ours.buildidfs(&["ls", "--remote"]).arg(theirs.store()).ok().prints(&own).prints(&other);
    ours.buildidfs(&["ls", &other[..9], "--remote"]).arg(theirs.store()).ok().prints("/other").omits(&own);
    ours.buildidfs(&["ls", "--remote", "absent"]).exits(1).says("no buildidfs store");
    assert_eq!(ours.ids(), [own]);
}

#[test]
fn a_mount_tells_a_terminal_of_a_remote_that_it_cannot_use() {
    require!("fuse", "script");
    let s = Sandbox::new();
    s.buildidfs(&["--store", "team", "ls"]).ok();
    s.on_terminal("buildidfs mount one --remote team").ok().omits("warning");
    s.on_terminal("buildidfs mount two --remote typo")
        .ok()
        .prints("mounted, but ")
        .prints("typo: there is no");
}

#[test]
fn what_only_perf_knows_is_sent_to_perf() {
    let s = Sandbox::new();
    s.buildidfs(&["script"]).exits(2).says("`buildidfs run -- perf script`");
    s.buildidfs(&["--store", "diff", "report", "--header"]).exits(2).says("`buildidfs run -- perf report`");
    s.buildidfs(&["record", "-z3", "-b", "true"])
        .exits(2)
        .says("`buildidfs run -- perf record`")
        .omits("-- -b");
    s.buildidfs(&["report", "old.data"]).exits(2).says("named with -i");
    s.buildidfs(&["gc", "--header"]).exits(2).omits("perf");
}

#[test]
fn record_takes_the_flags_that_scripts_give_perf() {
    require!("perf-events");
    Sandbox::new().sh("buildidfs record -N -T --no-bpf-event -g -F 99 true").ok().says(" KiB)");
}
