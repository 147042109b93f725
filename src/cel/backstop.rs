//! The guard as a ValidatingAdmissionPolicy: the twin of `decide::guard`, less what needs live nodes.

use serde::Serialize;

use super::filter;
use super::placement::{self, Placement};
use super::requester::{self, ACCOUNT, IS_CREATE, Roles};
use super::syntax::{FALSE, all, any, choose, is_in, not, string};
use crate::pod::POOL_LABEL;
use crate::policy::{Mode, Policy, Pool, Taint};

/// The fields of the ValidatingAdmissionPolicy's spec that the server owns. Empty means off.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Backstop {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    match_conditions: Vec<Named>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    variables: Vec<Named>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    validations: Vec<Validation>,
}

#[derive(Debug, Serialize)]
struct Named {
    name: String,
    expression: String,
}

#[derive(Debug, Serialize)]
struct Validation {
    expression: String,
    message: String,
    reason: &'static str,
}

struct Compiler<'p> {
    policy: &'p Policy,
    roles: Roles,
    new: Placement,
    old: Placement,
    backstop: Backstop,
}

pub fn compile(policy: &Policy) -> Backstop {
    if !policy.backstop {
        return Backstop::default();
    }
    let (new, old) = (Placement::named("variables."), Placement::named("variables.old_"));
    let mut compiler = Compiler { policy, roles: Roles::named("variables."), new, old, backstop: Backstop::default() };
    compiler.define_shared();
    for pool in policy.pools.iter().filter(|pool| pool.mode == Mode::Enforce) {
        compiler.guard_nodes(pool);
        compiler.guard_accounts(pool);
    }
    if compiler.backstop.is_off() { Backstop::default() } else { compiler.backstop }
}

impl Backstop {
    pub fn is_off(&self) -> bool {
        self.validations.is_empty()
    }
}

impl Compiler<'_> {
    /// Variables are evaluated on first use, so those that a request does not reach cost nothing.
    fn define_shared(&mut self) {
        let policy = self.policy;
        self.backstop
            .match_conditions
            .push(Named { name: "runner-gate".to_owned(), expression: filter::guard(policy) });
        for (name, expression) in Roles::definitions().into_iter().chain(Placement::definitions("object.spec")) {
            self.define(name.to_owned(), expression);
        }
        for (name, expression) in Placement::definitions("oldObject.spec") {
            self.define(format!("old_{name}"), expression);
        }
        for pool in &policy.pools {
            self.define(format!("may_use_{}", pool.index), self.roles.may_use(pool));
            self.define(format!("job_{}", pool.index), self.roles.is_job(pool));
        }
        self.define_injection();
        if policy.pools.iter().any(|pool| !pool.jobs.projects.is_empty()) {
            self.define_accounts();
        }
    }

    /// Which pool would inject the pod, as `Identity::injector` chooses it, and the selectors that it would add.
    fn define_injection(&mut self) {
        let pools = &self.policy.pools;
        // The lowest rank wins: a job's, then a pause pod's by its fit. The remainder is the pool's index.
        let rank = |pool: &Pool, fit: usize| (fit * pools.len() + pool.index).to_string();
        let unranked = 5 * pools.len();
        let ranks = pools.iter().map(|pool| {
            let selects = any(pool.label.iter().map(|label| self.new.selects(label)));
            let names = self.new.has_toleration(pool.taints.iter().flat_map(placement::naming).collect());
            let by_names = |best: usize| choose(names.clone(), rank(pool, best), rank(pool, best + 1));
            let as_pause =
                choose(self.roles.is_pause(pool), choose(selects, by_names(1), by_names(3)), unranked.to_string());
            self.define(format!("rank_{}", pool.index), choose(is_job(pool), rank(pool, 0), as_pause))
        });
        let ranks = ranks.collect::<Vec<_>>().join(", ");
        let best = self.define("best_rank".to_owned(), format!("[{ranks}].min()"));
        self.define("injector".to_owned(), format!("{best} < {unranked} ? {best} % {} : -1", pools.len()));
        for pool in pools {
            for (position, label) in pool.selectors().enumerate() {
                self.define(
                    format!("adds_{}_{position}", pool.index),
                    all([injected(pool), not(self.new.excludes(label))]),
                );
            }
        }
    }

    fn define_accounts(&mut self) {
        let pools = &self.policy.pools;
        self.define("claim".to_owned(), format!(r#"{} + "/" + {ACCOUNT}"#, requester::project_marker()));
        let is_its_own = any(pools.iter().map(|pool| {
            let claims = pool
                .jobs
                .projects
                .iter()
                .map(|each| format!("{}/{}", requester::marker_of(&each.id), each.service_account));
            all([is_job(pool), is_in("variables.claim", claims)])
        }));
        self.define("is_job_without_claim".to_owned(), all([any(pools.iter().map(is_job)), not(is_its_own)]));
    }

    fn guard_accounts(&mut self, pool: &Pool) {
        let is_reserved = is_in(ACCOUNT, pool.jobs.projects.iter().map(|project| &project.service_account));
        let offends = all([
            IS_CREATE.to_owned(),
            is_reserved,
            requester::runs_jobs_here(pool),
            "variables.is_job_without_claim".to_owned(),
        ]);
        self.reject(
            offends,
            format!("spec.serviceAccountName is an account that pool \"{}\" reserves for another project", pool.name),
        );
    }

    fn guard_nodes(&mut self, pool: &Pool) {
        if !pool.has_nodes() {
            return;
        }
        let is_open = self.define(format!("open_{}", pool.index), not(self.may_be_ruled_out(pool)));
        let is_new = any([IS_CREATE.to_owned(), not(self.may_have_aimed(pool))]);
        let counts = self.define(format!("counts_{}", pool.index), all([is_open.clone(), is_new]));
        let reserved =
            |field: String| format!("the nodes of pool \"{}\" are reserved for its CI jobs, but {field}", pool.name);
        let taints = pool.taints.iter().map(Taint::to_string).collect::<Vec<_>>().join(" or ");

        let names = self.any_taint(pool, |taint| self.new.has_toleration(placement::naming(taint)));
        self.reject(all([names, counts.clone()]), reserved(format!("spec.tolerations names its taint {taints}")));
        if let Some(label) = &pool.label {
            let counts = all([self.is_label_held(pool), counts]);
            self.reject(
                all([self.new.selects(label), counts.clone()]),
                reserved(format!("spec.nodeSelector asks for its label {label}")),
            );
            let requires = self.new.every_term(placement::term_asks_for(label));
            self.reject(
                all([requires, counts]),
                reserved(format!("spec.affinity.nodeAffinity requires its label {label}")),
            );
        }
        let tolerates = all([self.tolerates_unsteerably(pool), "!has(object.spec.nodeName)".to_owned(), is_open]);
        self.reject(tolerates, reserved(format!("spec.tolerations tolerates its taint {taints}")));
    }

    fn tolerates_unsteerably(&self, pool: &Pool) -> String {
        self.any_taint(pool, |taint| {
            let tolerates = |pod: &Placement| pod.has_toleration(placement::tolerating(taint));
            let by_its_key =
                all([not(self.is_label_held(pool)), self.new.has_toleration(placement::tolerating_its_key(taint))]);
            let cannot_steer =
                choose(IS_CREATE.to_owned(), any([requester::is_daemon(), by_its_key]), not(tolerates(&self.old)));
            all([tolerates(&self.new), cannot_steer])
        })
    }

    /// Whether some set of nodes would make the engine find the pool ruled out.
    fn may_be_ruled_out(&self, pool: &Pool) -> String {
        let selects_anything = |other: &Pool| other.selectors().next().is_some() || other.jobs.arch.is_some();
        let gains_selector = self.any_injection(|other| all([selects_anything(other).to_string(), injected(other)]));
        let without_label = any([self.new.is_constrained(), gains_selector]);
        let Some(label) = &pool.label else { return without_label };
        let gains_other_value = self.any_injection(|other| {
            let contradicting =
                other.selectors().enumerate().filter(|(_, each)| each.key == label.key && each.value != label.value);
            any(contradicting.map(|(position, _)| format!("variables.adds_{}_{position}", other.index)))
        });
        let with_label = any([
            self.new.selects_a_host(),
            self.new.selects_other_than(label),
            self.new.every_term(any([placement::term_excludes(label), placement::term_names_nodes()])),
            gains_other_value,
        ]);
        choose(self.is_label_held(pool), with_label, without_label)
    }

    /// With the webhook up, a job would have been given selectors before it was judged.
    fn any_injection(&self, adds_selector: impl Fn(&Pool) -> String) -> String {
        let injecting = self.policy.pools.iter().filter(|pool| pool.mode != Mode::Audit);
        all([IS_CREATE.to_owned(), any(injecting.map(adds_selector))])
    }

    fn may_have_aimed(&self, pool: &Pool) -> String {
        let is_labelled =
            format!("oldObject.metadata.?labels[?{}] == optional.of({})", string(POOL_LABEL), string(&pool.name));
        let tolerations = pool.taints.iter().map(|taint| self.old.has_toleration(placement::tolerating(taint)));
        let is_its_job = all([is_labelled].into_iter().chain(tolerations));
        let names = self.any_taint(pool, |taint| self.old.has_toleration(placement::naming(taint)));
        let held = |test: Option<String>| all([test.unwrap_or(FALSE.to_owned()), self.is_label_held(pool)]);
        let selects = held(pool.label.as_ref().map(|label| self.old.selects(label)));
        let term_asks = any([held(pool.label.as_ref().map(placement::term_asks_for)), placement::term_names_nodes()]);
        any([is_its_job, names, selects, self.old.selects_a_host(), self.old.every_term(term_asks)])
    }

    /// Whether `test` holds for a taint that none of the pod's own pools shares.
    fn any_taint(&self, pool: &Pool, test: impl Fn(&Taint) -> String) -> String {
        any(pool.taints.iter().map(|taint| all([test(taint), self.is_outside(|other| other.reserves_taint(taint))])))
    }

    fn is_label_held(&self, pool: &Pool) -> String {
        if pool.label.is_some() { self.is_outside(|other| other.label == pool.label) } else { FALSE.to_owned() }
    }

    fn is_outside(&self, shares: impl Fn(&Pool) -> bool) -> String {
        not(any(self.policy.pools.iter().filter(|pool| shares(pool)).map(may_use)))
    }

    /// Returns the expression that refers to the variable.
    fn define(&mut self, name: String, expression: String) -> String {
        let reference = format!("variables.{name}");
        self.backstop.variables.push(Named { name, expression });
        reference
    }

    fn reject(&mut self, offends: String, why: String) {
        if offends != FALSE {
            let message = format!(
                "runner-gate: {why}. Remove it, or have the namespace added to exempt.namespaces in the runner-gate policy."
            );
            self.backstop.validations.push(Validation { expression: not(offends), message, reason: "Forbidden" });
        }
    }
}

fn may_use(pool: &Pool) -> String {
    format!("variables.may_use_{}", pool.index)
}

fn injected(pool: &Pool) -> String {
    format!("variables.injector == {}", pool.index)
}

fn is_job(pool: &Pool) -> String {
    format!("variables.job_{}", pool.index)
}
