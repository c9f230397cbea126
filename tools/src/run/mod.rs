//! Running a command against a private mount.

pub(crate) mod perfconfig;
