//! Runs the engine on a case, and works out what its answer would do to the pod.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Context;
use serde::Deserialize;
use serde_json::{Value, json};

use super::evidence::Case;
use super::findings::{Doubt, Impact, Injection, Offender, Seen};
use super::volumes::Volumes;
use crate::commands::shared::request::creation;
use crate::engine::admission::{self, Route};
use crate::engine::decide::scheduling::allowed_nodes;
use crate::engine::decide::{self, Decision, Engine, Node, Nodes, Snapshot};
use crate::engine::pod::resources::Resources;
use crate::engine::pod::{HOSTNAME_LABEL, Object, Pod};
use crate::engine::policy::{Backstop, Policy, Pool};
use crate::engine::rules::{Action, Edit, Reason, Rules, Subject};
use crate::engine::waiting::{Audience, Surroundings};
use crate::server::ledger::Operation;

pub struct Simulator<'v> {
    /// The cluster, with stand-ins for the pools' nodes that have gone.
    snapshot: Snapshot,
    live_nodes: Arc<Nodes>,
    volumes: &'v Volumes,
}

/// What a policy would do to one case. Pools and exceptions are given by index.
#[derive(Default)]
pub struct Prediction {
    pub offenders: Vec<(usize, Offender)>,
    pub doubts: Vec<(usize, Doubt)>,
    pub injection: Option<(usize, Injection)>,
    /// The exceptions that it needs.
    pub exceptions: Vec<usize>,
    /// The tolerations, selectors and affinities that it gets, in words.
    pub placement: String,
    pub is_confined: bool,
}

impl Prediction {
    pub fn is_harmless(&self) -> bool {
        self.doubts.is_empty() && !self.offenders.iter().any(|(_, offender)| offender.fate.is_harm())
    }
    pub fn message_of(&self, fate: Impact) -> Option<&str> {
        self.offenders.iter().find(|(_, offender)| offender.fate == fate).map(|(_, offender)| &*offender.message)
    }

    pub fn account(&self) -> Option<&str> {
        self.injection.as_ref()?.1.account.as_deref()
    }

    /// A rejection that is in force `today` is intended. Against an edit, nothing that is so today counts.
    pub fn discount(&mut self, today: &Self, is_an_edit: bool) {
        let is_rejected = today.message_of(Impact::Rejected).is_some();
        for (_, offender) in &mut self.offenders {
            offender.is_already_so = is_rejected || (is_an_edit && today.message_of(offender.fate).is_some());
        }
        let is_old = |doubt: &Doubt| today.doubts.iter().any(|(_, known)| known.why == doubt.why);
        let is_settled = |doubt: &Doubt| is_rejected || (is_an_edit && doubt.is_about_today && is_old(doubt));
        self.doubts.retain(|(_, doubt)| !is_settled(doubt));
    }
}

impl<'v> Simulator<'v> {
    /// `installed` is the policy under which `recorded` was written.
    pub fn new(
        live: &Snapshot,
        mut policy: Policy,
        installed: &Policy,
        recorded: &[Case],
        volumes: &'v Volumes,
    ) -> Self {
        // With the backstop on, the mutating route rejects too, so one review gives every decision.
        policy.backstop = Backstop::All;
        let mut nodes = Nodes::clone(&live.nodes);
        // Such a pod shows that the nodes which it named were no pool's.
        let open: BTreeSet<String> = recorded.iter().filter(|case| case.was_only_tolerant).flat_map(nodes_of).collect();
        for case in recorded {
            let mut pools = installed.pools.iter().chain(&policy.pools);
            let Some(pool) = pools.find(|pool| case.objecting.contains(&pool.name)).filter(|_| !case.is_job) else {
                continue;
            };
            for name in nodes_of(case) {
                if !open.contains(&name) && nodes.with_hostname(&name).is_none() {
                    nodes.insert(stand_in(&name, pool));
                }
            }
        }
        let snapshot = live.with(Arc::new(Rules::new(policy)), Arc::new(nodes));
        Self { snapshot, live_nodes: Arc::clone(&live.nodes), volumes }
    }

    /// Whether the case's own placement allows that node.
    pub fn allows(&self, case: &Case, node: &str) -> bool {
        let spec = case.pod.as_ref().and_then(|pod| Object::deserialize(pod).ok()?.spec);
        spec.is_some_and(|spec| allowed_nodes(&spec, &self.snapshot.nodes).iter().any(|each| *each.name == *node))
    }

    pub fn predict(&self, case: &Case) -> anyhow::Result<Prediction> {
        let Some(pod) = &case.pod else { return Ok(self.unjudged(case)) };
        let (body, stored) = (serde_json::to_vec(&review_of(case, pod))?, pod.to_string());
        let (request, object) = (admission::parse(&body)?, Object::deserialize(pod)?);
        let view = object.pod().context("a line of the ledger holds no pod")?;
        let is_creation = matches!(case.operation, Operation::Create);
        let subject = match case.operation {
            Operation::Bind(_) => Subject::stored(&case.namespace, view),
            _ => Subject::new(request.requester(), view),
        };
        let review =
            |route: Route| admission::review(&Engine::new(&self.snapshot), route, &request, Some(stored.as_bytes()));
        let outcome = review(if is_creation { Route::Mutate } else { Route::Validate });
        let mut patched = pod.clone();
        json_patch::patch(&mut patched, &outcome.patch)?;
        let change =
            (!outcome.patch.is_empty()).then(|| self.reach(case, pod, &patched)).transpose()?.unwrap_or_default();

        let applied = || outcome.decisions.iter().filter(|decision| decision.is_applied());
        let places = |edit: &&Edit| !matches!(edit, Edit::Label(_) | Edit::Annotation(_)) && !edit.is_of_account();
        let placement: Vec<Edit> = applied().flat_map(|decision| &decision.edits).filter(places).cloned().collect();
        let mut prediction = Prediction {
            placement: Edit::list(&placement),
            is_confined: applied().any(|decision| decision.action == Action::Confine),
            ..Prediction::default()
        };
        for decision in applied().filter(|each| is_creation || each.action == Action::Reject) {
            let pool = decision.pool;
            match self.fate(case, decision, &change, view) {
                Err(doubt) => prediction.doubts.push((pool.index, doubt)),
                Ok(Some((fate, message))) => {
                    let is_offered = decision.exception.is_some() || decision.action == Action::Steer;
                    let exception = (is_offered && !case.is_job).then(|| self.exception(case, pool, &subject));
                    prediction.offenders.push((pool.index, Offender { exception, ..offender(case, fate, message) }));
                }
                Ok(None) => {}
            }
            if decision.reason == Reason::Job {
                prediction.injection.get_or_insert_with(|| (pool.index, injection(case, decision)));
            }
        }
        let (rules, validation) = (&self.snapshot.rules, review(Route::Validate));
        for decision in validation.decisions.iter().filter(|decision| decision.action == Action::Except) {
            let used = rules.exceptions(decision.pool, &subject).filter(|each| !each.has_expired);
            prediction.exceptions.extend(used.filter_map(|each| rules.policy.exceptions.element_offset(each)));
        }
        Ok(prediction)
    }

    fn fate(
        &self,
        case: &Case,
        decision: &Decision<'_>,
        change: &Change,
        pod: Pod<'_>,
    ) -> Result<Option<(Impact, String)>, Doubt> {
        let Decision { pool, message, action, .. } = decision;
        let about = || format!("{} in {}", case.workload, case.namespace);
        let is_at_zero = || pool.has_nodes() && !self.live_nodes.iter().any(|node| node.is_in(pool));
        let narrows =
            decision.edits.iter().any(|edit| matches!(edit, Edit::Select(_) | Edit::Require(..) | Edit::Avoid(_)));
        let fate = match action {
            Action::Reject if case.is_project_forgotten && decision.reason.is_an_account_rule() => {
                let why =
                    format!("the ledger had no room for the projects of the jobs that run as {}", pod.spec.account());
                return Err(Doubt::needing(why, "Find those projects in the server's log, or pass a shorter --since."));
            }
            Action::Reject => Some((Impact::Rejected, message.clone())),
            _ if !narrows => None,
            _ if !change.has_node && is_at_zero() => {
                let why = "pods would need a node that is not there, and no node has its taints or label now";
                return Err(Doubt::needing(why, "Run report again while the pool has a node.").about_today());
            }
            _ if change.loses_last_node => {
                Some((Impact::Stranded, format!("no node that exists now fits it with {message}{}", change.hindrance)))
            }
            _ if change.loses_nodes && pod.spec.has_other_needs() => {
                let why =
                    format!("{} would lose nodes, and needs a device or another pod that only those may have", about());
                return Err(
                    Doubt::needing(why, "Narrow that workload's placement, or give it an exception.").about_today()
                );
            }
            _ if change.loses_largest && !pod.spec.resources.requests.is_present() => {
                let why =
                    format!("{} would lose the largest nodes, and an earlier release did not record requests", about());
                return Err(Doubt::needing(why, "Pass a --since that starts after the upgrade.").about_today());
            }
            Action::Steer => Some((Impact::Steered, format!("it gets a {message}"))),
            Action::Confine if change.loses_nodes => {
                Some((Impact::Waits, format!("it waits when the pool is full: it gets {message}")))
            }
            _ => None,
        };
        // An exemption or an exception may go by the creator, whom a stored pod does not name.
        let (rules, stored) = (&self.snapshot.rules, Subject::stored(&case.namespace, pod));
        let may_be_excused = || {
            let exempt = &rules.policy.exempt;
            let by_requester =
                rules.policy.exceptions.iter().any(|it| it.namespace.is_none() && it.covers(pool) && !it.has_expired);
            !exempt.users.is_empty()
                || !exempt.groups.is_empty()
                || by_requester
                || rules.exceptions(pool, &stored).any(|it| !it.has_expired)
        };
        match fate {
            Some((fate, _)) if fate.is_harm() && case.requester.is_empty() && may_be_excused() => {
                let why = format!(
                    "{} would be {} unless its creator, who is not recorded, is excused",
                    about(),
                    fate.as_ref()
                );
                Err(Doubt::needing(
                    why,
                    "Have that pod created again, or give it an exception that needs no requester.",
                ))
            }
            fate => Ok(fate),
        }
    }

    fn reach(&self, case: &Case, before: &Value, after: &Value) -> anyhow::Result<Change> {
        let before = Object::deserialize(before)?;
        let after = Object::deserialize(after)?;
        let (before, after) = before.pod().zip(after.pod()).context("a line of the ledger holds no pod")?;
        let surroundings =
            Surroundings { nodes: &self.live_nodes, usage: None, policy: Some(&self.snapshot.rules.policy) };
        let old_outlook = surroundings.outlook(before);
        let new_outlook = surroundings.outlook(after);
        let old: BTreeSet<&str> = old_outlook.fitting().map(|node| &*node.name).collect();
        let new: BTreeSet<&str> = new_outlook.fitting().map(|node| &*node.name).collect();
        let mut largest = Resources::default();
        new_outlook.fitting().for_each(|node| largest.raise_to(&node.allocatable));
        let is_larger = |node: &Node| node.allocatable.iter().any(|(resource, amount)| amount > largest.get(resource));
        let hindrance = new_outlook.hindrances.first().map(|it| format!(": {}", it.in_words(Audience::Operator)));
        let volumes = self.volumes.reach(&case.namespace, before.spec, &case.claim_prefixes, &self.live_nodes);
        let loses_a_volume = volumes.iter().any(|nodes| !nodes.is_disjoint(&old) && nodes.is_disjoint(&new));
        Ok(Change {
            has_node: !new.is_empty(),
            hindrance: hindrance.unwrap_or_default(),
            loses_largest: old_outlook.fitting().any(is_larger),
            loses_nodes: !old.is_subset(&new),
            loses_last_node: loses_a_volume || (!old.is_empty() && new.is_empty()),
        })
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
    fn unjudged(&self, case: &Case) -> Prediction {
        let (policy, mut prediction) = (&self.snapshot.rules.policy, Prediction::default());
        let is_exempt = policy.exempt.namespaces.iter().any(|pattern| pattern.matches(&case.namespace));
        for pool in policy.pools.iter().filter(|_| !is_exempt) {
            if case.was_rejected && case.objecting.contains(&pool.name) && Action::Reject.is_taken_in(pool.mode) {
                let message =
                    "its placement is too large to keep, so it is taken to offend still. See `runner-gate check`";
                prediction.offenders.push((pool.index, offender(case, Impact::Rejected, message.into())));
            } else {
                let why = format!("the placement of {} in {} is too large to keep", case.workload, case.namespace);
                prediction.doubts.push((pool.index, Doubt::needing(why, "Judge that pod with `runner-gate check`.")));
            }
        }
        prediction
    }
}

/// What a patch does to the nodes that are open to a pod.
#[derive(Default)]
struct Change {
    has_node: bool,
    /// Why it has none, after a colon.
    hindrance: String,
    /// It loses a node that has more of some resource than any that it keeps.
    loses_largest: bool,
    loses_nodes: bool,
    /// The pod loses its last node, or the last that can mount one of its volumes.
    loses_last_node: bool,
}

fn review_of(case: &Case, pod: &Value) -> Value {
    let mut request = creation(json!({"username": case.requester, "groups": case.groups}), &case.namespace, pod);
    match &case.operation {
        Operation::Create => {}
        Operation::Update(old) => (request["operation"], request["oldObject"]) = (json!("UPDATE"), old.pod()),
        Operation::Bind(node) => {
            (request["kind"]["kind"], request["object"]) = (json!("Binding"), json!({"target": {"name": node}}))
        }
    }
    json!({"request": request})
}

fn offender(case: &Case, fate: Impact, message: String) -> Offender {
    let [namespace, workload, requester] = [&case.namespace, &case.workload, &case.requester].map(String::clone);
    Offender {
        fate,
        namespace,
        workload,
        requester,
        is_already_so: false,
        is_gone: false,
        alike: case.alike.iter().cloned().collect(),
        seen: Seen(case.seen),
        message,
        exception: None,
    }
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

fn nodes_of(case: &Case) -> Vec<String> {
    let object = case.pod.as_ref().and_then(|pod| Object::deserialize(pod).ok()).unwrap_or_default();
    let bound = if let Operation::Bind(node) = &case.operation { Some(node.as_str()) } else { None };
    let names = object.pod().into_iter().flat_map(named_nodes).chain(bound);
    names.filter(|name| !name.is_empty()).map(String::from).collect()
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
