//! Lists objects a page at a time, into whatever small view the caller needs.

use anyhow::{Context, anyhow};
use kube::Resource;
use kube::api::ListParams;
use kube::core::Request;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{ApiError, Cluster};

/// A node's or a pod's JSON runs to tens of kilobytes, and a page is held whole.
pub const PAGE_SIZE: u32 = 200;

#[derive(Deserialize)]
pub struct Page<T> {
    pub metadata: Position,
    pub items: Vec<T>,
}

#[derive(Deserialize)]
pub struct Position {
    #[serde(rename = "continue")]
    next: Option<String>,
}

impl Cluster {
    /// Visits every object of kind `K`, in all namespaces.
    pub async fn each<K, T>(&self, params: ListParams, mut visit: impl FnMut(T)) -> anyhow::Result<()>
    where
        K: Resource<DynamicType = ()>,
        T: DeserializeOwned,
    {
        let read = |text: &str| {
            let page: Page<T> = serde_json::from_str(text)?;
            page.items.into_iter().for_each(&mut visit);
            Ok(page.metadata)
        };
        self.each_page::<K>(params, read).await
    }

    /// For views that borrow from the page's text.
    pub(super) async fn each_page<K>(
        &self,
        params: ListParams,
        mut read: impl FnMut(&str) -> serde_json::Result<Position>,
    ) -> anyhow::Result<()>
    where
        K: Resource<DynamicType = ()>,
    {
        let (mut params, plural) = (params.limit(PAGE_SIZE), K::plural(&()));
        loop {
            let request = Request::new(K::url_path(&(), None)).list(&params)?;
            let text = self
                .client
                .request_text(request)
                .await
                .map_err(ApiError::from)
                .with_context(|| format!("cannot list {plural}"))?;
            // The parser's own error could quote a pod.
            let position = read(&text).map_err(|_| anyhow!("the list of {plural} could not be read"))?;
            params.continue_token = position.next.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }
}
