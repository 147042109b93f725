//! Why a policy was refused, and where.

use crate::text::OneLine;

const LABEL_WORD: &str = "at most 63 letters, digits, '-', '_' or '.', starting and ending with a letter or digit";

#[derive(Debug, thiserror::Error)]
#[error("{file}:{}: {}", problem.line.max(1), problem.cause)]
pub struct PolicyError {
    pub(super) file: String,
    pub(super) problem: Box<Problem>,
}

#[derive(Debug)]
pub struct Problem {
    pub line: u64,
    pub cause: Invalid,
}

#[derive(Debug, thiserror::Error)]
pub enum Invalid {
    #[error("the policy is larger than the limit of 1 MiB")]
    TooLarge,
    #[error("the policy is not UTF-8 or UTF-16 text; save it as UTF-8")]
    NotText,
    #[error("{0}")]
    Yaml(String),
    #[error("{0}; quote a value that starts with *")]
    Alias(String),
    #[error("the policy is empty; it needs version and pools")]
    Empty,
    #[error("a second YAML document; list every pool in one policy")]
    SecondDocument,
    #[error("this is a Kubernetes object, not a policy; use the policy.yaml that it holds")]
    KubernetesObject,
    #[error("version {0} is not supported; this release reads version 1")]
    Version(u64),
    #[error("missing key \"{0}\"")]
    Missing(&'static str),
    #[error("{0} needs at least one entry")]
    NoEntry(&'static str),
    #[error("unknown {what} \"{}\"; {}", OneLine(found), hint(found, known))]
    Unknown { what: &'static str, found: String, known: Vec<&'static str> },
    #[error("bad {0} \"{text}\": {2}", text = OneLine(.1))]
    Bad(&'static str, String, ValueError),
    #[error("duplicate {0}; the first is on line {1}")]
    Duplicate(String, u64),
    #[error("placement \"require\" needs nodes.label to select the nodes by")]
    RequireWithoutLabel,
    #[error("nodes.confine needs nodes.label to select the nodes by")]
    ConfineWithoutLabel,
    #[error("pool \"{0}\" confines jobs that may also use this pool's nodes, so this pool needs a nodes.label")]
    SharesConfinedJobs(String),
    #[error("use jobs.arch instead of a selector on {0}: it follows the helper image")]
    ArchSelector(String),
    #[error("the selector {selector} contradicts nodes.label {label}")]
    Contradiction { selector: String, label: String },
    #[error("a runner needs namespace and serviceAccount, or else user and jobNamespaces")]
    RunnerForm,
    #[error("an exception needs a namespace or a requester, since anyone can write labels and name an account")]
    OpenException,
    #[error("the account \"default\" cannot be reserved for a project")]
    DefaultReserved,
    #[error(
        "pool \"{pool}\" gives every job the account \"{account}\", which pool \"{owner}\" reserves for project {id}"
    )]
    ReservedAccount { pool: String, account: String, owner: String, id: String },
    #[error(
        "the jobs of pool \"{pool}\" would get {mark}, which pool \"{owner}\" reserves; list the same runners in \
         that pool too"
    )]
    ReservedNodes { pool: String, mark: String, owner: String },
}

/// What is wrong with one value.
#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error("write {0}")]
    Form(&'static str),
    #[error("the key \"{}\" must be an optional domain and /, then {LABEL_WORD}", OneLine(.0))]
    Key(String),
    #[error("the value \"{}\" must be {LABEL_WORD}", OneLine(.0))]
    Value(String),
    #[error("it must be {LABEL_WORD}")]
    NotLabelWord,
    #[error("it must be a Kubernetes name: lower-case letters, digits and '-'")]
    NotName,
    #[error("use the number from the project's page")]
    NotProjectId,
    #[error("it is empty or holds a control character")]
    NotPrintable,
    #[error("who a pod is depends on it")]
    Identifying,
    #[error("the API server may refuse a pod for it")]
    Checked,
    #[error("Kubernetes manages node.kubernetes.io taints itself")]
    BuiltInTaint,
    #[error("{0}")]
    Part(Box<Invalid>),
}

/// Suggests the word that was probably meant.
fn hint(found: &str, known: &[&str]) -> String {
    let likeness = |candidate: &str| strsim::jaro_winkler(&found.to_lowercase(), &candidate.to_lowercase());
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) > 0.8 => format!("did you mean \"{nearest}\"?"),
        _ => format!("expected one of {}", known.join(", ")),
    }
}
