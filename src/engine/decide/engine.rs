//! One method for each kind of request.

use super::budget::StepBudget;
use super::decision::Decision;
use super::reservation::Reservation;
use super::snapshot::Snapshot;
use super::{confine, guard, inject, rejection};
use crate::engine::pod::{Pod, Text};
use crate::engine::policy::Backstop;
use crate::engine::rules::{Action, Edit, Reason, Requester, Subject, users};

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
        let confinement = confine::creation(self, &subject);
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
            return self.early_rejections(decisions);
        }
        decisions.retain(|decision| decision.action == Action::Skip || !decision.edits.is_empty());
        decisions
    }

    /// Whether `sent`, which is `pod` less what its record says that the API server added, may be judged in its place.
    /// A job can forge the record, so it must not change whether the job is confined.
    pub fn may_go_by_record(&self, requester: Requester<'_>, pod: Pod<'_>, sent: Pod<'_>) -> bool {
        let rules = &self.snapshot.rules;
        let sent = Subject::new(requester, sent);
        let is_injected = rules.injector(&sent).is_some_and(|(pool, _)| Action::Inject.is_taken_in(pool.mode));
        is_injected && rules.is_confined.holds(&sent) == rules.is_confined.holds(&Subject::new(requester, pod))
    }

    /// A pod is being created, in its final form.
    pub fn validate(&self, requester: Requester<'_>, pod: Pod<'_>) -> Vec<Decision<'p>> {
        let subject = Subject::new(requester, pod);
        let guarded = self.guard(&subject, guard::creation).into_iter().map(guard::too_late_to_steer);
        confine::validation(self, &subject).into_iter().chain(guarded).collect()
    }

    /// A pod is being changed.
    pub fn update(&self, requester: Requester<'_>, old: Pod<'_>, new: Pod<'_>) -> Vec<Decision<'p>> {
        let subject = Subject::update(requester, old, new);
        let freed = confine::update(self.snapshot, &subject).filter(|_| !self.is_free(&subject));
        freed.into_iter().chain(self.guard(&subject, guard::update)).collect()
    }

    /// Rejecting is left to validation, which sees the final pod. Mutation rejects first where the backstop would take
    /// the rejection away unlogged, and where the pod would otherwise go on to validation without its edits.
    pub fn early_rejections(&self, mut decisions: Vec<Decision<'p>>) -> Vec<Decision<'p>> {
        let is_in_backstop = |decision: &Decision<'_>| match self.snapshot.rules.policy.backstop {
            Backstop::Off => false,
            Backstop::Jobs => {
                decision.reason.is_an_account_rule()
                    || matches!(decision.reason, Reason::LeavesPool | Reason::Oversized)
            }
            Backstop::All => true,
        };
        let has_edits = decisions.iter().any(|decision| decision.is_applied() && !decision.edits.is_empty());
        let is_early = decisions.iter().any(|decision| decision.rejects() && (has_edits || is_in_backstop(decision)));
        decisions.retain(|decision| is_early && decision.action == Action::Reject);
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
            let message = format!("the pods of this {kind} {fate}: {}", rejection.in_full());
            Decision::new(rejection.pool, Action::Warn, Reason::Workload, message)
        });
        warnings.collect()
    }

    /// A request that holds too much to be read in full. Admitting it would make size a way past the guard.
    pub fn oversized(&self, requester: Requester<'_>, pod: Pod<'_>) -> Vec<Decision<'p>> {
        let subject = Subject::new(requester, pod);
        if self.is_free(&subject) {
            return Vec::new();
        }
        let guarding = self.snapshot.rules.pools().filter(|(pool, _)| pool.has_nodes() || pool.has_limits());
        let for_size = guarding.map(|(pool, _)| rejection::oversized(pool));
        // The name and the account are always read, and the account rules may be all that is in force.
        strictest(for_size.chain(self.account_rejections(&subject))).into_iter().collect()
    }

    /// Whether judging this pod stays within the budget.
    pub fn is_tractable(&self, pod: Pod<'_>) -> bool {
        self.budget.affords_reading(pod, self.snapshot.rules.marks)
    }

    fn guard(&self, subject: &Subject<'_>, guard: Guard<'p>) -> Vec<Decision<'p>> {
        if self.is_free(subject) {
            return Vec::new();
        }
        let crowded = self.snapshot.rules.pools().filter_map(|(pool, rules)| {
            let rule = rules.confinement.crowds.as_ref().filter(|rule| rule.is_broken_by(subject))?;
            Some(rejection::of_crowded(pool, rule))
        });
        let reserved = Reservation::against(self, subject).filter_map(|each| Some(each.unless_excepted(guard(each)?)));
        reserved.chain(strictest(self.account_rejections(subject))).chain(strictest(crowded)).collect()
    }

    fn account_rejections(&self, subject: &Subject<'_>) -> impl Iterator<Item = Decision<'p>> {
        self.snapshot.rules.pools().filter_map(|(pool, rules)| {
            let rule = rules.accounts.iter().find(|rule| rule.is_broken_by(subject))?;
            Some(rejection::of_account(pool, rule.reason, subject.pod.spec.account()))
        })
    }

    fn is_free(&self, subject: &Subject<'_>) -> bool {
        let identity = &self.snapshot.rules.identity;
        identity.is_exempt.holds(subject) || identity.goes_anywhere.holds(subject)
    }
}

fn strictest<'p>(rejections: impl Iterator<Item = Decision<'p>>) -> Option<Decision<'p>> {
    rejections.min_by_key(|rejection| !rejection.rejects())
}
