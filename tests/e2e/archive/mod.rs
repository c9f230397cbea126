//! End-to-end tests: archive.
