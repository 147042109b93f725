//! Gathers the managers, from a cluster or from files, and returns the draft.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};

use super::draft::{self, Draft};
use super::helpers;
use super::render::{self, AddOns};
use crate::cluster::{Cluster, DEFAULT_NAME, facts};
use crate::commands::shared::daemon_sets;
use crate::commands::shared::judge::judge_job;
use crate::engine::admission::BuiltIn;
use crate::engine::decide::{KnownAccounts, Node, Nodes, Snapshot};
use crate::engine::policy::{self, Pattern, Policy};
use crate::engine::rules::Rules;
use crate::engine::text::OneLine;
use crate::files::folder;
use crate::gitlab::runner::files::Finder;
use crate::gitlab::runner::{Manager, next_jobs, workloads};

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
    let jobs = next_jobs(&managers, &facts::built_in(cluster).await.unwrap_or_default());
    let mut drafts = draft::pools(&jobs, Some(&nodes.iter().map(AsRef::as_ref).collect::<Vec<&Node>>()));
    let (_, policy) = drafted(&drafts, &AddOns::default())?;
    let snapshot = Snapshot::new(Arc::new(Rules::new(policy)), nodes, KnownAccounts::Assumed);
    for job in &jobs {
        let (_, pool) = judge_job(&snapshot, job, job.pod.json())?;
        if let Some((pool, exposure)) = pool.zip(job.beside_managers(job.pod.view(), &managers, &snapshot.nodes)) {
            let remedy = "Add confine: privileged, on nodes that no manager tolerates.";
            drafts[pool.index].notes.push(format!("The jobs of {} {exposure}. {remedy}", job.manager.name));
        }
    }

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

/// A named file must hold a runner. In a folder, one that cannot be read is only noted.
pub fn from_files(paths: &[PathBuf], namespace: Option<&str>) -> anyhow::Result<Drafted> {
    let mut finder = Finder::new(namespace);
    let mut named = Vec::new();
    let mut notes = Vec::new();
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
            match file.map_err(anyhow::Error::from).and_then(|file| Ok((folder::read_input(&file)?.1, file))) {
                Ok((bytes, file)) if Finder::may_concern(&bytes) && !folder::is_chart_template(&file) => {
                    finder.add(&file, &bytes)
                }
                Ok(_) => {}
                Err(error) => notes.push(format!("A file was left out: {error:#}. Mend it if it holds a runner.")),
            }
        }
    }
    let mut managers = Vec::new();
    for (path, found) in finder.finish() {
        match found {
            Ok(manager) => managers.push(manager),
            Err(error) if named.contains(&&*path) => return Err(error.context(path.display().to_string())),
            Err(error) => notes.push(format!("{} was left out: {error}", path.display())),
        }
    }
    ensure!(
        !managers.is_empty(),
        "no runner here uses Kubernetes: found no [runners.kubernetes] section for that executor, and no release or values of the gitlab-runner chart{}",
        notes.iter().map(|note| format!("; {note}")).collect::<String>()
    );
    distrust_job_accounts(&mut managers);
    let drafts = draft::pools(&next_jobs(&managers, &BuiltIn::default()), None);
    Ok(notes.into_iter().fold(drafted(&drafts, &AddOns::default())?.0, Drafted::with_note))
}

/// A guessed wildcard must not take the account of any jobs for a manager's.
fn distrust_job_accounts(managers: &mut [Manager]) {
    let jobs = next_jobs(managers, &BuiltIn::default());
    let accounts: Vec<(String, String)> =
        jobs.iter().map(|job| (job.namespace.to_owned(), job.pod.view().spec.account().to_owned())).collect();
    for manager in managers.iter_mut().filter(|manager| manager.account.contains('*')) {
        let pattern = Pattern::new(&manager.account);
        let is_trusted =
            |(namespace, name): &&(String, String)| *namespace == manager.namespace && pattern.matches(name);
        if let Some((_, account)) = accounts.iter().find(is_trusted) {
            manager.narrow_account(account);
        }
    }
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
