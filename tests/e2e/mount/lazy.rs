//! A mount whose remote does not answer. What a remote that works gives is tested with the team store.

use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::process::Signal;

use super::{log, stored_app};
use crate::support::{Mount, Run, Running, Sandbox, build_id, wait_until};

/// A mount of a server on loopback that takes requests and never answers.
struct Stalled {
    requests: Arc<Mutex<Vec<(String, TcpStream)>>>,
    mount: Mount,
}

impl Stalled {
    fn new(sandbox: &Sandbox, dir: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let taken = Arc::clone(&requests);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let mut line = String::new();
                let _ = BufReader::new(&stream).read_line(&mut line);
                taken.lock().unwrap().push((line, stream));
            }
        });
        Self { requests, mount: sandbox.mount(dir, &["--remote", &url]) }
    }

    /// Starts a tool that looks `id` up, and returns once the daemon has asked the server for it.
    fn waiter(&self, sandbox: &Sandbox, id: &str) -> Running {
        let waiter = sandbox.command("./waiter").arg(self.mount.path(".ids").join(id)).start();
        let is_asked = || self.requests.lock().unwrap().iter().any(|(line, _)| line.contains(id));
        wait_until("the server is asked", || is_asked() || waiter.ends_within(Duration::ZERO));
        waiter
    }
}

/// The remote's timeout also ends a wait. On a very busy machine it may come first, so there are several tries.
#[track_caller]
fn before_the_timeout(sandbox: &Sandbox, attempt: impl Fn(&Stalled) -> bool) {
    sandbox.compile("mount/waiter.c", "waiter", &[]);
    assert!((0..4).any(|number| attempt(&Stalled::new(sandbox, &format!("m{number}")))));
}

#[test]
fn local_files_are_served_and_added_while_many_lookups_wait() {
    require!("fuse");
    let sandbox = Sandbox::new();
    let id = stored_app(&sandbox, "hot", &[]);
    let late = build_id(sandbox.spinner("late", "late", &[]));
    before_the_timeout(&sandbox, |stalled| {
        // More than the daemon has threads for the kernel, and all in one directory.
        let waiters: Vec<_> =
            (0..10).map(|number| stalled.waiter(&sandbox, &format!("{number:a<40}"))).collect();
        assert!(sandbox.read(stalled.mount.by_id(&id, "/elf")) == sandbox.read("app"));
        sandbox.buildidfs(&["add", "late"]).ok();
        assert!(sandbox.read(stalled.mount.by_id(&late, "/elf")) == sandbox.read("late"));
        !waiters.iter().any(|waiter| waiter.ends_within(Duration::ZERO))
    });
}

#[test]
fn ctrl_c_frees_a_waiting_tool() {
    require!("fuse");
    let sandbox = Sandbox::new();
    before_the_timeout(&sandbox, |stalled| {
        let waiter = stalled.waiter(&sandbox, &"b".repeat(40));
        // The kernel reports only the first signal, which here is one to be ignored.
        waiter.signal(Signal::WINCH);
        waiter.ends_within(Duration::from_millis(50));
        waiter.signal(Signal::INT);
        waiter.finish().stdout.contains("Interrupted")
    });
}

#[test]
fn an_outage_is_an_error_whatever_other_signals_come_and_is_not_cached() {
    require!("fuse");
    let sandbox = Sandbox::new();
    let id = build_id(sandbox.spinner("app", "hot", &[]));
    sandbox.compile("mount/waiter.c", "waiter", &[]);
    let stalled = Stalled::new(&sandbox, "m");
    let waiter = stalled.waiter(&sandbox, &id);
    waiter.signal(Signal::WINCH);
    waiter.finish().prints("Input/output error");
    assert!(log(&sandbox).contains("127.0.0.1"), "{}", log(&sandbox));
    stalled.waiter(&sandbox, &id).finish().prints("Input/output error");
}
