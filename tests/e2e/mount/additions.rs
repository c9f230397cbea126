//! Adding through the mount.

use std::fs;

use super::{log, names, set, stored_app};
use crate::support::{Run, Sandbox, build_id, versions, wait_until};

#[test]
fn stock_perf_record_feeds_the_store_and_leaves_nothing_behind() {
    require!("fuse", "perf-events");
    for perf in versions("perf") {
        let sandbox = Sandbox::new();
        let id = build_id(sandbox.spinner("app", "hot", &[]));
        sandbox.buildidfs(&["mount"]).ok();
        let empty = names(sandbox.path("home/.debug"));
        sandbox.command(&perf).args(["record", "--no-bpf-event", "-e", "cpu-clock:u", "./app"]).ok();
        assert!(sandbox.buildidfs(&["cat", &id]).ok().bytes == sandbox.read("app"));

        fs::remove_file(sandbox.path("app")).unwrap();
        sandbox.command(&perf).args(["report", "--stdio"]).ok().prints("[.] hot");
        wait_until("perf's directories are gone", || names(sandbox.path("home/.debug")) == empty);
        sandbox.buildidfs(&["verify"]).ok();
    }
}

#[test]
fn perf_buildid_cache_adds_but_cannot_remove() {
    require!("fuse");
    for perf in versions("perf") {
        let sandbox = Sandbox::new();
        let id = build_id(sandbox.spinner("app", "hot", &[]));
        let mount = sandbox.mount("m", &[]);
        assert!(!mount.by_id(&id, "").exists());
        let cache = |what| {
            sandbox
                .command(&perf)
                .arg("--buildid-dir")
                .arg(mount.root())
                .args(["buildid-cache", what, "app"])
                .finish()
        };
        cache("--add").exited(0).omits("Couldn't");
        cache("--add").exited(0).omits("Couldn't");
        cache("--remove");
        wait_until("the binary shows", || mount.by_id(&id, "/elf").exists());
        assert!(sandbox.read(mount.by_id(&id, "/elf")) == sandbox.read("app"));
        sandbox.buildidfs(&["show", &id]).ok().prints(sandbox.path("app").to_str().unwrap());
    }
}

#[test]
fn a_file_is_checked_against_the_id_of_its_directory() {
    require!("fuse");
    let sandbox = Sandbox::new();
    let [id, other] = ["app", "other"].map(|name| build_id(sandbox.spinner(name, name, &[])));
    let mount = sandbox.mount("m", &[]);
    let attempt = |script: &str| {
        sandbox.sh(&format!("d=m/bin/app/{id}; mkdir -p $d; rm -f $d/.t $d/elf; {script}")).finish()
    };
    attempt("cp other $d/elf").exited(1).says("Invalid argument");
    attempt("cp other $d/.t; ln $d/.t $d/elf").exited(1).says("Invalid argument");
    attempt("head -c 5000 app > $d/.t; mv $d/.t $d/elf").exited(1);
    attempt("cp app $d/.t; ln $d/.t $d/anything").exited(1).says("not permitted");
    attempt("cp app m/bin/elf").exited(1).says("not permitted");
    attempt("echo '0000000000000000 T _text' > $d/.t; ln $d/.t $d/kallsyms").exited(1);
    assert!(log(&sandbox).contains(&format!("its build-id is {other}, not {id}")), "{}", log(&sandbox));
    assert_eq!(names(mount.path(".build-id")), set([]));

    attempt("cp app $d/.t; mv $d/.t $d/elf; cmp app $d/elf").exited(0);
    assert_eq!(names(mount.path(".ids")), set([&id]));
}

#[test]
fn nothing_that_is_published_can_be_changed() {
    require!("fuse");
    let sandbox = Sandbox::new();
    let id = stored_app(&sandbox, "hot", &[]);
    let mount = sandbox.mount("m", &[]);
    for change in [
        "echo x >> $elf",
        "truncate -s 0 $elf",
        "chmod 777 $elf",
        "touch $elf",
        "rm -f $elf",
        "mv $elf $home/moved",
        "ln $elf $home/linked",
        "cp app $home/new",
        "rm $link",
        "ln -sfn /etc $link",
        "ln -s /etc m/.build-id/00/11223344556677",
        "rmdir m/.src",
        "mkdir m/.ids/0011223344556677",
        "mkdir -p $new; cp app $new/.t; mv -f $new/.t $elf",
        "mkdir -p $new; exec 3<> $new/.u; cat app >&3; ln $new/.u $new/elf; echo x >&3",
    ] {
        let script = format!("home=m/.ids/{id} elf=m/.ids/{id}/elf new=m/new/{id}; {change}");
        sandbox.sh(&script).env("link", mount.by_id(&id, "")).exits(1);
    }
    assert!(sandbox.read(mount.by_id(&id, "/elf")) == sandbox.read("app"));
    assert_eq!(names(mount.by_id(&id, "")), set(["debug", "elf"]));
}

#[test]
fn read_only_turns_additions_off() {
    require!("fuse");
    let sandbox = Sandbox::new();
    let _mount = sandbox.mount("m", &["--read-only"]);
    sandbox.sh("mkdir m/bin").exits(1).says("Read-only file system");
}
