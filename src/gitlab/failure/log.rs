//! Reads a job's log as the runner writes it: its stages, its last error, and what it said of the pod.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::LazyLock;

use anstream::adapter::strip_str;
use encoding_rs::{Encoding, UTF_8};
use regex::Regex;

use super::cause::{Diagnosis, Source, diagnose};
use crate::engine::text::OneLine;

/// The pod's start is near the top of a log and the failure near its end, so a long log's middle is passed over.
const HEAD_BYTES: u64 = 1 << 20;
const TAIL_BYTES: usize = 2 << 20;
const MAX_LINE_BYTES: usize = 4096;
/// How many last lines are kept of the failed command's output, and of what the cluster said.
const MAX_LINES: usize = 40;
const SCRIPT: &str = "step_script";
const SOURCES: &str = "get_sources";
const PREPARATION: &str = "prepare_script";
/// The stages whose failure fails the job, by the runner's heading. `None` is one that only follows.
const HEADINGS: [(&str, Option<&str>); 16] = [
    ("Preparing the \"", Some("prepare_executor")),
    ("Preparing environment", Some(PREPARATION)),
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

/// A time, the stream, and `+` where the line goes on from the one before.
static PREFIX: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[0-9]{4}-[0-9-]{5}T[0-9:.]+Z ([0-9a-f]{2})[OE]([ +]|$)"));
static SECTION: LazyLock<Regex> = LazyLock::new(|| pattern(r"section_(start|end):[0-9]+:[a-zA-Z0-9_.-]+(\[[^\]]*\])?"));
static ERROR: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"Job failed \(system failure\): ?|(?:ERROR|Error): (?:(?:[Jj]ob|Build) failed(?: \(system failure\))?: ?|(Preparation failed))",
    )
});
static WAITING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"Waiting for pod ([a-z0-9-]+)/([a-z0-9.-]+) to be running(?: on the node ([a-z0-9.-]+))?")
});
static EXIT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"exit (?:code|status) ([0-9]+)|Error executing in Docker Container: ([0-9]+)"));

#[derive(Default)]
pub struct JobLog {
    pub has_succeeded: bool,
    /// The last stage that began, of those that can fail a job.
    pub stage: Option<&'static str>,
    /// The runner's last error.
    pub error: Option<String>,
    /// The pod's namespace and name.
    pub pod: Option<(String, String)>,
    /// What the last command printed.
    pub output: VecDeque<String>,
    /// The pod's conditions and Events.
    pub cluster: Vec<String>,
    command: Option<String>,
    had_node: bool,
    /// The stage is known from a heading or a command, and not only from output.
    has_stage: bool,
    is_stage_over: bool,
    is_error_open: bool,
    /// Only a failed command can be explained for another executor than Kubernetes.
    is_other_executor: bool,
    /// Part of the log was passed over since the stage began.
    has_gap: bool,
    /// Each line of the log says whether the runner or the pod wrote it.
    has_streams: bool,
}

impl JobLog {
    pub fn read(mut reader: impl Read) -> io::Result<Self> {
        let (mut bytes, mut tail, mut has_gap) = (Vec::new(), Vec::new(), false);
        reader.by_ref().take(HEAD_BYTES).read_to_end(&mut bytes)?;
        while reader.by_ref().take(TAIL_BYTES as u64).read_to_end(&mut tail)? > 0 {
            if tail.len() > 2 * TAIL_BYTES {
                tail.drain(..TAIL_BYTES);
                has_gap = true;
            }
        }
        let (mut log, encoding) = (Self::default(), Encoding::for_bom(&bytes).map_or(UTF_8, |(encoding, _)| encoding));
        if has_gap {
            log.add_text(&encoding.decode(&std::mem::take(&mut bytes)).0);
            (log.has_gap, log.command) = (true, None);
        }
        bytes.append(&mut tail);
        // A job may print anything, so a byte that is no text is passed over.
        log.add_text(&encoding.decode(&bytes).0);
        Ok(log)
    }

    fn add_text(&mut self, text: &str) {
        let (mut line, mut stream) = (String::new(), None);
        // A log that was copied from a web page has no-break spaces.
        let text = text.replace('\u{a0}', " ");
        for raw in text.lines() {
            let prefix = PREFIX.captures(raw);
            let (own, goes_on) =
                prefix.as_ref().map_or((None, false), |it| (it.get(1).map(|it| it.as_str()), &it[2] == "+"));
            if !goes_on || own != stream {
                self.add_line(&std::mem::take(&mut line), stream);
            }
            line += &raw[prefix.map_or(0, |prefix| prefix.get_match().end())..];
            stream = own;
        }
        self.add_line(&line, stream);
    }

    fn add_line(&mut self, raw: &str, stream: Option<&str>) {
        self.has_streams |= stream == Some("00");
        let is_pods = self.has_streams && stream.is_some_and(|stream| stream != "00");
        let is_runners = stream == Some("00");
        for part in raw.split('\r').filter(|part| !part.is_empty()) {
            let part = strip_str(&SECTION.replace_all(part, "")).to_string();
            let line = part.trim_matches([' ', '\t']);
            let follows_error = std::mem::take(&mut self.is_error_open);
            // Copied from the job's page, a line starts with its number.
            let unnumbered =
                if self.has_streams { line } else { line.trim_start_matches(|each: char| each.is_ascii_digit()) };
            if line.is_empty() || (!is_pods && self.add_runners(unnumbered.trim_start())) {
                continue;
            }
            match &mut self.error {
                // A long error is wrapped where it is pasted, and a webhook's may have several lines.
                Some(error) if follows_error && !is_pods => {
                    *error = clipped(&format!("{error} {}", line.trim_start_matches("> ")));
                    self.is_error_open = true;
                }
                _ if is_runners || self.is_stage_over => {}
                _ => self.add_output(line),
            }
        }
    }

    /// Returns whether the runner writes such lines.
    fn add_runners(&mut self, line: &str) -> bool {
        let is_preparing = self.stage.is_none_or(|stage| stage.starts_with("prepare"));
        if let Some(found) = ERROR.captures_iter(line).last() {
            let chain = &line[found.get(1).map_or(found.get_match().end(), |own| own.start())..];
            let (chain, is_whole) =
                chain.split_once(". Check https://").map_or((chain, false), |(chain, _)| (chain, true));
            (self.error, self.has_succeeded) = (Some(clipped(chain)), false);
            self.is_error_open = !is_whole && !EXIT.is_match(chain);
        } else if line == "Job succeeded" {
            self.has_succeeded = true;
        } else if let Some((_, stage)) = HEADINGS.iter().find(|(heading, _)| is_heading(line, heading)) {
            self.is_stage_over = stage.is_none();
            self.is_other_executor |= line.starts_with("Preparing the") && !line.contains("kubernetes");
            if stage.is_some() {
                (self.stage, self.command, self.error, self.has_gap, self.has_stage) =
                    (*stage, None, None, false, true);
                self.output.clear();
            }
        } else if let Some(found) = WAITING.captures(line).filter(|_| is_preparing) {
            self.pod = Some((found[1].to_owned(), found[2].to_owned()));
            self.had_node = found.get(3).is_some() || (self.had_node && !line.contains("<unknown>"));
        } else if let Some((_, event)) = line.split_once("Event retrieved from the cluster: ") {
            self.add_cluster(event);
        } else if is_preparing
            && ["Unschedulable: ", "SchedulingGated: ", "ContainersNot", "WARNING: Failed to pull"]
                .iter()
                .any(|start| line.starts_with(start))
        {
            self.had_node = line.starts_with(['C', 'W']);
            self.add_cluster(line);
        } else {
            return false;
        }
        true
    }

    fn add_cluster(&mut self, text: &str) {
        // Our own Event holds advice, whose words are no evidence.
        if !text.starts_with("runner-gate") {
            let text = clipped(text);
            self.cluster.retain(|known| *known != text);
            self.cluster.push(text);
            self.cluster.drain(..self.cluster.len().saturating_sub(MAX_LINES));
        }
    }

    fn add_output(&mut self, line: &str) {
        match line.strip_prefix("$ ") {
            Some(command) => {
                // Old runners print no heading for the script, and an excerpt may leave it out.
                if self.stage.is_none() || !self.has_streams {
                    self.stage = Some(SCRIPT);
                }
                (self.command, self.has_gap, self.has_stage) = (Some(clipped(command)), false, true);
                self.output.clear();
            }
            None => {
                // An excerpt may lack the heading of the stage that failed.
                let found = HELPERS_LINES.iter().find(|(words, _)| !self.has_streams && line.contains(words));
                // A script may run Git too.
                let is_scripts = self.stage == Some(SCRIPT) && line.contains("fatal: ");
                if let Some(&(_, stage)) = found.filter(|(_, stage)| !is_scripts && self.stage != Some(stage)) {
                    (self.stage, self.command, self.has_stage) = (Some(stage), None, false);
                }
                self.output.push_back(clipped(line));
                self.output.drain(..self.output.len().saturating_sub(MAX_LINES));
            }
        }
    }

    pub fn diagnose(&self) -> Option<Diagnosis> {
        let Some(error) = &self.error else {
            // The log ends before the job did.
            let in_output = self.in_output().filter(|found| found.cause.name() != "script_failed");
            return self.in_cluster().or(in_output).map(Diagnosis::into_likely);
        };
        let exit_code =
            EXIT.captures(error).and_then(|found| found.iter().skip(1).flatten().next().map(|code| code.as_str()));
        let symptom = if self.had_node { format!("had a node: {error}") } else { error.clone() };
        let fallback = diagnose(Source::Fallback, &[symptom]);
        match exit_code {
            Some(code) if code != "137" && !self.is_preparing() => {
                diagnose(Source::Error, &[error]).or_else(|| self.of_command(code))
            }
            _ if self.is_other_executor => None,
            _ => diagnose(Source::Error, &[error]).or_else(|| {
                // With an error of another kind, what the cluster said may be beside the point.
                let is_symptom = fallback.is_some()
                    || ["waiting for pod", "status is \"", "pod status"].iter().any(|it| error.contains(it));
                let in_cluster = self.in_cluster().map(|found| if is_symptom { found } else { found.into_likely() });
                in_cluster.or(fallback)
            }),
        }
    }

    /// Whether the log shows only a symptom, whose cause the pod's Events may hold.
    pub fn needs_events(&self) -> bool {
        !self.has_succeeded && self.diagnose().is_none_or(|found| found.cause.is_symptom())
    }

    fn of_command(&self, code: &str) -> Option<Diagnosis> {
        let mut found = self.in_output()?;
        let command =
            self.command.as_ref().map_or("the last command".into(), |command| format!("`{}`", OneLine(command)));
        found.details.insert(0, format!("{command} ended with exit code {code}"));
        // An eviction or a cancellation also ends a command by a signal.
        let is_signal = code.parse().is_ok_and(|code: u32| (129..=159).contains(&code));
        let by_cluster = self.in_cluster().filter(|_| is_signal);
        Some(by_cluster.unwrap_or(if is_signal || self.has_gap || !self.has_stage {
            found.into_likely()
        } else {
            found
        }))
    }

    fn in_output(&self) -> Option<Diagnosis> {
        let is_script = self.has_gap || self.stage.is_none_or(|stage| stage == SCRIPT);
        let (source, nothing) = (if is_script { Source::Script } else { Source::Transfer }, String::new());
        let lines = Vec::from_iter([&nothing].into_iter().chain(&self.output));
        let found = diagnose(source, &lines)?;
        // A command may print an error and carry on, so only one near its end is proof.
        let near_end = diagnose(source, &lines[lines.len().saturating_sub(4)..]);
        Some(if near_end.is_some_and(|late| late.cause.id == found.cause.id) { found } else { found.into_likely() })
    }

    /// What the runner recovered from is no cause, so only the pod's last phase counts.
    fn in_cluster(&self) -> Option<Diagnosis> {
        let was_started = self.cluster.iter().any(|text| text.starts_with("Successfully assigned"));
        match (self.is_preparing() || self.stage.is_none(), self.had_node || was_started) {
            (false, _) => diagnose(Source::Run, &self.cluster),
            (true, true) => diagnose(Source::Start, &self.cluster),
            (true, false) => diagnose(Source::Start, &self.cluster).or_else(|| self.in_scheduler()),
        }
    }

    /// The scheduler's earlier answers no longer hold.
    fn in_scheduler(&self) -> Option<Diagnosis> {
        let is_answer = |text: &&String| text.contains("nodes are available");
        let last_condition = self.cluster.iter().filter(is_answer).max_by_key(|text| text.starts_with("Unschedulable"));
        let current: Vec<&String> = self.cluster.iter().filter(|text| !is_answer(text)).chain(last_condition).collect();
        diagnose(Source::Scheduler, &current)
    }

    /// Whether the failed command is one that deploys, and so would go on to need more rights.
    pub fn deploys(&self) -> bool {
        let words: Vec<&str> = self.command.iter().flat_map(|command| command.split(' ')).collect();
        words.iter().any(|word| ["apply", "upgrade", "install", "rollout", "sync"].contains(word))
    }

    fn is_preparing(&self) -> bool {
        self.stage.is_some_and(|stage| stage.starts_with("prepare"))
            || self.error.as_ref().is_some_and(|error| error.starts_with("prepare environment"))
    }
}

/// Copied from the job's page, a heading is followed by the time that its stage took.
fn is_heading(line: &str, heading: &str) -> bool {
    line.strip_prefix(heading).is_some_and(|rest| match heading {
        "Cleaning up " => rest.contains("file based variables"),
        _ => heading.contains('"') || rest.chars().all(|each| each.is_ascii_digit() || " \t:.".contains(each)),
    })
}

fn clipped(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_LINE_BYTES)].to_owned()
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("it is constant")
}
