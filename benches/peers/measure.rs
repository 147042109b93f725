//! A process's CPU time and memory, and the statistics of repeated readings.

use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::support::Process;

/// Linux reports in these to programs, whatever its own timer's rate.
const TICK: Duration = Duration::from_millis(10);

/// Readings in ascending order.
#[derive(Default)]
pub struct Samples(Vec<f64>);

/// User and system time of all its threads, ended ones included.
pub fn cpu_time(process: &Process) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.child.id())).unwrap();
    let (_, after_name) = stat.rsplit_once(") ").unwrap();
    after_name.split(' ').skip(11).take(2).map(|ticks| TICK * ticks.parse::<u32>().unwrap()).sum()
}

/// The most that was ever resident, the program's own code included.
pub fn peak_mib(process: &Process) -> f64 {
    mib(process, "VmHWM")
}

pub fn resident_mib(process: &Process) -> f64 {
    mib(process, "VmRSS")
}

/// The resident part of its binary, which the kernel can share and reclaim.
pub fn code_mib(process: &Process) -> f64 {
    mib(process, "RssFile")
}

/// Runs a command. Returns its seconds, and the last high-water mark of its memory that was seen, in MiB.
pub fn run_to_end(command: &mut Command, exit_code: i32) -> (f64, f64) {
    let (started, mut child, mut peak) = (Instant::now(), command.stdout(Stdio::null()).spawn().unwrap(), 0.0);
    while child.try_wait().unwrap().is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        let kilobytes =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse::<f64>().ok());
        peak = kilobytes.map_or(peak, |kilobytes| kilobytes / 1024.0);
        std::thread::sleep(Duration::from_millis(1));
    }
    assert_eq!(child.wait().unwrap().code(), Some(exit_code));
    (started.elapsed().as_secs_f64(), peak)
}

fn mib(process: &Process, field: &str) -> f64 {
    process.memory(field) as f64 / f64::from(1 << 20)
}

impl Samples {
    pub fn push(&mut self, reading: f64) {
        self.0.insert(self.0.partition_point(|other| *other < reading), reading);
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    pub fn quantile(&self, fraction: f64) -> f64 {
        self.0[((self.0.len() - 1) as f64 * fraction).round() as usize]
    }

    /// The median, with the least and the greatest reading.
    pub fn with_range(&self) -> String {
        let decimals = usize::from(self.median() < 100.0) + usize::from(self.median() < 10.0);
        format!("{:.decimals$} ({:.decimals$} to {:.decimals$})", self.median(), self.quantile(0.0), self.quantile(1.0))
    }
}

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(readings: I) -> Self {
        let mut readings: Vec<f64> = readings.into_iter().collect();
        readings.sort_unstable_by(f64::total_cmp);
        Self(readings)
    }
}
