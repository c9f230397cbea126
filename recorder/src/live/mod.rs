//! Sampling with perf_event_open, and capturing what runs.
