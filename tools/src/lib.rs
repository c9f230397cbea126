//! The `buildidfs` command line, and the work that only it needs.

#![forbid(unsafe_code)]
#![allow(dead_code)]

mod analysis;
mod archive;
mod cli;
mod config;
mod ingest;
mod profile;
mod run;
mod server;
mod ui;

pub use cli::{definition, main};
