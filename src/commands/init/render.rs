//! Writes drafts as a commented policy. Every value is a JSON string, so that it stays a string in YAML.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::draft::{Draft, Settings};
use crate::engine::text::OneLine;

const HEAD: &str = "\
# Drafted by `runner-gate init`. Audit mode changes and rejects nothing, and reports what it would do.
# Check each comment below, preview with `runner-gate scan --policy FILE`, then move to warn and enforce.
version: 1
mode: audit
pools:
";

/// What the cluster's other workloads need.
#[derive(Default)]
pub struct AddOns {
    pub exceptions: Vec<Value>,
    /// `None` where the DaemonSets were not read.
    pub daemon_set_namespaces: Option<BTreeSet<String>>,
}

pub fn policy(drafts: &[Draft<'_>], add_ons: &AddOns) -> String {
    let exceptions = &add_ons.exceptions;
    let mut text = HEAD.to_owned();
    text.extend(drafts.iter().flat_map(pool).map(|line| format!("  {line}\n")));
    if let Some(namespaces) = &add_ons.daemon_set_namespaces {
        text += "# DaemonSets in these namespaces run on the pools' nodes now. Add a namespace before you deploy one there.\n";
        text += &format!("exempt:\n  daemonSetNamespaces: {}\n", json!(namespaces));
    }
    if !exceptions.is_empty() {
        text += "# Assumed that these pods must run on a given node. Remove any that need not.\nexceptions:\n";
    }
    text.extend(exceptions.iter().map(|entry| format!("  - {entry}\n")));
    text
}

fn pool(draft: &Draft<'_>) -> Vec<String> {
    let Settings { marks, placement, arch, account, .. } = &draft.settings;
    let mut lines: Vec<String> = draft.notes.iter().map(|note| format!("# {}", OneLine(note))).collect();
    lines.push(format!("- name: {}", json!(draft.name)));
    lines.push("  runners:".to_owned());
    for runner in &draft.runners {
        lines.push(format!("    - namespace: {}", json!(runner.namespace)));
        lines.push(format!("      serviceAccount: {}", json!(runner.account)));
        if !runner.job_namespaces.iter().eq([&runner.namespace]) {
            lines.push(format!("      jobNamespaces: {}", json!(runner.job_namespaces)));
        }
    }
    if !marks.taints.is_empty() {
        lines.push("  nodes:".to_owned());
        lines.push(format!("    taints: {}", marks.taints.iter().map(ToString::to_string).collect::<Value>()));
        lines.extend(marks.label.iter().map(|label| format!("    label: {}", json!(label.to_string()))));
        lines.extend((marks.label.is_some() || *placement == "manual").then(|| format!("    placement: {placement}")));
    }
    lines.push(if arch.is_some() || account.is_some() { "  jobs:" } else { "  # jobs:" }.to_owned());
    lines.extend(arch.iter().map(|arch| format!("    arch: {arch}")));
    lines.push(match account {
        Some(account) => format!("    serviceAccount: {}", json!(account)),
        None => "    # serviceAccount: ci-job   # replaces default; create it first, with the rights that jobs need"
            .to_owned(),
    });
    lines
}
