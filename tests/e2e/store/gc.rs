//! `gc` and `rm`.

use crate::support::{Run, Sandbox, build_id};

/// Adds a program of about 100 kB, as if `days` ago.
fn added_days_ago(s: &Sandbox, name: &str, days: u32) -> String {
    let id = build_id(s.spinner(name, name, &["-DPAD=85000"]));
    s.sh(&format!("buildidfs add {name}; touch -d '{days} days ago' store/facts/*/{id}/*")).ok();
    id
}

#[test]
fn the_least_recently_used_go_first() {
    let s = Sandbox::new();
    let [used, old, newer] =
        [("used", 30), ("old", 20), ("newer", 10)].map(|(name, days)| added_days_ago(&s, name, days));
    s.serves(&[&used], "used");
    s.buildidfs(&["gc", "--max-size", "250k", "--dry-run"]).ok().prints(&old).says("would evict 1 id");
    assert_eq!(s.ids().len(), 3);
    s.buildidfs(&["gc", "--max-size", "250 KiB"]).ok().prints(&old).omits(&newer);
    s.buildidfs(&["gc", "--max-age", "1w"]).ok().prints(&newer);
    assert_eq!(s.ids(), [used]);
    s.buildidfs(&["gc", "--max-size", "0"]).ok().says("grace period").says("evicted 0 ids");
    s.buildidfs(&["verify"]).ok();
}

#[test]
fn objects_wait_in_the_trash_where_a_writer_finds_them_again() {
    let s = Sandbox::new();
    let [back, _] = ["back", "gone"].map(|name| added_days_ago(&s, name, 9));
    s.buildidfs(&["gc", "--max-age", "1d"]).ok();
    assert_eq!((s.stored_files("objects").len(), s.stored_files("trash").len()), (0, 2));
    s.buildidfs(&["gc"]).ok();
    assert_eq!(s.stored_files("trash").len(), 2);
    s.sh("buildidfs add back; touch -d '2 hours ago' store/trash/*/*; buildidfs gc").ok();
    assert_eq!((s.stored_files("objects").len(), s.stored_files("trash").len()), (1, 0));
    s.serves(&[&back], "back");
}

#[test]
fn an_object_in_the_trash_is_read_and_restored_while_a_fact_needs_it() {
    let s = Sandbox::new();
    let id = s.added("app");
    s.sh("mv store/objects/* store/trash; touch -d '9 days ago' store/trash/*/*").ok();
    s.serves(&[&id], "app");
    s.buildidfs(&["gc"]).ok();
    assert_eq!((s.stored_files("objects").len(), s.stored_files("trash").len()), (1, 0));
}

#[test]
fn what_a_named_profile_needs_stays_until_the_name_goes() {
    require!("perf-events");
    let s = Sandbox::new();
    let [named, unnamed] = ["named", "unnamed"].map(|name| build_id(s.spinner(name, name, &[])));
    s.sh("buildidfs record --name keep -- ./named 20; buildidfs record -- ./unnamed 20").ok();
    s.buildidfs(&["profiles"]).ok().prints("keep ").prints("binaries");
    s.buildidfs(&["gc", "--max-size", "0", "--grace", "0"]).ok().prints(&unnamed).says("1 manifest");
    s.serves(&[&named], "named");
    s.buildidfs(&["report", "-i", "keep"]).ok().prints("named");

    s.buildidfs(&["rm", &named]).exits(1).says("`keep`");
    s.buildidfs(&["rm", "keep", "no-such"]).exits(1).says("no-such");
    s.buildidfs(&["rm", "keep"]).ok();
    assert_eq!(s.buildidfs(&["profiles", "--json"]).ok().json(), serde_json::json!([]));
    s.buildidfs(&["gc", "--max-size", "0", "--grace", "0"]).ok();
    for directory in ["objects", "trash", "facts", "manifests"] {
        assert_eq!(s.stored_files(directory), [] as [std::path::PathBuf; 0]);
    }
}

#[test]
fn sources_live_and_die_with_their_binary() {
    let s = Sandbox::new();
    s.sh("cp $FIXTURES/spin.c .; cc -g -Wl,--build-id spin.c -o app; buildidfs add --source-root . app").ok();
    let id = build_id(s.path("app"));
    s.buildidfs(&["gc", "--grace", "0"]).ok();
    s.serves(&[&id, "source", "spin.c"], "spin.c");
    s.sh(&format!("buildidfs rm {id}; buildidfs gc --grace 0")).ok();
    assert!(s.stored_files("objects").is_empty());
}

#[test]
fn a_configured_budget_is_kept_without_being_asked() {
    let s = Sandbox::new();
    s.configure("max-size = '350k'\ngrace = 0");
    let ids: Vec<String> = (0..6).map(|index| added_days_ago(&s, &format!("p{index}"), 9 - index)).collect();
    let size: u64 = s.stored_files("objects").iter().map(|file| file.metadata().unwrap().len()).sum();
    assert!(size <= 350 << 10 && size > 150 << 10, "{size}");
    assert!(s.ids().contains(&ids[5]) && !s.ids().contains(&ids[0]));
}

#[test]
fn damage_stops_gc_before_it_deletes_anything() {
    let s = Sandbox::new();
    s.added("app");
    super::damage(&s.stored_files("facts")[0], super::flip_middle);
    s.buildidfs(&["gc", "--grace", "0"]).exits(1).says("is damaged").says("buildidfs verify");
    assert_eq!(s.stored_files("objects").len(), 1);
}
