//! What a job or pause pod is given. What the pod already says wins.

use std::fmt::Write;

use super::constraints::Constraints;
use super::facts::Gate;
use super::identity::Role;
use super::{Action, Decision, Edit, Reason, account};
use crate::pod::{POOL_LABEL, Pod, gitlab};
use crate::policy::{ARCH_LABEL, BETA_ARCH_LABEL, Label, Placement, Pool};

struct Injection<'p: 'r, 'r> {
    gate: &'p Gate,
    pod: Pod<'r>,
    constraints: Constraints<'r>,
    decision: Decision<'p>,
}

/// `None` if the pod already has everything.
pub fn decide<'p>(gate: &'p Gate, pool: &'p Pool, role: Role, namespace: &str, pod: Pod<'_>) -> Option<Decision<'p>> {
    let reason = if role == Role::Pause { Reason::Pause } else { Reason::Job };
    let decision = Decision::new(pool, Action::Inject, reason, String::new());
    let mut injection = Injection { gate, pod, constraints: Constraints::of(pod.spec), decision };

    if pod.label(POOL_LABEL) != Some(&pool.name) {
        injection.decision.edits.push(Edit::PoolLabel(&pool.name));
    }
    for taint in pool.taints.iter().chain(&pool.jobs.tolerations) {
        if !pod.spec.tolerates(taint) && !injection.decision.edits.contains(&Edit::Tolerate(taint)) {
            injection.decision.edits.push(Edit::Tolerate(taint));
        }
    }
    for label in pool.selectors() {
        injection.select(&label.key, &label.value);
    }
    if let Some(arch) = pool.jobs.arch {
        injection.select_arch(arch, gitlab::helper_arch(pod).filter(|_| role == Role::Job { gitlab: true }));
    }
    if let (Some(label), Placement::Prefer) = (&pool.label, pool.placement) {
        injection.prefer(label);
    }
    let mut decision = injection.decision;
    if role != Role::Pause {
        account::inject(gate, namespace, pod, &mut decision);
    }
    summarise(decision)
}

impl<'p: 'r, 'r> Injection<'p, 'r> {
    fn select(&mut self, key: &'p str, value: &'p str) {
        if self.constraints.selects(key, value) {
            return;
        }
        if self.conflicts_with(key, value) {
            self.skip(format!("node selector {key}={value} was not added: the pod's own placement rules it out"));
        } else {
            self.constraints.select(key, value);
            self.decision.edits.push(Edit::Select(key, value));
        }
    }

    fn select_arch(&mut self, wanted: &'static str, helper: Option<&'static str>) {
        let keys = [ARCH_LABEL, BETA_ARCH_LABEL];
        let arch = helper.unwrap_or(wanted);
        if !keys.iter().any(|key| self.constraints.mentions(key)) {
            self.select(ARCH_LABEL, arch);
        }
        let is_excluded = |arch: &str| keys.iter().any(|key| self.constraints.excludes(key, arch));
        if helper.is_some_and(is_excluded) {
            self.skip(format!("the pod's placement rules out {arch}, which its helper image is built for; expect \"exec format error\""));
        } else if is_excluded(wanted) {
            let cause = if helper.is_some() {
                format!("its helper image is built for {arch}")
            } else {
                "it selects another".to_owned()
            };
            self.skip(format!("the pod does not get the policy's architecture {wanted}: {cause}"));
        }
    }

    fn prefer(&mut self, label: &'p Label) {
        let preferred = self.pod.spec.node_affinity().map_or(&[][..], |affinity| &affinity.preferred);
        let mut expressions = preferred.iter().flat_map(|each| each.preference.match_expressions.iter());
        if self.constraints.selects(&label.key, &label.value)
            || expressions.any(|each| each.is_only(&label.key, "In", &label.value))
        {
            return;
        }
        if self.conflicts_with(&label.key, &label.value) {
            self.skip(format!("preferred affinity for {label} was not added: the pod's own placement rules it out"));
        } else {
            self.decision.edits.push(Edit::Prefer(label));
        }
    }

    fn conflicts_with(&self, key: &str, value: &str) -> bool {
        // The kubelet refuses a pod that names its node and then selects another.
        let node_name = &self.pod.spec.node_name;
        let fits_node = || self.gate.nodes.named(node_name).is_some_and(|node| node.label(key) == Some(value));
        (!node_name.is_empty() && !fits_node()) || self.constraints.conflicts_with(key, value, &self.gate.nodes)
    }

    fn skip(&mut self, why: String) {
        self.decision.skipped.push((Reason::Conflict, why));
    }
}

fn summarise(mut decision: Decision<'_>) -> Option<Decision<'_>> {
    if decision.edits.is_empty() {
        let (reason, _) = *decision.skipped.first()?;
        return Some(Decision { action: Action::Skip, reason, message: "nothing to add".to_owned(), ..decision });
    }
    decision.message.reserve(256);
    for (index, edit) in decision.edits.iter().enumerate() {
        let separator = if index == 0 { "" } else { ", " };
        // Writing to a String cannot fail.
        let _ = write!(decision.message, "{separator}{edit}");
    }
    Some(decision)
}
