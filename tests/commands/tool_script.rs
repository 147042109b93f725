//! `scripts/tool.sh` on a machine with no conda, against a file server on loopback.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use crate::support::repository;

const BUNDLE: &str = "envtest-v1.34.1";

struct Machine {
    dir: tempfile::TempDir,
    url: String,
}

impl Machine {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let (bin, site) = (dir.path().join("bin"), dir.path().join("site"));
        fs::create_dir_all(&bin).unwrap();
        for tool in "bash curl dirname flock gzip install mkdir mktemp mv rm sed sha512sum tar uname".split(' ') {
            let on_path = std::env::split_paths(&std::env::var_os("PATH").unwrap())
                .map(|dir| dir.join(tool))
                .find(|path| path.exists());
            symlink(on_path.unwrap(), bin.join(tool)).unwrap();
        }
        let arch = std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
        for tool in ["etcd", "kube-apiserver", "kubectl"] {
            write_program(&site.join("controller-tools/envtest").join(tool));
        }
        write_program(&site.join(format!("v1.34.1/bin/linux/{arch}/kube-scheduler")));
        let publish = format!(
            "mkdir {BUNDLE} && tar -czf {BUNDLE}/{BUNDLE}-linux-{arch}.tar.gz controller-tools &&
             for file in {BUNDLE}/* v1.34.1/bin/linux/*/*; do sha512sum $file > $file.sha512; done"
        );
        assert!(Command::new("sh").args(["-c", &publish]).current_dir(&site).status().unwrap().success());
        Self { url: serve(site), dir }
    }

    fn find(&self, tool: &str, assets: Option<&Path>) -> Output {
        let mut command = Command::new(repository().join("scripts/tool.sh"));
        command
            .arg(tool)
            .env_clear()
            .env("PATH", self.dir.path().join("bin"))
            .env("RUNNER_GATE_TOOLS", self.dir.path().join("tools"));
        command
            .env("ENVTEST_URL", &self.url)
            .env("KUBERNETES_URL", &self.url)
            .envs(assets.map(|dir| ("KUBEBUILDER_ASSETS", dir)));
        command.output().unwrap()
    }

    fn path_of(&self, tool: &str, assets: Option<&Path>) -> PathBuf {
        let output = self.find(tool, assets);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().into()
    }
}

fn write_program(path: &Path) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, format!("#!/bin/sh\necho {}\n", path.file_name().unwrap().display())).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

fn serve(root: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head: Vec<String> =
                BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let file = fs::read(root.join(&head[0].split(' ').nth(1).unwrap()[1..]));
            let (status, body) = file.map_or((404, Vec::new()), |body| (200, body));
            write!(client, "HTTP/1.0 {status} -\r\nContent-Length: {}\r\n\r\n", body.len())
                .and_then(|()| client.write_all(&body))
                .unwrap();
        }
    });
    url
}

#[test]
fn binaries_are_downloaded_when_nothing_else_has_them() {
    let machine = Machine::new();
    for tool in ["kube-apiserver", "etcd", "kubectl", "kube-scheduler"] {
        assert_eq!(Command::new(machine.path_of(tool, None)).output().unwrap().stdout, format!("{tool}\n").as_bytes());
    }
}

#[test]
fn a_download_that_fails_its_checksum_is_not_installed() {
    let machine = Machine::new();
    let files = fs::read_dir(machine.dir.path().join("site").join(BUNDLE)).unwrap().map(|entry| entry.unwrap().path());
    let bundle = files.into_iter().find(|path| path.extension().is_some_and(|extension| extension == "gz")).unwrap();
    fs::File::options().append(true).open(bundle).unwrap().write_all(b"\0").unwrap();
    for _ in 0..2 {
        let output = machine.find("etcd", None);
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains("checksum mismatch"),
            "{output:?}"
        );
    }
}

#[test]
fn kubebuilder_assets_come_before_path_and_path_before_a_download() {
    let machine = Machine::new();
    let (assets, on_path) = (machine.dir.path().join("assets"), machine.dir.path().join("bin/etcd"));
    write_program(&assets.join("etcd"));
    write_program(&on_path);
    assert_eq!(machine.path_of("etcd", Some(&assets)), assets.join("etcd"));
    assert_eq!(machine.path_of("etcd", None), on_path);
}
