//! Counts decisions in memory until the next write. A line that is known already costs one hash.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, Hash, Hasher, RandomState};

use parking_lot::Mutex;

use super::format::{Batch, Dropped};
use super::gaps::{Sighting, Sightings};
use super::line::{Line, Operation, Section, Tally};
use super::sample::{self, JOBS, Sample};
use crate::cluster::unix_seconds;
use crate::engine::admission::{Outcome, Request};
use crate::engine::decide::Decision;
use crate::engine::pod::stored::StoredPod;
use crate::engine::pod::{Object, Pod, gitlab, parse_bounded};
use crate::engine::rules::{Action, Reason};
use crate::engine::text::clip;

/// A batch holds this many lines of each section, and as many sightings of each kind.
const MAX_LINES: usize = 1000;
const RECENT_JOBS: usize = 64;

/// Gathers decisions between two writes of the ledger. Nothing is recorded before [`Self::start`].
#[derive(Default)]
pub struct Recorder(Mutex<Option<Pending>>);

#[derive(Default)]
struct Pending {
    sections: [HashMap<u64, Line>; 3],
    hasher: RandomState,
    dropped: Dropped,
    sightings: Sightings,
    recent_jobs: VecDeque<u64>,
}

/// A pod that was decided on.
struct Seen<'r> {
    request: &'r Request<'r>,
    pod: Pod<'r>,
    /// Its kind and its name.
    workload: (&'r str, &'r str),
}

impl Recorder {
    pub fn start(&self) {
        *self.0.lock() = Some(Pending::default());
    }

    /// `bound_pod` is the JSON of the pod that a binding names.
    pub fn record(&self, request: &Request<'_>, bound_pod: Option<&[u8]>, outcome: &Outcome<'_>) {
        let Some(pending) = &mut *self.0.lock() else { return };
        if request.dry_run == Some(true) {
            return;
        }
        if let Some(pod) = request.pod().filter(|_| request.operation == "CREATE") {
            add_sighting(&mut pending.sightings.reviewed, &request.namespace, pod, unix_seconds());
        }
        let mut decisions = outcome.decisions.iter().filter(|each| is_kept(each)).peekable();
        if decisions.peek().is_none() {
            return;
        }
        let bound = bound_pod.and_then(|json| parse_bounded::<Object<'_>>(json).ok()).map(|(object, _)| object);
        let is_injection = outcome.decisions.iter().any(|each| each.action == Action::Inject);
        let pod = if is_injection { request.pod_as_sent() } else { request.pod() };
        let Some(pod) = pod.or(bound.as_ref().and_then(Object::pod)) else { return };
        // A job that was not patched is sent again, in the same form, if a later webhook changes it.
        if is_injection && outcome.patch.is_empty() && pending.is_repeat(&request.namespace, pod) {
            return;
        }
        let is_job = gitlab::project(pod).is_some() || outcome.decisions.iter().any(|each| each.reason == Reason::Job);
        let seen = Seen { request, pod, workload: if is_job { (JOBS, "") } else { sample::workload(pod) } };
        decisions.for_each(|decision| pending.count(&seen, decision));
    }

    /// The watch of jobs has shown a new pod. If no replica reviewed it, the webhook was not being reached.
    pub fn note_appearance(&self, stored: &StoredPod<'_>) {
        if let Some(pending) = &mut *self.0.lock() {
            add_sighting(&mut pending.sightings.appeared, &stored.metadata.namespace, stored.pod(), stored.created());
        }
    }

    pub fn note_outage(&self, span: [u64; 2]) {
        self.0.lock().iter_mut().for_each(|pending| pending.sightings.outages.push(span));
    }

    pub fn take(&self) -> Batch {
        let Some(pending) = &mut *self.0.lock() else { return Batch::default() };
        Batch {
            lines: pending.sections.iter_mut().flat_map(HashMap::drain).map(|(_, line)| line).collect(),
            dropped: std::mem::take(&mut pending.dropped),
            sightings: std::mem::take(&mut pending.sightings),
            ..Batch::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().as_ref().is_none_or(|pending| {
            let Sightings { reviewed, appeared, outages } = &pending.sightings;
            pending.sections.iter().all(HashMap::is_empty) && reviewed.len() + appeared.len() + outages.len() == 0
        })
    }
}

/// A generated name is not known yet when the webhook is called, so such a job cannot be told from its like.
fn add_sighting(sightings: &mut Vec<Sighting>, namespace: &str, pod: Pod<'_>, time: u64) {
    let has_own_name = pod.metadata.is_some_and(|metadata| metadata.generate_name.is_empty());
    if has_own_name && sightings.len() < MAX_LINES && gitlab::project(pod).is_some() {
        sightings.push(Sighting { job: [clip(namespace), "/", clip(pod.name())].concat(), time });
    }
}

/// The rest would count a pod twice, or can be read off the workloads.
fn is_kept(decision: &Decision<'_>) -> bool {
    match decision.action {
        Action::Inject | Action::Reject | Action::Except => true,
        // A pod that is not steered gets a warning at validation, which unlike mutation happens once.
        Action::Steer => decision.is_applied(),
        Action::Warn => decision.reason == Reason::ToleratesPool,
        // A confined job is also injected, and that line has all that is needed to judge it again.
        Action::Skip | Action::Restore | Action::Confine => false,
    }
}

impl Pending {
    fn count(&mut self, seen: &Seen<'_>, decision: &Decision<'_>) {
        let once = Tally::once(unix_seconds());
        let section = Section::of(decision.action.into());
        let key = seen.key(decision, self.hasher.build_hasher());
        let lines = &mut self.sections[section as usize];
        let is_full = lines.len() >= MAX_LINES;
        match lines.get_mut(&key) {
            Some(line) if line.is_of_jobs() => line.seen.add(once),
            Some(line) => {
                line.seen.add(once);
                line.add_workload(seen.workload_in_words());
            }
            None if is_full => self.dropped.of(section).add(once),
            None => drop(lines.insert(key, seen.line(decision, once))),
        }
    }

    fn is_repeat(&mut self, namespace: &str, pod: Pod<'_>) -> bool {
        let Some(metadata) = pod.metadata.filter(|metadata| !metadata.name.is_empty()) else { return false };
        let id = self.hasher.hash_one((namespace, &metadata.name));
        let is_known = self.recent_jobs.contains(&id);
        self.recent_jobs.push_front(id);
        self.recent_jobs.truncate(RECENT_JOBS);
        is_known
    }
}

impl Seen<'_> {
    /// At least as fine as the ledger's own key, and cheaper.
    fn key(&self, decision: &Decision<'_>, mut hasher: impl Hasher) -> u64 {
        let user = &self.request.user_info;
        let (kind, name) = self.workload;
        (decision.pool.index, decision.action as u8, decision.reason as u8).hash(&mut hasher);
        (self.namespace(), &user.username, &user.groups, gitlab::project(self.pod), self.bound_node())
            .hash(&mut hasher);
        (kind, Line::is_lasting(kind).then_some(name)).hash(&mut hasher);
        [self.pod].into_iter().chain(self.old_pod()).for_each(|pod| hash_sample(pod, &mut hasher));
        hasher.finish()
    }

    fn line(&self, decision: &Decision<'_>, seen: Tally) -> Line {
        let sample = |pod: Pod<'_>| Sample::of(pod, self.request.user_info.groups.iter().map(|it| &**it));
        let (operation, sample) = match self.old_pod().map(sample) {
            Some(Some(old)) => (Operation::Update(old), sample(self.pod)),
            Some(None) => (Operation::Create, None),
            None if self.bound_node().is_empty() => (Operation::Create, sample(self.pod)),
            None => (Operation::Bind(clip(self.bound_node()).into()), sample(self.pod)),
        };
        Line {
            pool: decision.pool.name.clone(),
            action: decision.action.as_ref().into(),
            reason: decision.reason.as_ref().into(),
            namespace: clip(self.namespace()).into(),
            requester: clip(&self.request.user_info.username).into(),
            workload: self.workload_in_words(),
            also: Default::default(),
            project: clip(gitlab::project(self.pod).unwrap_or_default()).into(),
            projects: Default::default(),
            seen,
            sample,
            operation,
        }
    }

    fn namespace(&self) -> &str {
        gitlab::namespace_pattern(&self.request.namespace)
    }

    fn old_pod(&self) -> Option<Pod<'_>> {
        self.request.old_object.as_deref().and_then(Object::pod)
    }

    fn bound_node(&self) -> &str {
        self.request.object.as_ref().map_or("", |object| &object.target.name)
    }

    fn workload_in_words(&self) -> String {
        format!("{} {}", clip(self.workload.0), clip(self.workload.1)).trim_end().to_owned()
    }
}

/// Of all that a sample keeps but the name. Pods that are too large to keep are all alike.
fn hash_sample(pod: Pod<'_>, hasher: &mut impl Hasher) {
    let spec = pod.spec;
    if !sample::is_small(spec) {
        return;
    }
    (&spec.tolerations, &spec.node_selector, spec.required_terms(), &spec.node_name).hash(hasher);
    (pod.is_privileged(), gitlab::helper_arch(pod), gitlab::helper_os(pod), spec.has_other_needs()).hash(hasher);
    (spec.account(), spec.os.as_ref().map(|os| &os.name), pod.metadata.map(|it| &it.labels)).hash(hasher);
    spec.claims().for_each(|claim| claim.hash(hasher));
    spec.hash_requests(hasher);
}
