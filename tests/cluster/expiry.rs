//! An exception is logged while it holds, and ends at midnight with no restart.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use jiff::{Timestamp, ToSpan, tz::TimeZone};
use serde_json::json;

use crate::backstop::{is_rejected, with_backstop};
use crate::cases;
use crate::shared;
use crate::support::fixtures::*;
use crate::support::{Server, binary, eventually, run_in, tool};

#[test]
fn an_exception_is_counted_until_its_last_day_ends_in_the_backstop_too() {
    let cluster = shared::cluster();
    let yesterday = Timestamp::now().to_zoned(TimeZone::UTC).date() - 1.day();
    let exception = json!({"namespace": "apps", "reason": "A migration", "expires": yesterday.to_string()});
    let policy = with_backstop(cases::policy(json!({}))).with(json!({"exceptions": [exception]})).to_string();

    // The server's wall clock runs a day behind, until this file says otherwise.
    let offset = cluster.write("offset", "-1d");
    let library =
        tool("faketime libfaketime=0.9.8").parent().unwrap().with_file_name("lib/faketime/libfaketimeMT.so.1");
    let variables = format!(
        "LD_PRELOAD={library:?} FAKETIME_TIMESTAMP_FILE={offset:?} FAKETIME_NO_CACHE=1 FAKETIME_DONT_FAKE_MONOTONIC=1"
    );
    let launcher = cluster.write("behind", &format!("#!/bin/sh\n{variables} exec {:?} \"$@\"\n", binary()));
    fs::set_permissions(&launcher, fs::Permissions::from_mode(0o755)).unwrap();
    let mut server = Server::spawn_binary(&launcher, &cluster, &policy, cluster.webhook_port, &[], None);
    server.wait_until_in_use(&cluster);

    cluster.api.acting_as(DEVELOPER).create_pod("apps", &intruder().named("excepted")).ok();
    let lines = server.audit_of("excepted");
    assert_eq!((lines.len(), &lines[0]["action"]), (1, &json!("except")));
    assert!(lines[0]["message"].as_str().unwrap().ends_with("A migration"));
    assert_eq!(server.metric("runner_gate_decisions_total", &[r#"reason="exception""#]), 1.0);

    fs::rename(cluster.write("next-offset", "+0"), &offset).unwrap();
    eventually("the exception to end", || is_rejected(&cluster, &intruder()));
    eventually("the new backstop", || server.times_in_step() == 2);
    server.process.kill();
    eventually("the backstop to reject it", || is_rejected(&cluster, &intruder()));

    for (days, warning) in [(0, "ended on"), (15, "ends after"), (17, "")] {
        cluster.write("policy.json", &policy.replace(&yesterday.to_string(), &(yesterday + days.days()).to_string()));
        let checked = run_in(cluster.dir(), &["check", "--policy=policy.json"], b"").expect(0, &["valid"]).stderr;
        let examined = cluster.runner_gate(&["doctor", "--policy=policy.json"]).stdout;
        for output in [checked, examined] {
            assert_eq!(
                output.contains(&format!("the exception \"A migration\" {warning}")),
                !warning.is_empty(),
                "{output}"
            );
        }
    }
}
