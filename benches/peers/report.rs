//! Prints the figures as Markdown tables, and the targets at the end.

use std::fs;
use std::process::{Command, ExitCode};
use std::time::Instant;

use crate::support::tool;
use crate::webhooks::OPA;

pub struct Report {
    started: Instant,
    targets: Vec<[String; 4]>,
    missed: Vec<String>,
}

pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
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
        let (words, limit, is_met) = match bound {
            Bound::AtLeast(limit) => ("at least", limit, measured >= limit),
            Bound::AtMost(limit) => ("at most", limit, measured <= limit),
        };
        if !is_met {
            self.missed.push(measure.into());
        }
        let verdict = if is_met { "met" } else { "**missed**" };
        self.targets.push([measure.into(), format!("{words} {limit}"), format!("{measured:.2}"), verdict.into()]);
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
