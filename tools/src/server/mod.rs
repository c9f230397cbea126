//! The server commands' work.
