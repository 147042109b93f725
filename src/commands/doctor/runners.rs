//! For each runner: would its next job start, where, and as whom?

use itertools::Itertools;
use regex::Regex;
use serde_json::json;

use super::item::{Item, Status, advice, fail, ok};
use super::trial;
use crate::cluster::Cluster;
use crate::commands::shared::judge::{Verdict, judge_job};
use crate::commands::shared::pod_labels;
use crate::engine::admission::build_patch;
use crate::engine::decide::scheduling::{allowed_nodes, can_run_helper};
use crate::engine::decide::{KnownAccounts, Node, Snapshot};
use crate::engine::native::mutating;
use crate::engine::pod::{OwnedPod, Pod, gitlab};
use crate::engine::policy::{ARCH_LABELS, OS_LABELS, Pool};
use crate::engine::rules::{Requester, Subject, is_listed};
use crate::engine::text::{OneLine, count, some_of};
use crate::engine::waiting::{Audience, Hindrance, Outlook, Surroundings};
use crate::gitlab::runner::{Executor, Manager, NextJob, Overwrite};

/// Who injects jobs at this moment.
#[derive(Clone, Copy, PartialEq)]
pub enum Injector {
    Webhook,
    ApiServer,
    Nobody,
}

struct Runner<'a> {
    snapshot: &'a Snapshot,
    injector: Injector,
    managers: &'a [Manager],
    job: &'a NextJob<'a>,
    manager: &'a Manager,
    executor: &'a Executor,
    namespace: &'a str,
    title: String,
}

pub async fn examine(
    cluster: &Cluster,
    snapshot: &Snapshot,
    managers: &[Manager],
    jobs: &[NextJob<'_>],
    injector: Injector,
) -> anyhow::Result<Vec<Item>> {
    let mut items = Vec::new();
    for job in jobs {
        let NextJob { manager, executor, namespace, .. } = job;
        let title = format!("runner {}", job.runner());
        let runner = Runner { snapshot, injector, managers, job, manager, executor, namespace, title };
        let found = runner.examine(trial::obstacle(cluster, job).await)?;
        items.extend(found.into_iter().map(|item| item.about(&job.runner())));
    }
    for manager in managers {
        let gap = |guess: &String| format!("runner {}/{}: {}", manager.namespace, manager.name, OneLine(guess));
        items.extend(manager.guesses.iter().map(|guess| advice(gap(guess), "Its jobs may differ from the one shown.")));
    }
    let none = || {
        advice(
            "no GitLab Runner manager was found in the cluster, so no job was tried",
            "For one that runs elsewhere, use `runner-gate check` on its config.toml.",
        )
    };
    Ok(if items.is_empty() { vec![none()] } else { items })
}

impl Runner<'_> {
    /// `obstacle` is what would stop its next job, wherever that may run.
    fn examine(&self, obstacle: Option<Item>) -> anyhow::Result<Vec<Item>> {
        let Self { manager, namespace, title, .. } = self;
        if self.snapshot.rules.policy.exempt.is_excluded(namespace) {
            return Ok(vec![fail(
                format!("{title} runs its jobs in {namespace}, which is never sent to the webhook"),
                "Run the jobs in another namespace.",
            )]);
        }
        let (judgement, pool) = judge_job(self.snapshot, self.job, self.job.pod.json())?;
        let mut items = Vec::new();
        if pool.is_none() && is_listed(&self.snapshot.rules.policy, &manager.user(), namespace) {
            items.push(fail(
                format!("the jobs of {title} have the podLabels of no entry for its account, so they are not injected"),
                "Give it an entry with its own podLabels. One with none would take every job of that account.",
            ));
        } else if pool.is_none() {
            let pattern = if self.executor.has_namespace_per_job() { gitlab::PER_JOB_NAMESPACES } else { namespace };
            let elsewhere =
                if pattern == manager.namespace { String::new() } else { format!(", jobNamespaces: [\"{pattern}\"]") };
            items.push(fail(
                format!(
                    "the policy does not list {title}, so its jobs in {pattern} are not injected, and are \
                    rejected if they aim at a pool"
                ),
                format!(
                    "Add this under a pool's runners (a pool needs no nodes): - {{namespace: {}, serviceAccount: \
                    {}{elsewhere}}}",
                    manager.namespace, manager.account
                ),
            ));
        }
        let warnings = pod_labels::warnings(&self.snapshot.rules.policy, self.job);
        items.extend(warnings.into_iter().map(|each| advice(format!("{title}: {}", each.message), each.remedy)));
        if self.job.unread_runtime_class.is_some() {
            let message = format!("the RuntimeClass of {title} is missing, or could not be read");
            items.push(advice(message, "Its jobs are refused if it is missing, and may run elsewhere if not."));
        }
        let admitted = OwnedPod::new(judgement.object)?;
        match admitted.view() {
            pod if judgement.verdict != Verdict::Rejected => {
                let forecast = self.as_things_are(self.start(pod, pool), pool)?;
                let obstacle =
                    obstacle.map(|it| Item { message: format!("the next job of {title} {}", it.message), ..it });
                items.extend((obstacle.is_none() || forecast.status != Status::Ok).then_some(forecast));
                items.extend(obstacle);
                items.extend(pool.and_then(|pool| self.helper_overrides_arch(pod, pool)));
                items.extend(pool.and_then(|pool| self.privileged_elsewhere(pod, pool)));
                items.extend(self.privileged_beside_a_manager(pod, pool));
                items.extend(self.way_to_the_token(pod, pool)?);
            }
            _ => items.push(fail(
                format!("the next job of {title} would be rejected: {}", judgement.reasons.join("; ")),
                "Change the runner or the policy.",
            )),
        }
        Ok(items)
    }

    /// `with_webhook` is how its job would start if the webhook saw it.
    fn as_things_are(&self, with_webhook: Item, pool: Option<&Pool>) -> anyhow::Result<Item> {
        if self.injector == Injector::Webhook || with_webhook.status == Status::Fail {
            return Ok(with_webhook);
        }
        let mut job = self.job.pod.json().clone();
        if self.injector == Injector::ApiServer {
            let pod = self.job.pod.view();
            let subject = Subject::new(Requester { user: &self.job.user, groups: &[], namespace: self.namespace }, pod);
            json_patch::patch(&mut job, &build_patch(pod, mutating::edits(self.snapshot, subject).iter()))?;
        }
        let item = self.start(OwnedPod::new(job)?.view(), pool);
        let message = format!("without the webhook, {}", item.message);
        Ok(match item.status {
            Status::Fail => fail(
                message,
                "Have the server running and reachable, or give the job what it lacks in the runner's config, such as \
                 kubernetes.io/arch in node_selector.",
            ),
            _ => Item { message, ..item },
        })
    }

    fn start(&self, pod: Pod<'_>, pool: Option<&Pool>) -> Item {
        let (job, account, nodes) =
            (format!("the next job of {}", self.title), pod.spec.account(), &self.snapshot.nodes);
        if let KnownAccounts::Listed(accounts) = &self.snapshot.accounts
            && !self.executor.has_namespace_per_job()
            && accounts.get(self.namespace, account).is_none()
        {
            let remedy = format!("kubectl create serviceaccount {account} -n {}", self.namespace);
            return fail(
                format!("{job} would be refused: account {}/{account} does not exist", self.namespace),
                remedy,
            );
        }
        let outlook = Surroundings { nodes, usage: None, policy: Some(&self.snapshot.rules.policy) }.outlook(pod);
        let names = |nodes: &[&Node]| some_of(nodes.iter().map(|node| &node.name));
        let unfit: Vec<&Node> = outlook.open.iter().copied().filter(|node| !can_run_helper(pod, node)).collect();
        let obstacles = || outlook.hindrances.iter().take(4).map(|it| it.in_words(Audience::Operator)).join("; ");
        if !unfit.is_empty() {
            let remedy =
                "Set jobs.arch, in warn or enforce mode, or change the runner's node_selector or helper_image.";
            fail(
                format!("{job} could land on {}, where its helper image cannot run (exec format error)", names(&unfit)),
                remedy,
            )
        } else if !outlook.open.is_empty() {
            ok(format!(
                "{job} would run as {account} on one of {}, if it has room: {}",
                count(outlook.open.len(), "node"),
                names(&outlook.open)
            ))
        } else if let Some(Hindrance::Cordoned(_) | Hindrance::OutOfService { .. }) = outlook.hindrances.first() {
            fail(format!("{job} would wait: {}", obstacles()), "Bring those nodes back into service, or add others.")
        } else if self.may_be_at_zero(&outlook, pool) {
            advice(
                format!("{job} would wait for a node: {}", obstacles()),
                "That is fine if its nodes scale from zero.",
            )
        } else {
            fail(
                format!("{job} would stay Pending: {}", obstacles()),
                "Change the runner's placement or requests, or the pool.",
            )
        }
    }

    fn helper_overrides_arch(&self, pod: Pod<'_>, pool: &Pool) -> Option<Item> {
        let (wanted, helper) = (pool.jobs.arch?, gitlab::helper_arch(pod)?);
        let message = format!(
            "the jobs of {} do not get the jobs.arch {wanted} of pool \"{}\": its helper image is built for {helper}, \
             and a job follows its helper",
            self.title, pool.name
        );
        let remedy = format!("If they should run on {wanted}, set the runner's helper_image to one for {wanted}.");
        (!gitlab::hosts_of(&helper).contains(&wanted)).then(|| advice(message, remedy))
    }

    fn privileged_elsewhere(&self, pod: Pod<'_>, pool: &Pool) -> Option<Item> {
        let open = allowed_nodes(pod.spec, &self.snapshot.nodes);
        let others: Vec<&str> = open.iter().filter(|node| !node.is_in(pool)).map(|node| &*node.name).collect();
        let how = match others.is_empty() {
            _ if !self.job.may_be_privileged() || !pool.has_nodes() || pool.confines() => return None,
            false => format!("can run outside pool \"{}\", on {}", pool.name, some_of(others)),
            true if self.executor.allows(Overwrite::NodeSelector).is_some() => {
                "may choose other nodes (node_selector_overwrite_allowed)".into()
            }
            true => return None,
        };
        let message = format!("the jobs of {} are privileged, and {how}", self.title);
        Some(advice(message, "Set nodes.confine: privileged on that pool. It needs nodes.label."))
    }

    fn privileged_beside_a_manager(&self, pod: Pod<'_>, pool: Option<&Pool>) -> Option<Item> {
        let message = self.job.beside_managers(pod, self.managers, &self.snapshot.nodes)?;
        let remedy = match pool.is_some_and(Pool::confines) {
            true => "Keep the managers off the pool's nodes: take its toleration out of their chart's values.",
            false => "Give the pool nodes that no manager tolerates, and set nodes.confine: privileged.",
        };
        Some(advice(format!("the jobs of {} {message}", self.title), remedy))
    }

    fn may_be_at_zero(&self, outlook: &Outlook<'_>, pool: Option<&Pool>) -> bool {
        let nodes = &self.snapshot.nodes;
        let is_platform = |demand: &str| ARCH_LABELS.iter().chain(&OS_LABELS).any(|key| demand.starts_with(key));
        let names_empty_group = |hindrance: &Hindrance<'_>| match hindrance {
            Hindrance::Placement { demand, is_on_no_node, .. } => *is_on_no_node && !is_platform(demand),
            Hindrance::TooSmall { .. } => nodes.iter().any(|node| node.is_in_a_group()),
            Hindrance::NoNodes => true,
            _ => false,
        };
        outlook.hindrances.iter().any(names_empty_group)
            || pool.is_some_and(|pool| pool.has_nodes() && !nodes.iter().any(|node| node.is_in(pool)))
    }

    /// The manager's account can create pods, and so reach every other account and the runner's token.
    fn way_to_the_token(&self, pod: Pod<'_>, pool: Option<&Pool>) -> anyhow::Result<Option<Item>> {
        let (account, title) = (&self.manager.account, &self.title);
        let may_name_it = self
            .executor
            .allows(Overwrite::ServiceAccount)
            .is_some_and(|allowed| Regex::new(allowed).is_ok_and(|allowed| allowed.is_match(account)));
        let mut naming_it = self.job.pod.json().clone();
        naming_it["spec"]["serviceAccountName"] = json!(account);
        let (how, remedy) = if self.namespace != self.manager.namespace {
            return Ok(None);
        } else if pod.spec.account() == account {
            ("get", "Give jobs an account of their own, such as examples/deploy/job-account.yaml.")
        } else if may_name_it && !judge_job(self.snapshot, self.job, &naming_it)?.0.offends {
            ("may name", "Set jobs.allowedAccounts, or narrow the runner's service_account_overwrite_allowed.")
        } else {
            return Ok(None);
        };
        let message = format!(
            "the jobs of {title} {how} the manager's own account, so any job can create pods and read the \
             runner's token"
        );
        let has_projects = pool.is_some()
            && self
                .snapshot
                .rules
                .pools()
                .any(|(pool, _)| !pool.jobs.projects.is_empty() && pool.runs_jobs_in(self.namespace));
        Ok(Some(if has_projects {
            fail(message + ", which voids jobs.projects", remedy)
        } else {
            advice(message, remedy)
        }))
    }
}
