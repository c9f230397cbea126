//! Which debug files come along with a binary, and which do not.

use super::{FIXED, FIXED_ID};
use crate::support::{Run, Sandbox, build_id};

#[test]
fn a_debug_file_is_found_in_each_place_that_gdb_looks() {
    let s = Sandbox::new();
    s.configure("debug-dirs = ['../system']");
    let id = build_id(s.spinner("full", "hot", &[]));
    s.sh("mkdir bin; objcopy --only-keep-debug full app.dbg; objcopy -S --add-gnu-debuglink=app.dbg full bin/app").ok();
    let by_id = format!("system/.build-id/{}/{}.debug", &id[..2], &id[2..]);
    for place in ["bin/app.dbg", "bin/.debug/app.dbg", "system$PWD/bin/app.dbg", &by_id] {
        s.sh(&format!("rm -rf store; install -D app.dbg {place}; buildidfs add bin/app; rm {place}"))
            .ok()
            .says("1 debug file");
        s.serves(&[&id, "debug"], "app.dbg");
        s.serves(&[&id, "elf"], "bin/app");
    }
}

#[test]
fn a_debuglink_brings_in_no_other_file() {
    let s = Sandbox::new();
    s.spinner("full", "hot", &[FIXED]);
    s.sh("objcopy --only-keep-debug full app.dbg; objcopy -S --add-gnu-debuglink=app.dbg full app").ok();
    for replace in [
        "objcopy --redefine-sym hot=cold --only-keep-debug full app.dbg",
        "echo secret > app.dbg",
        "mkfifo app.dbg",
    ] {
        s.sh(&format!("rm app.dbg; {replace}; buildidfs add app")).ok();
        s.buildidfs(&["cat", FIXED_ID, "debug"]).exits(1);
        assert_eq!(s.stored_files("objects").len(), 1);
    }
}

#[test]
fn dwz_dwp_dwo_and_mini_debug_files_come_along() {
    require!("dwz", "dwp", "xz");
    let s = Sandbox::new();
    let ids = ["a", "b"].map(|name| build_id(s.spinner(name, name, &[])));
    s.sh("dwz -m common.dwz -M common.dwz a b; buildidfs add a").ok();
    s.serves(&[&build_id(s.path("common.dwz")), "debug"], "common.dwz");

    let split = build_id(s.spinner("split", "split", &["-gsplit-dwarf", "-gdwarf-4"]));
    s.sh("buildidfs add split; buildidfs ls").ok().prints("elf,debug,dwo");
    s.sh("dwp -e split; rm *.dwo; buildidfs add split").ok();
    s.serves(&[&split, "dwp"], "split.dwp");

    s.sh("objcopy --only-keep-debug b mini; strip -g mini; xz -k mini
          objcopy -S --add-section .gnu_debugdata=mini.xz b small; buildidfs add small")
        .ok();
    s.serves(&[&ids[1], "debug"], "mini");
    s.buildidfs(&["add", "b"]).ok();
    s.serves(&[&ids[1], "debug"], "b");
}

#[test]
fn another_builds_split_dwarf_is_left_out() {
    let s = Sandbox::new();
    s.spinner("old", "old", &["-gsplit-dwarf"]);
    s.spinner("new", "new", &["-gsplit-dwarf"]);
    s.sh("cp new-spin.dwo old-spin.dwo; cp new-spin.dwo old.dwp; buildidfs add old").ok();
    s.buildidfs(&["ls"]).ok().omits(",dwo").omits(",dwp");
}
