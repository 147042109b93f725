//! Judges a runner by the job that it would make.

use crate::commands::shared::judge::{Judgement, Verdict, judge_job};
use crate::commands::shared::pod_labels;
use crate::engine::decide::Snapshot;
use crate::engine::policy::{Pattern, Policy};
use crate::engine::text::OneLine;
use crate::gitlab::runner::NextJob;

pub fn judge_runner(snapshot: &Snapshot, source: &str, job: &NextJob<'_>) -> anyhow::Result<Judgement> {
    let policy = &snapshot.rules.policy;
    let (mut judgement, pool) = judge_job(snapshot, job, job.pod.json())?;
    judgement.source = source.to_owned();
    judgement.name = job.manager.name.clone();
    judgement.job = job.shown();
    let warnings = pod_labels::warnings(policy, job).into_iter();
    judgement.warnings.extend(warnings.map(|each| format!("{}. {}", each.message, each.remedy)));
    judgement.warnings.extend(job.wrong_helper());
    judgement.unknowns.extend(job.manager.guesses.iter().map(|guess| OneLine(guess).to_string()));
    judgement.unknowns.extend(job.caveats());

    if let Some(missing) = missing_from_files(policy, job, pool.is_some()) {
        let reason = format!("could not tell whether the policy lists it, since its files do not give {missing}");
        return Ok(Judgement {
            verdict: Verdict::Unknown,
            offends: true,
            reasons: vec![reason],
            patch: Default::default(),
            diff: String::new(),
            ..judgement
        });
    }
    if policy.exempt.is_excluded(job.namespace) {
        judgement.offends = true;
    } else if pool.is_none() {
        judgement.offends = true;
        judgement.reasons.retain(|_| judgement.verdict != Verdict::Admitted);
        judgement
            .reasons
            .push(format!("the policy does not list this runner ({}), so its jobs are not injected", job.user));
    }
    Ok(judgement)
}

fn missing_from_files(policy: &Policy, job: &NextJob<'_>, is_listed: bool) -> Option<&'static str> {
    let manager = job.manager;
    // An account that is only known as a pattern is listed for sure if the policy's pattern takes its very text.
    let mut runners = policy.pools.iter().flat_map(|pool| &pool.runners);
    let may_be_listed =
        manager.account.contains('*') && runners.any(|runner| runner.name.overlaps(&Pattern::new(&manager.account)));
    if manager.is_namespace_guessed {
        Some("the manager's namespace. Pass --namespace")
    } else if manager.is_account_guessed || (!is_listed && may_be_listed) {
        Some("the manager's account. Pass --as system:serviceaccount:NAMESPACE:NAME, or what Helm renders")
    } else if job.executor.unknown.contains(&"namespace") {
        Some("the namespace of its jobs. Pass what Helm or kustomize renders")
    } else {
        None
    }
}
