//! Whatever happens to a binary during or after its run, it is captured.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use buildidfs_store::Entry;

use crate::support::{Run, Sandbox};

fn with_two_builds() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.actor("app", "hot_a", &[]);
    sandbox.actor("next", "hot_b", &[]);
    sandbox
}

#[test]
fn a_plain_run_with_threads_and_children() {
    require!("perf-events", "fuse", "cc");
    let sandbox = with_two_builds();
    sandbox.record_script(&[], "./app sh './next spin 30' threads 3 spin 20");
    sandbox.sh("rm app next").ok();
    sandbox.assert_right(&["hot_a", "hot_b"]);
}

#[test]
fn deleted_before_the_recording_ends() {
    require!("perf-events", "fuse", "cc");
    let sandbox = with_two_builds();
    sandbox.record_script(&[], "./app spin 60; rm app; ./next sh 'rm next' spin 60");
    sandbox.assert_right(&["hot_a", "hot_b"]);
}

#[test]
fn replaced_by_rename_and_both_builds_run() {
    require!("perf-events", "fuse", "cc");
    let sandbox = with_two_builds();
    sandbox.record_script(&[], "./app spin 40 sh 'mv next app && ./app spin 40' spin 20");
    sandbox.assert_right(&["hot_a", "hot_b"]);
}

#[test]
fn overwritten_in_place_after_the_run() {
    require!("perf-events", "fuse", "cc");
    let sandbox = with_two_builds();
    sandbox.actor("last", "hot_c", &[]);
    sandbox.record_script(&[], "./app spin 60; cat next >app; ./app spin 60");
    sandbox.sh("cat last >app").ok();
    sandbox.assert_right(&["hot_a", "hot_b"]);
}

#[test]
fn in_a_mount_namespace_that_is_gone_while_the_host_has_another_file_there() {
    require!("root", "fuse", "cc", "unshare");
    let sandbox = Sandbox::new();
    // Not even the id tells them apart.
    sandbox.actor("bin/app", "hot_host", &["-Wl,--build-id=0x1122334455667788"]);
    sandbox.actor("inner", "hot_inner", &["-Wl,--build-id=0x1122334455667788"]);
    sandbox.record_script(
        &[],
        "unshare -m sh -c 'mount -t tmpfs none bin && mv inner bin/app && bin/app spin 60'",
    );
    sandbox.assert_right(&["hot_inner"]);
}

#[test]
fn on_an_overlay_with_and_without_an_id() {
    require!("root", "fuse", "cc", "unshare");
    let sandbox = Sandbox::new();
    sandbox.actor("lower/app", "hot_a", &[]);
    sandbox.plugin("lower/plugin.so", "hot_b", &["-Wl,--build-id=none"]);
    let overlay = "mkdir top merged && mount -t tmpfs none top && mkdir top/upper top/work
        mount -t overlay none -o lowerdir=lower,upperdir=top/upper,workdir=top/work merged
        merged/app spin 40 open merged/plugin.so call 40";
    sandbox.record_script(&[], &format!("unshare -m sh -ec '{overlay}'; rm -r lower"));
    sandbox.assert_right(&["hot_a", "hot_b"]);
}

#[test]
fn a_plugin_is_loaded_replaced_and_loaded_again() {
    require!("perf-events", "fuse", "cc");
    let sandbox = Sandbox::new();
    sandbox.actor("app", "hot_host", &[]);
    for (file, hot) in [("plugin.so", "hot_a"), ("renamed", "hot_b"), ("copied", "hot_c")] {
        sandbox.plugin(file, hot, &[]);
    }
    let load = "open ./plugin.so call 60 close -";
    let steps = format!("{load} sh 'mv renamed plugin.so' {load} sh 'cat copied >plugin.so' {load}");
    sandbox.record_script(&[], &format!("./app {steps}; rm plugin.so copied"));
    sandbox.assert_right(&["hot_a", "hot_b", "hot_c"]);
}

#[test]
fn run_from_a_memfd() {
    require!("perf-events", "fuse", "cc");
    let sandbox = with_two_builds();
    sandbox.actor("bare", "hot_c", &["-Wl,--build-id=none"]);
    sandbox.record_script(&[], "./app memfd next spin 60 memfd bare spin 60; rm next bare");
    sandbox.assert_right(&["hot_b", "hot_c"]);
}

const SPLIT: &str =
    r#"split() { objcopy --only-keep-debug "$1" "$2"; strip "$1"; objcopy --add-gnu-debuglink="$2" "$1"; }"#;

#[test]
fn a_debug_file_beside_it_is_found_by_its_debuglink() {
    require!("perf-events", "fuse", "cc", "objcopy");
    let sandbox = Sandbox::new();
    sandbox.actor("bin/app", "hot_a", &[]);
    sandbox.actor("bin/bare", "hot_b", &["-Wl,--build-id=none"]);
    sandbox
        .sh(&format!(
            "{SPLIT}; mkdir bin/.debug; split bin/app bin/app.dbg; split bin/bare bin/.debug/bare.dbg"
        ))
        .ok();
    sandbox.record_script(&[], "bin/app spin 40; bin/bare spin 40");
    sandbox.sh("rm -r bin").ok();
    sandbox.assert_right(&["hot_a", "hot_b"]);
}

#[test]
fn a_debug_file_inside_a_container_is_found_by_its_debuglink() {
    require!("root", "fuse", "cc", "objcopy", "unshare", "pivot_root");
    let sandbox = Sandbox::new();
    sandbox.actor("image/opt/pie", "hot_a", &["-static-pie"]);
    // For a program without dynamic symbols, perf takes the layout from the debug file.
    sandbox.actor("image/opt/fixed", "hot_b", &["-static"]);
    sandbox.actor("image/opt/bare", "hot_c", &["-static", "-Wl,--build-id=none"]);
    sandbox.sh(&format!("{SPLIT}; for app in image/opt/*; do split $app $app.dbg; done")).ok();
    sandbox.record_script(&[], "for app in pie fixed bare; do contain /opt/$app spin 60; done; rm -r image");
    sandbox.assert_right(&["hot_a", "hot_b", "hot_c"]);
}

#[test]
fn a_containers_links_and_fifos_lead_nowhere() {
    require!("root", "fuse", "cc", "objcopy", "unshare", "pivot_root");
    let sandbox = Sandbox::new();
    sandbox.actor("image/opt/app", "hot_a", &["-static-pie"]);
    let traps = "split image/opt/app app.dbg; ln -s $PWD/app.dbg image/opt/app.dbg; mkdir image/opt/.debug
        mkfifo image/opt/.debug/app.dbg";
    sandbox.sh(&format!("{SPLIT}; {traps}")).ok();
    sandbox.record_script(&[], "contain /opt/app spin 60");
    let manifest = sandbox.recorded_manifest();
    let of_app = manifest.entries.iter().filter_map(|entry| match entry {
        Entry::File { path, fact, .. } if path.as_bytes() == b"/opt/app" => Some(fact.role.name()),
        _ => None,
    });
    assert_eq!(of_app.collect::<Vec<_>>(), ["executable"]);
}

/// Names that trip up /proc, perf or a shell.
pub(super) const ODD_NAMES: [&[u8]; 7] =
    [b"a space", b"new\nline", br"back\012slash", b"[bracket]", b"\xff\xfe", b"app (deleted)", b"module.ko"];

/// Compiles an actor under each of [`ODD_NAMES`] in `odd/`, and gives their hot functions.
pub(super) fn oddly_named(sandbox: &Sandbox) -> Vec<String> {
    let compile = |(index, name)| {
        let hot = format!("hot_{index}");
        sandbox.actor(sandbox.path("odd").join(OsStr::from_bytes(name)), &hot, &[]);
        hot
    };
    ODD_NAMES.into_iter().enumerate().map(compile).collect()
}

#[test]
fn paths_hold_any_bytes() {
    require!("perf-events", "fuse", "cc");
    let sandbox = Sandbox::new();
    let mut hot = oddly_named(&sandbox);
    let like_a_jit_map = tempfile::Builder::new().prefix("perf-").tempdir_in("/tmp").unwrap();
    let program = sandbox.actor(like_a_jit_map.path().join("app"), "hot_tmp", &[]);
    hot.push("hot_tmp".into());
    sandbox
        .record_script(&[], &format!(r#"for app in odd/* {program:?}; do "$app" spin 30; rm "$app"; done"#));
    sandbox.with_each_perf(|perf| {
        perf.assert_right("perf.data", &hot.iter().map(String::as_str).collect::<Vec<_>>());
        perf.quietly(&["report", "--stdio"]).prints("hot_3");
    });
}

#[test]
fn with_dwarf_stacks_a_library_that_is_only_a_caller() {
    require!("perf-events", "fuse", "cc");
    let sandbox = Sandbox::new();
    sandbox.actor("app", "hot_a", &["-fomit-frame-pointer"]);
    sandbox.plugin("plugin.so", "hot_unused", &["-fomit-frame-pointer"]);
    sandbox.record_script(
        &["--call-graph", "dwarf,4096", "-F", "499"],
        "./app open ./plugin.so relay 100; rm app plugin.so",
    );
    sandbox.with_each_perf(|perf| assert_stacks(perf, &["hot_a", "plugin_relay", "act", "main"]));
}

/// Requires that every stack through `frames[0]` goes on as `frames` says.
#[track_caller]
pub(super) fn assert_stacks(perf: &super::truth::Perf<'_>, frames: &[&str]) {
    let script = perf.quietly(&["script", "--no-inline", "-F", "comm,ip,sym"]);
    let stacks: Vec<_> =
        script.stdout.split("\n\n").filter(|stack| stack.trim_start().starts_with(frames[0])).collect();
    assert!(!stacks.is_empty(), "{script}");
    for stack in stacks {
        let symbols = stack.trim_start().lines().skip(1).filter_map(|line| line.split_whitespace().nth(1));
        let found: Vec<_> = symbols.skip_while(|&symbol| symbol != frames[0]).take(frames.len()).collect();
        assert_eq!(found, frames, "{:?}: {stack}", perf.program);
    }
}
