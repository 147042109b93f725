//! Size is no way past the guard, and no caller can crowd out another.

use std::io::Write;
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::shared;
use crate::support::fixtures::*;
use crate::support::{Server, Tls, eventually, post, shipped_objects, shipped_policy};

const MIB: usize = 1 << 20;

fn intruder_review(bytes: usize) -> Vec<u8> {
    let small =
        review(&DEVELOPER.into(), "apps", &intruder().with(json!({"metadata": {"annotations": {"a": "PAD"}}})), None)
            .to_string();
    small.replace("PAD", &"x".repeat((bytes + 3).saturating_sub(small.len()))).into_bytes()
}

#[track_caller]
fn assert_judged(tls: &Tls, server: &Server, body: &[u8]) {
    let (code, answer) = post(&mut tls.connect(server.port).unwrap(), "/validate", body).unwrap();
    assert!(code == 200 && answer.contains(r#""allowed":false"#), "{code} {answer}");
}

#[test]
fn huge_and_deeply_nested_pods_are_judged_through_the_api_server() {
    let cluster = cluster();
    let deep = |api_version: &str| {
        let fields = r#"{"f:a":"#.repeat(200) + "{}" + &"}".repeat(200);
        format!(
            r#"[{{"manager":"deep","operation":"Update","apiVersion":"{api_version}","fieldsType":"FieldsV1","fieldsV1":{fields}}}]"#
        )
    };
    let send_deep = |path: &str, object: Value| {
        let body =
            object.with(json!({"metadata": {"managedFields": "DEEP"}})).to_string().replace("\"DEEP\"", &deep("v1"));
        cluster.api.acting_as(DEVELOPER).try_send("POST", path, "application/json", &body).unwrap()
    };
    // An account like this must not break the watch that readiness waits for.
    assert!(send_deep("/api/v1/namespaces/apps/serviceaccounts", account("apps", "deep")).is_ok());
    let _server = Server::start(&cluster, &shipped_policy(), &[]);
    send_deep("/api/v1/namespaces/apps/pods", intruder()).assert_rejected("names its taint");

    // The API server escapes each "<" to six bytes.
    let developer = cluster.api.acting_as(DEVELOPER);
    let bulky = json!({"containers": [{"name": "nginx", "image": "nginx", "args": ["<".repeat(700_000)]}]});
    developer.try_pod("apps", &intruder().with_spec(bulky)).assert_rejected("names its taint");
    // So many that reading them all would exhaust the filter's cost budget, which skips the webhook.
    let padding = (0..3000).map(|index| json!({"key": format!("k{index}"), "operator": "Exists"}));
    let padded = nginx().with_spec(json!({"tolerations": padding.chain([ci_toleration()]).collect::<Vec<_>>()}));
    developer.try_pod("apps", &padded).assert_rejected("spec.tolerations[3000] names its taint");
    assert_eq!(cluster.missed_calls(), 0.0);
}

#[test]
fn bodies_connections_and_memory_are_bounded_and_stallers_block_nobody() {
    let cluster = shared::cluster();
    let server = Server::start(&cluster, &shipped_policy(), &[]);
    let tls = Tls::of(&cluster);
    let refused = |cause: &str| server.metric("runner_gate_refused_requests_total", &[cause]);

    let largest = intruder_review(32 * MIB);
    assert_eq!(largest.len(), 32 * MIB);
    assert_judged(&tls, &server, &largest);
    let mut announcer = tls.connect(server.port).unwrap();
    Tls::send_head(&mut announcer, "/validate", 32 * MIB + 1).unwrap();
    assert_eq!(Tls::read_response(&mut announcer).unwrap().0, 413, "refused before any of the body is sent");
    let mut chunked = tls.connect(server.port).unwrap();
    let head = format!("POST /validate HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n", 33 * MIB);
    let _ = chunked.write_all(&[head.as_bytes(), &largest, &[b' '; MIB]].concat());
    server.wait_for_metric("runner_gate_refused_requests_total", &["too_large"], 2.0);
    for garbage in [&b"\xff\xfe"[..], b"{\"request\":", b"{}", b""] {
        assert_eq!(post(&mut tls.connect(server.port).unwrap(), "/mutate", garbage).unwrap().0, 400);
    }
    assert_eq!(refused("malformed"), 4.0);

    // More than the cap: some never shake hands, and the rest stop inside a body that they say is huge.
    let mute: Vec<_> = (0..150).map(|_| TcpStream::connect(("127.0.0.1", server.port)).unwrap()).collect();
    let stall = |_| {
        let mut stream = tls.connect(server.port).unwrap();
        Tls::send_head(&mut stream, "/validate", 32 * MIB)
            .and_then(|()| stream.write_all(&largest[..90 << 10]))
            .unwrap();
        stream
    };
    let stalled: Vec<_> = (0..550).map(stall).collect();
    assert_judged(&tls, &server, &intruder_review(0));
    assert_judged(&tls, &server, &intruder_review(4 * MIB));
    assert!(is_injected(&cluster.api.acting_as(RUNNER).try_pod("gitlab-runner", &job()).ok()));

    let entries =
        format!(r#"{{"request":{{"uid":"1","object":{{"spec":{{"tolerations":[{}{{}}]}}}}}}}}"#, "{},".repeat(3 * MIB));
    std::thread::scope(|scope| {
        for body in [&largest, entries.as_bytes()].repeat(5) {
            // Under this much pressure a large body may be turned away, which is what bounds the memory.
            scope.spawn(|| tls.connect(server.port).and_then(|mut stream| post(&mut stream, "/validate", body)));
        }
    });
    eventually("the stallers to be let go", || {
        refused("too_slow") + refused("evicted") + refused("handshake") >= (mute.len() + stalled.len()) as f64
    });
    // A slow machine may time the stallers out before the cap is reached. Idle connections may stay for minutes.
    let evicted = refused("evicted");
    let _idle: Vec<_> = (0..520).map(|_| tls.connect(server.port).unwrap()).collect();
    eventually("those past the cap of 512 to be closed", || refused("evicted") >= evicted + 8.0);
    assert_judged(&tls, &server, &intruder_review(0));

    let deployment = shipped_objects().into_iter().find(|object| object["kind"] == "Deployment").unwrap();
    let limit =
        deployment["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["memory"].as_str().unwrap();
    let (peak, limit) =
        (server.process.memory("VmHWM") as usize / MIB, limit.strip_suffix("Mi").unwrap().parse::<usize>().unwrap());
    println!("peak memory was {peak} MiB of the {limit} MiB limit");
    assert!(peak < limit);
    assert_judged(&tls, &server, &largest);
}

#[test]
fn huge_stored_objects_do_not_exhaust_the_lists_of_pods_and_accounts() {
    let cluster = cluster();
    // The API server writes each of these characters as six bytes.
    let padding = json!({"metadata": {"annotations": {"a": "<".repeat(250_000)}}});
    let objects = 56;
    for index in 0..objects {
        let name = format!("padded-{index}");
        let stray = nginx().named(&name).with_spec(json!({"nodeName": "ci-1"}));
        for (kind, object) in [("pods", stray), ("serviceaccounts", account("apps", &name))] {
            cluster.api.send("POST", &format!("/api/v1/namespaces/apps/{kind}"), &object.with(padding.clone())).ok();
        }
    }
    let mut server = Server::spawn(&cluster, &shipped_policy(), cluster.webhook_port, &[]);
    let peak = server.process.peak_heap_mib(|| {
        eventually("the server to be ready", || server.admin("/readyz").is_ok());
        server.wait_for_metric("runner_gate_scan_findings", &["stray"], objects as f64);
    });
    server.wait_until_in_use(&cluster);
    let job = cluster.api.acting_as(RUNNER).try_pod("gitlab-runner", &job()).ok();
    assert_eq!(job["spec"]["serviceAccountName"], "ci-job", "this account is listed after the padded ones");
    println!("the heap peaked at {peak} MiB");
    // Each list has 80 MiB and a page 8 MB, so less than one page means that the peak was missed.
    assert!((7..48).contains(&peak), "{peak} MiB");
}
