//! Profiles in the formats of other tools.

pub(crate) mod flamegraph;
pub(crate) mod folded;
pub(crate) mod pprof;
