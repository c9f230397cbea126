//! What is in the tree, and how it follows the store.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use buildidfs_store::{Encoding, Hash, Key, Origin, Store};
use rustix::process::Signal;

use super::{foreground, log, names, set, stored_app};
use crate::support::{Run, Running, Sandbox, build_id, wait_until};

#[test]
fn a_stripped_binary_with_its_debug_file_has_every_path() {
    require!("fuse", "objcopy");
    let sandbox = Sandbox::new();
    let id = build_id(sandbox.spinner("app", "hot", &[]));
    sandbox.sh("objcopy --only-keep-debug app app.dbg; objcopy -S --add-gnu-debuglink=app.dbg app; buildidfs add app").ok();
    let (shard, rest) = id.split_at(2);

    for flags in [&[][..], &["--no-passthrough"]] {
        let mount = sandbox.mount(&format!("m{}", flags.len()), flags);
        let top = [
            ".build-id",
            ".gdb",
            ".ids",
            ".profiles",
            ".src",
            "[kernel.kallsyms]",
            "[kernel.kcore]",
            "[vdso]",
        ];
        assert_eq!(names(mount.root()), set(top));
        assert_eq!(names(mount.path(".build-id")), set([shard]));
        assert_eq!(names(mount.path(".ids")), set([&id]));
        assert_eq!(names(mount.by_id(&id, "")), set(["app.dbg", "debug", "elf"]));
        assert_eq!(
            names(mount.path(".build-id").join(shard)),
            set([rest, &format!("{rest}.1"), &format!("{rest}.debug")])
        );
        assert_eq!(mount.by_id(&id, "").read_link().unwrap(), Path::new("../../.ids").join(&id));

        let for_gdb = |suffix| mount.path(format!(".gdb/.build-id/{shard}/{rest}{suffix}"));
        for path in [mount.by_id(&id, "/elf"), mount.by_id(&id, ".1"), for_gdb("")] {
            assert!(sandbox.read(path) == sandbox.read("app"));
        }
        for path in [
            mount.by_id(&id, "/debug"),
            mount.by_id(&id, "/app.dbg"),
            mount.by_id(&id, ".debug"),
            for_gdb(".debug"),
        ] {
            assert!(sandbox.read(path) == sandbox.read("app.dbg"));
        }
        assert!(for_gdb("").symlink_metadata().unwrap().is_file());
        for absent in [
            ".ids/nonsense",
            ".build-id/zz",
            ".gdb/x",
            ".profiles/none",
            &format!(".src/{id}"),
            &format!("[vdso]/{id}"),
        ] {
            assert!(!mount.path(absent).try_exists().unwrap(), "{absent}");
        }
    }
}

#[test]
fn ids_of_any_length_answer_to_the_names_that_perf_and_gdb_use() {
    require!("fuse");
    let sandbox = Sandbox::new();
    let (short, long) = ("a1".repeat(8), "b2".repeat(32));
    for id in [&short, &long] {
        stored_app(&sandbox, "hot", &[&format!("-Wl,--build-id=0x{id}")]);
    }
    let mount = sandbox.mount("m", &[]);
    assert_eq!(names(mount.path(".ids")), set([&short, &long[..40], &long]));
    for (name, id) in
        [(&short[..], &short), (&format!("{short:0<40}"), &short), (&long[..40], &long), (&long, &long)]
    {
        assert_eq!(&build_id(mount.by_id(name, "/elf")), id);
    }
    assert!(!mount.by_id(&long[..32], "").exists());
}

#[test]
fn a_kernel_has_its_core_symbols_and_a_directory_for_each_boot() {
    require!("fuse");
    let sandbox = Sandbox::new();
    let id = "c3".repeat(20);
    let writer = Store::at(sandbox.store()).unwrap().writer();
    for at in ["ffffffffc0000000", "ffffffffc0100000"] {
        let kallsyms = format!("ffffffff81000000 T _text\n{at} t probe\t[e1000]\n");
        let modules = format!("e1000 4096 0 - Live 0x{at}\n");
        writer
            .kallsyms(id.parse().unwrap(), kallsyms.as_bytes(), modules.as_bytes(), Origin::own("k".into()))
            .unwrap();
    }
    writer.commit().unwrap();

    let mount = sandbox.mount("m", &[]);
    assert_eq!(mount.by_id(&id, "").read_link().unwrap(), Path::new("../../[kernel.kallsyms]").join(&id));
    assert_eq!(sandbox.read(mount.by_id(&id, "/kallsyms")), b"ffffffff81000000 T _text\n");
    let boots: Vec<_> = mount.path("[kernel.kcore]").join(&id).read_dir().unwrap().flatten().collect();
    assert_eq!(boots.len(), 2);
    for boot in boots {
        assert!(boot.file_type().unwrap().is_dir());
        let [kallsyms, modules] =
            ["kallsyms", "modules"].map(|name| fs::read_to_string(boot.path().join(name)).unwrap());
        assert!(kallsyms.contains(&format!("{} t probe", &modules.trim()[22..])), "{kallsyms}{modules}");
    }
    assert_eq!(names(mount.path(".ids")), set([]));
}

#[test]
fn a_named_profile_is_pinned_to_what_it_ran() {
    require!("fuse", "perf", "perf-events", "strip");
    let sandbox = Sandbox::new();
    let other = stored_app(&sandbox, "other", &[]);
    let id = build_id(sandbox.spinner("rich", "hot", &[]));
    let mount = sandbox.mount("m", &[]);
    assert!(!mount.path(".profiles/night").exists());
    sandbox
        .sh("strip -g rich -o app; buildidfs add rich; buildidfs record --name night -o night.data ./app 60")
        .ok();

    let pinned = mount.path(".profiles/night");
    wait_until("the profile shows", || pinned.exists());
    assert_eq!(names(mount.path(".profiles")), set(["night"]));
    let ids = names(pinned.join(".ids"));
    assert!(ids.contains(&id) && !ids.contains(&other), "{ids:?}");
    assert!(sandbox.read(mount.by_id(&id, "/elf")) == sandbox.read("rich"));
    assert!(sandbox.read(pinned.join(format!(".ids/{id}/elf"))) == sandbox.read("app"));
    assert!(
        sandbox.read(pinned.join("sysroot").join(sandbox.path("app").strip_prefix("/").unwrap()))
            == sandbox.read("app")
    );
    assert!(sandbox.read(pinned.join("night.data")) == sandbox.read("night.data"));

    fs::remove_file(sandbox.path("app")).unwrap();
    sandbox
        .sh("p=m/.profiles/night; perf --buildid-dir $p report -i $p/night.data --stdio")
        .ok()
        .prints("[.] hot");
    sandbox.sh("find m -type f -exec cat {} + > /dev/null; test -z \"$(find m -xtype l)\"").ok();
}

#[test]
fn additions_show_after_a_cached_miss_and_a_better_variant_is_a_new_inode() {
    require!("fuse", "strip");
    let sandbox = Sandbox::new();
    let id = build_id(sandbox.spinner("rich", "hot", &[]));
    let mount = sandbox.mount("m", &[]);
    let (elf, debug) = (mount.by_id(&id, "/elf"), mount.by_id(&id, ".debug"));
    assert!(!elf.exists() && !debug.exists() && !mount.path(".ids").join(&id).exists());

    sandbox.sh("strip rich -o poor; buildidfs add poor").ok();
    wait_until("the binary shows", || elf.exists());
    let mut before = File::open(&elf).unwrap();
    assert!(!debug.exists());

    sandbox.buildidfs(&["add", "rich"]).ok();
    wait_until("the better one shows", || debug.exists() && sandbox.read(&elf) == sandbox.read("rich"));
    assert_ne!(before.metadata().unwrap().ino(), elf.metadata().unwrap().ino());

    sandbox.buildidfs(&["rm", &id]).ok();
    wait_until("it is gone", || !elf.exists() && !debug.exists());
    sandbox.buildidfs(&["gc", "--max-size", "0", "--grace", "0s"]).ok();
    let mut bytes = Vec::new();
    before.read_to_end(&mut bytes).unwrap();
    assert!(bytes == sandbox.read("poor"));
}

/// Builds `app`, starts a daemon, and has the kernel remember that the id's directory is missing.
fn with_a_cached_miss(sandbox: &Sandbox) -> (Running, String, PathBuf) {
    let id = build_id(sandbox.spinner("app", "hot", &[]));
    let daemon = foreground(sandbox, &[]);
    let dir = sandbox.path("m/.ids").join(&id);
    assert!(!dir.exists());
    (daemon, id, dir)
}

#[test]
fn a_store_that_cannot_be_watched_still_shows_additions() {
    require!("fuse");
    let sandbox = Sandbox::new();
    let (daemon, id, dir) = with_a_cached_miss(&sandbox);
    let shard = sandbox.store().join("facts").join(&id[..2]);
    fs::remove_dir(&shard).and_then(|()| fs::create_dir(&shard)).unwrap();
    wait_until("the daemon notices", || daemon.stderr().contains("cannot watch the store"));
    assert!(!dir.exists());
    sandbox.buildidfs(&["add", "app"]).ok();
    wait_until("the binary shows", || dir.exists());
}

#[test]
fn an_addition_shows_though_its_event_was_lost() {
    require!("fuse");
    let sandbox = Sandbox::new();
    let (daemon, _, dir) = with_a_cached_miss(&sandbox);

    daemon.signal(Signal::STOP);
    let limit = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    // Equal events in a row would be merged.
    let shards = ["facts/00", "facts/01"].map(|shard| File::open(sandbox.store().join(shard)).unwrap());
    for shard in shards.iter().cycle().take(limit.trim().parse::<usize>().unwrap() + 5000) {
        shard.set_permissions(shard.metadata().unwrap().permissions()).unwrap();
    }
    sandbox.buildidfs(&["add", "app"]).ok();
    daemon.signal(Signal::CONT);
    wait_until("the binary shows", || dir.exists());
}

#[test]
fn a_store_on_a_filesystem_that_others_write_to_shows_additions() {
    require!("fuse", "bindfs");
    let sandbox = Sandbox::new();
    let id = build_id(sandbox.spinner("app", "hot", &[]));
    // As with NFS, inotify on the near side sees nothing of what is written on the far side.
    sandbox.sh("buildidfs ls; mkdir near; bindfs --no-allow-other store near").ok();
    let mount = sandbox.mount("m", &["--store", "near"]);
    assert!(!mount.by_id(&id, "").exists());
    sandbox.buildidfs(&["add", "app"]).ok();
    wait_until("the binary shows", || mount.by_id(&id, "/elf").exists());
    assert!(sandbox.read(mount.by_id(&id, "/elf")) == sandbox.read("app"));
}

#[test]
fn a_damaged_object_gives_eio_and_a_message_until_it_is_added_again() {
    require!("fuse");
    let sandbox = Sandbox::new();
    let id = stored_app(&sandbox, "hot", &[]);
    let hash = Hash::of(&sandbox.read("app"));
    let object = sandbox.store().join(Key::Object(hash, Encoding::Raw).to_string());
    fs::set_permissions(&object, fs::Permissions::from_mode(0o600)).unwrap();
    File::options().write(true).open(&object).unwrap().write_all_at(b"X", 1).unwrap();

    let mount = sandbox.mount("m", &[]);
    let error = fs::read(mount.by_id(&id, "/elf")).unwrap_err();
    assert_eq!(error.raw_os_error(), Some(rustix::io::Errno::IO.raw_os_error()));
    assert!(log(&sandbox).contains(&format!("{hash} is damaged")), "{}", log(&sandbox));

    sandbox.buildidfs(&["add", "app"]).ok();
    assert!(sandbox.read(mount.by_id(&id, "/elf")) == sandbox.read("app"));
}

#[test]
fn the_kernel_is_made_to_drop_old_names_and_still_hears_of_changes() {
    require!("fuse");
    let sandbox = Sandbox::new();
    let id = stored_app(&sandbox, "hot", &[]);
    let late = build_id(sandbox.spinner("late", "late", &[]));
    let mount = sandbox.mount("m", &[]);
    let inode = || mount.by_id(&id, "/elf").metadata().unwrap().ino();
    let first = inode();
    assert!(!mount.by_id(&late, "").exists());
    let mut absent = (0u64..).map(|number| mount.path(format!(".ids/{number:016x}")));
    wait_until("the kernel has let go of the file", || {
        assert!(!absent.by_ref().take(500).any(|path| path.exists()));
        inode() != first
    });
    sandbox.buildidfs(&["add", "late"]).ok();
    wait_until("the forgotten miss is corrected", || mount.by_id(&late, "/elf").exists());
}

#[test]
fn reading_counts_as_use_and_listing_does_not() {
    require!("fuse");
    let sandbox = Sandbox::new();
    let [read, listed] = ["one", "two"].map(|hot| stored_app(&sandbox, hot, &[]));
    let _ = fs::remove_dir_all(sandbox.store().join("marks/use"));
    sandbox.sh(&format!("buildidfs mount m; ls -lR m/.ids; cat m/.ids/{read}/elf; buildidfs umount m")).ok();

    let marks = sandbox.sh("cat store/marks/use/*/*").ok();
    marks.prints(&read).omits(&listed);
}
