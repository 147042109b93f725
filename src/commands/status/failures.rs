//! Recent failures, by cause. The runner deletes a failed job's pod at once, so most are known only from Events.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use k8s_openapi::api::core::v1 as core;
use kube::api::ListParams;

use super::findings::{Failures, Job};
use super::survey::{Phase, Survey};
use crate::cluster::Cluster;
use crate::engine::pod::gitlab;
use crate::engine::pod::stored::seconds;
use crate::gitlab::failure::Diagnosis;
use crate::gitlab::failure::events::{self, Event};

/// Every pod has these, and they tell of no failure.
const ROUTINE: [&str; 4] = ["Pulling", "Pulled", "Created", "Killing"];

pub async fn recent_failures(cluster: &Cluster, survey: &Survey<'_>, since: Duration) -> anyhow::Result<Vec<Failures>> {
    let mut failed: Vec<(Job, Option<Diagnosis>)> = Vec::new();
    let mut known = HashSet::new();
    for each in &survey.jobs {
        if !matches!(each.phase, Phase::Over) {
            known.insert((&*each.job.namespace, &*each.job.pod));
        }
        if let Phase::Failed(found) = &each.phase {
            failed.push((each.job.clone(), found.clone()));
        }
    }
    let mut by_pod = BTreeMap::<(String, String), Vec<Event>>::new();
    let keep = |event: Event| {
        let about = &event.involved_object;
        let is_news = gitlab::project_in(&about.name).is_some() && !known.contains(&(&*about.namespace, &*about.name));
        if is_news && !ROUTINE.contains(&&*event.reason) {
            by_pod.entry((about.namespace.clone(), about.name.clone())).or_default().push(event);
        }
    };
    cluster.each_in::<core::Event, _>(None, ListParams::default().fields("involvedObject.kind=Pod"), keep).await?;
    for ((namespace, pod), events) in by_pod {
        let found = events::of_events(&events);
        failed.extend(found.map(|found| (gone(namespace, pod, &events, survey.now), Some(found))));
    }
    failed.retain(|(job, _)| job.age_seconds <= since.as_secs());
    Ok(by_cause(failed))
}

/// Its age is that of its last Event.
fn gone(namespace: String, pod: String, events: &[Event], now: u64) -> Job {
    let times = events.iter().filter_map(|event| seconds(event.last_timestamp.as_ref().or(event.event_time.as_ref())?));
    Job {
        node: events.iter().map(|event| event.source.host.clone()).find(|host| !host.is_empty()),
        project: gitlab::project_in(&pod).map(str::to_owned),
        age_seconds: now.saturating_sub(times.max().unwrap_or(now)),
        url: None,
        namespace,
        pod,
    }
}

fn by_cause(failed: Vec<(Job, Option<Diagnosis>)>) -> Vec<Failures> {
    let mut groups = BTreeMap::<String, Failures>::new();
    for (job, found) in failed {
        let (message, remedy) = match found.as_ref().map(Diagnosis::advice) {
            Some(advice) => (advice.says.clone(), advice.remedy()),
            None => ("The pod does not say why.".into(), "See `kubectl describe pod`, and the job's log.".into()),
        };
        let cause = found.map(|found| found.cause.id.as_str());
        groups.entry(message.clone()).or_insert(Failures { cause, message, remedy, jobs: Vec::new() }).jobs.push(job);
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.iter_mut().for_each(|group| group.jobs.sort_by_key(|job| job.age_seconds));
    groups.sort_by_key(|group| Reverse(group.jobs.len()));
    groups
}
