//! Works out the pools, noting whatever it had to guess. A pool is a set of nodes, and no draft opens one to a job
//! that could not reach it before.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::marks::PoolNodes;
use crate::engine::decide::Node;
use crate::engine::pod::Spec;
use crate::engine::pod::gitlab::{self, PER_JOB_NAMESPACES};
use crate::engine::policy::{ARCH_LABEL, ARCHITECTURES, OS_LABEL, Pattern};
use crate::gitlab::runner::{Manager, NextJob, Overwrite};

pub struct Draft<'m> {
    pub name: String,
    pub runners: Vec<Entry<'m>>,
    pub settings: Settings,
    pub notes: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub struct Settings {
    pub marks: PoolNodes,
    pub placement: &'static str,
    pub arch: Option<&'static str>,
    pub account: Option<String>,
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
    settings: Settings,
    notes: Vec<String>,
}

/// `nodes` is `None` without a cluster.
pub fn pools<'m>(jobs: &[NextJob<'m>], nodes: Option<&[&Node]>) -> Vec<Draft<'m>> {
    let specs: Vec<&Spec<'_>> = jobs.iter().map(|job| job.pod.view().spec).collect();
    let units: Vec<Candidate<'m>> = jobs.iter().map(|job| Candidate::new(job, &specs, nodes)).collect();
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
    fn new(job: &NextJob<'m>, all: &[&Spec<'_>], nodes: Option<&[&Node]>) -> Self {
        let NextJob { manager, executor, .. } = *job;
        let spec = job.pod.view().spec;
        let mut notes = manager.guesses.clone();
        let mut marks = PoolNodes::of(spec, nodes, &mut notes);
        let is_required = marks.label.as_ref().is_some_and(|label| spec.required_labels().contains(label));
        let mut placement = if is_required { "require" } else { "prefer" };
        notes.extend(job.wrong_helper().into_iter().chain(job.caveats()));
        let arch = arch(job, &marks, nodes.unwrap_or_default(), &mut notes);
        let tolerates_none = marks.taints.is_empty();
        if tolerates_none {
            marks = PoolNodes::missed(spec, all, nodes.unwrap_or_default(), &mut notes);
            placement = "manual";
        }
        notes.extend(remarks(job, &marks, placement).map(str::to_owned));

        let is_per_job = executor.has_namespace_per_job();
        // Pause pods stay in the configured namespace.
        let job_namespaces =
            [manager.namespace_of(executor)].into_iter().chain(is_per_job.then_some(PER_JOB_NAMESPACES)).collect();
        // Never a new account: jobs may rely on rights that were given to `default`.
        let account = Some(spec.account().to_owned()).filter(|name| name != "default" && !is_per_job);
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
    fn among<'u>(&self, lookalikes: impl Iterator<Item = &'u Self> + Clone) -> (Settings, Vec<String>)
    where
        'm: 'u,
    {
        let (mut settings, mut notes) = (self.settings.clone(), Vec::new());
        let differ = |in_what: fn(&Settings, &Settings) -> bool| {
            lookalikes.clone().any(|other| in_what(&other.settings, &self.settings))
        };
        if differ(|a, b| a.marks != b.marks) && !settings.marks.taints.is_empty() {
            settings.placement = "manual";
            notes.push(
                "Its account also runs jobs for other nodes. Keep placement: manual, or these open to them too.".into(),
            );
        } else if differ(|a, b| a.placement != b.placement) && settings.placement != "manual" {
            settings.placement = "allow";
        }
        if differ(|a, b| a.arch != b.arch) {
            settings.arch = None;
            notes.push("Its account runs jobs of several architectures, so none is set. Leave jobs.arch out.".into());
        }
        settings.account = settings.account.take().filter(|_| !differ(|a, b| a.account != b.account));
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

fn remarks(job: &NextJob<'_>, marks: &PoolNodes, placement: &str) -> impl Iterator<Item = &'static str> + use<> {
    let NextJob { manager, executor, .. } = job;
    let as_manager =
        job.pod.view().spec.account() == manager.account && manager.namespace_of(executor) == manager.namespace;
    let may_roam = placement != "require" || executor.allows(Overwrite::NodeSelector).is_some();
    let remarks = [
        (
            marks.taints.is_empty(),
            "No taint is dedicated to it, so no node is reserved. To reserve some, add nodes.taints.",
        ),
        (
            executor.namespace.is_none(),
            "Assumed that its jobs run in the manager's namespace, as with the official chart. Else set jobNamespaces.",
        ),
        (
            executor.allows(Overwrite::Namespace).is_some(),
            "Its jobs may choose their namespace. Add those that they use to jobNamespaces.",
        ),
        (
            executor.has_namespace_per_job(),
            "Each job gets a new namespace with only default in it. Set no account for them.",
        ),
        (
            job.may_be_privileged() && may_roam,
            "Its jobs are privileged, and can reach other nodes, even a manager's. Add confine: privileged under nodes.",
        ),
        (
            manager.account == "default",
            "Its manager runs as default, so any pod in that namespace can make job pods. Give it an account of its own.",
        ),
        (
            as_manager,
            "Its jobs run as the manager's own account, and so can read the runner's token. Give them their own.",
        ),
    ];
    remarks.into_iter().filter(|(applies, _)| *applies).map(|(_, remark)| remark)
}

fn arch(job: &NextJob<'_>, marks: &PoolNodes, nodes: &[&Node], notes: &mut Vec<String>) -> Option<&'static str> {
    let pod = job.pod.view();
    let by_helper = gitlab::helper_arch(pod).filter(|_| job.executor.chooses_helper());
    if let Some(arch) = pod.spec.required_arch().or(by_helper) {
        return Some(arch);
    }
    let has_own_nodes = nodes.iter().any(|node| marks.is_on(node));
    let is_usable = |node: &&&Node| {
        (!has_own_nodes || marks.is_on(node))
            && node.label(OS_LABEL) == Some(gitlab::helper_os(pod))
            && pod.spec.required_labels().all(|label| node.has(&label))
    };
    let present: BTreeSet<&str> = nodes.iter().filter(is_usable).filter_map(|node| node.label(ARCH_LABEL)).collect();
    if present.len() == 1 {
        return ARCHITECTURES.into_iter().find(|arch| present.contains(arch));
    }
    if gitlab::helper_arch(pod).is_none() || job.manager.is_partly_read {
        notes.push("What was read does not tell its helper's architecture. Set jobs.arch if its nodes differ.".into());
        return None;
    }
    notes.push("Assumed that its jobs need amd64, as the default helper image does. Change jobs.arch if not.".into());
    Some("amd64")
}
