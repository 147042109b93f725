//! Finds the cluster as kubectl does, or else from inside a pod.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Context;
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};

#[derive(Debug, thiserror::Error)]
#[error("no cluster found; set KUBECONFIG or pass --kubeconfig")]
pub struct NoCluster;

pub async fn load(named: Option<PathBuf>, context: Option<String>) -> anyhow::Result<Config> {
    let paths = named.map_or_else(usual_files, |path| vec![path]);
    if paths.is_empty() && context.is_none() {
        return Config::incluster().ok().context(NoCluster);
    }
    let mut merged = Kubeconfig::default();
    for path in &paths {
        merged = merge(merged, path).with_context(|| format!("cannot read the kubeconfig {}", path.display()))?;
    }
    if merged.clusters.is_empty() && context.is_none() {
        return Err(NoCluster.into());
    }
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    Config::from_custom_kubeconfig(merged, &options).await.context("the kubeconfig is not usable")
}

/// Names the one cause that kubectl would not have met.
pub fn unusable(error: kube::Error) -> anyhow::Error {
    let error = anyhow::Error::from(error);
    if format!("{error:?}").contains("UnsupportedCertVersion") {
        return error.context(
            "the kubeconfig's client certificate is X.509 version 1, and only version 3 can be used here; have it \
             issued again with an extension, such as extendedKeyUsage=clientAuth",
        );
    }
    error.context("the kubeconfig is not usable")
}

/// As for kubectl, a file in the list that does not exist is no fault.
fn usual_files() -> Vec<PathBuf> {
    let paths = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).collect(),
        None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube").join("config"))),
    };
    paths.into_iter().filter(|path| path.exists()).collect()
}

fn merge(earlier: Kubeconfig, path: &Path) -> anyhow::Result<Kubeconfig> {
    Ok(earlier.merge(Kubeconfig::read_from(path)?)?)
}
