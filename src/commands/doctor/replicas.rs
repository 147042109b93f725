//! Whether runner-gate's own pods run. With one of two down, everything else still looks fine.

use k8s_openapi::api::apps::v1::Deployment;
use kube::api::ListParams;

use super::item::{Item, advice, fail, ok};
use crate::cluster::{ApiError, Cluster, Installation};
use crate::engine::pod::stored::StoredPod;
use crate::engine::text::OneLine;

pub async fn examine(cluster: &Cluster) -> anyhow::Result<Vec<Item>> {
    let Installation { name, namespace } = &cluster.installation;
    let remedy = format!("See `kubectl -n {namespace} describe deployment,pods`, and the pods' logs.");
    let Some(deployment) = cluster.within::<Deployment>(namespace).get_opt(name).await.map_err(ApiError::from)? else {
        return Ok(vec![advice(
            format!("there is no Deployment {namespace}/{name}, so no replica was examined"),
            "That is fine if the server runs outside the cluster.",
        )]);
    };
    let (spec, status) = (deployment.spec.unwrap_or_default(), deployment.status.unwrap_or_default());
    let refused =
        status.conditions.iter().flatten().filter(|each| each.type_ == "ReplicaFailure" && each.status == "True");
    let mut problems: Vec<String> = refused
        .map(|each| format!("a pod cannot be created: {}", OneLine(each.message.as_deref().unwrap_or_default())))
        .collect();

    let labels: Vec<String> =
        spec.selector.match_labels.iter().flatten().map(|(key, value)| format!("{key}={value}")).collect();
    let ours = ListParams::default().labels(&labels.join(",")).fields(&format!("metadata.namespace={namespace}"));
    let visit =
        |pod: &StoredPod<'_>| problems.extend(problem(pod).map(|why| format!("pod {} {why}", &*pod.metadata.name)));
    cluster.each_pod(ours, visit).await?;

    let (ready, wanted) = (status.ready_replicas.unwrap_or(0), spec.replicas.unwrap_or(1));
    let tally = format!("{ready} of {wanted} are ready");
    Ok(match problems.is_empty() {
        false => problems.into_iter().map(|problem| fail(problem, &remedy)).collect(),
        true if ready < wanted || wanted == 0 => vec![advice(tally, remedy)],
        true => vec![ok(tally)],
    })
}

fn problem(pod: &StoredPod<'_>) -> Option<String> {
    let mut states = pod
        .status
        .states()
        .flat_map(|state| state.waiting.iter().chain(state.terminated.iter().filter(|_| !pod.has_ended())));
    let failure =
        states.find(|each| each.is_failure()).map(|each| format!("does not stay up: {}", OneLine(&each.reason)));
    failure.or(pod.status.unschedulable().map(|message| format!("has no node: {}", OneLine(message))))
}
