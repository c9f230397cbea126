//! A flipped or missing byte in each kind of stored file.

use super::{RECORD, is_long};
use crate::store::{damage, flip_middle};
use crate::support::Run;

#[test]
fn damage_to_any_file_is_found_and_never_served() {
    require!("perf-events");
    let s = RECORD.prepare();
    s.sh("cp one app; buildidfs add app; cp two app; buildidfs add app; buildidfs compact --all
          buildidfs record -e cpu-clock:u --name run --source-root . ./one; buildidfs rm $(< kept.id); buildidfs add kept")
        .ok();
    let readers = [
        "cat $(< one.id)",
        "cat $(< two.id)",
        "cat $(< one.id) source tiny.c",
        "ls --json",
        "profiles --json",
        "export -i run --format folded -o -",
    ];
    let read = |arguments: &str| s.sh(&format!("buildidfs {arguments}")).finish();
    let sound = readers.map(|arguments| read(arguments).exited(0).bytes);

    let mut kinds = std::collections::BTreeSet::new();
    for file in s.stored_files("") {
        let path = file.strip_prefix(s.store()).unwrap().to_str().unwrap();
        let top =
            path.split('/').take(if path.starts_with("marks") || path.starts_with("cache") { 2 } else { 1 });
        let first_of_kind =
            kinds.insert((top.collect::<Vec<_>>().join("/"), file.extension().map(ToOwned::to_owned)));
        let original = s.read(&file);
        if original.is_empty() || !(first_of_kind || is_long()) {
            continue;
        }
        for change in [flip_middle, |bytes: &mut Vec<u8>| bytes.truncate(bytes.len() - 2)] {
            damage(&file, change);
            s.buildidfs(&["verify"]).exits(i32::from(!path.starts_with("cache")));
            for (arguments, sound) in readers.iter().zip(&sound) {
                let got = read(arguments);
                let is_start = !arguments.starts_with("cat") || sound.starts_with(&got.bytes);
                let explained = ["damaged", "format"].iter().any(|word| got.stderr.contains(word));
                assert!(got.bytes == *sound || (explained && is_start), "with {path} damaged, {got}");
            }
            damage(&file, |bytes| bytes.clone_from(&original));
        }
    }
    let kinds: Vec<String> = kinds
        .iter()
        .map(|(top, ending)| format!("{top}{}", ending.as_ref().map_or("", |e| e.to_str().unwrap())))
        .collect();
    for kind in [
        "format",
        "objects",
        "objectspack",
        "objectsdelta",
        "facts",
        "manifests",
        "marks/name",
        "marks/removal",
        "marks/use",
    ] {
        assert!(kinds.iter().any(|found| found == kind), "no {kind} among {kinds:?}");
    }
}
