//! Asks the API server who may do what.

use kube::api::{ApiResource, DynamicObject, GroupVersionKind, PostParams};
use serde_json::json;

use super::client::Cluster;
use super::error::ApiError;
use crate::engine::rules::users::implied_groups;

impl Cluster {
    /// With no user it asks about ourselves. `path` is `resource[.group][/subresource]`. An empty namespace means all.
    pub async fn is_allowed(
        &self,
        user: Option<&str>,
        verb: &str,
        path: &str,
        namespace: &str,
    ) -> Result<bool, ApiError> {
        let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let namespace = if resource == "namespaces" { "" } else { namespace };
        let attributes = json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace});
        let (kind, spec) = match user {
            Some(user) => (
                "SubjectAccessReview",
                json!({"user": user, "groups": implied_groups(user), "resourceAttributes": attributes}),
            ),
            None => ("SelfSubjectAccessReview", json!({"resourceAttributes": attributes})),
        };
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("authorization.k8s.io", "v1", kind));
        let review = DynamicObject::new("", &kind).data(json!({"spec": spec}));
        let answer = kube::Api::all_with(self.client.clone(), &kind).create(&PostParams::default(), &review).await?;
        Ok(answer.data["status"]["allowed"] == true)
    }
}
