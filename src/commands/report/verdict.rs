//! Gathers the evidence, and comes to a verdict for each pool. Safe needs evidence: what was not seen counts against it.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use super::coverage::Coverage;
use super::difference::Difference;
use super::evidence::{self, Case};
use super::findings::{Report, Watched, in_words};
use super::predictions::predictions;
use super::simulation::{Prediction, Simulator};
use super::tally::PoolTally;
use super::volumes::Volumes;
use super::{recorded, running};
use crate::cluster::{Cluster, facts, installed, unix_seconds};
use crate::engine::policy::{Mode, Pattern, Policy};
use crate::engine::rules::is_listed;
use crate::gitlab::runner::workloads;
use crate::server::control::membership;
use crate::server::ledger;

const NEVER_KNOWN: &str =
    "a pod that came only in a gap, or comes less often than the period, and has no workload here";

pub struct Question {
    /// It is judged in place of the installed policy.
    pub draft: Option<Policy>,
    pub since: Duration,
    /// For `namespace/Kind name`.
    pub ignored: Vec<Pattern>,
}

pub async fn report(cluster: &Cluster, question: Question) -> anyhow::Result<Report> {
    let uncalled = installed::uncalled_namespaces(cluster).await;
    let installed = installed::policy(cluster).await?.excluding(uncalled.clone());
    let has_draft = question.draft.is_some();
    let policy = match question.draft {
        // Only the chart's values say which namespaces are excluded.
        Some(draft) if draft.exempt.excluded.is_some() => draft,
        Some(draft) => draft.excluding(uncalled),
        None => installed.clone(),
    };
    let ledger = ledger::read(cluster).await?;
    let replicas =
        membership::listed(cluster).await.map_err(|error| format!("the replicas' Lease cannot be read: {error}"));
    let snapshot = facts::snapshot(cluster, policy).await?;
    let policy = &snapshot.rules.policy;
    let now = unix_seconds();
    let from = now.saturating_sub(question.since.as_secs());

    let mut tallies: Vec<PoolTally> = policy.pools.iter().map(|_| PoolTally::default()).collect();
    let mut recorded = recorded::cases(&ledger.lines, from, [policy, &installed]);
    let templates = evidence::templates(cluster, &workloads::find(cluster).await?).await?;
    let pods = running::cases(cluster, &snapshot, &mut tallies).await?;
    let living = templates.iter().chain(pods.iter().filter(|case| case.is_running));
    let present: HashSet<_> = living.map(|case| (&case.namespace, &case.workload)).collect();
    let is_gone = |case: &Case| !case.is_job && !present.contains(&(&case.namespace, &case.workload));
    let left_out = recorded.extract_if(.., |case| is_gone(case) && case.is_named_by(&question.ignored));
    let left_out: BTreeSet<String> = left_out.map(|case| format!("{}/{}", case.namespace, case.workload)).collect();

    let pods = running::without_recorded(&pods, &recorded);

    let volumes = Volumes::list(cluster).await?;
    let simulator = |policy: Policy| Simulator::new(&snapshot, policy, &installed, &recorded, &volumes);
    let enforcing = simulator(policy.clone().in_mode(Mode::Enforce));
    let today = simulator(installed.clone());
    // An edit that leaves the modes alone is compared as it will act once they are raised.
    let baseline =
        (has_draft && !raises_a_mode(policy, &installed)).then(|| simulator(installed.clone().in_mode(Mode::Enforce)));

    let mut difference = Difference::default();
    let mut unlisted = BTreeSet::new();
    let mut used = BTreeSet::new();
    for (case, mut prediction) in predictions(&enforcing, &recorded, &templates, &pods)? {
        let case = &*case;
        let as_it_is = today.predict(case)?;
        if has_draft {
            let enforced = baseline.as_ref().map(|baseline| baseline.predict(case)).transpose()?;
            difference.add(case, enforced.as_ref().unwrap_or(&as_it_is), &prediction);
        }
        prediction.discount(&as_it_is, has_draft);
        let is_unlisted = prediction.injection.is_none() && !is_listed(policy, &case.requester, &case.namespace);
        if case.is_job && is_unlisted && !case.requester.is_empty() {
            unlisted.insert(format!("{} in {}", case.requester, case.namespace));
        }
        used.extend(prediction.exceptions.drain(..));
        prediction.offenders.iter_mut().for_each(|(_, offender)| offender.is_gone = is_gone(case));
        count(&mut tallies, case, prediction);
    }

    let coverage = Coverage::new(&ledger, replicas, from, now);
    let common = coverage.doubts(policy, &installed);
    let pools = policy.pools.iter().zip(tallies).map(|(pool, mut tally)| {
        coverage.doubts_of_pool(policy, pool).into_iter().for_each(|doubt| tally.add_doubt(doubt));
        tally.close(pool, &common)
    });
    let unused = policy.exceptions.iter().enumerate().filter(|(index, _)| !used.contains(index));
    Ok(Report {
        changes: has_draft.then(|| difference.close()),
        watched_since: coverage.start.map(in_words),
        watched: Watched { percent: coverage.percent(), period_seconds: now - from },
        blind: coverage.blind.iter().map(|spell| spell.map(in_words)).collect(),
        pools: pools.collect(),
        doubts: common.into_iter().map(|doubt| doubt.why).collect(),
        unlisted_runners: unlisted.into_iter().collect(),
        unused_exceptions: unused.map(|(_, each)| each.reason.clone()).collect(),
        ignored: left_out.into_iter().collect(),
        unknowns: vec![NEVER_KNOWN.into()],
    })
}

fn raises_a_mode(draft: &Policy, installed: &Policy) -> bool {
    draft.pools.iter().any(|pool| installed.pools.iter().any(|old| old.name == pool.name && old.mode < pool.mode))
}

fn count(tallies: &mut [PoolTally], case: &Case, prediction: Prediction) {
    prediction.doubts.into_iter().for_each(|(pool, doubt)| tallies[pool].add_doubt(doubt));
    prediction.offenders.into_iter().for_each(|(pool, offender)| tallies[pool].add_offender(case, offender));
    prediction.injection.into_iter().for_each(|(pool, injection)| tallies[pool].add_job(case, injection));
}
