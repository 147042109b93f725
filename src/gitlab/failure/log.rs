//! Reads the facts from a job's log: its executor, its stage, its last error, and what it says of the pod.

use std::io::{self, Read};
use std::sync::LazyLock;

use regex::Regex;

use super::events::Event;
use super::facts::Facts;
use super::lines::{self, Line, Piece, Writer};
use super::pattern;

/// How many last lines are kept of the failed command's output, and of what the cluster said.
const MAX_LINES: usize = 40;
pub(super) const SCRIPT: &str = "step_script";
const SOURCES: &str = "get_sources";
/// The stages whose failure fails the job, by the runner's heading. `None` is one that only follows.
const HEADINGS: [(&str, Option<&str>); 16] = [
    ("Preparing the \"", Some("prepare_executor")),
    ("Preparing environment", Some("prepare_script")),
    ("Getting source from Git repository", Some(SOURCES)),
    ("Cloning repository...", Some(SOURCES)),
    ("Restoring cache", Some("restore_cache")),
    ("Downloading artifacts", Some("download_artifacts")),
    ("Executing \"step_", Some(SCRIPT)),
    ("Executing \"build_script", Some(SCRIPT)),
    ("Running before_script and script", Some(SCRIPT)),
    ("Saving cache for successful job", Some("archive_cache")),
    ("Uploading artifacts for successful job", Some("upload_artifacts_on_success")),
    ("Running after_script", None),
    ("Running after script", None),
    ("Saving cache for failed job", None),
    ("Uploading artifacts for failed job", None),
    ("Cleaning up ", None),
];
/// What the helper prints in a stage.
const HELPERS_LINES: [(&str, &str); 5] = [
    ("Fetching changes with git depth", SOURCES),
    ("Created fresh repository", SOURCES),
    ("fatal: unable to access '", SOURCES),
    ("ERROR: Downloading artifacts", "download_artifacts"),
    ("ERROR: Uploading artifacts", "upload_artifacts_on_success"),
];
/// The starts of a pod's conditions, and whether each shows that it has a node.
const CONDITIONS: [(&str, bool); 4] = [
    ("Unschedulable: ", false),
    ("SchedulingGated: ", false),
    ("ContainersNot", true),
    ("WARNING: Failed to pull", true),
];

/// Words in the errors of other executors alone.
const OTHER_ERRORS: [(&str, &str); 4] = [
    ("failed to start process", "shell"),
    ("prepare environment: exit status", "shell"),
    ("(docker.go:", "docker"),
    ("(executor_docker.go:", "docker"),
];

static ERROR: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"Job failed \(system failure\): ?|(?:ERROR|Error): (?:(?:[Jj]ob|Build) failed(?: \(system failure\))?: ?|(Preparation failed))",
    )
});
static EXIT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:exit (?:code|status)|Error executing in Docker Container:) ([0-9]+)"));
/// What the runner says as it prepares. Each named group is a fact.
static ANNOUNCEMENTS: LazyLock<[Regex; 5]> = LazyLock::new(|| {
    [
        r#"^Preparing the "(?<executor>[\w+-]+)" executor"#,
        r"^Using (?<executor>Docker|Shell|SSH|Custom|VirtualBox|Parallels)(?: \(\w+\))? executor",
        r"^Using (?<executor>Kubernetes) executor with image (?<job_image>\S+)",
        r"^Using Kubernetes namespace: (?<namespace>[a-z0-9-]+)",
        r"Waiting for pod (?<namespace>[a-z0-9-]+)/(?<pod>[a-z0-9.-]+) to be running(?: on the node (?<node>[a-z0-9.-]+))?",
    ]
    .map(pattern)
});
/// A row of the table that `FF_PRINT_POD_EVENTS` prints.
static PRINTED_EVENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:Normal|Warning)\s{2,}([A-Z]\w+)\s{2,}(.*)"));
static PULL: LazyLock<Regex> = LazyLock::new(|| pattern(r#"^(Pulling|Pulled): .*?[Ii]mage "([^"\s]+)""#));

#[derive(Default)]
pub struct JobLog {
    pub outcome: Outcome,
    pub facts: Facts,
    /// The last stage that began, of those that can fail a job.
    pub stage: Option<&'static str>,
    pub(super) sight: Sight,
    /// The last command, and what it printed.
    pub(super) command: Option<Line>,
    pub(super) output: Vec<Line>,
    /// The pod's conditions and Events.
    pub(super) cluster: Vec<Line>,
    /// runner-gate's own Events, whose words are no evidence for any other cause.
    pub(super) ours: Vec<Line>,
    pub(super) had_node: bool,
    section: Section,
}

#[derive(Default)]
pub enum Outcome {
    /// The log ends before the job did.
    #[default]
    Open,
    Succeeded,
    Failed(Failure),
}

pub struct Failure {
    pub line: Line,
    /// The causes that the line gives, outermost first.
    pub(super) chain: String,
}

/// How well the stage and its output are known.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Sight {
    /// From output alone, as in an excerpt.
    #[default]
    Guessed,
    /// From a heading or a command.
    Whole,
    /// Part of the log was passed over since the stage began.
    Broken,
}

/// What the next line belongs to, unless the runner wrote it.
#[derive(Clone, Copy, Default, PartialEq)]
enum Section {
    #[default]
    Stage,
    /// A long error is wrapped where it is pasted, and a webhook's may have several lines.
    Error,
    Aftermath,
}

impl Failure {
    pub(super) fn exit_code(&self) -> Option<u32> {
        EXIT.captures(&self.chain)?[1].parse().ok()
    }
}

impl JobLog {
    pub fn read(reader: impl Read) -> io::Result<Self> {
        let mut log = Self::default();
        lines::read(reader, &mut |piece| match piece {
            Piece::Line(line, writer) => log.add_line(line, writer),
            Piece::Gap => {
                log.sight = Sight::Broken;
                log.command = None;
            }
        })?;
        Ok(log)
    }

    /// Adds what the cluster still knows of the pod, oldest first.
    pub fn add_events(&mut self, events: &[Event]) {
        for event in events {
            match event.text() {
                Some(text) => self.add_cluster(Line::unnumbered(&text)),
                None if event.is_ours() => self.add_cluster(Line::unnumbered(&event.message)),
                None => {}
            }
        }
    }

    /// The name of its executor, if that is not Kubernetes.
    pub fn other_executor(&self) -> Option<String> {
        // An excerpt may lack the runner's first lines.
        let by_error = OTHER_ERRORS.iter().find(|(words, _)| self.failure().is_some_and(|it| it.chain.contains(words)));
        let name = self.facts.get("executor").or(by_error.map(|(_, executor)| *executor))?;
        Some(name.to_lowercase()).filter(|name| name != "kubernetes")
    }

    pub fn failure(&self) -> Option<&Failure> {
        if let Outcome::Failed(failure) = &self.outcome { Some(failure) } else { None }
    }

    pub fn last_output(&self) -> &[Line] {
        &self.output[self.output.len().saturating_sub(3)..]
    }

    fn add_line(&mut self, line: Line, writer: Writer) {
        let follows_error = self.section == Section::Error;
        if follows_error {
            self.section = Section::Aftermath;
        }
        // Copied from the job's page, a line starts with its number.
        let unnumbered = match writer {
            Writer::Unknown => line.text.trim_start_matches(|each: char| each.is_ascii_digit()).trim_start(),
            _ => &line.text,
        };
        if line.text.is_empty() || (writer != Writer::Pod && self.add_runners(Line::new(line.number, unnumbered))) {
            return;
        }
        match &mut self.outcome {
            Outcome::Failed(failure) if follows_error && writer != Writer::Pod => {
                let more = line.text.trim_start_matches("> ");
                failure.chain = Line::unnumbered(&format!("{} {more}", failure.chain)).text;
                self.section = Section::Error;
            }
            _ if writer == Writer::Runner || self.section == Section::Aftermath => {}
            _ => self.add_output(line, writer),
        }
    }

    /// Returns whether the runner writes such lines.
    fn add_runners(&mut self, line: Line) -> bool {
        let is_preparing = self.stage.is_none_or(|stage| stage.starts_with("prepare"));
        let is_announcement = is_preparing && self.add_announcement(&line.text);
        let text = line.text.as_str();
        if let Some(found) = ERROR.captures_iter(text).last() {
            self.add_error(&line, found.get(1).map_or(found.get_match().end(), |own| own.start()));
        } else if text == "Job succeeded" {
            self.outcome = Outcome::Succeeded;
        } else if let Some((_, stage)) = HEADINGS.iter().find(|(heading, _)| is_heading(text, heading)) {
            self.begin(*stage);
        } else if let Some((_, event)) = text.split_once("Event retrieved from the cluster: ") {
            self.add_cluster(Line::new(line.number, event));
        } else if let Some(event) = PRINTED_EVENT.captures(text).filter(|_| is_preparing || self.had_node) {
            self.add_cluster(Line::new(line.number, &format!("{}: {}", &event[1], &event[2])));
        } else if let Some((_, has_node)) = CONDITIONS.iter().find(|(start, _)| is_preparing && text.starts_with(start))
        {
            self.had_node = *has_node;
            self.add_cluster(line);
        } else {
            return is_announcement;
        }
        true
    }

    fn add_announcement(&mut self, text: &str) -> bool {
        let is_announcement = ANNOUNCEMENTS.iter().any(|regex| self.facts.read(regex, text));
        if is_announcement && text.contains(" on the node ") {
            self.had_node = !text.contains("<unknown>");
        }
        is_announcement
    }

    fn add_error(&mut self, line: &Line, start: usize) {
        let (chain, link) = line.text[start..].split_once(". Check https://").unwrap_or((&line.text[start..], ""));
        let failure = Failure { line: Line::new(line.number, &line.text[..start + chain.len()]), chain: chain.into() };
        let is_whole = !link.is_empty() || failure.exit_code().is_some();
        self.section = if is_whole { Section::Aftermath } else { Section::Error };
        self.outcome = Outcome::Failed(failure);
    }

    fn begin(&mut self, stage: Option<&'static str>) {
        self.section = if stage.is_some() { Section::Stage } else { Section::Aftermath };
        if stage.is_some() {
            self.stage = stage;
            self.sight = Sight::Whole;
            self.outcome = Outcome::Open;
            self.command = None;
            self.output.clear();
        }
    }

    fn add_cluster(&mut self, line: Line) {
        self.had_node |= line.text.contains("Successfully assigned");
        match PULL.captures(&line.text) {
            Some(pull) if &pull[1] == "Pulling" => self.facts.set("pulling", &pull[2]),
            Some(pull) if self.facts.get("pulling") == Some(&pull[2]) => drop(self.facts.remove("pulling")),
            _ => {}
        }
        let list = if line.text.contains("runner-gate: ") || line.text.contains("runner-gate (") {
            &mut self.ours
        } else {
            &mut self.cluster
        };
        list.retain(|known| known.text != line.text);
        keep_last(list, line);
    }

    fn add_output(&mut self, line: Line, writer: Writer) {
        let is_plain = writer == Writer::Unknown;
        if line.text.starts_with("$ ") {
            // Old runners print no heading for the script, and an excerpt may leave it out.
            if self.stage.is_none() || is_plain {
                self.stage = Some(SCRIPT);
            }
            self.command = Some(line);
            self.sight = Sight::Whole;
            return self.output.clear();
        }
        // An excerpt may lack the heading of the stage that failed. A script may run Git too.
        let found = HELPERS_LINES.iter().find(|(words, _)| is_plain && line.text.contains(words));
        let is_scripts = self.stage == Some(SCRIPT) && line.text.contains("fatal: ");
        if let Some(&(_, stage)) = found.filter(|(_, stage)| !is_scripts && self.stage != Some(stage)) {
            self.stage = Some(stage);
            self.command = None;
            self.sight = Sight::Guessed;
        }
        keep_last(&mut self.output, line);
    }
}

fn keep_last(lines: &mut Vec<Line>, line: Line) {
    lines.push(line);
    lines.drain(..lines.len().saturating_sub(MAX_LINES));
}

/// Copied from the job's page, a heading is followed by the time that its stage took.
fn is_heading(line: &str, heading: &str) -> bool {
    line.strip_prefix(heading).is_some_and(|rest| match heading {
        "Cleaning up " => rest.contains("file based variables"),
        _ => heading.contains('"') || rest.chars().all(|each| each.is_ascii_digit() || " \t:.".contains(each)),
    })
}
