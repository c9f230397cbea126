//! The files that a binary's DWARF names: its sources, and its split units.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use gimli::{Dwarf, DwarfSections, EndianSlice, RunTimeEndian, SectionId, Unit};
use object::{Object, ObjectSection};
use serde::{Deserialize, Serialize};

use crate::{Blob, Bytes, RawPath, Store};

/// The most bytes that a compressed section may unpack to.
const MAX_SECTION: u64 = 4 << 30;

/// The most files that one binary may name, and the longest path.
const MAX_FILES: usize = 1 << 20;
const MAX_PATH: usize = 4096;

/// The most bytes of file tables that are gone through, counting repeats, and of paths that are kept.
/// Units may share one table, so a small file could otherwise cost any time and memory.
const MAX_WORK: usize = u32::MAX as usize;
const MAX_KEPT: usize = 256 << 20;

type Slice<'a> = EndianSlice<'a, RunTimeEndian>;

/// A unit whose DWARF is in a `.dwo` or `.dwp` file.
#[derive(Serialize, Deserialize)]
pub(super) struct SplitUnit {
    pub(super) path: RawPath,
    pub(super) id: u64,
}

/// What one file's DWARF names, by absolute path.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Names {
    /// Each source, with its MD5 where DWARF 5 gives one.
    pub(super) sources: BTreeMap<RawPath, Option<[u8; 16]>>,
    pub(super) split_units: Vec<SplitUnit>,
}

/// A file with DWARF, and its dwz file.
#[derive(Clone)]
pub(super) struct Reference {
    object: Blob,
    bytes: Arc<(Bytes, Option<Bytes>)>,
}

impl fmt::Debug for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.object.fmt(f)
    }
}

impl Reference {
    pub(super) fn new(object: Blob, file: Bytes, alt: Option<Bytes>) -> Self {
        Self { object, bytes: Arc::new((file, alt)) }
    }

    /// Reads the names, or recalls them from the last time.
    pub(super) fn names(&self, store: &Store) -> Names {
        let (file, alt) = &*self.bytes;
        let memo = format!("dwarf names 1 {} {}", self.object.hash, alt.is_some());
        store.recall(&memo).and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_else(|| {
            let names = read_names(file, alt.as_deref()).unwrap_or_default();
            store.remember(&memo, &crate::record::to_line(&names));
            names
        })
    }
}

struct Sections<'a> {
    sections: DwarfSections<Cow<'a, [u8]>>,
    endian: RunTimeEndian,
}

fn section<'a>(file: &object::File<'a>, name: Option<&str>) -> Cow<'a, [u8]> {
    let data = name.and_then(|name| file.section_by_name(name)?.compressed_data().ok());
    let plausible = |data: &object::CompressedData| {
        data.uncompressed_size <= MAX_SECTION.min(4096 + 2048 * data.data.len() as u64)
    };
    data.filter(plausible).and_then(|data| data.decompress().ok()).unwrap_or_default()
}

impl<'a> Sections<'a> {
    /// Loads the sections that units and file tables need, under the names that `name` gives.
    fn load(file: &object::File<'a>, name: fn(SectionId) -> Option<&'static str>) -> Option<Self> {
        use SectionId::*;
        let needed = |id| {
            matches!(
                id,
                DebugInfo | DebugAbbrev | DebugStr | DebugStrOffsets | DebugLine | DebugLineStr | DebugAddr
            )
        };
        let sections =
            DwarfSections::load(|id| Ok::<_, ()>(section(file, name(id).filter(|_| needed(id))))).ok()?;
        Some(Self {
            sections,
            endian: if file.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big },
        })
    }

    fn dwarf(&self) -> Dwarf<Slice<'_>> {
        self.sections.borrow(|section| EndianSlice::new(section, self.endian))
    }
}

fn units<'a, 'd>(dwarf: &'d Dwarf<Slice<'a>>) -> impl Iterator<Item = Unit<Slice<'a>>> + 'd {
    let mut headers = dwarf.units();
    std::iter::from_fn(move || headers.next().ok()?).filter_map(|header| dwarf.unit(header).ok())
}

/// Joins the parts as debuggers do, where an absolute one starts afresh. Gives only absolute paths.
fn join(parts: [Option<Slice>; 3]) -> Option<RawPath> {
    let path: PathBuf = parts.iter().flatten().map(|part| OsStr::from_bytes(part.slice())).collect();
    (path.is_absolute() && path.as_os_str().len() <= MAX_PATH).then(|| RawPath::from(&path))
}

fn read_names(file: &[u8], alt: Option<&[u8]>) -> Option<Names> {
    let load = |bytes| Sections::load(&object::File::parse(bytes).ok()?, |id| Some(id.name()));
    let (sections, alt) = (load(file)?, alt.and_then(load));
    let mut dwarf = sections.dwarf();
    alt.iter().for_each(|alt| dwarf.set_sup(alt.dwarf()));

    let (mut names, mut work, mut kept) = (Names::default(), MAX_WORK, MAX_KEPT);
    for unit in units(&dwarf).take(MAX_FILES) {
        let directory = unit.comp_dir.map_or(0, |directory| directory.len());
        kept = kept.checked_sub(unit.dwo_id.map_or(0, |_| MAX_PATH / 8 + directory))?;
        let text = |value| dwarf.attr_string(&unit, value).ok();
        if let (Some(id), Ok(Some(name))) = (unit.dwo_id, unit.dwo_name()) {
            names
                .split_units
                .extend(join([unit.comp_dir, None, text(name)]).map(|path| SplitUnit { path, id: id.0 }));
        }
        let Some(header) = unit.line_program.as_ref().map(|program| program.header()) else { continue };
        work = work.checked_sub(header.header_length() + header.file_names().len() * (256 + directory))?;
        for entry in header.file_names().iter().take(MAX_FILES - names.sources.len()) {
            if let Some(path) =
                join([unit.comp_dir, entry.directory(header).and_then(text), text(entry.path_name())])
            {
                let md5 = Some(*entry.md5()).filter(|md5| header.file_has_md5() && *md5 != [0; 16]);
                work = work.checked_sub(path.as_bytes().len())?;
                kept = kept.checked_sub(if names.sources.contains_key(&path) {
                    0
                } else {
                    path.as_bytes().len()
                })?;
                let known = names.sources.entry(path).or_default();
                *known = known.or(md5);
            }
        }
    }
    Some(names)
}

/// Whether a `.dwo` or `.dwp` file has the split unit `id`.
pub(super) fn holds_unit(file: &[u8], id: u64) -> bool {
    let holds = || {
        let file = object::File::parse(file).ok()?;
        let sections = Sections::load(&file, SectionId::dwo_name)?;
        let index = section(&file, Some(".debug_cu_index"));
        if !index.is_empty() {
            return gimli::DebugCuIndex::new(&index, sections.endian).index().ok()?.find(id).map(drop);
        }
        let mut dwarf = sections.dwarf();
        dwarf.file_type = gimli::DwarfFileType::Dwo;
        units(&dwarf).find(|unit| unit.dwo_id.is_some_and(|found| found.0 == id)).map(drop)
    };
    holds().is_some()
}
