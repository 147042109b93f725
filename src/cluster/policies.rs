//! The API server's own admission policies, in whichever version it serves them.

use std::time::Duration;

use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};

use super::client::Cluster;
use super::error::ApiError;

/// The API server looks for changed policies once a second.
pub const LOAD_TIME: Duration = Duration::from_secs(2);
const GROUP: &str = "admissionregistration.k8s.io";
pub const VALIDATING: &str = "ValidatingAdmissionPolicy";
pub const VALIDATING_BINDING: &str = "ValidatingAdmissionPolicyBinding";
pub const MUTATING: &str = "MutatingAdmissionPolicy";
pub const MUTATING_BINDING: &str = "MutatingAdmissionPolicyBinding";
pub const NOT_SERVED: &str = "this API server does not serve MutatingAdmissionPolicy, which takes Kubernetes 1.36, or \
    1.34 with the feature gate MutatingAdmissionPolicy and admissionregistration.k8s.io/v1beta1 turned on";

impl Cluster {
    /// `None` where mutating policies are not served.
    pub async fn mutating_version(&self) -> Result<Option<&'static str>, ApiError> {
        for version in ["v1", "v1beta1"] {
            match self.client.list_api_group_resources(&format!("{GROUP}/{version}")).await.map_err(ApiError::from) {
                Ok(list) if list.resources.iter().any(|resource| resource.kind == MUTATING) => {
                    return Ok(Some(version));
                }
                Ok(_) | Err(ApiError::Refused { code: 404, .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    /// The API of any kind in the group of admission policies and webhook configurations.
    pub fn admission(&self, version: &str, kind: &str) -> Api<DynamicObject> {
        Api::all_with(self.client.clone(), &resource(version, kind))
    }
}

pub fn resource(version: &str, kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, version, kind))
}
