//! What an edit changes: the engine's answers under a draft, beside those under the policy that is running.

use std::collections::BTreeMap;

use super::evidence::Case;
use super::findings::{Change, ChangeKind, Impact, Seen};
use super::simulation::Prediction;

/// Like cases are added up.
#[derive(Default)]
pub struct Difference(BTreeMap<(ChangeKind, [String; 4]), Seen>);

impl Difference {
    pub fn add(&mut self, case: &Case, before: &Prediction, after: &Prediction) {
        for (kind, message) in changes(before, after) {
            let names = [case.namespace.clone(), case.workload.clone(), case.requester.clone(), message];
            self.0.entry((kind, names)).or_default().0.add(case.seen);
        }
    }

    pub fn close(self) -> Vec<Change> {
        let change = |((change, names), seen): ((ChangeKind, [String; 4]), Seen)| {
            let [namespace, workload, requester, message] = names;
            Change { change, namespace, workload, requester, seen, message }
        };
        self.0.into_iter().map(change).collect()
    }
}

fn changes(before: &Prediction, after: &Prediction) -> Vec<(ChangeKind, String)> {
    match (before.message_of(Impact::Rejected), after.message_of(Impact::Rejected)) {
        (Some(_), Some(_)) => return Vec::new(),
        (None, Some(message)) => return vec![(ChangeKind::Rejected, message.into())],
        (Some(_), None) => return vec![(ChangeKind::Admitted, "it is no longer rejected".into())],
        (None, None) => {}
    }
    let newly = |fate: Impact| after.message_of(fate).filter(|_| before.message_of(fate).is_none());
    let placement = || match after.placement.as_str() {
        "" => format!("it no longer gets {}", before.placement),
        new if before.placement.is_empty() => format!("it gets {new}"),
        new => format!("it gets {new}, in place of {}", before.placement),
    };
    let mut changes = Vec::new();
    if let Some(message) = newly(Impact::Stranded) {
        changes.push((ChangeKind::Stranded, message.into()));
    } else if let Some(message) = newly(Impact::Steered) {
        changes.push((ChangeKind::Steered, message.into()));
    } else if after.is_confined && !before.is_confined {
        changes.push((ChangeKind::Confined, placement()));
    } else if after.placement != before.placement {
        changes.push((ChangeKind::Moved, placement()));
    }
    let [old, new] = [before, after].map(|prediction| prediction.account().unwrap_or("default"));
    if old != new {
        changes.push((ChangeKind::Account, format!("it runs as {new}, and loses the rights of {old}")));
    }
    changes
}
