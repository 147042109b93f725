//! The MutatingAdmissionPolicies. The chart owns their bindings, and a binding with no policy does nothing.
//!
//! The chart cannot own the policies too: each needs a mutation, and that list can have only one owner.

use std::collections::BTreeMap;

use kube::api::{DeleteParams, DynamicObject, Patch, PatchParams};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::membership::Checksums;
use super::reconciler::{Compiled, Native};
use super::suspension::{Record, Suspension};
use super::switches;
use crate::cluster::policies::{MUTATING, MUTATING_BINDING, NOT_SERVED, resource};
use crate::cluster::{ApiError, Cluster};
use crate::engine::native::mutating::{self, ACCOUNT, PLACEMENT};
use crate::engine::rules::Rules;
use crate::engine::text::checksum;

const NO_BINDING: &str = "its binding does not exist; upgrade the Helm release";

type Specs = BTreeMap<&'static str, Value>;

pub struct Installed {
    pub version: &'static str,
    specs: Specs,
}

impl Installed {
    /// `None` where the API is not served.
    pub async fn find(cluster: &Cluster) -> Result<Option<Self>, ApiError> {
        let Some(version) = cluster.mutating_version().await? else { return Ok(None) };
        let mut specs = Specs::new();
        for suffix in [PLACEMENT, ACCOUNT] {
            let found = cluster.admission(version, MUTATING).get_opt(&cluster.installation.child(suffix)).await?;
            specs.extend(found.map(|mut policy| (suffix, switches::ignored(policy.data["spec"].take()))));
        }
        Ok(Some(Self { version, specs }))
    }

    pub fn is_current(&self, rules: &Rules) -> bool {
        self.checksum() == Compiled::<Self>::new(rules).checksum
    }

    pub fn is_off(&self) -> bool {
        self.specs.is_empty()
    }

    /// The chart's binding for the policy with this suffix.
    pub async fn binding(&self, cluster: &Cluster, suffix: &str) -> Result<Option<DynamicObject>, ApiError> {
        let bindings = cluster.admission(self.version, MUTATING_BINDING);
        Ok(bindings.get_opt(&cluster.installation.child(suffix)).await?)
    }
}

impl Native for Installed {
    const TASK: &'static str = "injection";
    const NAME: &'static str = "native injection";
    type Rules = Specs;

    fn compile(rules: &Rules) -> Specs {
        if rules.policy.injects_natively { mutating::compile(rules) } else { Specs::new() }
    }

    /// Only of the fields that we fill, so that a default in a later Kubernetes is no difference.
    fn checksum_of(specs: &Specs) -> String {
        let ours = |spec: &Value| {
            json!(["matchConstraints", "matchConditions", "variables", "mutations"].map(|key| &spec[key]))
        };
        let mut fields: Value = specs.iter().map(|(suffix, spec)| (*suffix, ours(spec))).collect();
        fields.sort_all_objects();
        checksum(&fields.to_string())
    }

    fn in_checksums(version: &Checksums) -> &str {
        &version.injection
    }

    async fn read(cluster: &Cluster) -> Result<Result<Self, &'static str>, ApiError> {
        match Self::find(cluster).await {
            Err(error) if error.is_forbidden() => Ok(Err("it lacks the rights; install the chart with that policy")),
            found => Ok(found?.ok_or(NOT_SERVED)),
        }
    }

    fn checksum(&self) -> String {
        Self::checksum_of(&self.specs)
    }

    async fn lift(&mut self, cluster: &Cluster) -> Result<(), ApiError> {
        for suffix in std::mem::take(&mut self.specs).into_keys() {
            let (api, name) = (cluster.admission(self.version, MUTATING), cluster.installation.child(suffix));
            match api.delete(&name, &DeleteParams::default()).await.map_err(ApiError::from) {
                Ok(_) | Err(ApiError::Refused { code: 404, .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// A policy whose binding is gone does nothing, and must not pass for one that is in place.
    async fn tidy(&mut self, cluster: &Cluster) -> Result<(), ApiError> {
        if !self.is_off() && self.binding(cluster, PLACEMENT).await?.is_none() {
            self.lift(cluster).await?;
        }
        Ok(())
    }

    async fn write(&mut self, cluster: &Cluster, specs: &Specs) -> Result<(), ApiError> {
        // They belong to a binding, so that a rollback to a release without it removes them.
        let binding = self.binding(cluster, PLACEMENT).await?;
        let binding = binding.ok_or(ApiError::Refused { code: 404, message: NO_BINDING.into() })?;
        let owner = binding.owner_ref(&resource(self.version, MUTATING_BINDING));
        // A policy that was switched off only afterwards could act for a second.
        let is_suspended = Record::read(cluster).await.is_ok_and(|record| record.suspended == Some(Suspension::All));
        for (suffix, spec) in specs {
            let name = cluster.installation.child(suffix);
            let mut policy = DynamicObject::new(&name, &resource(self.version, MUTATING)).data(json!({"spec": spec}));
            if let Some(conditions) = policy.data["spec"]["matchConditions"].as_array_mut().filter(|_| is_suspended) {
                conditions.push(switches::off());
            }
            policy.owner_references_mut().extend(owner.clone());
            let (api, params) = (cluster.admission(self.version, MUTATING), PatchParams::apply("runner-gate").force());
            if let Err(error) = api.patch(&name, &params, &Patch::Apply(policy)).await {
                self.lift(cluster).await?;
                return Err(error.into());
            }
            self.specs.insert(suffix, spec.clone());
        }
        Ok(())
    }
}
