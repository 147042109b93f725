//! A thin client of the API server that can act as anyone and shows its warnings.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use ureq::Agent;
use ureq::http::Request;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

/// Has every right, so that a test's requester is refused only by admission.
pub const TESTERS: &str = "testers";

#[derive(Clone)]
pub struct Api {
    agent: Agent,
    pub url: String,
    token: String,
    requester: Option<Requester>,
}

#[derive(Clone, Debug)]
pub struct Requester {
    pub user: String,
    pub groups: Vec<String>,
}

#[derive(Debug)]
pub struct Answer {
    pub code: u16,
    pub body: Value,
    /// runner-gate's only.
    pub warnings: Vec<String>,
}

impl From<&str> for Requester {
    fn from(user: &str) -> Self {
        Self { user: user.into(), groups: Vec::new() }
    }
}

impl Answer {
    pub fn is_ok(&self) -> bool {
        (200..300).contains(&self.code)
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        assert!(self.is_ok(), "{self:?}");
        self.body
    }

    pub fn message(&self) -> &str {
        self.body["message"].as_str().unwrap_or_default()
    }

    /// False if it was admitted. Any other refusal fails the test.
    #[track_caller]
    pub fn is_rejected_for(&self, reason: &str) -> bool {
        (!self.is_ok()).then(|| self.assert_rejected(reason)).is_some()
    }

    #[track_caller]
    pub fn assert_rejected(&self, reason: &str) {
        assert!(self.code == 403 && self.message().contains(reason), "expected a 403 with {reason:?}: {self:?}");
    }
}

impl Api {
    pub fn new(url: String, ca: &str, token: &str) -> Self {
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .root_certs(RootCerts::new_with_certs(&[Certificate::from_pem(ca.as_bytes()).unwrap()]));
        let config = Agent::config_builder().tls_config(tls.build()).http_status_as_error(false).proxy(None);
        Self {
            agent: config.timeout_global(Some(Duration::from_secs(90))).build().into(),
            url,
            token: token.into(),
            requester: None,
        }
    }

    pub fn acting_as(&self, requester: impl Into<Requester>) -> Self {
        Self { requester: Some(requester.into()), ..self.clone() }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.into(), requester: None, ..self.clone() }
    }

    pub fn try_send(&self, method: &str, path: &str, content_type: &str, body: &str) -> Result<Answer, ureq::Error> {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        request =
            request.header("authorization", format!("Bearer {}", self.token)).header("content-type", content_type);
        if let Some(Requester { user, groups }) = &self.requester {
            request = request.header("impersonate-user", user).header("impersonate-group", TESTERS);
            request = groups.iter().fold(request, |request, group| request.header("impersonate-group", group));
        }
        let request = request.body(body).unwrap();
        let mut response =
            if body.is_empty() { self.agent.run(request.map(drop))? } else { self.agent.run(request)? };
        let warnings = response.headers().get_all("warning").iter().filter_map(|header| {
            let text = String::from_utf8_lossy(header.as_bytes()).replace("\\\"", "\"").replace("\\\\", "\\");
            Some(text[text.find("runner-gate: ")?..text.len() - 1].to_owned())
        });
        let warnings = warnings.collect();
        let text = response.body_mut().with_config().limit(1 << 28).read_to_string()?;
        Ok(Answer {
            code: response.status().as_u16(),
            body: serde_json::from_str(&text).unwrap_or(Value::String(text)),
            warnings,
        })
    }

    pub fn send(&self, method: &str, path: &str, body: &Value) -> Answer {
        let content_type =
            if method == "PATCH" { "application/strategic-merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.try_send(method, path, content_type, &body).unwrap_or_else(|error| panic!("{method} {path}: {error}"))
    }

    pub fn get(&self, path: &str) -> Answer {
        self.send("GET", path, &Value::Null)
    }

    pub fn delete(&self, path: &str) -> Answer {
        self.send("DELETE", &format!("{path}?gracePeriodSeconds=0"), &Value::Null)
    }

    pub fn create_pod(&self, namespace: &str, pod: &Value) -> Answer {
        self.send("POST", &format!("/api/v1/namespaces/{namespace}/pods"), pod)
    }

    /// The pod as it would be admitted.
    pub fn try_pod(&self, namespace: &str, pod: &Value) -> Answer {
        self.send("POST", &format!("/api/v1/namespaces/{namespace}/pods?dryRun=All"), pod)
    }

    pub fn list(&self, path: &str) -> Vec<Value> {
        self.get(path).ok()["items"].as_array().unwrap().clone()
    }

    pub fn metrics(&self) -> String {
        self.get("/metrics").ok().as_str().unwrap().to_owned()
    }
}

/// Sums the series of a metric whose labels hold every one of `labels`. `None` if there is no such series.
pub fn metric(exposition: &str, name: &str, labels: &[&str]) -> Option<f64> {
    let series =
        exposition.lines().filter(|line| line.strip_prefix(name).is_some_and(|rest| rest.starts_with(['{', ' '])));
    let matching = series.filter(|line| labels.iter().all(|label| line.contains(label)));
    matching.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).reduce(|sum, each| sum + each)
}
