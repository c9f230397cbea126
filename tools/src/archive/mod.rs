//! The archive commands' work.
