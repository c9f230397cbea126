//! Any debuginfod server. It has whole files by id and no hashes, so they are taken in like local ones.

use std::collections::BTreeSet;
use std::fmt;
use std::io::Read;

use ureq::Body;
use ureq::http::Response;
use url::Url;

use super::client::Client;
use super::{Address, Failure, Moved, Patience, Place, Watch, in_parallel};
use crate::{BuildId, Capture, Error, RawPath, Refusal, Result, Role, Store};

/// The largest file that is taken from a server.
const MAX_FILE: u64 = 16 << 30;

/// The two files that a server may have for an id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Executable,
    Debug,
}

pub(crate) struct Debuginfod {
    url: Url,
    client: Client,
}

impl Debuginfod {
    pub(crate) fn new(url: &Url, patience: Patience) -> Self {
        Self { url: url.clone(), client: Client::new(url, patience) }
    }

    fn request(&self, id: &BuildId, kind: Kind) -> Result<Option<Response<Body>>> {
        let name = if kind == Kind::Debug { "debuginfo" } else { "executable" };
        let url = format!("{}/buildid/{id}/{name}", self.url.as_str().trim_end_matches('/'));
        let response = self.client.retrying(|| self.client.answer(self.client.agent.get(&url).call()));
        Ok(Some(response.map_err(|failure| failure.at(self))?).filter(|response| response.status() == 200))
    }

    /// Checks that the server answers.
    pub(crate) fn probe(&self) -> Result<()> {
        self.request(&BuildId::derived(&crate::Hash::of(&[])), Kind::Executable).map(drop)
    }

    /// Adds the server's file to `store` if it has the id. Returns its size, if the server has one.
    pub(crate) fn fetch(&self, store: &Store, id: &BuildId, kind: Kind) -> Result<Option<u64>> {
        let Some(response) = self.request(id, kind)? else { return Ok(None) };
        let named = response.headers().get("x-debuginfod-file").map(|name| name.as_bytes().to_vec());
        let path = RawPath::from_bytes(named.unwrap_or_else(|| format!("/{id}").into()));
        let body = response.into_body().into_with_config().limit(MAX_FILE).reader();
        self.take_in(store, body, &Capture { path, expected: Some(*id), ..Capture::default() }).map(Some)
    }

    fn take_in(&self, store: &Store, body: impl Read, how: &Capture) -> Result<u64> {
        let writer = store.writer();
        let captured = writer.capture_stream(body, how).map_err(|error| match error {
            Error::Refused { reason: Refusal::Unreadable(cause), .. } => {
                self.client.failure(cause.into()).at(self)
            }
            Error::Refused { path, reason } => Error::damaged(format!("{path} from {self}"), reason),
            other => other,
        })?;
        writer.commit().map(|()| captured.fact.object.size)
    }
}

/// The kinds of files that the store lacks for `id`.
pub(crate) fn lacking(store: &Store, id: &BuildId) -> Result<Vec<Kind>> {
    let facts = store.local().facts(id)?;
    let executable =
        facts.iter().any(|fact| matches!(fact.role, Role::Executable { .. } | Role::Vdso { .. }));
    let debug = facts
        .iter()
        .any(|fact| matches!(fact.role, Role::Debug { .. }) || fact.elf().is_some_and(|elf| elf.dwarf));
    let kinds = [(Kind::Executable, executable), (Kind::Debug, debug)];
    Ok(kinds.into_iter().filter(|(_, held)| !held).map(|(kind, _)| kind).collect())
}

impl Store {
    /// Takes from a debuginfod server the executables and debug files that the store lacks for `ids`.
    pub fn pull_from_debuginfod(
        &self,
        server: &Address,
        ids: &BTreeSet<BuildId>,
        watch: &dyn Watch,
    ) -> Result<Moved> {
        let Place::Debuginfod(url) = &server.0 else {
            return Err(Failure::Refused("this is no debuginfod server".into()).at(server));
        };
        let server = Debuginfod::new(url, Patience::Long);
        let pull = |id: &&BuildId| {
            let mut sizes = Vec::new();
            for kind in [Kind::Executable, Kind::Debug] {
                if lacking(self, id)?.contains(&kind) {
                    sizes.extend(server.fetch(self, id, kind)?.inspect(|&size| {
                        watch.expect(size);
                        watch.advance(size);
                    }));
                }
            }
            Ok(sizes)
        };
        let sizes = in_parallel(&Vec::from_iter(ids), pull)?.concat();
        let bytes = sizes.iter().sum();
        Ok(Moved { objects: sizes.len() as u64, bytes, packed_bytes: bytes, ..Moved::default() })
    }
}

impl fmt::Display for Debuginfod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Address(Place::Debuginfod(self.url.clone())).fmt(f)
    }
}
