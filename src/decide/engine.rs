//! One method for each kind of request.

use super::budget::StepBudget;
use super::decision::Decision;
use super::reservation::Reservation;
use super::snapshot::Snapshot;
use super::{confine, guard, inject, rejection};
use crate::pod::{Pod, Text};
use crate::rules::{Action, Edit, Reason, Requester, Subject, users};

type Guard<'p> = for<'s, 'r> fn(Reservation<'p, 's, 'r>) -> Option<Decision<'p>>;

/// Judges one request, within a budget.
pub struct Engine<'p> {
    pub snapshot: &'p Snapshot,
    pub budget: StepBudget,
}

impl<'p> Engine<'p> {
    pub fn new(snapshot: &'p Snapshot) -> Self {
        Self { snapshot, budget: StepBudget::full() }
    }

    /// A pod is being created, and may still be changed.
    pub fn mutate(&self, requester: Requester<'_>, pod: Pod<'_>) -> Vec<Decision<'p>> {
        let mut subject = Subject::new(requester, pod);
        let confinement = confine::creation(self.snapshot, &subject);
        let confined = confinement.as_ref().filter(|each| each.action == Action::Confine && each.is_applied());
        let injector = self.snapshot.rules.injector(&subject);
        let injection = injector.and_then(|pool| inject::decide(self, pool, &subject, confined));
        // The guard must see the pod as validation will: with the selectors that it gains.
        for decision in confinement.iter().chain(&injection).filter(|decision| decision.is_applied()) {
            decision.edits.iter().filter_map(Edit::selector).for_each(|label| subject.select(label.clone()));
        }
        let guarded = self.guard(&subject, guard::creation);
        let mut decisions: Vec<Decision<'p>> = confinement.into_iter().chain(injection).chain(guarded).collect();
        if decisions.iter().any(Decision::rejects) {
            return self.rejections_ahead_of_backstop(decisions);
        }
        decisions.retain(|decision| decision.action == Action::Skip || !decision.edits.is_empty());
        decisions
    }

    /// Whether a pool injects this pod, and may change it.
    pub fn is_injected(&self, requester: Requester<'_>, pod: Pod<'_>) -> bool {
        let injector = self.snapshot.rules.injector(&Subject::new(requester, pod));
        injector.is_some_and(|(pool, _)| Action::Inject.is_taken_in(pool.mode))
    }

    /// A pod is being created, in its final form.
    pub fn validate(&self, requester: Requester<'_>, pod: Pod<'_>) -> Vec<Decision<'p>> {
        let subject = Subject::new(requester, pod);
        let guarded = self.guard(&subject, guard::creation).into_iter().map(guard::too_late_to_steer);
        confine::validation(self.snapshot, &subject).into_iter().chain(guarded).collect()
    }

    /// A pod is being changed.
    pub fn update(&self, requester: Requester<'_>, old: Pod<'_>, new: Pod<'_>) -> Vec<Decision<'p>> {
        let subject = Subject::update(requester, old, new);
        let freed = confine::update(self.snapshot, &subject).filter(|_| !self.is_free(&subject));
        freed.into_iter().chain(self.guard(&subject, guard::update)).collect()
    }

    /// Rejecting is left to validation, which sees the final pod. The backstop runs before it, though,
    /// and would take the rejection away unlogged; with the backstop on, mutation rejects first.
    pub fn rejections_ahead_of_backstop(&self, mut decisions: Vec<Decision<'p>>) -> Vec<Decision<'p>> {
        let early = self.snapshot.rules.policy.backstop && decisions.iter().any(Decision::rejects);
        decisions.retain(|decision| early && decision.action == Action::Reject);
        decisions
    }

    /// A workload is being applied. It is never rejected, only told what will happen to its pods.
    pub fn workload(&self, requester: Requester<'_>, kind: &str, template: Pod<'_>) -> Vec<Decision<'p>> {
        // A ReplicaSet made for a Deployment would only repeat the Deployment's warning, to nobody.
        let is_derived = self.snapshot.rules.identity.by_control_plane.holds(&Subject::new(requester, template));
        let Some(controller) = users::controller_of(kind).filter(|_| !is_derived) else { return Vec::new() };
        let groups: Vec<Text<'_>> = users::implied_groups(controller).into_iter().map(Text::from).collect();
        let decisions = self.validate(Requester { user: controller, groups: &groups, ..requester }, template);
        let warnings = decisions.into_iter().filter(|decision| decision.action == Action::Reject).map(|rejection| {
            let fate = if rejection.is_applied() { "will be rejected" } else { "would be rejected in enforce mode" };
            let message = format!("the pods of this {kind} {fate}: {}", rejection.message);
            Decision::new(rejection.pool, Action::Warn, Reason::Workload, message)
        });
        warnings.collect()
    }

    /// A request that holds too much to be read in full. Admitting it would make size a way past the guard.
    pub fn oversized(&self, requester: Requester<'_>, pod: Pod<'_>) -> Vec<Decision<'p>> {
        let is_free = self.is_free(&Subject::new(requester, pod));
        let guarding = self
            .snapshot
            .rules
            .pools()
            .filter(|(pool, rules)| !is_free && (pool.has_nodes() || !rules.accounts.is_empty()));
        strictest(guarding.map(|(pool, _)| rejection::oversized(pool))).into_iter().collect()
    }

    /// Whether judging this pod stays within the budget.
    pub fn is_tractable(&self, pod: Pod<'_>) -> bool {
        self.budget.affords_reading(pod, self.snapshot.rules.marks)
    }

    fn guard(&self, subject: &Subject<'_>, guard: Guard<'p>) -> Vec<Decision<'p>> {
        if self.is_free(subject) {
            return Vec::new();
        }
        let accounts = self.snapshot.rules.pools().filter_map(|(pool, rules)| {
            let rule = rules.accounts.iter().find(|rule| rule.says.holds(subject) && rule.counts.holds(subject))?;
            Some(rejection::of_account(pool, rule.reason, subject.pod.spec.account()))
        });
        let reserved = Reservation::against(self, subject).filter_map(|each| Some(each.unless_excepted(guard(each)?)));
        reserved.chain(strictest(accounts)).collect()
    }

    fn is_free(&self, subject: &Subject<'_>) -> bool {
        let identity = &self.snapshot.rules.identity;
        identity.is_exempt.holds(subject) || identity.goes_anywhere.holds(subject)
    }
}

fn strictest<'p>(rejections: impl Iterator<Item = Decision<'p>>) -> Option<Decision<'p>> {
    rejections.min_by_key(|rejection| !rejection.rejects())
}
