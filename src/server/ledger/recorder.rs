//! Counts decisions in memory until the next write. A line that is known already costs one hash.

use std::collections::{HashMap, VecDeque};
use std::hash::BuildHasher;

use parking_lot::Mutex;

use super::format::{Batch, Dropped, Line, Operation, Tally};
use super::sample::{self, JOBS, Sample};
use crate::engine::admission::{Outcome, Request};
use crate::engine::decide::Decision;
use crate::engine::pod::{Object, Pod, gitlab, parse_bounded};
use crate::engine::rules::{Action, Reason};
use crate::engine::text::clip;

/// A batch holds this many findings, and as many other lines. The ledger has room for fewer.
const MAX_LINES: usize = 1000;
const RECENT_JOBS: usize = 64;

/// Gathers decisions between two writes of the ledger. Nothing is recorded before [`Self::start`].
#[derive(Default)]
pub struct Recorder(Mutex<Option<Pending>>);

#[derive(Default)]
struct Pending {
    findings: HashMap<u64, Line>,
    others: HashMap<u64, Line>,
    dropped: Dropped,
    recent_jobs: VecDeque<u64>,
}

impl Recorder {
    pub fn start(&self) {
        *self.0.lock() = Some(Pending::default());
    }

    /// `bound_pod` is the JSON of the pod that a binding names.
    pub fn record(&self, request: &Request<'_>, bound_pod: Option<&[u8]>, outcome: &Outcome<'_>) {
        let mut decisions = outcome.decisions.iter().filter(|each| is_kept(each)).peekable();
        if decisions.peek().is_none() || request.dry_run == Some(true) {
            return;
        }
        let Some(pending) = &mut *self.0.lock() else { return };
        let bound = bound_pod.and_then(|json| parse_bounded::<Object<'_>>(json).ok()).map(|(object, _)| object);
        let is_injection = outcome.decisions.iter().any(|each| each.action == Action::Inject);
        let pod = if is_injection { request.pod_as_sent() } else { request.pod() };
        let Some(pod) = pod.or(bound.as_ref().and_then(Object::pod)) else { return };
        let is_job = gitlab::project(pod).is_some() || outcome.decisions.iter().any(|each| each.reason == Reason::Job);
        let workload =
            if is_job { (JOBS, pod.label(gitlab::ENTRY_LABEL).unwrap_or("")) } else { sample::workload(pod) };
        // A job that was not patched is sent again, in the same form, if a later webhook changes it.
        if is_injection && outcome.patch.is_empty() && pending.is_repeat(&request.namespace, pod) {
            return;
        }
        decisions.for_each(|decision| pending.count(request, pod, workload, decision));
    }

    pub fn take(&self) -> Batch {
        let Some(pending) = &mut *self.0.lock() else { return Batch::default() };
        let lines = pending.findings.drain().chain(pending.others.drain()).map(|(_, line)| line).collect();
        Batch { lines, dropped: std::mem::take(&mut pending.dropped), ..Batch::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().as_ref().is_none_or(|pending| pending.findings.is_empty() && pending.others.is_empty())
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
    fn count(&mut self, request: &Request<'_>, pod: Pod<'_>, workload: (&str, &str), decision: &Decision<'_>) {
        let seen = Tally::once(jiff::Timestamp::now().as_second().unsigned_abs());
        let is_finding = !matches!(decision.action, Action::Inject | Action::Except);
        let lines = if is_finding { &mut self.findings } else { &mut self.others };
        let (user, project) = (&*request.user_info.username, gitlab::project(pod).unwrap_or(""));
        let namespace = gitlab::namespace_pattern(&request.namespace);
        let names = [&*decision.pool.name, decision.action.into(), decision.reason.into(), namespace, user, project];
        let old = request.old_object.as_deref().and_then(Object::pod);
        let node = request.object.as_ref().map_or("", |object| &object.target.name);
        let hasher = lines.hasher();
        let case = (hash_of(pod, hasher), old.map(|old| hash_of(old, hasher)), node, &request.user_info.groups);
        let (key, is_full) = (lines.hasher().hash_one((names, workload, case)), lines.len() >= MAX_LINES);
        match lines.get_mut(&key) {
            Some(line) => line.seen.add(seen),
            None if is_full => self.dropped.add(is_finding, seen),
            None => {
                let [pool, action, reason, namespace, requester, project] = names.map(|name| clip(name).to_owned());
                let workload = format!("{} {}", clip(workload.0), clip(workload.1)).trim_end().to_owned();
                let sample = |pod: Pod<'_>| Sample::of(pod, request.user_info.groups.iter().map(|it| &**it));
                let (operation, sample) = match old.map(sample) {
                    Some(Some(old)) => (Operation::Update(old), sample(pod)),
                    Some(None) => (Operation::Create, None),
                    None if node.is_empty() => (Operation::Create, sample(pod)),
                    None => (Operation::Bind(clip(node).into()), sample(pod)),
                };

                let line =
                    Line { pool, action, reason, namespace, requester, workload, project, seen, sample, operation };
                lines.insert(key, line);
            }
        }
    }

    fn is_repeat(&mut self, namespace: &str, pod: Pod<'_>) -> bool {
        let Some(metadata) = pod.metadata.filter(|metadata| !metadata.name.is_empty()) else { return false };
        let id = self.others.hasher().hash_one((namespace, &metadata.name));
        let is_known = self.recent_jobs.contains(&id);
        self.recent_jobs.push_front(id);
        self.recent_jobs.truncate(RECENT_JOBS);
        is_known
    }
}

/// Of all that a sample keeps but the name. `None` for a pod that is too large to keep.
fn hash_of(pod: Pod<'_>, hasher: &impl BuildHasher) -> Option<u64> {
    let spec = pod.spec;
    let placement = (&spec.tolerations, &spec.node_selector, spec.required_terms(), &spec.node_name);
    let needs = (pod.is_privileged(), gitlab::helper_arch(pod), gitlab::helper_os(pod), Vec::from_iter(spec.claims()));
    sample::is_small(spec)
        .then(|| hasher.hash_one((placement, needs, spec.account(), pod.metadata.map(|it| &it.labels))))
}
