//! Child processes and folders that cannot outlive their parent, and waiting for conditions.

use std::ffi::OsStr;
use std::fmt::Debug;
use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use tempfile::TempDir;

/// Generous, because it only bounds how long a broken test takes to fail.
const PATIENCE: Duration = Duration::from_secs(120);

/// Runs a shell command if we die without dropping it, as on Ctrl-C: its input then closes without a word.
struct Janitor(Child);

impl Janitor {
    fn new(command: &str, argument: impl AsRef<OsStr>) -> Self {
        let script = format!("trap '' INT TERM HUP; read -r _ || {command} 2>/dev/null");
        Self(Command::new("sh").args(["-c", &script]).arg(argument).stdin(Stdio::piped()).spawn().unwrap())
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        let _ = writeln!(self.0.stdin.take().unwrap());
        let _ = self.0.wait();
    }
}

/// A temporary folder that goes however we end.
pub struct Scratch(TempDir, Janitor);

impl Scratch {
    pub fn new() -> Self {
        let dir = tempfile::Builder::new().prefix("runner-gate-").tempdir().unwrap();
        // The pause lets the processes that write there be killed first.
        let janitor = Janitor::new(r#"{ sleep 1; rm -rf "$0"; }"#, dir.path());
        Self(dir, janitor)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

pub struct Process {
    pub child: Child,
    reaper: Option<Janitor>,
    log: PathBuf,
}

impl Process {
    /// Sends stderr to `log`. Stdout goes wherever `command` says.
    pub fn spawn(command: &mut Command, log: PathBuf) -> Self {
        let stderr = File::options().create(true).append(true).open(&log).unwrap();
        let child =
            command.stdin(Stdio::null()).stderr(stderr).spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let reaper = Some(Janitor::new(r#"kill -9 "$0""#, child.id().to_string()));
        Self { child, reaper, log }
    }

    pub fn signal(&self, name: &str) {
        let sent = Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &self.child.id().to_string()]).status();
        assert!(sent.unwrap().success());
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn assert_running(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "{} ended", self.log.display());
    }

    pub fn wait_for_exit(&mut self) -> ExitStatus {
        let status = wait_for("the process to end", || self.child.try_wait().unwrap().ok_or(()));
        self.reaper = None;
        status
    }

    pub fn kill(&mut self) {
        self.reaper = None;
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// The most heap and stack that it is seen to hold while `work` runs, in MiB. The kernel's own high-water mark
    /// would count the program's code too, of which a debug build has tens of megabytes.
    pub fn peak_heap_mib(&self, work: impl FnOnce() + Send) -> u64 {
        std::thread::scope(|scope| {
            let (worker, mut peak) = (scope.spawn(work), 0);
            while !worker.is_finished() {
                peak = self.memory("RssAnon").max(peak);
                std::thread::sleep(Duration::from_millis(2));
            }
            self.memory("RssAnon").max(peak) >> 20
        })
    }

    /// A field of /proc/PID/status that is given in kB, in bytes.
    pub fn memory(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() * 1024
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let tail: Vec<&str> = log.lines().rev().take(6).collect();
            eprintln!("--- end of {}", self.log.display());
            tail.iter().rev().for_each(|line| eprintln!("{}", &line[..line.floor_char_boundary(400)]));
        }
    }
}

#[track_caller]
pub fn wait_for<T, E: Debug>(what: &str, attempt: impl FnMut() -> Result<T, E>) -> T {
    wait_up_to(PATIENCE, what, attempt)
}

#[track_caller]
pub fn wait_up_to<T, E: Debug>(patience: Duration, what: &str, mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let started = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(last) => assert!(started.elapsed() < patience, "gave up waiting for {what}; last saw {last:?}"),
        }
        // An attempt costs CPU that the thing waited for needs, so a long wait asks less often.
        std::thread::sleep((started.elapsed() / 8).clamp(Duration::from_millis(50), Duration::from_millis(400)));
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()).ok_or("it was not so"));
}

/// Below the ephemeral range, so that no outgoing connection takes the port before its server binds it.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let candidates =
        std::iter::repeat_with(|| 12_000 + (std::process::id() * 389 + NEXT.fetch_add(1, Ordering::Relaxed)) % 20_000);
    candidates
        .take(20_000)
        .map(|port| port as u16)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Finds or installs a tool. Failing to is a failure, never a skip.
pub fn tool(name: &str) -> PathBuf {
    let found = Command::new(repository().join("scripts/tool.sh"))
        .args(name.split(' '))
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    assert!(found.status.success(), "could not find or install {name}");
    String::from_utf8(found.stdout).unwrap().trim().into()
}

/// The folder with an earlier release's binary and chart.
pub fn released(version: &str) -> PathBuf {
    let mut script = Command::new(repository().join("scripts/released.sh"));
    let built = script.arg(version).env_remove("RUSTFLAGS").env_remove("CARGO_ENCODED_RUSTFLAGS").output().unwrap();
    assert!(built.status.success(), "{built:?}");
    String::from_utf8(built.stdout).unwrap().trim().into()
}

/// The `runner-gate` binary of this build.
pub fn binary() -> PathBuf {
    // Cargo names it to tests and benchmarks. An example finds it one folder up.
    let beside_examples = || std::env::current_exe().unwrap().parent().unwrap().with_file_name("runner-gate");
    option_env!("CARGO_BIN_EXE_runner-gate").map_or_else(beside_examples, PathBuf::from)
}

/// For the promises that name a deadline. It bounds a wait that normally takes a fraction of it.
#[track_caller]
pub fn within_five_seconds(what: &str, holds: impl FnMut() -> bool) {
    let started = Instant::now();
    eventually(what, holds);
    assert!(started.elapsed() < Duration::from_secs(5), "{what} took {:?}", started.elapsed());
}
