//! What an `add` came to.

use buildidfs_store::{BuildId, Entry, Fact, Familiar, Manifest, ManifestKey, RawPath};
use serde::Serialize;

use crate::config::Size;
use crate::profile::Missing;
use crate::ui::{self, count};

/// One file that is stored.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Added {
    pub(crate) path: RawPath,
    #[serde(rename = "build_id")]
    pub(crate) id: BuildId,
    kind: &'static str,
    size: u64,
    /// Whether the store lacked it, where that is known.
    pub(crate) new: Option<bool>,
}

impl Added {
    pub(super) fn of(fact: &Fact, path: RawPath, new: Option<bool>) -> Self {
        Self { path, id: fact.id, kind: fact.role.name(), size: fact.object.size, new }
    }

    pub(super) fn familiar(file: &Familiar, path: RawPath, size: u64) -> Self {
        Self { path, id: file.id(), kind: "executable", size, new: Some(false) }
    }
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Tally {
    pub(crate) added: Vec<Added>,
    pub(crate) missing: Vec<Missing>,
    /// The manifests of the profiles and cores.
    pub(crate) manifests: Vec<ManifestKey>,
    pub(super) debug_files: usize,
    pub(super) sources: usize,
    /// Files in a tree or package that are no ELF files with a build-id.
    pub(super) passed_over: usize,
    /// Named files that were of no use.
    pub(crate) failed: usize,
}

impl Tally {
    /// Counts the files of a profile or core, and says which are missing or merely believed.
    pub(super) fn add_manifest(&mut self, key: ManifestKey, manifest: &Manifest, missing: Vec<Missing>) {
        self.manifests.push(key);
        let mut counted = std::collections::BTreeSet::new();
        for entry in &manifest.entries {
            if let Entry::File { path, fact, evidence } = entry
                && fact.is_primary()
                && counted.insert(fact)
            {
                evidence.iter().for_each(|why| {
                    ui::note(format_args!("{path} has no build-id to prove it; taken because {why}"))
                });
                self.added.push(Added::of(fact, path.clone(), None));
            }
        }
        missing.iter().for_each(|missing| ui::note(format_args!("missing: {missing}")));
        self.missing.extend(missing);
    }

    /// One line for people.
    pub(crate) fn summary(&self) -> String {
        let size = Size(self.added.iter().map(|file| file.size).sum());
        let known = self.added.iter().filter(|file| file.new == Some(false)).count();
        let mut parts = vec![format!("stored {} ({size})", count(self.added.len(), "file"))];
        for (number, text) in [
            (known, format!("{known} already there")),
            (self.debug_files, format!("with {}", count(self.debug_files, "debug file"))),
            (self.sources, format!("with {}", count(self.sources, "source"))),
            (self.passed_over, format!("{} passed over", count(self.passed_over, "other file"))),
            (self.missing.len(), format!("{} missing", count(self.missing.len(), "binary"))),
            (self.failed, format!("{} failed", self.failed)),
        ] {
            parts.extend((number > 0).then_some(text));
        }
        parts.join(", ")
    }
}
