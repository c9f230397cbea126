//! The first member of an archive, which says what all the others are.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Context, Result, ensure};
use buildidfs_store::{Blob, Manifest, ManifestKey, RawPath, printable};
use serde::{Deserialize, Serialize};

use crate::profile::Need;

pub(crate) const INDEX: &str = "buildidfs/index.json";
/// Where the objects lie that have no place in perf's cache.
pub(super) const OBJECTS: &str = "buildidfs/objects";
pub(super) const PROFILES: &str = "profiles";
pub(super) const FORMAT: u32 = 1;
/// Enough for half a million sources.
pub(super) const MAX_INDEX: u64 = 128 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Index {
    pub(super) format: u32,
    pub(super) profiles: Vec<Archived>,
    /// The object in each member that holds one.
    pub(super) members: BTreeMap<RawPath, Held>,
}

/// One profile, which is the member `profiles/NAME`.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Archived {
    pub(super) name: RawPath,
    pub(super) object: Blob,
    pub(super) key: ManifestKey,
    pub(super) manifest: Manifest,
    pub(super) needs: Vec<Need>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Held {
    pub(super) object: Blob,
    /// Whether the member is the object with a derived id stamped in.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) stamped: bool,
}

impl Archived {
    pub(super) fn member(&self) -> RawPath {
        RawPath::from(&std::path::Path::new(PROFILES).join(self.name.as_path()))
    }
}

impl Index {
    /// The index, and a line with its hash: a plain tar has no checksum that would cover it.
    pub(super) fn encode(&self) -> Result<Vec<u8>> {
        let mut bytes = serde_json::to_vec(self)?;
        bytes.extend(format!("\n\"{}\"\n", blake3::hash(&bytes)).bytes());
        ensure!(
            bytes.len() as u64 <= MAX_INDEX,
            "the index would exceed 128 MiB; archive fewer profiles, or no sources"
        );
        Ok(bytes)
    }

    pub(super) fn read(member: impl Read, size: u64) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }

        ensure!(size <= MAX_INDEX, "the index is larger than the 128 MiB allowed");
        let mut bytes = Vec::new();
        member.take(size).read_to_end(&mut bytes)?;
        let (line, hash) = bytes.split_at(memchr::memchr(b'\n', &bytes).context("the index is cut short")?);
        let invalid = |error: serde_json::Error| {
            anyhow::anyhow!("the index is damaged: {}", printable(error.to_string()))
        };
        let Version { format } = serde_json::from_slice(line).map_err(invalid)?;
        ensure!(
            format == FORMAT,
            "it has format {format}, and this buildidfs knows only {FORMAT}; upgrade it"
        );
        ensure!(
            hash == format!("\n\"{}\"\n", blake3::hash(line)).as_bytes(),
            "the index does not have its hash"
        );
        let index: Self = serde_json::from_slice(line).map_err(invalid)?;
        for profile in &index.profiles {
            ensure!(profile.name.is_file_name(), "the profile name {} is no file name", profile.name);
        }
        Ok(index)
    }
}
