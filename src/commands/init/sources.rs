//! Gathers the managers, from a cluster or from files, and returns the draft.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use serde::Deserialize;

use super::draft::{self, Draft};
use super::helpers;
use super::render::{self, AddOns};
use crate::cluster::{Cluster, DEFAULT_NAME, facts};
use crate::commands::check::next_job;
use crate::commands::shared::daemon_sets;
use crate::engine::decide::{KnownAccounts, Node, Nodes, Snapshot};
use crate::engine::pod::Object;
use crate::engine::policy::{self, Policy};
use crate::engine::rules::Rules;
use crate::engine::text::OneLine;
use crate::files::folder;
use crate::gitlab::runner::files::Finder;
use crate::gitlab::runner::{Manager, workloads};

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
    let mut drafts = draft::pools(&managers, Some(&nodes.iter().map(AsRef::as_ref).collect::<Vec<&Node>>()));
    let (_, policy) = drafted(&drafts, &AddOns::default())?;
    let snapshot = Snapshot::new(Arc::new(Rules::new(policy)), nodes, KnownAccounts::Assumed);
    note_jobs_beside_managers(&mut drafts, &managers, &snapshot)?;

    let mut add_ons = AddOns::default();
    let mut notes = Vec::new();
    if snapshot.rules.policy.pools.iter().any(|pool| pool.has_nodes()) {
        match helpers::exceptions(cluster, &snapshot).await {
            Ok(exceptions) => add_ons.exceptions = exceptions,
            Err(error) => notes.push(format!("No exceptions were drafted: {error:#}")),
        }
        match daemon_sets::on_pools(cluster, &snapshot).await {
            Ok(found) => {
                notes.extend(found.iter().filter(|each| each.aims).map(|each| {
                    format!(
                        "DaemonSet {each} aims at the pool's nodes. Take its namespace off the list if it should not."
                    )
                }));
                add_ons.daemon_set_namespaces = Some(found.into_iter().map(|each| each.namespace).collect());
            }
            Err(error) => notes.push(format!("DaemonSets in any namespace may use the nodes: {error:#}")),
        }
    }
    Ok(notes.into_iter().fold(drafted(&drafts, &add_ons)?.0, Drafted::with_note))
}

fn note_jobs_beside_managers(
    drafts: &mut [Draft<'_>],
    managers: &[Manager],
    snapshot: &Snapshot,
) -> anyhow::Result<()> {
    for (manager, executor) in managers.iter().flat_map(Manager::entries) {
        let job = executor.job();
        let next = next_job(snapshot, "", &manager.user(), manager.next_job_namespace(executor), job.clone())?;
        let object = Object::deserialize(&job)?;
        let exposure = object.pod().and_then(|pod| executor.beside_managers(pod, managers, &snapshot.nodes));
        if let Some((pool, exposure)) = next.pool.zip(exposure) {
            let note = format!(
                "The jobs of {} {exposure}. Add confine: privileged, on nodes that no manager tolerates.",
                manager.name
            );
            drafts[pool.index].notes.push(note);
        }
    }
    Ok(())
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
    Ok(notes.into_iter().fold(drafted(&draft::pools(&managers, None), &AddOns::default())?.0, Drafted::with_note))
}

fn drafted(drafts: &[Draft<'_>], add_ons: &AddOns) -> anyhow::Result<(Drafted, Policy)> {
    let text = render::policy(drafts, add_ons);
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
