//! `runner-gate suspend` and `runner-gate resume`. Each waits until it is whole, or says what is missing.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::ensure;
use tokio::time::{Instant, sleep};

use super::shared::options::InstallationArgs;
use super::shared::output::Exit;
use crate::cluster::policies::{LOAD_TIME, MUTATING};
use crate::cluster::{Cluster, installed};
use crate::engine::pod::CONFINED_LABEL;
use crate::engine::rules::Action;
use crate::engine::text::count;
use crate::server::control::membership::Confirmations;
use crate::server::control::suspension::{Record, Suspension};
use crate::server::control::switches::{self, Switch};

const PATIENCE: Duration = Duration::from_secs(45);
const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 it is in force, 1 it is in force only in part, 2 could not run.")]
pub struct Args {
    /// What to stop
    pub what: Suspension,
    #[command(flatten)]
    pub locator: InstallationArgs,
}

pub async fn run(locator: InstallationArgs, suspension: Option<Suspension>) -> anyhow::Result<Exit> {
    let (cluster, is_installed) = locator.find(false).await?;
    let version = cluster.mutating_version().await?;
    let mut switches = switches::of_export(version);
    let mut record = None;
    if is_installed {
        switches.extend(switches::of_installation(&cluster, version));
        record = Some(Record::write(&cluster, suspension).await?);
    } else {
        ensure!(switches[0].read(&cluster).await?.is_some(), "neither runner-gate nor an export is installed here");
    }
    let mut gaps = Vec::from_iter(settle(&cluster, &switches, suspension, record.as_ref()).await?);
    gaps.extend(native_confinement(&cluster, &switches, suspension).await?);
    sleep(LOAD_TIME).await;

    let mut out = io::stdout();
    match suspension {
        Some(suspension) if gaps.is_empty() => {
            writeln!(out, "Suspended: {}. Undo with `runner-gate resume`.", suspension.effect())?
        }
        Some(_) => writeln!(out, "Suspended only in part. Undo with `runner-gate resume`.")?,
        None if gaps.is_empty() => writeln!(out, "The policy is in force again.")?,
        None => writeln!(out, "Resumed only in part.")?,
    }
    gaps.iter().try_for_each(|gap| writeln!(out, "{gap}"))?;
    Ok(Exit::findings_if(!gaps.is_empty()))
}

/// Sets the switches until they stay set and every live replica goes by the record. Returns what did not come about.
async fn settle(
    cluster: &Cluster,
    switches: &[Switch],
    suspension: Option<Suspension>,
    record: Option<&Record>,
) -> anyhow::Result<Option<String>> {
    let deadline = Instant::now() + PATIENCE;
    let mut confirmations = Confirmations::default();
    switches::set(cluster, switches, suspension).await?;
    loop {
        // Asked first: a replica that has confirmed writes nothing by an earlier record.
        let mut lagging = 0;
        if let Some(record) = record {
            let latest = Record::read(cluster).await?;
            if latest.suspended != record.suspended {
                let now = latest.in_words().unwrap_or("nothing is suspended".into());
                return Ok(Some(format!("Someone has changed it again: {now}.")));
            }
            lagging = confirmations.lagging(cluster, &latest.version).await?;
        }
        if switches::set(cluster, switches, suspension).await? && lagging == 0 {
            return Ok(None);
        }
        if Instant::now() > deadline {
            return Ok(Some(match lagging {
                0 => "Something keeps undoing it. See `runner-gate doctor`.".to_owned(),
                _ => format!(
                    "{} did not confirm it. Read the server's log, and upgrade it if it is older than this command.",
                    count(lagging, "replica")
                ),
            }));
        }
        sleep(POLL).await;
    }
}

/// Only a server can write the mutating policies with or without confinement.
async fn native_confinement(
    cluster: &Cluster,
    switches: &[Switch],
    suspension: Option<Suspension>,
) -> anyhow::Result<Option<String>> {
    let mut injects = false;
    let mut confines = false;
    for switch in switches.iter().filter(|switch| switch.kind == MUTATING) {
        if let Some(policy) = switch.read(cluster).await? {
            injects = true;
            // Confinement's patch has the label in its path.
            confines |= policy.data.to_string().contains(&CONFINED_LABEL.replace('/', "~1"));
        }
    }
    let should_confine = async || {
        let policy = installed::policy(cluster).await;
        policy.is_ok_and(|policy| {
            policy.injects_natively
                && policy.pools.iter().any(|it| it.confines() && Action::Confine.is_taken_in(it.mode))
        })
    };
    Ok(match suspension {
        Some(Suspension::Rejections) if confines => Some(
            "The API server still confines jobs by itself. Start the server, or run `runner-gate suspend all`.".into(),
        ),
        None if injects && !confines && should_confine().await => {
            Some("The API server confines no job by itself until the server runs again.".into())
        }
        _ => None,
    })
}
