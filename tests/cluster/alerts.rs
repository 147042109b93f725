//! The shipped alerts in a real Prometheus, which scrapes the real server through a stall and a lost node.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::cases::policy;
use crate::support::fixtures::*;
use crate::support::{Cluster, Process, Server, eventually, free_port, repository, tool, wait_up_to};
use crate::waiting::{requesting, sized};

const PODS: &str = "/api/v1/namespaces/gitlab-runner/pods";

struct Prometheus {
    _process: Process,
    port: u16,
}

impl Prometheus {
    fn scraping(cluster: &Cluster, server: &Server) -> Self {
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [repository().join("manifests/chart/monitoring/alerts.yaml")],
            "scrape_configs": [{"job_name": "gate", "static_configs": [{"targets": [format!("127.0.0.1:{}", server.admin_port)]}]}],
        });
        cluster.write("prometheus.yml", &config.to_string());
        let port = free_port();
        let mut command = Command::new(tool("prometheus"));
        command.current_dir(cluster.dir()).args(["--config.file=prometheus.yml", "--storage.tsdb.path=series"]);
        command.arg(format!("--web.listen-address=127.0.0.1:{port}"));
        Self { _process: Process::spawn(&mut command, cluster.dir().join("prometheus.log")), port }
    }

    fn query(&self, expression: &str) -> Vec<Value> {
        let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
        let asked = agent.get(format!("http://127.0.0.1:{}/api/v1/query", self.port)).query("query", expression).call();
        let Ok(mut answer) = asked else { return Vec::new() };
        let answer: Value = serde_json::from_reader(answer.body_mut().as_reader()).unwrap();
        answer["data"]["result"].as_array().unwrap().clone()
    }

    fn firing(&self) -> BTreeSet<String> {
        let alerts = self.query(r#"ALERTS{alertstate="firing"}"#);
        alerts.iter().map(|alert| alert["metric"]["alertname"].as_str().unwrap().to_owned()).collect()
    }
}

#[test]
#[ignore = "waits out the alert's real two minutes"]
fn a_stall_and_a_lost_node_each_fire_their_alert() {
    let mut cluster = cluster_of(&[sized(dedicated_node("ci-1"), "2")], &[]);
    cluster.start_controllers();
    let server = Server::start(&cluster, &policy(json!({})).to_string(), &[]);
    let prometheus = Prometheus::scraping(&cluster, &server);
    eventually("some scrapes", || !prometheus.query("count_over_time(runner_gate_jobs_waiting[1m]) > 2").is_empty());
    assert_eq!(prometheus.firing(), BTreeSet::new());

    let create = |name: &str, cpu: &str| {
        cluster.api.acting_as(RUNNER).create_pod("gitlab-runner", &requesting(cpu).named(name)).ok();
        cluster.node_of("gitlab-runner", name)
    };
    for name in ["a", "b", "c", "d"] {
        create(name, "450m").unwrap();
        cluster.api.send("PATCH", &format!("{PODS}/{name}/status"), &json!({"status": {"phase": "Running"}})).ok();
    }
    assert_eq!(create("waits", "500m"), None);
    let stalled = Instant::now();
    cluster.api.create_pod("apps", &intruder()).assert_rejected("reserved");
    let rejections = r#"sum(increase(runner_gate_decisions_total{action="reject", dry_run="false"}[5m])) > 0"#;
    eventually("the first rejection to show", || !prometheus.query(rejections).is_empty());

    let fires = |alert: &str| {
        wait_up_to(Duration::from_secs(300), alert, || {
            std::thread::sleep(Duration::from_millis(500));
            let firing = prometheus.firing();
            if firing.contains(alert) { Ok(firing) } else { Err(firing) }
        })
    };
    assert_eq!(fires("RunnerGateJobsWaiting").len(), 1);
    println!("it fired {:?} after the stall", stalled.elapsed());

    // As the runner does with a pod that has waited too long.
    cluster.api.delete(&format!("{PODS}/waits")).ok();
    assert_eq!(create("next", "500m"), None);
    eventually("the next pod", || !prometheus.query("runner_gate_job_oldest_wait_seconds < 60 > 2").is_empty());
    assert!(prometheus.firing().contains("RunnerGateJobsWaiting"));

    cluster.api.delete("/api/v1/nodes/ci-1").ok();
    fires("RunnerGateJobsFailing");
    assert_eq!(prometheus.query(r#"ALERTS{alertname="RunnerGateJobsFailing"}"#)[0]["metric"]["cause"], "node_lost");
}
