//! A process's CPU time and memory, and the statistics of repeated readings.

use std::fs;
use std::time::Duration;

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
