//! How much `report` says that it saw, and when that is too little.

use serde_json::{Value, json};

use crate::report::{DAY, catch_up, edit_ledger, now};
use crate::shared;
use crate::support::fixtures::*;
use crate::support::{Cluster, Server, Service, eventually, free_port};
use crate::verdict::{auditing, start};
use crate::{adoption, ledger};

#[track_caller]
fn says(cluster: &Cluster, code: i32, text: &str) {
    crate::support::wait_for(text, || {
        let ran = cluster.runner_gate(&["report", "--since=2d"]);
        if ran.code == code && ran.stdout.contains(text) { Ok(()) } else { Err(ran) }
    });
}

#[test]
fn a_short_gap_lowers_the_figure_and_a_long_one_costs_a_day() {
    let cluster = shared::cluster();
    let _server = start(&cluster, &auditing(json!({})));
    says(&cluster, 0, "Watched 100% of 2 days");
    let with_gaps = |count: u64, seconds: u64| {
        let ends = (0..count).rev().map(|index| now() - 1000 * (index + 1));
        let edges: Vec<u64> = [now() - 3 * DAY].into_iter().chain(ends.flat_map(|end| [end - seconds, end])).collect();
        let spans: Vec<u64> = edges.into_iter().chain([now()]).collect();
        edit_ledger(&cluster, |ledger| ledger["watched"] = spans.chunks(2).map(Value::from).collect());
    };
    with_gaps(1, 200);
    says(&cluster, 0, "Watched 99.8% of 2 days");
    with_gaps(6, 200);
    says(&cluster, 1, "short gaps add up");
    with_gaps(1, 600);
    says(&cluster, 1, "blind for 10 minutes");
}

#[test]
fn an_outage_between_two_self_checks_shows_by_the_job_that_it_missed() {
    let cluster = shared::cluster();
    let policy = auditing(json!({})).to_string();
    adoption::set_installed_policy(&cluster, &policy);
    let mut server = Server::spawn(&cluster, &policy, free_port(), &[ledger::QUICKLY, "--self-check-interval=1h"]);
    let service = Service::listen(cluster.webhook_port, &[server.port]);
    server.wait_until_in_use(&cluster);
    server.wait_for_metric("runner_gate_reachable", &[], 1.0);
    server.wait_for_metric("runner_gate_jobs_waiting", &[], 0.0);
    crate::report::backdate(&cluster);
    let unmatched = || ledger::stored(&cluster)["gaps"]["appeared"].as_object().unwrap().len();
    eventually("the watch and the webhook to agree", || unmatched() == 0);

    service.cut();
    let missed = job().named("runner-a-project-1-concurrent-7-x");
    cluster.api.acting_as(RUNNER).create_pod("gitlab-runner", &missed).ok();
    eventually("the job that only the watch saw", || unmatched() == 1);
    // As when no other replica has claimed it in time.
    edit_ledger(&cluster, |ledger| {
        ledger["gaps"]["appeared"].as_object_mut().unwrap().values_mut().for_each(|time| *time = json!(now() - 100));
    });
    says(&cluster, 0, "Blind:");
}

#[test]
fn an_outage_that_is_going_on_is_not_watched() {
    let cluster = shared::cluster();
    let policy = auditing(json!({})).to_string();
    adoption::set_installed_policy(&cluster, &policy);
    let mut server = Server::spawn(&cluster, &policy, free_port(), &[ledger::QUICKLY, "--self-check-interval=1s"]);
    let service = Service::listen(cluster.webhook_port, &[server.port]);
    server.wait_until_in_use(&cluster);
    crate::report::backdate(&cluster);
    says(&cluster, 0, "safe");
    service.cut();
    says(&cluster, 1, "pods are not reaching the webhook at this moment");
}

#[test]
fn a_replica_that_stalls_and_comes_back_costs_nothing() {
    let cluster = shared::cluster();
    let policy = auditing(json!({}));
    let _server = start(&cluster, &policy);
    let mut second = Server::spawn(&cluster, &policy.to_string(), free_port(), &[ledger::QUICKLY]);
    second.wait_until_ready();
    eventually("both to be known", || ledger::stored(&cluster)["writers"][1].is_string());
    second.process.signal("STOP");
    says(&cluster, 0, "Blind:");
    second.process.signal("CONT");
    says(&cluster, 0, "Watched 100%");
}

#[test]
fn a_namespace_that_was_excluded_was_not_watched() {
    let cluster = shared::empty();
    add_nodes_and_accounts(&cluster, &nodes());
    let chart = crate::support::repository().join("manifests/chart");
    let exclude = |list: &str| {
        let excluded = format!("webhook.excludeNamespaces={list}");
        cluster.install_chart_with(&chart, &["--set=policy.mode=audit", "--set-json", &excluded])
    };
    let installed = exclude(r#"["apps"]"#);
    let _server = Server::start(&cluster, &installed, &[ledger::QUICKLY, "--self-check-interval=0s"]);
    crate::report::backdate(&cluster);
    catch_up(&cluster);
    says(&cluster, 0, "safe");
    cluster.write("values.json", &json!({"policy": auditing(json!({}))}).to_string());
    cluster.runner_gate(&["report", "--policy=values.json"]).expect(1, &["exempts namespace apps"]);
    exclude("[]");
    says(&cluster, 1, "namespace apps was exempt, and not recorded");
}
