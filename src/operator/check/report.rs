//! Goes through files and folders, and gathers the judgements.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use walkdir::WalkDir;

use super::documents;
use super::judge::{self, Judgement};
use super::request::{self, Defaults};
use crate::control::reload;
use crate::decide::{KnownAccounts, Snapshot};
use crate::rules::Rules;
use crate::text::OneLine;

const MAX_ERRORS_KEPT: usize = 100;

/// What is left to say once each judgement has been handed over. Keeping those would take more memory than the input.
#[derive(Default)]
pub struct Summary {
    pub judged: usize,
    pub offenders: usize,
    /// Objects of kinds that make no pods.
    pub ignored: usize,
    pub errors: Vec<String>,
}

pub fn check(rules: Arc<Rules>, inputs: &[PathBuf], defaults: &Defaults, mut tell: impl FnMut(Judgement)) -> Summary {
    let (snapshot, mut summary) = (Snapshot::new(rules, Arc::default(), KnownAccounts::Assumed), Summary::default());
    for file in inputs.iter().flat_map(|input| files_in(input)) {
        if let Err(error) = file.and_then(|path| summary.check_file(&snapshot, defaults, &path, &mut tell)) {
            summary.failed(error);
        }
    }
    // A command that fails upstream of a pipe leaves it empty, and that must not look like a pass.
    if summary.judged + summary.ignored + summary.errors.len() == 0 {
        summary.failed(anyhow!("the input holds no Kubernetes objects"));
    }
    summary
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

impl Summary {
    fn check_file(
        &mut self,
        snapshot: &Snapshot,
        defaults: &Defaults,
        path: &Path,
        tell: &mut impl FnMut(Judgement),
    ) -> anyhow::Result<()> {
        let (source, bytes) = if path == Path::new("-") {
            let mut bytes = Vec::new();
            io::stdin().take(documents::MAX_BYTES as u64 + 1).read_to_end(&mut bytes).context("cannot read stdin")?;
            ("stdin".to_owned(), bytes)
        } else {
            (OneLine(&path.display().to_string()).to_string(), reload::read(path, documents::MAX_BYTES)?)
        };
        let mut number = 0;
        let mut visit = |object: documents::Object<'_>| {
            number += 1;
            let asked = request::of(&snapshot.rules.policy, defaults, &object);
            match asked.and_then(|asked| asked.map(|asked| judge::judge(snapshot, &source, asked)).transpose()) {
                Ok(Some(judgement)) => {
                    self.judged += 1;
                    self.offenders += usize::from(judgement.offends);
                    tell(judgement);
                }
                Ok(None) => self.ignored += 1,
                Err(error) => self.failed(error.context(format!("{source}: object {number}"))),
            }
        };
        documents::each_object(&bytes, &mut visit).context(source.clone())
    }

    fn failed(&mut self, error: anyhow::Error) {
        match self.errors.len() {
            ..MAX_ERRORS_KEPT => self.errors.push(format!("{error:#}")),
            MAX_ERRORS_KEPT => self.errors.push("there are more errors, which are not listed".into()),
            _ => {}
        }
    }
}
