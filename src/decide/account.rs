//! A job's service account: which one it gets, and which it may not name.

use std::sync::LazyLock;

use super::facts::{Account, Gate, KnownAccounts};
use super::identity::Identity;
use super::{Action, Decision, Edit, Reason};
use crate::pod::{Pod, gitlab};
use crate::policy::{Pool, Project};
use crate::text::Inert;

pub fn inject<'p>(gate: &'p Gate, namespace: &str, pod: Pod<'_>, decision: &mut Decision<'p>) {
    let pool = decision.pool;
    let Some(wanted) =
        own_project(pool, pod).map(|project| &project.service_account).or(pool.jobs.service_account.as_ref())
    else {
        return;
    };
    let current = pod.spec.account();
    if current == wanted {
        return;
    }
    let found = if current == "default" {
        usable(gate, namespace, wanted)
    } else {
        Err((Reason::Conflict, format!("the pod names {}", Inert(current))))
    };
    let account = match found {
        Ok(account) => account,
        Err((reason, why)) => {
            return decision.skipped.push((reason, format!("service account {wanted} was not set: {why}")));
        }
    };
    decision.edits.push(Edit::Account(wanted));
    // The API server has already applied the default account's settings, and will not redo these two.
    for secret in &account.pull_secrets {
        let edit = Edit::PullSecret(secret);
        if !pod.spec.image_pull_secrets.iter().any(|each| *each.name == **secret) && !decision.edits.contains(&edit) {
            decision.edits.push(edit);
        }
    }
    if account.withholds_token
        && pod.spec.automount_service_account_token != Some(true)
        && pod.spec.token_volume().is_some()
    {
        decision.edits.push(Edit::DropToken);
    }
}

/// Naming an account that the API server then refuses would fail the job, whatever the failure policy.
fn usable<'p>(gate: &'p Gate, namespace: &str, name: &str) -> Result<&'p Account, (Reason, String)> {
    static PLAIN: LazyLock<Account> = LazyLock::new(Account::default);
    let accounts = match &gate.accounts {
        KnownAccounts::Listed(accounts) => accounts,
        KnownAccounts::Assumed => return Ok(&PLAIN),
        KnownAccounts::NotYet => {
            return Err((Reason::AccountUnusable, "runner-gate has not read the cluster's accounts yet".into()));
        }
    };
    match accounts.get(namespace, name) {
        None => {
            let how = format!("it does not exist; run `kubectl create serviceaccount {name} -n {}`", Inert(namespace));
            Err((Reason::AccountMissing, how))
        }
        Some(account) if account.limits_secrets => {
            let why =
                "its kubernetes.io/enforce-mountable-secrets annotation would refuse the job's own Secrets; remove it";
            Err((Reason::AccountUnusable, why.into()))
        }
        Some(account) => Ok(account),
    }
}

/// Rejects a job that names another project's account.
pub fn reserved<'p>(gate: &'p Gate, identity: &Identity<'p>, namespace: &str, pod: Pod<'_>) -> Option<Decision<'p>> {
    let account = pod.spec.account();
    let is_its_own = |pool: &Pool| own_project(pool, pod).is_some_and(|project| project.service_account == account);
    if !identity.is_job() || identity.goes_anywhere || identity.job_pools().any(is_its_own) {
        return None;
    }
    let rejections = gate.policy.pools.iter().filter_map(|pool| {
        let owner = pool.jobs.projects.iter().find(|project| project.service_account == account && pool.runs_jobs_in(namespace))?;
        let message = format!(
            "spec.serviceAccountName is {account}, which pool \"{}\" reserves for project {}. Leave the account unset, or have this \
             project listed under jobs.projects in the runner-gate policy.",
            pool.name, owner.id
        );
        Some(Decision::new(pool, Action::Reject, Reason::AccountReserved, message))
    });
    rejections.min_by_key(|rejection| !rejection.rejects())
}

fn own_project<'p>(pool: &'p Pool, pod: Pod<'_>) -> Option<&'p Project> {
    let id = gitlab::project(pod)?;
    pool.jobs.projects.iter().find(|project| project.id == id)
}
