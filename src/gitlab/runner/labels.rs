//! The labels of a job's pod, and who decides their values.

use std::collections::BTreeMap;

use regex_automata::hybrid::dfa::DFA;
use regex_automata::util::start;

use crate::engine::pod::gitlab;

const DOMAIN: &str = "runner.gitlab.com";
/// The runner fills these from `CI_PROJECT_*`, and a job's own variables override those.
const FROM_VARIABLES: [&str; 3] = [
    "project.runner.gitlab.com/namespace",
    "project.runner.gitlab.com/namespace-id",
    "project.runner.gitlab.com/root-namespace",
];

/// An executor's `pod_labels` and `pod_labels_overwrite_allowed`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodLabels {
    pub configured: BTreeMap<String, String>,
    pub overwrite_allowed: Option<String>,
}

/// What decides a label's value.
#[derive(Clone, Copy, PartialEq)]
pub enum LabelSource {
    /// The runner's configuration, which may also leave the label out.
    Config,
    /// The runner's token, or the job's project.
    Unknown,
    JobVariable,
    JobOverwrite,
}

impl PodLabels {
    /// The labels of a job that overrides nothing, as far as they can be known.
    pub fn of_job(&self, pod_name: &str, runner_name: Option<&str>) -> BTreeMap<&str, String> {
        let project = gitlab::project_in(pod_name).unwrap_or_default();
        let built_in =
            [(gitlab::NAME_LABEL, pod_name), (gitlab::JOB_LABEL, pod_name), (gitlab::PROJECT_LABEL, project)];
        let configured = self.configured.iter().filter(|(key, value)| !is_gitlabs(key) && !value.contains('$'));
        let labels = built_in.into_iter().chain(runner_name.map(|name| (gitlab::ENTRY_LABEL, name)));
        labels
            .chain(configured.map(|(key, value)| (&**key, &**value)))
            .map(|(key, value)| (key, sanitized(value)))
            .collect()
    }

    pub fn source(&self, key: &str) -> LabelSource {
        if FROM_VARIABLES.contains(&key) {
            LabelSource::JobVariable
        } else if key == gitlab::ENTRY_LABEL || key == gitlab::JOB_LABEL {
            LabelSource::Config
        } else if is_gitlabs(key) {
            LabelSource::Unknown
        } else if self.overwrite_allowed.as_ref().is_some_and(|allowed| may_match_after(allowed, &format!("{key}="))) {
            LabelSource::JobOverwrite
        } else if self.configured.get(key).is_some_and(|value| value.contains('$')) {
            LabelSource::JobVariable
        } else {
            LabelSource::Config
        }
    }
}

/// The runner sets labels in its own domain itself, and drops any other value for them.
fn is_gitlabs(key: &str) -> bool {
    let domain = key.split('/').next().unwrap_or_default().to_ascii_lowercase();
    domain.strip_suffix(DOMAIN).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// The label value that the runner makes of any text.
pub(super) fn sanitized(text: &str) -> String {
    let is_punctuation = |each: char| "-_.".contains(each);
    let valid = |each: char| if each.is_ascii_alphanumeric() || is_punctuation(each) { each } else { '_' };
    let value: String = text.chars().map(valid).skip_while(|each| is_punctuation(*each)).take(63).collect();
    value.trim_end_matches(is_punctuation).to_owned()
}

/// Whether the expression may match some text that starts with `prefix`. The runner searches the whole `key=value`,
/// so one that does not start with `^` leaves every key open. In doubt, it may.
fn may_match_after(expression: &str, prefix: &str) -> bool {
    let walk = || {
        let automaton = DFA::new(expression).ok()?;
        let mut cache = automaton.create_cache();
        let mut state = automaton.start_state(&mut cache, &start::Config::new()).ok()?;
        for byte in prefix.bytes() {
            state = automaton.next_state(&mut cache, state, byte).ok()?;
            if state.is_match() {
                break;
            }
        }
        Some(!state.is_dead())
    };
    walk().unwrap_or(true)
}
