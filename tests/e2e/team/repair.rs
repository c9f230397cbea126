//! Damage on the other side of a push or pull.

use super::servers::Server;
use super::{damage, files, program};
use crate::support::{Run, Sandbox};

fn spoil(bytes: &mut [u8]) {
    let end = bytes.len();
    bytes[end - 30..].fill(b'x');
}

/// A server and a directory: the address of each, and the machine whose store it is.
fn on_each_remote(test: impl Fn(&str, &Sandbox)) {
    let (server, share) = (Server::start(&[]), Sandbox::new());
    test(&server.remote, &server.machine);
    test(share.store().to_str().unwrap(), &share);
}

#[test]
fn a_push_with_repair_replaces_every_kind_of_damaged_file() {
    on_each_remote(|remote, team| {
        let builder = Sandbox::new();
        let loose = program(&builder, "loose", "loose", 0);
        team.buildidfs(&["add"]).arg(builder.path("loose")).ok();
        let builds = ["old", "new"].map(|hot| {
            let build = program(&builder, "app", hot, 1);
            builder.buildidfs(&["push", remote, "app", "loose"]).ok();
            build
        });
        let push =
            |args: &[&str]| builder.buildidfs(&["push", remote, "--all", "--json"]).args(args).ok().json();
        assert_eq!(push(&["--repair"])["objects"], 0);

        let raw = buildidfs_store::Hash::of(&loose.bytes).to_string();
        for (directory, ending) in
            [("objects", ".delta"), ("objects", ".pack"), ("objects", &raw), ("facts", "")]
        {
            let victims = files(team.store().join(directory), ending);
            victims.iter().for_each(|file| damage(file, |bytes| spoil(bytes)));
            assert_eq!(push(&[])["objects"], 0);
            team.buildidfs(&["verify"]).exits(1).prints("--repair");
            push(&["--repair"]);
            team.buildidfs(&["verify"]).ok();
        }
        builds.iter().chain([&loose]).for_each(|build| build.is_on(team, &[]));
    });
}

#[test]
fn a_pull_with_repair_replaces_damaged_objects_sources_and_facts() {
    let (builder, reader) = (Sandbox::new(), Sandbox::new());
    let team = builder.path("team").display().to_string();
    builder.sh("cp $FIXTURES/spin.c .; cc -g -Wl,--build-id spin.c -o app; buildidfs push team app --source-root .").ok();
    reader.buildidfs(&["pull", &team, "--all"]).ok().says("pulled 3 objects");
    for directory in ["objects", "facts"] {
        files(reader.store().join(directory), "").iter().for_each(|file| damage(file, |bytes| spoil(bytes)));
    }
    reader.buildidfs(&["verify"]).exits(1);
    reader.buildidfs(&["pull", &team, "--all", "--repair"]).ok().says("pulled 3 objects");
    reader.buildidfs(&["verify"]).ok();
}

#[test]
fn no_delta_is_stored_against_a_damaged_base() {
    on_each_remote(|remote, team| {
        let builder = Sandbox::new();
        let push = |hot| {
            let build = program(&builder, "app", hot, 2);
            let moved = builder.buildidfs(&["push", remote, "app", "--json"]).ok().json();
            build.is_on(team, &[]);
            moved["deltas"].clone()
        };
        push("old");
        damage(&files(team.store(), ".pack")[0], |bytes| spoil(bytes));
        assert_eq!([push("new"), push("newer")], [0, 1]);
    });
}

#[test]
fn a_push_with_repair_brings_a_lost_base_back_as_a_pack() {
    on_each_remote(|remote, team| {
        let builder = Sandbox::new();
        // The last base resembles the first, which could become a delta against it.
        let builds = [("base", 1), ("delta", 1), ("next_base", 2), ("last", 1)].map(|(hot, seed)| {
            let build = program(&builder, "app", hot, seed);
            builder.buildidfs(&["push", remote, "app"]).ok();
            build
        });
        let base = buildidfs_store::Hash::of(&builds[0].bytes);
        std::fs::remove_file(&files(team.store(), &format!("{base}.pack"))[0]).unwrap();
        builder.buildidfs(&["push", "--repair", remote, &builds[0].id]).ok();
        team.buildidfs(&["verify"]).ok();
        builds.iter().for_each(|build| build.is_on(team, &[]));
    });
}

#[test]
fn a_pull_with_repair_that_fails_deletes_no_sound_delta() {
    let (builder, reader) = (Sandbox::new(), Sandbox::new());
    let team = builder.path("team").display().to_string();
    let [base, delta] = ["base", "delta"].map(|hot| {
        let build = program(&builder, "app", hot, 1);
        builder.buildidfs(&["push", "team", "app"]).ok();
        build
    });
    reader.sh(&format!("cp -a {team} store")).ok();
    damage(&files(reader.store(), ".pack")[0], |bytes| spoil(bytes));
    std::fs::remove_file(&files(&team, ".delta")[0]).unwrap();
    reader.buildidfs(&["pull", "--repair", &team, "--all"]).exits(1);
    reader.buildidfs(&["add"]).arg(reader.write("base", &base.bytes)).ok();
    delta.is_on(&reader, &[]);
}
