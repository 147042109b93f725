//! Gives a job the account that is the policy's parameter. The API server looks that up, so it exists.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::patch::addition;
use super::plan::Step;
use crate::engine::decide::Account;
use crate::engine::pod::native_record::Part;
use crate::engine::pod::{TOKEN_PATH, TOKEN_VOLUME};
use crate::engine::policy::{Policy, Pool};
use crate::engine::rules::cel::{self, Scope, literal, string};
use crate::engine::rules::{Edit, Field, not};

const NAME: &str = "params.metadata.name";

/// The match condition: a cheap test that the job may be due the policy's parameter.
/// Even an empty patch costs the API server a good part of a pod's creation, so a project's job skips the pools' accounts.
pub fn may_be_due(policy: &Policy) -> String {
    let mut scope = Scope::inline("object");
    let with_account: Vec<&Pool> = policy.pools.iter().filter(|pool| pool.jobs.service_account.is_some()).collect();
    let ids = |pool: &&Pool| pool.jobs.projects.iter().map(|project| project.id.clone()).collect::<BTreeSet<_>>();
    let in_every_pool = with_account.iter().map(ids).reduce(|common, own| &common & &own).unwrap_or_default();
    let names: Value = with_account.iter().map(|pool| pool.jobs.service_account.as_deref()).collect();
    let has_no_project = not(Field::Project.is(&in_every_pool)).to_cel(&mut scope);
    let is_for_it = cel::any([has_no_project, format!("!({NAME} in {})", literal(&names))]);
    cel::all([Field::Account.is(["default"]).to_cel(&mut scope), is_for_it])
}

pub fn is_due(scope: &mut Scope, steps: &[Step]) -> String {
    let accounts = steps.iter().filter(|step| matches!(step.edit, Edit::Account(_)));
    let is_due = |step: &Step, scope: &mut Scope| {
        cel::all([format!("{NAME} == {}", literal(&step.edit.value())), step.condition().to_cel(scope)])
    };
    scope.join(accounts, is_due, cel::any)
}

/// A list of additions, which is empty for an account that the engine treats otherwise.
pub fn additions(scope: &mut Scope) -> String {
    let names_of =
        |owner: &str| format!(r#"{owner}.?imagePullSecrets.orValue([]).map(s, string(s.?name.orValue("")))"#);
    let secrets = scope.name("secrets", format!(r#"{}.filter(n, n != "")"#, names_of("params")));
    let (limit, spellings) = Account::LIMITS_SECRETS;
    let is_usable = cel::all([
        format!(r#"!(params.metadata.?annotations[?{}].orValue("") in {})"#, string(limit), literal(&json!(spellings))),
        format!("size({secrets}) <= {}", Account::MAX_PULL_SECRETS),
        format!("{secrets}.all(n, {secrets}.exists_one(other, other == n))"),
    ]);
    let account = [
        addition("spec", "serviceAccount", NAME, None),
        addition("spec", "serviceAccountName", NAME, Some((Part::Account, ""))),
    ];
    let secret = addition("spec/imagePullSecrets", "-", r#"{"name": n}"#, None);
    let new_secrets = format!("{secrets}.filter(n, !(n in {})).map(n, {secret})", names_of("object.spec"));
    scope.name("account", cel::only_if(is_usable, format!("[{}] + {new_secrets}", account.join(", "))))
}

/// The paths of the token's volume and mounts, if the account withholds it.
pub fn removals(scope: &mut Scope) -> String {
    let volumes = "object.spec.?volumes.orValue([])";
    let index =
        scope.name("token", format!("{volumes}.map(v, v.name.startsWith({})).indexOf(true)", string(TOKEN_VOLUME)));
    let is_token = format!("m.name == object.spec.volumes[{index}].name");
    let (mut is_due, mut paths) = (
        vec![
            "params.?automountServiceAccountToken.orValue(true) == false".to_owned(),
            "object.spec.?automountServiceAccountToken.orValue(false) == false".to_owned(),
            format!("{index} >= 0"),
        ],
        Vec::new(),
    );
    for field in ["initContainers", "containers"] {
        let (containers, mounts) = (format!("object.spec.?{field}.orValue([])"), "c.?volumeMounts.orValue([])");
        is_due.push(format!(
            "{containers}.all(c, {mounts}.all(m, !({is_token}) || m.mountPath == {}))",
            string(TOKEN_PATH)
        ));
        let places = format!("{containers}.map(c, {mounts}.map(m, {is_token}).indexOf(true))");
        paths.push(format!(
            r#"{places}.transformList(i, at, at >= 0, "/spec/{field}/" + string(i) + "/volumeMounts/" + string(at))"#
        ));
    }
    paths.push(format!(r#"["/spec/volumes/" + string({index})]"#));
    scope.name("removals", cel::only_if(cel::all(is_due), cel::concat(paths)))
}
