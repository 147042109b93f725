//! The MutatingAdmissionPolicies. The chart owns their bindings, and a binding with no policy does nothing.
//!
//! The chart cannot own the policies too: each needs a mutation, and that list can have only one owner.

use std::collections::BTreeMap;

use kube::api::{DeleteParams, Patch, PatchParams};
use serde_json::{Value, json};

use super::checksum::checksum;
use super::keeper::{Compiled, Native};
use super::roster::Version;
use crate::cluster::policies::{MUTATING, NOT_SERVED};
use crate::cluster::registration::Registration;
use crate::cluster::{ApiError, Cluster};
use crate::native::mutating::{self, ACCOUNT, PLACEMENT};
use crate::rules::Rules;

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
            let found = cluster.policies(version, MUTATING).get_opt(&cluster.installation.child(suffix)).await?;
            specs.extend(found.map(|mut policy| (suffix, policy.data["spec"].take())));
        }
        Ok(Some(Self { version, specs }))
    }

    pub fn is_current(&self, rules: &Rules) -> bool {
        self.checksum() == Compiled::<Self>::new(rules).checksum
    }

    pub fn suffixes(&self) -> impl Iterator<Item = &'static str> {
        self.specs.keys().copied()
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

    fn in_version(version: &Version) -> &str {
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
            let (api, name) = (cluster.policies(self.version, MUTATING), cluster.installation.child(suffix));
            match api.delete(&name, &DeleteParams::default()).await.map_err(ApiError::from) {
                Ok(_) | Err(ApiError::Refused { code: 404, .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn write(&mut self, cluster: &Cluster, specs: &Specs) -> Result<(), ApiError> {
        // They belong to the registration, so that uninstalling removes them.
        let owner = Registration::read(cluster).await.map_err(ApiError::Unreachable)?.owner();
        for (suffix, spec) in specs {
            let (name, version) =
                (cluster.installation.child(suffix), format!("admissionregistration.k8s.io/{}", self.version));
            let policy = json!({
                "apiVersion": version, "kind": MUTATING, "metadata": {"name": name, "ownerReferences": [owner]},
                "spec": spec,
            });
            let (api, params) = (cluster.policies(self.version, MUTATING), PatchParams::apply("runner-gate").force());
            if let Err(error) = api.patch(&name, &params, &Patch::Apply(policy)).await {
                self.lift(cluster).await?;
                return Err(error.into());
            }
            self.specs.insert(suffix, spec.clone());
        }
        Ok(())
    }
}
