//! Names every site of a recording, the objects in parallel.

use std::sync::Arc;

use buildidfs_recorder::data::{self, CpuMode, HOST, Machines, ObjectKind};
use buildidfs_store::{RawPath, printable};
use foldhash::HashMap;
use rayon::prelude::*;

use super::binary::Binary;
use super::library::Library;
use super::namer::{Namer, Namers};
use super::sites::{Owner, RawSite};
use crate::analysis::intern::{Id, Interner};
use crate::analysis::model::{Detail, Frame, Function, Level, Line, Object, Origin, Recording, Site};
use crate::analysis::symbols::dwarf::Scope;
use crate::analysis::symbols::{Symbol, demangle};
use crate::analysis::unresolved::Reason;
use crate::profile::recorded_path;
use crate::ui;

const UNKNOWN: &str = "[unknown]";

/// What is known of one site.
struct Answer {
    address: u64,
    symbol: Result<Symbol, Reason>,
    scopes: Vec<Scope>,
}

/// Fills in the recording's objects, functions, files and sites. Returns the binary of each object.
pub(super) fn name_sites(
    recording: &mut Recording,
    sites: &[RawSite],
    machines: &Machines,
    library: &Library,
    detail: Detail,
) -> Vec<Result<Arc<Binary>, Reason>> {
    let mut owners = Interner::default();
    let mut order: Vec<_> = sites
        .iter()
        .enumerate()
        .map(|(index, site)| (owners.intern(site.owner).index(), site.offset, index))
        .collect();
    order.sort_unstable();
    let groups: Vec<_> = order.chunk_by(|a, b| a.0 == b.0).collect();
    let namers = Namers::new(library, machines);
    let progress = ui::count_progress("reading symbols", Some(groups.len() as u64));
    let answers = groups.par_iter().with_max_len(1).map(|group| {
        let sites: Vec<RawSite> = group.iter().map(|&(.., index)| sites[index]).collect();
        let namer = match sites[0].owner {
            Owner::Object(object) => namers.namer(object, &sites),
            Owner::Unmapped(_) => Err(Reason::Unmapped),
        };
        let binary = namer.as_ref().map_err(Reason::clone).and_then(Namer::binary);
        let answers =
            answer(&namer, binary.as_deref().ok().filter(|_| detail.lines || detail.inlines), &sites);
        progress.inc(1);
        (answers, binary)
    });
    let (answers, binaries): (Vec<_>, _) = answers.unzip();

    recording.objects =
        owners.into_values().into_iter().map(|owner| describe(machines, library, owner)).collect();
    recording.sites.resize_with(sites.len(), Site::default);
    let mut files = Interner::default();
    for (object, (group, (answers, trouble))) in groups.into_iter().zip(answers).enumerate() {
        if let Some(reason) = trouble {
            recording.warnings.push(format!(
                "{} has no source lines or inlined frames: {reason}",
                recording.objects[object].name
            ));
        }
        let mut framer = Framer {
            object: Id::new(object),
            detail,
            functions: &mut recording.functions,
            files: &mut files,
            known: HashMap::default(),
        };
        for (&(_, offset, index), answer) in group.iter().zip(answers) {
            recording.sites[index] =
                Site { offset, address: answer.address, frames: framer.frames(offset, answer) };
        }
    }
    recording.files = files.into_values();
    binaries
}

/// The answer for each of an object's sites, and why the DWARF of `described` could not be read, if so.
fn answer(
    namer: &Result<Namer, Reason>,
    described: Option<&Binary>,
    sites: &[RawSite],
) -> (Vec<Answer>, Option<Reason>) {
    let answers = sites.iter().map(|site| {
        let (address, symbol) =
            namer.as_ref().map_or_else(|reason| (None, Err(reason.clone())), |namer| namer.name(site));
        // No DWARF describes the last address.
        Answer { address: address.unwrap_or(u64::MAX - 1), symbol, scopes: Vec::new() }
    });
    let mut answers: Vec<Answer> = answers.collect();
    let Some(binary) = described else {
        return (answers, None);
    };
    let addresses: Vec<u64> = answers.iter().map(|answer| answer.address).collect();
    let trouble = binary.scopes(&addresses).map(|scopes| {
        answers.iter_mut().zip(scopes).for_each(|(answer, scopes)| answer.scopes = scopes);
    });
    (answers, trouble.err())
}

fn describe(machines: &Machines, library: &Library, owner: Owner) -> Object {
    let object = match owner {
        Owner::Object(object) => machines.object(object),
        Owner::Unmapped(mode) => {
            let level = match mode {
                CpuMode::Kernel => Level::Kernel,
                CpuMode::GuestKernel => Level::GuestKernel,
                CpuMode::GuestUser => Level::GuestUser,
                CpuMode::Hypervisor => Level::Hypervisor,
                _ => Level::User,
            };
            return Object { name: UNKNOWN.into(), path: UNKNOWN.into(), id: None, level, is_jit: false };
        }
    };
    let path = recorded_path(object.path.as_bytes());
    let (name, in_kernel) = match object.kind {
        ObjectKind::File => (file_name(&object.path), false),
        ObjectKind::Anonymous { pid } => (format!("[JIT] tid {pid}"), false),
        ObjectKind::Module => (format!("[{}]", printable(data::module_name(path).unwrap_or_default())), true),
        ObjectKind::Kernel { .. } | ObjectKind::Ksymbol => (printable(path), true),
        ObjectKind::Vdso | ObjectKind::Special => (printable(path), false),
    };
    let level = match (object.machine, in_kernel) {
        (HOST, true) => Level::Kernel,
        (HOST, false) => Level::User,
        (_, true) => Level::GuestKernel,
        (_, false) => Level::GuestUser,
    };
    let is_jit = matches!(object.kind, ObjectKind::Anonymous { .. });
    Object { name, path: RawPath::from_bytes(path), id: library.id_of(object), level, is_jit }
}

/// A file's base name, without the remarks that the kernel and the recorder append.
fn file_name(path: &RawPath) -> String {
    let name = path.base_name().to_string();
    name.trim_end_matches(" (missed)").trim_end_matches(" (deleted)").into()
}

/// What makes two frames of one object the same function.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Symbol {
        start: u64,
        end: u64,
    },
    /// The copies of a generic function differ in their mangled names alone, and are one to a reader.
    Inlined(String),
    Mangled(Vec<u8>),
    Address(u64),
}

/// Turns one object's answers into frames.
struct Framer<'a> {
    object: Id<Object>,
    detail: Detail,
    functions: &'a mut Vec<Function>,
    files: &'a mut Interner<RawPath>,
    known: HashMap<Identity, Id<Function>>,
}

impl Framer<'_> {
    fn frames(&mut self, offset: u64, Answer { symbol, mut scopes, .. }: Answer) -> Vec<Frame> {
        let holder = match symbol {
            Ok(symbol) => {
                let identity = Identity::Symbol { start: symbol.start, end: symbol.end };
                self.function(identity, || (demangle(&symbol.name), Origin::Symbol(symbol)))
            }
            Err(reason) => self.function(Identity::Address(offset), || {
                let name = if offset == 0 && reason == Reason::Unmapped {
                    UNKNOWN.into()
                } else {
                    format!("{offset:#018x}")
                };
                (name, Origin::Unresolved(reason))
            }),
        };
        if !self.detail.inlines {
            scopes.truncate(1);
        }
        let outermost = scopes.pop();
        let inlined = scopes.into_iter().filter_map(|scope| {
            Some(Frame { function: self.inlined(scope.inlined?), line: self.line(scope.line) })
        });
        let mut frames: Vec<Frame> = inlined.collect();
        frames.push(Frame { function: holder, line: outermost.and_then(|scope| self.line(scope.line)) });
        frames
    }

    fn inlined(&mut self, mangled: Vec<u8>) -> Id<Function> {
        let identity = Identity::Mangled(mangled.clone());
        self.known.get(&identity).copied().unwrap_or_else(|| {
            let name = demangle(&mangled);
            let function = self.function(Identity::Inlined(name.clone()), || (name, Origin::Inlined));
            *self.known.entry(identity).or_insert(function)
        })
    }

    fn function(&mut self, identity: Identity, describe: impl FnOnce() -> (String, Origin)) -> Id<Function> {
        *self.known.entry(identity).or_insert_with(|| {
            let (name, origin) = describe();
            self.functions.push(Function { object: self.object, name, origin });
            Id::new(self.functions.len() - 1)
        })
    }

    fn line(&mut self, line: Option<(RawPath, u32)>) -> Option<Line> {
        line.filter(|_| self.detail.lines)
            .map(|(file, number)| Line { file: self.files.intern(file), number })
    }
}
