//! Benchmarks: store.

use crate::harness::Bench;

pub(crate) fn run(_bench: &Bench) {}
