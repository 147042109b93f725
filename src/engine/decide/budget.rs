//! What one review may cost. A pod could otherwise buy a timeout, and with it admission.

use std::cell::Cell;

use crate::engine::pod::Pod;

pub(super) const MAX_STEPS: usize = 250_000;

/// Steps that are left. One takes about a tenth of a microsecond.
#[derive(Debug)]
pub struct StepBudget {
    left: Cell<usize>,
    has_run_out: Cell<bool>,
}

impl StepBudget {
    /// What may be spent on the thread that answers ordinary reviews.
    pub fn quick() -> Self {
        Self { left: Cell::new(10_000), has_run_out: Cell::new(false) }
    }

    pub fn full() -> Self {
        Self { left: Cell::new(MAX_STEPS), has_run_out: Cell::new(false) }
    }

    /// Whether some question got a cautious answer for lack of steps.
    pub fn has_run_out(&self) -> bool {
        self.has_run_out.get()
    }

    pub(super) fn affords(&self, steps: usize) -> bool {
        let left = self.left.get().checked_sub(steps);
        left.map_or_else(|| self.has_run_out.set(true), |left| self.left.set(left));
        left.is_some()
    }

    /// Pays for holding each part of the pod against each of the policy's taints and labels.
    pub(super) fn affords_reading(&self, pod: Pod<'_>, marks: usize) -> bool {
        let terms = pod.spec.required_terms().unwrap_or_default();
        let requirements = terms.iter().flat_map(|term| term.match_expressions.iter().chain(&*term.match_fields));
        let affinity: usize = requirements.map(|each| 1 + each.values.len() / 8).sum();
        // Each term repeats the selector.
        let selector = pod.spec.node_selector.iter().len().saturating_mul(terms.len() + 1);
        let labels = pod.metadata.map_or(0, |metadata| metadata.labels.iter().len() / 8);
        self.affords(
            selector.saturating_add(pod.spec.tolerations.len() + terms.len() + affinity + labels).saturating_mul(marks),
        )
    }
}
