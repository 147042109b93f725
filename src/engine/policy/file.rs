//! The policy file as written. The doc comments here become the JSON Schema's descriptions.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::anyhow;
use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer};
use serde_json::json;
use serde_saphyr::{Error, Spanned};

use super::error::{Problem, unknown};
use super::model::ARCHITECTURES;
use crate::engine::text::yaml;

/// A ConfigMap holds no more than this.
pub const MAX_BYTES: usize = 1 << 20;
/// The policy that the manifests ship.
pub const DEFAULT: &str = include_str!("default.yaml");

/// A runner-gate policy.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    /// The version of this format.
    #[schemars(extend("const" = 1))]
    pub version: At<u64>,
    /// audit changes nothing; warn injects jobs; enforce (the default) also steers and rejects other pods.
    #[schemars(transform = one_of(&["audit", "warn", "enforce"]))]
    pub mode: Option<Word>,
    /// Groups of runners, each with its nodes and what its jobs get.
    pub pools: At<Vec<Pool>>,
    /// Pods that are never rejected or steered.
    pub exempt: Option<Exempt>,
    /// Narrow ways onto the nodes, for pods such as a storage helper.
    pub exceptions: Option<Vec<At<Exception>>>,
    /// What the API server goes on rejecting while the webhook is down. Unset: jobs that break projects, allowedAccounts or confine. True: other pods too. False: nothing.
    pub backstop: Option<bool>,
    /// Also inject inside the API server, so that jobs are not missed while the webhook is down.
    #[serde(rename = "injectNatively")]
    pub inject_natively: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pool {
    /// The value of the runner-gate/pool label on its job pods.
    pub name: Word,
    /// Overrides the policy's mode.
    #[schemars(transform = one_of(&["audit", "warn", "enforce"]))]
    pub mode: Option<Word>,
    /// The runner managers that this pool trusts.
    pub runners: At<Vec<At<Runner>>>,
    /// Leave out where no node is dedicated.
    pub nodes: Option<Nodes>,
    /// What job pods get besides the pool's nodes.
    pub jobs: Option<Jobs>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Runner {
    /// The manager's namespace; * is a wildcard.
    pub namespace: Option<Word>,
    /// The manager's service account; * is a wildcard.
    pub service_account: Option<Word>,
    /// Instead of those two, a manager that is no service account; * is a wildcard. Needs jobNamespaces.
    pub user: Option<Word>,
    /// Where its job pods run; * is a wildcard. Defaults to the manager's namespace.
    pub job_namespaces: Option<At<Vec<Word>>>,
    /// Recognise job pods by all of these labels (* is a wildcard in values) instead of GitLab's markers.
    pub pod_labels: Option<Entries>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Nodes {
    /// As kubectl taint spells them: key=value:Effect or key:Effect.
    pub taints: Option<Vec<Word>>,
    /// The nodes' label, as key=value.
    pub label: Option<Word>,
    /// Whether jobs may use, prefer (the default) or require nodes with the label. With manual, the runner sends them there.
    #[schemars(transform = one_of(&["allow", "prefer", "require", "manual"]))]
    pub placement: Option<Word>,
    /// Which jobs must stay on the nodes with the label: none (the default), the privileged ones, or all.
    #[schemars(transform = one_of(&["none", "privileged", "all"]))]
    pub confine: Option<Word>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Jobs {
    /// The architecture to select where neither the pod nor its helper image names one.
    #[schemars(transform = one_of(&[&ARCHITECTURES[..], &["x86_64", "aarch64"]].concat()))]
    pub arch: Option<Word>,
    /// Replaces the default account, where it exists.
    pub service_account: Option<Word>,
    /// More node selector entries. They reserve nothing.
    pub node_selector: Option<Entries>,
    /// More tolerations, spelled like taints, or as key=*:Effect for any value. They reserve nothing.
    pub tolerations: Option<Vec<Word>>,
    /// If set, a job may name only these accounts, default, or the one that the policy gives it; * is a wildcard.
    pub allowed_accounts: Option<Vec<Word>>,
    /// Labels to add. The pod's own win.
    pub labels: Option<Entries>,
    /// Annotations to add. The pod's own win.
    pub annotations: Option<Entries>,
    /// Accounts reserved for single GitLab projects.
    pub projects: Option<Vec<Project>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Project {
    /// The project's numeric id in GitLab.
    #[schemars(extend("pattern" = "^\\s*\\+?[0-9]+\\s*$"))]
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

/// A pod that matches all that is given is neither rejected nor steered. It needs namespace or requester.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Exception {
    /// The pod's namespace; * is a wildcard.
    pub namespace: Option<Word>,
    /// The user who creates the pod; * is a wildcard.
    pub requester: Option<Word>,
    /// The pod's own service account; * is a wildcard.
    pub service_account: Option<Word>,
    /// Labels that the pod has; * is a wildcard in values.
    pub pod_labels: Option<Entries>,
    /// Whose nodes it may use. Defaults to every pool's.
    pub pools: Option<At<Vec<Word>>>,
    /// Why. It is logged with each use.
    pub reason: Word,
    /// The last day on which it holds, in UTC, such as 2027-03-31.
    pub expires: Option<Word>,
}

/// A value and the line that it stands on.
pub struct At<T> {
    pub value: T,
    pub line: u64,
}

pub type Word = At<String>;
pub type Entries = BTreeMap<String, Word>;

impl<T> At<T> {
    pub fn problem(&self, cause: anyhow::Error) -> Problem {
        Problem { line: self.line, cause }
    }
}

impl Word {
    /// Parses the value without the spaces that come with pasted text.
    pub fn parse<T>(&self, parser: impl FnOnce(&str) -> anyhow::Result<T>) -> Result<T, Problem> {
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
        let mut schema = T::json_schema(generator);
        // The reader takes a bare 123 or true as text.
        if schema.get("type").is_some_and(|kind| kind == "string") {
            schema.insert("type".into(), json!(["string", "number", "boolean"]));
        }
        schema
    }
}

/// The list is for an editor's completion. The pattern takes any letter case, as the reader does.
fn one_of(words: &[&str]) -> impl FnMut(&mut Schema) + use<> {
    let any_case =
        |word: &&str| word.chars().map(|each| format!("[{each}{}]", each.to_ascii_uppercase())).collect::<String>();
    let pattern = format!(r"^\s*({})\s*$", words.iter().map(any_case).collect::<Vec<_>>().join("|"));
    let options = json!([{"enum": words}, {"type": ["string", "null"], "pattern": pattern}]);
    move |schema| drop(schema.insert("anyOf".into(), options.clone()))
}

/// The JSON Schema of the file, for editors.
pub fn schema() -> Schema {
    schemars::generate::SchemaSettings::draft07().into_generator().into_root_schema_for::<Policy>()
}

pub fn read(bytes: &[u8]) -> Result<Policy, Problem> {
    if bytes.len() > MAX_BYTES {
        return Err(Problem { line: 1, cause: anyhow!("the policy is larger than the limit of 1 MiB") });
    }
    let mut documents: Vec<Policy> =
        serde_saphyr::from_multiple_with_options(&decode(bytes)?, yaml::options()).map_err(|error| explain(&error))?;
    match documents.len() {
        0 => Err(Problem { line: 1, cause: anyhow!("the policy is empty; it needs version and pools") }),
        1 => Ok(documents.remove(0)),
        _ => Err(documents[1].version.problem(anyhow!("a second YAML document; list every pool in one policy"))),
    }
}

/// Version 1 takes UTF-16 with no byte order mark, and no-break spaces for spaces.
fn decode(bytes: &[u8]) -> Result<String, Problem> {
    let unmarked = match bytes {
        [1..=255, 0, ..] => UTF_16LE,
        [0, 1..=255, ..] => UTF_16BE,
        _ => UTF_8,
    };
    let (text, _, is_malformed) = unmarked.decode(bytes);
    if is_malformed {
        let before = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        return Err(Problem {
            line: before.split('\n').count() as u64,
            cause: anyhow!("the policy is not UTF-8 or UTF-16 text; save it as UTF-8"),
        });
    }
    Ok(text.replace('\u{a0}', " "))
}

fn explain(error: &Error) -> Problem {
    let cause = match error.without_snippet() {
        Error::SerdeUnknownField { field, .. } if field == "apiVersion" || field == "kind" => {
            anyhow!("this is a Kubernetes object, not a policy; use the policy.yaml that it holds")
        }
        Error::SerdeUnknownField { field, expected, .. } => unknown("key", field, expected),
        Error::SerdeMissingField { field, .. } => anyhow!("missing key \"{field}\""),
        // YAML reads an unquoted wildcard as an alias.
        other if matches!(other, Error::UnknownAnchor { .. }) || yaml::cause(other).contains("alias") => {
            anyhow!("{}; quote a value that starts with *", yaml::cause(other))
        }
        other => anyhow!(yaml::cause(other)),
    };
    Problem { line: error.location().map_or(1, |location| location.line()), cause }
}
