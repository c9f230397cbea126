//! A bad archive gives a clear error, no profile, and a valid store.

use std::io::Write;

use tar::{EntryType, Header};

use super::RECORD;
use crate::support::{Run, Sandbox, build_id};

#[track_caller]
fn refused(archive: &[u8], why: &str) {
    let receiver = Sandbox::new();
    receiver.write("deep/down/bad", archive);
    let restore = receiver.buildidfs(&["restore", "deep/down/bad", "-C", "deep/down/out"]).exits(1);
    restore.says("cannot restore deep/down/bad").says(why).omits("\x1b");
    assert_eq!(receiver.sh("find deep -not -type d").ok().stdout, "deep/down/bad\n");
    receiver.buildidfs(&["verify"]).ok();
}

/// A tar header with whatever name and size.
fn header(kind: EntryType, name: &str, link: &str, size: u64) -> Vec<u8> {
    let mut header = Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.as_old_mut().linkname[..link.len()].copy_from_slice(link.as_bytes());
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_cksum();
    header.as_bytes().to_vec()
}

fn ended(member: Vec<u8>) -> Vec<u8> {
    [member, vec![0; 1024]].concat()
}

#[test]
fn nothing_leads_out_of_the_archive() {
    for name in ["../perf.data", "a/../../\x1b[2J", "/perf.data"] {
        refused(&ended(header(EntryType::Regular, name, "", 0)), "the path leads out of the archive");
    }
    for (kind, target) in
        [(EntryType::Symlink, "../../up"), (EntryType::Symlink, "/"), (EntryType::Link, "../up")]
    {
        refused(&ended(header(kind, "a/link", target, 0)), "leads out of the archive");
    }
    refused(&ended(header(EntryType::Fifo, "pipe", "", 0)), "neither a file, a directory nor a link");
}

#[test]
fn other_files_are_no_archives() {
    refused(b"", "cannot read it as a tar");
    refused(&b"some text\n".repeat(100), "cannot read it as a tar");
    refused(&ended(Vec::new()), "holds no profile");
}

#[test]
fn bombs_are_stopped() {
    let packed = |start: Vec<u8>, fill: u8| {
        let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
        encoder.write_all(&start).and_then(|()| encoder.write_all(&vec![fill; 8 << 20])).unwrap();
        encoder.finish().unwrap()
    };
    let entry = format!("bin/x/{}/elf", "ab".repeat(20));
    refused(&packed(header(EntryType::Regular, &entry, "", 1 << 40), 0), "decompression bomb");
    refused(
        &packed(header(EntryType::GNULongName, "././@LongLink", "", 1 << 40), b'n'),
        "a name is too long",
    );

    // What follows the end is read too, for the checksum.
    let sandbox = Sandbox::new();
    sandbox.write("bomb", packed(Vec::new(), 0));
    sandbox.sh("cat bomb | buildidfs restore --max-size 1M -").exits(1).says("decompression bomb");
}

#[test]
fn damage_anywhere_is_found() {
    require!("perf-events", "cc");
    let sender = Sandbox::new();
    let app = sender.read(sender.spinner("app", "hot_one", &[]));
    let id = build_id(sender.path("app"));
    sender.write("ids", &id);
    sender.sh(&format!("buildidfs {RECORD} -- ./app; for e in '' .xz .zst; do buildidfs archive --only ids -o a.tar$e; done")).ok();
    for name in ["a.tar", "a.tar.xz", "a.tar.zst"] {
        let whole = sender.read(name);
        refused(&whole[..whole.len() / 2], "cut short");
        refused(&whole[..whole.len() - if name == "a.tar" { 1024 } else { 2 }], "cut short");
    }

    let whole = sender.read("a.tar");
    let find = |part: &[u8]| memchr::memmem::find(&whole, part).unwrap();
    let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat();
    refused(&flipped(find(&app) + 0x1100), "does not have the hash");
    refused(&flipped(find(b"PERFILE2") + 500), "does not have the hash");
    refused(&flipped(find(b"/app")), "the index does not have its hash");
    refused(&ended(whole[..find(&app) - 512].to_vec()), "it lacks the member");

    // An index with a good hash may still lie.
    let line = std::str::from_utf8(&whole[512..find(b"}\n") + 1]).unwrap();
    let forged = |from: &str, to: &str| {
        let line = line.replace(from, to);
        let index = format!("{line}\n\"{}\"\n", blake3::hash(line.as_bytes()));
        [&whole[..512], index.as_bytes(), &whole[512 + index.len()..]].concat()
    };
    refused(
        &forged(&format!("\"id\":\"{id}"), &format!("\"id\":\"{}", "ab".repeat(20))),
        "which is not its id",
    );
    refused(&forged("\"name\":\"perf.data", "\"name\":\"../f.data"), "is no file name");
    refused(&forged("\"format\":1", "\"format\":2"), "has format 2");
}
