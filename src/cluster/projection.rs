//! The fields that we read of any object that we follow.

use std::borrow::Cow;
use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Resource;
use kube::api::{ApiResource, ObjectMeta};
use kube::core::DynamicResourceScope;
use serde::Deserialize;

use crate::engine::pod::resources::Resources;

/// No field that it skips, such as deeply nested `managedFields` on someone's account, can break a list.
/// `Part` is what is read of the spec and of the status.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound = "Part: Default + Deserialize<'de>")]
pub struct Projection<Part = NodePart> {
    #[serde(with = "Metadata")]
    pub metadata: ObjectMeta,
    pub spec: Part,
    pub status: Part,
    pub image_pull_secrets: Vec<core::LocalObjectReference>,
    pub automount_service_account_token: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodePart {
    pub taints: Vec<core::Taint>,
    pub unschedulable: bool,
    pub allocatable: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    namespace: Option<String>,
    resource_version: Option<String>,
    uid: Option<String>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
}

impl Metadata {
    fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
        let Self {
            name,
            namespace,
            resource_version,
            uid,
            creation_timestamp,
            deletion_timestamp,
            labels,
            annotations,
        } = Deserialize::deserialize(deserializer)?;
        Ok(ObjectMeta {
            name,
            namespace,
            resource_version,
            uid,
            creation_timestamp,
            deletion_timestamp,
            labels,
            annotations,
            ..ObjectMeta::default()
        })
    }
}

impl<Part> Resource for Projection<Part> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(kind: &ApiResource) -> Cow<'_, str> {
        kind.kind.as_str().into()
    }

    fn group(kind: &ApiResource) -> Cow<'_, str> {
        kind.group.as_str().into()
    }

    fn version(kind: &ApiResource) -> Cow<'_, str> {
        kind.version.as_str().into()
    }

    fn plural(kind: &ApiResource) -> Cow<'_, str> {
        kind.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
