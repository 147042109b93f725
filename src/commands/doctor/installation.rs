//! Checks of runner-gate's own objects.

use std::time::SystemTime;

use itertools::Itertools;
use kube::ResourceExt;

use super::item::{Item, advice, fail, ok, or_ok};
use crate::cluster::registration::{Registration, fails_open};
use crate::cluster::{ApiError, Cluster, Installation, installed, today};
use crate::engine::native::backstop::{Part, compile};
use crate::engine::policy::{Backstop, Policy};
use crate::engine::rules::Rules;
use crate::server::certs::Pair;
use crate::server::control::backstop::{self, Installed, Which};
use crate::server::control::certificates;
use crate::server::control::filters::Filters;
use crate::server::control::self_check::{self, Failure, REMEDY};

pub(super) type Checked = anyhow::Result<Vec<Item>>;

/// The shipped file holds the default policy, and would overwrite the operator's.
const APPLY: &str = "Apply your own installation: `helm upgrade --install` with your values, a GitOps sync, or your \
    edited copy of manifests/install.yaml.";

pub(super) fn see_logs(cluster: &Cluster) -> String {
    let Installation { name, namespace } = &cluster.installation;
    format!(
        "A running server sees to this within a minute or two. If not, see `kubectl -n {namespace} logs deploy/{name}`."
    )
}

pub async fn registered(cluster: &Cluster) -> Checked {
    let Installation { name, namespace } = &cluster.installation;
    let registration = match Registration::read(cluster).await {
        Err(error) if !error.is::<ApiError>() => {
            return Ok(vec![fail(format!("{name} is not installed: it has no webhook configurations"), APPLY)]);
        }
        read => read?,
    };
    let is_absent = |name: &&str| !registration.webhooks().any(|webhook| webhook.name.split('.').next() == Some(name));
    let absent = ["inject", "guard", "bindings", "workloads"].into_iter().filter(is_absent).join(", ");
    let missing = match &registration.0[..] {
        [only] => Some(format!("only {} exists of the two webhook configurations", only.object.name_any())),
        _ => (!absent.is_empty()).then(|| format!("a webhook is missing from the configurations: {absent}")),
    };
    let mut items = Vec::from_iter(missing.map(|what| fail(what, APPLY)));
    for webhook in registration.webhooks().filter(|webhook| !fails_open(webhook)) {
        let message = format!("{} fails closed, so an outage stops pods", webhook.name);
        items.push(advice(message, "Set failurePolicy: Ignore, and use the backstop instead."));
    }
    Ok(or_ok(items, format!("{name} in namespace {namespace}")))
}

pub async fn reachable(cluster: &Cluster) -> Checked {
    Ok(vec![match self_check::check(cluster).await {
        Ok(()) => ok("a dry run reached /mutate and /validate"),
        Err(failure @ Failure::Unreachable(_)) => fail(format!("{failure}, so pods are admitted unchecked"), REMEDY),
        Err(Failure::NotRun(error)) if error.is::<ApiError>() => return Err(error),
        Err(failure) => fail(failure.to_string(), APPLY),
    }])
}

pub async fn certificate(cluster: &Cluster) -> Checked {
    let registration = Registration::read(cluster).await?;
    let (bundles, now) = (registration.bundles(), SystemTime::now());
    let day = |time: SystemTime| humantime::format_rfc3339_seconds(time).to_string();
    let remedy = format!("With your own files or cert-manager, renew them. Otherwise: {}", see_logs(cluster));
    let problem = |what: String| Ok(vec![fail(what, &remedy)]);
    let Some(ca_expiry) = bundles.iter().map(|bundle| bundle.expiry()).min().flatten() else {
        return problem("a webhook has no caBundle, so the API server trusts no certificate".to_owned());
    };
    if ca_expiry <= now {
        return problem(format!("the CA in caBundle expired at {}", day(ca_expiry)));
    }
    let secret = match installed::certificate_secret(cluster).await {
        Err(error) if error.is_forbidden() => None,
        secret => secret?,
    };
    let Some(secret) = secret else {
        return Ok(vec![ok(format!(
            "caBundle is valid until {}; no Secret could be read, so only the dry run vouches for the certificate",
            day(ca_expiry)
        ))]);
    };
    let pair = match Pair::from_pem(certificates::field(&secret, "tls.crt"), certificates::field(&secret, "tls.key")) {
        Ok(pair) => pair,
        Err(error) => return problem(format!("its Secret is unusable: {error}")),
    };
    if let Some(host) = registration.hosts()?.into_iter().find(|host| !pair.covers(host)) {
        return problem(format!("it is not valid for {host}"));
    }
    if !bundles.iter().all(|bundle| bundle.trusts(&pair)) {
        return problem("caBundle does not hold the CA that signed it".to_owned());
    }
    let lifetime = pair.not_after.duration_since(pair.not_before).unwrap_or_default();
    match pair.not_after.duration_since(now) {
        Err(_) => problem(format!("it expired at {}", day(pair.not_after))),
        Ok(left) if left < lifetime / 10 => Ok(vec![advice(
            format!("it expires soon, at {}", day(pair.not_after)),
            "Renew it, or see why the server has not.",
        )]),
        Ok(_) => Ok(vec![ok(format!("trusted, and valid until {}", day(pair.not_after)))]),
    }
}

pub fn policy(loaded: &anyhow::Result<Policy>) -> Checked {
    let policy = match loaded {
        Ok(policy) => policy,
        Err(error) if error.downcast_ref().is_some_and(ApiError::is_forbidden) => anyhow::bail!("{error:#}"),
        Err(error) => {
            let remedy = "Fix it now: running replicas keep their last good policy, but new ones cannot start.";
            return Ok(vec![fail(format!("{error:#}"), remedy)]);
        }
    };
    let expiries = policy.expiries(today()).map(|ends| advice(ends, "Extend it, or remove it once no pod needs it."));
    let shadows = policy
        .shadows()
        .map(|loss| advice(loss, "Set that pool to warn. To try one first, use `runner-gate report --policy`."));
    Ok([ok(policy.summary())].into_iter().chain(expiries).chain(shadows).collect())
}

pub async fn filters(cluster: &Cluster, rules: &Rules) -> Checked {
    let filters = Filters::new(rules);
    let is_current = Registration::read(cluster).await?.webhooks().all(|webhook| filters.are_in(webhook));
    Ok(vec![if is_current {
        ok("they follow the policy")
    } else {
        advice("they differ from what this version derives from the policy", see_logs(cluster))
    }])
}

pub async fn backstop(cluster: &Cluster, rules: &Rules) -> Checked {
    let parts = [part::<backstop::Nodes>(cluster, rules).await?, part::<backstop::Accounts>(cluster, rules).await?];
    let is_on = parts.iter().any(|part| matches!(part, Ok(true)));
    let summary = match rules.policy.backstop {
        Backstop::Off => "off, as the policy says",
        Backstop::Jobs if is_on => "on for the limits on jobs, and current",
        Backstop::Jobs => "current, and idle: no pool in enforce mode limits its jobs",
        Backstop::All if is_on => "on, and current",
        Backstop::All => "current, and idle: no pool in enforce mode reserves anything",
    };
    Ok(or_ok(parts.into_iter().filter_map(Result::err).collect(), summary))
}

/// Whether it is on, or else what is wrong with it.
async fn part<W: Which>(cluster: &Cluster, rules: &Rules) -> anyhow::Result<Result<bool, Item>> {
    let name = cluster.installation.child(W::PART.suffix());
    let way_off = if W::PART == Part::Nodes { "rejections" } else { "all" };
    Ok(match Installed::<W>::find(cluster).await? {
        None if compile(rules, W::PART).is_off() => Ok(false),
        None => Err(fail(
            format!("the policy asks for it, but the ValidatingAdmissionPolicy {name} or its binding is missing"),
            APPLY,
        )),
        Some(installed) if installed.is_current(rules) => Ok(installed.is_on()),
        Some(installed) if installed.is_on() => Err(fail(
            format!("it is not current: {name} differs from what this version derives from the policy"),
            format!("{} To switch it off now: `runner-gate suspend {way_off}`.", see_logs(cluster)),
        )),
        Some(_) => Err(fail(
            format!("it is lifted: replicas differ in their policy, or {name} could not be written"),
            see_logs(cluster),
        )),
    })
}
