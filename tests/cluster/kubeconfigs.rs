//! Commands find the cluster by the kubeconfigs that kubectl takes, or say why not.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::shared;
use crate::support::{Cluster, Ran, binary, run_in};

fn scan_with(cluster: &Cluster, edit: impl FnOnce(&mut Value)) -> Ran {
    let mut config: Value = serde_saphyr::from_str(&std::fs::read_to_string(cluster.kubeconfig()).unwrap()).unwrap();
    edit(&mut config);
    cluster.write("edited.kubeconfig", &config.to_string());
    run_in(cluster.dir(), &["scan", "--kubeconfig=edited.kubeconfig"], b"")
}

/// A SOCKS 5 proxy that takes every client to one port on loopback. Returns its own, and a count of its clients.
fn socks_proxy(to: u16) -> (u16, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, clients) = (listener.local_addr().unwrap().port(), Arc::new(AtomicUsize::new(0)));
    let counter = clients.clone();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            for answer in [&[5, 0][..], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]] {
                assert!(client.read(&mut [0; 300]).unwrap() > 0);
                client.write_all(answer).unwrap();
            }
            counter.fetch_add(1, Ordering::Relaxed);
            let server = TcpStream::connect(("127.0.0.1", to)).unwrap();
            for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
                std::thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
    (port, clients)
}

/// The certificate without its version field, which makes it version 1.
fn as_version_1(der: &[u8]) -> Vec<u8> {
    assert_eq!([der[1], der[5], der[8]], [0x82, 0x82, 0xa0], "both lengths take two bytes, and the version follows");
    let shorter = |at: usize| (u16::from_be_bytes([der[at], der[at + 1]]) - 5).to_be_bytes();
    [&der[..2], &shorter(2), &der[4..6], &shorter(6), &der[13..]].concat()
}

#[test]
fn a_missing_file_a_socks_proxy_and_oidc_work_and_an_old_certificate_is_named() {
    let cluster = shared::cluster();
    let list = std::env::join_paths([cluster.dir().join("absent"), cluster.kubeconfig()]).unwrap();
    let with_list = Command::new(binary()).arg("scan").env_clear().env("KUBECONFIG", list).output().unwrap();
    assert!(with_list.status.success(), "{with_list:?}");

    let mut clients = Arc::default();
    let through_proxy = scan_with(&cluster, |config| {
        let entry = &mut config["clusters"][0]["cluster"];
        let port;
        (port, clients) = socks_proxy(entry["server"].as_str().unwrap().rsplit(':').next().unwrap().parse().unwrap());
        entry["proxy-url"] = json!(format!("socks5://127.0.0.1:{port}"));
    });
    through_proxy.expect(0, &["Scanned"]);
    assert!(clients.load(Ordering::Relaxed) > 0);

    // A service account's token is a JWT that this API server accepts.
    cluster.bind_role("cluster-admin", json!({"kind": "ServiceAccount", "namespace": "apps", "name": "deployer"}));
    let provider = json!({"name": "oidc", "config": {"id-token": cluster.token_of("apps", "deployer")}});
    crate::support::eventually("the provider's token to work", || {
        scan_with(&cluster, |config| config["users"][0]["user"] = json!({"auth-provider": provider})).code == 0
    });

    let made = rcgen::generate_simple_self_signed(["a-name-that-is-long-enough.".repeat(3) + "example.com"]).unwrap();
    let certificate = pem::encode(&pem::Pem::new("CERTIFICATE", as_version_1(made.cert.der())));
    let user = json!({
        "client-certificate-data": BASE64_STANDARD.encode(certificate),
        "client-key-data": BASE64_STANDARD.encode(made.signing_key.serialize_pem()),
    });
    scan_with(&cluster, |config| config["users"][0]["user"] = user).expect(2, &["X.509 version 1"]);
}
