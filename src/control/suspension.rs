//! Steps back without deleting anything, whether or not a server runs.
//!
//! A running server reads an annotation. What the API server does by itself gets a match condition that never holds.
//! Both belong to a field manager of their own, so a Helm upgrade or a GitOps sync leaves them in place.

use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use super::backstop;
use crate::cluster::policies::{MUTATING, VALIDATING};
use crate::cluster::registration::{self, PROBE_WEBHOOK, Registration};
use crate::cluster::{ApiError, Cluster};
use crate::native::{export, mutating};
use crate::policy::Mode;

const ANNOTATION: &str = "runner-gate/suspended";
const CONDITION: &str = "runner-gate/not-suspended";
const MANAGER: &str = "runner-gate-suspend";

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Suspension {
    /// Stop rejecting, steering and confining, and keep injecting
    Rejections,
    /// Stop everything: no pod is sent to the webhook, changed or rejected
    All,
}

impl Suspension {
    pub fn of(registration: &Registration) -> Option<Self> {
        registration.0.iter().find_map(|each| each.object.annotations().get(ANNOTATION)?.parse().ok())
    }

    /// The strictest mode that it leaves.
    pub fn mode(self) -> Mode {
        if self == Self::All { Mode::Audit } else { Mode::Warn }
    }
}

/// Puts the installation, and any export, in this state. Returns how many objects there were to change.
pub async fn set(cluster: &Cluster, suspension: Option<Suspension>) -> anyhow::Result<usize> {
    let (installation, stops_all) = (&cluster.installation, suspension == Some(Suspension::All));
    let exported = |suffix: &str| format!("{}-{suffix}", export::PREFIX);
    let validating = [installation.child(backstop::SUFFIX), exported(Mode::Enforce.as_ref())];
    let mut objects = Vec::from(validating.map(|name| ("v1", VALIDATING, name, suspension.is_some())));
    objects.extend(
        registration::objects(installation).into_iter().rev().map(|(kind, name)| ("v1", kind, name, stops_all)),
    );
    if let Some(version) = cluster.mutating_version().await? {
        let names =
            [mutating::PLACEMENT, mutating::ACCOUNT].map(|suffix| [installation.child(suffix), exported(suffix)]);
        objects.extend(names.into_iter().flatten().map(|name| (version, MUTATING, name, stops_all)));
    }

    let mut changed = 0;
    for (version, kind, name, is_off) in objects {
        let api = cluster.admission(version, kind);
        let Some(found) = api.get_opt(&name).await.map_err(ApiError::from)? else { continue };
        let mut fields = json!(found.types);
        fields["metadata"] = json!({"name": name, "uid": found.uid()});
        if let Some(suspension) = suspension {
            fields["metadata"]["annotations"] = json!({ANNOTATION: <&str>::from(suspension)});
        }
        let never = json!([{"name": CONDITION, "expression": "false"}]);
        match found.data["webhooks"].as_array() {
            _ if !is_off => {}
            Some(webhooks) => {
                // The self-check goes on, so that it raises no false alarm.
                let for_pods = webhooks.iter().map(|webhook| &webhook["name"]).filter(|name| *name != PROBE_WEBHOOK);
                fields["webhooks"] = for_pods.map(|name| json!({"name": name, "matchConditions": never})).collect();
            }
            None => fields["spec"] = json!({"matchConditions": never}),
        }
        api.patch(&name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(fields)).await.map_err(ApiError::from)?;
        changed += 1;
    }
    Ok(changed)
}

/// An admission policy's spec without the condition that suspends it.
pub fn ignored(mut spec: Value) -> Value {
    if let Some(conditions) = spec.get_mut("matchConditions").and_then(Value::as_array_mut) {
        conditions.retain(|condition| condition["name"] != CONDITION);
    }
    spec
}
