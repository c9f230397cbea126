//! The profile commands' work.
