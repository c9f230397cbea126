//! The `buildidfs` command line, and the work that only it needs.

#![forbid(unsafe_code)]

mod analysis;
mod archive;
mod cli;
mod config;
mod doctor;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod ids;
mod ingest;
mod profile;
mod run;
mod server;
mod ui;

pub use cli::{definition, main};
