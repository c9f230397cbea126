//! Shows a buildidfs store as a filesystem.

#![forbid(unsafe_code)]
