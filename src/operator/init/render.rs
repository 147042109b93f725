//! Writes drafts as a commented policy. Every value is a JSON string, so that it stays a string in YAML.

use serde_json::json;

use super::draft::Draft;
use crate::text::OneLine;

const HEAD: &str = "\
# Drafted by `runner-gate init`. Audit mode changes and rejects nothing, and reports what it would do.
# Check each guess below, preview with `runner-gate scan --policy FILE`, then move to warn and enforce.
version: 1
mode: audit
pools:
";

pub fn policy(drafts: &[Draft<'_>]) -> String {
    let lines = drafts.iter().flat_map(pool);
    lines.fold(HEAD.to_owned(), |text, line| format!("{text}  {line}\n"))
}

fn pool(draft: &Draft<'_>) -> Vec<String> {
    let manager = draft.manager;
    let mut lines: Vec<String> = draft.notes.iter().map(|note| format!("# {}", OneLine(note))).collect();
    lines.push(format!("- name: {}", json!(draft.name)));
    lines.push("  runners:".to_owned());
    lines.push(format!("    - namespace: {}", json!(manager.namespace)));
    lines.push(format!("      serviceAccount: {}", json!(manager.account)));
    if manager.job_namespaces() != [&manager.namespace] {
        lines.push(format!("      jobNamespaces: {}", json!(manager.job_namespaces())));
    }
    if !draft.taints.is_empty() {
        lines.push("  nodes:".to_owned());
        lines.push(format!(
            "    taints: {}",
            draft.taints.iter().map(ToString::to_string).collect::<serde_json::Value>()
        ));
    }
    if let Some(label) = &draft.label {
        lines.push(format!("    label: {}", json!(label.to_string())));
        lines.push(format!("    placement: {}", draft.placement));
    }
    lines.push(if draft.arch.is_some() || draft.account.is_some() { "  jobs:" } else { "  # jobs:" }.to_owned());
    lines.extend(draft.arch.iter().map(|arch| format!("    arch: {arch}")));
    lines.push(match draft.account {
        Some(account) => format!("    serviceAccount: {}", json!(account)),
        None => "    # serviceAccount: ci-job   # replaces default; create it first, with the rights that jobs need"
            .to_owned(),
    });
    lines
}
