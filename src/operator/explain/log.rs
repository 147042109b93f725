//! Reads a job's log as GitLab saves it. Only names are taken from it, since any line may hold a secret.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::LazyLock;

use anstream::adapter::strip_str;
use regex::Regex;

use super::explanation::{Explanation, Finding, schedulers_reasons};
use super::forbidden::Denials;
use crate::operator::failure::Cause;
use crate::text::OneLine;

pub const MAX_LOG_BYTES: usize = 256 << 20;
const MAX_WEBHOOKS: usize = 5;

/// A timestamp, the stream, and `+` where the line goes on from the one before.
static STAMP: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[0-9]{4}-[0-9-]{5}T[0-9:.]+Z [0-9a-f]{2}[OE][ +]"));
static SECTION: LazyLock<Regex> = LazyLock::new(|| pattern(r"section_start:[0-9]+:([a-z_]+)"));
static SIGN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        "section_start|cannot|webhook|Policy '|exec format|unpigz|Unschedulable|timed out waiting|\
         Job (succeeded|failed)|OOMKilled|ImagePull|Evicted|Preparing|Executing",
    )
});
static WEBHOOK: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(failed calling) webhook \\*"([a-zA-Z0-9.-]{1,253})\\*"|admission webhook \\*"([a-zA-Z0-9.-]{1,253})\\*" denied the request|ValidatingAdmissionPolicy '([a-z0-9.-]{1,253})'"#,
    )
});
static NO_NODE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"0/[0-9]+ nodes are available[^"]{0,600}"#));

#[derive(Default)]
struct Reader {
    /// Until the job's script starts, it is the manager that talks to the API server.
    is_preparing: bool,
    has_succeeded: bool,
    has_timed_out: bool,
    unschedulable: Option<String>,
    denials: Denials,
    failures: BTreeSet<Cause>,
    webhooks: Vec<Finding>,
}

pub fn of_log(text: &str) -> Explanation {
    let (mut reader, mut line) = (Reader::default(), Cow::from(""));
    for raw in text.lines() {
        let stamp = STAMP.find(raw).map_or("", |stamp| stamp.as_str());
        if stamp.ends_with('+') {
            line.to_mut().push_str(&raw[stamp.len()..]);
        } else {
            reader.read(&std::mem::replace(&mut line, raw[stamp.len()..].into()));
        }
    }
    reader.read(&line);
    reader.finish()
}

impl Reader {
    fn read(&mut self, raw: &str) {
        if !SIGN.is_match(raw) {
            return;
        }
        let line = strip_str(raw).to_string();
        if let Some(section) = SECTION.captures_iter(&line).last() {
            self.is_preparing = section[1].starts_with("prepare_") || section[1].starts_with("cleanup_");
        }
        let is_heading = ["Preparing environment", "Preparing the \""].iter().any(|heading| line.starts_with(heading));
        self.is_preparing = (self.is_preparing || is_heading) && !line.contains("Executing \"");
        let is_the_runners =
            ["system failure", "Preparation failed", "prepare environment"].iter().any(|sign| line.contains(sign));
        self.denials.read(&line, self.is_preparing || is_the_runners);
        self.failures.extend(Cause::named_in(&line));
        self.has_timed_out |= line.contains("timed out waiting for pod to start");
        self.has_succeeded =
            (self.has_succeeded || line.trim_end().ends_with("Job succeeded")) && !line.contains("Job failed");
        if line.contains("Unschedulable") {
            self.unschedulable = Some(NO_NODE.find(&line).map_or("", |said| said.as_str()).to_owned());
        }
        let webhook = of_webhook(&line).filter(|new| self.webhooks.iter().all(|known| known.message != new.message));
        self.webhooks.extend(webhook.filter(|_| self.webhooks.len() < MAX_WEBHOOKS));
    }

    fn finish(self) -> Explanation {
        if self.has_succeeded {
            return Explanation::fine("The job succeeded.");
        }
        let mut causes: Vec<Finding> = self.denials.findings().chain(self.webhooks).collect();
        // A node that cannot unpack an image also fails to pull it.
        causes.extend(self.failures.first().map(|cause| Finding::of_failure(*cause, "its node")));
        if let Some(said) = self.unschedulable.filter(|_| self.has_timed_out && self.failures.is_empty()) {
            let remedy = "Run `runner-gate doctor`, or `runner-gate explain POD` while it waits. If its nodes scale \
                from zero, raise the runner's poll_timeout.";
            let finding = Finding::new("unschedulable", "No node fitted its pod, and none came up in time.", remedy);
            causes.push(Finding { details: schedulers_reasons(&said), ..finding });
        }
        let unknown = "The log has none of the texts that runner-gate knows. Try `runner-gate explain POD`, or \
            `runner-gate doctor`.";
        Explanation::of(if causes.is_empty() { unknown } else { "The job failed." }, causes)
    }
}

fn of_webhook(line: &str) -> Option<Finding> {
    let found = WEBHOOK.captures(line)?;
    let name = found.iter().skip(2).flatten().next()?.as_str();
    if found.get(1).is_some() {
        let message = format!("Webhook {name} fails closed, and the API server cannot reach it.");
        return Some(Finding::new(
            "webhook_unreachable",
            message,
            "Start its pods, or delete its configuration if it is left over. `runner-gate doctor` finds it.",
        ));
    }
    // Another webhook's message may quote the pod.
    let ours =
        line[found.get_match().end()..].split_once("runner-gate: ").map(|(_, message)| message.replace("\\\"", "\""));
    let details = ours
        .iter()
        .flat_map(|message| message.split(". "))
        .take_while(|part| !part.starts_with("Check https://"))
        .take(6);
    let remedy = if ours.is_some() {
        "Do as its message says."
    } else {
        "It is not runner-gate's. Read its message in the log, and ask whoever runs it."
    };
    let finding = Finding::new("rejected", format!("{name} rejected a request."), remedy);
    Some(Finding { details: details.map(|part| OneLine(part).to_string()).collect(), ..finding })
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("it is constant")
}
