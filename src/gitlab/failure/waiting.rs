//! Diagnoses a job that has no node: by the engine's analysis, and by the scheduler's words where that cannot tell.

use super::cause::Source;
use super::diagnosis::{Diagnosis, diagnose_text};
use crate::engine::pod::resources::PODS;
use crate::engine::pod::stored::StoredPod;
use crate::engine::text::OneLine;
use crate::engine::waiting::{Audience, Hindrance, Outlook, SetBy, Surroundings, amount_of};

/// The most hindrances that are put into words for one pod.
const MAX_SHOWN: usize = 4;

/// From the scheduler's words alone.
pub fn by_scheduler(stored: &StoredPod<'_>) -> Option<Diagnosis> {
    if !stored.spec.scheduling_gates.is_empty() {
        return Some(Diagnosis::of("scheduling_gated"));
    }
    diagnose_text(Source::Scheduler, &format!("Unschedulable: {}", stored.status.unschedulable()?))
}

/// `outlook` is that of the pod in `surroundings`.
pub fn of_outlook(
    stored: &StoredPod<'_>,
    surroundings: Surroundings<'_>,
    outlook: &Outlook<'_>,
    audience: Audience,
) -> Diagnosis {
    let by_scheduler = by_scheduler(stored);
    let mut found = match (outlook.hindrances.first(), by_scheduler) {
        (_, Some(gated)) if gated.cause.id == "scheduling_gated" => return gated,
        (Some(hindrance), _) => of_hindrance(hindrance, surroundings, outlook),
        (None, Some(said)) => despite_open_nodes(said, stored, surroundings, outlook),
        (None, None) => {
            let mut found = Diagnosis::of("no_scheduler");
            found.details.push(format!("its scheduler is {}", OneLine(&stored.spec.scheduler_name)));
            return found;
        }
    };
    let hindrances = outlook.hindrances.iter().take(MAX_SHOWN).chain(&outlook.absent);
    found.details.extend(hindrances.map(|hindrance| hindrance.in_words(audience)));
    let awaits_another_kind = !outlook.hindrances.is_empty() && !found.is_sure() && outlook.empty_pool.is_none();
    found.details.extend(awaits_another_kind.then(|| "an autoscaler may yet add another kind of node".into()));
    found
        .details
        .extend(outlook.empty_pool.map(|pool| format!("pool {pool} has no node now, and may scale from zero")));
    found
}

fn of_hindrance(hindrance: &Hindrance<'_>, surroundings: Surroundings<'_>, outlook: &Outlook<'_>) -> Diagnosis {
    let mut found = Diagnosis::of(match hindrance {
        Hindrance::NoNodes | Hindrance::OnlyControlPlane => "unschedulable/no_workers",
        Hindrance::Placement { set_by: SetBy::Job, .. } => "unschedulable/selector",
        Hindrance::Placement { set_by: SetBy::Policy, .. } => "unschedulable/policy",
        Hindrance::Taint { .. } => "unschedulable/taint",
        Hindrance::Cordoned(_) => "unschedulable/cordoned",
        Hindrance::OutOfService { .. } => "unschedulable/out_of_service",
        _ if hindrance.resource() == Some(PODS) => "unschedulable/pod_limit",
        Hindrance::TooSmall { .. } => "unschedulable/too_large",
        Hindrance::Full { .. } => "unschedulable/requests",
    });
    hindrance.resource().iter().for_each(|resource| found.facts.set("resource", resource));
    // A node that does not exist yet may be larger than any that does, or have other labels.
    let is_about_what_exists =
        matches!(hindrance, Hindrance::Placement { .. } | Hindrance::Taint { .. } | Hindrance::TooSmall { .. });
    let may_scale_up = outlook.empty_pool.is_some() || surroundings.nodes.iter().any(|node| node.is_in_a_group());
    found.likely_if(is_about_what_exists && may_scale_up)
}

/// The scheduler found no node, although some seem open.
fn despite_open_nodes(
    mut said: Diagnosis,
    stored: &StoredPod<'_>,
    surroundings: Surroundings<'_>,
    outlook: &Outlook<'_>,
) -> Diagnosis {
    let is_about_room = ["unschedulable/requests", "unschedulable/pod_limit"].contains(&&*said.cause.id);
    if said.cause.id == "unschedulable/volume" {
        return said;
    }
    if is_about_room && surroundings.usage.is_none() {
        let needs = said.facts.get("resource").map(|name| amount_of(name, stored.spec.requests().get(name)));
        said.details
            .extend(needs.map(|needs| format!("it needs {needs}, and the nodes that are large enough are full")));
        return said.likely_if(!outlook.unmodelled.is_empty());
    }
    let mut found = Diagnosis::of("unschedulable");
    found.evidence = said.evidence;
    found.details.push(match outlook.unmodelled.join(" and ").as_str() {
        "" => {
            "could not tell why, since a node seems to fit: another pod may avoid it, or room has just come free".into()
        }
        unmodelled => format!("could not tell why, since it has {unmodelled}, which runner-gate does not work out"),
    });
    found.into_likely()
}
