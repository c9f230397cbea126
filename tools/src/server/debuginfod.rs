//! The debuginfod protocol: `/buildid/ID/` and then `executable`, `debuginfo`, `source/PATH` or `section/NAME`.

use std::ops::Range;
use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri};
use axum::response::Response;
use buildidfs_store::{Build, BuildId, Content, RawPath, Store};
use bytes::Bytes;
use object::{Object, ObjectSection};

use super::body::{CHUNK, Source};
use super::range::Wanted;
use super::{App, Problem};

/// A smaller file is read faster than it is looked up in a cache.
const HOT: u64 = 64 << 10;

#[derive(Debug, PartialEq, Eq)]
enum Asked {
    Executable,
    Debug,
    Source(Vec<u8>),
    Section(Vec<u8>),
}

/// Some bytes of a file, and the path at which the file was first seen.
struct Answer {
    content: Content,
    range: Range<u64>,
    path: Option<RawPath>,
}

pub(super) async fn get(
    State(app): State<Arc<App>>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let unknown = || Problem::new(StatusCode::BAD_REQUEST, "not a request of the debuginfod protocol");
    let (id, asked) = parse(uri.path()).ok_or_else(unknown)?;
    let wanted = Wanted::of(&headers);
    let part = wanted.clone();
    let found = app.blocking(move |app| {
        let answer = find(&app.server.store, &id, &asked)?;
        Ok((source(app, &answer, &part)?, answer.path))
    });
    let (source, path) = found.await?;
    let size = source.size;
    let mut response = source.respond(app, &wanted);
    response.headers_mut().insert("x-debuginfod-size", size.into());
    if let Some(path) = path.and_then(|path| HeaderValue::try_from(format!("{path:.1024}")).ok()) {
        response.headers_mut().insert("x-debuginfod-file", path);
    }
    Ok(response)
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

fn find(store: &Store, id: &BuildId, asked: &Asked) -> Result<Answer, Problem> {
    let build = store.build(id)?.ok_or_else(Problem::not_found)?;
    if !build.conflict.is_empty() {
        return Err(Problem::new(StatusCode::CONFLICT, "several different programs have this build-id"));
    }
    let whole = |content: Content| {
        let fact = build.facts.iter().find(|fact| Some(fact.object) == content.object());
        Answer { content, range: 0..content.size(), path: fact.map(|fact| fact.origin.path.clone()) }
    };
    let executable = build.executable.or(build.vdso);
    let answer = match asked {
        Asked::Executable => executable.map(whole),
        Asked::Debug => build.debug.map(whole),
        Asked::Source(path) => source_file(store, &build, path)?,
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
    Ok(file.map(|(path, file)| Answer { content: file.into(), range: 0..file.size, path: Some(path) }))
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

fn source(app: &App, answer: &Answer, wanted: &Wanted) -> Result<Source, Problem> {
    let (start, size) = (answer.range.start, answer.range.end - answer.range.start);
    let reader = app.server.store.open(&answer.content)?;
    let all_of_it = *wanted == Wanted::Whole && size == reader.size() && size >= HOT;
    if all_of_it && let Some(bytes) = app.hot.whole(&answer.content, &reader)? {
        return Source::new(size, wanted, size, move |range| {
            Ok(bytes.slice(range.start as usize..range.end as usize))
        });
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
