//! What the evidence names: the executor, the stage, a container, an image, a resource. Advice is chosen by these.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::Serialize;

use super::pattern;
use crate::engine::pod::gitlab::{BOOTSTRAP, HELPER};
use crate::engine::text::OneLine;

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| pattern(r"\{([a-zA-Z_]+)(?:\|([^}]*))?\}"));
/// What the runner and the cluster name in passing.
static MENTIONS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    let before_container =
        r#"(?:for container "?|in container "?|container not found \("|start container "|^container "?)"#;
    [
        pattern(r#"(?i)image "(?<image>[^"\s]+)""#),
        pattern(&format!(r#"{before_container}(?<container>[a-z0-9-]+)(?:[":]| in pod|$)"#)),
    ]
});

#[derive(Clone, Debug, Default, Serialize)]
pub struct Facts(BTreeMap<String, String>);

impl Facts {
    pub fn get(&self, fact: &str) -> Option<&str> {
        self.0.get(fact).map(String::as_str)
    }

    pub fn set(&mut self, fact: &str, value: &str) {
        self.0.insert(fact.into(), OneLine(value).to_string());
    }

    pub(super) fn remove(&mut self, fact: &str) -> Option<String> {
        self.0.remove(fact)
    }

    /// What is known already stands.
    pub fn add(&mut self, others: &Self) {
        others.0.iter().for_each(|(fact, value)| _ = self.0.entry(fact.clone()).or_insert_with(|| value.clone()));
    }

    /// Takes each named group of the match. Returns whether there was one.
    pub(super) fn read(&mut self, regex: &Regex, text: &str) -> bool {
        let Some(found) = regex.captures(text) else { return false };
        for name in regex.capture_names().flatten() {
            found.name(name).into_iter().for_each(|value| self.set(name, value.as_str()));
        }
        true
    }

    pub(super) fn read_mentions(&mut self, text: &str) {
        MENTIONS.iter().for_each(|regex| _ = self.read(regex, text));
    }

    /// Adds a cause's own facts, and these:
    ///
    /// - `owner`: whose container or image it is, of `job`, `service` and `helper`
    /// - `subject`: that image in words, and `key`: where .gitlab-ci.yml names it
    /// - `setting`: the start of the runner's settings for that container's resource, such as `helper_memory`
    /// - `crosses_namespaces`: the account is not in the namespace where it was refused
    pub fn with_derived(&self, given: &BTreeMap<String, String>) -> Self {
        let mut all = self.clone();
        all.add(&Self(given.clone()));
        let owner = self.owner();
        let (whose, key, prefix) = match owner {
            Some("helper") => ("the runner's helper image", None, "helper_"),
            Some("service") => ("the service's image", Some("`services:`"), "service_"),
            Some(_) => ("the job's image", Some("`image:`"), ""),
            None => ("the image", None, ""),
        };
        let subject = self.get("image").map(|image| format!("{whose} {image}")).or(owner.map(|_| whose.into()));
        let resource = all.get("resource").filter(|name| ["cpu", "memory", "ephemeral-storage"].contains(name));
        let crosses = self.get("home").zip(self.get("namespace")).is_some_and(|(home, namespace)| home != namespace);
        let derived = [
            ("owner", owner.map(str::to_owned)),
            ("subject", subject),
            ("key", key.map(str::to_owned)),
            ("setting", resource.map(|resource| format!("{prefix}{}", resource.replace('-', "_")))),
            ("crosses_namespaces", crosses.then(|| "yes".into())),
        ];
        all.0.extend(derived.into_iter().filter_map(|(fact, value)| Some((fact.to_owned(), value?))));
        all
    }

    fn owner(&self) -> Option<&'static str> {
        let by_container = self.get("container").map(|container| match container {
            "build" => "job",
            HELPER | BOOTSTRAP | "init-permissions" | "init-logs" => "helper",
            _ => "service",
        });
        let by_image = self.get("image").or(self.get("pulling")).and_then(|image| match image {
            _ if image.contains("runner-helper") => Some("helper"),
            _ if self.get("job_image") == Some(image) => Some("job"),
            _ => None,
        });
        by_container.or(by_image)
    }

    pub(super) fn fill(&self, text: &str) -> String {
        let value = |found: &Captures<'_>| {
            let name = found[1].to_lowercase();
            match self.get(&name) {
                Some(value) if name == found[1] => value.to_owned(),
                Some(value) => value.to_uppercase(),
                None => found.get(2).map_or("", |fallback| fallback.as_str()).to_owned(),
            }
        };
        PLACEHOLDER.replace_all(text, value).into_owned()
    }
}
