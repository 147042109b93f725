//! Certificates are issued, rotated, healed and reloaded with no gap.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};

use crate::shared;
use crate::steady::assert_no_pod_is_missed;
use crate::support::{Cluster, Mount, Server, Service, Tls, binary, eventually, free_port, shipped_policy};

fn three_replicas(cluster: &Cluster, flags: &[&str]) -> ([Server; 3], Service) {
    let mut replicas = [(); 3].map(|()| Server::spawn(cluster, &shipped_policy(), free_port(), flags));
    let service = Service::listen(cluster.webhook_port, &replicas.each_ref().map(|replica| replica.port));
    replicas.iter_mut().for_each(|replica| replica.wait_until_in_use(cluster));
    (replicas, service)
}

/// The certificate that each replica serves. Fails unless the published CAs vouch for all of them now.
fn served(cluster: &Cluster, replicas: &[Server]) -> BTreeSet<Vec<u8>> {
    let leaf_of = |replica: &Server| {
        Tls::of(cluster).connect(replica.port).unwrap().conn.peer_certificates().unwrap()[0].to_vec()
    };
    replicas.iter().map(leaf_of).collect()
}

fn published_cas(cluster: &Cluster) -> usize {
    cluster.ca_bundle().matches("BEGIN CERTIFICATE").count()
}

#[test]
fn three_replicas_agree_on_one_ca_and_heal_a_deleted_or_corrupt_secret() {
    let cluster = shared::cluster();
    let (replicas, _service) = three_replicas(&cluster, &[]);
    assert_eq!((published_cas(&cluster), served(&cluster, &replicas).len()), (1, 1));

    let corrupt = |key: &str| cluster.api.send("PATCH", Cluster::SECRET, &json!({"stringData": {key: "garbage"}})).ok();
    let harms: [&dyn Fn() -> Value; 3] =
        [&|| cluster.api.delete(Cluster::SECRET).ok(), &|| corrupt("tls.key"), &|| corrupt("ca.crt")];
    assert_no_pod_is_missed(&cluster, |_| {
        for harm in harms {
            let before = served(&cluster, &replicas);
            harm();
            eventually("all to serve one new certificate", || {
                let now = served(&cluster, &replicas);
                now.len() == 1 && now != before
            });
        }
    });
    let secret = cluster.api.get(Cluster::SECRET).ok();
    assert_eq!(secret["metadata"]["ownerReferences"][0]["kind"], "ValidatingWebhookConfiguration");
    assert!(replicas.iter().all(|replica| !replica.process.log().contains("PRIVATE KEY")));

    // A restart takes up what is stored.
    let mut restarted = [Server::spawn(&cluster, &shipped_policy(), free_port(), &[])];
    restarted[0].wait_until_ready();
    assert_eq!(served(&cluster, &restarted), served(&cluster, &replicas));
}

#[test]
fn short_lived_certificates_rotate_without_a_missed_call() {
    let cluster = shared::cluster();
    let (replicas, _service) = three_replicas(&cluster, &["--cert-lifetime=18s"]);
    let (mut leaves, mut bundle_sizes) = (BTreeSet::new(), Vec::new());
    assert_no_pod_is_missed(&cluster, |_| {
        eventually("three rotations", || {
            leaves.extend(served(&cluster, &replicas));
            bundle_sizes.push(published_cas(&cluster));
            leaves.len() >= 4
        });
    });
    bundle_sizes.dedup();
    assert!(
        bundle_sizes.windows(3).any(|sizes| sizes == [2, 1, 2]),
        "both CAs overlap, and then the old one goes: {bundle_sizes:?}"
    );
}

struct Made {
    ca: String,
    certificate: String,
    key: String,
}

fn make_certificates() -> Made {
    let dir = tempfile::tempdir().unwrap();
    assert!(
        Command::new(binary())
            .args(["certs", "--host=127.0.0.1", "--dir"])
            .arg(dir.path())
            .output()
            .unwrap()
            .status
            .success()
    );
    let read = |name: &str| std::fs::read_to_string(dir.path().join(name)).unwrap();
    Made { ca: read("ca.crt"), certificate: read("tls.crt"), key: read("tls.key") }
}

fn files(made: &Made) -> [(&str, &str); 3] {
    [("ca.crt", &made.ca), ("tls.crt", &made.certificate), ("tls.key", &made.key)]
}

fn serving_files(cluster: &Cluster, mount: &Mount, flags: &[(&str, &str)]) -> Server {
    let flags: Vec<String> =
        flags.iter().map(|(flag, file)| format!("{flag}={}", mount.path(file).display())).collect();
    let mut server = Server::spawn(
        cluster,
        &shipped_policy(),
        cluster.webhook_port,
        &flags.iter().map(String::as_str).collect::<Vec<_>>(),
    );
    server.wait_until_ready();
    server
}

#[test]
fn files_reload_through_a_symlink_swap_and_a_mismatched_pair_keeps_the_last_good_one() {
    let cluster = shared::cluster();
    let (first, second, third) = (make_certificates(), make_certificates(), make_certificates());
    let mount = Mount::new(&files(&first));
    let pair = [("--tls-cert", "tls.crt"), ("--tls-key", "tls.key")];
    let server = serving_files(&cluster, &mount, &pair);
    let serves = |server: &Server, made: &Made| Tls::trusting(&made.ca).connect(server.port).is_ok();
    assert!(serves(&server, &first) && !serves(&server, &second));

    mount.swap(&[("tls.crt", &second.certificate), ("tls.key", &first.key)]);
    server.wait_for_log("the key does not belong to the certificate");
    assert!(serves(&server, &first));
    let as_saved_on_windows = |pem: &str| format!("\u{feff}{}", pem.replace('\n', "\r\n"));
    mount.swap(&[
        ("ca.crt", &second.ca),
        ("tls.crt", &as_saved_on_windows(&second.certificate)),
        ("tls.key", &as_saved_on_windows(&second.key)),
    ]);
    eventually("the new pair", || serves(&server, &second));
    assert_eq!(
        (cluster.ca_bundle().as_str(), cluster.api.get(Cluster::SECRET).code),
        ("", 404),
        "without --tls-ca, both are someone else's"
    );
    drop(server);

    let mut server = serving_files(&cluster, &mount, &[pair[0], pair[1], ("--tls-ca", "ca.crt")]);
    server.wait_until_in_use(&cluster);
    assert_no_pod_is_missed(&cluster, |_| {
        mount.swap(&files(&third));
        eventually("the pair under a new CA", || serves(&server, &third));
    });
    assert_eq!(published_cas(&cluster), 2);
}
