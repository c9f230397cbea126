//! The `buildidfs` command.

#![forbid(unsafe_code)]

fn main() -> std::process::ExitCode {
    buildidfs::main()
}
