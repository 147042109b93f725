//! Who is asking, in CEL: the twin of `decide::identity`.

use super::syntax::{all, any, exists, glob, is_in, matches_any, not, string};
use crate::decide::identity::{
    ACCOUNT_PREFIX, CONTROL_PLANE_PREFIX, CONTROLLER_MANAGER, CONTROLLERS, DAEMON_SET_CONTROLLER, NODE_PREFIX,
};
use crate::pod::gitlab;
use crate::policy::{Policy, Pool, Runner};

const USER: &str = "request.userInfo.username";
const NAMESPACE: &str = "request.namespace";
const NAME: &str = r#"object.metadata.?name.orValue(object.metadata.?generateName.orValue(""))"#;
pub const ACCOUNT: &str = r#"object.spec.?serviceAccountName.orValue("default")"#;
pub const IS_CREATE: &str = r#"request.operation == "CREATE""#;

pub fn is_exempt_namespace(policy: &Policy) -> String {
    matches_any(NAMESPACE, &policy.exempt.namespaces)
}

pub fn is_exempt(policy: &Policy) -> String {
    any([
        is_exempt_namespace(policy),
        matches_any(USER, &policy.exempt.users),
        exists("request.userInfo.?groups.orValue([])", "group", matches_any("group", &policy.exempt.groups)),
    ])
}

/// Pods that no pool ever holds back.
pub fn is_free(policy: &Policy) -> String {
    let is_mirror = format!("{USER}.startsWith({})", string(NODE_PREFIX));
    any([is_exempt(policy), is_mirror, all([is_daemon(), allows_daemons(policy)])])
}

pub fn allows_daemons(policy: &Policy) -> String {
    matches_any(NAMESPACE, &policy.exempt.daemon_set_namespaces)
}

pub fn is_daemon() -> String {
    let has_owner = r#"object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == "DaemonSet")"#;
    any([is_in(USER, [DAEMON_SET_CONTROLLER]), all([is_in(USER, [CONTROLLER_MANAGER]), has_owner.to_owned()])])
}

pub fn is_control_plane() -> String {
    any([is_in(USER, [CONTROLLER_MANAGER]), format!("{USER}.startsWith({})", string(CONTROL_PLANE_PREFIX))])
}

pub fn runs_jobs_here(pool: &Pool) -> String {
    any(pool.runners.iter().map(|runner| matches_any(NAMESPACE, runner.job_namespace_patterns())))
}

/// Wider than the pools' own tests, and the same size for any number of runners.
pub fn may_be_injected(policy: &Policy) -> String {
    let runners = || policy.pools.iter().flat_map(|pool| &pool.runners);
    let users: Vec<String> = runners().map(user_pattern).collect();
    let keys = runners().flat_map(|runner| runner.pod_labels.first()).map(|(key, _)| key);
    let has_markers =
        any([has_gitlab_markers(), exists("object.metadata.?labels.orValue({})", "key", is_in("key", keys))]);
    let is_job = all([glob(USER, &users.iter().map(String::as_str).collect::<Vec<_>>(), "[^:]*"), has_markers]);
    any([is_job, has_label(gitlab::PAUSE_LABEL, Some("true"))])
}

fn has_gitlab_markers() -> String {
    let name_label = format!(r#"{}.orValue("")"#, label(gitlab::NAME_LABEL));
    let is_job_name = |name: &str| {
        format!(
            "({name}.startsWith({}) && {name}.matches({}))",
            string(gitlab::NAME_PREFIX),
            string(&marker_of("[0-9]+"))
        )
    };
    any([is_job_name(NAME), has_label(gitlab::JOB_LABEL, None), is_job_name(&name_label)])
}

/// The part of the pod's name that holds its project's id, or "".
pub fn project_marker() -> String {
    format!(
        r#"({NAME}.startsWith({}) ? {NAME}.find({}) : "")"#,
        string(gitlab::NAME_PREFIX),
        string(&marker_of("[0-9]+"))
    )
}

pub fn marker_of(project: &str) -> String {
    [gitlab::BEFORE_PROJECT, project, gitlab::AFTER_PROJECT].concat()
}

/// The tests that every pool repeats, by the names under which an expression has bound them.
pub struct Roles {
    has_gitlab_markers: String,
    by_controller: String,
}

impl Roles {
    pub fn named(prefix: &str) -> Self {
        Self { has_gitlab_markers: format!("{prefix}marked"), by_controller: format!("{prefix}byController") }
    }

    pub fn definitions() -> [(&'static str, String); 2] {
        let controllers = CONTROLLERS.iter().map(|(_, user)| *user).chain([CONTROLLER_MANAGER]);
        [("marked", has_gitlab_markers()), ("byController", is_in(USER, controllers))]
    }

    pub fn is_job(&self, pool: &Pool) -> String {
        any(pool.runners.iter().map(|runner| all([self.has_markers(runner), is_creator(runner)])))
    }

    pub fn is_pause(&self, pool: &Pool) -> String {
        let gitlab_runners = pool.runners.iter().filter(|runner| runner.is_gitlab());
        let in_job_namespace =
            any(gitlab_runners.map(|runner| matches_any(NAMESPACE, runner.job_namespace_patterns())));
        all([
            self.by_controller.clone(),
            has_label(gitlab::PAUSE_LABEL, Some("true")),
            in_job_namespace,
            not(is_daemon()),
        ])
    }

    pub fn may_use(&self, pool: &Pool) -> String {
        let runs_as_runner = any(pool.runners.iter().map(|runner| {
            let namespace = matches_any(NAMESPACE, std::slice::from_ref(&runner.namespace));
            all([namespace, matches_any(ACCOUNT, std::slice::from_ref(&runner.service_account))])
        }));
        any([self.is_job(pool), self.is_pause(pool), all([self.by_controller.clone(), runs_as_runner])])
    }

    fn has_markers(&self, runner: &Runner) -> String {
        if runner.is_gitlab() {
            return self.has_gitlab_markers.clone();
        }
        all(runner.pod_labels.iter().map(|(key, value)| has_label(key, value.as_deref())))
    }
}

fn is_creator(runner: &Runner) -> String {
    let in_job_namespace = match &runner.job_namespaces {
        Some(patterns) => matches_any(NAMESPACE, patterns),
        None => format!(r#"{USER}.startsWith({} + {NAMESPACE} + ":")"#, string(ACCOUNT_PREFIX)),
    };
    all([in_job_namespace, glob(USER, &[&user_pattern(runner)], "[^:]*")])
}

fn user_pattern(runner: &Runner) -> String {
    format!("{ACCOUNT_PREFIX}{}:{}", runner.namespace.as_str(), runner.service_account.as_str())
}

fn label(key: &str) -> String {
    format!("object.metadata.?labels[?{}]", string(key))
}

fn has_label(key: &str, value: Option<&str>) -> String {
    match value {
        Some(value) => format!("{} == optional.of({})", label(key), string(value)),
        None => format!("{}.hasValue()", label(key)),
    }
}
