//! Other stores, reached through one trait.
