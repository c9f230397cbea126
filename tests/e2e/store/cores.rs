//! `add` of a core.

use crate::support::{Run, Sandbox, build_id};

/// A sandbox with `core`, from a program `app` that had `libhot.so.1` loaded through a link.
fn dumped(flags: &[&str]) -> Sandbox {
    let s = Sandbox::new();
    s.spinner("libhot.so.1.0", "hot", &[flags, &["-shared", "-fPIC", "-Dmain=run"]].concat());
    s.write("main.c", "int run(int, char **); int main(int c, char **v) { return run(c, v); }");
    s.sh(&format!(
        "ln -s libhot.so.1.0 libhot.so.1; cc {} -Wl,--build-id main.c $PWD/libhot.so.1 -o app
         gdb -q -batch -ex 'set breakpoint pending on' -ex 'break hot' -ex run -ex 'gcore core' ./app",
        flags.join(" ")
    ))
    .ok();
    s
}

#[test]
fn the_files_of_a_core_are_captured_in_either_class() {
    require!("gdb");
    for flags in [&[][..], &["-m32"]] {
        let s = dumped(flags);
        s.buildidfs(&["add", "core"]).ok().prints("/app\n").prints("libc.so").prints("ld-linux");
        for file in ["app", "libhot.so.1.0"] {
            s.serves(&[&build_id(s.path(file))], file);
        }
        let manifest = s.sh("cat store/manifests/*/*/*").ok();
        manifest.prints("/libhot.so.1\"").prints("/libhot.so.1.0\"");
    }
}

#[test]
fn a_named_core_is_kept_with_its_files() {
    require!("gdb");
    let s = dumped(&[]);
    s.buildidfs(&["add", "--name", "crash", "app"]).exits(2);
    s.sh("buildidfs add --name crash core; buildidfs gc --max-size 0 --grace 0").ok();
    let named = s.buildidfs(&["profiles", "--json"]).ok().json()[0].clone();
    assert_eq!((&named["name"], &named["kind"]), (&"crash".into(), &"core".into()));
    assert_eq!(named["size"], s.read("core").len());
    s.serves(&[&build_id(s.path("app"))], "app");
}

#[test]
fn a_rebuilt_library_is_named_as_missing_until_the_store_has_the_old_one() {
    require!("gdb");
    let s = dumped(&[]);
    let old = build_id(s.path("libhot.so.1.0"));
    s.sh("mv libhot.so.1.0 old.so").ok();
    let new = build_id(s.spinner("libhot.so.1.0", "new", &["-shared", "-fPIC"]));
    s.buildidfs(&["add", "core"]).exits(3).says("missing: ").says("libhot.so.1.0").says(&old);
    assert!(!s.ids().contains(&new));
    s.sh("buildidfs add old.so; buildidfs add core").ok().prints(&old);
}

#[test]
fn a_rebuild_with_the_same_id_does_not_pass_for_the_stored_file_that_ran() {
    require!("gdb");
    let s = dumped(&[]);
    s.sh("buildidfs add libhot.so.1.0; cp libhot.so.1.0 ran").ok();
    super::damage(&s.path("libhot.so.1.0"), |bytes| bytes[0x1100] ^= 1);
    s.sh("touch -d '1 minute' libhot.so.1.0; buildidfs add core").ok();
    let pinned = |file: &str| {
        let hash = buildidfs_store::Hash::of(&s.read(file));
        s.sh(&format!("grep -rq {hash} store/manifests")).finish().code == 0
    };
    assert!(pinned("ran") && !pinned("libhot.so.1.0"));
}

#[test]
fn a_library_without_an_id_is_taken_only_on_evidence() {
    require!("gdb");
    let s = dumped(&["-Wl,--build-id=none"]);
    s.buildidfs(&["--store", "first", "add", "core"]).ok().says("no build-id to prove it");
    s.sh("touch -d '1 minute' libhot.so.1.0; buildidfs add core").exits(3).says("has changed since the dump");
}

#[test]
fn a_core_cut_short_is_an_error() {
    require!("gdb");
    let s = dumped(&[]);
    for length in [100, 5000] {
        s.sh(&format!("head -c {length} core > cut; buildidfs add cut")).exits(1).says("cut: ");
    }
}
