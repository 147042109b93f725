//! The one record of a suspension: a ConfigMap that no manifest holds, so that no upgrade or sync can replace it.

use anyhow::Context;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde::Serialize;
use serde_json::json;

use crate::cluster::registration::Registration;
use crate::cluster::{ApiError, Cluster};
use crate::engine::policy::{Mode, Policy};
use crate::engine::text::OneLine;

pub const SUFFIX: &str = "suspension";
pub(super) const MANAGER: &str = "runner-gate-suspend";
/// Where release 0.3.0 kept a suspension, which an upgrade must leave in place.
const OLD_ANNOTATION: &str = "runner-gate/suspended";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Suspension {
    /// Stop rejecting, steering and confining; keep injecting, and keep the account rules
    Rejections,
    /// Stop everything: no pod is sent to the webhook, changed or rejected
    All,
}

/// The last `suspend` or `resume`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Record {
    pub suspended: Option<Suspension>,
    pub by: String,
    pub at: String,
    /// Replicas confirm a record by this.
    #[serde(skip)]
    pub version: String,
}

impl Suspension {
    /// What is left of the policy.
    pub fn lower(self, policy: Policy) -> Policy {
        match self {
            Self::Rejections => policy.without_rejections(),
            Self::All => policy.in_mode(Mode::Audit),
        }
    }

    pub fn effect(self) -> &'static str {
        match self {
            Self::Rejections => {
                "no pod is kept off a pool and no job is confined, but jobs are injected and the account rules hold"
            }
            Self::All => {
                "any job can name any account, no job is confined or injected, and any pod can use a pool's nodes"
            }
        }
    }
}

impl Record {
    pub async fn read(cluster: &Cluster) -> anyhow::Result<Self> {
        let registration = Registration::read(cluster).await?;
        let old = registration.0.iter().find_map(|each| each.object.annotations().get(OLD_ANNOTATION)?.parse().ok());
        if old.is_some() {
            return Ok(Self { suspended: old, ..Self::default() });
        }
        let name = cluster.installation.child(SUFFIX);
        let stored = api(cluster).get_opt(&name).await.map_err(ApiError::from);
        Ok(stored.with_context(|| format!("cannot read ConfigMap {name}"))?.map(Self::from).unwrap_or_default())
    }

    pub async fn write(cluster: &Cluster, suspension: Option<Suspension>) -> anyhow::Result<Self> {
        let registration = Registration::read(cluster).await?;
        let name = cluster.installation.child(SUFFIX);
        let record = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": name, "ownerReferences": [registration.owner()]},
            "data": {
                "suspended": suspension.map_or("nothing", Into::into),
                "by": own_user(cluster).await.unwrap_or_default(),
                "at": format!("{:.3}", jiff::Timestamp::now()),
            },
        });
        let written = api(cluster).patch(&name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(record)).await;
        let written = written.map_err(ApiError::from).with_context(|| format!("cannot write ConfigMap {name}"))?;
        for old in registration.0.iter().filter(|each| each.object.annotations().contains_key(OLD_ANNOTATION)) {
            let removal = Patch::Merge(json!({"metadata": {"annotations": {OLD_ANNOTATION: null}}}));
            let configurations = cluster.admission("v1", old.kind);
            configurations
                .patch(&old.object.name_any(), &PatchParams::default(), &removal)
                .await
                .map_err(ApiError::from)?;
        }
        Ok(written.into())
    }

    /// "`runner-gate suspend all` is in force (by jo, at 2027-01-05T10:00:00.000Z), so ...". `None` if nothing is.
    pub fn in_words(&self) -> Option<String> {
        let suspension = self.suspended?;
        let by = if self.by.is_empty() { "an unknown user" } else { &self.by };
        let at = if self.at.is_empty() { "an unknown time" } else { &self.at };
        let what: &str = suspension.into();
        Some(format!(
            "`runner-gate suspend {what}` is in force (by {}, at {}), so {}",
            OneLine(by),
            OneLine(at),
            suspension.effect()
        ))
    }
}

impl From<ConfigMap> for Record {
    fn from(stored: ConfigMap) -> Self {
        let mut data = stored.data.unwrap_or_default();
        let mut take = |key: &str| data.remove(key).unwrap_or_default();
        Self {
            suspended: take("suspended").parse().ok(),
            by: take("by"),
            at: take("at"),
            version: stored.metadata.resource_version.unwrap_or_default(),
        }
    }
}

fn api(cluster: &Cluster) -> Api<ConfigMap> {
    cluster.within(&cluster.installation.namespace)
}

async fn own_user(cluster: &Cluster) -> Option<String> {
    let reviews = Api::<SelfSubjectReview>::all(cluster.client.clone());
    reviews.create(&PostParams::default(), &SelfSubjectReview::default()).await.ok()?.status?.user_info?.username
}
