//! Checks of the rules by which the API server injects: the server's, or an export's.

use super::installation::{Checked, see_logs};
use super::item::{fail, ok, or_ok};
use crate::cluster::policies::{NOT_SERVED, VALIDATING};
use crate::cluster::{ApiError, Cluster};
use crate::engine::native::{export, mutating};
use crate::engine::rules::Rules;
use crate::server::control::injection::Installed;
use crate::server::control::switches;

const UPGRADE: &str = "Upgrade the Helm release, with this policy in its values.";

pub async fn injection(cluster: &Cluster, rules: &Rules) -> Checked {
    let is_wanted = rules.policy.injects_natively;
    let installed = match Installed::find(cluster).await? {
        None if is_wanted => {
            return Ok(vec![fail(
                format!("the policy asks for it, but {NOT_SERVED}"),
                "Turn that on, or injectNatively off. The webhook works without it.",
            )]);
        }
        None => return Ok(Vec::new()),
        Some(installed) => installed,
    };
    if !installed.is_current(rules) {
        return Ok(vec![fail(
            "it is lifted, or differs from what this version derives from the policy",
            format!("{} If its bindings are gone: {UPGRADE}", see_logs(cluster)),
        )]);
    }
    let accounts = mutating::account_bindings(&rules.policy).map(|(suffix, lookup)| (suffix, Some(lookup.account)));
    let mut items = Vec::new();
    for (suffix, account) in
        [(mutating::PLACEMENT.to_owned(), None)].into_iter().chain(accounts).filter(|_| !installed.is_off())
    {
        let binding = installed.binding(cluster, &suffix).await?;
        if binding.is_none_or(|binding| binding.data["spec"]["paramRef"]["name"].as_str() != account) {
            let name = cluster.installation.child(&suffix);
            items.push(fail(format!("the binding {name} is missing, or is for another account"), UPGRADE));
        }
    }
    Ok(or_ok(items, if is_wanted { "on, and current" } else { "off, as the policy says" }))
}

pub async fn is_exported(cluster: &Cluster) -> bool {
    let policies = cluster.admission("v1", VALIDATING);
    policies.get_opt(&format!("{}-enforce", export::PREFIX)).await.is_ok_and(|found| found.is_some())
}

/// `rules` come from `--policy`.
pub async fn export(cluster: &Cluster, rules: Option<&Rules>) -> Checked {
    let Some(rules) = rules else { anyhow::bail!("an export is installed; pass --policy FILE to compare it") };
    let Some(version) = cluster.mutating_version().await? else {
        return Ok(vec![fail(format!("no job is injected: {NOT_SERVED}"), "Turn that on, or run the server.")]);
    };
    let apply = format!("Apply what `runner-gate export --policy FILE --api-version {version}` prints.");
    let mut items = Vec::new();
    for wanted in export::build(rules, version)?.objects {
        let [group, kind, name] = ["/apiVersion", "/kind", "/metadata/name"]
            .map(|at| wanted.pointer(at).and_then(|it| it.as_str()).unwrap_or_default());
        let api = cluster.admission(group.rsplit('/').next().unwrap_or(version), kind);
        let mut keys = wanted["spec"].as_object().into_iter().flatten();
        items.extend(match api.get_opt(name).await.map_err(ApiError::from)? {
            None => Some(fail(format!("{kind} {name} is missing"), &apply)),
            Some(found) if keys.any(|(key, value)| switches::ignored(found.data["spec"].clone())[key] != *value) => {
                Some(fail(format!("{kind} {name} differs from the policy"), &apply))
            }
            Some(_) => None,
        });
    }
    Ok(if items.is_empty() { vec![ok("what is installed matches the policy")] } else { items })
}
