//! What aims at a pool's nodes.

use std::collections::HashMap;
use std::hash::Hash;

use super::action::{Action, Reason, RejectionRule};
use super::condition::{Condition, TermTest, all, any, not};
use super::identity::{Identity, Roles};
use super::placement::{is_constrained, names, requires, selects, selects_a_host, tolerates, tolerates_by_key};
use crate::engine::pod::POOL_LABEL;
use crate::engine::policy::{ARCH_LABEL, Label, OS_LABEL, Pattern, Pool, Taint};

/// The conditions by which one pool keeps other pods off its nodes.
#[derive(Debug)]
pub struct Guard {
    /// Pools may share a taint or a label. Each is held only against pods of no pool that has it.
    pub held_taints: Vec<Condition>,
    pub held_label: Condition,
    pub aims: Vec<RejectionRule>,
    /// Tolerations of a pod that cannot be steered.
    pub tolerations: Vec<RejectionRule>,
    pub tolerates: Condition,
    /// With some set of nodes, the pod's placement would rule out the pool.
    pub may_be_ruled_out: Condition,
    /// With some set of nodes, the pod aimed at the pool before this update.
    pub may_have_aimed: Condition,
    /// A queue may narrow down where a job goes. Forging the label gains nothing that the tolerations had not given.
    pub was_its_job: Condition,
}

/// `gets_label` says, for each pool, whether confinement may give a job that pool's label as a selector.
pub fn guards(pools: &[Pool], identity: &Identity, roles: &[Roles], gets_label: &[Condition]) -> Vec<Guard> {
    let member = |pool: &Pool| roles[pool.index].member.clone();
    let outside = |members: Vec<Condition>| not(any(members)).shared("outside");
    let taints = by_key(pools, |pool| pool.taints.iter().map(Taint::pair).collect(), member, outside);
    let labels = by_key(pools, |pool| pool.label.iter().collect(), member, outside);

    // With the webhook up, a job would have been given selectors before it was judged.
    let injected = |pool: &Pool| any([roles[pool.index].job.clone(), roles[pool.index].pause.clone()]);
    let at_creation = |injected: Vec<Condition>| all([Condition::IsCreation, any(injected)]).shared("gains");
    let gains = by_key(pools, selector_keys, injected, at_creation);
    let gains_any = at_creation(pools.iter().filter(|pool| !selector_keys(pool).is_empty()).map(injected).collect());
    let confined = by_key(pools, label_keys, |pool| gets_label[pool.index].clone(), at_creation);
    let is_placed = any([is_constrained(), gains_any, at_creation(gets_label.to_vec())]).shared("placed");

    let guard = |pool: &Pool| {
        let held_taints = pool.taints.iter().map(|taint| taints[&taint.pair()].clone()).collect();
        let held_label = pool.label.as_ref().map_or(Condition::NEVER, |label| labels[label].clone());
        let gains = |key: &str| any([&gains, &confined].into_iter().filter_map(|by_key| by_key.get(key).cloned()));
        let by_label = pool.label.iter().map(|label| may_exclude(label, gains(&label.key)));
        let may_be_ruled_out =
            any([all([held_label.clone(), any(by_label)]), all([not(held_label.clone()), is_placed.clone()])]);
        Guard::new(pool, identity, held_taints, held_label, may_be_ruled_out.shared("ruledOut"))
    };
    pools.iter().map(guard).collect()
}

impl Guard {
    fn new(
        pool: &Pool,
        identity: &Identity,
        held_taints: Vec<Condition>,
        held_label: Condition,
        may_be_ruled_out: Condition,
    ) -> Self {
        let taints = || pool.taints.iter().zip(held_taints.iter().cloned());
        let aim = |field, verb, object: String, says, counts| RejectionRule {
            reason: Reason::AimsAtPool,
            field,
            verb,
            object,
            says,
            counts,
        };
        let by_taint = taints()
            .map(|(taint, held)| aim("spec.tolerations", "names its taint", taint.to_string(), names(taint), held));
        let by_label = pool.label.iter().flat_map(|label| {
            [
                aim("spec.nodeSelector", "asks for its label", label.to_string(), selects(label), held_label.clone()),
                aim(
                    "spec.affinity.nodeAffinity",
                    "requires its label",
                    label.to_string(),
                    requires(label),
                    held_label.clone(),
                ),
            ]
        });
        let aims: Vec<RejectionRule> = by_taint.chain(by_label).collect();

        let tolerations = taints().map(|(taint, held)| {
            let says = tolerates(taint);
            // The DaemonSet controller pins a pod to every node that it tolerates, and steering needs a label.
            let is_unsteerable =
                any([identity.is_daemon.clone(), all([not(held_label.clone()), tolerates_by_key(taint)])]);
            let is_new = any([all([Condition::IsCreation, is_unsteerable]), not(says.clone()).before()]);
            let rule = aim("spec.tolerations", "tolerates its taint", taint.to_string(), says, all([held, is_new]));
            RejectionRule { reason: Reason::ToleratesPool, ..rule }
        });

        let is_labelled = Condition::Label(POOL_LABEL.into(), Pattern::new(&pool.name));
        let was_its_job = all([is_labelled].into_iter().chain(pool.taints.iter().map(tolerates))).before();
        let tests = pool.label.iter().cloned().map(TermTest::AsksFor).chain([TermTest::NamesNodes]);
        let by_name = pool.taints.iter().map(names).chain(pool.label.iter().map(selects));
        let aimed = any(by_name.chain([selects_a_host(), Condition::EveryTerm(tests.collect())])).before();
        Self {
            tolerations: tolerations.collect(),
            tolerates: any(taints().map(|(taint, held)| all([tolerates(taint), held]))),
            may_have_aimed: any([aimed, was_its_job.clone()]).shared("aimed"),
            held_taints,
            held_label,
            aims,
            may_be_ruled_out,
            was_its_job,
        }
    }
}

fn label_keys(pool: &Pool) -> Vec<&str> {
    pool.label.iter().map(|label| label.key.as_str()).collect()
}

fn selector_keys(pool: &Pool) -> Vec<&str> {
    let keys = pool
        .selectors()
        .map(|label| label.key.as_str())
        .chain(pool.jobs.arch.iter().flat_map(|_| [ARCH_LABEL, OS_LABEL]));
    keys.filter(|_| Action::Inject.is_taken_in(pool.mode)).collect()
}

/// `gains` says whether injection may add a selector on the label's key.
fn may_exclude(label: &Label, gains: Condition) -> Condition {
    let gains = all([gains, not(requires(label))]);
    let has_other_value = all([any([Condition::SelectsBy(label.key.clone()), gains]), not(selects(label))]);
    any([
        selects_a_host(),
        has_other_value,
        Condition::EveryTerm(vec![TermTest::Excludes(label.clone()), TermTest::NamesNodes]),
    ])
}

/// One condition for each key, made from one for each pool that has it. That keeps the rules linear in the pools.
fn by_key<'p, K: Eq + Hash>(
    pools: &'p [Pool],
    keys: impl Fn(&'p Pool) -> Vec<K>,
    of_pool: impl Fn(&Pool) -> Condition,
    combine: impl Fn(Vec<Condition>) -> Condition,
) -> HashMap<K, Condition> {
    let mut parts: HashMap<K, Vec<Condition>> = HashMap::new();
    for pool in pools {
        keys(pool).into_iter().for_each(|key| parts.entry(key).or_default().push(of_pool(pool)));
    }
    parts.into_iter().map(|(key, parts)| (key, combine(parts))).collect()
}
