//! `compact`, and the packed objects of a local store.

use std::time::{Duration, SystemTime};

use super::{Program, damage, files, program};
use crate::support::{Run, Sandbox};

/// Three builds of one program, added in order.
fn builds(machine: &Sandbox) -> [Program; 3] {
    ["one", "two", "three"].map(|hot| {
        let build = program(machine, "app", hot, 3);
        machine.buildidfs(&["add", "app"]).ok();
        build
    })
}

fn forms(machine: &Sandbox) -> [usize; 3] {
    let [all, packs, deltas] =
        ["", ".pack", ".delta"].map(|ending| files(machine.store().join("objects"), ending).len());
    [all - packs - deltas, packs, deltas]
}

#[test]
fn a_base_that_was_repaired_is_packed_whole_again() {
    let machine = Sandbox::new();
    let builds = builds(&machine);
    machine.sh("buildidfs push team --all; buildidfs compact --all").ok();
    damage(&files(machine.store(), ".pack")[0], Vec::clear);
    program(&machine, "app", "four", 3);
    machine.sh("buildidfs add app; buildidfs compact --all").ok();
    machine.buildidfs(&["pull", "team", &builds[0].id, "--repair"]).ok();
    machine.sh("buildidfs compact --all; buildidfs verify").ok();
    assert_eq!(forms(&machine), [0, 2, 2]);
    builds.iter().for_each(|build| build.is_on(&machine, &[]));
}

#[test]
fn only_cold_objects_are_packed() {
    let machine = Sandbox::new();
    let builds = builds(&machine);
    assert_eq!(machine.buildidfs(&["compact", "--json"]).ok().json()["warm"], 3);
    for file in files(machine.store().join("objects"), "") {
        let month_ago = SystemTime::now() - Duration::from_secs(30 * 86_400);
        std::fs::File::open(file).unwrap().set_modified(month_ago).unwrap();
    }
    // Adding the last build again is a use of it.
    machine
        .sh("rm -rf store/marks/use; buildidfs add app; buildidfs compact")
        .ok()
        .says("left 1 recent object");
    assert_eq!(forms(&machine), [1, 1, 1]);
    machine.buildidfs(&["compact", "--all"]).ok();
    assert_eq!(forms(&machine), [0, 1, 2]);
    builds.iter().for_each(|build| build.is_on(&machine, &[]));
    machine.sh("buildidfs verify; buildidfs add app; buildidfs compact --all").ok();
    assert_eq!(forms(&machine), [0, 1, 2]);
}

#[test]
fn gc_keeps_a_base_as_long_as_a_delta_needs_it() {
    let machine = Sandbox::new();
    let [base, second, third] = builds(&machine);
    machine.buildidfs(&["compact", "--all"]).ok();
    let drop =
        |id: &str| machine.sh(&format!("buildidfs rm {id}; buildidfs gc --grace 0; buildidfs verify")).ok();
    drop(&base.id);
    drop(&second.id);
    third.is_on(&machine, &[]);
    assert_eq!(forms(&machine), [0, 1, 1]);
    drop(&third.id);
    assert_eq!(forms(&machine), [0, 0, 0]);
}

#[test]
fn a_damaged_or_missing_base_is_an_error() {
    let machine = Sandbox::new();
    let builds = builds(&machine);
    machine.buildidfs(&["compact", "--all"]).ok();
    let base = &files(machine.store(), ".pack")[0];
    damage(base, |bytes| bytes[200_000] ^= 1);
    for build in &builds {
        let read = machine.buildidfs(&["cat", &build.id]).exits(1).says(".pack is damaged");
        assert!(build.bytes.starts_with(&read.bytes));
    }
    std::fs::remove_file(base).unwrap();
    let said = builds.map(|build| machine.buildidfs(&["cat", &build.id]).exits(1).stderr);
    assert_eq!(
        said.iter().filter(|said| said.contains(".delta is damaged: its base")).count(),
        2,
        "{said:?}"
    );
    machine.buildidfs(&["verify"]).exits(1);
}

#[test]
fn runs_at_once_cannot_take_away_a_base() {
    let machine = Sandbox::new();
    let builds = builds(&machine);
    let runs: Vec<_> = (0..4).map(|_| machine.buildidfs(&["compact", "--all"]).start()).collect();
    runs.into_iter().for_each(|run| drop(run.finish().exited(0)));
    assert_eq!(forms(&machine)[0], 0);
    builds.iter().for_each(|build| build.is_on(&machine, &[]));
    machine.buildidfs(&["verify"]).ok();
}

#[test]
fn a_loose_object_outlives_a_damaged_pack_of_it() {
    let machine = Sandbox::new();
    let app = program(&machine, "app", "hot", 1);
    machine.sh("buildidfs add app; buildidfs compact --all").ok();
    damage(&files(machine.store(), ".pack")[0], |bytes| bytes.truncate(5000));
    machine.write(files(machine.store(), ".pack")[0].with_extension(""), &app.bytes);
    machine.buildidfs(&["compact", "--all"]).exits(1).says("is damaged");
    app.is_on(&machine, &[]);
}
