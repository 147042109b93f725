//! Diagnoses a job that has a node, from its pod's status.

use super::cause::Source;
use super::diagnosis::{Diagnosis, diagnose};
use super::lines::Line;
use crate::engine::decide::Nodes;
use crate::engine::pod::gitlab;
use crate::engine::pod::stored::StoredPod;
use crate::engine::policy::ARCH_LABEL;
use crate::engine::text::OneLine;

/// `None` if its status shows nothing wrong, or no known cause.
pub fn of_status(stored: &StoredPod<'_>, nodes: &Nodes) -> Option<Diagnosis> {
    let status = &stored.status;
    let disruptions = status.conditions.iter().filter(|each| each.kind == "DisruptionTarget" && each.status == "True");
    let mut texts: Vec<String> = disruptions.map(|each| format!("{}: {}", &*each.reason, &*each.message)).collect();
    texts.extend((!status.reason.is_empty()).then(|| format!("{}: {}", &*status.reason, &*status.message)));
    for container in status.containers() {
        let states = container.state.waiting.iter().chain(&container.state.terminated);
        let faults = states.filter(|state| state.is_failure());
        texts.extend(faults.map(|it| format!("container {}: {}: {}", &*container.name, &*it.reason, &*it.message)));
    }
    let lines: Vec<Line> = texts.iter().map(|text| Line::unnumbered(text)).collect();
    diagnose(Source::Start, &lines).or_else(|| diagnose(Source::Run, &lines)).or_else(|| wrong_helper(stored, nodes))
}

/// containerd puts "exec format error" only in the container's log, but the mismatch itself is plain to see.
fn wrong_helper(stored: &StoredPod<'_>, nodes: &Nodes) -> Option<Diagnosis> {
    let helper = gitlab::helper_arch(stored.pod())?;
    let host = nodes.named(&stored.spec.node_name)?.label(ARCH_LABEL)?;
    let is_stuck = stored.has_failed() || stored.status.phase == "Pending";
    if !is_stuck || gitlab::hosts_of(&helper).contains(&host) {
        return None;
    }
    let mut found = Diagnosis::of("wrong_architecture");
    found.details.push(format!("its helper image is for {helper}, and its node is {}", OneLine(host)));
    // An emulator may yet run it.
    Some(found.likely_if(!stored.has_failed()))
}
