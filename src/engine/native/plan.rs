//! What the API server injects by itself, as data. The CEL, the export's header and `doctor` all come from here.

use std::collections::HashSet;

use crate::engine::pod::{CONFINED_LABEL, HOSTNAME_LABEL, POOL_LABEL, gitlab};
use crate::engine::policy::{
    ARCH_LABEL, ARCH_LABELS, ARCHITECTURES, Label, OS_LABEL, Pattern, Placement, Policy, Pool,
};
use crate::engine::rules::{
    Action, Condition, Edit, Field, Grant, PoolRules, Rules, TermTest, all, any, asks_for, is_constrained, mentions,
    names_nodes, not, rules_out, selects, tolerates,
};

/// Each project's account takes a binding, which the API server holds against every new pod. The chart has this too.
pub const MAX_PROJECTS: usize = 50;

pub struct Step {
    pub edit: Edit,
    /// The job should get the edit.
    due: Condition,
    gaps: Vec<Gap>,
}

/// A case that takes the nodes to decide, or more than CEL can do, and so is left to the webhook.
#[derive(Clone)]
struct Gap {
    when: Condition,
    consequence: &'static str,
}

/// An account that the API server looks up by name, for every job or for one project's.
pub struct AccountLookup<'p> {
    pub account: &'p str,
    pub project: Option<&'p str>,
}

impl Step {
    pub fn condition(&self) -> Condition {
        all([self.due.clone(), not(any(self.gaps.iter().map(|gap| gap.when.clone())))])
    }

    pub fn gaps(&self) -> impl Iterator<Item = &'static str> {
        self.gaps.iter().map(|gap| gap.consequence)
    }
}

pub fn has_too_many_projects(policy: &Policy) -> bool {
    policy.pools.iter().map(|pool| pool.jobs.projects.len()).sum::<usize>() > MAX_PROJECTS
}

/// The accounts to look up, in the order of the chart's bindings.
pub fn account_lookups(policy: &Policy) -> Vec<AccountLookup<'_>> {
    let (mut seen, jobs) = (HashSet::new(), policy.pools.iter().map(|pool| &pool.jobs));
    let of_pools = jobs.clone().filter_map(|jobs| jobs.service_account.as_deref()).filter(|name| seen.insert(*name));
    let projects =
        jobs.flat_map(|jobs| &jobs.projects).take(if has_too_many_projects(policy) { 0 } else { usize::MAX });
    let of_projects = projects.map(|it| AccountLookup { account: &it.service_account, project: Some(&it.id) });
    of_pools.map(|account| AccountLookup { account, project: None }).chain(of_projects).collect()
}

/// For a job that this pool injects, in the order in which the webhook would add them.
pub fn steps(rules: &Rules, (pool, of_pool): (&Pool, &PoolRules)) -> Vec<Step> {
    if !Action::Inject.is_taken_in(pool.mode) {
        return Vec::new();
    }
    let planner = Planner::new(rules, pool, of_pool);
    let mut steps = planner.confinement();
    // The keys that earlier entries may select by. The engine weighs a later entry against those.
    let mut selected: HashSet<&str> = HashSet::new();
    let mut listed = Vec::new();
    for injection in &of_pool.injections {
        let is_taken = |key: &str| selected.contains(key) || selected.contains(HOSTNAME_LABEL);
        let mut due = vec![injection.when.clone()];
        let (edit, gaps) = match &injection.grant {
            Grant::Edit(edit) if listed.contains(&edit) => continue,
            Grant::Edit(Edit::Select(label) | Edit::Prefer(label)) if is_taken(&label.key) => continue,
            Grant::Edit(edit) => {
                listed.push(edit);
                if let Edit::Select(label) | Edit::Prefer(label) = edit {
                    selected.insert(&label.key);
                }
                due.extend(injection.sends_to(pool).then(|| not(rules.is_confined.clone())));
                due.push(lacks(edit));
                (edit.clone(), planner.gaps_of(edit))
            }
            Grant::Platform(wanted) => {
                if !ARCH_LABELS.into_iter().any(is_taken) {
                    steps.extend(planner.architecture(wanted, &injection.when));
                }
                selected.extend([ARCH_LABEL, OS_LABEL]);
                continue;
            }
            Grant::Account(name) => {
                let is_a_projects = pool.jobs.service_account.as_ref() != Some(name);
                if is_a_projects && has_too_many_projects(&rules.policy) {
                    continue;
                }
                due.push(Field::Account.is(["default"]));
                let when = not(Field::LabelKey.is([gitlab::PROJECT_LABEL]));
                let old_runner =
                    Gap { when, consequence: "A job from a runner older than 17.9 gets no project account." };
                (Edit::Account(name.clone()), Vec::from_iter(is_a_projects.then_some(old_runner)))
            }
        };
        steps.push(Step { edit, due: all(due), gaps });
    }
    steps
}

struct Planner<'a> {
    rules: &'a Rules,
    pool: &'a Pool,
    of_pool: &'a PoolRules,
    /// The job has no placement of its own.
    is_open: Condition,
    /// The job's helper image names an architecture.
    has_helper: Condition,
    /// The API server itself confines the job to this pool's nodes.
    is_confined_here: Condition,
    /// Only the pool's nodes are open to the job, whatever else it asks for.
    is_in_pool: Condition,
    /// The cases in which a job gets no toleration or placement.
    unplaced: Vec<Gap>,
}

impl<'a> Planner<'a> {
    fn new(rules: &'a Rules, pool: &'a Pool, of_pool: &'a PoolRules) -> Self {
        let is_open = not(any([is_bound(), is_constrained()])).shared("open");
        let is_gitlabs = all([of_pool.roles.job.clone(), rules.identity.has_gitlab_markers.clone()]);
        let has_helper = all([is_gitlabs, Field::HelperArch.is(["*"])]).shared("hasHelper");
        let is_confined_here = match &pool.label {
            Some(label) if rules.policy.pools.iter().any(Pool::confines) => {
                let others =
                    rules.pools().filter(|(other, _)| other.index != pool.index && pool.shares_jobs_with(other));
                let has_choice = any(others.map(|(_, other)| other.confinement.may_host.clone()));
                let is_only_host = any([is_open.clone(), not(has_choice)]);
                all([
                    rules.is_confined.clone(),
                    of_pool.confinement.may_host.clone(),
                    is_only_host,
                    not(rules_out(label)),
                ])
            }
            _ => Condition::NEVER,
        };
        let is_confined_here = is_confined_here.shared("confinedHere");
        let is_in_pool = any(pool.label.iter().map(selects).chain([is_confined_here.clone()])).shared("inPool");
        let allow_list = Gap {
            when: Condition::HasAllowList,
            consequence: "A job in a namespace with a toleration allow list gets no toleration or placement.",
        };
        // Some of the pool's nodes may be unable to run its helper, and only the engine can tell whether to rule them out.
        let may_misplace = pool.jobs.arch.filter(|_| pool.has_nodes()).map(|_| Gap {
            when: all([has_helper.clone(), names_no_arch(), not(any([is_open.clone(), is_in_pool.clone()]))])
                .shared("mayMisplace"),
            consequence: "A job with a selector or a required affinity of its own is sent to the pool only if that \
                names an architecture or the pool's label.",
        });
        let unplaced = [allow_list].into_iter().chain(may_misplace).collect();
        Self { rules, pool, of_pool, is_open, has_helper, is_confined_here, is_in_pool, unplaced }
    }

    fn confinement(&self) -> Vec<Step> {
        let is_enforced = |pool: &Pool| pool.confines() && Action::Confine.is_taken_in(pool.mode);
        let Some(label) = self.pool.label.as_ref().filter(|_| self.rules.policy.pools.iter().any(is_enforced)) else {
            return Vec::new();
        };
        let several_pools = Gap {
            when: not(self.is_confined_here.clone()),
            consequence: "A job that has several pools, and a selector or a required affinity of its own, is not confined.",
        };
        let step = |edit: Edit, lacks_it: Condition| Step {
            edit,
            due: all([self.rules.is_confined.clone(), self.of_pool.confinement.may_host.clone(), lacks_it]),
            gaps: vec![several_pools.clone(), self.unplaced[0].clone()],
        };
        let is_marked = Condition::Label(CONFINED_LABEL.into(), Pattern::new(&self.pool.name));
        let mut steps = vec![
            step(Edit::Label(Label::of(CONFINED_LABEL, &self.pool.name)), not(is_marked)),
            step(Edit::Select(label.clone()), not(selects(label))),
        ];
        // Any other pool injects its tolerations anyway.
        let [asks_by_label, _] = asks_for(self.pool);
        let taints = self.pool.taints.iter().filter(|_| self.pool.placement == Placement::Manual);
        steps.extend(
            taints.map(|it| step(Edit::Tolerate(it.clone()), not(any([asks_by_label.clone(), tolerates(it)])))),
        );
        steps
    }

    fn gaps_of(&self, edit: &Edit) -> Vec<Gap> {
        let own_placement = |label: &Label| Gap {
            when: any([is_bound(), names_nodes(), Condition::EveryTerm(Vec::new()), mentions(&label.key)]),
            consequence: "A job whose own placement names nodes, or a key that the pool sets, is not sent to the pool.",
        };
        match edit {
            Edit::Select(label) | Edit::Prefer(label) => [&self.unplaced[..], &[own_placement(label)]].concat(),
            Edit::Tolerate(_) => self.unplaced.clone(),
            _ => Vec::new(),
        }
    }

    fn architecture(&self, wanted: &'static str, due: &Condition) -> Vec<Step> {
        let follows_helper = all([self.is_in_pool.clone(), self.has_helper.clone(), not(is_bound())]);
        let own_placement = Gap {
            when: not(any([self.is_open.clone(), follows_helper])).shared("ownPlacement"),
            consequence: "A job with a selector or a required affinity of its own gets an architecture only if it \
                selects the pool's label and its helper image names one. No job gets an OS.",
        };
        let has_terms = Gap {
            when: Condition::EveryTerm(vec![TermTest::Anything]),
            consequence: "A job with a required affinity and the 32-bit arm helper gets no architecture.",
        };
        let due = all([due.clone(), names_no_arch()]).shared("needsArch");
        let step = |arch: &'static str| {
            let (edit, gap) = match gitlab::hosts_of(&arch) {
                [only] => (Edit::Select(Label::of(ARCH_LABEL, only)), None),
                several => (Edit::Require(ARCH_LABEL, several.to_vec()), Some(has_terms.clone())),
            };
            let gaps = [self.unplaced[0].clone(), own_placement.clone()].into_iter().chain(gap).collect();
            Step { edit, due: all([due.clone(), self.has_helper.clone(), Field::HelperArch.is([arch])]), gaps }
        };
        let edit = Edit::Select(Label::of(ARCH_LABEL, wanted));
        let by_policy = Step { edit, due: all([due.clone(), not(self.has_helper.clone())]), ..step("amd64") };
        ARCHITECTURES.into_iter().map(step).chain([by_policy]).collect()
    }
}

/// What the pod says wins.
fn lacks(edit: &Edit) -> Condition {
    not(match edit {
        Edit::Label(label) if label.key != POOL_LABEL => Field::LabelKey.is([&label.key]),
        Edit::Annotation(entry) => Field::AnnotationKey.is([&entry.key]),
        Edit::Prefer(label) => Field::PreferredKey.is([&label.key]),
        _ => Condition::NEVER,
    })
}

fn is_bound() -> Condition {
    Field::NodeName.is(["*"])
}

fn names_no_arch() -> Condition {
    not(any(ARCH_LABELS.map(mentions)))
}
