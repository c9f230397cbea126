//! Passing over a file that is stored already, at the cost of a few `stat`s.
//!
//! This suits most of a system's binaries: those with no debug information in them or within reach.

use rayon::prelude::*;

use super::companions::debug_paths;
use super::{Capture, Companions};
use crate::seen::{Identity, Note};
use crate::{BuildId, Prefix, Topic, Writer};

/// An executable that was taken in before, has not changed, and still has no debug file.
pub struct Familiar(Note);

impl Familiar {
    /// The id that it was stored under.
    pub fn id(&self) -> BuildId {
        self.0.id
    }
}

impl Writer {
    /// Recognises the file that `how.stat` describes, without opening it. It counts as
    /// stored only once it is [confirmed](Writer::confirm).
    pub fn recognise(&self, how: &Capture) -> Option<Familiar> {
        let Companions::Host(debug_dirs) = how.companions else { return None };
        let note = self.seen.note_of(&Identity::of(how.stat?)?)?;
        let paths = debug_paths(debug_dirs, &how.path, note.bare.as_ref()?.debuglink.as_ref(), Some(note.id));
        let asks_more = how.ran || how.may_derive || how.vdso || how.expected.is_some();
        (!asks_more && !paths.iter().any(|path| path.exists())).then_some(Familiar(note))
    }

    /// Says of each file whether the store still has it. The others have to be captured again.
    pub fn confirm(&self, files: &[&Familiar]) -> Vec<bool> {
        // gc looks for uses again after it has evicted an id, so either it or this check sees the other.
        self.store.note_use(files.iter().map(|file| file.id()), []);
        let removals = self.store.disk.names(&Prefix::Topic(Topic::Removal).to_string());
        let has_removals = !removals.is_ok_and(|subjects| subjects.is_empty());
        let is_removed = |id| has_removals && self.store.is_removed(&id).unwrap_or(true);
        files.par_iter().map(|Familiar(note)| self.seen.is_intact(note) && !is_removed(note.id)).collect()
    }
}
