//! The run commands' work.
