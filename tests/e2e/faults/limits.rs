//! Input past a stated limit is refused, under a memory cap that is far below what it claims.

use crate::support::{Finished, Run, Sandbox};

/// Runs `buildidfs` with 512 MiB for its data, and requires an ordinary error.
#[track_caller]
fn refused(s: &Sandbox, arguments: &str) -> Finished {
    s.sh(&format!("ulimit -d $((512 << 10)); buildidfs {arguments}")).exits(1)
}

/// Writes `bytes` as the start of a sparse file of 64 GiB.
fn vast(s: &Sandbox, name: &str, bytes: &[u8]) {
    std::fs::File::options().write(true).open(s.write(name, bytes)).unwrap().set_len(64 << 30).unwrap();
}

#[test]
fn an_elf_file_or_core_that_claims_vast_tables() {
    let s = Sandbox::new();
    let program = s.read(s.spinner("app", "hot", &[]));
    let table = u64::from_le_bytes(program[0x28..0x30].try_into().unwrap()) as usize;

    // Counts that do not fit the header stand in section 0.
    let mut sections = program.clone();
    sections[0x3c..0x3e].fill(0);
    sections[table + 32..table + 40].copy_from_slice(&(1_u64 << 29).to_le_bytes());
    vast(&s, "sections", &sections);
    refused(&s, "add sections").says("sections: ").says("more than");

    let mut segments = program.clone();
    segments[0x38..0x3a].fill(0xff);
    segments[table + 44..table + 48].copy_from_slice(&(1_u32 << 29).to_le_bytes());
    vast(&s, "segments", &segments);
    refused(&s, "add segments").says("segments: ").says("more than");

    let mut names = program.clone();
    let index = usize::from(u16::from_le_bytes([program[0x3e], program[0x3f]]));
    names[table + 64 * index + 32..][..8].copy_from_slice(&(32_u64 << 30).to_le_bytes());
    vast(&s, "names", &names);
    refused(&s, "add names").says("names: ").says("more than");

    let mut core = program;
    core[0x10] = 4;
    core[0x40] = 4;
    core[0x40 + 32..][..8].copy_from_slice(&(32_u64 << 30).to_le_bytes());
    vast(&s, "core", &core);
    refused(&s, "add core").says("core: ").says("1 GiB");
}

#[test]
fn a_small_core_that_maps_one_page_as_countless_libraries() {
    let (s, count) = (Sandbox::new(), 200_000);
    let words = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<u8>>();
    let ranges = words(&[0x1000, 0x2000, 0]).repeat(count);
    let files = [words(&[count as u64, 4096]), ranges, b"a\0b\0".repeat(count / 2)].concat();
    let note = [words(&[5 | (files.len() as u64) << 32]), b"ELIFCORE\0\0\0\0".into(), files].concat();

    // Any program's header will do, with the type of a core and two segments.
    let mut header = s.read(s.spinner("app", "hot", &[]))[..64].to_vec();
    (header[0x10], header[0x38]) = (4, 2);
    header[0x28..0x30].fill(0);
    let load = words(&[1, 0, 0x1000, 0, 4096, 4096, 0]);
    let notes = words(&[4, 64 + 2 * 56, 0, 0, note.len() as u64, 0, 0]);
    s.write("core", [header, load, notes, note].concat());
    refused(&s, "add core").says("core: ").says("65536 libraries");
}

#[test]
fn a_vast_record_configuration_or_kallsyms() {
    let s = Sandbox::new();
    let id = s.added("app");
    vast(&s, "vast", b"");
    refused(&s, &format!("add --kallsyms vast --build-id {id}")).says("vast: ").says("256 MiB");
    s.sh("mv -f vast store/facts/*/*/*").ok();
    refused(&s, &format!("cat {id}")).says("16 MiB");
    refused(&s, "verify").prints("16 MiB");
    vast(&s, "home/buildidfs.toml", b"");
    refused(&s, "ls").says("1 MiB");
}

#[test]
fn a_tar_member_with_a_vast_name() {
    let s = Sandbox::new();
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(tar::EntryType::GNULongName);
    header.set_size(4 << 30);
    header.set_cksum();
    vast(&s, "long.tar", header.as_bytes());
    refused(&s, "add long.tar").says("long.tar: ").says("1 MiB");
    refused(&s, "restore long.tar").says("long.tar");
}

#[test]
fn a_profile_that_claims_vast_sections() {
    let s = Sandbox::new();
    let header = [u64::from_le_bytes(*b"PERFILE2"), 104, 144, 104, 144 << 28, 200, 1 << 35, 0, 0, 0, 0, 0, 0];
    vast(&s, "vast.data", &header.map(u64::to_le_bytes).concat());
    for command in ["report -i", "buildid-list -i"] {
        refused(&s, &format!("{command} vast.data")).says("vast.data");
    }
}
