//! Benchmarks: archive and restore, beside `perf archive` and `tar xf` on the same binaries.

use crate::harness::{Bench, Target, Unit, time_and_memory, time_command};
use crate::inputs::large_program;
use crate::support::{Run, Sandbox};

pub(crate) fn run(bench: &Bench) {
    bench.case("archive", |bench| {
        require!("perf", "perf-events", "bzip2");
        let sandbox = Sandbox::new();
        sandbox.configure("");
        std::fs::copy(large_program(), sandbox.path("program")).unwrap();
        // Stock perf records, so that both archive the binaries in its table; ours has the profile on top.
        let record =
            "perf record -q -F 10000 -- sh -c 'for i in $(seq 30); do ./program --help; done' >/dev/null";
        sandbox.sh(&format!("{record}; buildidfs archive --no-sources -o plain.tar")).ok();

        let archive = |name| sandbox.buildidfs(&["archive", "--no-sources", "-o", name]);
        let [xz, zstd, perf] = bench.medians_of(
            bench.rounds().min(3),
            [
                &mut || time_command(&mut archive("a.tar.xz")),
                &mut || time_command(&mut archive("a.tar.zst")),
                &mut || time_command(&mut sandbox.sh("perf archive")),
            ],
        );
        let size = |name| std::fs::metadata(sandbox.path(name)).unwrap().len() as f64;
        let (input, theirs) =
            (format!("{:.0} MB", size("plain.tar") / 1e6), ("perf archive", size("perf.data.tar.bz2")));
        bench.report(
            &format!("archive {input}, xz"),
            Unit::Seconds,
            xz,
            ("perf archive", perf),
            Target::AtMost(1.0),
        );
        bench.report("its size", Unit::Bytes, size("a.tar.xz"), theirs, Target::AtMost(1.0));
        bench.report(
            &format!("archive {input}, zstd"),
            Unit::Seconds,
            zstd,
            ("perf archive", perf),
            Target::AtMost(0.2),
        );
        bench.report("its size", Unit::Bytes, size("a.tar.zst"), theirs, Target::AtMost(1.0));

        let fresh = |mut command| {
            sandbox.sh("rm -rf out; mkdir out; sync -f .").ok();
            time_command(&mut command)
        };
        let restore = |name| sandbox.buildidfs(&["--store", "out/store", "restore", name, "-C", "out"]);
        let [xz, zstd, tar] = bench.medians_of(
            bench.rounds().min(3),
            [&mut || fresh(restore("a.tar.xz")), &mut || fresh(restore("a.tar.zst")), &mut || {
                fresh(sandbox.sh("tar xf perf.data.tar.bz2 -C out"))
            }],
        );
        for (work, ours) in [("restore it, xz", xz), ("restore it, zstd", zstd)] {
            bench.report(work, Unit::Seconds, ours, ("tar xf", tar), Target::AtMost(1.0 / 3.0));
        }
        for (work, command) in [("archive", archive("a.tar.xz")), ("restore", restore("a.tar.xz"))] {
            let (memory, peer) = (time_and_memory(&command).1, ("the files", size("plain.tar")));
            bench.report(&format!("peak memory of {work}, xz"), Unit::Bytes, memory, peer, Target::None);
        }
    });
}
