//! Reports, diffs, annotations and exports, made from a profile and the store alone.
//!
//! [`load`] reads a profile once and counts its distinct stacks; then it names each distinct
//! address once. Every view is computed from the resulting [`model::Recording`].

pub(crate) mod annotate;
mod columns;
pub(crate) mod diff;
pub(crate) mod export;
pub(crate) mod filter;
mod intern;
pub(crate) mod load;
pub(crate) mod model;
pub(crate) mod report;
mod symbols;
pub(crate) mod unresolved;

#[cfg(any(test, fuzzing))]
pub(crate) use symbols::exercise::{exercise_elf, exercise_text};

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn no_damaged_byte_makes_a_reader_panic() {
        let directory = tempfile::tempdir().unwrap();
        let (source, library) = (directory.path().join("a.c"), directory.path().join("a.so"));
        std::fs::write(&source, "int other(void); int one(void) { return other() + 1; }").unwrap();
        let flags = ["-g", "-shared", "-fPIC", "-nostdlib", "-Wl,-N", "-o"];
        assert!(Command::new("cc").args(flags).args([&library, &source]).output().unwrap().status.success());
        let elf = (exercise_elf as fn(&[u8]), std::fs::read(library).unwrap());
        let texts =
            [&b"ffffffffffffff00 T _text\nffffffffffffff10 ff name\n"[..], b"_ZN1a1bIiEEvT_.cold@plt"];
        for (exercise, whole) in
            texts.map(|text| (exercise_text as fn(&[u8]), text.to_vec())).into_iter().chain([elf])
        {
            for index in 0..whole.len() {
                let mut damaged = whole.clone();
                damaged[index] ^= 0xff;
                exercise(&damaged);
            }
        }
    }
}
