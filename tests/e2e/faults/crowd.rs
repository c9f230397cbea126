//! Eight writers, gc, compact and readers of the mount, all at once.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::is_long;
use crate::support::{Run, Sandbox, build_id};

#[test]
fn writers_gc_compact_and_readers_never_break_each_other() {
    require!("fuse");
    let s = Sandbox::new();
    let rounds = if is_long() { 60 } else { 4 };
    let template = s.read(s.spinner("template", "hot", &["-DPAD=300000"]));
    let own_id = hex::decode(build_id(s.path("template"))).unwrap();
    let at = template.windows(20).position(|bytes| bytes == own_id).unwrap();
    // Builds of one program, so that they are stored against each other.
    let program = |writer: u8, round: u8| {
        let id = [[writer, round]; 10].concat();
        (hex::encode(&id), [&template[..at], &id, &template[at + 20..]].concat())
    };
    s.buildidfs(&["ls"]).ok();
    let mount = s.mount("m", &[]);
    let done = AtomicBool::new(false);

    let write = |writer: u8| {
        for round in 0..rounds {
            let ((id, bytes), path) = (program(writer, round), format!("{writer}/app"));
            s.write(&path, bytes);
            // The second add relies on an object that gc may be taking.
            s.sh(&format!("buildidfs add {path}; buildidfs rm {id}; buildidfs add {path}")).ok();
            s.serves(&[&id], &path);
            if round % 2 == 1 {
                s.buildidfs(&["rm", &id]).ok();
            }
        }
    };
    let read = || {
        for (id, bytes) in (1..=8).flat_map(|writer| (0..rounds).map(move |round| program(writer, round))) {
            match std::fs::read(mount.by_id(&id, "/elf")) {
                Ok(served) => assert!(served == bytes, "wrong bytes for {id}"),
                Err(error) => assert_eq!(error.kind(), std::io::ErrorKind::NotFound, "{id}"),
            }
        }
        std::thread::sleep(std::time::Duration::from_millis(50));
    };
    let repeat = |work: &(dyn Fn() + Sync)| {
        while !done.load(Relaxed) {
            work();
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| repeat(&|| drop(s.buildidfs(&["gc", "--grace", "2s"]).ok())));
        scope.spawn(|| repeat(&|| drop(s.buildidfs(&["compact", "--all"]).ok())));
        scope.spawn(|| repeat(&|| drop(s.buildidfs(&["compact", "--all"]).ok())));
        scope.spawn(|| repeat(&read));
        scope.spawn(|| repeat(&read));
        let writers: Vec<_> = (1..=8).map(|writer| scope.spawn(move || write(writer))).collect();
        let outcomes: Vec<_> = writers.into_iter().map(|writer| writer.join()).collect();
        done.store(true, Relaxed);
        assert!(outcomes.iter().all(Result::is_ok));
    });

    s.sh("buildidfs verify; buildidfs gc --grace 0; buildidfs verify").ok();
    let kept: Vec<_> =
        (1..=8).flat_map(|writer| (0..rounds).step_by(2).map(move |round| program(writer, round))).collect();
    assert_eq!(s.ids(), kept.iter().map(|(id, _)| id.clone()).collect::<Vec<_>>());
    for (id, bytes) in kept {
        crate::support::wait_until("the mount shows it", || mount.by_id(&id, "/elf").exists());
        assert!(std::fs::read(mount.by_id(&id, "/elf")).unwrap() == bytes);
    }
}
