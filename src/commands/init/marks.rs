//! The taints and the label that mark one job's nodes.

use std::collections::BTreeSet;

use crate::engine::decide::Node;
use crate::engine::decide::scheduling::NODE_GROUP_LABELS;
use crate::engine::pod::Spec;
use crate::engine::policy::{Label, Taint};

/// Words in the taints that many workloads tolerate. Reserving one would reject them all.
const SHARED_WORDS: [&str; 11] = [
    "kubernetes.io/",
    "windows",
    "arm64",
    "spot",
    "preemptible",
    "gpu",
    "criticaladdons",
    "karpenter.sh/",
    "cilium",
    "deletion",
    "tobedeleted",
];
const CI_WORDS: [&str; 7] = ["ci", "cicd", "gitlab", "runner", "runners", "build", "builds"];

#[derive(Clone, Default, PartialEq)]
pub struct PoolNodes {
    pub taints: BTreeSet<Taint>,
    pub label: Option<Label>,
}

impl PoolNodes {
    /// `nodes` is `None` without a cluster.
    pub fn of(job: &Spec<'_>, nodes: Option<&[&Node]>, notes: &mut Vec<String>) -> Self {
        let taints = tolerated(job, nodes, notes);
        Self::with_label(taints, job, nodes.unwrap_or_default(), notes)
    }

    /// CI nodes that the job does not tolerate: the only ones that they select, or else those that no
    /// runner tolerates.
    pub fn missed(job: &Spec<'_>, all: &[&Spec<'_>], nodes: &[&Node], notes: &mut Vec<String>) -> Self {
        let is_claimed = |taint: &Taint| all.iter().any(|job| job.tolerates_by_key(taint));
        let selected = nodes.iter().filter(|node| job.required_labels().all(|label| node.has(&label)));
        let selected: Vec<&&Node> = selected.filter(|_| job.required_labels().any(|it| is_particular(&it))).collect();
        let bars_the_way = |taint: &&Taint| {
            (sounds_like_ci(taint) || (is_claimed(taint) && !is_shared(taint)))
                && !job.tolerates_by_key(taint)
                && selected.iter().all(|node| node.taints.contains(taint))
        };
        let mut taints: BTreeSet<Taint> =
            selected.iter().take(1).flat_map(|node| &node.taints).filter(bars_the_way).cloned().collect();
        let mut why = "is on all the nodes that its jobs select";
        if taints.is_empty() {
            let on_nodes = nodes.iter().flat_map(|node| &node.taints);
            taints = on_nodes.filter(|taint| sounds_like_ci(taint) && !is_claimed(taint)).cloned().collect();
            why = "is meant for CI, by its name";
        }
        notes.extend(taints.iter().map(|taint| {
            format!("Assumed that {taint} {why}. Its jobs miss those nodes: set placement: prefer to send them there.")
        }));
        Self::with_label(taints, job, nodes, notes)
    }

    pub fn is_on(&self, node: &Node) -> bool {
        node.taints.iter().any(|taint| self.taints.contains(taint))
    }

    fn with_label(taints: BTreeSet<Taint>, job: &Spec<'_>, nodes: &[&Node], notes: &mut Vec<String>) -> Self {
        let mut marks = Self { taints, label: None };
        if marks.taints.is_empty() {
            return marks;
        }
        let (inside, outside): (Vec<&Node>, Vec<&Node>) = nodes.iter().partition(|node| marks.is_on(node));
        let selected: Vec<Label> = job.required_labels().filter(is_particular).collect();
        let twins: Vec<Label> = marks.taints.iter().map(|taint| Label::of(&taint.key, &taint.value)).collect();
        let is_only_inside = |label: &Label| !outside.iter().any(|node| node.has(label));
        marks.label = if let Some(first) = inside.first() {
            let groups = first
                .labels()
                .filter(|(key, _)| NODE_GROUP_LABELS.contains(key))
                .map(|(key, value)| Label::of(key, value));
            selected
                .into_iter()
                .chain(twins)
                .chain(groups)
                .find(|label| inside.iter().all(|node| node.has(label)) && is_only_inside(label))
        } else {
            let only = selected.first().filter(|_| selected.len() == 1);
            let guess =
                selected.iter().find(|label| twins.contains(label)).or(only).filter(|label| is_only_inside(label));
            notes.extend(guess.map(|label| {
                format!("Assumed that only its nodes have the label {label}, which its jobs select. Check that.")
            }));
            guess.cloned()
        };
        if marks.label.is_none() {
            notes.push(
                "No label marks exactly the tainted nodes. Add one, so that pods that tolerate everything can \
                be steered away."
                    .into(),
            );
        }
        marks
    }
}

/// The taints that a job's tolerations spell out. One with no effect is taken to be for NoSchedule.
fn spelled_taints(job: &Spec<'_>) -> Vec<Taint> {
    let with_a_value = job.tolerations.iter().filter(|each| each.operator != "Exists");
    let spelled = with_a_value.map(|each| {
        format!("{}={}:{}", &*each.key, &*each.value, if each.effect.is_empty() { "NoSchedule" } else { &each.effect })
    });
    spelled.filter_map(|text| Taint::parse(&text).ok()).filter(|taint| job.tolerates(taint)).collect()
}

fn tolerated(job: &Spec<'_>, nodes: Option<&[&Node]>, notes: &mut Vec<String>) -> BTreeSet<Taint> {
    let on_nodes: BTreeSet<&Taint> = nodes.unwrap_or_default().iter().flat_map(|node| &node.taints).collect();
    let mut taints: BTreeSet<Taint> =
        on_nodes.iter().copied().filter(|taint| job.tolerates_by_key(taint)).cloned().collect();
    for key in job.tolerations.iter().filter(|each| each.operator == "Exists").map(|each| &*each.key) {
        let is_unseen =
            !key.is_empty() && !key.starts_with("node.kubernetes.io/") && taints.iter().all(|it| it.key != key);
        notes.extend(is_unseen.then(|| {
            format!("Its jobs tolerate any value of {key}, so none is reserved. Add that taint under nodes.")
        }));
    }
    let spelled = spelled_taints(job);
    for taint in &spelled {
        if !taints.iter().any(|found| found.pair() == taint.pair()) {
            let why = if nodes.is_some() { "no node has it now" } else { "no cluster was read" };
            notes.extend((!is_shared(taint)).then(|| {
                format!("Assumed that {taint} marks its nodes: its jobs tolerate it, but {why}. Check that.")
            }));
            taints.insert(taint.clone());
        }
    }
    // A toleration of a bare key also covers other teams' values of that key.
    let is_spelled = |taint: &Taint| spelled.iter().any(|each| each.pair() == taint.pair());
    let is_one_of_several =
        |taint: &Taint| on_nodes.iter().any(|each| each.key == taint.key && each.value != taint.value);
    let may_be_anothers = |taint: &Taint| !is_spelled(taint) && is_one_of_several(taint) && !sounds_like_ci(taint);
    let (shared, own): (BTreeSet<Taint>, BTreeSet<Taint>) =
        taints.into_iter().partition(|taint| is_shared(taint) || may_be_anothers(taint));
    let by_key = own.iter().filter(|taint| !is_spelled(taint));
    notes.extend(by_key.map(|taint| {
        format!("Assumed that {taint} marks its nodes: its jobs tolerate any value of that key. Check that.")
    }));
    notes.extend(shared.iter().map(|taint| {
        format!("Assumed that other pods need {taint} too, so it is not reserved. Add it if only jobs do.")
    }));
    own
}

fn is_particular(label: &Label) -> bool {
    !label.key.contains("kubernetes.io/") || label.key.starts_with("node-role.")
}

fn is_shared(taint: &Taint) -> bool {
    let text = taint.to_string().to_lowercase();
    taint.key.starts_with("node.kubernetes.io/")
        || (SHARED_WORDS.iter().any(|word| text.contains(word)) && !sounds_like_ci(taint))
}

fn sounds_like_ci(taint: &Taint) -> bool {
    let text = format!("{}={}", taint.key, taint.value).to_lowercase();
    !taint.key.starts_with("node.kubernetes.io/")
        && text.split(|each: char| !each.is_ascii_alphanumeric()).any(|word| CI_WORDS.contains(&word))
}
