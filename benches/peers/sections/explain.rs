//! The time and memory of `runner-gate explain --log`, on very large logs.

use std::fs;
use std::process::Command;

use crate::measure::run_to_end;
use crate::report::{Bound, Report, table};
use crate::support::{Scratch, binary, repository};

const BYTES: usize = 250 << 20;

pub fn run(report: &mut Report) {
    let dir = Scratch::new();
    let (path, end) = (dir.path().join("job.log"), fs::read(repository().join("tests/recordings/failed-no_shell.log")));
    let (end, mut noise) = (end.unwrap(), vec![0; BYTES]);
    fastrand::fill(&mut noise);
    let inputs = [("One line", vec![b'a'; BYTES]), ("Empty lines", vec![b'\n'; BYTES]), ("Random bytes", noise)];
    let rows = inputs.map(|(name, start)| {
        fs::write(&path, [&start[..], b"\n", &end].concat()).unwrap();
        let mut explain = Command::new(binary());
        let (seconds, peak) =
            run_to_end(explain.args(["explain", "--log"]).arg(&path).env("KUBECONFIG", "/dev/null"), 1);
        report.target(&format!("explain, 250 MiB, {name}: seconds"), seconds, Bound::AtMost(10.0));
        report.target(&format!("explain, 250 MiB, {name}: MiB"), peak, Bound::AtMost(100.0));
        [name.into(), format!("{seconds:.2}"), format!("{peak:.0}")]
    });
    table(["250 MiB before a failure", "Seconds", "Peak memory, MiB"], rows);
}
