//! The two ValidatingAdmissionPolicies that the manifests own, and their bindings.

use std::marker::PhantomData;

use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::apply::apply;
use super::membership::Checksums;
use super::reconciler::{Compiled, Native};
use super::switches;
use crate::cluster::policies::{VALIDATING, VALIDATING_BINDING, resource};
use crate::cluster::{ApiError, Cluster};
use crate::engine::native::backstop::{Backstop, Part, compile};
use crate::engine::rules::Rules;
use crate::engine::text::checksum;

const MANAGER: &str = "runner-gate-backstop";
/// A label that no pod has. Even an empty policy costs the API server time for each pod that its binding matches.
const OFF_LABEL: &str = "runner-gate/backstop-is-off";

/// Which of the two.
pub trait Which {
    const PART: Part;
}

pub struct Nodes;
pub struct Accounts;

impl Which for Nodes {
    const PART: Part = Part::Nodes;
}

impl Which for Accounts {
    const PART: Part = Part::Accounts;
}

/// A policy and its binding, as last read.
pub struct Installed<W> {
    policy: DynamicObject,
    binding: DynamicObject,
    which: PhantomData<W>,
}

impl<W: Which> Installed<W> {
    pub async fn find(cluster: &Cluster) -> Result<Option<Self>, ApiError> {
        let name = cluster.installation.child(W::PART.suffix());
        let policy = cluster.admission("v1", VALIDATING).get_opt(&name).await?;
        let binding = cluster.admission("v1", VALIDATING_BINDING).get_opt(&name).await?;
        Ok(policy.zip(binding).map(|(policy, binding)| Self { policy, binding, which: PhantomData }))
    }

    pub fn is_on(&self) -> bool {
        self.has_validations() && !self.is_binding_off()
    }

    pub fn is_current(&self, rules: &Rules) -> bool {
        let wanted = Compiled::<Self>::new(rules);
        self.checksum() == wanted.checksum && self.is_on() != wanted.is_off()
    }

    fn has_validations(&self) -> bool {
        self.policy.data["spec"]["validations"].get(0).is_some()
    }

    fn is_binding_off(&self) -> bool {
        !self.binding.data["spec"]["matchResources"]["objectSelector"]["matchLabels"][OFF_LABEL].is_null()
    }
}

impl<W: Which> Native for Installed<W> {
    const TASK: &'static str = match W::PART {
        Part::Nodes => "backstop",
        Part::Accounts => "account-rules",
    };
    const NAME: &'static str = match W::PART {
        Part::Nodes => "the backstop",
        Part::Accounts => "the backstop for accounts",
    };
    type Rules = Backstop;

    fn compile(rules: &Rules) -> Backstop {
        compile(rules, W::PART)
    }

    fn checksum_of(rules: &Backstop) -> String {
        checksum_of(&json!(rules))
    }

    fn in_checksums(version: &Checksums) -> &str {
        match W::PART {
            Part::Nodes => &version.backstop,
            Part::Accounts => &version.accounts,
        }
    }

    async fn read(cluster: &Cluster) -> Result<Result<Self, &'static str>, ApiError> {
        match Self::find(cluster).await {
            Err(error) if error.is_forbidden() => Ok(Err("it lacks the rights; upgrade the chart")),
            found => Ok(found?.ok_or("it or its binding does not exist; apply the manifests")),
        }
    }

    fn checksum(&self) -> String {
        checksum_of(&switches::ignored(self.policy.data["spec"].clone()))
    }

    /// This is right whatever was written since the read, so it cannot conflict.
    async fn lift(&mut self, cluster: &Cluster) -> Result<(), ApiError> {
        self.policy.metadata.resource_version = None;
        self.write(cluster, &Backstop::default()).await
    }

    async fn write(&mut self, cluster: &Cluster, backstop: &Backstop) -> Result<(), ApiError> {
        let fields = json!({"spec": backstop});
        let api = cluster.admission("v1", VALIDATING);
        self.policy = apply(&api, &resource("v1", VALIDATING), &self.policy, MANAGER, fields).await?;
        Ok(())
    }

    /// Switches the binding on or off with the policy.
    async fn tidy(&mut self, cluster: &Cluster) -> Result<(), ApiError> {
        let has_own_scope = !self.binding.data["spec"]["matchResources"].is_null();
        let fields = match self.has_validations() {
            true if self.is_binding_off() => json!({}),
            false if !has_own_scope => {
                json!({"spec": {"matchResources": {"objectSelector": {"matchLabels": {OFF_LABEL: "true"}}}}})
            }
            _ => return Ok(()),
        };
        let api = cluster.admission("v1", VALIDATING_BINDING);
        apply(&api, &resource("v1", VALIDATING_BINDING), &self.binding, MANAGER, fields).await.map(drop)
    }
}

fn checksum_of(spec: &Value) -> String {
    let is_off = spec["validations"].as_array().is_none_or(Vec::is_empty);
    let fields =
        ["matchConditions", "variables", "validations"].map(|field| if is_off { &Value::Null } else { &spec[field] });
    checksum(&json!(fields).to_string())
}
