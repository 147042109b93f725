//! Who a pod is. Anyone can write labels and owner references, so the requester decides.

use super::condition::{Condition, all, any, not};
use super::field::Field;
use super::placement::{names, requires, selects};
use super::users::{CONTROLLER_MANAGER, CONTROLLERS, DAEMON_SET_CONTROLLER, NODE_PREFIX, account_of};
use crate::engine::pod::{POOL_LABEL, gitlab};
use crate::engine::policy::{Pattern, Placement, Policy, Pool, Runner};

/// What holds for the whole policy.
#[derive(Debug)]
pub struct Identity {
    pub is_exempt_namespace: Condition,
    pub is_exempt: Condition,
    pub is_daemon: Condition,
    pub allows_daemons: Condition,
    /// A mirror pod, or an allowed DaemonSet's.
    pub goes_anywhere: Condition,
    pub by_controller: Condition,
    pub by_control_plane: Condition,
    pub by_runner: Condition,
    pub has_gitlab_markers: Condition,
    pub has_some_markers: Condition,
    pub has_pause_label: Condition,
}

/// What a pod is to one pool.
#[derive(Debug)]
pub struct Roles {
    pub job: Condition,
    pub pause: Condition,
    /// A GitLab job of one of its runners, whatever its namespace and its labels. A job's author may choose those.
    pub by_runner: Condition,
    /// A job, a pause pod or a manager: it may use the nodes.
    pub member: Condition,
    /// Ways to be injected by the pool. Among pools the earliest way wins, and then the first pool.
    pub claims: Vec<Condition>,
}

impl Identity {
    pub fn new(policy: &Policy) -> Self {
        let (exempt, runners) = (&policy.exempt, policy.pools.iter().flat_map(|pool| &pool.runners));
        let is_exempt_namespace = Field::Namespace.is(&exempt.namespaces);
        let by_owner = all([Field::User.is([CONTROLLER_MANAGER]), Field::OwnerKind.is(["DaemonSet"])]);
        let is_daemon = any([Field::User.is([DAEMON_SET_CONTROLLER]), by_owner]).shared("daemon");
        let allows_daemons = Field::Namespace.is(&exempt.daemon_set_namespaces);
        let controllers = CONTROLLERS.iter().map(|(_, user)| *user).chain([CONTROLLER_MANAGER]);
        let first_keys = runners.clone().flat_map(|runner| runner.pod_labels.first()).map(|(key, _)| key);
        Self {
            is_exempt: any([
                is_exempt_namespace.clone(),
                Field::User.is(&exempt.users),
                Field::Group.is(&exempt.groups),
            ]),
            goes_anywhere: any([
                Field::User.is([format!("{NODE_PREFIX}*")]),
                all([is_daemon.clone(), allows_daemons.clone()]),
            ]),
            by_controller: Field::User.is(controllers).shared("byController"),
            by_control_plane: Field::User.is([CONTROLLER_MANAGER, "system:serviceaccount:kube-system:*"]),
            by_runner: any(runners.map(std::slice::from_ref).map(is_creator)),
            has_gitlab_markers: gitlab_markers().shared("marked"),
            has_some_markers: any([gitlab_markers(), Field::LabelKey.is(first_keys)]),
            has_pause_label: Condition::Label(gitlab::PAUSE_LABEL.into(), Pattern::new("true")).shared("pauseLabel"),
            is_exempt_namespace,
            is_daemon,
            allows_daemons,
        }
    }

    pub fn roles(&self, pool: &Pool) -> Roles {
        let runners = pool.runners.iter();
        let markers = |runner: &Runner| {
            if runner.pod_labels.is_empty() { self.has_gitlab_markers.clone() } else { job_markers(runner) }
        };
        // Runners that differ only in their account share one test, which keeps the backstop small.
        let alike = || {
            pool.runners.chunk_by(|a, b| {
                (&a.namespace, &a.job_namespaces, &a.pod_labels) == (&b.namespace, &b.job_namespaces, &b.pod_labels)
            })
        };
        let job = any(alike().map(|alike| all([is_creator(alike), markers(&alike[0])]))).shared("job");
        let pauses_here = any(runners.map(|runner| {
            if runner.pod_labels.is_empty() {
                runs_jobs_here(runner)
            } else {
                all([runs_jobs_here(runner), job_markers(runner)])
            }
        }));
        let pause =
            all([self.has_pause_label.clone(), self.by_controller.clone(), not(self.is_daemon.clone()), pauses_here]);
        let pause = pause.shared("pause");
        let runs_as = |alike: &[Runner]| {
            all([Field::Namespace.is(&alike[0].namespace), Field::Account.is(alike.iter().map(|each| &each.name))])
        };
        let manager = all([self.by_controller.clone(), any(alike().map(runs_as))]);
        let by_runner = all([any(alike().map(is_creator_anywhere)), self.has_gitlab_markers.clone()]);
        Roles {
            member: any([job.clone(), pause.clone(), manager]).shared("member"),
            by_runner: by_runner.shared("byRunner"),
            claims: claims(pool, &job, &pause),
            job,
            pause,
        }
    }
}

/// For each pool, a job of one of its runners that has the namespace and the `podLabels` of no entry. The pool's limits
/// hold for it.
pub fn unmatched_jobs(roles: &[Roles]) -> Vec<Condition> {
    let fits_no_entry = not(any(roles.iter().map(|roles| roles.job.clone()))).shared("fitsNoEntry");
    roles.iter().map(|roles| all([roles.by_runner.clone(), fits_no_entry.clone()])).collect()
}

/// That a pod names the pool's label, and that it names one of its taints.
pub fn asks_for(pool: &Pool) -> [Condition; 2] {
    [any(pool.label.iter().flat_map(|label| [selects(label), requires(label)])), any(pool.taints.iter().map(names))]
}

/// No other pool has injected the pod. What one has injected is not the pod's own asking.
pub fn is_unclaimed(pool: &Pool) -> Condition {
    let labelled = |name: &str| Condition::Label(POOL_LABEL.into(), Pattern::new(name));
    any([not(labelled("*")), labelled(&pool.name)])
}

fn claims(pool: &Pool, job: &Condition, pause: &Condition) -> Vec<Condition> {
    let [by_label, by_taint] = asks_for(pool);
    let is_unclaimed = is_unclaimed(pool);
    let (manual, automatic) = match pool.placement {
        Placement::Manual => (is_unclaimed.clone(), Condition::NEVER),
        _ => (Condition::NEVER, Condition::ALWAYS),
    };
    let of_job = [
        all([manual.clone(), by_label.clone()]),
        all([manual, by_taint.clone()]),
        automatic.clone(),
        Condition::ALWAYS,
    ];
    // A pause pod does not say whose it is, but its runner gives it the placement of its jobs.
    let asking = [all([by_label.clone(), by_taint.clone()]), by_label, by_taint];
    let of_pause =
        asking.map(|asks| all([is_unclaimed.clone(), asks])).into_iter().chain([automatic, Condition::ALWAYS]);
    of_job
        .map(|fits| all([job.clone(), fits]))
        .into_iter()
        .chain(of_pause.map(|fits| all([pause.clone(), fits])))
        .collect()
}

/// The pool's entries for this user's jobs in this namespace, whatever labels they ask of them.
pub fn entries_for<'p>(pool: &'p Pool, user: &str, job_namespace: &str) -> impl Iterator<Item = &'p Runner> {
    let account = account_of(user);
    pool.runners.iter().filter(move |runner| match runner.namespace {
        Some(_) => account.is_some_and(|(home, name)| runner.trusts(home, name, job_namespace)),
        None => runner.name.matches(user) && runner.runs_jobs_in(job_namespace),
    })
}

pub fn is_listed(policy: &Policy, user: &str, job_namespace: &str) -> bool {
    policy.pools.iter().any(|pool| entries_for(pool, user, job_namespace).next().is_some())
}

pub fn gitlab_markers() -> Condition {
    let has_job_label = Condition::Label(gitlab::JOB_LABEL.into(), Pattern::new("*"));
    any([Field::Project.is(["*"]), Field::ProjectByLabel.is(["*"]), has_job_label])
}

pub fn job_markers(runner: &Runner) -> Condition {
    if runner.pod_labels.is_empty() { gitlab_markers() } else { has_labels(&runner.pod_labels) }
}

pub fn has_labels(labels: &[(String, Pattern)]) -> Condition {
    all(labels.iter().map(|(key, value)| Condition::Label(key.clone(), value.clone())))
}

pub fn runs_jobs_here(runner: &Runner) -> Condition {
    Field::Namespace.is(runner.job_namespace_patterns())
}

fn is_creator(alike: &[Runner]) -> Condition {
    let runner = &alike[0];
    let has_many_homes = runner.namespace.as_ref().is_some_and(|home| home.as_str().contains('*'));
    let at_home = (has_many_homes && runner.job_namespaces.is_none()).then_some(Condition::FromHome);
    all([is_user(alike), runs_jobs_here(runner)].into_iter().chain(at_home))
}

/// A stored job in some third namespace is more likely an unlisted runner's.
fn is_creator_anywhere(alike: &[Runner]) -> Condition {
    let is_nearby = any([runs_jobs_here(&alike[0]), Field::Namespace.is(&alike[0].namespace)]);
    all([is_user(alike), any([not(Condition::IsCreatorUnknown), is_nearby])])
}

fn is_user(alike: &[Runner]) -> Condition {
    let field = if alike[0].namespace.is_some() { Field::CreatorAccount } else { Field::Creator };
    field.is(alike.iter().map(Runner::user))
}
