//! Mounting, unmounting, and the daemon's ends.

use std::fs::{self, File};
use std::io::{ErrorKind, Read};

use rustix::process::Signal;

use super::{foreground, is_mounted, stored_app};
use crate::support::{Run, Sandbox};

#[test]
fn mount_returns_when_ready_and_umount_ends_the_daemon() {
    require!("fuse");
    let sandbox = Sandbox::new();
    // The pipe would stay open for as long as a daemon held on to it.
    sandbox.sh("buildidfs mount 'new dir/m' 2>&1 | cat; test -d 'new dir/m/.build-id'").ok();
    sandbox.sh("grep \"$PWD\" /proc/mounts").ok().prints("nosuid,nodev");
    sandbox.buildidfs(&["mount", "new dir/m"]).exits(1).says("already mounted");
    sandbox.buildidfs(&["umount", "new dir/m/"]).ok();
    sandbox.buildidfs(&["umount", "new dir/m"]).exits(1).says("no store is mounted");

    let daemon = foreground(&sandbox, &[]);
    sandbox.buildidfs(&["umount", "m"]).ok();
    daemon.finish().exited(0);
}

#[test]
fn mount_gives_the_daemons_error() {
    require!("fuse");
    let sandbox = Sandbox::new();
    sandbox.write("file", "");
    sandbox.buildidfs(&["mount", "file"]).exits(1).says("cannot use file as a mount point");
    sandbox.buildidfs(&["mount", "m", "--store", "file"]).exits(1).says("file");
    assert!(!is_mounted(sandbox.root()));
}

#[test]
fn signals_unmount() {
    require!("fuse");
    let sandbox = Sandbox::new();
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let daemon = foreground(&sandbox, &[]);
        let _in_use = File::open(sandbox.path("m/.ids")).unwrap();
        daemon.signal(signal);
        daemon.finish().exited(0);
        assert!(!is_mounted(sandbox.root()));
    }
}

#[test]
fn a_busy_mount_stays_unless_it_is_detached_and_its_daemon_leaves_the_next_alone() {
    require!("fuse");
    let sandbox = Sandbox::new();
    let id = stored_app(&sandbox, "hot", &[]);
    let first = foreground(&sandbox, &["--no-passthrough"]);
    let mut file = File::open(sandbox.path(format!("m/.ids/{id}/elf"))).unwrap();
    sandbox.buildidfs(&["umount", "m"]).exits(1).says("in use").says("--lazy");
    sandbox.buildidfs(&["umount", "--lazy", "m"]).ok();
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).unwrap();
    assert!(bytes == sandbox.read("app"));

    let second = sandbox.mount("m", &[]);
    first.signal(Signal::TERM);
    first.finish().exited(0);
    assert!(second.by_id(&id, "/elf").exists());
}

#[test]
fn a_killed_daemon_fails_its_reader_and_the_next_command_recovers() {
    require!("fuse");
    let sandbox = Sandbox::new();
    let elf = format!("m/.ids/{}/elf", stored_app(&sandbox, "hot", &[]));
    for recovery in ["mount", "umount"] {
        let daemon = foreground(&sandbox, &["--no-passthrough"]);
        let mut reader = File::open(sandbox.path(&elf)).unwrap();
        daemon.signal(Signal::KILL);
        daemon.finish();
        assert_eq!(reader.read(&mut [0; 64]).unwrap_err().kind(), ErrorKind::NotConnected);

        sandbox.buildidfs(&[recovery, "m"]).ok();
        if recovery == "mount" {
            sandbox.sh(&format!("cmp {elf} app; buildidfs umount m")).ok();
        }
        assert!(!is_mounted(sandbox.root()));
    }
    sandbox.buildidfs(&["verify"]).ok();
}

#[test]
fn without_a_directory_it_takes_perfs_and_hides_nothing() {
    require!("fuse");
    let sandbox = Sandbox::new();
    let cached = sandbox.write("home/.debug/.build-id/old", "");
    sandbox.buildidfs(&["mount"]).exits(1).says("has files").says("buildidfs add");
    fs::remove_dir_all(cached.parent().unwrap()).unwrap();
    sandbox.sh("buildidfs mount; test -d ~/.debug/.ids; buildidfs umount").ok();

    let setting = |dir: &str| format!("[buildid]\n\tdir = {}\n", sandbox.path(dir).display());
    sandbox.write("home/.perfconfig", setting("users"));
    sandbox.write("named.cfg", setting("named"));
    sandbox.sh("buildidfs mount; test -d users/.ids; buildidfs umount").ok();
    sandbox.sh("export PERF_CONFIG=named.cfg; buildidfs mount; test -d named/.ids; buildidfs umount").ok();

    for (dir, why) in [("/dev/null", "name a directory"), ("~/cache", "absolute path")] {
        sandbox.write("home/.perfconfig", format!("[buildid]\ndir = {dir}\n"));
        sandbox.buildidfs(&["mount"]).exits(1).says(why);
    }
}

#[test]
fn an_ordinary_user_mounts_reads_adds_and_recovers() {
    require!("fuse", "root", "fusermount3");
    let sandbox = Sandbox::new();
    let id = crate::support::build_id(sandbox.spinner("app", "hot", &[]));
    let script = r#"
        trap 'fusermount3 -uzq m || true' EXIT
        buildidfs mount m
        mkdir -p m/opt/app/$ID
        cp app m/opt/app/$ID/elf
        cmp app m/.ids/$ID/elf
        (exec 3< m/.ids/$ID/elf; buildidfs umount m 2>&1 || true) | grep 'in use'
        buildidfs umount m

        buildidfs mount --foreground m 2> said &
        until grep -q 'mounted on' said; do kill -0 $!; sleep 0.02; done
        kill -KILL $!
        wait || true
        buildidfs mount m
        m/.ids/$ID/elf 1
        buildidfs umount m
        test -z "$(ls -A m)"
    "#;
    sandbox.sh_unprivileged(script).env("ID", id).ok();
}

#[test]
fn other_users_read_binaries_but_no_kallsyms_or_profiles_and_add_nothing() {
    require!("fuse", "root", "setpriv");
    let sandbox = Sandbox::new();
    let id = stored_app(&sandbox, "hot", &[]);
    let script = r#"
        other() { setpriv --reuid 65534 --regid 65534 --clear-groups "$@"; }
        buildidfs mount own
        buildidfs mount --allow-other m
        mkdir "m/[kernel.kallsyms]/1122334455667788"
        echo 'ffffffff81000000 T _text' > "m/[kernel.kallsyms]/1122334455667788/kallsyms"
        other cmp app m/.ids/$ID/elf
        for refused in "ls own/" "ls m/.profiles" "mkdir m/new" "cat m/[kernel.kallsyms]/1122334455667788/kallsyms"; do
            (set -f; other $refused 2>&1 || true) | grep 'Permission denied'
        done
        chmod go+rx store
        buildidfs mount --allow-other shared
        other ls shared/.profiles
        other cat "shared/[kernel.kallsyms]/1122334455667788/kallsyms"
    "#;
    sandbox.sh(script).env("ID", id).ok().prints("T _text");
}
