//! Goes through a pool's injections, leaving out what would break the job. What the pod already says wins.

use super::constraints::conflicts_with;
use super::decision::Decision;
use super::snapshot::Snapshot;
use super::{account, architecture};
use crate::pod::gitlab;
use crate::policy::Pool;
use crate::rules::{Action, Edit, Grant, PoolRules, Reason, Subject};

struct Injector<'p, 'r> {
    snapshot: &'p Snapshot,
    subject: Subject<'r>,
    decision: Decision<'p>,
}

/// `None` if the pod already has everything.
pub fn decide<'p>(
    snapshot: &'p Snapshot,
    pool: &'p Pool,
    rules: &PoolRules,
    subject: &Subject<'_>,
) -> Option<Decision<'p>> {
    let is_job = rules.roles.job.holds(subject);
    let helper = gitlab::helper_arch(subject.pod)
        .filter(|_| is_job && snapshot.rules.identity.has_gitlab_markers.holds(subject));
    let decision = Decision::new(pool, Action::Inject, if is_job { Reason::Job } else { Reason::Pause }, String::new());
    let mut injector = Injector { snapshot, subject: Subject::new(subject.requester, subject.pod), decision };
    for injection in &rules.injections {
        if injection.when.holds(&injector.subject) {
            injector.grant(&injection.grant, helper);
        }
    }
    let decision = injector.decision;
    if decision.edits.is_empty() {
        let (reason, _) = *decision.skipped.first()?;
        return Some(Decision { action: Action::Skip, reason, message: "nothing to add".to_owned(), ..decision });
    }
    Some(Decision { message: Edit::list(&decision.edits), ..decision })
}

impl Injector<'_, '_> {
    fn grant(&mut self, grant: &Grant, helper: Option<&str>) {
        match grant {
            Grant::Edit(edit) => self.add(edit.clone()),
            Grant::Architecture(wanted) => {
                architecture::edit(&self.subject, helper.unwrap_or(wanted)).into_iter().for_each(|edit| self.add(edit));
                let warning = architecture::warning(&self.subject, wanted, helper);
                self.decision.skipped.extend(warning.map(|warning| (Reason::Conflict, warning)));
            }
            Grant::Account(name) => match account::edits(self.snapshot, &self.subject, name) {
                Ok(edits) => edits.into_iter().for_each(|edit| self.add(edit)),
                Err(why) => {
                    self.decision.skipped.push((why.reason(), format!("service account {name} was not set: {why}")))
                }
            },
        }
    }

    fn add(&mut self, edit: Edit) {
        match &edit {
            _ if self.decision.edits.contains(&edit) || edit.is_in(self.subject.pod) => return,
            Edit::Select(label) | Edit::Prefer(label) if conflicts_with(&self.subject, label, &self.snapshot.nodes) => {
                let why = format!("{edit} was not added: the pod's own placement rules it out");
                return self.decision.skipped.push((Reason::Conflict, why));
            }
            Edit::Select(label) => self.subject.select(label.clone()),
            _ => {}
        }
        self.decision.edits.push(edit);
    }
}
