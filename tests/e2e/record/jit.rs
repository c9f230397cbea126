//! The maps of JIT compilers are kept with the manifest.

use std::fs;

use buildidfs_store::{Entry, Store};

use crate::support::{Run, Sandbox};

/// The process and the text of each map in the manifest.
fn maps(sandbox: &Sandbox) -> Vec<(u32, String)> {
    let store = Store::at(sandbox.store()).unwrap();
    let text =
        |object| String::from_utf8_lossy(&store.open_blob(&object).unwrap().map().unwrap()).into_owned();
    let entries = sandbox.recorded_manifest().entries.into_iter();
    entries
        .filter_map(
            |entry| if let Entry::JitMap { pid, object } = entry { Some((pid, text(object))) } else { None },
        )
        .collect()
}

#[test]
fn nodes_map_outlives_its_file() {
    require!("perf-events", "fuse", "node");
    let sandbox = Sandbox::new();
    let program = "function hotScript() { let sum = 0; for (let i = 0; i < 1e6; i++) sum += i % 7; return sum }
        const start = process.cpuUsage(); while (process.cpuUsage(start).user < 3e5) hotScript(); console.log(process.pid)";
    let recorded = sandbox.buildidfs(&["record", "node", "--perf-basic-prof", "-e", program]).ok();
    let pid: u32 = recorded.stdout.trim().parse().unwrap();
    let path = format!("/tmp/perf-{pid}.map");
    let original = fs::read_to_string(&path).unwrap();
    fs::remove_file(path).unwrap();
    assert!(original.contains("hotScript") && maps(&sandbox) == [(pid, original)]);
    for perf in crate::support::versions("perf") {
        sandbox.buildidfs(&["run", "--"]).arg(perf).args(["report", "--stdio"]).ok().prints("hotScript");
    }
}

#[test]
fn a_containers_map_is_kept_under_the_number_that_the_profile_has() {
    require!("root", "fuse", "cc", "unshare", "pivot_root");
    let sandbox = Sandbox::new();
    sandbox.actor("image/opt/app", "hot_a", &["-static"]);
    sandbox.record_script(&[], "contain /opt/app jit 60");
    let [(pid, map)] = &maps(&sandbox)[..] else { panic!("{:?}", maps(&sandbox)) };
    assert!(map.ends_with(" 100 generated\n"), "{map}");
    sandbox.with_each_perf(|perf| {
        let pids = perf.run(&["script", "--comms", "in_jit", "-F", "pid"]).stdout;
        assert_eq!(pids.split_whitespace().next(), Some(&*pid.to_string()));
    });
}

#[test]
fn a_map_that_is_not_the_processs_own_is_left_out() {
    require!("root", "cc", "unshare", "pivot_root");
    let sandbox = Sandbox::new();
    sandbox.actor("image/opt/app", "hot_a", &["-static"]);
    for (trap, reason) in [
        (
            "touch $map; chown 1234 $map; chmod 755 image/tmp",
            "belongs neither to the process's user nor to root",
        ),
        ("ln -s /opt/secret $map", "is a link"),
        ("mkfifo $map", "is not a readable, regular file"),
    ] {
        sandbox
            .sh(&format!("map=image/tmp/perf-1.map; rm -f $map; mkdir -p image/tmp; {trap}; touch -h $map"))
            .ok();
        sandbox.record_script(&[], "contain /opt/app jit 60").says(reason);
        assert_eq!(maps(&sandbox), []);
    }
}
