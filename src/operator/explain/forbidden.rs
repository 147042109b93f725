//! Turns "Forbidden" into the least Role that would cure it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use super::explanation::Finding;
use crate::control::checksum;

/// Only what can be a Kubernetes name is captured, so no `*` and no YAML gets from a log into a Role.
static DENIAL: LazyLock<Regex> = LazyLock::new(|| {
    let parts = [
        r#"(?:secrets "(?<secret>[a-z0-9.-]{1,253})" is forbidden: )?"#,
        r#"User "system:serviceaccount:(?<home>[a-z0-9-]{1,63}):(?<account>[a-z0-9.-]{1,200})" cannot (?<verb>[a-z]{1,32}) "#,
        r#"resource "(?<resource>[a-z0-9./-]{1,126})" in API group "(?<group>[a-z0-9.-]{0,253})" "#,
        r#"(?:in the namespace "(?<namespace>[a-z0-9-]{1,63})"|at the cluster scope)"#,
    ];
    Regex::new(&parts.concat()).expect("it is constant")
});
const MAX_ROLES: usize = 20;
const MAX_RULES: usize = 50;

/// Who was refused, and where.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Scope {
    is_manager: bool,
    home: String,
    account: String,
    /// `None` is the whole cluster.
    namespace: Option<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Right {
    group: String,
    resource: String,
    verb: String,
    secret: Option<String>,
}

#[derive(Default)]
pub struct Denials(BTreeMap<Scope, BTreeSet<Right>>);

impl Denials {
    pub fn read(&mut self, line: &str, is_manager: bool) {
        // Tools that wrap the error escape its quotes.
        for found in DENIAL.captures_iter(&line.replace('\\', "")) {
            let part = |name: &str| found.name(name).map(|part| part.as_str().to_owned());
            let scope = Scope {
                is_manager,
                home: found["home"].into(),
                account: found["account"].into(),
                namespace: part("namespace"),
            };
            // The manager's Secrets have new names each time.
            let secret =
                part("secret").filter(|_| !is_manager && !["create", "list", "watch"].contains(&&found["verb"]));
            let right = Right {
                group: found["group"].into(),
                resource: found["resource"].into(),
                verb: found["verb"].into(),
                secret,
            };
            if self.0.len() < MAX_ROLES || self.0.contains_key(&scope) {
                let rights = self.0.entry(scope).or_default();
                rights.extend((rights.len() < MAX_RULES).then_some(right));
            }
        }
    }

    pub fn findings(&self) -> impl Iterator<Item = Finding> {
        self.0.iter().map(|(scope, rights)| {
            let Scope { is_manager, home, account, namespace } = scope;
            let refused: Vec<String> =
                rights.iter().map(|right| format!("{} {}", right.verb, right.resource)).collect();
            let place =
                namespace.as_ref().map_or("across the cluster".to_owned(), |namespace| format!("in {namespace}"));
            let (cause, who) =
                if *is_manager { ("manager_forbidden", "The runner's manager") } else { ("job_forbidden", "The job") };
            let message = format!("{who} runs as {home}/{account}, which may not {} {place}.", refused.join(", "));
            Finding {
                warnings: scope.warnings(rights),
                manifest: Some(scope.manifest(rights)),
                ..Finding::new(cause, message, scope.remedy(rights))
            }
        })
    }
}

impl Scope {
    fn remedy(&self, rights: &BTreeSet<Right>) -> String {
        match (self.is_manager, &*self.account) {
            (true, "default") => "Rather than apply this, give the manager an account of its own: set rbac.create, \
                serviceAccount.create and rbac.rules in the runner's chart."
                .into(),
            (true, _) => "Apply this, or set rbac.rules in the runner's chart. `runner-gate doctor` lists the other \
                rights that it lacks."
                .into(),
            _ if self.opens_token(rights) => format!(
                "Apply this only if no runner's manager is in {}. Otherwise have the job work in a namespace of its own.",
                self.namespace.as_deref().unwrap_or("this cluster")
            ),
            _ => "Apply this. The job may then ask for more.".into(),
        }
    }

    fn warnings(&self, rights: &BTreeSet<Right>) -> Vec<String> {
        let Self { is_manager, home, account, .. } = self;
        let who_gets_it = match (account == "default", is_manager) {
            (true, true) => {
                Some(format!("Every job, and every other pod in {home} that names no account, gets this right."))
            }
            (true, false) => Some(format!(
                "Every job, and every other pod in {home} that names no account, gets this right. Give jobs an \
                 account of their own."
            )),
            (false, false) => Some(format!(
                "Every job that runs as {account} gets this right. For one project only, see jobs.projects."
            )),
            (false, true) => None,
        };
        let place = self.namespace.as_deref().unwrap_or("this cluster");
        let token = self.opens_token(rights).then(|| match is_manager {
            true => "This lets such a job read the runner's token.".to_owned(),
            false => format!("If the runner's manager is in {place}, this lets a job read the runner's token."),
        });
        who_gets_it.into_iter().chain(token).collect()
    }

    fn opens_token(&self, rights: &BTreeSet<Right>) -> bool {
        let reaches_jobs = !self.is_manager || self.account == "default";
        let is_beside_the_runner = self.namespace.as_ref().is_none_or(|namespace| *namespace == self.home);
        reaches_jobs && is_beside_the_runner && rights.iter().any(Right::leads_to_secrets)
    }

    fn manifest(&self, rights: &BTreeSet<Right>) -> String {
        let kind = if self.namespace.is_some() { "Role" } else { "ClusterRole" };
        // A name of its own for each set of rights, so that applying the next does not take these away.
        let digest = rights
            .iter()
            .map(|right| format!("{} {} {} {:?};", right.group, right.resource, right.verb, right.secret))
            .collect::<String>();
        let name = format!("{}-{}", self.account, &checksum(&(digest + &self.home))[..8]);
        let mut metadata = json!({"name": name});
        self.namespace.iter().for_each(|namespace| metadata["namespace"] = json!(namespace));
        let rule = |right: &Right| {
            let mut rule = json!({"apiGroups": [right.group], "resources": [right.resource], "verbs": [right.verb]});
            right.secret.iter().for_each(|secret| rule["resourceNames"] = json!([secret]));
            rule
        };
        // JSON is YAML, and keeps a name such as 1e3 or "no" a string.
        let head =
            |kind: &str| format!("---\napiVersion: rbac.authorization.k8s.io/v1\nkind: {kind}\nmetadata: {metadata}\n");
        let rules: String = rights.iter().map(rule).map(|rule: Value| format!("  - {rule}\n")).collect();
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name});
        let subject = json!({"kind": "ServiceAccount", "namespace": self.home, "name": self.account});
        format!(
            "{}rules:\n{rules}{}roleRef: {role}\nsubjects:\n  - {subject}\n",
            head(kind),
            head(&format!("{kind}Binding"))
        )
    }
}

impl Right {
    fn leads_to_secrets(&self) -> bool {
        let makes_pods = [
            "pods",
            "deployments",
            "replicasets",
            "statefulsets",
            "daemonsets",
            "jobs",
            "cronjobs",
            "replicationcontrollers",
        ];
        let is_write = ["create", "update", "patch"].contains(&&*self.verb);
        match &*self.resource {
            "secrets" => self.verb != "delete",
            "pods/exec" | "pods/attach" | "pods/ephemeralcontainers" | "serviceaccounts/token" | "nodes/proxy" => true,
            resource => {
                (is_write && (makes_pods.contains(&resource) || self.group == "rbac.authorization.k8s.io"))
                    || ["impersonate", "bind", "escalate"].contains(&&*self.verb)
            }
        }
    }
}
