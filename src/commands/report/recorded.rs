//! The requests that the ledger stands for.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::evidence::Case;
use crate::engine::pod::gitlab;
use crate::engine::policy::Policy;
use crate::engine::text::json::text;
use crate::server::ledger::{JOBS, Line, Sample, Tally};

/// Each project that one of the `policies` names gets a case of its own. No policy can tell the others apart.
pub fn cases(lines: &[Line], from: u64, policies: [&Policy; 2]) -> Vec<Case> {
    let pools = policies.iter().flat_map(|policy| &policy.pools);
    let named: BTreeSet<&str> = pools.flat_map(|pool| &pool.jobs.projects).map(|project| &*project.id).collect();
    let mut by_request = BTreeMap::<_, Vec<&Line>>::new();
    for line in lines.iter().filter(|line| line.seen.last >= from) {
        let labels = line.sample.as_ref().map(|sample| sample.pod()["metadata"]["labels"].to_string());
        by_request.entry((line.request(), labels)).or_default().push(line);
    }
    let mut cases = Vec::new();
    for lines in by_request.into_values() {
        let mut by_project = BTreeMap::<Option<String>, Vec<(String, Tally)>>::new();
        for (id, seen) in projects(&lines).into_iter().filter(|(_, seen)| seen.last >= from) {
            let is_apart = id.is_empty() || named.contains(id.as_str());
            by_project.entry(is_apart.then(|| id.clone())).or_default().push((id, seen));
        }
        cases.extend(by_project.into_values().map(|projects| case(&lines, projects)));
    }
    cases
}

/// A request has a line in each pool that it concerns, and is counted once.
fn projects(lines: &[&Line]) -> BTreeMap<String, Tally> {
    let mut projects = BTreeMap::<String, Tally>::new();
    for (id, seen) in lines.iter().flat_map(|line| line.by_project()) {
        let known = projects.entry(id).or_insert(seen);
        *known = Tally {
            count: known.count.max(seen.count),
            first: known.first.min(seen.first),
            last: known.last.max(seen.last),
        };
    }
    projects
}

fn case(lines: &[&Line], projects: Vec<(String, Tally)>) -> Case {
    let line = lines[0];
    let mut seen = Tally::default();
    projects.iter().for_each(|(_, tally)| seen.add(*tally));
    let mut pod = line.sample.as_ref().map(Sample::pod);
    let is_gitlabs = pod.as_ref().is_some_and(|pod| gitlab::project_in(text(&pod["metadata"]["name"])).is_some());
    let project = &projects[0].0;
    if let Some(pod) = pod.as_mut().filter(|_| line.is_of_jobs() && (is_gitlabs || !project.is_empty())) {
        let id = if project.is_empty() { "0" } else { project };
        pod["metadata"]["name"] = json!(format!("runner-any-project-{id}-concurrent-0"));
    }
    let names = lines.iter().flat_map(|line| line.also.iter().chain([&line.workload]));
    Case {
        namespace: line.namespace.clone(),
        requester: line.requester.clone(),
        groups: line.sample.iter().flat_map(|sample| sample.groups.clone()).collect(),
        workload: if line.is_of_jobs() { JOBS.into() } else { line.workload.clone() },
        alike: names.filter(|name| !line.is_of_jobs() && **name != line.workload).cloned().collect(),
        is_job: line.is_of_jobs(),
        is_project_forgotten: is_gitlabs && project.is_empty(),
        operation: line.operation.clone(),
        objecting: lines.iter().filter(|line| line.action != "inject").map(|line| line.pool.clone()).collect(),
        was_rejected: lines.iter().any(|line| line.action == "reject"),
        was_only_tolerant: lines.iter().all(|line| line.action == "steer" || line.action == "warn"),
        seen,
        projects,
        pod,
        ..Case::default()
    }
}
