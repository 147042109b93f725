//! Runs the engine on a case as if every pool enforced.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use serde::Deserialize;
use serde_json::{Value, json};

use super::evidence::Case;
use super::findings::{Fate, Injection, Offender, Seen};
use crate::admission::{self, Route};
use crate::decide::scheduling::fit;
use crate::decide::{self, Decision, Effort, Node, Nodes, Snapshot};
use crate::operator::check::creation;
use crate::pod::{HOSTNAME_LABEL, Object, Pod};
use crate::policy::{Mode, Policy, Pool};
use crate::rules::{Action, Edit, Reason, Rules, Subject};

pub struct Court {
    /// With stand-ins for the pools' nodes that have gone.
    snapshot: Snapshot,
    live_nodes: Arc<Nodes>,
}

/// Pools and exceptions are given by index.
#[derive(Default)]
pub struct Ruling {
    pub offences: Vec<(usize, Offender)>,
    pub injection: Option<(usize, Injection)>,
    /// It would wait for a pool that has no node now. That may be a slip in the policy.
    pub empty_pool: Option<usize>,
    /// The exceptions that it needs.
    pub exceptions: Vec<usize>,
}

impl Court {
    /// `installed` is the policy under which `recorded` was written.
    pub fn new(live: &Snapshot, installed: &Policy, recorded: &[Case]) -> Self {
        let mut policy = live.rules.policy.clone();
        policy.pools.iter_mut().for_each(|pool| pool.mode = Mode::Enforce);
        // So that mutation rejects, too.
        policy.backstop = true;
        let mut nodes = Nodes::clone(&live.nodes);
        for case in recorded {
            let mut pools = installed.pools.iter().chain(&policy.pools);
            let Some(pool) = pools.find(|pool| case.objecting.contains(&pool.name)) else { continue };
            let object = case.pod.as_ref().and_then(|pod| Object::deserialize(pod).ok()).unwrap_or_default();
            for name in object.pod().into_iter().flat_map(named_nodes) {
                (!name.is_empty() && nodes.with_hostname(name).is_none()).then(|| nodes.insert(stand_in(name, pool)));
            }
        }
        Self { snapshot: live.with(Arc::new(Rules::new(policy)), Arc::new(nodes)), live_nodes: Arc::clone(&live.nodes) }
    }

    pub fn judge(&self, case: &Case) -> anyhow::Result<Ruling> {
        let Some(pod) = &case.pod else { return Ok(self.unjudged(case)) };
        let user = json!({"username": case.requester, "groups": case.groups});
        let request = creation(user, &case.namespace, pod);
        let body = serde_json::to_vec(&json!({"request": request}))?;
        let request = admission::parse(&body)?;
        let subject = Subject::new(request.requester(), request.pod().context("a line of the ledger holds no pod")?);
        let [mutation, validation] = [Route::Mutate, Route::Validate]
            .map(|route| admission::review(&self.snapshot, &Effort::full(), route, &request, None));
        let mut patched = pod.clone();
        json_patch::patch(&mut patched, &mutation.patch)?;
        let is_stranded = !mutation.patch.is_empty() && self.has_node(pod) && !self.has_node(&patched);

        let mut ruling = Ruling::default();
        for decision in &mutation.decisions {
            let pool = decision.pool;
            let is_at_zero = || pool.has_nodes() && !self.live_nodes.iter().any(|node| node.is_in(pool));
            let (fate, message) = match decision.action {
                Action::Reject => (Some(Fate::Rejected), decision.message.clone()),
                Action::Inject if is_stranded && is_at_zero() => {
                    ruling.empty_pool = Some(pool.index);
                    (None, String::new())
                }
                _ if is_stranded => {
                    (Some(Fate::Stranded), format!("no node that exists now fits it with {}", decision.message))
                }
                Action::Steer => (Some(Fate::Steered), format!("it gets a {}", decision.message)),
                _ => (None, String::new()),
            };
            let is_about_nodes = !matches!(
                decision.reason,
                Reason::Job | Reason::Pause | Reason::AccountReserved | Reason::AccountNotAllowed | Reason::Oversized
            );
            let exception = (is_about_nodes && !case.is_job() && !message.contains(" under exceptions: "))
                .then(|| self.exception(case, pool, &subject));
            ruling
                .offences
                .extend(fate.map(|fate| (pool.index, Offender { exception, ..offender(case, fate, message) })));
            ruling.injection =
                ruling.injection.or((decision.reason == Reason::Job).then(|| (pool.index, injection(case, decision))));
        }
        for decision in validation.decisions.iter().filter(|decision| decision.action == Action::Except) {
            let all = &self.snapshot.rules.policy.exceptions;
            let used = self.snapshot.rules.exceptions(decision.pool, &subject).filter(|each| !each.has_expired);
            ruling.exceptions.extend(used.filter_map(|each| all.element_offset(each)));
        }
        Ok(ruling)
    }

    fn exception(&self, case: &Case, pool: &Pool, subject: &Subject<'_>) -> String {
        let reason = format!("{} needs these nodes", case.workload);
        let entry = decide::exception_for(&self.snapshot.rules.policy, pool, subject, &reason);
        match decide::application(subject.pod) {
            Some(_) => entry,
            None => entry + "  # Admits every such pod in the namespace. Give these an app label to narrow it.",
        }
    }

    /// Making a pod too large to keep must not be a way to a clean report.
    fn unjudged(&self, case: &Case) -> Ruling {
        let policy = &self.snapshot.rules.policy;
        let is_exempt = policy.exempt.namespaces.iter().any(|pattern| pattern.matches(&case.namespace));
        let pools =
            policy.pools.iter().filter(|pool| case.was_rejected && !is_exempt && case.objecting.contains(&pool.name));
        let message = "its placement is too large to keep, so it is taken to offend still. See `runner-gate check`";
        Ruling {
            offences: pools.map(|pool| (pool.index, offender(case, Fate::Rejected, message.into()))).collect(),
            ..Ruling::default()
        }
    }

    fn has_node(&self, pod: &Value) -> bool {
        Object::deserialize(pod)
            .is_ok_and(|object| object.spec.is_some_and(|spec| !fit(&spec, &self.live_nodes).open.is_empty()))
    }
}

fn offender(case: &Case, fate: Fate, message: String) -> Offender {
    let [namespace, workload, requester] = [&case.namespace, &case.workload, &case.requester].map(String::clone);
    Offender { fate, namespace, workload, requester, seen: Seen(case.seen), message, exception: None }
}

fn injection(case: &Case, decision: &Decision<'_>) -> Injection {
    let account =
        decision.edits.iter().find_map(|edit| if let Edit::Account(name) = edit { Some(name.clone()) } else { None });
    let warnings = decision.skipped.iter().map(|(_, why)| why.clone()).collect();
    Injection {
        runner: case.requester.clone(),
        account,
        changes: decision.message.clone(),
        warnings,
        seen: Seen(case.seen),
    }
}

fn named_nodes(pod: Pod<'_>) -> impl Iterator<Item = &str> {
    let terms = pod.spec.required_terms().unwrap_or_default().iter();
    let lists = terms.flat_map(|term| term.match_expressions.iter().chain(&*term.match_fields));
    let listed =
        lists.filter(|each| each.lists(HOSTNAME_LABEL) || each.lists("metadata.name")).flat_map(|each| &*each.values);
    listed.chain([&pod.spec.node_name]).map(|name| &**name).chain(pod.spec.node_selector.get(HOSTNAME_LABEL))
}

fn stand_in(name: &str, pool: &Pool) -> Node {
    let labels = pool.label.iter().map(|label| (label.key.clone(), label.value.clone()));
    let labels: BTreeMap<String, String> = labels.chain([(HOSTNAME_LABEL.into(), name.into())]).collect();
    Node::new(name, &labels, pool.taints.clone().into())
}
