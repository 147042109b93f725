//! Switches webhooks and admission policies off, with a match condition that never holds. That takes no server.
//!
//! The command sets the switches, and a running server keeps them as the record of the suspension says.

use kube::api::{DynamicObject, Patch, PatchParams};
use serde_json::{Value, json};

use super::suspension::{MANAGER, Suspension};
use crate::cluster::policies::{MUTATING, VALIDATING};
use crate::cluster::registration::{self, PROBE_WEBHOOK};
use crate::cluster::{ApiError, Cluster};
use crate::engine::native::backstop::Part;
use crate::engine::native::{export, mutating};
use crate::engine::policy::Mode;
use crate::engine::text::json::items;

const CONDITION: &str = "runner-gate/not-suspended";

/// An object that a suspension may switch off.
pub struct Switch {
    version: &'static str,
    pub kind: &'static str,
    pub name: String,
    /// It is off under `suspend rejections`, and not only under `suspend all`.
    only_rejects: bool,
}

/// `mutating_version` is `None` to leave out the mutating policies.
pub fn of_installation(cluster: &Cluster, mutating_version: Option<&'static str>) -> Vec<Switch> {
    let installation = &cluster.installation;
    let mut switches =
        policies(|part| installation.child(part.suffix()), |end| installation.child(end), mutating_version);
    for (kind, name) in registration::objects(installation) {
        switches.push(Switch { version: "v1", kind, name, only_rejects: false });
    }
    switches
}

pub fn of_export(mutating_version: Option<&'static str>) -> Vec<Switch> {
    let name = |suffix: &str| format!("{}-{suffix}", export::PREFIX);
    policies(|part| name(&export::suffix(Mode::Enforce, part)), name, mutating_version)
}

fn policies(
    validating_name: impl Fn(Part) -> String,
    mutating_name: impl Fn(&str) -> String,
    mutating_version: Option<&'static str>,
) -> Vec<Switch> {
    let mut switches = Vec::new();
    for part in Part::ALL {
        switches.push(Switch {
            version: "v1",
            kind: VALIDATING,
            name: validating_name(part),
            only_rejects: part == Part::Nodes,
        });
    }
    if let Some(version) = mutating_version {
        for name in [mutating::PLACEMENT, mutating::ACCOUNT].map(mutating_name) {
            switches.push(Switch { version, kind: MUTATING, name, only_rejects: false });
        }
    }
    switches
}

/// Sets every switch that exists, and says whether all stood right already. One that fails does not hold up the rest.
pub async fn set(cluster: &Cluster, switches: &[Switch], suspension: Option<Suspension>) -> Result<bool, ApiError> {
    let mut result = Ok(true);
    for switch in switches {
        let was_right = switch.set(cluster, suspension).await;
        result = result.and_then(|so_far| Ok(was_right? && so_far));
    }
    result
}

impl Switch {
    pub async fn read(&self, cluster: &Cluster) -> Result<Option<DynamicObject>, ApiError> {
        Ok(cluster.admission(self.version, self.kind).get_opt(&self.name).await?)
    }

    /// The change that `found` needs, if any.
    pub fn correction(&self, found: &DynamicObject, suspension: Option<Suspension>) -> Option<Value> {
        let should_be_off = suspension.is_some_and(|each| each == Suspension::All || self.only_rejects);
        let change = if should_be_off { off() } else { json!({"name": CONDITION, "$patch": "delete"}) };
        let Some(webhooks) = found.data["webhooks"].as_array() else {
            return (is_off(&found.data["spec"]) != should_be_off)
                .then(|| json!({"spec": {"matchConditions": [change]}}));
        };
        // The self-check goes on, so that it raises no false alarm.
        let wrong = webhooks.iter().filter(|each| each["name"] != PROBE_WEBHOOK && is_off(each) != should_be_off);
        let changes: Vec<Value> =
            wrong.map(|each| json!({"name": each["name"], "matchConditions": [change]})).collect();
        (!changes.is_empty()).then(|| json!({"webhooks": changes}))
    }

    async fn set(&self, cluster: &Cluster, suspension: Option<Suspension>) -> Result<bool, ApiError> {
        let found = self.read(cluster).await?;
        let Some(change) = found.and_then(|found| self.correction(&found, suspension)) else { return Ok(true) };
        let params = PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() };
        let api = cluster.admission(self.version, self.kind);
        match api.patch(&self.name, &params, &Patch::Strategic(change)).await.map_err(ApiError::from) {
            // The server deletes a mutating policy before it writes the next.
            Ok(_) | Err(ApiError::Refused { code: 404 | 409, .. }) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

/// The match condition that switches an object off.
pub(super) fn off() -> Value {
    json!({"name": CONDITION, "expression": "false"})
}

/// Takes a webhook, or an admission policy's spec.
pub fn is_off(owner: &Value) -> bool {
    items(&owner["matchConditions"]).any(|condition| condition["name"] == CONDITION)
}

/// An admission policy's spec without its switch.
pub fn ignored(mut spec: Value) -> Value {
    if let Some(conditions) = spec.get_mut("matchConditions").and_then(Value::as_array_mut) {
        conditions.retain(|condition| condition["name"] != CONDITION);
    }
    spec
}
