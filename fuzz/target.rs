//! Every fuzz target: the binary's name picks the parser.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| buildidfs::fuzz::run(env!("CARGO_BIN_NAME"), input));
