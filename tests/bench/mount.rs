//! The mount beside a plain directory.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::process::Command;

use buildidfs_fuse::View;
use buildidfs_store::Store;

use crate::harness::{Bench, Target, Unit, time, time_command};
use crate::inputs::{large_program, nth_id, store_of};
use crate::support::{Mount, Run, Sandbox, build_id, wait_until};

const KINDS: [(&str, &[&str]); 2] =
    [("with passthrough", &[]), ("without passthrough", &["--no-passthrough"])];

pub(crate) fn run(bench: &Bench) {
    bench.case("mount-report", report);
    bench.case("mount-warm-read", warm_read);
    bench.case("mount-first-read", first_read);
    bench.case("mount-scale", scale);
}

/// Passthrough is for root alone.
fn kinds() -> &'static [(&'static str, &'static [&'static str])] {
    &KINDS[usize::from(!rustix::process::geteuid().is_root())..]
}

/// A store with the large program as `app`, and its id.
fn large_store() -> (Sandbox, String) {
    let sandbox = Sandbox::new();
    fs::copy(large_program(), sandbox.path("app")).unwrap();
    sandbox.buildidfs(&["add", "--no-sources", "app"]).ok();
    let id = build_id(sandbox.path("app"));
    (sandbox, id)
}

fn report(bench: &Bench) {
    require!("fuse", "perf", "perf-events");
    let (sandbox, _) = large_store();
    sandbox.buildidfs(&["record", "--no-sources", "-g", "--", "./app", "verify"]).ok();
    fs::remove_file(sandbox.path("app")).and_then(|()| fs::create_dir(sandbox.path("plain"))).unwrap();
    let view = View::shared(Store::at(sandbox.store()).unwrap());
    view.copy(&view.excerpt(view.ids().unwrap()).unwrap(), &sandbox.path("plain")).unwrap();

    let perf = |dir: &Path| {
        let mut perf = sandbox.command("perf");
        perf.arg("--buildid-dir").arg(dir).args(["report", "--stdio", "--quiet", "--no-inline"]);
        perf
    };
    for (kind, flags) in kinds() {
        let mount = sandbox.mount("m", flags);
        let (mut ours, mut plain) = (perf(mount.root()), perf(&sandbox.path("plain")));
        assert_eq!(ours.ok().prints("buildidfs").stdout, plain.ok().stdout);
        let [ours, plain] = bench.medians_of(
            bench.rounds() * 6,
            [&mut || time_command(&mut ours), &mut || time_command(&mut plain)],
        );
        let work = format!("`perf report` through a warm mount, {kind}");
        bench.report(&work, Unit::Seconds, ours, ("a plain directory", plain), Target::AtMost(1.05));
    }
}

/// Opens and reads a file as `cat` does.
fn read(path: &Path) -> f64 {
    let mut buffer = vec![0; 128 << 10];
    time(|| {
        let mut file = File::open(path).unwrap();
        while file.read(&mut buffer).unwrap() > 0 {}
    })
}

fn warm_read(bench: &Bench) {
    require!("fuse");
    let (sandbox, id) = large_store();
    let (plain, paged) = (sandbox.path("app"), sandbox.path("paged"));
    // FUSE caches single pages. A disk's filesystem may use larger ones, unless it is written a page at a time.
    let mut copy = File::create(&paged).unwrap();
    sandbox.read(&plain).chunks(4096).for_each(|page| copy.write_all(page).unwrap());
    for (kind, flags) in kinds() {
        let mount = sandbox.mount("m", flags);
        let ours = mount.by_id(&id, "/elf");
        assert!(sandbox.read(&ours) == sandbox.read(&plain));
        let [ours, plain, paged] = bench.medians_of(
            bench.rounds() * 10,
            [&mut || read(&ours), &mut || read(&plain), &mut || read(&paged)],
        );
        let work = format!("warm read of {}, {kind}", megabytes(&sandbox));
        bench.report(&work, Unit::Seconds, ours, ("a plain file", plain), Target::AtMost(1.1));
        if !flags.is_empty() {
            bench.report(&work, Unit::Seconds, ours, ("one cached in 4 KiB pages", paged), Target::None);
        }
    }
}

fn megabytes(sandbox: &Sandbox) -> String {
    format!("{} MB", sandbox.path("app").metadata().unwrap().len() / 1_000_000)
}

fn first_read(bench: &Bench) {
    require!("fuse", "b3sum");
    let (sandbox, id) = large_store();
    let quietly = |program: &str, file: &Path| {
        time_command(sandbox.command("sh").args(["-c", "exec $0 $1 > /dev/null", program]).arg(file))
    };
    for (kind, flags) in kinds() {
        // A new daemon has checked nothing, and a new mount has no pages.
        let mut ours = || quietly("cat", &sandbox.mount("m", flags).by_id(&id, "/elf"));
        let mut peer = || quietly("b3sum", Path::new("app")) + quietly("cat", Path::new("app"));
        let [ours, peer] = bench.medians_of(bench.rounds() * 3, [&mut ours, &mut peer]);
        let work = format!("first read of {}, with its check, {kind}", megabytes(&sandbox));
        bench.report(&work, Unit::Seconds, ours, ("`b3sum` plus `cat`", peer), Target::AtMost(2.0));
    }
}

fn scale(bench: &Bench) {
    require!("fuse");
    let sandbox = Sandbox::new();
    let [large, small] = [100_000, 10_000].map(store_of);
    let mount = |store: &Path| sandbox.mount("m", &["--store", store.to_str().unwrap()]);
    let compare = |work: &str, measure: &dyn Fn(&Path) -> f64| {
        let [large, small] =
            bench.medians_of(bench.rounds() * 3, [&mut || measure(&large), &mut || measure(&small)]);
        bench.report(
            &format!("{work}, 100,000 ids"),
            Unit::Seconds,
            large,
            ("10,000 ids", small),
            Target::AtMost(1.25),
        );
    };
    compare("mount start", &|store| {
        let mut mounted: Option<Mount> = None;
        time(|| mounted = Some(mount(store)))
    });
    compare("first lookup of `.build-id/xx/REST/elf`", &|store| {
        let mount = mount(store);
        let paths: Vec<_> = (0..1000).map(|index| mount.by_id(&nth_id(index).to_string(), "/elf")).collect();
        time(|| assert!(paths.iter().all(|path| path.exists()))) / paths.len() as f64
    });

    for (store, ids) in [(small, "10,000"), (large, "100,000")] {
        let daemon = sandbox.buildidfs(&["mount", "--foreground", "m", "--store"]).arg(store).start();
        wait_until("the mount is ready", || daemon.stderr().contains("mounted on"));
        // With -size, find looks up every name, and not only the directories.
        let mut find = Command::new("find");
        let seconds = time_command(find.arg(sandbox.path("m")).args(["-size", "+1G"]));
        let status = fs::read_to_string(format!("/proc/{}/status", daemon.pid())).unwrap();
        let peak = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
        let work = format!("the daemon's peak memory in a `find` of {ids} ids ({seconds:.0} s)");
        bench.report(&work, Unit::Bytes, peak.unwrap() * 1024.0, ("the limit", 64e6), Target::AtMost(1.0));
        sandbox.buildidfs(&["umount", "m"]).ok();
    }
}
