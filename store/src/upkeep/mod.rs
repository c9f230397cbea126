//! Checking a store and shrinking it, written once for the local store and for remotes.

mod gc;
mod local;
mod survey;
mod usage;
mod uses;
mod verify;

pub use gc::{Budget, Collected, Evicted, gc};
pub use verify::{Finding, Problem, Verified, repair, verify};
