//! Turns an object in a file into the request that the API server would send for it.

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use super::documents;
use crate::commands::shared::request::{FileRequest, creation, likely_creator, user_info};
use crate::engine::admission::BuiltIn;
use crate::engine::pod::Object;
use crate::engine::policy::Policy;
use crate::engine::rules::users;
use crate::engine::text::OneLine;
use crate::engine::text::json::text;

/// Where kinds keep the pod that they stamp out.
const TEMPLATES: [&str; 5] = [
    "/spec/template",
    "/spec/jobTemplate/spec/template",
    "/spec/jobTargetRef/template",
    "/spec/podTemplate",
    "/template",
];
const REPLICA_SETS: &str = "system:serviceaccount:kube-system:replicaset-controller";

/// What a file does not say about its objects.
pub struct Defaults {
    pub namespace: String,
    pub user: Option<String>,
    pub groups: Vec<String>,
}

/// `None` for a kind that makes no pods. `namespace` replaces the object's own, as a kustomization's does.
pub fn of(
    policy: &Policy,
    defaults: &Defaults,
    built_in: &BuiltIn,
    namespace: Option<&str>,
    object: &documents::Object<'_>,
) -> anyhow::Result<Option<FileRequest>> {
    let (kind, version) = (object.kind.clone(), &object.version);
    // A custom resource may call itself Job, too.
    let is_built_in = matches!(version.split_once('/'), None | Some(("apps" | "batch" | "extensions", _)));
    let has_template = || TEMPLATES.iter().any(|at| object.has(&format!("{at}/spec/containers")));
    let mut unknowns = Vec::new();
    let (pod, controller) = match users::controller_of(&kind) {
        _ if kind == "AdmissionReview" => return review(defaults, object.value()?["request"].take()).map(Some),
        None if kind == "Pod" && is_built_in => (object.value()?, None),
        Some(controller) if is_built_in => {
            let workload = object.value()?;
            // Read as a whole first, so that an error names a field by its place in the workload.
            (read(&workload).and(pod_of_workload(&workload))?, Some(controller))
        }
        None if is_built_in && kind != "PodTemplate" && (object.has("/spec/containers") || has_template()) => {
            bail!("it holds a pod's spec, but its kind \"{}\" is not one that Kubernetes knows", OneLine(&kind))
        }
        _ if has_template() => {
            unknowns.push(format!("who creates the pods of a {}; taken to be a built-in controller", OneLine(&kind)));
            (pod_of_workload(&object.value()?)?, Some(REPLICA_SETS))
        }
        _ => return Ok(None),
    };
    let view = read(&pod)?;
    let view = view.pod().context("it has no spec")?;
    let own = Some(text(&pod["metadata"]["namespace"])).filter(|namespace| !namespace.is_empty());
    let namespace = namespace.or(own).unwrap_or(&defaults.namespace);
    // A workload's pods are created by its controller, whoever applies it.
    let (user, groups) = match (controller, &defaults.user) {
        (Some(controller), _) => (controller.to_owned(), &[][..]),
        (None, Some(user)) => (user.clone(), &defaults.groups[..]),
        (None, None) => (likely_creator(policy, namespace, view, &mut unknowns), &[][..]),
    };
    if let Some(class) = built_in.unread_class(&pod) {
        unknowns.push(format!("what RuntimeClass {} adds; put it among the files", OneLine(class)));
    }
    let mut arrived = pod.clone();
    built_in.apply(namespace, &mut arrived);
    let request = creation(user_info(&user, groups), namespace, &arrived);
    Ok(Some(FileRequest { kind, request, unknowns }))
}

fn review(defaults: &Defaults, mut request: Value) -> anyhow::Result<FileRequest> {
    ensure!(request.is_object(), "the AdmissionReview has no request");
    for object in ["object", "oldObject"].map(|field| &request[field]).into_iter().filter(|object| !object.is_null()) {
        read(object)?;
    }
    if let Some(user) = &defaults.user {
        request["userInfo"] = user_info(user, &defaults.groups);
    }
    // Reviews written by hand often leave these out.
    let usual = json!({
        "uid": "check", "operation": "CREATE", "kind": {"kind": request["object"]["kind"]},
        "namespace": request["object"]["metadata"]["namespace"].as_str().unwrap_or(&defaults.namespace),
    });
    for (field, default) in usual.as_object().into_iter().flatten() {
        if request[field].is_null() {
            request[field] = default.clone();
        }
    }
    Ok(FileRequest { kind: text(&request["kind"]["kind"]).to_owned(), request, unknowns: Vec::new() })
}

fn pod_of_workload(workload: &Value) -> anyhow::Result<Value> {
    let template = TEMPLATES.into_iter().find_map(|at| workload.pointer(at));
    let template = template.context("it has no pod template")?;
    let (name, namespace) = (&workload["metadata"]["name"], &workload["metadata"]["namespace"]);
    let mut labels = template["metadata"]["labels"].clone();
    if labels.is_object() || labels.is_null() {
        for (key, value) in controller_labels(text(&workload["kind"]), text(name)) {
            labels[key] = json!(value);
        }
    }
    Ok(json!({"metadata": {"name": name, "namespace": namespace, "labels": labels}, "spec": template["spec"]}))
}

/// What Kubernetes adds to a template's labels. A zero stands for a hash, a time or an index.
fn controller_labels(kind: &str, name: &str) -> Vec<(&'static str, String)> {
    let (zero, numbered) = (|key: &'static str| (key, "0".to_owned()), format!("{name}-0"));
    let of_job = |job: &str| {
        let names = ["job-name", "batch.kubernetes.io/job-name"].map(|key| (key, job.to_owned()));
        names.into_iter().chain(["controller-uid", "batch.kubernetes.io/controller-uid"].map(zero)).collect()
    };
    match kind {
        "Job" => of_job(name),
        "CronJob" => of_job(&numbered),
        "Deployment" => vec![zero("pod-template-hash")],
        "DaemonSet" => vec![zero("controller-revision-hash"), zero("pod-template-generation")],
        "StatefulSet" => vec![
            ("statefulset.kubernetes.io/pod-name", numbered.clone()),
            ("controller-revision-hash", numbered),
            zero("apps.kubernetes.io/pod-index"),
        ],
        _ => Vec::new(),
    }
}

/// The server would admit an object that it cannot read. Here that is an error, with the field named.
fn read(object: &Value) -> anyhow::Result<Object<'_>> {
    serde_path_to_error::deserialize(object).map_err(|error| anyhow::anyhow!("{}", OneLine(&error.to_string())))
}
