//! Gathers the managers, from a cluster or from files, and returns the draft.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::{draft, render};
use crate::cluster::{Cluster, DEFAULT_NAME, facts};
use crate::control::reload;
use crate::decide::Nodes;
use crate::runner::{Manager, managers};
use crate::{policy, text};

pub struct Drafted {
    /// A policy file, with the notes as comments.
    pub text: String,
    pub notes: Vec<String>,
}

pub async fn from_cluster(cluster: &Cluster, namespace: Option<&str>) -> anyhow::Result<Drafted> {
    let mut managers = managers::find(cluster).await?;
    managers.retain(|manager| namespace.is_none_or(|namespace| manager.namespace == namespace));
    drafted(managers, Some(&*facts::list::<Nodes>(cluster).await?))
}

pub fn from_files(paths: &[PathBuf], namespace: Option<&str>) -> anyhow::Result<Drafted> {
    drafted(paths.iter().map(|path| read_manager(path, namespace)).collect::<anyhow::Result<_>>()?, None)
}

fn drafted(managers: Vec<Manager>, nodes: Option<&Nodes>) -> anyhow::Result<Drafted> {
    ensure!(
        !managers.is_empty(),
        "no GitLab Runner manager was found; pass its config.toml or its chart's values with --from"
    );
    let managers = draft::merge_lookalikes(managers);
    let drafts = draft::pools(&managers, nodes);
    let text = render::policy(&drafts);
    policy::parse(text.as_bytes(), "the drafted policy", DEFAULT_NAME).context("please report this")?;
    let notes = drafts.iter().flat_map(|draft| draft.notes.iter().map(|note| format!("{}: {note}", draft.name)));
    Ok(Drafted { text, notes: notes.collect() })
}

fn read_manager(path: &Path, namespace: Option<&str>) -> anyhow::Result<Manager> {
    let read = |bytes: Vec<u8>| {
        ensure!(bytes.len() <= policy::MAX_BYTES, "it is larger than the limit of 1 MiB");
        Ok(Manager::from_file(&text::decode(&bytes)?, namespace)?)
    };
    read(reload::read(path, policy::MAX_BYTES)?).with_context(|| path.display().to_string())
}
