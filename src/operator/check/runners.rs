//! Judges a runner by the job that it would make.

use serde::Deserialize;
use serde_json::Value;

use super::judge::{Judgement, Verdict, judge};
use super::request::{Asked, creation, user_info};
use crate::decide::Snapshot;
use crate::operator::pod_labels;
use crate::pod::Object;
use crate::policy::{Pattern, Policy, Pool};
use crate::rules::{Requester, Subject};
use crate::runner::{Executor, Manager};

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
    let judgement = judge(snapshot, source, Asked { kind: "Runner".into(), request, unknowns: Vec::new() })?;
    Ok(NextJob { judgement, pool: injector.map(|(pool, _)| pool) })
}

/// What its files leave open is taken in its favour.
pub fn judge_runner(
    snapshot: &Snapshot,
    source: &str,
    manager: &Manager,
    executor: &Executor,
) -> anyhow::Result<Judgement> {
    let attempt = |(home, account): (&str, &str)| {
        let namespace =
            Some(manager.next_job_namespace(executor)).filter(|its| *its != manager.namespace).unwrap_or(home);
        let user = format!("system:serviceaccount:{home}:{account}");
        let mut job = next_job(snapshot, source, &user, namespace, executor.job())?;
        let warnings = pod_labels::warnings(&snapshot.rules.policy, &user, namespace, executor);
        job.judgement.warnings.extend(warnings.iter().map(|each| format!("{}. {}", each.message, each.remedy)));
        anyhow::Ok(job)
    };
    let mut job = attempt((&manager.namespace, &manager.account))?;
    for identity in possible_identities(&snapshot.rules.policy, manager) {
        if job.pool.is_none() {
            job = Some(attempt(identity)?).filter(|other| other.pool.is_some()).unwrap_or(job);
        }
    }
    let mut judgement = job.judgement;
    judgement.name.clone_from(&manager.name);
    judgement.unknowns.extend(manager.guesses.iter().map(|guess| format!("whether {guess}")));
    if job.pool.is_none() {
        judgement.offends = true;
        judgement.reasons.retain(|_| judgement.verdict != Verdict::Admitted);
        judgement
            .reasons
            .push(format!("the policy does not list this runner ({}), so its jobs are not injected", manager.user()));
    }
    Ok(judgement)
}

/// The policy's runners that this manager could be. A pattern matches its own text.
fn possible_identities<'a>(policy: &'a Policy, manager: &'a Manager) -> impl Iterator<Item = (&'a str, &'a str)> {
    let runners = policy
        .pools
        .iter()
        .flat_map(|pool| &pool.runners)
        .filter_map(|runner| runner.namespace.as_ref().map(Pattern::as_str).zip(Some(runner.name.as_str())));
    runners.map(|(home, account)| {
        (
            if manager.is_namespace_guessed { home } else { &manager.namespace },
            if manager.is_account_guessed { account } else { &manager.account },
        )
    })
}
