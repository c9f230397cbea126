//! `buildid-list` prints what perf's does.

use std::collections::BTreeSet;

use super::RECORD;
use crate::support::{Run, Sandbox, build_id, versions};

#[test]
fn it_agrees_with_perf() {
    require!("perf-events", "cc");
    let sandbox = Sandbox::new();
    sandbox.spinner("app", "hot_one", &[]);
    let lines =
        |command: String| sandbox.sh(&command).ok().stdout.lines().map(String::from).collect::<BTreeSet<_>>();
    for perf in versions("perf") {
        let perf = perf.display();
        let record = format!("{perf} {RECORD} -N");
        sandbox
            .sh(&format!(
                "{record} ./app; {record} -o - ./app >pipe.data; {record} --buildid-mmap -o mmap.data ./app"
            ))
            .ok();
        for options in ["", "-f -H", "-k", "-i app", "-i pipe.data", "-i - <pipe.data", "-i mmap.data"] {
            // Without an id, perf names the vdso after a temporary copy of its own.
            let theirs = lines(format!("{perf} buildid-list {options} | sed 's|/tmp/perf-vdso.*|[vdso]|'"));
            assert!(!theirs.is_empty());
            assert_eq!(lines(format!("buildidfs buildid-list {options}")), theirs, "{perf} {options}");
        }
    }
    assert!(!sandbox.store().exists());
}

#[test]
fn two_builds_at_one_path_are_two_lines_and_the_store_says_which_it_lacks() {
    require!("perf-events", "cc");
    let sandbox = Sandbox::new();
    let ids = [("app", "hot_one"), ("later", "hot_two")]
        .map(|(name, hot)| build_id(sandbox.spinner(name, hot, &[])));
    sandbox.sh(&format!("buildidfs {RECORD} -- sh -c './app; mv later app; ./app'")).ok();
    for options in [&[][..], &["-H"], &["--missing", "--store", "empty"]] {
        let list = sandbox.buildidfs(&["buildid-list"]).args(options).ok();
        ids.iter().fold(list, |list, id| list.prints(&format!("{id} {}\n", sandbox.path("app").display())));
    }
    assert_eq!(
        sandbox.buildidfs(&["buildid-list", "--missing", "--json"]).ok().json(),
        serde_json::json!([])
    );
}

#[test]
fn other_files_are_refused_by_name() {
    require!("cc");
    let sandbox = Sandbox::new();
    sandbox.write("notes", "no profile at all");
    sandbox.spinner("bare", "hot", &["-Wl,--build-id=none"]);
    sandbox.buildidfs(&["buildid-list", "-i", "notes"]).exits(1).says("notes: not a perf.data file");
    sandbox.buildidfs(&["buildid-list", "-i", "bare"]).exits(1).says("bare has no build-id");
}
