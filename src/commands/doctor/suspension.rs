//! Whether anything is suspended, and whether that is whole.

use super::item::{Item, advice, fail};
use crate::cluster::Cluster;
use crate::engine::text::some_of;
use crate::server::control::suspension::{Record, Suspension};
use crate::server::control::switches;

/// An export has no record, so its switches speak for themselves.
pub async fn read(cluster: &Cluster, is_installed: bool) -> anyhow::Result<Record> {
    if is_installed {
        return Record::read(cluster).await;
    }
    let mut record = Record::default();
    for (switch, suspension) in switches::of_export(None).iter().zip([Suspension::Rejections, Suspension::All]) {
        if switch.read(cluster).await?.is_some_and(|found| switches::is_off(&found.data["spec"])) {
            record.suspended = Some(suspension);
        }
    }
    Ok(record)
}

pub async fn examine(cluster: &Cluster, is_installed: bool, record: &Record) -> anyhow::Result<Vec<Item>> {
    let version = cluster.mutating_version().await?;
    let all = if is_installed { switches::of_installation(cluster, version) } else { switches::of_export(version) };
    let mut wrong = Vec::new();
    for switch in all {
        if switch.read(cluster).await?.is_some_and(|found| switch.correction(&found, record.suspended).is_some()) {
            wrong.push(format!("{} {}", switch.kind, switch.name));
        }
    }
    let mut items = Vec::from_iter(record.in_words().map(|words| advice(words, "Undo it with `runner-gate resume`.")));
    if !wrong.is_empty() {
        let (state, command) = match record.suspended {
            Some(suspension) => {
                ("the suspension is not whole: it is lost from", format!("suspend {}", <&str>::from(suspension)))
            }
            None => ("nothing is suspended, but these are still switched off:", "resume".to_owned()),
        };
        let remedy = format!("A running server mends this within seconds. Otherwise run `runner-gate {command}`.");
        items.push(fail(format!("{state} {}", some_of(wrong)), remedy));
    }
    Ok(items)
}
