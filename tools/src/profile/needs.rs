//! What a profile needs, and how much of it the store has.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use buildidfs_recorder::data::{Object, ObjectKind};
use buildidfs_store::{Build, BuildId, Entry, Manifest, ManifestKey, RawPath, Store};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::intake::{path_of, tag};
use super::{Intake, Places, Profile, Survey, Use};

/// A binary without which some of a profile's samples have no symbols.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Need {
    /// Its path as recorded, or a name such as `[kernel.kallsyms]`.
    pub(crate) path: RawPath,
    /// The id that leads to it, or why there is none.
    #[serde(flatten)]
    pub(crate) lead: Lead,
}

/// How a binary is to be found.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Lead {
    /// By this id.
    Id(BuildId),
    /// Not at all, for this reason.
    Lost(String),
}

/// A binary that a profile needs and the store cannot give.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Missing {
    /// Its path as recorded.
    pub(crate) path: RawPath,
    /// Its id, if it has one that can be trusted.
    #[serde(rename = "build_id")]
    pub(crate) id: Option<BuildId>,
    /// Why it is missing.
    pub(crate) reason: String,
}

impl Missing {
    /// All that a manifest lists as missed.
    pub(crate) fn all_in(manifest: &Manifest) -> Vec<Self> {
        manifest
            .missed()
            .map(|(path, id, reason)| Self { path: path.clone(), id, reason: reason.into() })
            .collect()
    }
}

impl std::fmt::Display for Missing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let id = self.id.map(|id| format!(" ({id})")).unwrap_or_default();
        write!(f, "{}{id}: {}", self.path, buildidfs_store::printable(&self.reason))
    }
}

/// A profile whose files have been taken in.
#[derive(Debug)]
pub(crate) struct Taken {
    /// The key of its manifest.
    pub(crate) key: ManifestKey,
    /// Its whole manifest.
    pub(crate) manifest: Manifest,
    /// What it holds.
    pub(crate) survey: Survey,
    /// The binaries that its samples need.
    pub(crate) needs: Vec<Need>,
    /// Those of them that are missing.
    pub(crate) missing: Vec<Missing>,
}

/// The files that were accepted although no build-id proves them, each with the evidence.
pub(crate) fn by_evidence(manifest: &Manifest) -> BTreeSet<(&RawPath, &str)> {
    let files = manifest.entries.iter().filter_map(|entry| match entry {
        Entry::File { path, evidence: Some(evidence), .. } => Some((path, evidence.as_str())),
        _ => None,
    });
    files.collect()
}

/// The id under which the store has `object`, or the reason why no id may be used for it.
pub(crate) fn id_in(manifest: &Manifest, object: &Object) -> Result<BuildId, String> {
    let (own_path, tag) = (path_of(object), tag(object));
    let (mut vetoed, mut reason, mut pinned) = (false, None, false);
    for entry in &manifest.entries {
        match entry {
            Entry::File { path, fact, evidence } if *path == own_path && fact.is_primary() => {
                if evidence.as_ref().is_some_and(|evidence| evidence.starts_with(&tag)) {
                    return Ok(fact.id);
                }
                pinned |= fact.ran() && object.id.is_some_and(|id| fact.id.answers_to(&id));
            }
            Entry::Missed { path, id, reason: why } if *path == own_path => match why.strip_prefix(&tag) {
                // A file that is known to have run settles a doubt about its id.
                Some(why) => (vetoed, reason) = (true, Some((why, id.is_some()))),
                None if !vetoed && id.is_none() => reason = Some((why, false)),
                None => {}
            },
            _ => {}
        }
    }
    match (object.id, reason) {
        (Some(id), _) if !vetoed => Ok(id),
        (Some(id), Some((_, true))) if pinned => Ok(id),
        (_, reason) => Err(reason.map_or("the profile gives no build-id for it", |(why, _)| why).into()),
    }
}

/// Whether a build gives symbols to the addresses of a mapping.
pub(crate) fn is_whole(build: &Build) -> bool {
    build.executable_fact().is_some() || build.vdso.is_some() || !build.kallsyms.is_empty()
}

fn is_binary(object: &Object) -> bool {
    let binary = matches!(
        object.kind,
        ObjectKind::File | ObjectKind::Module | ObjectKind::Kernel { .. } | ObjectKind::Vdso
    );
    binary && object.executable
}

impl Need {
    /// The id that leads to it, if any does.
    pub(crate) fn id(&self) -> Option<BuildId> {
        match self.lead {
            Lead::Id(id) => Some(id),
            Lead::Lost(_) => None,
        }
    }

    /// Those of `needs` that are missing.
    pub(crate) fn check_all(needs: &[Self], store: &Store, manifest: &Manifest) -> Result<Vec<Missing>> {
        needs.iter().filter_map(|need| need.check(store, manifest).transpose()).collect()
    }

    /// Says why the store cannot give this binary to the profile of `manifest`, if it cannot.
    pub(crate) fn check(&self, store: &Store, manifest: &Manifest) -> Result<Option<Missing>> {
        let (id, reason) = match &self.lead {
            Lead::Lost(reason) => (None, reason.as_str()),
            Lead::Id(id) => match store.build_in(manifest, id)? {
                Some(build) if is_whole(&build) => return Ok(None),
                Some(build) if !build.conflict.is_empty() => {
                    (Some(*id), "several different files have its build-id")
                }
                _ => {
                    let noted = manifest.missed().find(|(_, missed, _)| *missed == Some(*id));
                    (Some(*id), noted.map_or("it is not in the store", |(.., reason)| reason))
                }
            },
        };
        Ok(Some(Missing { path: self.path.clone(), id, reason: reason.into() }))
    }
}

/// Reads a profile, takes in those of its files that its manifest lacks, and adds them to that.
/// `progress` is told how many of its bytes have been read.
pub(crate) fn take_in(
    store: &Store,
    profile: &Profile,
    places: &Places,
    progress: impl FnMut(u64) + Send,
) -> Result<Taken> {
    let reader = profile.reader()?;
    let header = reader.header().clone();
    let (survey, key) = rayon::join(|| Survey::of(reader, progress), || profile.key(&header));
    let (survey, key) =
        (survey?, key?.with_context(|| format!("{} is a pipe; save it to a file first", profile.name()))?);
    let mut manifest = store.manifest(&key)?.unwrap_or_default();

    let listed: BTreeSet<BuildId> = survey.header.build_ids.iter().map(|file| file.id).collect();
    let wanted = survey.objects.iter().filter(|(object, used)| {
        let matters = *used > Use::Mapped || object.id.is_some_and(|id| listed.contains(&id));
        matters && object.executable && !is_settled(&manifest, object)
    });
    let intake = Intake::surveyed(store, places, profile, &survey);
    let found = wanted
        .collect::<Vec<_>>()
        .par_iter()
        .map(|(object, _)| intake.find(object))
        .collect::<Result<Vec<_>, _>>()?;
    intake.keep(key, &mut manifest, found.into_iter().collect())?;
    store.note_use(manifest.ids(), [key]);

    let used = survey.objects.iter().filter(|(object, used)| *used > Use::Mapped && is_binary(object));
    let need = |object| Need {
        path: path_of(object),
        lead: id_in(&manifest, object).map_or_else(Lead::Lost, Lead::Id),
    };
    let needs: Vec<Need> =
        used.map(|(object, _)| need(object)).collect::<BTreeSet<_>>().into_iter().collect();
    let missing = Need::check_all(&needs, store, &manifest)?;
    Ok(Taken { key, manifest, survey, needs, missing })
}

/// Whether the manifest already pins the object.
pub(crate) fn is_settled(manifest: &Manifest, object: &Object) -> bool {
    if let ObjectKind::Anonymous { pid: own } = object.kind {
        return manifest
            .entries
            .iter()
            .any(|entry| matches!(entry, Entry::JitMap { pid, .. } if *pid as i32 == own));
    }
    id_in(manifest, object)
        .is_ok_and(|id| manifest.facts().any(|fact| fact.id.answers_to(&id) && fact.is_primary()))
}
