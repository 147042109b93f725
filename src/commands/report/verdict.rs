//! Gathers the evidence, and comes to a verdict for each pool. Safe needs evidence: what was not seen counts against it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use k8s_openapi::api::core::v1 as core;
use serde_json::Value;
use serde_json::value::RawValue;

use super::coverage::Coverage;
use super::evidence::{self, Case};
use super::findings::{Doubt, Report, in_words};
use super::simulation::{Prediction, Simulator};
use super::tally::PoolTally;
use super::volumes::Volumes;
use crate::cluster::{Cluster, facts, installed, unix_seconds};
use crate::engine::decide::Snapshot;
use crate::engine::decide::stored::{self, Violation};
use crate::engine::pod::stored::StoredPod;
use crate::engine::policy::Policy;
use crate::engine::rules::{Action, is_listed};
use crate::gitlab::runner::workloads;
use crate::server::control::membership;

const NEVER_KNOWN: &str = "a pod that is made less often than the period, and has no workload here, was not seen";

type Predicted<'c> = Vec<(&'c Case, Prediction)>;

/// `draft` is judged in place of the installed policy.
pub async fn report(cluster: &Cluster, draft: Option<Policy>, since: Duration) -> anyhow::Result<Report> {
    let (installed, ledger) = (installed::policy(cluster).await?, crate::server::ledger::read(cluster).await?);
    let replicas =
        membership::listed(cluster).await.map_err(|error| format!("the replicas' Lease cannot be read: {error}"));
    let (snapshot, now) = (facts::snapshot(cluster, draft.unwrap_or_else(|| installed.clone())).await?, unix_seconds());
    let (policy, from) = (&snapshot.rules.policy, now.saturating_sub(since.as_secs()));

    let mut tallies: Vec<PoolTally> = policy.pools.iter().map(|_| PoolTally::default()).collect();
    let recorded = evidence::recorded(&ledger.lines, from);
    let mut templates = evidence::templates(cluster, &workloads::find(cluster).await?).await?;
    let mut pods = stored_pods(cluster, &snapshot, &mut tallies).await?;
    // The ledger knows who creates such a pod, which the pod itself does not say.
    let known: HashSet<_> = recorded.iter().map(|case| (&case.namespace, &case.workload, spec_of(case))).collect();
    pods.retain(|(case, _)| {
        !case.requester.is_empty() || !known.contains(&(&case.namespace, &case.workload, spec_of(case)))
    });
    let uncalled = installed::uncalled_namespaces(cluster).await;
    templates.retain(|case| !uncalled.contains(&case.namespace));
    pods.retain(|(case, _)| !uncalled.contains(&case.namespace));

    let simulator = Simulator::new(&snapshot, &installed, &recorded, Volumes::list(cluster).await?);
    let (mut unlisted, mut used) = (BTreeSet::new(), BTreeSet::new());
    for (case, prediction) in predictions(&simulator, &recorded, &templates, &pods)? {
        let is_unlisted =
            case.is_job && prediction.injection.is_none() && !is_listed(policy, &case.requester, &case.namespace);
        unlisted.extend(
            (is_unlisted && !case.requester.is_empty()).then(|| format!("{} in {}", case.requester, case.namespace)),
        );
        used.extend(prediction.exceptions);
        prediction.doubts.into_iter().for_each(|(pool, doubt)| tallies[pool].add_doubt(doubt));
        prediction.offenders.into_iter().for_each(|(pool, offender)| tallies[pool].add_offender(case, offender));
        prediction.injection.into_iter().for_each(|(pool, injection)| tallies[pool].add_job(case, injection));
    }

    let coverage = Coverage::new(&ledger, replicas, from, now);
    let common = coverage.doubts(policy, &installed);
    let pools = policy.pools.iter().zip(tallies).map(|(pool, mut tally)| {
        coverage.doubts_of_pool(policy, pool).into_iter().for_each(|doubt| tally.add_doubt(doubt));
        tally.close(pool, &common)
    });
    let unused = policy.exceptions.iter().enumerate().filter(|(index, _)| !used.contains(index));
    Ok(Report {
        watched_since: coverage.start().map(in_words),
        blind: coverage.blind().map(|spell| spell.map(in_words)).collect(),
        pools: pools.collect(),
        doubts: common.into_iter().map(|doubt| doubt.why).collect(),
        unlisted_runners: unlisted.into_iter().collect(),
        unused_exceptions: unused.map(|(_, each)| each.reason.clone()).collect(),
        unknowns: vec![NEVER_KNOWN.into()],
    })
}

fn spec_of(case: &Case) -> Option<String> {
    Some(case.pod.as_ref()?["spec"].to_string())
}

/// One case for each set of like pods, and whether any of them still runs.
async fn stored_pods(
    cluster: &Cluster,
    snapshot: &Snapshot,
    tallies: &mut [PoolTally],
) -> anyhow::Result<Vec<(Case, bool)>> {
    let mut cases = BTreeMap::<_, (Case, bool)>::new();
    let visit = |json: Box<RawValue>| {
        let (Ok(pod), Ok(value)) =
            (serde_json::from_str::<StoredPod<'_>>(json.get()), serde_json::from_str::<Value>(json.get()))
        else {
            return;
        };
        let namespace = &*pod.metadata.namespace;
        for (violation, pool) in
            stored::violations(snapshot, namespace, pod.pod()).into_iter().filter(|_| !pod.has_ended())
        {
            let tally = &mut tallies[pool.index];
            tally.strays.extend(
                (violation == Violation::Stray)
                    .then(|| format!("{namespace}/{} on {}", &*pod.metadata.name, &*pod.spec.node_name)),
            );
            tally.uninjected_jobs +=
                usize::from(violation == Violation::Uninjected && Action::Inject.is_taken_in(pool.mode));
        }
        let Some(case) = evidence::of_pod(&snapshot.rules.policy, value) else { return };
        let labels = case.pod.as_ref().filter(|_| !case.is_job).map(|pod| pod["metadata"]["labels"].to_string());
        let (time, key) = (case.time, (namespace.to_owned(), case.workload.clone(), spec_of(&case), labels));
        let (known, is_running) = cases.entry(key).or_insert((case, false));
        (known.time, *is_running) = (known.time.max(time), *is_running || !pod.has_ended());
    };
    cluster.each::<core::Pod, _>(visit).await?;
    Ok(cases.into_values().collect())
}

/// A workload's earlier pods are left out once its template is clean and a pod made since its last edit is clean too.
/// The template alone proves nothing, since a webhook may be what aims its pods.
fn predictions<'c>(
    simulator: &Simulator,
    recorded: &'c [Case],
    templates: &'c [Case],
    pods: &'c [(Case, bool)],
) -> anyhow::Result<Predicted<'c>> {
    let predict = |cases: Vec<&'c Case>| {
        cases.into_iter().map(|case| Ok((case, simulator.predict(case)?))).collect::<anyhow::Result<Predicted<'c>>>()
    };
    let (templates, stored) =
        (predict(templates.iter().collect())?, predict(pods.iter().map(|(case, _)| case).collect())?);
    let newest_clean = |predicted: &Predicted<'c>| {
        let mut times = HashMap::<_, u64>::new();
        for (case, _) in predicted.iter().filter(|(case, prediction)| !case.is_job && prediction.is_harmless()) {
            let time = times.entry((&case.namespace, &case.workload)).or_default();
            *time = case.time.max(*time);
        }
        times
    };
    let (edited, created) = (newest_clean(&templates), newest_clean(&stored));

    let mut all = templates;
    for (case, mut prediction) in predict(recorded.iter().collect())? {
        let workload = (&case.namespace, &case.workload);
        match edited.get(&workload).filter(|edited| **edited > case.seen.last && !prediction.is_harmless()) {
            Some(edited) if created.get(&workload).is_some_and(|created| created >= edited) => continue,
            Some(_) => {
                let why = format!(
                    "{} in {} was edited, and none of its pods has been seen since",
                    case.workload, case.namespace
                );
                let doubt = Doubt::needing(why, "Let that workload make a pod, and run report again.");
                prediction.doubts.extend(prediction.offenders.drain(..).map(|(pool, _)| (pool, doubt.clone())));
            }
            None => {}
        }
        all.push((case, prediction));
    }
    all.extend(stored.into_iter().zip(pods).filter(|(_, (_, is_running))| *is_running).map(|(predicted, _)| predicted));
    Ok(all)
}
