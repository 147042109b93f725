//! The time and memory of `runner-gate check`, on inputs that are built to need the most of both.

use std::fs;
use std::process::Command;

use crate::measure::run_to_end;
use crate::report::{Bound, Report, table};
use crate::support::{Scratch, binary, fixtures};

const MIB: usize = 1 << 20;
/// A name, what comes first, what is repeated, and what comes last.
const INPUTS: [(&str, &str, &str, &str); 5] = [
    ("Tiny JSON objects", "", r#"{"a":1}"#, ""),
    ("A JSON list", r#"{"kind":"List","items":["#, r#"{"a":1},"#, "{}]}"),
    ("A YAML list", "kind: List\nitems:\n", "- a: 1\n", ""),
    ("Tiny YAML documents", "", "---\na: 1\n", ""),
    ("Tiny pods", "", r#"{"kind":"Pod","spec":{}}"#, ""),
];

pub fn run(report: &mut Report) {
    let dir = Scratch::new();
    let path = dir.path().join("input");
    let (mut rows, mut worst_memory, mut worst_growth) = (Vec::new(), 0.0_f64, 0.0_f64);
    let mut compare = |name: &str, flag: &[&str], inputs: [String; 2]| {
        let [small, large] = inputs.map(|text| {
            fs::write(&path, &text).unwrap();
            let (mib, (seconds, peak)) = (
                text.len() as f64 / MIB as f64,
                run_to_end(Command::new(binary()).arg("check").args(flag).arg(&path), 0),
            );
            worst_memory = worst_memory.max(peak / (10.0 * mib).max(64.0));
            rows.push([name.into(), format!("{mib:.2}"), format!("{seconds:.2}"), format!("{peak:.0}")]);
            seconds / mib
        });
        worst_growth = worst_growth.max(large / small);
    };
    for (name, first, item, last) in INPUTS {
        compare(name, &[], [5, 50].map(|mib| [first, &item.repeat(mib * MIB / item.len()), last].concat()));
    }
    compare(
        "A policy of 20, then 200 pools",
        &["--policy"],
        [20, 200].map(|pools| fixtures::large_policy(pools, 5, 25).to_string()),
    );
    table(["Input", "MiB", "Seconds", "Peak memory, MiB"], rows);
    report.target("check: peak memory ÷ the larger of ten times the file and 64 MiB", worst_memory, Bound::AtMost(1.0));
    report.target("check: time for each byte, at ten times the size ÷ before", worst_growth, Bound::AtMost(1.5));
}
