//! Kubernetes Events. Their names are chosen, not generated, so that replicas do not repeat one another.

use k8s_openapi::api::core::v1::Event;
use kube::api::PostParams;
use serde_json::{Value, json};

use crate::cluster::{ApiError, Cluster};
use crate::engine::text::json::text;

pub struct Notice {
    /// Unique for this occurrence.
    pub name: String,
    /// The Event's `involvedObject`.
    pub about: Value,
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Cluster {
    pub(super) async fn notify(&self, notice: Notice) -> Result<(), ApiError> {
        let (events, now) =
            (self.within::<Event>(text(&notice.about["namespace"])), jiff::Timestamp::now().to_string());
        let event = serde_json::from_value(json!({
            "metadata": {"name": notice.name},
            "involvedObject": notice.about,
            "type": if notice.is_warning { "Warning" } else { "Normal" },
            "reason": notice.reason,
            "message": notice.message,
            "source": {"component": "runner-gate"},
            "count": 1,
            "firstTimestamp": now,
            "lastTimestamp": now,
        }));
        match events
            .create(&PostParams::default(), &event.map_err(kube::Error::SerdeError)?)
            .await
            .map_err(ApiError::from)
        {
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }
}

pub(super) fn pod(namespace: &str, name: &str, uid: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": uid})
}
