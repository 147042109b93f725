//! Gathers the managers, from a cluster or from files, and returns the draft.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use serde_json::Value;

use super::draft::{self, Draft};
use super::{helpers, render};
use crate::cluster::{Cluster, DEFAULT_NAME, facts};
use crate::decide::{KnownAccounts, Node, Nodes, Snapshot};
use crate::gitops::folder;
use crate::policy::{self, Policy};
use crate::rules::Rules;
use crate::runner::files::Finder;
use crate::runner::workloads;
use crate::text::OneLine;

pub struct Drafted {
    /// A policy file, with the notes as comments.
    pub text: String,
    pub notes: Vec<String>,
}

pub async fn from_cluster(cluster: &Cluster, namespace: Option<&str>) -> anyhow::Result<Drafted> {
    let mut managers = workloads::find(cluster).await?;
    managers.retain(|manager| namespace.is_none_or(|namespace| manager.namespace == namespace));
    ensure!(
        !managers.is_empty(),
        "no GitLab Runner manager was found; pass its config.toml or its chart's values with --from"
    );
    let nodes = facts::list::<Nodes>(cluster).await?;
    let drafts = draft::pools(&managers, Some(&nodes.iter().map(AsRef::as_ref).collect::<Vec<&Node>>()));
    let (without_exceptions, policy) = drafted(&drafts, &[])?;
    if !policy.pools.iter().any(|pool| pool.has_nodes()) {
        return Ok(without_exceptions);
    }
    let snapshot = Snapshot::new(Arc::new(Rules::new(policy)), nodes, KnownAccounts::Assumed);
    match helpers::exceptions(cluster, &snapshot).await {
        Ok(exceptions) => Ok(drafted(&drafts, &exceptions)?.0),
        Err(error) => Ok(without_exceptions.with_note(format!("No exceptions were drafted: {error:#}"))),
    }
}

/// A named file must hold a runner. In a folder, one that cannot be read is only noted.
pub fn from_files(paths: &[PathBuf], namespace: Option<&str>) -> anyhow::Result<Drafted> {
    let mut finder = Finder::new(namespace);
    let mut named = Vec::new();
    for path in paths.iter().filter(|path| !path.is_dir()) {
        let (path, bytes) = folder::read_input(path)?;
        ensure!(bytes.len() <= folder::MAX_INPUT_BYTES, "{} is larger than the limit of 64 MiB", path.display());
        finder.add(path, &bytes);
        named.push(path);
    }
    for path in paths.iter().filter(|path| path.is_dir()) {
        let files = folder::files(path, &["yaml", "yml", "json", "toml", "gotmpl", "tpl", "tf"], &[]);
        finder.add_neighbours(files.iter().flatten().cloned());
        for file in files {
            let file = file?;
            let (_, bytes) = folder::read_input(&file)?;
            if Finder::may_concern(&bytes) && !folder::is_chart_template(&file) {
                finder.add(&file, &bytes);
            }
        }
    }
    let (mut managers, mut notes) = (Vec::new(), Vec::new());
    for (path, found) in finder.finish() {
        match found {
            Ok(manager) => managers.push(manager),
            Err(error) if named.contains(&&*path) => return Err(error.context(path.display().to_string())),
            Err(error) => notes.push(format!("{} was left out: {error}", path.display())),
        }
    }
    ensure!(
        !managers.is_empty(),
        "found no [runners.kubernetes] section, and no release or values of the gitlab-runner chart{}",
        notes.iter().map(|note| format!("; {note}")).collect::<String>()
    );
    Ok(notes.into_iter().fold(drafted(&draft::pools(&managers, None), &[])?.0, Drafted::with_note))
}

fn drafted(drafts: &[Draft<'_>], exceptions: &[Value]) -> anyhow::Result<(Drafted, Policy)> {
    let text = render::policy(drafts, exceptions);
    let policy = policy::parse(text.as_bytes(), "the drafted policy", DEFAULT_NAME).context("please report this")?;
    let notes = drafts.iter().flat_map(|draft| draft.notes.iter().map(|note| format!("{}: {note}", draft.name)));
    Ok((Drafted { text, notes: notes.collect() }, policy))
}

impl Drafted {
    fn with_note(mut self, note: String) -> Self {
        self.text += &format!("# {}\n", OneLine(&note));
        self.notes.push(note);
        self
    }
}
