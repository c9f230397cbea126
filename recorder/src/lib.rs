//! Reads, writes and records perf.data for buildidfs.

#![deny(unsafe_code)]

pub mod data;
pub mod live;
