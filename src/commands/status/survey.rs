//! One pass over the cluster's pods, which keeps a few facts of each job and each manager.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use k8s_openapi::api::core::v1 as core;
use serde_json::value::RawValue;

use super::findings::Job;
use crate::cluster::{Cluster, unix_seconds};
use crate::engine::decide::Nodes;
use crate::engine::pod::gitlab;
use crate::engine::pod::resources::Resources;
use crate::engine::pod::stored::StoredPod;
use crate::engine::policy::{Policy, Pool};
use crate::engine::rules::{Condition, Rules, Subject, gitlab_markers};
use crate::engine::text::OneLine;
use crate::engine::waiting::{self, Surroundings, Usage};
use crate::gitlab::failure::{Diagnosis, pod};
use crate::gitlab::runner::Manager;
use crate::gitlab::runner::leftovers::{JobPod, Owners, Ownership, Process};

pub struct Survey<'a> {
    rules: Option<&'a Rules>,
    pub(super) nodes: &'a Nodes,
    pub(super) usage: Usage,
    pub(super) jobs: Vec<Surveyed<'a>>,
    pub(super) processes: Vec<Process<'a>>,
    /// One pod for each set of like jobs that have no node. It is judged once all that runs has been counted.
    pub(super) unplaced: HashMap<u64, Box<RawValue>>,
    pub(super) now: u64,
}

pub(super) struct Surveyed<'a> {
    pub job: Job,
    pub pool: Option<&'a Pool>,
    pub phase: Phase,
    pub ownership: Ownership,
    pub requests: Resources,
    created: u64,
    /// `None` for another CI system's job, whose owners are not known.
    runner_name: Option<Option<String>>,
}

pub(super) enum Phase {
    /// With its key in [`Survey::unplaced`].
    Unplaced(u64),
    Starting(Option<Diagnosis>),
    Running,
    Failed(Option<Diagnosis>),
    /// It has succeeded, or is on its way out.
    Over,
}

impl<'a> Survey<'a> {
    /// Without `managers`, no job is taken for a leftover.
    pub async fn take(
        cluster: &Cluster,
        rules: Option<&'a Rules>,
        nodes: &'a Nodes,
        managers: Option<&'a [Manager]>,
    ) -> anyhow::Result<Self> {
        let mut survey = Self {
            rules,
            nodes,
            usage: Usage::default(),
            jobs: Vec::new(),
            processes: Vec::new(),
            unplaced: HashMap::new(),
            now: unix_seconds(),
        };
        let markers = gitlab_markers();
        let mut unread = 0;
        let visit = |json: Box<RawValue>| match serde_json::from_str(json.get()) {
            Ok(stored) => survey.add(&stored, &json, &markers, managers.unwrap_or_default()),
            Err(_) => unread += 1,
        };
        cluster.each::<core::Pod, _>(visit).await?;
        // One of them might be a manager.
        anyhow::ensure!(unread == 0, "{unread} of the cluster's pods could not be read");
        if let Some(managers) = managers {
            survey.find_owners(managers);
        }
        Ok(survey)
    }

    pub(super) fn policy(&self) -> Option<&'a Policy> {
        self.rules.map(|rules| &rules.policy)
    }

    pub(super) fn surroundings(&self) -> Surroundings<'_> {
        Surroundings { nodes: self.nodes, usage: Some(&self.usage), policy: self.policy() }
    }

    pub(super) fn leftovers(&self) -> impl Iterator<Item = &Surveyed<'a>> {
        self.jobs.iter().filter(|each| each.ownership == Ownership::Leftover)
    }

    fn add(&mut self, stored: &StoredPod<'_>, json: &RawValue, markers: &Condition, managers: &'a [Manager]) {
        self.usage.count(stored);
        let view = stored.pod();
        let subject = Subject::stored(&stored.metadata.namespace, view);
        let is_gitlabs = markers.holds(&subject);
        let pool = self.rules.and_then(|rules| rules.pool_of_job(&subject));
        if !is_gitlabs && pool.is_none() {
            return self.processes.extend(Process::of(stored, managers, self.policy()));
        }
        let phase = phase_of(stored, self.nodes);
        if let Phase::Unplaced(likeness) = phase {
            self.unplaced.entry(likeness).or_insert_with(|| json.to_owned());
        }
        let job = Job {
            namespace: stored.metadata.namespace.to_string(),
            pod: stored.metadata.name.to_string(),
            node: Some(stored.spec.node_name.to_string()).filter(|node| !node.is_empty()),
            project: gitlab::project(view).map(str::to_owned),
            age_seconds: self.now.saturating_sub(stored.created()),
            url: view.annotation(gitlab::URL_ANNOTATION).map(|url| OneLine(url).to_string()),
        };
        self.jobs.push(Surveyed {
            job,
            pool,
            phase,
            ownership: Ownership::Owned,
            requests: stored.spec.requests(),
            created: stored.created(),
            runner_name: is_gitlabs.then(|| view.label(gitlab::ENTRY_LABEL).map(str::to_owned)),
        });
    }

    fn find_owners(&mut self, managers: &[Manager]) {
        let owners = Owners { managers, processes: &self.processes, policy: self.rules.map(|rules| &rules.policy) };
        for each in self.jobs.iter_mut().filter(|each| !matches!(each.phase, Phase::Failed(_) | Phase::Over)) {
            if let Some(name) = &each.runner_name {
                let job =
                    JobPod { namespace: &each.job.namespace, created: each.created, runner_name: name.as_deref() };
                each.ownership = owners.of(&job);
            }
        }
    }
}

impl Surveyed<'_> {
    /// No job is behind a leftover, so it does not count.
    pub fn is_waiting(&self) -> bool {
        matches!(self.phase, Phase::Unplaced(_) | Phase::Starting(_)) && self.ownership != Ownership::Leftover
    }
}

fn phase_of(stored: &StoredPod<'_>, nodes: &Nodes) -> Phase {
    let found = pod::of_status(stored, nodes);
    match &*stored.status.phase {
        "Failed" => Phase::Failed(found),
        "Succeeded" => Phase::Over,
        _ if stored.is_being_deleted() => found.map_or(Phase::Over, |found| Phase::Failed(Some(found))),
        "Running" => Phase::Running,
        _ if stored.spec.node_name.is_empty() => {
            let mut hasher = DefaultHasher::new();
            waiting::hash_needs(stored.pod(), &mut hasher);
            (stored.status.unschedulable(), stored.spec.scheduling_gates.is_empty()).hash(&mut hasher);
            Phase::Unplaced(hasher.finish())
        }
        _ => Phase::Starting(found),
    }
}
