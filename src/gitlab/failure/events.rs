//! Diagnoses a job from the Events that outlive its pod, and writes runner-gate's own.

use serde::Deserialize;

use super::cause::{Cause, Source};
use super::diagnosis::{Diagnosis, diagnose};
use super::lines::Line;
use super::pattern;
use crate::engine::pod::gitlab;

/// Kubernetes' limit for an Event's message, less room for the cause's id.
const MAX_MESSAGE_BYTES: usize = 1024 - 64;

static RESOURCE: std::sync::LazyLock<regex::Regex> =
    std::sync::LazyLock::new(|| pattern(r"(?i)it needs \S+ (?<resource>[\w./-]+),"));

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Event {
    pub involved_object: Subject,
    pub source: Reporter,
    pub reason: String,
    pub message: String,
    pub last_timestamp: Option<String>,
    pub event_time: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Subject {
    pub namespace: String,
    pub name: String,
    field_path: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Reporter {
    component: String,
    pub host: String,
}

impl Event {
    pub fn is_ours(&self) -> bool {
        self.source.component == "runner-gate"
    }

    /// `None` for our own, whose advice is no evidence, and for the scheduler's answer to a pod's deletion.
    pub(super) fn text(&self) -> Option<String> {
        let is_noise = self.is_ours() || self.message.starts_with("skip schedule");
        (!is_noise).then(|| format!("{}: {}", self.reason, self.message))
    }

    fn line(&self) -> Option<Line> {
        self.text().map(|text| Line::unnumbered(&text))
    }

    fn is_start_of(&self, container: &str) -> bool {
        self.reason == "Started" && self.involved_object.field_path == format!("spec.containers{{{container}}}")
    }
}

/// What runner-gate's Event says. It ends in the cause's id, for `explain` and `status` to read back.
pub fn message(found: &Diagnosis) -> String {
    let advice = found.advice();
    // The runner prints every Warning if the job fails later, for whatever reason.
    let when = if found.cause.is_a_wait() { " (while the job waited for a node)" } else { "" };
    let details =
        if found.details.is_empty() { String::new() } else { format!(" Here, {}.", found.details.join("; ")) };
    let mut message = format!("runner-gate{when}: {}{details} {}", advice.says, advice.remedy());
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    format!("{message} [{}{}]", found.cause.id, if found.is_sure() { "" } else { "?" })
}

fn read_back(line: &Line) -> Option<Diagnosis> {
    let (words, id) = line.text.strip_suffix(']')?.rsplit_once(" [")?;
    let mut found = Diagnosis::of(&Cause::with_id(id.trim_end_matches('?'))?.id).likely_if(id.ends_with('?'));
    let details = words.split_once(" Here, ").and_then(|(_, rest)| rest.split(". ").next());
    found.details.extend(details.map(|details| crate::engine::text::OneLine(details).to_string()));
    found.facts.read(&RESOURCE, &words.replace(" CPU,", " cpu,"));
    let advice = words.find(" In .gitlab-ci.yml:").or(words.find(" For the cluster's operator:"));
    found.evidence.push(Line::new(line.number, &words[..advice.unwrap_or(words.len())]));
    Some(found)
}

/// Our own Event knew the nodes, so it says more than the scheduler. Only an autoscaler knows what was on its way.
pub(super) fn sharpened(by_scheduler: Option<Diagnosis>, ours: &[Line]) -> Option<Diagnosis> {
    let mut told: Vec<Diagnosis> = ours.iter().filter_map(read_back).filter(|found| found.cause.is_a_wait()).collect();
    let has_changed = told.len() > 1;
    let last = told.pop().filter(|_| by_scheduler.as_ref().is_none_or(|it| it.cause.id != "unschedulable/autoscaler"));
    last.map(|found| found.likely_if(has_changed)).or(by_scheduler)
}

/// `events` are those of one pod, oldest first.
pub fn of_events(events: &[Event]) -> Option<Diagnosis> {
    let ours: Vec<Line> = events.iter().filter(|it| it.is_ours()).map(|it| Line::unnumbered(&it.message)).collect();
    let placed = events.iter().rposition(|event| event.reason == "Scheduled");
    let Some(placed) = placed.or(events.iter().position(|event| !event.source.host.is_empty())) else {
        let is_answer = |event: &&Event| event.reason == "FailedScheduling";
        let last_answer = events.iter().filter(is_answer).filter_map(Event::line).next_back();
        let others = events.iter().filter(|event| !is_answer(event)).filter_map(Event::line);
        return sharpened(diagnose(Source::Scheduler, &others.chain(last_answer).collect::<Vec<_>>()), &ours);
    };
    // Once the helper and the build container have both started, what kept them from it is past.
    let has_run = ["build", gitlab::HELPER].iter().all(|name| events.iter().any(|event| event.is_start_of(name)));
    let source = if has_run { Source::Run } else { Source::Start };
    let lines: Vec<Line> = events[placed..].iter().filter_map(Event::line).collect();
    // A drain or a memory kill leaves no Event but ours.
    diagnose(source, &lines).or_else(|| ours.iter().filter_map(read_back).rfind(|found| found.cause.is_from(source)))
}
