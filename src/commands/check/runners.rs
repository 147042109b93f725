//! Judges a runner by the job that it would make.

use serde::Deserialize;
use serde_json::Value;

use super::judge::{Judgement, Verdict, judge};
use super::request::{FileRequest, creation, user_info};
use crate::commands::shared::pod_labels;
use crate::engine::decide::Snapshot;
use crate::engine::pod::Object;
use crate::engine::policy::{Pattern, Pool};
use crate::engine::rules::{Requester, Subject};
use crate::engine::text::OneLine;
use crate::gitlab::runner::{Executor, Manager};

pub struct NextJob<'p> {
    pub judgement: Judgement,
    /// The pool whose job it is.
    pub pool: Option<&'p Pool>,
}

pub fn next_job<'p>(
    snapshot: &'p Snapshot,
    source: &str,
    user: &str,
    namespace: &str,
    job: Value,
) -> anyhow::Result<NextJob<'p>> {
    let view = Object::deserialize(&job)?;
    let injector = view
        .pod()
        .and_then(|pod| snapshot.rules.injector(&Subject::new(Requester { user, groups: &[], namespace }, pod)));
    let request = creation(user_info(user, &[]), namespace, &job);
    let judgement = judge(snapshot, source, FileRequest { kind: "Runner".into(), request, unknowns: Vec::new() })?;
    Ok(NextJob { judgement, pool: injector.map(|(pool, _)| pool) })
}

pub fn judge_runner(
    snapshot: &Snapshot,
    source: &str,
    manager: &Manager,
    executor: &Executor,
) -> anyhow::Result<Judgement> {
    let (policy, user, namespace) = (&snapshot.rules.policy, manager.user(), manager.next_job_namespace(executor));
    let NextJob { mut judgement, pool } = next_job(snapshot, source, &user, namespace, executor.job())?;
    (judgement.name, judgement.job) = (manager.name.clone(), executor.job());
    let warnings = pod_labels::warnings(policy, &user, namespace, executor).into_iter();
    judgement.warnings.extend(warnings.map(|each| format!("{}. {}", each.message, each.remedy)));
    judgement.warnings.extend(executor.wrong_helper());
    judgement.unknowns.extend(manager.guesses.iter().map(|guess| format!("whether {}", OneLine(guess))));
    judgement.unknowns.extend(executor.caveats());

    // An account that is only known as a pattern is listed for sure if the policy's pattern takes its very text.
    let may_be_listed = || {
        let mut runners = policy.pools.iter().flat_map(|pool| &pool.runners);
        manager.account.contains('*') && runners.any(|runner| runner.name.overlaps(&Pattern::new(&manager.account)))
    };
    let missing = if manager.is_namespace_guessed {
        Some("the manager's namespace. Pass --namespace")
    } else if manager.is_account_guessed || (pool.is_none() && may_be_listed()) {
        Some("the manager's account. Pass --as system:serviceaccount:NAMESPACE:NAME, or what Helm renders")
    } else if executor.unknown.contains(&"namespace") {
        Some("the namespace of its jobs. Pass what Helm or kustomize renders")
    } else {
        None
    };
    if let Some(missing) = missing {
        let reasons =
            vec![format!("could not tell whether the policy lists it, since its files do not give {missing}")];
        let (patch, diff) = Default::default();
        return Ok(Judgement { verdict: Verdict::Unknown, offends: true, reasons, patch, diff, ..judgement });
    }
    if pool.is_none() {
        judgement.offends = true;
        judgement.reasons.retain(|_| judgement.verdict != Verdict::Admitted);
        judgement.reasons.push(format!("the policy does not list this runner ({user}), so its jobs are not injected"));
    }
    Ok(judgement)
}
