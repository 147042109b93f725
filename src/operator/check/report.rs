//! Goes through files and folders, and gathers the judgements.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use serde::Serialize;
use walkdir::WalkDir;

use super::documents;
use super::judge::{self, Judgement};
use super::request::{self, Defaults};
use crate::control::reload;
use crate::decide::{KnownAccounts, Snapshot};
use crate::policy::Policy;
use crate::rules::Rules;
use crate::text::OneLine;

#[derive(Default, Serialize)]
pub struct Report {
    pub policy: String,
    pub results: Vec<Judgement>,
    /// Objects of kinds that make no pods.
    pub ignored: usize,
    pub errors: Vec<String>,
}

/// `source` names the policy.
pub fn check(policy: Policy, source: String, inputs: &[PathBuf], defaults: &Defaults) -> anyhow::Result<Report> {
    let snapshot = Snapshot::new(Arc::new(Rules::new(policy)), Arc::default(), KnownAccounts::Assumed);
    let mut report = Report { policy: source, ..Report::default() };
    for file in inputs.iter().flat_map(|input| files_in(input)) {
        if let Err(error) = file.and_then(|path| report.check_file(&snapshot, defaults, &path)) {
            report.errors.push(format!("{error:#}"));
        }
    }
    // A command that fails upstream of a pipe leaves it empty, and that must not look like a pass.
    ensure!(report.results.len() + report.ignored + report.errors.len() > 0, "the input holds no Kubernetes objects");
    Ok(report)
}

fn files_in(input: &Path) -> Vec<anyhow::Result<PathBuf>> {
    if !input.is_dir() {
        return vec![Ok(input.to_owned())];
    }
    let is_visible =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let is_manifest = |path: &Path| {
        path.extension()
            .is_some_and(|found| ["yaml", "yml", "json"].iter().any(|known| found.eq_ignore_ascii_case(known)))
    };
    let entries = WalkDir::new(input).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_visible);
    let paths = entries.map(|entry| Ok(entry?.into_path()));
    paths
        .filter(|path: &anyhow::Result<PathBuf>| path.as_ref().map_or(true, |path| path.is_file() && is_manifest(path)))
        .collect()
}

impl Report {
    fn check_file(&mut self, snapshot: &Snapshot, defaults: &Defaults, path: &Path) -> anyhow::Result<()> {
        let (source, bytes) = if path == Path::new("-") {
            let mut bytes = Vec::new();
            io::stdin().take(documents::MAX_BYTES as u64 + 1).read_to_end(&mut bytes).context("cannot read stdin")?;
            ("stdin".to_owned(), bytes)
        } else {
            (OneLine(&path.display().to_string()).to_string(), reload::read(path, documents::MAX_BYTES)?)
        };
        for (index, object) in documents::objects(&bytes).context(source.clone())?.into_iter().enumerate() {
            match request::of(&snapshot.rules.policy, defaults, object)
                .and_then(|asked| asked.map(|asked| judge::judge(snapshot, &source, asked)).transpose())
            {
                Ok(Some(judgement)) => self.results.push(judgement),
                Ok(None) => self.ignored += 1,
                Err(error) => self.errors.push(format!("{source}: object {}: {error:#}", index + 1)),
            }
        }
        Ok(())
    }
}
