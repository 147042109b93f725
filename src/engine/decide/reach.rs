//! The nodes on which a job could run right now.

use super::constraints::alternatives;
use super::engine::Engine;
use super::facts::Node;
use super::reservation::Reservation;
use super::scheduling::untolerated;
use super::snapshot::Platform;
use crate::engine::policy::{Label, Taint};
use crate::engine::rules::{Action, Edit, Subject};

#[derive(Clone, Copy)]
pub struct Reach<'a, 'r> {
    pub engine: &'a Engine<'a>,
    pub subject: &'a Subject<'r>,
    /// The tolerations among these count.
    pub edits: &'a [Edit],
}

impl Reach<'_, '_> {
    pub fn includes(self, platform: impl Fn(&Platform) -> bool) -> bool {
        self.includes_node(platform, |_| true)
    }

    pub fn includes_node(self, platform: impl Fn(&Platform) -> bool, test: impl Fn(&Node) -> bool) -> bool {
        let nodes = self.engine.snapshot.platforms.iter().filter(|each| platform(each)).flat_map(|each| &each.nodes);
        if nodes.clone().next().is_none() {
            return false;
        }
        let avoided = self.avoided();
        alternatives(self.subject).any(|each| {
            let steps = each.steps() + avoided.len() + self.subject.pod.spec.tolerations.len();
            nodes.clone().take_while(|_| self.engine.budget.affords(steps)).any(|node| {
                each.matches(node)
                    && test(node)
                    && untolerated(self.subject.pod.spec, node).all(|taint| self.will_tolerate(taint))
                    && !avoided.iter().any(|label| node.has(label))
            })
        })
    }

    fn will_tolerate(self, taint: &Taint) -> bool {
        self.edits.iter().any(|edit| matches!(edit, Edit::Tolerate(added) if added.covers(taint)))
    }

    /// The labels that other pools will steer it away from.
    fn avoided(&self) -> Vec<&Label> {
        let is_exempt = self.engine.snapshot.rules.identity.is_exempt.holds(self.subject);
        let steering = Reservation::against(self.engine, self.subject).filter(|Reservation { pool, rules, .. }| {
            !is_exempt
                && Action::Steer.is_taken_in(pool.mode)
                && rules.nodes.tolerates.holds(self.subject)
                && !rules.is_excepted.holds(self.subject)
        });
        steering.filter_map(Reservation::label).collect()
    }
}
