//! A safe cure for a job's "Forbidden": one that never leads to `default`, or to the runner's token.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use super::explanation::Finding;
use crate::engine::text::checksum;
use crate::gitlab::failure::log::JobLog;

/// Only what can be a Kubernetes name is captured, so no `*` and no YAML gets from a log into a Role.
static DENIAL: LazyLock<Regex> = LazyLock::new(|| {
    let parts = [
        r#"User "system:serviceaccount:([a-z0-9-]{1,63}):([a-z0-9.-]{1,200})" cannot ([a-z]{1,32}) "#,
        r#"resource "([a-z0-9./-]{1,126})" in API group "([a-z0-9.-]{0,253})" "#,
        r#"(?:in the namespace "([a-z0-9-]{1,63})"|at the cluster scope)"#,
    ];
    Regex::new(&parts.concat()).expect("it is constant")
});
const RBAC: &str = "rbac.authorization.k8s.io";

/// Who was refused, and where.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Scope {
    home: String,
    account: String,
    /// `None` is the whole cluster.
    namespace: Option<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Right {
    verb: String,
    resource: String,
    group: String,
}

pub fn with_cure(mut finding: Finding, log: &JobLog) -> Finding {
    let output = log.output.iter().map(|line| line.replace('\\', "")).collect::<Vec<_>>().join("\n");
    let denials = DENIAL.captures_iter(&output).map(|found| {
        let [home, account, verb, resource, group] = [1, 2, 3, 4, 5].map(|index| found[index].to_owned());
        (Scope { home, account, namespace: found.get(6).map(|it| it.as_str().into()) }, Right { verb, resource, group })
    });
    let denials = Vec::from_iter(denials.collect::<BTreeSet<_>>());
    let (mut advice, mut manifest) = (Vec::new(), String::new());
    for alike in denials.chunk_by(|a, b| a.0 == b.0) {
        let (scope, rights) = (&alike[0].0, alike.iter().map(|(_, right)| right).collect::<Vec<_>>());
        let refused: Vec<String> = rights.iter().map(|right| format!("{} {}", right.verb, right.resource)).collect();
        let place = scope.namespace.as_ref().map_or("across the cluster".into(), |namespace| format!("in {namespace}"));
        finding.details.push(format!("{}/{} may not {} {place}", scope.home, scope.account, refused.join(", ")));
        match scope.cure(&rights, log.deploys()) {
            Err(why) => advice.push(why),
            Ok(yaml) => {
                advice.push("Apply the YAML below.".to_owned());
                finding.warnings.push(format!(
                    "Every job that runs as {} gets this. For one project only, see jobs.projects.",
                    scope.account
                ));
                manifest += &yaml;
            }
        }
    }
    if !advice.is_empty() {
        advice.dedup();
        finding.warnings.dedup();
        finding.remedy = advice.join(" ");
        finding.operator = Some(finding.remedy.clone());
    }
    Finding { manifest: Some(manifest).filter(|yaml| !yaml.is_empty()), ..finding }
}

impl Scope {
    /// The YAML, or why there is none and what to do instead.
    fn cure(&self, rights: &[&Right], runs_a_deploy_tool: bool) -> Result<String, String> {
        let Self { home, account, namespace } = self;
        if account == "default" {
            return Err(format!(
                "There is no YAML, because a right for default goes to every pod in {home}. Run `kubectl -n {home} create \
                 serviceaccount ci-job`, set jobs.serviceAccount: ci-job in the runner-gate policy (or service_account in \
                 the runner's config), and run the job and explain again."
            ));
        }
        // The manager is beside its jobs as a rule, and these other namespaces lead everywhere.
        let may_hold_token = |name: &&String| *name == home || name.starts_with("kube-") || name.contains("runner");
        let deploys = runs_a_deploy_tool || rights.iter().any(|right| !right.only_reads());
        match namespace.as_ref().filter(|name| !may_hold_token(name)) {
            _ if rights.iter().any(|right| right.grants_rights()) => Err(
                "There is no YAML, because this right would let the job grant itself others. Apply that part yourself."
                    .into(),
            ),
            Some(_) if deploys => Ok(self.binding(&format!("{account}-edit-{home}"), "ClusterRole", "edit")),
            None if rights.iter().any(|right| !right.only_reads()) || (deploys && namespace.is_some()) => Err(
                "There is no YAML, because there such a right leads to the runner's token. Have the job deploy to a \
                 namespace of its own, and bind the ClusterRole edit there."
                    .into(),
            ),
            _ => Ok(self.least_role(rights)),
        }
    }

    fn least_role(&self, rights: &[&Right]) -> String {
        let rule = |it: &&Right| json!({"apiGroups": [it.group], "resources": [it.resource], "verbs": [it.verb]});
        let rules: Value = rights.iter().map(rule).collect();
        // A name of its own for each set of rights, so that applying the next does not take these away.
        let name = format!("{}-{}", self.account, &checksum(&format!("{rules}{}", self.home))[..8]);
        let kind = if self.namespace.is_some() { "Role" } else { "ClusterRole" };
        format!("{}rules: {rules}\n{}", self.head(kind, &name), self.binding(&name, kind, &name))
    }

    fn binding(&self, name: &str, role_kind: &str, role: &str) -> String {
        let role = json!({"apiGroup": RBAC, "kind": role_kind, "name": role});
        let subject = json!({"kind": "ServiceAccount", "namespace": self.home, "name": self.account});
        let kind = if self.namespace.is_some() { "RoleBinding" } else { "ClusterRoleBinding" };
        format!("{}roleRef: {role}\nsubjects: [{subject}]\n", self.head(kind, name))
    }

    /// JSON is YAML, and keeps a name such as 1e3 or "no" a string.
    fn head(&self, kind: &str, name: &str) -> String {
        let mut metadata = json!({"name": name});
        if let Some(namespace) = &self.namespace {
            metadata["namespace"] = json!(namespace);
        }
        format!("---\napiVersion: {RBAC}/v1\nkind: {kind}\nmetadata: {metadata}\n")
    }
}

impl Right {
    /// Whether the right changes nothing, and shows no Secret and no container's inside.
    fn only_reads(&self) -> bool {
        ["get", "list", "watch"].contains(&&*self.verb) && self.resource != "secrets" && !self.resource.contains('/')
    }

    fn grants_rights(&self) -> bool {
        (self.group == RBAC && !self.only_reads()) || ["impersonate", "bind", "escalate"].contains(&&*self.verb)
    }
}
