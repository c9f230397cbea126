//! The ingest commands' work.
