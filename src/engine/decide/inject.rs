//! Goes through a pool's injections, leaving out what would break the job. What the pod already says wins.

use super::account;
use super::constraints::{conflicts_with, is_open};
use super::decision::Decision;
use super::engine::Engine;
use super::platform::{self, Choice, Needs};
use super::reach::Reach;
use crate::engine::pod::{MAX_ANNOTATION_BYTES, POOL_LABEL, gitlab};
use crate::engine::policy::{Label, Pool};
use crate::engine::rules::{Action, Edit, Grant, PoolRules, Reason, Subject};

struct Injector<'p, 'a, 'r> {
    engine: &'a Engine<'p>,
    own: &'a Subject<'r>,
    /// The pod with the selectors added so far.
    subject: Subject<'r>,
    decision: Decision<'p>,
}

/// `None` if the pod needs nothing. `confined` is the decision that has already chosen the job's nodes.
pub fn decide<'p>(
    engine: &Engine<'p>,
    (pool, rules): (&'p Pool, &PoolRules),
    own: &Subject<'_>,
    confined: Option<&Decision<'_>>,
) -> Option<Decision<'p>> {
    let reason = if rules.roles.job.holds(own) { Reason::Job } else { Reason::Pause };
    let earlier = confined.map_or(&[][..], |confined| &confined.edits);
    let decision = Decision { edits: earlier.to_vec(), ..Decision::new(pool, Action::Inject, reason, String::new()) };
    let mut injector = Injector { engine, own, subject: Subject::new(own.requester, own.pod), decision };
    earlier.iter().filter_map(Edit::selector).for_each(|label| injector.subject.select(label.clone()));
    for injection in rules.injections.iter().filter(|each| confined.is_none() || !each.sends_to(pool)) {
        if injection.when.holds(&injector.subject) {
            injector.grant(&injection.grant);
        }
    }
    let mut decision = injector.decision;
    decision.edits.drain(..earlier.len());
    if decision.edits.is_empty() {
        let (reason, _) = *decision.skipped.first()?;
        return Some(Decision { action: Action::Skip, reason, message: "nothing to add".to_owned(), ..decision });
    }
    Some(Decision { message: Edit::list(&decision.edits), ..decision })
}

impl<'r> Injector<'_, '_, 'r> {
    fn grant(&mut self, grant: &Grant) {
        match grant {
            Grant::Edit(edit @ (Edit::Select(label) | Edit::Prefer(label)))
                if self.depends_on_lost_toleration(label) =>
            {
                self.skip(
                    edit,
                    Reason::TolerationForbidden,
                    "the pod could not get onto such a node without that toleration",
                );
            }
            Grant::Edit(edit) => self.add(edit.clone()),
            Grant::Platform(arch) => self.place(arch),
            Grant::Account(name) => match account::edits(self.engine.snapshot, &self.subject, name) {
                Ok(edits) => edits.into_iter().for_each(|edit| self.add(edit)),
                Err(why) => {
                    self.decision.skipped.push((why.reason(), format!("service account {name} was not set: {why}")))
                }
            },
        }
    }

    fn place(&mut self, wanted: &'static str) {
        let pod = self.own.pod;
        let is_job = self.decision.reason == Reason::Job;
        let has_helper = is_job && self.engine.snapshot.rules.identity.has_gitlab_markers.holds(self.own);
        let needs = Needs {
            os: pod.spec.os.as_ref().map(|os| &*os.name).or((has_helper || !is_job).then(|| gitlab::helper_os(pod))),
            helper_arch: gitlab::helper_arch(pod).filter(|_| has_helper),
            is_ours_to_place: is_open(self.own) && !self.has_lost_toleration(),
        };
        platform::os(self.reach(), needs).into_iter().for_each(|edit| self.add(edit));
        match platform::arch(self.reach(), self.own, needs, wanted) {
            Choice::Add(edit) => self.add(edit),
            Choice::Withhold(edit) => {
                self.skip(&edit, Reason::Conflict, "the pod can reach only nodes of another architecture")
            }
            Choice::Nothing => {}
        }
        let warning = platform::warning(&self.subject, needs, wanted);
        self.decision.skipped.extend(warning.map(|warning| (Reason::Conflict, warning)));
    }

    fn add(&mut self, edit: Edit) {
        if self.decision.edits.contains(&edit) || edit.is_in(self.own.pod) {
            return;
        }
        if let Some((reason, why)) = self.obstacle(&edit) {
            return self.skip(&edit, reason, why);
        }
        if let Edit::Select(label) = &edit {
            self.subject.select(label.clone());
        }
        self.decision.edits.push(edit);
    }

    fn obstacle(&self, edit: &Edit) -> Option<(Reason, &'static str)> {
        let (pod, has_its_own) = (self.own.pod, (Reason::Conflict, "the pod has its own"));
        match edit {
            Edit::Label(label) => (label.key != POOL_LABEL && pod.label(&label.key).is_some()).then_some(has_its_own),
            Edit::Annotation(entry) if pod.annotation(&entry.key).is_some() => Some(has_its_own),
            Edit::Annotation(_) => {
                let ours = self.decision.pool.jobs.annotations.iter().map(|entry| entry.key.len() + entry.value.len());
                let bytes = pod.annotation_bytes() + ours.sum::<usize>();
                (bytes > MAX_ANNOTATION_BYTES).then_some((Reason::Conflict, "the pod's annotations would pass 256 KiB"))
            }
            Edit::Tolerate(taint) => (!self.engine.snapshot.allow_lists.allows(self.own.requester.namespace, taint))
                .then_some((Reason::TolerationForbidden, "the namespace's tolerationsWhitelist annotation forbids it")),
            Edit::Select(label) | Edit::Prefer(label) => {
                conflicts_with(&self.subject, label, &self.engine.snapshot.nodes)
                    .then_some((Reason::Conflict, "the pod's own placement rules it out"))
            }
            _ => None,
        }
    }

    fn skip(&mut self, edit: &Edit, reason: Reason, why: &str) {
        self.decision.skipped.push((reason, format!("{edit} was not added: {why}")));
    }

    fn reach(&self) -> Reach<'_, 'r> {
        Reach { engine: self.engine, subject: &self.subject, edits: &self.decision.edits }
    }

    fn has_lost_toleration(&self) -> bool {
        self.decision.skipped.iter().any(|(reason, _)| *reason == Reason::TolerationForbidden)
    }

    fn depends_on_lost_toleration(&self, label: &Label) -> bool {
        self.has_lost_toleration() && !self.reach().includes_node(|_| true, |node| node.has(label))
    }
}
