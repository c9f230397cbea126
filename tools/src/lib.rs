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

/// Locks a mutex whose value is valid between any two statements, so that a panic elsewhere is no obstacle.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
