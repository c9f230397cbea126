//! `run`: the tools work with no flags, after an edit and a rebuild.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;

use super::{is_mounted, names, set, stored_app};
use crate::support::{Run, Sandbox, build_id, fixture, versions, wait_until};

/// A git work tree, and a temporary directory of its own.
fn project() -> Sandbox {
    let sandbox = Sandbox::new();
    for name in ["spin.c", "mount/crash.c"] {
        sandbox.write(Path::new(name).file_name().unwrap(), fs::read(fixture(name)).unwrap());
    }
    sandbox.sh("git init -q .; mkdir tmp").ok();
    sandbox
}

/// `buildidfs run` with `flags`, on `program`.
fn run(sandbox: &Sandbox, flags: &[&str], program: impl AsRef<Path>, args: &[&str]) -> Command {
    let mut command = sandbox.buildidfs(&["run"]);
    command.args(flags).arg("--").arg(program.as_ref()).args(args).env("TMPDIR", sandbox.path("tmp"));
    command
}

/// Each version of a tool with a mount, and the system's with copies.
fn setups(tool: &str) -> Vec<(PathBuf, &'static [&'static str])> {
    let mounted = versions(tool).into_iter().map(|tool| (tool, &[][..]));
    mounted.chain([(tool.into(), &["--no-fuse"][..])]).collect()
}

#[track_caller]
fn assert_clean(sandbox: &Sandbox) {
    assert!(!is_mounted(sandbox.root()));
    assert_eq!(names(sandbox.path("tmp")), set([]));
}

const BUILD: &str = "cc -O1 -g -Wl,--build-id spin.c -o app";
const EDIT: &str = "sed -i 's/the hot line/an edited line/; s/define HOT hot_function/define HOT rewritten/; s/define PAD 1/define PAD 999/' spin.c";

#[test]
fn perf_annotates_and_compares_what_ran() {
    require!("fuse", "perf-events", "git", "perf");
    let sandbox = project();
    let record = "buildidfs record -e cpu-clock:u -- ./app 60";
    sandbox
        .sh(&format!(
            "{BUILD}; {record}; {EDIT}; {BUILD}; {record}; sed -i 's/an edited/a third/' spin.c; {BUILD}"
        ))
        .ok();
    for (perf, flags) in setups("perf") {
        let perf = |args: &[&str]| run(&sandbox, flags, &perf, args).ok();
        perf(&["annotate", "--stdio", "rewritten"]).prints("an edited line").omits("a third");
        perf(&["annotate", "--stdio", "-i", "perf.data.old", "hot_function"])
            .prints("the hot line")
            .omits("edited");
        perf(&["annotate", "--stdio", "--objdump=/usr/bin/objdump", "rewritten"]).prints("an edited line");
        perf(&["diff"]).prints("[.] hot_function").prints("[.] rewritten");
    }
    assert_clean(&sandbox);
}

#[test]
fn perf_unwinds_dwarf_stacks_after_a_rebuild_and_takes_a_stored_profile_by_name() {
    require!("fuse", "perf-events", "git", "perf");
    let sandbox = project();
    let record = "buildidfs record --name night -e cpu-clock:u -F 500 --call-graph dwarf -- ./app 60";
    sandbox.sh(&format!("{BUILD}; {record}; rm perf.data; {EDIT}; {BUILD}")).ok();
    for perf in versions("perf") {
        let stacks = run(&sandbox, &[], perf, &["script", "-i", "night", "-F", "ip,sym", "--no-inline"])
            .ok()
            .omits("rewritten");
        let frames: Vec<_> =
            stacks.stdout.lines().filter_map(|line| line.split_whitespace().nth(1)).collect();
        assert!(frames.windows(2).any(|pair| pair == ["hot_function", "main"]), "{stacks}");
    }
    run(&sandbox, &[], "perf", &["report", "-i", "nothing"])
        .exits(1)
        .says("neither a file nor a stored profile");
}

#[test]
fn stock_perf_records_into_the_store_and_keeps_the_users_configuration() {
    require!("fuse", "perf-events", "git", "perf");
    for flags in [&[][..], &["--no-fuse"]] {
        let sandbox = project();
        let cache = sandbox.path("cache");
        sandbox.write(
            "home/.perfconfig",
            format!("[buildid]\ndir = {cache:?}\n[report]\nsort_order = symbol\n"),
        );
        sandbox.sh(BUILD).ok();
        run(&sandbox, flags, "perf", &["record", "--no-bpf-event", "-e", "cpu-clock:u", "./app", "60"]).ok();
        assert_eq!(cache.exists(), !flags.is_empty());
        fs::remove_file(sandbox.path("app")).unwrap();
        run(&sandbox, flags, "perf", &["report", "--stdio"])
            .ok()
            .prints("[.] hot_function")
            .omits("Shared Object");
        assert_clean(&sandbox);
    }
}

#[test]
fn perf_gets_the_jit_map_for_as_long_as_it_runs() {
    require!("fuse", "perf-events", "git", "perf", "node");
    let sandbox = project();
    let script =
        "function jitted(n) { let s = 0; for (let i = 0; i < n; i++) s = (s * 31 + i) | 0; return s }
                  while (process.cpuUsage().user < 4e5) jitted(1e6); console.log(process.pid)";
    let recorded = sandbox
        .buildidfs(&[
            "record",
            "--name",
            "js",
            "-e",
            "cpu-clock:u",
            "--",
            "node",
            "--perf-basic-prof",
            "-e",
            script,
        ])
        .ok();
    let map = PathBuf::from(format!("/tmp/perf-{}.map", recorded.stdout.trim()));
    fs::remove_file(&map).unwrap();
    let in_tree = sandbox.mount("m", &[]).path(".profiles/js").join(map.file_name().unwrap()).exists();
    assert!(in_tree);
    for perf in versions("perf") {
        run(&sandbox, &[], perf, &["report", "--stdio"]).ok().prints("jitted");
        assert!(!map.exists());
    }
}

#[test]
fn objdump_and_debuggers_take_an_id_and_show_the_source_as_it_was() {
    require!("fuse", "git", "objdump", "gdb", "lldb");
    let sandbox = project();
    // No debuglink leads to the debug file.
    let split = "objcopy --only-keep-debug app d; strip app; buildidfs add app d; rm d; cp app stripped";
    sandbox.sh(&format!("{BUILD}; {split}; {EDIT}; {BUILD}")).ok();
    let id = build_id(sandbox.path("stripped"));
    for (objdump, flags) in setups("objdump") {
        for file in [&id, &id[..8].to_uppercase(), "stripped"] {
            run(&sandbox, flags, &objdump, &["-dS", file]).ok().prints("the hot line").omits("more recent");
        }
    }
    for (gdb, flags) in setups("gdb") {
        run(&sandbox, flags, gdb, &["-nx", "-batch", "-ex", "list hot_function", &id])
            .ok()
            .prints("the hot line");
    }
    run(&sandbox, &[], "readelf", &["-n", &id]).ok().prints(&id);
    run(&sandbox, &[], "objdump", &["-dS", "app"]).ok().prints("an edited line");
    run(&sandbox, &[], "objdump", &["-d", &"f".repeat(40)]).exits(1).says(&"f".repeat(40));

    let lldb =
        || run(&sandbox, &[], "lldb", &["-x", "-b", "-o", "source list -n hot_function", "stripped"]).ok();
    lldb().says("spin.c has changed since the build");
    fs::remove_file(sandbox.path("spin.c")).unwrap();
    lldb().prints("the hot line").omits("has changed");
    assert_clean(&sandbox);
}

#[test]
fn a_source_that_was_not_kept_is_not_replaced_by_todays() {
    require!("fuse", "git", "objdump");
    let sandbox = project();
    sandbox.sh(&format!("{BUILD}; buildidfs add --no-sources app; {EDIT}")).ok();
    let id = build_id(sandbox.path("app"));
    run(&sandbox, &[], "objdump", &["-dS", &id]).ok().says("no sources were kept").omits("edited");
}

#[test]
fn debuggers_open_a_core_after_its_program_and_library_were_rebuilt() {
    require!("fuse", "git", "gdb", "lldb");
    let sandbox = project();
    let build = "mkdir -p lib
        cc -g -shared -fPIC -Wl,--build-id,-soname,libcrash.so.1 -DLIBRARY crash.c -o lib/libcrash.so.1.2.3
        ln -sf libcrash.so.1.2.3 lib/libcrash.so.1
        cc -g -Wl,--build-id,-rpath,$PWD/lib crash.c lib/libcrash.so.1 -o app";
    let dump = "gdb -nx -batch -ex run -ex 'gcore core' ./app; buildidfs add --name crash core";
    let edit =
        "sed -i '1i int moved[999] = {1};' crash.c; sed -i 's/in_library/renamed/; s/fatal/edited/' crash.c";
    sandbox.sh(&format!("{build}; {dump}; {edit}; {build}")).ok();

    let commands = ["-nx", "-batch", "-ex", "bt", "-ex", "frame function in_library"];
    for (gdb, flags) in setups("gdb") {
        for core in [&["-c", "core"][..], &["./app", "core"], &["--core=crash"]] {
            let output = run(&sandbox, flags, &gdb, &commands).args(core).ok().omits("renamed");
            output.prints("in_library (depth=42)").prints("in_program (depth=41)").prints("the fatal line");
        }
    }
    fs::remove_file(sandbox.path("crash.c")).unwrap();
    let output = run(
        &sandbox,
        &[],
        "lldb",
        &["-x", "-b", "-c", "core", "-o", "bt", "-o", "source list -n in_library"],
    )
    .ok();
    output.prints("in_library(depth=42)").prints("in_program(depth=41)").prints("the fatal line");

    // The same by hand, as the manual has it.
    let by_hand = r#"buildidfs mount m; P=$PWD/m/.profiles/crash
        gdb -nx -batch -iex "set debug-file-directory $P:$P/.gdb" -iex "set sysroot $P/sysroot" -ex bt -c $P/core"#;
    sandbox.sh(by_hand).ok().prints("in_library (depth=42)").prints("in_program (depth=41)");
}

#[test]
fn a_shell_has_the_tree_and_tools_that_use_it() {
    require!("fuse", "perf-events", "git", "perf", "objdump");
    let sandbox = project();
    sandbox
        .sh(&format!("{BUILD}; buildidfs record -e cpu-clock:u -- ./app 60; cp app old; {EDIT}; {BUILD}"))
        .ok();
    let script = r#"cmp old "$BUILDIDFS_MOUNT/.ids/$0/elf" && objdump -dS $0 | grep -c 'the hot line' &&
                    perf annotate --stdio hot_function"#;
    let odd = sandbox.path("tmp/it's odd");
    fs::create_dir(&odd).unwrap();
    for flags in [&[][..], &["--no-fuse"]] {
        let mut shell = sandbox.buildidfs(&["--store", "store", "run"]);
        shell.args(flags).args(["sh", "-c", script, &build_id(sandbox.path("old"))]);
        shell.env_remove("BUILDIDFS_STORE").env("TMPDIR", &odd).ok().prints("Percent").prints("the hot line");
    }
    assert_eq!(names(odd), set([]));
}

#[test]
fn the_tools_in_a_shell_keep_the_sources_that_run_was_told_to() {
    require!("fuse", "perf-events", "git", "perf");
    for (flags, kept) in [(&["--no-sources"][..], false), (&["--source-root", "tmp"], false), (&[], true)] {
        let sandbox = project();
        sandbox.sh(&format!("{BUILD}; perf record -N --no-bpf-event -e cpu-clock:u ./app 60")).ok();
        run(&sandbox, flags, "sh", &["-c", "perf report --stdio"]).ok().prints("hot_function");
        assert_eq!(sandbox.buildidfs(&["ls"]).ok().stdout.contains("sources"), kept, "{flags:?}");
    }
}

#[test]
fn it_passes_on_the_status_and_cleans_up_however_the_command_ends() {
    require!("fuse", "git");
    let sandbox = project();
    run(&sandbox, &[], "sh", &["-c", "exit 7"]).exits(7);
    run(&sandbox, &[], "sh", &["-c", "kill -KILL $$"]).exits(137);
    run(&sandbox, &[], "no-such-program", &[]).exits(127).says("cannot run no-such-program");
    run(&sandbox, &[], "./spin.c", &[]).exits(126);
    run(&sandbox, &[], "sh", &["-c", "cd $BUILDIDFS_MOUNT; sleep 100 &"]).ok();
    sandbox.sh("TMPDIR=tmp nohup buildidfs run -- sh -c 'kill -HUP $$ $PPID'").ok();
    assert_clean(&sandbox);

    let start = || {
        let running = run(&sandbox, &[], "sh", &["-c", "echo ready; exec sleep 1000"]).start();
        wait_until("the command runs", || running.stdout().contains("ready"));
        running
    };
    let running = start();
    running.signal(Signal::TERM);
    running.finish().exited(143);
    assert_clean(&sandbox);

    let (killed, _alive) = (start(), start());
    killed.signal_group(Signal::KILL);
    killed.finish();
    assert_eq!(names(sandbox.path("tmp")).len(), 2);
    run(&sandbox, &[], "true", &[]).ok();
    assert_eq!(names(sandbox.path("tmp")).len(), 1);
}

#[test]
fn an_ordinary_user_gets_a_mount_or_where_there_is_no_fuse_copies() {
    require!("fuse", "root", "fusermount3", "unshare");
    let sandbox = Sandbox::new();
    let id = stored_app(&sandbox, "hot", &[]);
    let script = r#"mkdir -p tmp; export TMPDIR=$PWD/tmp
        buildidfs run -- sh -c 'cmp app $BUILDIDFS_MOUNT/.ids/$ID/elf && grep -c $BUILDIDFS_MOUNT /proc/mounts || true'
        buildidfs run -- objdump -d $ID
        test -z "$(ls -A tmp)""#;
    let mounted = sandbox.sh_unprivileged(script).env("ID", &id).ok().prints("<hot>:").omits("copies");
    assert!(mounted.stdout.starts_with("1\n"), "{mounted}");

    let without_fuse = "chown -R 0:0 .; mount --bind /dev/null /dev/fuse; bash -euc \"$0\"";
    let copied =
        sandbox.command("unshare").args(["--mount", "sh", "-ec", without_fuse, script]).env("ID", &id).ok();
    assert!(copied.prints("<hot>:").says("FUSE is not available").stdout.starts_with("0\n"));
}
