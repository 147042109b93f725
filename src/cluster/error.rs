//! A failed API call, in words for an operator.

use crate::engine::text::OneLine;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("a missing RBAC right: {0}")]
    MissingRight(String),
    #[error("{}", OneLine(message))]
    Refused { code: u16, message: String },
    /// The parser's own message could quote the object.
    #[error("the API server's answer could not be decoded")]
    Undecodable,
    #[error("cannot reach the API server: {}", .0.root_cause())]
    Unreachable(anyhow::Error),
}

impl ApiError {
    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Refused { code: 409, .. })
    }

    pub fn is_forbidden(&self) -> bool {
        matches!(self, Self::MissingRight(_) | Self::Refused { code: 403, .. })
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.code == 403 && status.message.contains(" cannot ") => {
                Self::MissingRight(status.message)
            }
            // kube reads a watch event that it cannot decode as a Status with nothing in it.
            kube::Error::Api(status) if status.code == 0 => Self::Undecodable,
            kube::Error::Api(status) => Self::Refused { code: status.code, message: status.message },
            kube::Error::SerdeError(_) => Self::Undecodable,
            other => Self::Unreachable(other.into()),
        }
    }
}
