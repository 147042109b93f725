//! Works out the pools, noting whatever it had to guess. A pool is a set of nodes, and no draft opens one to a job
//! that could not reach it before.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::marks::PoolNodes;
use crate::engine::decide::Node;
use crate::engine::pod::gitlab::PER_JOB_NAMESPACES;
use crate::engine::policy::{ARCH_LABEL, ARCHITECTURES, OS_LABEL, Pattern};
use crate::gitlab::runner::{Executor, Manager};

pub struct Draft<'m> {
    pub name: String,
    pub runners: Vec<Entry<'m>>,
    pub settings: Settings<'m>,
    pub notes: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub struct Settings<'m> {
    pub marks: PoolNodes,
    pub placement: &'static str,
    pub arch: Option<&'static str>,
    pub account: Option<&'m str>,
    /// Such runners get a pool apart, whose placement the operator can change alone.
    tolerates_none: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Entry<'m> {
    pub namespace: &'m str,
    pub account: &'m str,
    pub job_namespaces: BTreeSet<&'m str>,
}

/// One `[[runners]]` entry, with what it would want if it were alone.
struct Candidate<'m> {
    manager: &'m Manager,
    entry: Entry<'m>,
    settings: Settings<'m>,
    notes: Vec<String>,
}

/// `nodes` is `None` without a cluster.
pub fn pools<'m>(managers: &'m [Manager], nodes: Option<&[&Node]>) -> Vec<Draft<'m>> {
    let executors: Vec<&Executor> = managers.iter().flat_map(|manager| &manager.executors).collect();
    let units = managers.iter().flat_map(Manager::entries);
    let units: Vec<Candidate<'m>> =
        units.map(|(manager, executor)| Candidate::new(manager, executor, &executors, nodes)).collect();
    let mut drafts: Vec<Draft<'m>> = Vec::new();
    for unit in &units {
        let (settings, notes) = unit.among(units.iter().filter(|other| unit.entry.looks_like(&other.entry)));
        let index = drafts.iter().position(|draft| draft.settings == settings).unwrap_or_else(|| {
            let name = unused_name(&drafts, unit.name());
            drafts.push(Draft { name, runners: Vec::new(), settings, notes: Vec::new() });
            drafts.len() - 1
        });
        let draft = &mut drafts[index];
        draft.runners = draft.runners.drain(..).chain([unit.entry.clone()]).unique().collect();
        draft.notes = draft.notes.drain(..).chain(unit.notes.clone()).chain(notes).unique().collect();
    }
    // One manager's name would mislead on the jobs of the others.
    for index in 0..drafts.len() {
        let Draft { runners, settings, .. } = &drafts[index];
        if runners.len() > 1 {
            let of_nodes = settings.marks.taints.first().map(|taint| taint.value.as_str());
            let stem = of_nodes.map_or("unreserved", |value| if value.is_empty() { "ci" } else { value }).to_owned();
            drafts[index].name.clear();
            drafts[index].name = unused_name(&drafts, &stem);
        }
    }
    if let [only] = &mut drafts[..] {
        only.name = "ci".into();
    }
    drafts
}

fn unused_name(drafts: &[Draft<'_>], stem: &str) -> String {
    let stem: String = stem.chars().filter(|each| each.is_ascii_alphanumeric() || *each == '-').take(56).collect();
    let stem = Some(stem.trim_matches('-')).filter(|stem| !stem.is_empty()).unwrap_or("ci");
    let mut candidates = [stem.to_owned()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
    candidates.find(|name| drafts.iter().all(|draft| draft.name != *name)).unwrap_or_default()
}

impl<'m> Candidate<'m> {
    fn new(manager: &'m Manager, executor: &'m Executor, all: &[&Executor], nodes: Option<&[&Node]>) -> Self {
        let mut notes: Vec<String> = manager.guesses.iter().map(|guess| format!("Guessed: {guess}.")).collect();
        let mut marks = PoolNodes::of(executor, nodes, &mut notes);
        let is_required = marks.label.as_ref().is_some_and(|label| executor.required_labels().contains(label));
        let mut placement = if is_required { "require" } else { "prefer" };
        notes.extend(executor.wrong_helper().into_iter().chain(executor.caveats()));
        let arch = arch(manager, executor, &marks, nodes.unwrap_or_default(), &mut notes);
        let tolerates_none = marks.taints.is_empty();
        if tolerates_none {
            (marks, placement) = (PoolNodes::missed(executor, all, nodes.unwrap_or_default(), &mut notes), "manual");
        }
        let own_namespace = manager.namespace_of(executor);
        let is_per_job = executor.has_namespace_per_job;
        let as_manager = executor.account.as_ref() == Some(&manager.account) && own_namespace == manager.namespace;
        let remarks = [
            (marks.taints.is_empty(), "No taint is dedicated to it, so no node is reserved."),
            (
                executor.namespace.is_none(),
                "Guessed: its jobs run in the manager's namespace, as with the official chart. Without it they run in default.",
            ),
            (
                executor.nameable_namespaces.is_some(),
                "Its jobs may choose their namespace: add those that they use to jobNamespaces.",
            ),
            (is_per_job, "Each job gets a new namespace with only default in it, so no account can be injected there."),
            (
                executor.is_privileged && (placement != "require" || executor.may_change_selector),
                "Its jobs are privileged, and can reach other nodes, even a manager's. Add confine: privileged under nodes, with a label.",
            ),
            (
                manager.account == "default",
                "Its manager runs as default, so any pod in that namespace can make job pods. Give it an account of its own.",
            ),
            (as_manager, "Its jobs run as the manager's own account, and so can read the runner's token."),
        ];
        notes.extend(remarks.into_iter().filter(|(applies, _)| *applies).map(|(_, remark)| remark.to_owned()));
        // Pause pods stay in the configured namespace.
        let job_namespaces = [own_namespace].into_iter().chain(is_per_job.then_some(PER_JOB_NAMESPACES)).collect();
        // Never a new account: jobs may rely on rights that were given to `default`.
        let account = executor.account.as_deref().filter(|_| !is_per_job);
        let settings = Settings { marks, placement, arch, account, tolerates_none };
        let entry = Entry { namespace: &manager.namespace, account: &manager.account, job_namespaces };
        Self { manager, entry, settings, notes }
    }

    fn name(&self) -> &str {
        let of_nodes = self.settings.marks.taints.first().map(|taint| taint.value.as_str());
        let has_siblings = self.manager.executors.len() > 1;
        of_nodes.filter(|value| has_siblings && !value.is_empty()).unwrap_or(&self.manager.name)
    }

    /// The webhook cannot tell the jobs of `lookalikes` apart, so it may give them only what they all have.
    fn among<'u>(&self, lookalikes: impl Iterator<Item = &'u Self> + Clone) -> (Settings<'m>, Vec<String>)
    where
        'm: 'u,
    {
        let (mut settings, mut notes) = (self.settings.clone(), Vec::new());
        let differ = |in_what: fn(&Settings<'m>, &Settings<'m>) -> bool| {
            lookalikes.clone().any(|other| in_what(&other.settings, &self.settings))
        };
        if differ(|a, b| a.marks != b.marks) && !settings.marks.taints.is_empty() {
            settings.placement = "manual";
            notes.push(
                "Its account also runs jobs for other nodes. Any placement but manual would open these to them too."
                    .into(),
            );
        } else if differ(|a, b| a.placement != b.placement) && settings.placement != "manual" {
            settings.placement = "allow";
        }
        if differ(|a, b| a.arch != b.arch) {
            settings.arch = None;
            notes.push("Its account runs jobs of several architectures, so none is set.".into());
        }
        settings.account = settings.account.filter(|_| !differ(|a, b| a.account != b.account));
        (settings, notes)
    }
}

impl Entry<'_> {
    fn looks_like(&self, other: &Self) -> bool {
        let overlap = |a: &str, b: &str| Pattern::new(a).overlaps(&Pattern::new(b));
        self.namespace == other.namespace
            && overlap(self.account, other.account)
            && self.job_namespaces.iter().any(|own| other.job_namespaces.iter().any(|its| overlap(own, its)))
    }
}

fn arch(
    manager: &Manager,
    executor: &Executor,
    marks: &PoolNodes,
    nodes: &[&Node],
    notes: &mut Vec<String>,
) -> Option<&'static str> {
    if let Some(arch) = executor.arch() {
        return Some(arch);
    }
    let os = if executor.is_for_windows() { "windows" } else { "linux" };
    let has_own_nodes = nodes.iter().any(|node| marks.is_on(node));
    let usable = nodes.iter().filter(|node| (!has_own_nodes || marks.is_on(node)) && node.label(OS_LABEL) == Some(os));
    let usable = usable.filter(|node| executor.required_labels().all(|label| node.has(&label)));
    let present: BTreeSet<&str> = usable.filter_map(|node| node.label(ARCH_LABEL)).collect();
    if present.len() == 1 {
        return ARCHITECTURES.into_iter().find(|arch| present.contains(arch));
    }
    if executor.helper_image.is_some() || !executor.is_helper_known() || manager.is_partly_read {
        notes.push("What was read does not tell its helper's architecture, so none is set.".into());
        return None;
    }
    notes.push("Guessed: its jobs need amd64, as the default helper image does.".into());
    Some("amd64")
}
