//! The analysis commands' work.
