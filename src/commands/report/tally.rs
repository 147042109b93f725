//! Adds up what has been found against one pool, and gives its verdict.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::evidence::Case;
use super::findings::{Doubt, Impact, Injection, Offender, PoolReport, Project, Remedy, Safety, Seen};
use crate::engine::policy::{Mode, Pool};
use crate::engine::text::count;
use crate::server::ledger;

#[derive(Default)]
pub struct PoolTally {
    /// Unlike pods of one workload stay apart if they need different exceptions.
    offenders: BTreeMap<([String; 3], String), Offender>,
    injections: BTreeMap<(String, String, Vec<String>), Injection>,
    projects: BTreeMap<[String; 2], Seen>,
    doubts: BTreeMap<String, Remedy>,
    pub strays: Vec<String>,
    pub uninjected_jobs: usize,
}

impl PoolTally {
    pub fn add_offender(&mut self, case: &Case, mut offender: Offender) {
        let (workload, runner) = if case.is_job { (ledger::JOBS, &*case.requester) } else { (&*case.workload, "") };
        let key = (
            [&*case.namespace, workload, runner].map(str::to_owned),
            offender.exception.clone().unwrap_or_else(|| offender.message.clone()),
        );
        if let Some(mut known) = self.offenders.remove(&key) {
            known.seen.0.add(offender.seen.0);
            known.is_already_so &= offender.is_already_so;
            offender = if offender.fate < known.fate { Offender { seen: known.seen, ..offender } } else { known };
        }
        self.offenders.insert(key, offender);
    }

    pub fn add_doubt(&mut self, doubt: Doubt) {
        self.doubts.insert(doubt.why, doubt.remedy);
    }

    pub fn add_job(&mut self, case: &Case, injection: Injection) {
        if case.seen.count == 0 {
            return;
        }
        for (project, seen) in &case.projects {
            self.projects.entry([case.requester.clone(), project.clone()]).or_default().0.add(*seen);
        }
        let key = (injection.runner.clone(), injection.changes.clone(), injection.warnings.clone());
        self.injections.entry(key).and_modify(|known| known.seen.0.add(case.seen)).or_insert(injection);
    }

    /// `common` are the doubts that hold against every pool.
    pub fn close(mut self, pool: &Pool, common: &[Doubt]) -> PoolReport {
        if self.projects.is_empty() {
            self.add_doubt(Doubt::needing("no job of it was seen", "Run a job on one of its runners."));
        }
        let mut workloads: Vec<Offender> = self.offenders.into_values().collect();
        workloads.sort_by_key(|each| (each.is_already_so, each.fate, Reverse(each.seen.0.count)));
        let mut injections: Vec<Injection> = self.injections.into_values().collect();
        injections.sort_by_key(|each| (each.account.is_none(), Reverse(each.seen.0.count)));
        let mut projects: Vec<Project> =
            self.projects.into_iter().map(|([runner, project], seen)| Project { runner, project, seen }).collect();
        projects.sort_by_key(|each| Reverse(each.seen.0.count));

        let harm = [Impact::Rejected, Impact::Stranded].into_iter().filter_map(|fate| {
            let harmed = workloads.iter().filter(|each| each.fate == fate && !each.is_already_so).count();
            (harmed > 0).then(|| format!("enforce mode leaves {} {}", count(harmed, "workload"), fate.as_ref()))
        });
        let doubts = || common.iter().map(|doubt| (&doubt.why, &doubt.remedy)).chain(&self.doubts);
        let whys = || doubts().map(|(why, _)| why.clone()).collect();
        let (harm, remedy): (Vec<String>, _) = (harm.collect(), doubts().map(|(_, remedy)| *remedy).max());
        let (verdict, reasons, next_step) = match remedy {
            _ if !harm.is_empty() => {
                (Safety::NotSafe, harm, "Mend the workloads below, or add their exceptions.".into())
            }
            Some(Remedy::Step(step)) => (Safety::TooLittleSeen, whys(), step.into()),
            Some(Remedy::WaitSeconds(seconds)) => {
                let wait = humantime::format_duration(Duration::from_secs(seconds.div_ceil(60) * 60));
                (Safety::TooLittleSeen, whys(), format!("Wait {wait}, and run report again."))
            }
            None => (Safety::Safe, Vec::new(), after_safe(pool.mode).into()),
        };
        PoolReport {
            name: pool.name.clone(),
            mode: pool.mode,
            wait_seconds: match remedy {
                Some(Remedy::WaitSeconds(seconds)) if verdict == Safety::TooLittleSeen => Some(seconds),
                _ => None,
            },
            strays: self.strays,
            uninjected_jobs: self.uninjected_jobs,
            verdict,
            next_step,
            reasons,
            workloads,
            injections,
            projects,
        }
    }
}

fn after_safe(mode: Mode) -> &'static str {
    match mode {
        Mode::Audit => "Set its mode to warn.",
        Mode::Warn => "Set its mode to enforce.",
        Mode::Enforce => "There is nothing to do.",
    }
}
