//! A runner manager, as far as it is known.

use super::executor::Executor;

#[derive(Debug)]
pub struct Manager {
    pub name: String,
    pub namespace: String,
    /// May be a pattern, where it was guessed.
    pub account: String,
    pub is_namespace_guessed: bool,
    pub is_account_guessed: bool,
    pub executors: Vec<Executor>,
    pub guesses: Vec<String>,
}

impl Manager {
    /// With no namespace given it takes `likely`, and with no account the official chart's usual name.
    pub(super) fn new(name: &str, namespace: Option<&str>, likely: Option<&str>) -> Self {
        let home = namespace.or(likely).unwrap_or("gitlab-runner");
        let guess = namespace
            .is_none()
            .then(|| format!("the manager runs in namespace {home}; pass --namespace if it does not"));
        Self {
            name: name.into(),
            namespace: home.into(),
            account: "default".into(),
            is_namespace_guessed: guess.is_some(),
            is_account_guessed: false,
            executors: Vec::new(),
            guesses: guess.into_iter().collect(),
        }
    }

    pub(super) fn guess_account(&mut self, account: &str, why: &str) {
        (self.account, self.is_account_guessed) = (account.into(), true);
        self.guesses.push(format!("the manager's account is {account}, {why}; put its exact name here"));
    }

    pub fn user(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.account)
    }

    /// The namespace of the executor's pause pods, and of its jobs unless each gets its own.
    pub fn namespace_of<'a>(&'a self, executor: &'a Executor) -> &'a str {
        executor.namespace.as_deref().unwrap_or(&self.namespace)
    }

    pub fn next_job_namespace<'a>(&'a self, executor: &'a Executor) -> &'a str {
        if executor.has_namespace_per_job { "ci-job-0" } else { self.namespace_of(executor) }
    }
}
