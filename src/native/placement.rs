//! A pool's injections but for the account, where the engine would make them whatever the nodes are.

use std::collections::HashSet;

use super::patch;
use crate::decide::AllowLists;
use crate::pod::receipt::Part;
use crate::pod::{HOSTNAME_LABEL, POOL_LABEL, gitlab};
use crate::policy::{ARCH_LABEL, ARCH_LABELS, OS_LABEL, Pool};
use crate::rules::cel::{self, Scope, literal, string};
use crate::rules::{
    Condition, Edit, Field, Grant, PoolRules, Rules, all, any, is_constrained, mentions, names_nodes, not, selects,
};

/// A list of additions.
pub fn additions(scope: &mut Scope, rules: &Rules, (pool, of_pool): (&Pool, &PoolRules)) -> String {
    let is_bound = Field::NodeName.is(["*"]);
    let is_open = not(any([is_bound.clone(), is_constrained()])).to_cel(scope);
    let has_helper = all([of_pool.roles.job.clone(), rules.identity.has_gitlab_markers.clone()]).to_cel(scope);
    let helper = helper_arch(scope);
    let helper = scope.name("helper", format!(r#"({has_helper} ? {helper} : "")"#));
    // Some of the pool's nodes may be unable to run its helper, and only the engine can tell whether to rule those out.
    let may_misplace = pool.jobs.arch.map_or(cel::FALSE.into(), |_| {
        let asks_for_pool = pool.label.iter().map(selects);
        let is_silent = not(any(ARCH_LABELS.map(mentions).into_iter().chain(asks_for_pool))).to_cel(scope);
        cel::all([cel::not(is_open.clone()), format!(r#"{helper} != """#), is_silent])
    });
    let has_allow_list =
        format!("namespaceObject.metadata.?annotations[?{}].hasValue()", string(AllowLists::ANNOTATION));
    let may_place = scope.name("mayPlace", cel::not(cel::any([has_allow_list, may_misplace])));
    let is_unpinned = not(any([is_bound, names_nodes(), Condition::EveryTerm(Vec::new())])).to_cel(scope);

    let (mut lists, mut listed) = (Vec::new(), Vec::new());
    // The keys that earlier entries may select by. The engine weighs a later entry against those.
    let mut selected: HashSet<&str> = HashSet::new();
    for injection in &of_pool.injections {
        let is_taken = |key: &str| selected.contains(key) || selected.contains(HOSTNAME_LABEL);
        let (is_safe, list) = match &injection.grant {
            Grant::Edit(edit) if !listed.contains(&edit) => {
                listed.push(edit);
                let is_safe = match edit {
                    Edit::Select(label) | Edit::Prefer(label) if is_taken(&label.key) => continue,
                    Edit::Select(label) | Edit::Prefer(label) => {
                        selected.insert(&label.key);
                        let is_new = not(mentions(&label.key)).to_cel(scope);
                        cel::all([may_place.clone(), is_unpinned.clone(), is_new, lacks(edit)])
                    }
                    Edit::Tolerate(_) => may_place.clone(),
                    _ => lacks(edit),
                };
                (is_safe, patch::of_edit(edit).unwrap_or_else(|| "[]".into()))
            }
            Grant::Platform(wanted) => {
                let is_said = ARCH_LABELS.into_iter().any(is_taken);
                selected.extend([ARCH_LABEL, OS_LABEL]);
                (cel::all([(!is_said).to_string(), may_place.clone(), is_open.clone()]), platform(&helper, wanted))
            }
            Grant::Edit(_) | Grant::Account(_) => continue,
        };
        lists.push(cel::only_if(cel::all([injection.when.to_cel(scope), is_safe]), list));
    }
    scope.join(lists.into_iter(), |list, _| list, cel::concat)
}

/// What the pod says wins.
fn lacks(edit: &Edit) -> String {
    let preferred = format!("object.{}.orValue([])", Edit::PREFERRED.replace('/', ".?"));
    match edit {
        Edit::Label(label) if label.key != POOL_LABEL => {
            format!("!object.metadata.?labels[?{}].hasValue()", string(&label.key))
        }
        Edit::Annotation(entry) => format!("!object.metadata.?annotations[?{}].hasValue()", string(&entry.key)),
        Edit::Prefer(label) => {
            format!(
                "!{preferred}.exists(p, p.preference.?matchExpressions.orValue([]).exists(e, e.key == {}))",
                string(&label.key)
            )
        }
        _ => cel::TRUE.into(),
    }
}

fn platform(helper: &str, wanted: &str) -> String {
    let arch = format!(r#"{helper} == "" ? {} : {helper}"#, string(wanted));
    let selector = patch::addition("spec/nodeSelector", ARCH_LABEL, &arch, Some((Part::Selector, ARCH_LABEL)));
    let either = patch::of_edit(&Edit::Require(ARCH_LABEL, gitlab::hosts_of(&"arm").to_vec())).unwrap_or_default();
    format!(r#"({helper} == "arm" ? {either} : [{selector}])"#)
}

/// Empty if the tag names none.
fn helper_arch(scope: &mut Scope) -> String {
    let named =
        |field: &str, name: &str| format!("object.spec.?{field}.orValue([]).filter(c, c.name == {})", string(name));
    let containers =
        format!("{} + {}", named("initContainers", gitlab::BOOTSTRAP), named("containers", gitlab::HELPER));
    let image = format!(r#"string(({containers})[?0].?image.orValue(""))"#);
    let words = scope.name("words", literal(&gitlab::arch_words().collect()));
    let parts = format!(r#"{image}.split("@")[0].find(":[^/]*$").replace(":", "", 1).split("-")"#);
    scope.name("tagged", format!(r#"{parts}.filter(p, p in {words}).map(p, string({words}[p]))[?0].orValue("")"#))
}
