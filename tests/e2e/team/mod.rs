//! End-to-end tests: team.
