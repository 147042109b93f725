//! Lists objects a page at a time, into whatever small view the caller needs.

use anyhow::{Context, anyhow};
use futures_util::{AsyncReadExt, io};
use kube::Resource;
use kube::api::ListParams;
use kube::core::Request;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::client::Cluster;
use super::error::ApiError;

const PAGE_SIZE: u32 = 500;
/// Anyone can store objects of megabytes, so a page that outgrows this is asked for again in smaller parts.
const MAX_PAGE_BYTES: u64 = 8_000_000;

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
    pub async fn each<K: Resource<DynamicType = ()>, T: DeserializeOwned>(
        &self,
        visit: impl FnMut(T),
    ) -> anyhow::Result<()> {
        self.each_in::<K, T>(None, ListParams::default(), visit).await
    }

    pub async fn each_in<K: Resource<DynamicType = ()>, T: DeserializeOwned>(
        &self,
        namespace: Option<&str>,
        params: ListParams,
        mut visit: impl FnMut(T),
    ) -> anyhow::Result<()> {
        let read = |json: &[u8]| {
            let page: Page<T> = serde_json::from_slice(json)?;
            page.items.into_iter().for_each(&mut visit);
            Ok(page.metadata)
        };
        self.each_page::<K>(namespace, params, read).await
    }

    /// Hands over each page as text, for views that borrow from it.
    pub(super) async fn each_page<K: Resource<DynamicType = ()>>(
        &self,
        namespace: Option<&str>,
        mut params: ListParams,
        mut read: impl FnMut(&[u8]) -> serde_json::Result<Position>,
    ) -> anyhow::Result<()> {
        let (plural, mut size, mut count) = (K::plural(&()), PAGE_SIZE, 0);
        // Growing would hold two buffers at once, and the part that is never written takes no memory.
        let mut json = Vec::with_capacity(MAX_PAGE_BYTES as usize);
        loop {
            params.limit = Some(size);
            let request = Request::new(K::url_path(&(), namespace)).list(&params)?;
            let body = self.client.request_stream(request).await.map_err(ApiError::from);
            let body = body.with_context(|| format!("cannot list {plural}"))?;
            // One object is bounded by what etcd will store.
            let cap = if size == 1 { u64::MAX } else { MAX_PAGE_BYTES };
            json.clear();
            // `read_to_end` would zero the whole spare capacity again for each chunk.
            let bytes = io::copy_buf(body.take(cap), &mut json)
                .await
                .with_context(|| format!("the list of {plural} broke off"))?;
            if bytes == cap {
                size = size.div_ceil(8);
                continue;
            }
            count += size;
            if bytes < MAX_PAGE_BYTES / 4 {
                size = (size * 2).min(PAGE_SIZE);
            }
            // The parser's own error could quote a pod.
            let position = read(&json).map_err(|_| anyhow!("the list of {plural} could not be read"))?;
            params.continue_token = position.next.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                (self.progress)("");
                return Ok(());
            }
            (self.progress)(&format!("Read {count} {plural}"));
        }
    }
}
