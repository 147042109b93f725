//! The engine: a policy, cluster facts and a request in; decisions out. No clock, logging or I/O.
//!
//! A decision says what the policy wants. Whether its pool's mode lets that happen is for `admission`.

mod account;
mod constraints;
mod facts;
mod guard;
pub mod identity;
mod inject;
mod rejection;
mod reservation;
pub mod stored;

use std::fmt::{self, Display};

use constraints::Constraints;
pub use facts::{Account, Accounts, Gate, HOSTNAME_LABEL, KnownAccounts, Node, Nodes};
use identity::{Creator, Identity};
use reservation::Reservation;

use crate::pod::{Pod, Text};
use crate::policy::{Label, Mode, Pattern, Pool, Taint};

/// Who asks, and where.
#[derive(Clone, Copy, Debug)]
pub struct Asker<'r> {
    pub user: &'r str,
    pub groups: &'r [Text<'r>],
    pub namespace: &'r str,
}

/// What one pool makes of a request.
#[derive(Debug)]
pub struct Decision<'p> {
    pub pool: &'p Pool,
    pub action: Action,
    pub reason: Reason,
    pub message: String,
    pub edits: Vec<Edit<'p>>,
    /// The parts of an injection that were left out, and why.
    pub skipped: Vec<(Reason, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edit<'p> {
    PoolLabel(&'p str),
    Tolerate(&'p Taint),
    Select(&'p str, &'p str),
    Prefer(&'p Label),
    Avoid(&'p Label),
    Account(&'p str),
    PullSecret(&'p str),
    DropToken,
}

/// Declares a closed set of words that are used as metric labels and log values.
macro_rules! words {
    ($name:ident { $($variant:ident = $word:literal,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($variant,)* }

        impl $name {
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word,)* }
            }
        }
    };
}

words!(Action {
    Inject = "inject",
    Skip = "skip",
    Steer = "steer",
    Reject = "reject",
    Warn = "warn",
});

words!(Reason {
    Job = "job",
    Pause = "pause",
    Conflict = "conflict",
    AccountMissing = "account_missing",
    AccountUnusable = "account_unusable",
    AccountReserved = "account_reserved",
    NodeName = "node_name",
    AimsAtPool = "aims_at_pool",
    ToleratesPool = "tolerates_pool",
    UnlabelledNode = "unlabelled_node",
    Binding = "binding",
    Workload = "workload",
    Oversized = "oversized",
});

impl<'p> Decision<'p> {
    fn new(pool: &'p Pool, action: Action, reason: Reason, message: String) -> Self {
        Self { pool, action, reason, message, edits: Vec::new(), skipped: Vec::new() }
    }

    /// Whether the pool's mode lets it take effect.
    pub fn is_applied(&self) -> bool {
        match self.action {
            Action::Inject | Action::Skip => self.pool.mode != Mode::Audit,
            Action::Steer | Action::Reject => self.pool.mode == Mode::Enforce,
            Action::Warn => true,
        }
    }

    pub fn rejects(&self) -> bool {
        self.action == Action::Reject && self.is_applied()
    }
}

impl Asker<'_> {
    fn is_exempt(self, gate: &Gate) -> bool {
        let exempt = &gate.policy.exempt;
        Pattern::any_matches(&exempt.namespaces, self.namespace)
            || Pattern::any_matches(&exempt.users, self.user)
            || self.groups.iter().any(|group| Pattern::any_matches(&exempt.groups, group))
    }

    fn identify<'p>(self, gate: &'p Gate, pod: Pod<'_>) -> Identity<'p> {
        Identity::of(&gate.policy, Creator::User(self.user), self.namespace, pod)
    }
}

/// A pod is being created, and may still be changed.
pub fn mutate<'p>(gate: &'p Gate, asker: Asker<'_>, pod: Pod<'_>) -> Vec<Decision<'p>> {
    let identity = asker.identify(gate, pod);
    let injection =
        identity.injector(pod).and_then(|(pool, role)| inject::decide(gate, pool, role, asker.namespace, pod));
    if asker.is_exempt(gate) {
        return injection.into_iter().collect();
    }
    // The guard must see the pod as validation will: with what injection selects.
    let mut constraints = Constraints::of(pod.spec);
    for edit in injection.iter().filter(|injection| injection.is_applied()).flat_map(|injection| &injection.edits) {
        if let Edit::Select(key, value) = edit {
            constraints.select(key, value);
        }
    }
    let mut guarded = judge_creation(gate, asker, &identity, pod, &constraints);
    if guarded.iter().any(Decision::rejects) {
        return rejections_ahead_of_backstop(gate, guarded);
    }
    guarded.retain(|decision| decision.action == Action::Steer);
    injection.into_iter().chain(guarded).collect()
}

/// A pod is being created, in its final form.
pub fn validate<'p>(gate: &'p Gate, asker: Asker<'_>, pod: Pod<'_>) -> Vec<Decision<'p>> {
    if asker.is_exempt(gate) {
        return Vec::new();
    }
    let decisions = judge_creation(gate, asker, &asker.identify(gate, pod), pod, &Constraints::of(pod.spec));
    decisions.into_iter().map(guard::too_late_to_steer).collect()
}

/// A pod is being changed.
pub fn update<'p>(gate: &'p Gate, asker: Asker<'_>, old: Pod<'_>, new: Pod<'_>) -> Vec<Decision<'p>> {
    if asker.is_exempt(gate) {
        return Vec::new();
    }
    let identity = asker.identify(gate, new);
    Reservation::against(gate, &identity).filter_map(|reservation| guard::update(reservation, old, new.spec)).collect()
}

/// Rejecting is left to validation, which sees the final pod. The backstop runs before it, though,
/// and would take the rejection away unlogged; with the backstop on, mutation rejects first.
pub fn rejections_ahead_of_backstop<'p>(gate: &Gate, mut decisions: Vec<Decision<'p>>) -> Vec<Decision<'p>> {
    let early = gate.policy.backstop && decisions.iter().any(Decision::rejects);
    decisions.retain(|decision| early && decision.action == Action::Reject);
    decisions
}

/// A workload is being applied. It is never rejected, only told what will happen to its pods.
pub fn workload<'p>(gate: &'p Gate, asker: Asker<'_>, kind: &str, template: Pod<'_>) -> Vec<Decision<'p>> {
    // A ReplicaSet made for a Deployment would only repeat the Deployment's warning, to nobody.
    let Some(controller) = identity::controller_of(kind).filter(|_| !identity::is_control_plane(asker.user)) else {
        return Vec::new();
    };
    let groups: Vec<Text<'_>> = identity::implied_groups(controller).into_iter().map(Text::from).collect();
    let creator = Asker { user: controller, groups: &groups, ..asker };
    let rejections = validate(gate, creator, template).into_iter().filter(|decision| decision.action == Action::Reject);
    let warnings = rejections.map(|Decision { pool, message, .. }| {
        let fate = if pool.mode == Mode::Enforce { "will be rejected" } else { "would be rejected in enforce mode" };
        Decision::new(pool, Action::Warn, Reason::Workload, format!("the pods of this {kind} {fate}: {message}"))
    });
    warnings.collect()
}

/// A request that holds too much to be read in full. Admitting it would make size a way past the guard.
pub fn oversized<'p>(gate: &'p Gate, asker: Asker<'_>) -> Vec<Decision<'p>> {
    let guarding = gate.policy.pools.iter().filter(|pool| pool.has_nodes() || !pool.jobs.projects.is_empty());
    let strictest = guarding.min_by_key(|pool| pool.mode != Mode::Enforce);
    let is_free = asker.is_exempt(gate) || asker.user.starts_with(identity::NODE_PREFIX);
    strictest.filter(|_| !is_free).map(rejection::oversized).into_iter().collect()
}

/// Whether judging this pod takes a bounded time.
pub fn is_tractable(pod: Pod<'_>) -> bool {
    Constraints::of(pod.spec).is_tractable()
}

fn judge_creation<'p>(
    gate: &'p Gate,
    asker: Asker<'_>,
    identity: &Identity<'p>,
    pod: Pod<'_>,
    constraints: &Constraints<'_>,
) -> Vec<Decision<'p>> {
    let creation = guard::Creation { asker, identity, pod, constraints };
    let reservations = Reservation::concerning(gate, identity, pod.spec, constraints);
    let nodes = reservations.filter_map(|reservation| creation.judge(reservation));
    nodes.chain(account::reserved(gate, identity, asker.namespace, pod)).collect()
}

impl Display for Edit<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PoolLabel(pool) => write!(out, "label {}={pool}", crate::pod::POOL_LABEL),
            Self::Tolerate(taint) => write!(out, "toleration {taint}"),
            Self::Select(key, value) => write!(out, "node selector {key}={value}"),
            Self::Prefer(label) => write!(out, "preferred affinity for {label}"),
            Self::Avoid(label) => write!(out, "required affinity against {label}"),
            Self::Account(name) => write!(out, "service account {name}"),
            Self::PullSecret(name) => write!(out, "image pull secret {}", crate::text::Inert(name)),
            Self::DropToken => out.write_str("no API token"),
        }
    }
}
