//! Gives a job its service account.

use std::sync::LazyLock;

use super::facts::Account;
use super::snapshot::{KnownAccounts, Snapshot};
use crate::engine::rules::{Edit, Reason, Subject};
use crate::engine::text::OneLine;

#[derive(Debug, thiserror::Error)]
pub enum NotSet {
    #[error("the pod names {}", OneLine(.0))]
    Named(String),
    #[error("it does not exist; run `kubectl create serviceaccount {name} -n {}`", OneLine(namespace))]
    Missing { name: String, namespace: String },
    #[error("runner-gate has not read the cluster's accounts yet")]
    NotRead,
    #[error("its kubernetes.io/enforce-mountable-secrets annotation would refuse the job's own Secrets; remove it")]
    LimitsSecrets,
}

pub fn edits(snapshot: &Snapshot, subject: &Subject<'_>, name: &str) -> Result<Vec<Edit>, NotSet> {
    let spec = subject.pod.spec;
    if spec.account() != "default" {
        return Err(NotSet::Named(spec.account().into()));
    }
    let account = usable(snapshot, subject.requester.namespace, name)?;
    // The API server has already applied the default account's settings, and will not redo these two.
    let loses_token = account.withholds_token && spec.automount_service_account_token != Some(true);
    let edits =
        [Edit::Account(name.into())].into_iter().chain(account.pull_secrets.iter().cloned().map(Edit::PullSecret));
    Ok(edits.chain(loses_token.then_some(Edit::DropToken)).collect())
}

/// Naming an account that the API server then refuses would fail the job, whatever the failure policy.
fn usable<'p>(snapshot: &'p Snapshot, namespace: &str, name: &str) -> Result<&'p Account, NotSet> {
    static PLAIN: LazyLock<Account> = LazyLock::new(Account::default);
    match &snapshot.accounts {
        KnownAccounts::Assumed => Ok(&PLAIN),
        KnownAccounts::NotYet => Err(NotSet::NotRead),
        KnownAccounts::Listed(accounts) => match accounts.get(namespace, name) {
            None => Err(NotSet::Missing { name: name.into(), namespace: namespace.into() }),
            Some(account) if account.limits_secrets => Err(NotSet::LimitsSecrets),
            Some(account) => Ok(account),
        },
    }
}

impl NotSet {
    pub fn reason(&self) -> Reason {
        match self {
            Self::Named(_) => Reason::Conflict,
            Self::Missing { .. } => Reason::AccountMissing,
            Self::NotRead | Self::LimitsSecrets => Reason::AccountUnusable,
        }
    }
}
