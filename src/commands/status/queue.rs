//! Groups the waiting jobs by their pool and their cause.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::findings::{Job, Queue};
use super::survey::{Phase, Survey, Surveyed};
use crate::engine::decide::Node;
use crate::engine::pod::resources::{PODS, Quantity};
use crate::engine::pod::stored::StoredPod;
use crate::engine::text::count;
use crate::engine::waiting::{Audience, Hindrance};
use crate::gitlab::failure::{Diagnosis, waiting};

/// Why some jobs wait.
struct Reason<'s> {
    found: Diagnosis,
    /// The hindrance that the first of the diagnosis's details tells of.
    hindrance: Option<Hindrance<'s>>,
}

pub fn waiting_jobs(survey: &Survey<'_>) -> Vec<Queue> {
    let unplaced: HashMap<u64, Reason<'_>> =
        survey.unplaced.iter().filter_map(|(likeness, json)| Some((*likeness, reason(survey, json.get())?))).collect();
    let mut groups = BTreeMap::<_, Vec<&Surveyed<'_>>>::new();
    for each in survey.jobs.iter().filter(|each| each.is_waiting()) {
        let words = found_for(each, &unplaced).map(|found| (found.advice().says, &found.details));
        groups.entry((each.pool.map(|pool| pool.index), words)).or_default().push(each);
    }
    let queue = |alike: Vec<&Surveyed<'_>>| {
        let found = found_for(alike[0], &unplaced);
        let hindrance = match alike[0].phase {
            Phase::Unplaced(likeness) => unplaced.get(&likeness).and_then(|reason| reason.hindrance.as_ref()),
            _ => None,
        };
        let mut jobs: Vec<Job> = alike.iter().map(|each| each.job.clone()).collect();
        jobs.sort_by_key(|job| Reverse(job.age_seconds));
        let held = hindrance.and_then(|hindrance| held_by_leftovers(survey, hindrance));
        let remedy = if held.is_some() { Some("Delete the leftover pods below.".into()) } else { found.map(remedy) };
        Queue {
            pool: alike[0].pool.map(|pool| pool.name.clone()),
            cause: found.map(|found| found.cause.id.as_str()),
            message: message(jobs.len(), found, hindrance) + &held.unwrap_or_default(),
            remedy,
            jobs,
        }
    };
    let mut queues: Vec<Queue> = groups.into_values().map(queue).collect();
    queues.sort_by_key(|queue| (queue.cause.is_none(), Reverse(queue.jobs.len())));
    queues
}

fn reason<'s>(survey: &'s Survey<'_>, json: &str) -> Option<Reason<'s>> {
    let stored: StoredPod<'_> = serde_json::from_str(json).ok()?;
    let outlook = survey.surroundings().outlook(stored.pod());
    let found = waiting::of_outlook(&stored, survey.surroundings(), &outlook, Audience::Operator);
    let hindrance = outlook.hindrances.into_iter().next().filter(|_| found.cause.name() == "unschedulable");
    Some(Reason { found, hindrance })
}

fn found_for<'f>(each: &'f Surveyed<'_>, unplaced: &'f HashMap<u64, Reason<'_>>) -> Option<&'f Diagnosis> {
    let found = match &each.phase {
        Phase::Unplaced(likeness) => Some(&unplaced.get(likeness)?.found),
        Phase::Starting(found) => found.as_ref(),
        _ => None,
    };
    // The scheduler may simply not have come to it yet.
    found.filter(|found| found.cause.id != "no_scheduler" || each.job.age_seconds >= Job::PATIENCE_SECONDS)
}

fn message(jobs: usize, found: Option<&Diagnosis>, hindrance: Option<&Hindrance<'_>>) -> String {
    let Some(found) = found else { return format!("{} starting, with nothing wrong so far.", count(jobs, "job")) };
    let (lead, details) = match hindrance {
        Some(hindrance) => (format!("{}.", hindrance.of_jobs(jobs)), &found.details[1..]),
        None => {
            let doubt = if found.is_sure() { "" } else { "Likely: " };
            (format!("{} waiting. {doubt}{}", count(jobs, "job"), found.advice().says), &found.details[..])
        }
    };
    if details.is_empty() { lead } else { format!("{lead} Also, {}.", details.join("; ")) }
}

fn remedy(found: &Diagnosis) -> String {
    // Whoever reads this has done so.
    found.advice().remedy().replace("Look for leftover pods with `runner-gate status`. ", "")
}

fn held_by_leftovers(survey: &Survey<'_>, hindrance: &Hindrance<'_>) -> Option<String> {
    let Hindrance::Full { resource, nodes, .. } = hindrance else { return None };
    let is_there = |each: &&Surveyed<'_>| nodes.iter().any(|node: &&Node| each.job.node.as_deref() == Some(&node.name));
    let held = survey.leftovers().filter(is_there).map(|each| each.requests.get(resource));
    let held = Some(held.fold(Quantity::default(), Quantity::plus)).filter(|held| *held > Quantity::default())?;
    Some(format!(" Leftover pods hold {}{}.", held.in_words(resource), if resource == PODS { " places" } else { "" }))
}
