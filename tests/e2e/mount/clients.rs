//! Stock tools, pointed at a mount as the manual says, after the originals are gone.

use std::process::Command;

use crate::support::{Mount, Run, Sandbox, build_id, fixture, versions};

/// A store that holds what a script built, mounted.
struct Built {
    mount: Mount,
    id: String,
    sandbox: Sandbox,
}

impl Built {
    /// Runs `script` in `work`, beside `src/spin.c`, adds its `app`, and deletes it all but for a copy of `app`.
    fn by(script: &str) -> Self {
        let sandbox = Sandbox::new();
        sandbox.write("work/src/spin.c", std::fs::read(fixture("spin.c")).unwrap());
        let script = format!(
            "cd work; build() {{ cc -O1 -g -Wl,--build-id \"$@\"; }}
             {script}
             buildidfs add --source-root . app; cp app ../copy; cd ..; rm -r work"
        );
        sandbox.sh(&script).ok();
        Self { mount: sandbox.mount("m", &[]), id: build_id(sandbox.path("copy")), sandbox }
    }

    /// A script that knows the mount as `$M`, the binary as `$ELF`, its sources as `$S`, and `$ADDRESS` in the hot function.
    fn sh(&self, script: &str) -> Command {
        let address =
            r#"address() { nm "$M/.ids/$ID/debug" | awk '$3 == "hot_function" { print "0x" $1 }'; }"#;
        let mut command = self.sandbox.sh(&format!("{address}\n{script}"));
        command
            .env("M", self.mount.root())
            .env("ELF", self.mount.by_id(&self.id, "/elf"))
            .env("ID", &self.id);
        command.env("S", self.mount.path(".src").join(&self.id));
        command
    }

    /// Every gdb shows the hot function's source and its parameter, given `file`.
    #[track_caller]
    fn debugs(&self, file: &str) {
        for gdb in versions("gdb") {
            let script = format!(
                r#""$GDB" -nx -batch -iex "set debug-file-directory $M:$M/.gdb" -iex "set substitute-path / $S/" \
                   -ex 'list hot_function' -ex 'whatis hot_function' {file}"#
            );
            let output = self.sh(&script).env("GDB", gdb).ok();
            output.prints("the hot line").prints("void (unsigned long)").omits("more recent");
        }
    }

    #[track_caller]
    fn disassembles(&self, before: &str) {
        for objdump in versions("objdump") {
            let output = self
                .sh(&format!(r#"{before} "$OBJDUMP" -dS --prefix="$S" "$ELF""#))
                .env("OBJDUMP", objdump)
                .ok();
            output.prints("<hot_function>:").prints("the hot line").omits("more recent");
        }
    }
}

#[test]
fn an_unstripped_binary_serves_its_stripped_copy_and_its_sources_as_the_compiler_spelled_them() {
    require!("fuse");
    let built = Built::by("mkdir obj; cd obj; build ../src/spin.c -o ../app; cd ..");
    built.sh("strip copy").ok();
    built.debugs("copy");
    built.disassembles("");
}

#[test]
fn a_debuglink_gives_every_tool_the_debug_file() {
    require!("fuse");
    let built = Built::by(
        "build src/spin.c -o app; objcopy --only-keep-debug app app.dbg; objcopy -S --add-gnu-debuglink=app.dbg app",
    );
    built.disassembles("");
    built.debugs("copy");
    built.debugs("$ELF");
    built.sh("addr2line -fe $ELF $(address)").ok().prints("hot_function").prints("spin.c:");
}

#[test]
fn a_debug_file_without_a_debuglink_is_found_by_id() {
    require!("fuse", "eu-addr2line", "llvm-symbolizer", "lldb");
    let built = Built::by(
        "build src/spin.c -o app; objcopy --only-keep-debug app d; strip app; buildidfs add --source-root . d",
    );
    built.disassembles("cd $M;");
    built.debugs("copy");
    built.sh("eu-addr2line --debuginfo-path=$M -e copy $(address)").ok().prints("spin.c:");
    built.sh("llvm-symbolizer --debug-file-directory=$M -e copy $(address)").ok().prints("spin.c:");
    let lldb = r#"lldb -x -b -O "settings set target.debug-file-search-paths $M" \
        -O "settings set target.source-map / $S" -o 'source list -n hot_function' copy"#;
    built.sh(lldb).ok().prints("the hot line");
}

#[test]
fn a_dwz_file_is_found_by_its_own_id() {
    require!("fuse", "dwz", "eu-addr2line");
    let built = Built::by(
        r#"build src/spin.c -o app; build -DPAD=9 src/spin.c -o twin; dwz -m "$PWD/common" app twin
           readelf -S app | grep gnu_debugaltlink"#,
    );
    built.debugs("$ELF");
    built.sh("eu-addr2line --debuginfo-path=$M -fe $ELF $(address)").ok().prints("hot_function");
}

#[test]
fn split_dwarf_works_from_a_package() {
    require!("fuse", "llvm-dwp", "llvm-symbolizer");
    let built = Built::by(
        "build -gdwarf-4 -gsplit-dwarf -c src/spin.c; build spin.o -o app; llvm-dwp -e app -o app.dwp; rm spin.dwo",
    );
    built.debugs("$ELF");
    built.sh("llvm-symbolizer --verbose -e $ELF $(address)").ok().prints("Function start line");
}

#[test]
fn split_dwarf_works_from_its_pieces() {
    require!("fuse");
    Built::by("mkdir obj; build -gsplit-dwarf -c src/spin.c -o obj/spin.o; build obj/spin.o -o app")
        .debugs("$ELF");
}

#[test]
fn mini_debug_info_gives_perf_its_symbols() {
    require!("fuse", "perf-events", "xz");
    let sandbox = Sandbox::new();
    sandbox.spinner("app", "hot_function", &[]);
    let script = "
        objcopy --only-keep-debug app full
        objcopy -S --keep-symbol hot_function full mini
        xz mini
        objcopy -S --add-section .gnu_debugdata=mini.xz app
        buildidfs record -e cpu-clock:u -- ./app 60
        rm app full mini.xz";
    sandbox.sh(script).ok();
    let _mount = sandbox.mount("m", &[]);
    for perf in versions("perf") {
        sandbox
            .command(perf)
            .args(["--buildid-dir", "m", "report", "--stdio"])
            .ok()
            .prints("[.] hot_function");
    }
}
