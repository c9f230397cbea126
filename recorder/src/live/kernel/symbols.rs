//! Keeps kallsyms, and avoids reading it, which takes the kernel long, while it cannot have changed.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::sync::Arc;

use buildidfs_store::{Entry, Hash, KernelSymbol, Origin, Role};

use super::{KernelWatch, NAME};
use crate::live::capture::{Reason, Ticket, Urgency};

/// What the profile's own records take from kallsyms.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Symbols {
    /// The symbol that the kernel's code starts at.
    pub(super) first: String,
    pub(super) start: u64,
    pub(super) end: u64,
    /// The names of BPF functions, by address.
    pub(super) bpf: BTreeMap<u64, String>,
}

impl Symbols {
    /// Has the symbols of this boot kept, with these modules and BPF programs loaded.
    pub(super) fn keep(
        kernel: &KernelWatch,
        ticket: Arc<Ticket>,
        modules: Vec<u8>,
        programs: &[u32],
    ) -> Option<Self> {
        let (id, path, keeper) = (kernel.id, kernel.root.join("proc/kallsyms"), &kernel.keeper);
        let boot = fs::read_to_string(kernel.root.join("proc/sys/kernel/random/boot_id")).ok();
        let loaded: Vec<_> = kernel.modules.iter().map(|module| (module, module.id(&kernel.root))).collect();
        let state = Hash::of(format!("{boot:?} {loaded:?} {programs:?}").as_bytes());
        let memo_name = format!("kallsyms {id}");
        let memo = boot.and_then(|_| Self::recall(&keeper.store()?.recall(&memo_name)?, state));

        let (symbols, object, text) = match memo {
            Some((symbols, object)) => (Ok(symbols), Some(object), None),
            None => match fs::read(&path) {
                Ok(text) => (Self::of(&text).ok_or(Reason::Hidden), None, Some(text)),
                Err(error) => (Err(Reason::Unreadable(error.to_string())), None, None),
            },
        };
        let symbols = symbols.map_err(|reason| keeper.miss(&ticket, reason)).ok()?;
        let outline = symbols.clone();
        keeper.keep(ticket, Urgency::First, move |keeper, writer, ticket| {
            let mut stored = writer.store().facts(&id).unwrap_or_default();
            stored.retain(|fact| matches!(fact.role, Role::Kallsyms(_)) && Some(fact.object.hash) == object);
            if !stored.is_empty() && keeper.pin_stored(ticket, &stored)? {
                return Ok((id, false));
            }
            let text = text.map_or_else(|| fs::read(&path), Ok)?;
            let fact = writer.kallsyms(id, &text, &modules, Origin::own("/proc/kallsyms".into()))?;
            writer.store().remember(memo_name, outline.memo(state, fact.object.hash).as_bytes());
            keeper.enter([Entry::file(NAME.into(), fact)]);
            Ok((id, true))
        });
        Some(symbols)
    }

    /// `None` if the addresses are hidden.
    fn of(kallsyms: &[u8]) -> Option<Self> {
        let (mut marks, mut bpf) = ([None; 3], BTreeMap::new());
        for symbol in KernelSymbol::parse_all(kallsyms).flatten().filter(|symbol| symbol.address != 0) {
            match (symbol.module, symbol.name) {
                (None, b"_text") => marks[0] = Some(("_text", symbol.address)),
                (None, b"_stext") => marks[1] = Some(("_stext", symbol.address)),
                (None, b"_etext") => marks[2] = Some(("_etext", symbol.address)),
                (Some(b"bpf"), name) => _ = bpf.insert(symbol.address, String::from_utf8_lossy(name).into()),
                _ => {}
            }
        }
        let ((first, start), (_, end)) = (marks[0].or(marks[1])?, marks[2]?);
        (start < end).then(|| Self { first: first.into(), start, end, bpf })
    }

    fn memo(&self, state: Hash, object: Hash) -> String {
        let mut memo = format!("{state} {object} {} {} {}", self.first, self.start, self.end);
        self.bpf.iter().for_each(|(address, name)| _ = write!(memo, " {address} {name}"));
        memo
    }

    /// The symbols and the stored kallsyms in a memo, if it was made in this `state` of the kernel.
    fn recall(memo: &[u8], state: Hash) -> Option<(Self, Hash)> {
        let words: Vec<_> = str::from_utf8(memo).ok()?.split(' ').collect();
        let ([then, object, first, start, end], bpf) = words.split_first_chunk()?;
        let function = |[address, name]: &[&str; 2]| Some((address.parse().ok()?, (*name).into()));
        let bpf = bpf.as_chunks().0.iter().map(function).collect::<Option<_>>()?;
        let symbols =
            Self { first: (*first).into(), start: start.parse().ok()?, end: end.parse().ok()?, bpf };
        Some((symbols, object.parse().ok()?)).filter(|_| then.parse() == Ok(state))
    }
}
