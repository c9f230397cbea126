//! Other people's recordings, from perf 3.4 to 6.16.

use std::collections::BTreeSet;

use super::{count_samples, count_with_perf};
use crate::support::{Run, Sandbox, corpus, versions};

#[test]
fn each_gives_its_samples_and_ids_and_any_perf_reads_its_export() {
    let Some(corpus) = corpus() else { return };
    let table = std::fs::read_to_string(corpus.join("EXPECTED.tsv")).unwrap();
    assert!(table.lines().count() > 1);
    let (sandbox, perfs) = (Sandbox::new(), versions("perf"));
    for row in table.lines().skip(1) {
        let [name, samples, _, ids] = row.split('\t').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let (file, samples) = (corpus.join(name), samples.parse::<usize>().unwrap());
        assert_eq!(count_samples(&file), samples, "{name}");

        let list = sandbox.buildidfs(&["buildid-list", "--json", "-i"]).arg(&file).ok().json();
        let found: BTreeSet<_> =
            list.as_array().unwrap().iter().filter_map(|line| line["build_id"].as_str()).collect();
        assert_eq!(found, ids.split_terminator(',').collect(), "{name}");

        sandbox.buildidfs(&["export", "--format", "perf", "-o", "portable.data", "-i"]).arg(&file).ok();
        for perf in &perfs {
            assert_eq!(count_with_perf(&sandbox, perf, "portable.data"), samples, "{name} with {perf:?}");
        }
    }
}
