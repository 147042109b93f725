//! `runner-gate certs`: a CA and a pair, for operators who bring their own files.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail};
use rustls::pki_types::ServerName;

use super::shared::options;
use super::shared::output::Exit;
use crate::cluster::{DEFAULT_NAME, Installation};
use crate::server::certs::issue;

#[derive(clap::Args)]
pub struct Args {
    /// Where to write ca.crt, tls.crt and tls.key
    #[arg(long, default_value = "certs")]
    dir: PathBuf,
    /// The Service's name
    #[arg(long, default_value = DEFAULT_NAME, value_parser = options::name)]
    name: String,
    /// The Service's namespace
    #[arg(long, short, default_value = DEFAULT_NAME, value_parser = options::name)]
    namespace: String,
    /// Another DNS name or IP address to cover, such as the host of webhook.url
    #[arg(long, value_parser = host)]
    host: Vec<String>,
    /// How long the certificates last
    #[arg(long, value_name = "DURATION", default_value = "365d", value_parser = options::lifetime)]
    lifetime: Duration,
    /// Replace files that are already there
    #[arg(long)]
    force: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let hosts = [vec![Installation { name: args.name, namespace: args.namespace }.service_host()], args.host].concat();
    let issued = issue(&hosts, SystemTime::now(), args.lifetime)?;
    let files =
        [("ca.crt", issued.ca_crt, 0o644), ("tls.crt", issued.tls_crt, 0o644), ("tls.key", issued.tls_key, 0o600)];
    if let Some(existing) = files.iter().map(|(name, ..)| args.dir.join(name)).find(|path| path.exists() && !args.force)
    {
        bail!("{} exists; pass --force to replace it", existing.display());
    }
    fs::create_dir_all(&args.dir).with_context(|| format!("cannot create {}", args.dir.display()))?;
    for (name, pem, mode) in files {
        let path = args.dir.join(name);
        replace(&path, &pem, mode).with_context(|| format!("cannot write {}", path.display()))?;
    }
    writeln!(io::stdout(), "Wrote ca.crt, tls.crt and tls.key to {}, for {}", args.dir.display(), hosts.join(", "))?;
    Ok(Exit::Fine)
}

/// Through a new file, so that a key never inherits wider permissions and a reader never sees half of one.
fn replace(path: &Path, content: &str, mode: u32) -> io::Result<()> {
    let partial = path.with_extension(format!("{}.partial", std::process::id()));
    with_mode(OpenOptions::new().write(true).create_new(true), mode).open(&partial)?.write_all(content.as_bytes())?;
    fs::rename(partial, path)
}

#[cfg(unix)]
fn with_mode(options: &mut OpenOptions, mode: u32) -> &mut OpenOptions {
    std::os::unix::fs::OpenOptionsExt::mode(options, mode)
}

/// On Windows a file takes its folder's permissions.
#[cfg(not(unix))]
fn with_mode(options: &mut OpenOptions, _: u32) -> &mut OpenOptions {
    options
}

fn host(text: &str) -> Result<String, &'static str> {
    ServerName::try_from(text)
        .map(|_| text.to_owned())
        .map_err(|_| "give a DNS name or an IP address, without scheme or port")
}
