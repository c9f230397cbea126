//! The form of a profile that any perf from 6.1 on reads, and that leads it to no file but the right one.

use std::fs::File;

use anyhow::Result;
use buildidfs_recorder::data::{
    Backing, Body, Event, Feature, FileId, Header, Inode, Machines, Mmap, Object, ObjectKind, Options,
    Writer, harmless_path, kind,
};
use buildidfs_store::{BuildId, RawPath};
use foldhash::{HashMap, HashSet};

use super::{Profile, Survey, Taken, Use, id_in};

/// Nothing can exist below a device. perf 7.2 opens a recorded path without checking its id.
const NOWHERE: &[u8] = b"/dev/null/";
const NO_ID: &str = "unknown";

/// What became of an export.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Exported {
    /// The records left out because perf 6.1 would stop at them.
    pub(crate) dropped: u64,
    /// The events that use settings newer than perf 6.1, which therefore refuses the file.
    pub(crate) too_new: Vec<String>,
}

/// The path at which a file was recorded, even if its profile has been made portable since.
pub(crate) fn recorded_path(path: &[u8]) -> &[u8] {
    let below_id = |rest: &'_ [u8]| memchr::memchr(b'/', rest).map(|slash| NOWHERE.len() + slash);
    &path[path.strip_prefix(NOWHERE).and_then(below_id).unwrap_or(0)..]
}

/// Each build gets a path of its own, since perf merges those that share one.
pub(super) fn portable_path(object: &Object, id: Option<BuildId>) -> RawPath {
    let path = recorded_path(object.path.as_bytes());
    match object.kind {
        ObjectKind::File => {
            let id = id.map_or(NO_ID.to_owned(), |id| id.short().to_string());
            RawPath::from_bytes(harmless_path(&[NOWHERE, id.as_bytes(), path].concat()))
        }
        // The store holds a module unpacked, and perf would try to unpack one that is named so.
        ObjectKind::Module => {
            let endings = [&b".gz"[..], b".xz", b".zst"];
            RawPath::from_bytes(endings.iter().find_map(|ending| path.strip_suffix(*ending)).unwrap_or(path))
        }
        _ => object.path.clone(),
    }
}

/// The same mapping of a file, under another id and path.
pub(super) fn with_id<'a>(map: &Mmap<'_>, id: Option<BuildId>, path: &'a RawPath) -> Mmap<'a> {
    let backing = match (id, map.backing) {
        (Some(id), _) => Backing::Id(id),
        (None, Backing::Id(_)) => Backing::Inode(Inode::default()),
        (None, backing) => backing,
    };
    Mmap { backing, path: path.as_bytes(), ..*map }
}

/// Writes the portable form of a profile that was [taken in](super::take_in) to an empty file.
pub(crate) fn write_portable(profile: &Profile, taken: &Taken, output: File) -> Result<Exported> {
    let Survey { header, objects, .. } = &taken.survey;
    let ids: HashMap<Object, Option<BuildId>> =
        objects.iter().map(|(object, _)| (identity(object), id_in(&taken.manifest, object).ok())).collect();
    let id_of = |object: &Object| ids.get(&identity(object)).copied().flatten();

    let mut portable = Header { key: Some(taken.key), build_ids: Vec::new(), ..header.clone() };
    // An old perf left this one empty on some processors, and a new one refuses the file for it.
    portable
        .features
        .retain(|feature| feature != Feature::CPUDESC || header.features.text(feature).is_some());
    let mut writer = Writer::file(output, portable, Options::default())?;
    table(&taken.survey, id_of).try_for_each(|file| writer.build_id(file))?;

    let (mut reader, mut machines, mut dropped) = (profile.reader()?, Machines::new(header), 0);
    while let Some(record) = reader.read()? {
        match record.kind() {
            kind::MMAP | kind::MMAP2 => {
                let Body::Mmap(map) = record.parse()? else { continue };
                match machines.identify(&map).map(|object| (object, id_of(object))) {
                    Some((object, id)) if matches!(object.kind, ObjectKind::File | ObjectKind::Module) => {
                        let path = portable_path(object, id);
                        let map = match object.kind {
                            ObjectKind::File => with_id(&map, id, &path),
                            _ => Mmap { path: path.as_bytes(), ..map },
                        };
                        writer.write(&Body::Mmap(map), &record.sample_id())?;
                    }
                    _ => writer.copy(&record)?,
                }
            }
            // The header says what these did.
            kind::ATTR | kind::FEATURE | kind::BUILD_ID => {}
            ..=kind::AUX_OUTPUT_HW_ID | kind::FIRST_USER..=kind::FINISHED_INIT => {
                writer.copy(&record)?;
                while let Some(piece) = reader.read_payload()? {
                    writer.copy_payload(piece)?;
                }
            }
            _ => dropped += 1,
        }
    }
    let too_new = header.events.iter().filter(|event| !event.attr.is_portable()).map(Event::label).collect();
    writer.finish()?;
    Ok(Exported { dropped, too_new })
}

/// An object without what depends on the order in which its mappings are met.
fn identity(object: &Object) -> Object {
    Object { executable: false, mapped_at: None, ..object.clone() }
}

/// The ids of all that the samples use, and of all that the original table named.
fn table(survey: &Survey, id_of: impl Fn(&Object) -> Option<BuildId>) -> impl Iterator<Item = FileId> {
    let listed: HashSet<_> = survey.header.build_ids.iter().map(|file| file.id).collect();
    survey.objects.iter().filter_map(move |(object, used)| {
        let id = id_of(object);
        let file = match (id, &object.kind) {
            (Some(id), ObjectKind::File) if *used == Use::Mapped && !listed.contains(&id) => return None,
            (Some(id), _) => object.file_id(id.short()),
            // An id that no kernel has keeps perf 6.1 from taking the viewer's symbols for this one's.
            (None, ObjectKind::Kernel { .. }) => object.file_id(BuildId::from_bytes(&[0; 20]).ok()?),
            (None, _) => return None,
        };
        Some(FileId { path: portable_path(object, id), ..file })
    })
}
