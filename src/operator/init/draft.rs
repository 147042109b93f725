//! Works out one pool for each manager, noting whatever it had to guess.

use std::collections::BTreeSet;

use crate::decide::{Node, Nodes};
use crate::policy::{ARCH_LABEL, ARCH_LABELS, Label, Taint};
use crate::runner::{Executor, Manager};

/// Words in the taints that many workloads tolerate. Reserving one would reject them all.
const SHARED_WORDS: [&str; 9] = [
    "kubernetes.io/",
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
/// Labels that name a group of nodes, and that its future nodes will have too.
const NODE_GROUP_LABELS: [&str; 5] = [
    "eks.amazonaws.com/nodegroup",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "karpenter.sh/nodepool",
    "kops.k8s.io/instancegroup",
];

pub struct Draft<'m> {
    pub name: String,
    pub manager: &'m Manager,
    pub taints: BTreeSet<Taint>,
    pub label: Option<Label>,
    pub placement: &'static str,
    pub arch: Option<String>,
    pub account: Option<&'m str>,
    pub notes: Vec<String>,
}

/// The webhook knows a manager only by its account. In separate pools, the first would inject the jobs of both.
pub fn merge_lookalikes(managers: Vec<Manager>) -> Vec<Manager> {
    let mut merged: Vec<Manager> = Vec::new();
    for manager in managers {
        match merged.iter_mut().find(|other| other.namespace == manager.namespace && other.account == manager.account) {
            Some(first) => {
                first.executors.extend(manager.executors);
                first.guesses.push("another manager runs as the same account, so the two share this pool".to_owned());
            }
            None => merged.push(manager),
        }
    }
    merged
}

/// `nodes` is `None` without a cluster.
pub fn pools<'m>(managers: &'m [Manager], nodes: Option<&Nodes>) -> Vec<Draft<'m>> {
    let nodes: Option<Vec<&Node>> = nodes.map(|nodes| nodes.iter().map(AsRef::as_ref).collect());
    let mut names = BTreeSet::new();
    let drafts = managers.iter().map(|manager| {
        let stem = if managers.len() == 1 {
            "ci"
        } else {
            manager.name[..manager.name.len().min(56)].trim_end_matches(['-', '.'])
        };
        let candidates = [stem.to_owned()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
        let name = candidates.into_iter().find(|name| names.insert(name.clone())).unwrap_or_default();
        let notes = manager.guesses.iter().map(|guess| format!("Guessed: {guess}.")).collect();
        let mut draft = Draft {
            name,
            manager,
            taints: BTreeSet::new(),
            label: None,
            placement: "prefer",
            arch: None,
            account: None,
            notes,
        };
        draft.note_namespaces();
        draft.choose_taints(nodes.as_deref(), managers);
        draft.choose_label(nodes.as_deref().unwrap_or_default());
        draft.choose_arch(nodes.as_deref());
        draft.choose_account();
        draft
    });
    drafts.collect()
}

impl<'m> Draft<'m> {
    fn executors(&self) -> std::slice::Iter<'m, Executor> {
        self.manager.executors.iter()
    }

    fn is_pool_node(&self, node: &Node) -> bool {
        node.taints.iter().any(|taint| self.taints.contains(taint))
    }

    fn note_namespaces(&mut self) {
        if !self.executors().all(Executor::names_its_namespace) {
            self.notes
                .push("Guessed: its jobs run in the manager's namespace, as the official chart has it.".to_owned());
        }
        if self.executors().any(|executor| !executor.namespace_overwrite_allowed.is_empty()) {
            self.notes
                .push("Its jobs may choose their namespace: add those that they use to jobNamespaces.".to_owned());
        }
    }

    fn choose_taints(&mut self, nodes: Option<&[&Node]>, managers: &[Manager]) {
        let on_nodes: BTreeSet<&Taint> = nodes.unwrap_or_default().iter().flat_map(|node| &node.taints).collect();
        let is_tolerated_by =
            |manager: &Manager, taint: &Taint| manager.executors.iter().any(|executor| executor.tolerates(taint));
        let mut taints: BTreeSet<Taint> =
            on_nodes.iter().copied().filter(|taint| is_tolerated_by(self.manager, taint)).cloned().collect();
        for spelled in self.executors().flat_map(Executor::spelled_taints) {
            if !taints.iter().any(|taint| taint.key == spelled.key) {
                if !is_shared(&spelled) {
                    let why = if nodes.is_some() { "no node has it now" } else { "no cluster was read" };
                    self.notes.push(format!("Guessed: {spelled} marks its nodes; its jobs tolerate it, but {why}."));
                }
                taints.insert(spelled);
            }
        }
        // A toleration of a bare key also covers other teams' values of that key.
        let spelled: Vec<Taint> = self.executors().flat_map(Executor::spelled_taints).collect();
        let is_spelled = |taint: &Taint| spelled.iter().any(|each| each.key == taint.key && each.value == taint.value);
        let is_one_of_several =
            |taint: &Taint| on_nodes.iter().any(|each| each.key == taint.key && each.value != taint.value);
        let may_be_anothers = |taint: &Taint| !is_spelled(taint) && is_one_of_several(taint) && !sounds_like_ci(taint);
        let shared: BTreeSet<Taint>;
        (shared, self.taints) = taints.into_iter().partition(|taint| is_shared(taint) || may_be_anothers(taint));
        let by_key = self.taints.iter().filter(|taint| !is_spelled(taint));
        self.notes.extend(
            by_key.map(|taint| format!("Guessed: {taint} marks its nodes; its jobs tolerate any value of that key.")),
        );
        self.notes.extend(
            shared.iter().map(|taint| {
                format!("Guessed: its jobs tolerate {taint}, but so may other pods, so it is not reserved.")
            }),
        );
        if self.taints.is_empty() {
            let is_unclaimed = |taint: &Taint| !managers.iter().any(|manager| is_tolerated_by(manager, taint));
            self.taints =
                on_nodes.into_iter().filter(|taint| sounds_like_ci(taint) && is_unclaimed(taint)).cloned().collect();
            self.notes.extend(self.taints.iter().map(|taint| {
                format!("Guessed: {taint} is meant for CI, by its name. Its jobs do not tolerate it yet.")
            }));
        }
    }

    fn choose_label(&mut self, nodes: &[&Node]) {
        if self.taints.is_empty() {
            return self.notes.push("No taint is dedicated to it, so no node is reserved.".to_owned());
        }
        let (inside, outside): (Vec<&Node>, Vec<&Node>) = nodes.iter().partition(|node| self.is_pool_node(node));
        let selected: Vec<Label> = self
            .executors()
            .flat_map(Executor::selectors)
            .filter(|label| !label.key.contains("kubernetes.io/") || label.key.starts_with("node-role."))
            .collect();
        let twins: Vec<Label> =
            self.taints.iter().map(|taint| Label { key: taint.key.clone(), value: taint.value.clone() }).collect();
        self.label = if let Some(first) = inside.first() {
            let groups = first
                .labels()
                .filter(|(key, _)| NODE_GROUP_LABELS.contains(key))
                .filter_map(|(key, value)| Label::new(key, value).ok());
            let marks_exactly = |label: &Label| {
                inside.iter().all(|node| node.has(label)) && !outside.iter().any(|node| node.has(label))
            };
            selected.into_iter().chain(twins).chain(groups).find(marks_exactly)
        } else {
            let only = selected.first().filter(|_| selected.len() == 1);
            let guess = selected
                .iter()
                .find(|label| twins.contains(label))
                .or(only)
                .filter(|label| !outside.iter().any(|node| node.has(label)));
            self.notes.extend(
                guess.map(|label| format!("Guessed: only its nodes have the label {label}, which its jobs select.")),
            );
            guess.cloned()
        };
        let Some(label) = &self.label else {
            return self.notes.push("No label marks exactly the tainted nodes. Add one, so that pods that tolerate everything can be steered away.".to_owned());
        };
        if self.executors().all(|executor| executor.selectors().any(|each| each == *label)) {
            self.placement = "require";
        } else if self.executors().len() > 1 {
            self.placement = "allow";
            self.notes
                .push("It has several [[runners]] whose pods look alike, so none is drawn to the nodes.".to_owned());
        }
    }

    fn choose_arch(&mut self, nodes: Option<&[&Node]>) {
        let is_arch = |label: &Label| ARCH_LABELS.contains(&label.key.as_str());
        let selected: BTreeSet<Option<String>> =
            self.executors().map(|executor| Some(executor.selectors().find(is_arch)?.value)).collect();
        let all = nodes.unwrap_or_default();
        let has_own_nodes = all.iter().any(|node| self.is_pool_node(node));
        let usable = all.iter().filter(|node| !has_own_nodes || self.is_pool_node(node));
        let usable =
            usable.filter(|node| self.executors().any(|executor| executor.selectors().all(|label| node.has(&label))));
        let present: BTreeSet<String> = usable.filter_map(|node| node.label(ARCH_LABEL)).map(str::to_owned).collect();
        let arch = match selected.first() {
            _ if selected.len() > 1 => {
                self.notes.push("Its [[runners]] differ in architecture, so none is set.".to_owned());
                None
            }
            Some(Some(arch)) => Some(arch.clone()),
            _ if present.len() == 1 => present.into_iter().next(),
            _ => {
                self.notes.push("Guessed: its jobs need amd64, as the default helper image does.".to_owned());
                Some("amd64".to_owned())
            }
        };
        self.arch = arch.filter(|arch| crate::policy::ARCHITECTURES.contains(&arch.as_str()));
    }

    /// Never a new account: jobs may rely on rights that were given to `default`.
    fn choose_account(&mut self) {
        let accounts: BTreeSet<Option<&str>> = self.executors().map(Executor::account).collect();
        self.account = accounts.first().copied().flatten().filter(|_| accounts.len() == 1);
        if self.account == Some(&self.manager.account) {
            self.notes
                .push("Its jobs run as the manager's own account, and so can read the runner's token.".to_owned());
        }
    }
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
