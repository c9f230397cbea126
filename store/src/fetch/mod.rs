//! Where a store finds what it does not hold raw: packed objects, and remotes.

mod breaker;
mod cache;
mod guarded;
mod lazy;
mod lookup;
mod memo;
mod open;
mod read_ahead;

use std::path::Path;
use std::sync::Arc;

pub use lookup::Ask;

use crate::remote::debuginfod::Debuginfod;
use crate::remote::{Address, Patience, Place};
use crate::{Result, Store};

/// The remotes that a store consults.
#[derive(Clone, Default)]
pub(crate) struct State(Option<Arc<Remotes>>);

struct Remotes {
    stores: Vec<Arc<guarded::Guarded>>,
    debuginfods: Vec<(Arc<Debuginfod>, Arc<breaker::Breaker>)>,
    answers: lookup::Answers,
    objects: open::Objects,
    cache: Arc<cache::FrameCache>,
    /// The room for loose objects, in a store that has none of its own. Elsewhere gc looks after them.
    loose: Option<u64>,
}

impl Store {
    /// The room for the frames of remote objects, unless a budget says otherwise.
    const FRAME_BUDGET: u64 = 4 << 30;

    /// The same store, which asks `remotes` for what it lacks, and keeps the frames that it reads
    /// from them within `budget` bytes. Nothing is contacted yet.
    pub fn with_remotes(&self, remotes: &[Address], budget: Option<u64>) -> Result<Self> {
        self.consulting(remotes, budget.unwrap_or(Self::FRAME_BUDGET), None)
    }

    /// A store at `root` that is only a cache of `remotes`, and may delete any object in it. Half of
    /// `budget` is for frames, and half for loose objects; the last of those stays whatever its size.
    pub fn cache_of(remotes: &[Address], root: &Path, budget: u64) -> Result<Self> {
        Self::at(root)?.consulting(remotes, budget / 2, Some(budget / 2))
    }

    fn consulting(&self, remotes: &[Address], frames: u64, loose: Option<u64>) -> Result<Self> {
        let (mut stores, mut debuginfods) = (Vec::new(), Vec::new());
        for (index, address) in remotes.iter().enumerate() {
            match &address.0 {
                _ if remotes[..index].contains(address) => {}
                Place::Debuginfod(url) => {
                    let server = Arc::new(Debuginfod::new(url, Patience::Brief));
                    let probed = server.clone();
                    debuginfods
                        .push((server, breaker::Breaker::new(address.to_string(), move || probed.probe())));
                }
                _ => stores.push(Arc::new(guarded::Guarded::new(address)?)),
            }
        }
        let cache = Arc::new(cache::FrameCache::new(self.disk.clone(), frames));
        let state = Remotes {
            stores,
            debuginfods,
            answers: Default::default(),
            objects: Default::default(),
            cache,
            loose,
        };
        Ok(Self { fetch: State((!remotes.is_empty()).then(|| state.into())), ..self.clone() })
    }

    /// Whether a look-up or a read may have to wait for the network.
    pub fn has_remotes(&self) -> bool {
        self.fetch.0.is_some()
    }

    /// The same store, without its remotes.
    pub fn local(&self) -> Self {
        Self { fetch: State(None), ..self.clone() }
    }
}

/// Starts work that nobody waits for. Says whether a thread was to be had.
fn in_background(work: impl FnOnce() + Send + 'static) -> bool {
    std::thread::Builder::new().name("fetch".into()).spawn(work).is_ok()
}
