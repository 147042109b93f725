//! The changes that can be made to a pod.

use std::fmt::{self, Display};

use crate::policy::{Label, Taint};
use crate::text::OneLine;

#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    Label(Label),
    Tolerate(Taint),
    Select(Label),
    Prefer(Label),
    Avoid(Label),
    Account(String),
    PullSecret(String),
    DropToken,
}

impl Display for Edit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Label(label) => write!(out, "label {label}"),
            Self::Tolerate(taint) => write!(out, "toleration {taint}"),
            Self::Select(label) => write!(out, "node selector {label}"),
            Self::Prefer(label) => write!(out, "preferred affinity for {label}"),
            Self::Avoid(label) => write!(out, "required affinity against {label}"),
            Self::Account(name) => write!(out, "service account {name}"),
            Self::PullSecret(name) => write!(out, "image pull secret {}", OneLine(name)),
            Self::DropToken => out.write_str("no API token"),
        }
    }
}
