//! Keeps the ValidatingAdmissionPolicy that the manifests own in step with the policy.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, ensure};
use k8s_openapi::api::admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding};
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::apply::apply;
use super::claim::{Claim, checksum};
use super::follower::Follower;
use crate::cluster::{ApiError, Cluster};
use crate::native::backstop::{Backstop, compile};
use crate::rules::Rules;
use crate::server::State;

const MANAGER: &str = "runner-gate-backstop";
const CHECKSUM: &str = "runner-gate/checksum";
/// A label that no pod has. Even an empty policy costs the API server time for each pod that its binding matches.
const OFF_LABEL: &str = "runner-gate/backstop-is-off";

/// The backstop's two objects, as last read.
pub struct Installed {
    policy: ValidatingAdmissionPolicy,
    binding: ValidatingAdmissionPolicyBinding,
}

pub async fn maintain(cluster: Cluster, state: Arc<State>, changes: watch::Receiver<()>) {
    let mut follower = Follower::new(&state, "backstop", changes);
    let mut claim = Claim::default();
    loop {
        let rules = follower.rules();
        follower.attempt(publish(&cluster, &rules, &mut claim)).await;
        follower.wait_for_news().await;
    }
}

async fn publish(cluster: &Cluster, rules: &Rules, claim: &mut Claim) -> anyhow::Result<()> {
    let Some(mut installed) = Installed::read(cluster).await? else {
        let name = cluster.installation.child("backstop");
        ensure!(
            !rules.policy.backstop,
            "the policy asks for the backstop, but {name} or its binding does not exist; apply the manifests"
        );
        return Ok(());
    };
    let wanted = compile(rules);
    let wanted_checksum = checksum_of(&json!(wanted));
    if claim.should_write(&wanted_checksum, installed.found().as_deref(), Instant::now()) {
        match installed.write(cluster, &wanted).await {
            // The last policy's backstop could reject what this one admits.
            Err(error) if error.is_unacceptable() => {
                installed.write(cluster, &Backstop::default()).await?;
                tracing::error!(%error, "the policy is too large for the backstop, which is now off");
            }
            written => written.context("cannot publish the backstop")?,
        }
        claim.wrote(&wanted_checksum);
    }
    installed.switch_binding(cluster).await.context("cannot switch the backstop's binding")
}

impl Installed {
    pub async fn read(cluster: &Cluster) -> Result<Option<Self>, ApiError> {
        let name = cluster.installation.child("backstop");
        let (policy, binding) = (cluster.all().get_opt(&name).await?, cluster.all().get_opt(&name).await?);
        Ok(policy.zip(binding).map(|(policy, binding)| Self { policy, binding }))
    }

    pub fn is_on(&self) -> bool {
        self.has_validations() && !self.is_binding_off()
    }

    pub fn is_current(&self, rules: &Rules) -> bool {
        let wanted = compile(rules);
        checksum_of(&json!(self.policy.spec)) == checksum_of(&json!(wanted)) && self.is_on() != wanted.is_off()
    }

    fn has_validations(&self) -> bool {
        self.policy
            .spec
            .as_ref()
            .and_then(|spec| spec.validations.as_ref())
            .is_some_and(|validations| !validations.is_empty())
    }

    fn is_binding_off(&self) -> bool {
        !json!(self.binding.spec)["matchResources"]["objectSelector"]["matchLabels"][OFF_LABEL].is_null()
    }

    /// The checksum of what is in place, if a replica wrote it.
    fn found(&self) -> Option<String> {
        let actual = checksum_of(&json!(self.policy.spec));
        (self.policy.annotations().get(CHECKSUM) == Some(&actual)).then_some(actual)
    }

    async fn write(&mut self, cluster: &Cluster, backstop: &Backstop) -> Result<(), ApiError> {
        let spec = json!(backstop);
        let fields = json!({"metadata": {"annotations": {CHECKSUM: checksum_of(&spec)}}, "spec": spec});
        self.policy = apply(&cluster.all(), &self.policy, MANAGER, fields).await?;
        Ok(())
    }

    async fn switch_binding(&self, cluster: &Cluster) -> Result<(), ApiError> {
        let has_own_scope = !json!(self.binding.spec)["matchResources"].is_null();
        let fields = match self.has_validations() {
            true if self.is_binding_off() => json!({}),
            false if !has_own_scope => {
                json!({"spec": {"matchResources": {"objectSelector": {"matchLabels": {OFF_LABEL: "true"}}}}})
            }
            _ => return Ok(()),
        };
        apply(&cluster.all(), &self.binding, MANAGER, fields).await.map(drop)
    }
}

fn checksum_of(spec: &Value) -> String {
    checksum(&json!([spec["matchConditions"], spec["variables"], spec["validations"]]).to_string())
}
