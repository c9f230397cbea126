//! The debuginfod protocol: `/buildid/ID/` and then `executable`, `debuginfo`, `source/PATH` or `section/NAME`.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri};
use axum::response::Response;
use buildidfs_store::{Build, BuildId, Content, Fact, RawPath, Revision, Store, is_on_network};
use bytes::Bytes;
use object::{Object, ObjectSection};

use super::body::{CHUNK, Source};
use super::range::Wanted;
use super::{App, Problem};
use crate::lock;

const RECENT: NonZeroUsize = NonZeroUsize::new(4096).expect("not zero");

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Asked {
    Executable,
    Debug,
    Source(Vec<u8>),
    Section(Vec<u8>),
}

/// Some bytes of a file, and the path at which the file was first seen.
#[derive(Clone)]
struct Answer {
    content: Content,
    range: Range<u64>,
    path: Option<HeaderValue>,
}

/// The executables and debug files that were asked for lately. Each answer holds until its id changes.
pub(super) struct Recent {
    answers: Mutex<lru::LruCache<(BuildId, Asked), (Revision, Answer)>>,
    /// Over a network, a `stat` may be stale, or hold up a thread that serves connections.
    is_local: bool,
}

impl Recent {
    pub(super) fn new(store: &Store) -> Self {
        Self {
            answers: lru::LruCache::new(RECENT).into(),
            is_local: is_on_network(store.root()).is_ok_and(|network| !network),
        }
    }

    fn answer(&self, store: &Store, id: &BuildId, asked: &Asked) -> Option<Answer> {
        let (revision, answer) = lock(&self.answers).get(&(*id, asked.clone()))?.clone();
        (store.revision(id)? == revision).then_some(answer)
    }

    /// Works out an answer from the store's records, and keeps it if that can be told to be current.
    fn find(&self, store: &Store, id: BuildId, asked: Asked) -> Result<Answer, Problem> {
        let worth_keeping = self.is_local && matches!(asked, Asked::Executable | Asked::Debug);
        // This comes first, so that a change while the records are read leaves the answer outdated.
        let revision = worth_keeping.then(|| store.revision(&id)).flatten();
        let build = store.build(&id)?.ok_or_else(Problem::not_found)?;
        let answer = choose(store, &build, &asked)?;
        // A file under a derived id also depends on the records of its own.
        let derived = |fact: &Fact| fact.elf().and_then(|elf| elf.id).is_some_and(|own| own != fact.id);
        if let Some(revision) = revision.filter(|_| !build.facts.iter().any(derived)) {
            lock(&self.answers).put((id, asked), (revision, answer.clone()));
        }
        Ok(answer)
    }
}

pub(super) async fn get(
    State(app): State<Arc<App>>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let unknown = || Problem::new(StatusCode::BAD_REQUEST, "not a request of the debuginfod protocol");
    let (id, asked) = parse(uri.path()).ok_or_else(unknown)?;
    let wanted = Wanted::of(&headers);
    let known = app.recent.answer(&app.server.store, &id, &asked);
    let (source, path) = match known.and_then(|answer| Some((app.hot.copy(&answer.content)?, answer))) {
        Some((bytes, answer)) => (in_memory(&bytes, &answer, &wanted)?, answer.path),
        None => {
            let wanted = wanted.clone();
            let look_up = move |app: &App| {
                let answer = app.recent.find(&app.server.store, id, asked)?;
                Ok((source(app, &answer, &wanted)?, answer.path))
            };
            app.blocking(look_up).await?
        }
    };
    let size = source.size;
    let mut response = source.respond(app, &wanted);
    response.headers_mut().insert("x-debuginfod-size", size.into());
    if let Some(path) = path {
        response.headers_mut().insert("x-debuginfod-file", path);
    }
    Ok(response)
}

fn header(path: &RawPath) -> Option<HeaderValue> {
    HeaderValue::try_from(format!("{path:.1024}")).ok()
}

fn parse(path: &str) -> Option<(BuildId, Asked)> {
    let (id, rest) = path.strip_prefix("/buildid/")?.split_once('/')?;
    let asked = match &unescape(rest)?[..] {
        b"executable" => Asked::Executable,
        b"debuginfo" => Asked::Debug,
        other => match other.strip_prefix(b"source/") {
            Some(path) => Asked::Source(path.into()),
            None => Asked::Section(other.strip_prefix(b"section/")?.into()),
        },
    };
    Some((id.parse().ok()?, asked))
}

/// Undoes percent-encoding, into bytes: a path need not be UTF-8.
fn unescape(text: &str) -> Option<Vec<u8>> {
    let mut parts = text.split('%');
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at_checked(2)?;
        bytes.extend(hex::decode(digits).ok()?.into_iter().chain(rest.bytes()));
    }
    Some(bytes)
}

/// The components of a path without `.` and `..`, which some clients resolve and others do not.
fn components(path: &[u8]) -> Vec<&[u8]> {
    let mut kept = Vec::new();
    for component in path.split(|&byte| byte == b'/') {
        match component {
            b"" | b"." => {}
            b".." => drop(kept.pop()),
            name => kept.push(name),
        }
    }
    kept
}

fn choose(store: &Store, build: &Build, asked: &Asked) -> Result<Answer, Problem> {
    if !build.conflict.is_empty() {
        return Err(Problem::new(StatusCode::CONFLICT, "several different programs have this build-id"));
    }
    let whole = |content: Content| {
        let fact = build.facts.iter().find(|fact| Some(fact.object) == content.object());
        Answer { content, range: 0..content.size(), path: fact.and_then(|fact| header(&fact.origin.path)) }
    };
    let executable = build.executable.or(build.vdso);
    let answer = match asked {
        Asked::Executable => executable.map(whole),
        Asked::Debug => build.debug.map(whole),
        Asked::Source(path) => source_file(store, build, path)?,
        Asked::Section(name) => {
            let within = |content| {
                Ok::<_, Problem>(
                    section(store, &content, name)?.map(|range| Answer { range, ..whole(content) }),
                )
            };
            [build.debug, executable]
                .into_iter()
                .flatten()
                .find_map(|content| within(content).transpose())
                .transpose()?
        }
    };
    answer.ok_or_else(Problem::not_found)
}

/// Only the build's own list is searched: the path never reaches a filesystem.
fn source_file(store: &Store, build: &Build, path: &[u8]) -> Result<Option<Answer>, Problem> {
    let Some(list) = &build.sources else { return Ok(None) };
    let wanted = components(path);
    let file = store.file_list(list)?.into_iter().find(|(path, _)| components(path.as_bytes()) == wanted);
    Ok(file.map(|(path, file)| Answer { content: file.into(), range: 0..file.size, path: header(&path) }))
}

/// Where a section's bytes are, if the file has them.
fn section(store: &Store, content: &Content, name: &[u8]) -> Result<Option<Range<u64>>, Problem> {
    let data = object::ReadCache::new(store.open(content)?);
    let file = object::File::parse(&data).map_err(Problem::internal)?;
    let section = file.sections().find(|section| section.name_bytes() == Ok(name));
    let range = section
        .and_then(|section| section.file_range())
        .map(|(start, size)| start..start.saturating_add(size));
    Ok(range.filter(|range| range.end <= content.size()))
}

/// The answer, out of all bytes of its file.
fn in_memory(file: &Bytes, answer: &Answer, wanted: &Wanted) -> Result<Source, Problem> {
    let bytes = file.slice(answer.range.start as usize..answer.range.end as usize);
    let size = bytes.len() as u64;
    Source::new(size, wanted, size, move |range| Ok(bytes.slice(range.start as usize..range.end as usize)))
}

fn source(app: &App, answer: &Answer, wanted: &Wanted) -> Result<Source, Problem> {
    if let Some(bytes) = app.hot.copy(&answer.content) {
        return in_memory(&bytes, answer, wanted);
    }
    let (start, size) = (answer.range.start, answer.range.end - answer.range.start);
    let reader = app.server.store.open(&answer.content)?;
    let all_of_it = *wanted == Wanted::Whole && size == reader.size();
    if all_of_it && let Some(bytes) = app.hot.whole(&answer.content, &reader)? {
        return in_memory(&bytes, answer, wanted);
    }
    Source::new(size, wanted, CHUNK, move |range| {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        reader.read_at(&mut bytes, start + range.start)?;
        Ok(Bytes::from(bytes))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_path_is_any_bytes_in_any_spelling() {
        let asked = |rest: &str| parse(&format!("/buildid/00112233445566AA/{rest}")).map(|(_, asked)| asked);
        assert_eq!(asked("source%2Fa%20b/%ff.c"), Some(Asked::Source(b"a b/\xff.c".into())));
        assert_eq!(asked("section/.text"), Some(Asked::Section(b".text".into())));
        assert_eq!((asked("source/%f"), asked("executable/"), asked("")), (None, None, None));
        assert_eq!(components(b"/../a/./b/..//c.h"), components(b"a/c.h"));
    }
}
