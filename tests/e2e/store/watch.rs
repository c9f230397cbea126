//! `watch`.

use std::io::Write;

use rustix::process::Signal;

use crate::support::{Run, Running, Sandbox, build_id, wait_until};

fn watching(s: &Sandbox, flags: &[&str]) -> Running {
    std::fs::create_dir_all(s.path("out")).unwrap();
    let watch = s.buildidfs(&["watch", "out"]).args(flags).start();
    wait_until("it watches", || watch.stderr().contains("watching"));
    watch
}

/// Builds a program at `path`, and waits until the watcher reports it.
fn build(s: &Sandbox, watch: &Running, path: &str, hot: &str) {
    let id = build_id(s.spinner(path, hot, &[]));
    wait_until("the build is stored", || watch.stdout().contains(&id));
    s.serves(&[&id], path);
}

#[test]
fn old_new_moved_and_linked_builds_are_stored_with_events_or_polling() {
    for flags in [&[][..], &["--poll"]] {
        let s = Sandbox::new();
        let [old, moved, linked] = ["out/old", "elsewhere/deep/moved", "linked"]
            .map(|path| build_id(s.spinner(path, path.rsplit('/').next().unwrap(), &[])));
        let watch = watching(&s, flags);
        s.sh("mv elsewhere out; ln linked out").ok();
        build(&s, &watch, "out/new/sub/app", "first");
        build(&s, &watch, "out/new/sub/app", "second");
        wait_until("all are stored", || {
            [&old, &moved, &linked].iter().all(|id| watch.stdout().contains(*id))
        });
        watch.signal(Signal::INT);
        watch.finish().exited(0);
        assert_eq!(s.ids().len(), 5);
    }
}

#[test]
fn a_file_that_is_still_open_is_not_stored_however_whole_it_looks() {
    let s = Sandbox::new();
    let id = build_id(s.spinner("app", "slow", &[]));
    let whole = s.read("app");
    let mut holed = whole.clone();
    holed[0x1000..0x1100].fill(0);
    // One writer starts before the watcher, which has then seen no event of it.
    let start = |path| {
        let mut file = std::fs::File::create(s.write(path, "")).unwrap();
        file.write_all(&holed).map(|()| file).unwrap()
    };
    let early = start("out/early");
    let watch = watching(&s, &[]);
    let late = start("out/late");
    s.write("out/abandoned", &whole[..whole.len() / 2]);
    build(&s, &watch, "out/marker", "marker");
    assert!(!s.ids().contains(&id));

    for file in [early, late] {
        std::os::unix::fs::FileExt::write_all_at(&file, &whole, 0).unwrap();
    }
    wait_until("the build is stored", || watch.stdout().contains(&id));
    assert_eq!(s.buildidfs(&["show", "--json", &id]).ok().json()["files"].as_array().unwrap().len(), 1);
    s.serves(&[&id], "app");
}

#[test]
fn builds_are_found_after_the_event_queue_overflows() {
    let s = Sandbox::new();
    let watch = watching(&s, &[]);
    watch.signal(Signal::STOP);
    let limit = std::fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    // Equal events in a row merge, so two files take turns.
    let files = ["out/a", "out/b"].map(|path| std::fs::File::create(s.path(path)).unwrap());
    files
        .iter()
        .cycle()
        .take(limit.trim().parse::<usize>().unwrap() + 100)
        .for_each(|mut file| file.write_all(b"x").unwrap());
    let unseen = build_id(s.spinner("out/new/unseen", "unseen", &[]));
    watch.signal(Signal::CONT);
    wait_until("the build is stored", || watch.stdout().contains(&unseen));
    build(&s, &watch, "out/new/later", "later");
}

#[test]
fn a_directory_that_is_deleted_and_made_again_is_still_watched() {
    let s = Sandbox::new();
    let watch = watching(&s, &[]);
    build(&s, &watch, "out/app", "before");
    s.sh("rm -r out").ok();
    build(&s, &watch, "out/app", "after");
}

#[test]
fn a_directory_that_is_not_there_is_an_error() {
    Sandbox::new().buildidfs(&["watch", "absent"]).exits(1).says("absent: ");
}
