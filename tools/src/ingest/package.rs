//! ELF files inside other files: .deb, .ddeb, .rpm, tar, and compressed ones.
//!
//! A stream's checksum comes at its end, and a damaged member would still have the right build-id.
//! So the members are set aside, and taken in only when the whole stream has proved sound.

use std::fs::{File, Metadata};
use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use buildidfs_store::{Capture, Error, RawPath};

use super::{Added, Ingest, start_of};
use crate::archive::{CacheEntry, INDEX, decompress, is_packed_module, unpacked_module};

/// The most bytes that one file's ELF members may unpack to. A kernel's debug package has some 8 GB.
const MAX_UNPACKED: u64 = 64 << 30;

/// The most bytes of a tar member's long name or extended header.
const MAX_TAR_HEADER: u64 = 1 << 20;

const ELF: &[u8] = b"\x7fELF";

/// The members that were set aside, one after another in a scratch file.
struct Spool {
    file: File,
    members: Vec<Member>,
    unpacked: u64,
    passed_over: usize,
}

struct Member {
    path: PathBuf,
    size: u64,
    /// What it is to perf's cache, if the archive is one of perf's.
    cached: Option<CacheEntry>,
}

/// Reads up to `length` bytes, and gives them with a reader that starts again from the beginning.
fn peek<'a>(mut source: impl Read + 'a, length: u64) -> io::Result<(Vec<u8>, impl Read + 'a)> {
    let mut start = Vec::new();
    source.by_ref().take(length).read_to_end(&mut start)?;
    Ok((start.clone(), Cursor::new(start).chain(source)))
}

impl Spool {
    /// Sets a member aside if it is an ELF file or a kallsyms, and reads it to its end either way.
    fn offer(&mut self, path: &Path, mut source: impl Read) -> Result<()> {
        let mut path: PathBuf =
            path.components().filter(|part| matches!(part, Component::Normal(_))).collect();
        let mut content: Box<dyn Read> = Box::new(&mut source);
        if is_packed_module(&RawPath::from(&path)) {
            content = unpacked_module(content)?;
            path.set_extension("");
        }
        let cached = CacheEntry::at(&path);
        let (start, content) = peek(content, 4)?;
        if start == ELF || cached.as_ref().is_some_and(CacheEntry::is_kallsyms) {
            let size = io::copy(&mut content.take(MAX_UNPACKED + 1 - self.unpacked), &mut self.file)?;
            self.unpacked += size;
            ensure!(self.unpacked <= MAX_UNPACKED, "its ELF files unpack to more than the 64 GiB allowed");
            self.members.push(Member { path: Path::new("/").join(path), size, cached });
        } else {
            drop(content);
            self.passed_over += 1;
        }
        io::copy(&mut source, &mut io::sink())?;
        Ok(())
    }

    fn tar(&mut self, source: impl Read) -> Result<()> {
        // The tar crate holds a long name in memory, so between members only so much may be read.
        let allowance = std::cell::Cell::new(MAX_TAR_HEADER);
        let mut archive = tar::Archive::new(Rationed { source, allowance: &allowance });
        let mut holes = 0_u64;
        for entry in archive.entries()? {
            let mut entry = entry?;
            let (path, size, kind) = (entry.path()?.into_owned(), entry.size(), entry.header().entry_type());
            ensure!(
                path != Path::new(INDEX),
                "it is an archive of profiles, which `buildidfs restore` takes in"
            );
            // The holes of a sparse file cost the archive nothing, and take time to read.
            holes = holes.saturating_add(if kind.is_gnu_sparse() { size } else { 0 });
            ensure!(holes <= MAX_UNPACKED, "its sparse files unpack to more than the 64 GiB allowed");
            if kind.is_file() || size > 0 {
                allowance.set(u64::MAX);
                let mut content = (&mut entry).take(size);
                self.offer(&path, &mut content)?;
                ensure!(content.limit() == 0, "it ends in the middle of {}", RawPath::from(&path));
            }
            allowance.set(MAX_TAR_HEADER);
        }
        io::copy(&mut archive.into_inner().source, &mut io::sink())?;
        Ok(())
    }

    fn deb(&mut self, source: impl Read) -> Result<()> {
        let mut archive = ar::Archive::new(source);
        while let Some(member) = archive.next_entry() {
            let member = member?;
            if member.header().identifier().starts_with(b"data.tar") {
                return self.tar(decompress(member)?);
            }
        }
        bail!(
            "an `ar` archive without the data.tar of a Debian package; a static library has no build-id until it is linked"
        )
    }

    fn rpm(&mut self, mut file: File, size: u64) -> Result<()> {
        // The rpm crate allocates what a header claims, so the two claims are checked first.
        let mut offset = 96_u64;
        for _ in 0..2 {
            offset = offset.next_multiple_of(8);
            let mut counts = [0; 8];
            file.read_exact_at(&mut counts, offset + 8).context("its header is cut short")?;
            let counts = u64::from_be_bytes(counts);
            offset += 16 + 16 * (counts >> 32) + (counts & 0xffff_ffff);
            ensure!(
                offset <= size.min(256 << 20),
                "its header is cut short, or larger than the 256 MiB allowed"
            );
        }
        let mut headers = vec![0; offset as usize];
        file.read_exact(&mut headers)?;
        let mut package =
            rpm::PackageReader::parse(BufReader::new(Cursor::new(headers).chain(decompress(file)?)))?;
        while let Some(mut member) = package.next_file()? {
            if member.has_payload() && member.metadata.mode().file_type() == rpm::FileType::Regular {
                let (path, size) = (member.metadata.path(), member.metadata.size() as u64);
                let digest = member
                    .metadata
                    .digest()
                    .map(|digest| digest.as_hex().to_owned())
                    .filter(|hex| hex.len() == 64);
                let mut content =
                    Hashed { source: (&mut member).take(size), hasher: sha2::Sha256::default() };
                self.offer(&path, &mut content)?;
                let found = hex::encode(sha2::Digest::finalize(content.hasher));
                let sound = content.source.limit() == 0 && digest.is_none_or(|digest| digest == found);
                ensure!(sound, "{} is cut short, or does not have its checksum", RawPath::from(&path));
            }
        }
        Ok(())
    }
}

/// Fails once more than the allowance has been read.
struct Rationed<'a, R> {
    source: R,
    allowance: &'a std::cell::Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        let left = self.allowance.get().checked_sub(length as u64);
        self.allowance
            .set(left.ok_or(io::Error::other("a member's header is larger than the 1 MiB allowed"))?);
        Ok(length)
    }
}

/// Takes the SHA-256 of what goes by.
struct Hashed<R> {
    source: R,
    hasher: sha2::Sha256,
}

impl<R: Read> Read for Hashed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        sha2::Digest::update(&mut self.hasher, &buffer[..length]);
        Ok(length)
    }
}

impl Ingest<'_> {
    /// Takes in the ELF files inside `file`, whose format is told by its content.
    pub(super) fn package(&self, mut file: File, stat: &Metadata, path: &Path) -> Result<()> {
        self.progress.set_message(format!("unpacking {}", RawPath::from(path)));
        let mut spool =
            Spool { file: self.store.scratch_file()?, members: Vec::new(), unpacked: 0, passed_over: 0 };
        let mut alone = false;
        file.rewind()?;
        match start_of::<8>(&file) {
            [0xed, 0xab, 0xee, 0xdb, ..] => spool.rpm(file, stat.len())?,
            start if start == *b"!<arch>\n" => spool.deb(BufReader::new(file))?,
            _ => match peek(decompress(file)?, 512)? {
                (start, content) if start.get(257..262) == Some(b"ustar") => spool.tar(content)?,
                (start, content) if start.starts_with(ELF) => {
                    alone = true;
                    spool.offer(&std::path::absolute(path)?.with_extension(""), content)?;
                }
                _ => bail!("not an ELF file, nor a package, tar file, profile or core"),
            },
        }
        ensure!(!spool.members.is_empty(), "it holds no ELF file");
        self.tally().passed_over += spool.passed_over;
        spool.file.flush()?;
        let mut start = 0;
        for member in &spool.members {
            spool.file.seek(SeekFrom::Start(start))?;
            start += member.size;
            let outcome = self.member(member, (&spool.file).take(member.size), stat).map_err(Into::into);
            if alone { outcome } else { self.unless_of_no_use(outcome) }?;
        }
        Ok(())
    }

    fn member(&self, member: &Member, content: impl Read, package: &Metadata) -> Result<(), Error> {
        let path = RawPath::from(&member.path);
        if let Some(entry) = &member.cached {
            let facts = entry.take_stream(&self.writer, content, Some(package))?;
            self.tally()
                .added
                .extend(facts.first().map(|fact| Added::of(fact, entry.original().clone(), None)));
            return Ok(());
        }
        let how = Capture { path: path.clone(), stat: Some(package), ..Capture::default() };
        self.count(&self.writer.capture_stream(content, &how)?, path)
    }
}
