//! Reads pods into the engine's view, a page at a time.

use anyhow::ensure;
use k8s_openapi::api::core::v1 as core;
use kube::Resource;
use kube::api::{GetParams, ListParams, PostParams};
use kube::core::Request;

use super::client::Cluster;
use super::error::ApiError;
use super::paging::Page;
use crate::engine::pod::stored::StoredPod;
use crate::engine::policy::{is_account_name, is_namespace};

impl Cluster {
    pub async fn pod_json(self, namespace: String, name: String) -> anyhow::Result<String> {
        // Both go into a URL, and anyone who reaches our port can choose them.
        ensure!(is_namespace(&namespace) && is_account_name(&name), "that is not the name of a pod");
        let request = Request::new(core::Pod::url_path(&(), Some(&namespace))).get(&name, &GetParams::default())?;
        Ok(self.client.request_text(request).await.map_err(ApiError::from)?)
    }

    /// Has the API server judge the pod in a dry run, as this user or as ourselves.
    pub async fn try_pod(&self, user: Option<&str>, namespace: &str, pod: &serde_json::Value) -> Result<(), ApiError> {
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        let request = Request::new(core::Pod::url_path(&(), Some(namespace))).create(&dry_run, pod.to_string().into());
        let mut request = request.map_err(kube::Error::BuildRequest)?;
        if let Some(user) = user.and_then(|user| user.parse().ok()) {
            request.headers_mut().insert("impersonate-user", user);
        }
        Ok(self.client.request_text(request).await.map(drop)?)
    }

    /// Visits every such pod while holding one page.
    pub async fn each_pod(&self, matches: ListParams, mut visit: impl FnMut(&StoredPod<'_>)) -> anyhow::Result<()> {
        let read = |json: &[u8]| {
            let page: Page<StoredPod<'_>> = serde_json::from_slice(json)?;
            page.items.iter().for_each(&mut visit);
            Ok(page.metadata)
        };
        self.each_page::<core::Pod>(None, matches, read).await
    }
}
