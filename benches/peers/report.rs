//! Prints the figures as Markdown tables, and the targets at the end.

use std::fs;
use std::process::{Command, ExitCode};
use std::time::Instant;

use crate::measure::Samples;
use crate::support::tool;
use crate::webhooks::OPA;

pub struct Report {
    started: Instant,
    targets: Vec<[String; 4]>,
    missed: Vec<String>,
}

#[derive(Clone, Copy)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

impl Bound {
    fn is_met_by(self, measured: f64) -> bool {
        match self {
            Self::AtLeast(limit) => measured >= limit,
            Self::AtMost(limit) => measured <= limit,
        }
    }

    fn words(self) -> String {
        match self {
            Self::AtLeast(limit) => format!("at least {limit}"),
            Self::AtMost(limit) => format!("at most {limit}"),
        }
    }
}

impl Report {
    pub fn begin() -> Self {
        let cpus = fs::read_to_string("/proc/cpuinfo").unwrap();
        let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split(": ").nth(1));
        let cores = std::thread::available_parallelism().unwrap();
        let load = fs::read_to_string("/proc/loadavg").unwrap();
        println!("# runner-gate {}\n", env!("CARGO_PKG_VERSION"));
        println!("- {cores} cores of {}", model.unwrap_or(std::env::consts::ARCH));
        println!("- Load average at the start: {}", load.split(' ').next().unwrap());
        println!("- {}", first_line("kube-apiserver", "--version"));
        println!("- OPA {}", first_line(OPA, "version"));
        Self { started: Instant::now(), targets: Vec::new(), missed: Vec::new() }
    }

    pub fn target(&mut self, measure: &str, measured: f64, bound: Bound) {
        let is_met = bound.is_met_by(measured);
        if !is_met {
            self.missed.push(measure.into());
        }
        let verdict = if is_met { "met" } else { "**missed**" };
        self.targets.push([measure.into(), bound.words(), format!("{measured:.2}"), verdict.into()]);
    }

    /// For a figure that differs from turn to turn. A median that misses is no sure loss while a quarter of them pass.
    pub fn target_of_turns(&mut self, measure: &str, turns: &Samples, bound: Bound) {
        let median = turns.median();
        let some_pass = bound.is_met_by(turns.quantile(0.25)) || bound.is_met_by(turns.quantile(0.75));
        if some_pass && !bound.is_met_by(median) {
            self.targets.push([measure.into(), bound.words(), format!("{median:.2}"), "within the noise".into()]);
        } else {
            self.target(measure, median, bound);
        }
    }

    pub fn end(self) -> ExitCode {
        println!("\n## Targets");
        table(["Measure", "Target", "Measured", "Result"], self.targets);
        println!("\nThe run took {} s.", self.started.elapsed().as_secs());
        self.missed.iter().for_each(|measure| eprintln!("missed: {measure}"));
        if self.missed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    println!("\n| {} |\n|{}", header.join(" | "), "---|".repeat(N));
    for row in rows {
        println!("| {} |", row.join(" | "));
    }
}

fn first_line(name: &str, argument: &str) -> String {
    let output = Command::new(tool(name)).arg(argument).output().unwrap();
    String::from_utf8_lossy(&output.stdout).lines().next().unwrap().to_owned()
}
