//! End-to-end tests: mount.
