//! Goes through files and folders, and gathers the judgements.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow};

use super::documents::{self, NotManifests};
use super::judge::{self, Judgement};
use super::request::{self, Defaults};
use super::runners::judge_runner;
use crate::engine::decide::{KnownAccounts, Snapshot};
use crate::engine::rules::Rules;
use crate::engine::rules::users::ACCOUNT_PREFIX;
use crate::engine::text::OneLine;
use crate::files::{Kustomizations, folder};
use crate::gitlab::runner::files::{Finder, NotYaml};

const MAX_ERRORS_KEPT: usize = 100;

/// What is left to say once each judgement has been handed over.
#[derive(Default)]
pub struct Summary {
    pub judged: usize,
    pub offenders: usize,
    /// Objects of kinds that make no pods.
    pub ignored: usize,
    /// Values files, and in folders templates, patches and encrypted files.
    pub skipped: usize,
    pub errors: Vec<String>,
}

struct Checker<'a, Tell> {
    snapshot: Snapshot,
    defaults: &'a Defaults,
    finder: Finder,
    summary: Summary,
    tell: Tell,
}

pub fn check(
    rules: Arc<Rules>,
    inputs: &[PathBuf],
    excluded: &[String],
    defaults: &Defaults,
    tell: impl FnMut(Judgement),
) -> Summary {
    let snapshot = Snapshot::new(rules, Arc::default(), KnownAccounts::Assumed);
    let of_user = defaults.user.as_ref().and_then(|user| user.strip_prefix(ACCOUNT_PREFIX)?.split(':').next());
    let finder = Finder::new(of_user.or(Some(&*defaults.namespace).filter(|namespace| *namespace != "default")));
    let mut checker = Checker { snapshot, defaults, finder, summary: Summary::default(), tell };
    for input in inputs {
        if input.is_dir() {
            checker.folder(input, excluded);
        } else if let Err(error) = checker.file(input, &[None]) {
            checker.summary.failed(error);
        }
    }
    checker.runners();
    let mut summary = checker.summary;
    // A command that fails upstream of a pipe leaves it empty, and that must not look like a pass.
    if summary.judged + summary.ignored + summary.skipped + summary.errors.len() == 0 {
        summary.failed(anyhow!("the input holds no Kubernetes objects"));
    }
    summary
}

impl<Tell: FnMut(Judgement)> Checker<'_, Tell> {
    fn folder(&mut self, path: &Path, excluded: &[String]) {
        let files = folder::files(path, &["yaml", "yml", "json", "toml"], excluded);
        let kustomizations = Kustomizations::among(files.iter().flatten());
        self.finder.add_neighbours(files.iter().flatten().cloned());
        for file in files {
            let checked = file.map_err(anyhow::Error::from).and_then(|file| {
                if folder::is_chart_template(&file) || kustomizations.is_patch(&file) {
                    return Ok(None);
                }
                self.file(&file, &kustomizations.namespaces_of(&file)).map(Some)
            });
            match checked {
                Ok(Some(())) => {}
                Err(error) if !error.is::<NotManifests>() => self.summary.failed(error),
                Ok(None) | Err(_) => self.summary.skipped += 1,
            }
        }
    }

    /// Each object is judged once in each of `namespaces`.
    fn file(&mut self, path: &Path, namespaces: &[Option<&str>]) -> anyhow::Result<()> {
        let (path, bytes) = folder::read_input(path)?;
        if Finder::may_concern(&bytes) {
            self.finder.add(path, &bytes);
        }
        if path.extension().is_some_and(|extension| extension == "toml" || extension == "tf") {
            return Ok(());
        }
        let (source, mut number) = (name_of(path), 0);
        let mut visit = |object: documents::Object<'_>| {
            number += 1;
            if object.is_values() {
                return self.summary.skipped += 1;
            }
            for namespace in namespaces {
                let asked = request::of(&self.snapshot.rules.policy, self.defaults, *namespace, &object);
                match asked
                    .and_then(|asked| asked.map(|asked| judge::judge(&self.snapshot, &source, asked)).transpose())
                {
                    Ok(Some(judgement)) => self.record(judgement),
                    Ok(None) => return self.summary.ignored += 1,
                    Err(error) => return self.summary.failed(error.context(format!("{source}: object {number}"))),
                }
            }
        };
        documents::each_object(&bytes, &mut visit).context(source.clone())
    }

    fn runners(&mut self) {
        for (path, found) in std::mem::take(&mut self.finder).finish() {
            let source = name_of(&path);
            let judged = found.and_then(|mut manager| {
                self.defaults.user.iter().for_each(|user| manager.confirm_as(user));
                let judge = |executor| judge_runner(&self.snapshot, &source, &manager, executor);
                manager.executors.iter().map(judge).collect::<anyhow::Result<Vec<_>>>()
            });
            match judged {
                Ok(judgements) => judgements.into_iter().for_each(|judgement| self.record(judgement)),
                // Invalid YAML has already been reported, or skipped, as a file of objects.
                Err(error) if error.is::<NotYaml>() => {}
                Err(error) => self.summary.failed(error.context(source)),
            }
        }
    }

    fn record(&mut self, judgement: Judgement) {
        self.summary.judged += 1;
        self.summary.offenders += usize::from(judgement.offends);
        (self.tell)(judgement);
    }
}

fn name_of(path: &Path) -> String {
    OneLine(&path.display().to_string()).to_string()
}

impl Summary {
    fn failed(&mut self, error: anyhow::Error) {
        match self.errors.len() {
            ..MAX_ERRORS_KEPT => self.errors.push(format!("{error:#}")),
            MAX_ERRORS_KEPT => self.errors.push("there are more errors, which are not listed".into()),
            _ => {}
        }
    }
}
