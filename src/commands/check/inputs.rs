//! Goes through files and folders, and gathers the judgements.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow};

use super::documents::{self, NotManifests};
use super::request::{self, Defaults};
use super::runners::judge_runner;
use crate::commands::shared::judge::{self, Judgement};
use crate::engine::admission::BuiltIn;
use crate::engine::decide::{KnownAccounts, Snapshot};
use crate::engine::rules::Rules;
use crate::engine::rules::users::ACCOUNT_PREFIX;
use crate::engine::text::json::text;
use crate::engine::text::{self, OneLine};
use crate::files::{Kustomizations, folder};
use crate::gitlab::runner::files::{Finder, NotYaml, is_toml};
use crate::gitlab::runner::next_jobs;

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

/// A file to check.
struct Input {
    path: PathBuf,
    /// The content of stdin or of a pipe, which cannot be read twice.
    kept: Option<Vec<u8>>,
    /// Each object is judged once in each of these.
    namespaces: Vec<Option<String>>,
    is_in_a_folder: bool,
}

struct Checker<'a, Tell> {
    snapshot: Snapshot,
    defaults: &'a Defaults,
    built_in: BuiltIn,
    finder: Finder,
    summary: Summary,
    tell: Tell,
}

pub fn check(
    rules: Arc<Rules>,
    paths: &[PathBuf],
    excluded: &[String],
    defaults: &Defaults,
    tell: impl FnMut(Judgement),
) -> Summary {
    let snapshot = Snapshot::new(rules, Arc::default(), KnownAccounts::Assumed);
    let of_user = defaults.user.as_ref().and_then(|user| user.strip_prefix(ACCOUNT_PREFIX)?.split(':').next());
    let finder = Finder::new(of_user.or(Some(&*defaults.namespace).filter(|namespace| *namespace != "default")));
    let mut checker =
        Checker { snapshot, defaults, built_in: BuiltIn::default(), finder, summary: Summary::default(), tell };
    let mut inputs = Vec::new();
    for path in paths {
        if path.is_dir() {
            inputs.extend(checker.in_folder(path, excluded));
        } else {
            inputs.extend(Input::named(path).map_err(|error| checker.summary.failed(error)).ok());
        }
    }
    // A RuntimeClass or a Namespace may come after the pods that it changes.
    inputs.iter().for_each(|input| checker.learn_from(input));
    for input in inputs {
        match checker.file(&input) {
            Ok(()) => {}
            Err(error) if input.is_in_a_folder && error.is::<NotManifests>() => checker.summary.skipped += 1,
            Err(error) => checker.summary.failed(error),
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

impl Input {
    fn named(path: &Path) -> anyhow::Result<Self> {
        let mut input = Self { path: path.into(), kept: None, namespaces: vec![None], is_in_a_folder: false };
        if path == Path::new("-") || !path.is_file() {
            let (shown, bytes) = folder::read_input(path)?;
            input.path = shown.into();
            input.kept = Some(bytes);
        }
        Ok(input)
    }

    fn bytes(&self) -> anyhow::Result<std::borrow::Cow<'_, [u8]>> {
        Ok(match &self.kept {
            Some(bytes) => bytes.into(),
            None => folder::read_input(&self.path)?.1.into(),
        })
    }
}

impl<Tell: FnMut(Judgement)> Checker<'_, Tell> {
    fn in_folder(&mut self, path: &Path, excluded: &[String]) -> Vec<Input> {
        let files = folder::files(path, &["yaml", "yml", "json", "toml"], excluded);
        let kustomizations = Kustomizations::among(files.iter().flatten());
        self.finder.add_neighbours(files.iter().flatten().cloned());
        let mut inputs = Vec::new();
        for file in files {
            match file {
                Err(error) => self.summary.failed(error.into()),
                Ok(path) if folder::is_chart_template(&path) || kustomizations.is_patch(&path) => {
                    self.summary.skipped += 1
                }
                Ok(path) => {
                    let namespaces = kustomizations.namespaces_of(&path).into_iter().map(|it| it.map(str::to_owned));
                    inputs.push(Input { namespaces: namespaces.collect(), path, kept: None, is_in_a_folder: true });
                }
            }
        }
        inputs
    }

    /// What cannot be read is reported when the file is judged.
    fn learn_from(&mut self, input: &Input) {
        let Ok(bytes) = input.bytes() else { return };
        if !text::decode(&bytes).is_ok_and(|text| BuiltIn::SIGNS.iter().any(|sign| text.contains(sign))) {
            return;
        }
        let _ = documents::each_object(&bytes, &mut |object| match &*object.kind {
            "RuntimeClass" => self.built_in.add_runtime_class(&object.value().unwrap_or_default()),
            "Namespace" => {
                let metadata = &object.value().unwrap_or_default()["metadata"];
                self.built_in.add_namespace(text(&metadata["name"]), &metadata["annotations"]);
            }
            _ => {}
        });
    }

    fn file(&mut self, input: &Input) -> anyhow::Result<()> {
        let path = &input.path;
        let bytes = input.bytes()?;
        if Finder::may_concern(&bytes) {
            self.finder.add(path, &bytes);
        }
        if path.extension().is_some_and(|it| it == "tf") || text::decode(&bytes).is_ok_and(|text| is_toml(path, &text))
        {
            return Ok(());
        }
        let source = name_of(path);
        let mut number = 0;
        let mut visit = |object: documents::Object<'_>| {
            number += 1;
            if let Err(error) = self.object(&object, &source, &input.namespaces) {
                self.summary.failed(error.context(format!("{source}: object {number}")));
            }
        };
        documents::each_object(&bytes, &mut visit).context(source.clone())
    }

    fn object(
        &mut self,
        object: &documents::Object<'_>,
        source: &str,
        namespaces: &[Option<String>],
    ) -> anyhow::Result<()> {
        if object.is_values() {
            self.summary.skipped += 1;
            return Ok(());
        }
        for namespace in namespaces {
            let policy = &self.snapshot.rules.policy;
            let Some(asked) = request::of(policy, self.defaults, &self.built_in, namespace.as_deref(), object)? else {
                self.summary.ignored += 1;
                return Ok(());
            };
            self.record(judge::judge(&self.snapshot, source, asked)?);
        }
        Ok(())
    }

    fn runners(&mut self) {
        for (path, found) in std::mem::take(&mut self.finder).finish() {
            let source = name_of(&path);
            let judged = found.and_then(|mut manager| {
                self.defaults.user.iter().for_each(|user| manager.confirm_as(user));
                let jobs = next_jobs(std::slice::from_ref(&manager), &self.built_in);
                jobs.iter().map(|job| judge_runner(&self.snapshot, &source, job)).collect::<anyhow::Result<Vec<_>>>()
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
