//! The OS and the architecture that a job gets. Neither may take away its last node.

use super::constraints::{MAX_PATCHED_TERMS, alternatives, excludes};
use super::reach::Reach;
use super::snapshot::Platform;
use crate::engine::pod::gitlab::hosts_of;
use crate::engine::policy::{ARCH_LABEL, ARCH_LABELS, Label, OS_LABEL, OS_LABELS};
use crate::engine::rules::{Edit, Subject, mentions};

/// What a job needs of a node.
#[derive(Clone, Copy)]
pub struct Needs<'r> {
    pub os: Option<&'r str>,
    pub helper_arch: Option<&'static str>,
    /// The job has no placement of its own, so the policy decides alone.
    pub is_ours_to_place: bool,
}

pub enum Choice {
    Add(Edit),
    /// The job's nodes are all of another architecture.
    Withhold(Edit),
    Nothing,
}

pub fn os(reach: Reach<'_, '_>, needs: Needs<'_>) -> Option<Edit> {
    let os = needs.os.filter(|_| reach.subject.pod.spec.node_name.is_empty())?;
    let is_needed = reach.includes(|each| !each.os.is_empty() && each.os != os) && !says_any(reach.subject, OS_LABELS);
    // Linux nodes may be scaled to zero beside Windows ones. The reverse would change a Linux-only cluster.
    let is_safe = || (needs.is_ours_to_place && os == "linux") || reach.includes(|each| each.os == os);
    (is_needed && is_safe()).then(|| Edit::Select(Label::of(OS_LABEL, os)))
}

/// `own` is the pod without the selectors that the policy adds.
pub fn arch(reach: Reach<'_, '_>, own: &Subject<'_>, needs: Needs<'_>, wanted: &'static str) -> Choice {
    let (subject, arch) = (reach.subject, needs.helper_arch.unwrap_or(wanted));
    let hosts = if needs.helper_arch.is_some() { hosts_of(&arch) } else { std::slice::from_ref(&arch) };
    let is_bound = !subject.pod.spec.node_name.is_empty();
    let edit = match hosts {
        _ if says_any(subject, ARCH_LABELS) => return Choice::Nothing,
        [only] => Edit::Select(Label::of(ARCH_LABEL, only)),
        _ if is_bound || alternatives(subject).count() > MAX_PATCHED_TERMS => return Choice::Nothing,
        several => Edit::Require(ARCH_LABEL, several.to_vec()),
    };
    let fits = |each: &Platform| hosts.contains(&&*each.arch);
    if needs.is_ours_to_place || is_bound || reach.includes(fits) {
        Choice::Add(edit)
    } else if reach.includes(|_| true) || reach.engine.budget.has_run_out() {
        Choice::Withhold(edit)
    } else if needs.helper_arch.is_some() || (Reach { subject: own, ..reach }).includes(fits) {
        Choice::Add(edit)
    } else {
        // Its group may be scaled to zero, and of any architecture.
        Choice::Add(Edit::Prefer(Label::of(ARCH_LABEL, arch)))
    }
}

pub fn warning(subject: &Subject<'_>, needs: Needs<'_>, wanted: &str) -> Option<String> {
    let is_excluded = |arch: &str| ARCH_LABELS.into_iter().any(|key| excludes(subject, &Label::of(key, arch)));
    let Some(helper) = needs.helper_arch else {
        return is_excluded(wanted)
            .then(|| format!("the pod does not get the policy's architecture {wanted}: it selects another"));
    };
    if hosts_of(&helper).iter().all(|arch| is_excluded(arch)) {
        return Some(format!(
            "the pod's placement rules out {helper}, which its helper image is built for; expect \"exec format error\""
        ));
    }
    (!hosts_of(&helper).contains(&wanted) || is_excluded(wanted)).then(|| {
        format!(
            "the pod does not get the policy's architecture {wanted}: its helper image is built for {helper}; \
             the runner's helper_image decides that"
        )
    })
}

fn says_any(subject: &Subject<'_>, keys: [&'static str; 2]) -> bool {
    keys.into_iter().any(|key| mentions(key).holds(subject))
}
