//! Kubernetes Events. Their names are chosen, not generated, so that replicas do not repeat one another.

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, PostParams};

use crate::cluster::{ApiError, Cluster};

pub struct Notice {
    /// Unique for this occurrence.
    pub name: String,
    pub about: ObjectReference,
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Cluster {
    pub(super) async fn notify(&self, notice: Notice) -> Result<(), ApiError> {
        let events = self.within::<Event>(notice.about.namespace.as_deref().unwrap_or_default());
        let now = Time(Timestamp::now());
        let event = Event {
            metadata: ObjectMeta { name: Some(notice.name), ..ObjectMeta::default() },
            involved_object: notice.about,
            type_: Some(if notice.is_warning { "Warning" } else { "Normal" }.to_owned()),
            reason: Some(notice.reason.to_owned()),
            message: Some(notice.message),
            source: Some(EventSource { component: Some("runner-gate".to_owned()), host: None }),
            count: Some(1),
            first_timestamp: Some(now.clone()),
            last_timestamp: Some(now),
            ..Event::default()
        };
        match events.create(&PostParams::default(), &event).await.map_err(ApiError::from) {
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }
}

pub(super) fn reference(api_version: &str, kind: &str, namespace: &str, name: &str) -> ObjectReference {
    ObjectReference {
        api_version: Some(api_version.to_owned()),
        kind: Some(kind.to_owned()),
        namespace: Some(namespace.to_owned()),
        name: Some(name.to_owned()),
        ..ObjectReference::default()
    }
}
