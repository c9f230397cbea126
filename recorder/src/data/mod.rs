//! The perf.data format: pure reading and writing.
