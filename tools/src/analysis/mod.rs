//! Reports, diffs, annotations and exports, made from a profile and the store alone.
//!
//! [`load`] reads a profile once and counts its distinct stacks; then it names each distinct
//! address once. Every view is computed from the resulting [`model::Recording`].

pub(crate) mod annotate;
mod columns;
pub(crate) mod diff;
pub(crate) mod export;
pub(crate) mod filter;
mod intern;
pub(crate) mod load;
pub(crate) mod model;
pub(crate) mod report;
mod symbols;
pub(crate) mod unresolved;
