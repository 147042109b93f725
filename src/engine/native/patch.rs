//! A JSON patch in CEL. Variables cannot hold `JSONPatch` values, so until the last expression an addition is a map
//! of its path, its value and its entry in the record.

use json_patch::jsonptr::PointerBuf;
use serde_json::json;

use crate::engine::pod::native_record::{self, Part};
use crate::engine::pod::{MAX_ANNOTATION_BYTES, POOL_LABEL};
use crate::engine::rules::Edit;
use crate::engine::rules::cel::{self, Scope, literal, string};

/// The fields that a patch may have to create first, outermost first, each with its empty value.
const PARENTS: [(&str, &str); 8] = [
    ("metadata/labels", "{}"),
    ("metadata/annotations", "{}"),
    ("spec/tolerations", "[]"),
    ("spec/nodeSelector", "{}"),
    ("spec/imagePullSecrets", "[]"),
    ("spec/affinity", "{}"),
    ("spec/affinity/nodeAffinity", "{}"),
    (Edit::PREFERRED, "[]"),
];

/// `value` is an expression. `last` is a key, or `-` to append.
pub fn addition(parent: &str, last: &str, value: &str, entry: Option<(Part, &str)>) -> String {
    let path = PointerBuf::from_tokens(parent.split('/').chain(Some(last).filter(|last| !last.is_empty())));
    let entry = entry.map(|(part, key)| format!("{part}:{key}")).unwrap_or_default();
    format!(r#"{{"path": dyn({}), "value": dyn({value}), "entry": dyn({})}}"#, string(path.as_str()), string(&entry))
}

/// A list of the one addition. `None` for an edit that is never in a pool's list.
pub fn of_edit(edit: &Edit) -> Option<String> {
    let add = |parent, last, part, key| addition(parent, last, &literal(&edit.value()), Some((part, key)));
    let addition = match edit {
        Edit::Label(label) if label.key == POOL_LABEL => add("metadata/labels", POOL_LABEL, Part::Pool, ""),
        Edit::Label(label) => addition("metadata/labels", &label.key, &literal(&edit.value()), None),
        Edit::Annotation(entry) => addition("metadata/annotations", &entry.key, &literal(&edit.value()), None),
        Edit::Select(label) => add("spec/nodeSelector", &label.key, Part::Selector, &label.key),
        Edit::Prefer(_) => add(Edit::PREFERRED, "-", Part::Preferred, ""),
        // The record cannot hide a toleration for any value, which another pool might have to steer.
        Edit::Tolerate(taint) if taint.is_for_any_value() => {
            addition("spec/tolerations", "-", &literal(&edit.value()), None)
        }
        Edit::Tolerate(taint) => add(
            "spec/tolerations",
            "-",
            Part::Toleration,
            &format!("{}={}:{}", taint.key, taint.value, taint.effect.as_ref()),
        ),
        Edit::Require(..) => {
            let required = json!({"nodeSelectorTerms": [{"matchExpressions": [edit.value()]}]});
            addition(Edit::REQUIRED, "", &literal(&required), Some((Part::Required, "")))
        }
        Edit::Avoid(_) | Edit::Account(_) | Edit::PullSecret(_) | Edit::DropToken => return None,
    };
    Some(format!("[{addition}]"))
}

/// The expression of the mutation. `removals` is a list of paths, and `reserve` the bytes of annotations to come.
pub fn mutation(scope: &mut Scope, additions: String, removals: &str, reserve: usize) -> String {
    let own = scope.name("additions", additions);
    let entries = format!(r#"{own}.map(a, string(a.entry)).filter(entry, entry != "")"#);
    let earlier = format!(
        r#"object.metadata.?annotations[?{}].optMap(text, text + " ").orValue("")"#,
        string(native_record::ANNOTATION)
    );
    let text = scope.name("record", format!(r#"{earlier} + {entries}.join(" ")"#));
    let all = scope
        .name("all", format!("{own} + [{}]", addition("metadata/annotations", native_record::ANNOTATION, &text, None)));
    let parents = PARENTS.map(|(parent, empty)| {
        let is_missing = format!("!object.{}.hasValue()", parent.replace('/', ".?"));
        let is_needed = format!("{all}.exists(a, a.path.startsWith({}))", string(&format!("/{parent}/")));
        cel::only_if(cel::all([is_missing, is_needed]), format!("[{}]", addition(parent, "", empty, None)))
    });
    let parents = scope.name("parents", cel::concat(parents.into()));
    let bytes = cel::annotation_bytes("object");
    let has_room = format!("{bytes} + size({text}) < {}", MAX_ANNOTATION_BYTES.saturating_sub(reserve + 256));
    let adds = format!(r#"({parents} + {all}).map(a, JSONPatch{{op: "add", path: a.path, value: a.value}})"#);
    let removes = (removals != "[]").then(|| format!(r#"{removals}.map(path, JSONPatch{{op: "remove", path: path}})"#));
    cel::only_if(
        cel::all([format!("size({own}) > 0"), has_room]),
        cel::concat([adds].into_iter().chain(removes).collect()),
    )
}
