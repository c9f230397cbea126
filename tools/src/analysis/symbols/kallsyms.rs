//! The kernel's own list of its symbols.

use buildidfs_store::KernelSymbol;
use bytes::Bytes;
use foldhash::HashMap;

use super::table::{Symbol, SymbolTable};

/// A snapshot of /proc/kallsyms.
pub(crate) struct Kallsyms {
    text: Bytes,
    /// The functions of the kernel proper.
    pub(crate) core: SymbolTable,
    modules: HashMap<Bytes, SymbolTable>,
}

fn lines(text: &[u8]) -> impl Iterator<Item = KernelSymbol<'_>> {
    KernelSymbol::parse_all(text).flatten()
}

impl Kallsyms {
    /// Reads lines of `ADDRESS TYPE NAME [MODULE]`, and passes over others.
    pub(crate) fn parse(text: Bytes) -> Self {
        let mut core = Vec::new();
        let mut modules = HashMap::<&[u8], Vec<KernelSymbol>>::default();
        for line in lines(&text).filter(|line| line.address != 0 && !line.name.starts_with(b"$")) {
            line.module.map_or(&mut core, |module| modules.entry(module).or_default()).push(line);
        }
        let modules =
            modules.into_iter().map(|(name, lines)| (text.slice_ref(name), functions(&text, lines)));
        Self { modules: modules.collect(), core: functions(&text, core), text }
    }

    /// The address of a symbol of the kernel proper, such as `_text`.
    pub(crate) fn address_of(&self, name: &[u8]) -> Option<u64> {
        lines(&self.text).find(|line| line.name == name && line.module.is_none()).map(|line| line.address)
    }

    /// The functions of a module.
    pub(crate) fn module(&self, name: &[u8]) -> Option<&SymbolTable> {
        self.modules.get(name)
    }
}

/// The list has no sizes: a function runs to the next symbol, and the last to the end of its
/// page. Of several names for one address the last is shown, as in perf.
fn functions(text: &Bytes, mut lines: Vec<KernelSymbol>) -> SymbolTable {
    lines.sort_by_key(|line| line.address);
    let ends = lines.iter().skip(1).map(|next| Some(next.address)).chain([None]);
    let symbols = lines.iter().zip(ends).filter_map(|(line, end)| {
        let is_function =
            matches!(line.kind, b't' | b'T' | b'w' | b'W') && !matches!(line.name, b"_etext" | b"_einittext");
        let end = end.unwrap_or((line.address | 0xfff).saturating_add(1));
        is_function.then(|| Symbol { start: line.address, end, name: text.slice_ref(line.name) })
    });
    SymbolTable::new(symbols.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_modules_apart_and_ends_with_the_text() {
        let text = "0 A percpu\n1000 T _text\n1000 T startup\n1100 t work\n1200 T _etext\n2000 D data\nnoise\n\
                    9100 t second\t[ext4]\n9000 t first\t[ext4]";
        let kallsyms = Kallsyms::parse(text.into());
        assert_eq!(kallsyms.address_of(b"_text"), Some(0x1000));
        let names = [0, 0x1000, 0x11ff, 0x1200, 0x2000, 0x9000].map(|address| kallsyms.core.name_at(address));
        assert_eq!(names, [None, Some("startup"), Some("work"), None, None, None]);
        let module = kallsyms.module(b"ext4").unwrap();
        assert_eq!(
            [0x90ff, 0x9fff, 0xa000].map(|address| module.name_at(address)),
            [Some("first"), Some("second"), None]
        );
    }
}
