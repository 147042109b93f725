//! Runs the `runner-gate` command as a user would.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use super::cluster::Cluster;
use super::process::binary;

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    /// Checks the exit code, and that stdout (or stderr, for code 2) says each of these things.
    #[track_caller]
    pub fn expect(self, code: i32, says: &[&str]) -> Self {
        let text = if code == 2 { &self.stderr } else { &self.stdout };
        let missing: Vec<_> = says.iter().filter(|part| !text.contains(**part)).collect();
        assert!(
            self.code == code && missing.is_empty(),
            "wanted exit {code} and {missing:?}, got {}:\n{}{}",
            self.code,
            self.stdout,
            self.stderr
        );
        assert!(!self.stdout.contains('\u{1b}'), "colour went to a pipe");
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// With no cluster in reach, unless the arguments name one.
pub fn run_in(dir: &Path, args: &[&str], stdin: &[u8]) -> Ran {
    let mut command = Command::new(binary());
    command.current_dir(dir).args(args).env_clear().env("KUBECONFIG", dir.join("no-such-kubeconfig"));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // A command that refuses early never reads its input.
    let _ = child.stdin.take().unwrap().write_all(stdin);
    let output = child.wait_with_output().unwrap();
    let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

impl Cluster {
    /// As the admin, in [`Self::dir`].
    pub fn runner_gate(&self, args: &[&str]) -> Ran {
        run_in(self.dir(), &[args, &["--kubeconfig=admin.kubeconfig", "--context=local"]].concat(), b"")
    }
}
