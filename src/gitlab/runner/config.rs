//! Reads `config.toml`, plain or as a template.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::environment::{self, Environment};
use super::executor::Executor;
use crate::files::template::{Branch, flatten};

const MAX_LINES_LEFT_OUT: usize = 100;
const RENDER: &str = "Compare with a real job's pod.";

#[derive(Debug, thiserror::Error)]
#[error("line {0} is not valid TOML")]
pub struct NotToml(usize);

#[derive(Default)]
pub struct Config {
    pub executors: Vec<Executor>,
    pub guesses: Vec<String>,
}

/// `context` is what the template's `.Release` and `.Values` are known to hold. `environment` is empty unless the
/// manager registers itself.
pub fn read(text: &str, context: &Value, environment: &Environment) -> Result<Config, NotToml> {
    let is_template = ["{{", "${", "%{", "$("].iter().any(|opening| text.contains(opening));
    let reading = |branch: Branch| parse(flatten(text, context, branch), is_template, environment);
    let mut readings = vec![reading(Branch::First)?];
    if is_template {
        readings.extend([reading(Branch::Else)?, reading(Branch::Neither)?]);
    }
    let chosen = readings.iter().position(|(executors, _)| !executors.is_empty()).unwrap_or(0);
    let (executors, left_out) = readings.remove(chosen);

    let mut guesses = Vec::new();
    if readings.iter().any(|(others, _)| others.len() != executors.len()) {
        guesses.push(format!("Its [[runners]] depend on a branch or a loop of its template. {RENDER}"));
    }
    let differing = readings
        .iter()
        .flat_map(|(others, _)| executors.iter().zip(others))
        .flat_map(|(one, other)| one.differences(other));
    let uncertain: BTreeSet<&str> =
        differing.chain(executors.iter().flat_map(|executor| executor.unknown.clone())).collect();
    if !uncertain.is_empty() {
        guesses.push(format!(
            "Its {} cannot be known from its configuration. {RENDER}",
            Vec::from_iter(uncertain).join(", ")
        ));
    }
    if let Some(first) = left_out.first() {
        guesses.push(format!("Line {first} of its template, and any like it, was left out. {RENDER}"));
    }
    Ok(Config { executors, guesses })
}

/// In a template, a line that is no TOML is left out. Their numbers are returned.
fn parse(text: String, is_template: bool, environment: &Environment) -> Result<(Vec<Executor>, Vec<usize>), NotToml> {
    let mut lines: Vec<&str> = text.split('\n').collect();
    let mut left_out = Vec::new();
    loop {
        let text = lines.join("\n");
        let line = match toml::from_str::<Value>(&text) {
            Ok(config) => {
                let entries =
                    config["runners"].as_array().map_or(std::slice::from_ref(&config["runners"]), Vec::as_slice);
                let entries = entries.iter().map(|entry| {
                    let mut entry = if entry.is_object() { entry.clone() } else { json!({}) };
                    environment::apply(environment, &mut entry);
                    entry
                });
                return Ok((entries.filter_map(|entry| Executor::read(&entry)).collect(), left_out));
            }
            Err(error) => text.as_bytes()[..error.span().map_or(0, |span| span.start.min(text.len()))]
                .split(|byte| *byte == b'\n')
                .count(),
        };
        let culprit = lines[..line].iter().rposition(|line| !line.trim().is_empty());
        match culprit.filter(|_| is_template && left_out.len() < MAX_LINES_LEFT_OUT) {
            Some(index) => lines[index] = "",
            None => return Err(NotToml(left_out.first().copied().unwrap_or(line))),
        }
        left_out.push(line);
    }
}
