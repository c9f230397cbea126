//! A directory that stands for one machine: its own home, store and working directory.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::Run;

/// The binary under test.
pub(crate) const BUILDIDFS: &str = env!("CARGO_BIN_EXE_buildidfs");

/// The user and group of unprivileged tests.
pub(crate) const NOBODY: u32 = 65534;

/// The path of a file in `tests/fixtures`.
pub(crate) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// An ELF file's build-id, according to readelf.
#[track_caller]
pub(crate) fn build_id(file: impl AsRef<Path>) -> String {
    let notes = Command::new("readelf").arg("-n").arg(file.as_ref()).finish();
    let id = notes.stdout.lines().find_map(|line| line.split_once("Build ID: "));
    id.unwrap_or_else(|| panic!("no build-id: {notes}")).1.trim().into()
}

/// Deleted when dropped, after anything still mounted beneath it is unmounted.
pub(crate) struct Sandbox(tempfile::TempDir);

impl Sandbox {
    pub(crate) fn new() -> Self {
        let dir = tempfile::Builder::new()
            .prefix("buildidfs-test-")
            .tempdir_in(std::env::temp_dir().canonicalize().unwrap())
            .unwrap();
        fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o755)).unwrap();
        let sandbox = Self(dir);
        fs::create_dir(sandbox.path("home")).unwrap();
        sandbox.write("home/buildidfs.toml", "debug-dirs = []\n");
        fs::create_dir(sandbox.path("home/bin")).unwrap();
        std::os::unix::fs::symlink(BUILDIDFS, sandbox.path("home/bin/buildidfs")).unwrap();
        sandbox
    }

    /// The working directory of its commands.
    pub(crate) fn root(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root().join(name)
    }

    /// The directory of its store.
    pub(crate) fn store(&self) -> PathBuf {
        self.path("store")
    }

    /// Replaces its configuration. The first one turns the system's debug directory off, which
    /// saves each test a copy of libc's debug file; an empty one turns it on.
    pub(crate) fn configure(&self, toml: &str) {
        self.write("home/buildidfs.toml", toml);
    }

    /// Writes a file, and the directories above it.
    pub(crate) fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, content)).unwrap();
        path
    }

    #[track_caller]
    pub(crate) fn read(&self, name: impl AsRef<Path>) -> Vec<u8> {
        let path = self.path(name);
        fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// A command with an environment of the sandbox's own, in which `buildidfs` is on the `PATH`
    /// and nothing leads to a real store, credentials or a server.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut path = self.path("home/bin").into_os_string();
        path.push(":");
        path.push(std::env::var_os("PATH").unwrap_or_default());
        let mut command = Command::new(program);
        command.current_dir(self.root()).stdin(Stdio::null()).env_clear().env("PATH", path);
        command
            .env("HOME", self.path("home"))
            .env("LC_ALL", "C")
            .env("DEBUGINFOD_URLS", "")
            .env("PERF_PAGER", "cat");
        command
            .env("BUILDIDFS_STORE", self.store())
            .env("BUILDIDFS_CONFIG", self.path("home/buildidfs.toml"));
        // rustup finds its toolchains through the real home.
        let rustup =
            std::env::var_os("RUSTUP_HOME").or_else(|| Some(std::env::home_dir()?.join(".rustup").into()));
        command.envs(rustup.map(|home| ("RUSTUP_HOME", home)));
        command
    }

    /// `buildidfs` with these arguments.
    pub(crate) fn buildidfs(&self, args: &[&str]) -> Command {
        let mut command = self.command(BUILDIDFS);
        command.args(args);
        command
    }

    /// A bash script that stops at the first failure. `$FIXTURES` is `tests/fixtures`.
    pub(crate) fn sh(&self, script: &str) -> Command {
        let mut command = self.command("bash");
        command.env("FIXTURES", fixture("")).args(["-euo", "pipefail", "-c", script]);
        command
    }

    /// A script on a terminal, all of whose output comes to stdout. The test needs `"script"`.
    pub(crate) fn on_terminal(&self, script: &str) -> Command {
        let mut command = self.command("script");
        command.env("TERM", "xterm").args(["-qec", script, "/dev/null"]);
        command
    }

    /// A script run by the user nobody, who gets the whole sandbox, in a private mount namespace
    /// where `/dev/fuse` is open to all. The test needs `"root"`.
    pub(crate) fn sh_unprivileged(&self, script: &str) -> Command {
        // The checkout may lie where that user cannot reach.
        let prepare = r#"
            if [ -L home/bin/buildidfs ]; then
                cp --remove-destination "$(readlink home/bin/buildidfs)" home/bin/buildidfs
                cp -r "$FIXTURES" home/fixtures
                mkdir home/dev
            fi
            chown -hR 65534:65534 .
            if [ -e /dev/fuse ]; then
                mount -t tmpfs none home/dev
                mknod -m 666 home/dev/fuse c 10 229
                mount --bind home/dev/fuse /dev/fuse
            fi
            FIXTURES=$PWD/home/fixtures exec setpriv --reuid 65534 --regid 65534 --clear-groups bash -euo pipefail -c "$0"
        "#;
        let mut command = self.command("unshare");
        command.env("FIXTURES", fixture("")).args(["--mount", "bash", "-euc", prepare, script]);
        command
    }

    /// Compiles a C fixture with debug information, frame pointers and a build-id, unless `flags` say otherwise.
    #[track_caller]
    pub(crate) fn compile(&self, source: &str, output: impl AsRef<Path>, flags: &[&str]) -> PathBuf {
        let output = self.path(output);
        fs::create_dir_all(output.parent().unwrap()).unwrap();
        let mut cc = self.command("cc");
        cc.args(["-O1", "-g", "-fno-omit-frame-pointer", "-Wl,--build-id", "-o"]).arg(&output);
        cc.arg(fixture(source)).args(flags).ok();
        output
    }

    /// Compiles `spin.c` with `hot` as its hot function. It spins for as many milliseconds as its argument says.
    #[track_caller]
    pub(crate) fn spinner(&self, output: impl AsRef<Path>, hot: &str, flags: &[&str]) -> PathBuf {
        self.compile("spin.c", output, &[&[format!("-DHOT={hot}").as_str()], flags].concat())
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let mounts = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
        let points = mounts.lines().rev().filter_map(|line| line.split(' ').nth(1));
        points.filter(|point| Path::new(point).starts_with(self.root())).for_each(super::mount::detach);
    }
}
