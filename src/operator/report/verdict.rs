//! Gathers the evidence, and comes to a verdict for each pool.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::coverage::Coverage;
use super::evidence::{self, Case};
use super::findings::{Fate, Injection, Offender, PoolReport, Project, Report, Seen, Verdict, in_words};
use super::trial::{Court, Ruling};
use crate::cluster::pods::StoredPod;
use crate::cluster::{Cluster, facts, installed, unix_seconds};
use crate::decide::stored::{self, Lapse};
use crate::decide::{AllowLists, KnownAccounts, Snapshot};
use crate::ledger::{self, Ledger};
use crate::policy::{Policy, Pool};
use crate::rules::{Action, Rules, is_listed};
use crate::runner::workloads;
use crate::text::{OneLine, count};

/// What has been found against one pool, with like things added up.
#[derive(Default)]
struct Docket {
    offenders: BTreeMap<[String; 3], Offender>,
    injections: BTreeMap<(String, String, Vec<String>), Injection>,
    projects: BTreeMap<[String; 2], Seen>,
    strays: Vec<String>,
    uninjected_jobs: usize,
    lacks_nodes: bool,
}

/// `draft` is judged in place of the installed policy.
pub async fn report(
    cluster: &Cluster,
    draft: Option<Policy>,
    since: Duration,
    progress: impl FnMut(usize),
) -> anyhow::Result<Report> {
    let (installed, ledger) = (installed::policy(cluster).await?, installed::ledger(cluster).await?);
    let (rules, now) = (Arc::new(Rules::new(draft.unwrap_or_else(|| installed.clone()))), unix_seconds());
    let (policy, from) = (&rules.policy, now.saturating_sub(since.as_secs()));
    let accounts = KnownAccounts::Listed(facts::list(cluster).await?);
    let mut snapshot = Snapshot::new(Arc::clone(&rules), facts::list(cluster).await?, accounts);
    snapshot.allow_lists = facts::list::<AllowLists>(cluster).await.unwrap_or_default();

    let mut dockets: Vec<Docket> = policy.pools.iter().map(|_| Docket::default()).collect();
    let (recorded, mut live) = (evidence::recorded(&ledger.lines, from), evidence::workloads(cluster).await?);
    live.extend(workloads::find(cluster).await?.iter().flat_map(evidence::next_jobs));
    let mut successors = Vec::new();
    let visit = |pod: &StoredPod<'_>| {
        let namespace = &*pod.metadata.namespace;
        for (lapse, pool) in stored::lapses(&snapshot, namespace, pod.pod()).into_iter().filter(|_| !pod.has_ended()) {
            let docket = &mut dockets[pool.index];
            if lapse == Lapse::Stray {
                docket.strays.push(format!("{namespace}/{} on {}", &*pod.metadata.name, &*pod.spec.node_name));
                successors.push(evidence::successor(pod));
            }
            docket.uninjected_jobs += usize::from(lapse == Lapse::Uninjected && Action::Inject.is_taken_in(pool.mode));
        }
    };
    cluster.each_pod(visit, progress).await?;

    let uncalled = installed::uncalled_namespaces(cluster).await;
    [&mut live, &mut successors].into_iter().for_each(|cases| cases.retain(|case| !uncalled.contains(&case.namespace)));

    let (mut unlisted, mut used, mut unknowns) = (BTreeSet::new(), BTreeSet::new(), unknowns(&ledger, from));
    let court = Court::new(&snapshot, &installed, &recorded);
    for (case, ruling) in rulings(&court, [&recorded, &live, &successors], &mut unknowns)? {
        ruling.empty_pool.into_iter().for_each(|pool| dockets[pool].lacks_nodes = true);
        let is_anothers = ruling.injection.is_none() && !is_listed(policy, &case.requester, &case.namespace);
        unlisted.extend((case.is_job() && is_anothers).then(|| format!("{} in {}", case.requester, case.namespace)));
        used.extend(ruling.exceptions);
        ruling.offences.into_iter().for_each(|(pool, offender)| dockets[pool].add_offender(case, offender));
        ruling.injection.into_iter().for_each(|(pool, injection)| dockets[pool].add_job(case, injection));
    }
    let coverage = Coverage::new(&ledger.watched, from, now);
    let pools = policy.pools.iter().zip(dockets);
    let unused = policy.exceptions.iter().enumerate().filter(|(index, _)| !used.contains(index));
    Ok(Report {
        watched_since: coverage.start().map(in_words),
        blind: coverage.blind().map(|spell| spell.map(in_words)).collect(),
        pools: pools
            .map(|(pool, docket)| {
                docket.close(pool, [doubts(pool, &ledger, from, now), unexempted(policy, &installed)].concat())
            })
            .collect(),
        unlisted_runners: unlisted.into_iter().collect(),
        unused_exceptions: unused.map(|(_, each)| each.reason.clone()).collect(),
        unknowns,
    })
}

/// Leaves out the pods of a workload that has been edited since, and whose template is now clean.
fn rulings<'c>(
    court: &Court,
    [recorded, live, running]: [&'c [Case]; 3],
    unknowns: &mut Vec<String>,
) -> anyhow::Result<Vec<(&'c Case, Ruling)>> {
    let judge =
        |cases: &'c [Case]| cases.iter().map(|case| Ok((case, court.judge(case)?))).collect::<anyhow::Result<Vec<_>>>();
    let (mut recorded, live) = (judge(recorded)?, judge(live)?);
    let is_harmless = |ruling: &Ruling| ruling.offences.iter().all(|(_, offender)| offender.fate == Fate::Steered);
    let clean = live.iter().filter(|(case, ruling)| !case.is_job() && is_harmless(ruling));
    let edited: HashMap<_, u64> = clean.map(|(case, _)| ((&case.namespace, &case.workload), case.edited)).collect();
    let is_mended = |(case, ruling): &mut (&Case, Ruling)| {
        !ruling.offences.is_empty()
            && edited.get(&(&case.namespace, &case.workload)).is_some_and(|when| *when > case.seen.last)
    };
    unknowns.extend(recorded.extract_if(.., is_mended).filter(|(_, ruling)| !is_harmless(ruling)).map(|(case, _)| {
        let Case { workload, namespace, .. } = case;
        format!(
            "{workload} in {namespace} is taken to be mended, as it was edited and its template is clean; a \
            RuntimeClass or a webhook could still aim its pods"
        )
    }));
    Ok(recorded.into_iter().chain(live).chain(judge(running)?).collect())
}

/// Why finding nothing would prove nothing.
fn doubts(pool: &Pool, ledger: &Ledger, from: u64, now: u64) -> Vec<String> {
    let mut doubts: Vec<String> = Coverage::new(&ledger.watched, from, now).shortfall().into_iter().collect();
    let is_watched_enough = doubts.is_empty();
    doubts.extend(ledger::marks(pool).filter(|_| is_watched_enough).filter_map(|mark| {
        match ledger.marks.get(&mark) {
            None => {
                Some(format!("its {mark} is not in the installed policy, so pods that aim at it were not recorded"))
            }
            Some(since) => Coverage::new(&ledger.watched, from.max(*since), now)
                .shortfall()
                .map(|why| format!("as for its {mark}, {why}")),
        }
    }));
    let dropped = ledger.dropped.findings;
    doubts.extend(
        (dropped.count > 0 && dropped.last >= from)
            .then(|| "the ledger was full, and some findings are missing".into()),
    );
    doubts
}

fn unexempted(policy: &Policy, installed: &Policy) -> Vec<String> {
    let exempt = |policy: &Policy| -> BTreeSet<String> {
        let exempt = &policy.exempt;
        [&exempt.namespaces, &exempt.users, &exempt.groups].into_iter().flatten().map(|it| it.as_str().into()).collect()
    };
    let unseen =
        |name: &String| format!("{} is exempt in the installed policy, so its pods were not recorded", OneLine(name));
    exempt(installed).difference(&exempt(policy)).map(unseen).collect()
}

fn unknowns(ledger: &Ledger, from: u64) -> Vec<String> {
    let dropped = [("findings", ledger.dropped.findings), ("other decisions", ledger.dropped.others)];
    let dropped = dropped.into_iter().filter(|(_, tally)| tally.count > 0 && tally.last >= from);
    let missing = dropped.map(|(what, tally)| format!("the ledger was full, so {} {what} are missing", tally.count));
    let always = "a pod that concerned no pool of the policy in force at the time was not recorded, nor one that is \
        made less often than the period";
    missing.chain([always.to_owned()]).collect()
}

impl Docket {
    fn add_offender(&mut self, case: &Case, mut offender: Offender) {
        let (workload, runner) = if case.is_job() { (ledger::JOBS, &*case.requester) } else { (&*case.workload, "") };
        let key = [&*case.namespace, workload, runner].map(str::to_owned);
        if let Some(mut known) = self.offenders.remove(&key) {
            known.seen.0.add(offender.seen.0);
            offender = if offender.fate < known.fate { Offender { seen: known.seen, ..offender } } else { known };
        }
        self.offenders.insert(key, offender);
    }

    fn add_job(&mut self, case: &Case, injection: Injection) {
        if case.seen.count == 0 {
            return;
        }
        self.projects.entry([case.requester.clone(), case.project.clone()]).or_default().0.add(case.seen);
        let key = (injection.runner.clone(), injection.changes.clone(), injection.warnings.clone());
        self.injections.entry(key).and_modify(|known| known.seen.0.add(case.seen)).or_insert(injection);
    }

    fn close(self, pool: &Pool, mut doubts: Vec<String>) -> PoolReport {
        let mut workloads: Vec<Offender> = self.offenders.into_values().collect();
        workloads.sort_by_key(|each| (each.fate, Reverse(each.seen.0.count)));
        let mut injections: Vec<Injection> = self.injections.into_values().collect();
        injections.sort_by_key(|each| (each.account.is_none(), Reverse(each.seen.0.count)));
        let mut projects: Vec<Project> =
            self.projects.into_iter().map(|([runner, project], seen)| Project { runner, project, seen }).collect();
        projects.sort_by_key(|each| Reverse(each.seen.0.count));

        doubts.extend(
            self.lacks_nodes.then(|| "its jobs would need its nodes, and no node has its taints or label now".into()),
        );
        doubts.extend(projects.is_empty().then(|| "no job of it was seen".to_owned()));
        let harm = [Fate::Rejected, Fate::Stranded].into_iter().filter_map(|fate| {
            let harmed = workloads.iter().filter(|each| each.fate == fate).count();
            (harmed > 0).then(|| format!("enforce mode leaves {} {}", count(harmed, "workload"), fate.as_ref()))
        });
        let (verdict, reasons) = match harm.collect::<Vec<_>>() {
            harm if !harm.is_empty() => (Verdict::NotSafe, harm),
            _ if !doubts.is_empty() => (Verdict::TooLittleSeen, doubts),
            _ => (Verdict::Safe, Vec::new()),
        };
        let Self { strays, uninjected_jobs, .. } = self;
        PoolReport {
            name: pool.name.clone(),
            mode: pool.mode,
            verdict,
            reasons,
            workloads,
            injections,
            projects,
            strays,
            uninjected_jobs,
        }
    }
}
