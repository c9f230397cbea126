//! The files and names on another program's command line.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// A file or name among a command's arguments: the end of one of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Operand {
    index: usize,
    /// The length of the `--input=` or `-i` before it.
    skip: usize,
}

impl Operand {
    pub(super) fn whole(index: usize) -> Self {
        Self { index, skip: 0 }
    }

    /// The words that are no options, and the values of `--long=VALUE`, and of `-xVALUE` for the
    /// given short options. What follows gdb's `--args PROGRAM` is that program's business.
    pub(super) fn all(args: &[OsString], short: &[&str]) -> Vec<Self> {
        let operand = |(index, arg): (usize, &OsString)| {
            let arg = arg.as_bytes();
            let skip = match arg {
                [b'-', b'-', ..] => arg.iter().position(|&byte| byte == b'=')? + 1,
                [b'-', ..] => short.iter().find(|option| arg.starts_with(option.as_bytes()))?.len(),
                _ => 0,
            };
            (skip < arg.len()).then_some(Self { index, skip })
        };
        let end = args.iter().position(|arg| arg == "--args").map_or(args.len(), |at| at + 2);
        args.iter().enumerate().take(end).skip(1).filter_map(operand).collect()
    }

    pub(super) fn index(self) -> usize {
        self.index
    }

    /// Whether it shares its word with an option.
    pub(super) fn is_joined(self) -> bool {
        self.skip > 0
    }

    pub(super) fn get(self, args: &[OsString]) -> &Path {
        Path::new(OsStr::from_bytes(&args[self.index].as_bytes()[self.skip..]))
    }

    pub(super) fn set(self, args: &mut [OsString], value: &Path) {
        let mut arg = OsStr::from_bytes(&args[self.index].as_bytes()[..self.skip]).to_owned();
        arg.push(value);
        args[self.index] = arg;
    }

    /// The option that it is the value of, if the word before it is one.
    pub(super) fn option(self, args: &[OsString]) -> &[u8] {
        let option = match self.skip {
            0 => args[self.index - 1].as_bytes(),
            skip => &args[self.index].as_bytes()[..skip],
        };
        if option.starts_with(b"-") { option.strip_suffix(b"=").unwrap_or(option) } else { b"" }
    }
}
