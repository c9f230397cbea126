//! One build-id that is several files.

use super::{FIXED, FIXED_ID};
use crate::support::{Run, Sandbox, build_id};

/// Runs `check` on a fresh store for each order in which `files` can arrive.
fn in_any_order(s: &Sandbox, files: &[&str], check: impl Fn()) {
    for start in 0..files.len() {
        for step in [1, files.len() - 1] {
            s.sh("rm -rf store").ok();
            for index in 0..files.len() {
                s.buildidfs(&["add", files[(start + index * step) % files.len()]]).ok();
            }
            check();
        }
    }
}

#[test]
fn the_richest_variant_is_served_whatever_the_order() {
    let s = Sandbox::new();
    let id = build_id(s.spinner("full", "hot", &[]));
    s.sh("strip -o bare full; strip -K main -o partial full").ok();
    in_any_order(&s, &["full", "bare", "partial"], || s.serves(&[&id], "full"));
    assert_eq!(s.buildidfs(&["show", "--json", &id]).ok().json()["files"].as_array().unwrap().len(), 3);
    s.buildidfs(&["verify"]).ok().omits("conflict");
}

#[test]
fn a_copy_without_a_section_table_is_a_variant() {
    let s = Sandbox::new();
    let id = build_id(s.spinner("full", "hot", &[]));
    let mut bytes = s.read("full");
    bytes[0x28..0x30].fill(0);
    bytes[0x3c..0x40].fill(0);
    s.write("sectionless", bytes);
    in_any_order(&s, &["full", "sectionless"], || s.serves(&[&id], "full"));
}

#[test]
fn different_code_is_a_conflict_until_it_is_settled() {
    let s = Sandbox::new();
    s.spinner("one", "hot", &[FIXED]);
    s.spinner("two", "hot", &[FIXED, "-DPAD=64"]);
    s.buildidfs(&["add", "one", "two"]).ok().says("conflict");
    s.buildidfs(&["ls"]).ok().prints("conflict");
    s.buildidfs(&["verify"]).ok().prints("conflict: ").prints("/one").prints("/two").prints("fix: ");
    s.buildidfs(&["cat", FIXED_ID]).exits(1).says("conflict");
    let shown = s.buildidfs(&["show", "--json", FIXED_ID]).ok().json();
    assert_eq!(shown["conflict"], true);
    for file in shown["files"].as_array().unwrap() {
        s.serves(&[FIXED_ID, "--object", file["hash"].as_str().unwrap()], file["path"].as_str().unwrap());
    }
    s.sh(&format!("buildidfs rm {FIXED_ID}; buildidfs add two")).ok();
    s.serves(&[FIXED_ID], "two");
}

#[test]
fn the_same_code_under_other_names_is_a_conflict() {
    let s = Sandbox::new();
    s.spinner("one", "hot", &[FIXED]);
    s.sh("objcopy --redefine-sym hot=cold one two; buildidfs add one two").ok();
    s.buildidfs(&["show", FIXED_ID]).ok().prints("conflict");
}

#[test]
fn long_ids_that_differ_after_20_bytes_are_kept_apart() {
    let s = Sandbox::new();
    let ids = ["11", "22"].map(|end| format!("{FIXED_ID}{}", end.repeat(12)));
    for (id, name) in ids.iter().zip(["one", "two"]) {
        s.spinner(name, name, &[&format!("-Wl,--build-id=0x{id}")]);
        s.buildidfs(&["add", name]).ok();
    }
    s.serves(&[&ids[0]], "one");
    s.serves(&[&ids[1][..44]], "two");
    s.buildidfs(&["cat", FIXED_ID]).exits(1).says("conflict");
}

#[test]
fn another_programs_debug_file_is_never_served() {
    let s = Sandbox::new();
    s.spinner("one", "hot", &[FIXED]);
    s.spinner("two", "hot", &[FIXED, "-DPAD=64"]);
    s.sh("objcopy --redefine-sym hot=cold one renamed
          for p in one two renamed; do objcopy --only-keep-debug $p $p.dbg; done
          mkdir bin; objcopy -S --add-gnu-debuglink=one.dbg one bin/app")
        .ok();
    in_any_order(&s, &["bin/app", "two.dbg"], || drop(s.buildidfs(&["cat", FIXED_ID, "debug"]).exits(1)));
    in_any_order(&s, &["bin/app", "one.dbg", "renamed.dbg"], || s.serves(&[FIXED_ID, "debug"], "one.dbg"));
}

#[test]
fn another_users_file_neither_displaces_nor_conflicts() {
    require!("root");
    let s = Sandbox::new();
    s.spinner("mine", "hot", &[FIXED, "-s"]);
    s.spinner("theirs", "other", &[FIXED, "-DPAD=64"]);
    s.spinner("richer", "hot", &[FIXED]);
    s.sh("chown 65534 theirs richer").ok();
    in_any_order(&s, &["mine", "theirs", "richer"], || s.serves(&[FIXED_ID], "mine"));
    s.buildidfs(&["cat", FIXED_ID, "debug"]).exits(1);
    s.buildidfs(&["verify"]).ok().omits("conflict");
}

#[test]
fn perf_gets_a_debug_file_with_the_offsets_of_a_static_executable() {
    let s = Sandbox::new();
    let id = build_id(s.spinner("full", "hot", &["-static"]));
    s.sh("objcopy --only-keep-debug full app.dbg; objcopy -S --add-gnu-debuglink=app.dbg full app; buildidfs add app").ok();
    let store = buildidfs_store::Store::at(s.store()).unwrap();
    let build = store.build(&id.parse().unwrap()).unwrap().unwrap();
    s.write("for-perf", store.open(&build.perf_debug.unwrap()).unwrap().map().unwrap());
    let offsets =
        |file: &str| s.sh(&format!("readelf -lW {file} | awk '/LOAD/ {{ print $2, $3 }}'")).ok().stdout;
    assert_ne!(offsets("app.dbg"), offsets("app"));
    assert_eq!(offsets("for-perf"), offsets("app"));
    s.sh("rm -r store; buildidfs add for-perf").ok();
    s.serves(&[&id, "debug"], "app.dbg");
}

#[test]
fn a_stamp_changes_the_id_keeps_the_checksum_and_comes_off_again() {
    require!("powerpc-linux-gnu-ld");
    use buildidfs_store::{BuildId, Capture, Content, Hash, Store};
    let s = Sandbox::new();
    s.spinner("plain", "hot", &[]);
    s.spinner("no-id", "hot", &["-Wl,--build-id=none"]);
    s.sh("echo nop | powerpc-linux-gnu-as -o o; powerpc-linux-gnu-ld -e 0 o -o big-endian").ok();
    for name in ["plain", "no-id", "big-endian"] {
        let (store, original) = (Store::at(s.path("elsewhere")).unwrap(), s.read(name));
        let writer = store.writer();
        let captured = writer
            .capture_stream(&original[..], &Capture { may_derive: true, ..Capture::default() })
            .unwrap();
        writer.commit().unwrap();
        let derived = BuildId::derived(&Hash::of(&original));
        let content = Content::under(&derived, &captured.fact);
        s.write("stamped", store.open(&content).unwrap().map().unwrap());

        assert_eq!(s.read("stamped").len() as u64, content.size());
        assert_eq!(build_id(s.path("stamped")), derived.to_string());
        assert_eq!(s.sh("readelf -aW stamped").ok().stderr, "");
        let checksum = |file: &str| s.sh(&format!("gzip -c < {file} | tail -c 8 | head -c 4")).ok().bytes;
        assert_eq!(checksum("stamped"), checksum(name));

        s.buildidfs(&["add", "stamped"]).ok().prints(&derived.to_string());
        s.serves(&[&derived.to_string()], "stamped");
        s.serves(&[&derived.to_string(), "--object", &derived.to_string()], name);
    }
}
