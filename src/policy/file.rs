//! The policy file as written. The doc comments here become the JSON Schema's descriptions.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer};
use serde_saphyr::{Error, RenderOptions, Spanned, UserMessageFormatter};

use super::MAX_BYTES;
use super::error::{Problem, unknown};
use crate::text::{self, Inert};

/// A runner-gate policy.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    /// The version of this format.
    #[schemars(extend("const" = 1))]
    pub version: At<u64>,
    /// audit changes nothing; warn injects jobs; enforce (the default) also steers and rejects other pods.
    #[schemars(extend("enum" = ["audit", "warn", "enforce"]))]
    pub mode: Option<Word>,
    /// Groups of runners, each with its nodes and what its jobs get.
    pub pools: At<Vec<Pool>>,
    /// Pods that are never rejected or steered.
    pub exempt: Option<Exempt>,
    /// Keep rejecting inside the API server while the webhook is down.
    pub backstop: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pool {
    /// The value of the runner-gate/pool label on its job pods.
    pub name: Word,
    /// Overrides the policy's mode.
    #[schemars(extend("enum" = ["audit", "warn", "enforce"]))]
    pub mode: Option<Word>,
    /// The runner managers that this pool trusts.
    pub runners: At<Vec<Runner>>,
    /// Leave out where no node is dedicated.
    pub nodes: Option<Nodes>,
    /// What job pods get besides the pool's nodes.
    pub jobs: Option<Jobs>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Runner {
    /// The manager's namespace; * is a wildcard.
    pub namespace: Word,
    /// The manager's service account; * is a wildcard.
    pub service_account: Word,
    /// Where its job pods run; * is a wildcard. Defaults to the manager's namespace.
    pub job_namespaces: Option<At<Vec<Word>>>,
    /// Recognise job pods by all of these labels ("*" is any value) instead of GitLab's markers.
    pub pod_labels: Option<BTreeMap<String, Word>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Nodes {
    /// As kubectl taint spells them: key=value:Effect or key:Effect.
    pub taints: Option<Vec<Word>>,
    /// The nodes' label, as key=value.
    pub label: Option<Word>,
    /// Whether jobs may use, prefer (the default) or require nodes with the label.
    #[schemars(extend("enum" = ["allow", "prefer", "require"]))]
    pub placement: Option<Word>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Jobs {
    /// The architecture to select where neither the pod nor its helper image names one.
    #[schemars(extend("enum" = super::ARCHITECTURES))]
    pub arch: Option<Word>,
    /// Replaces the default account, where it exists.
    pub service_account: Option<Word>,
    /// More node selector entries. They reserve nothing.
    pub node_selector: Option<BTreeMap<String, Word>>,
    /// More tolerations, spelled like taints. They reserve nothing.
    pub tolerations: Option<Vec<Word>>,
    /// Accounts reserved for single GitLab projects.
    pub projects: Option<Vec<Project>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Project {
    /// The project's numeric id in GitLab.
    #[schemars(with = "u64")]
    pub id: Word,
    /// The account that its jobs get, and that no other project's jobs may name.
    pub service_account: Word,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Exempt {
    /// Besides kube-system and runner-gate's own; * is a wildcard.
    pub namespaces: Option<Vec<Word>>,
    /// Requesters by name; * is a wildcard.
    pub users: Option<Vec<Word>>,
    /// Requesters by group; * is a wildcard.
    pub groups: Option<Vec<Word>>,
    /// Whose DaemonSet pods may run on dedicated nodes. Defaults to ["*"].
    pub daemon_set_namespaces: Option<Vec<Word>>,
}

/// A value and the line that it stands on.
pub struct At<T> {
    pub value: T,
    pub line: u64,
}

pub type Word = At<String>;

impl<T> At<T> {
    pub fn problem(&self, cause: impl Into<String>) -> Problem {
        Problem { line: self.line, cause: cause.into() }
    }
}

impl Word {
    /// Parses the value without the spaces that come with pasted text.
    pub fn parse<T>(&self, parser: impl FnOnce(&str) -> Result<T, String>) -> Result<T, Problem> {
        parser(self.value.trim()).map_err(|cause| self.problem(cause))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for At<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = Spanned::<T>::deserialize(deserializer)?;
        Ok(Self { line: spanned.referenced.line(), value: spanned.value })
    }
}

impl<T: JsonSchema> JsonSchema for At<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        T::json_schema(generator)
    }
}

pub fn read(bytes: &[u8]) -> Result<Policy, Problem> {
    let at_top = |cause: &str| Problem { line: 1, cause: cause.to_owned() };
    if bytes.len() > MAX_BYTES {
        return Err(at_top("the policy is larger than the limit of 1 MiB"));
    }
    let text =
        text::decode(bytes).map_err(|error| Problem { line: error.line, cause: format!("the policy {error}") })?;
    let mut documents: Vec<Policy> = serde_saphyr::from_multiple(&text).map_err(|error| explain(&error))?;
    match documents.len() {
        0 => Err(at_top("the policy is empty; it needs version and pools")),
        1 => Ok(documents.remove(0)),
        _ => Err(documents[1].version.problem("a second YAML document; list every pool in one policy")),
    }
}

fn explain(error: &Error) -> Problem {
    let cause = match error.without_snippet() {
        Error::SerdeUnknownField { field, .. } if matches!(field.as_str(), "apiVersion" | "kind") => {
            "this is a Kubernetes object, not a policy; use the policy.yaml that it holds".to_owned()
        }
        Error::SerdeUnknownField { field, expected, .. } => unknown("key", field, expected),
        Error::SerdeMissingField { field, .. } => format!("missing key \"{field}\""),
        other => {
            let message = other.render_with_options(RenderOptions::new(&UserMessageFormatter));
            // YAML reads an unquoted wildcard as an alias.
            let is_alias = matches!(other, Error::UnknownAnchor { .. }) || message.contains("alias");
            let hint = if is_alias { "; quote a value that starts with *" } else { "" };
            format!("{}{hint}", Inert(&message))
        }
    };
    Problem { line: error.location().map_or(1, |location| location.line()), cause }
}
