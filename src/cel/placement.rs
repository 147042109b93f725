//! Where a pod asks to run, in CEL: the twin of `decide::constraints` and `decide::reservation`.

use super::syntax::{FALSE, all, any, exists, is_in, string};
use crate::decide::HOSTNAME_LABEL;
use crate::policy::{Effect, Label, Taint};

const EXPRESSIONS: &str = "term.?matchExpressions.orValue([])";
const FIELDS: &str = "term.?matchFields.orValue([])";
/// More than this are not searched.
const MAX_TOLERATIONS: usize = 64;

/// Whether an update touches anything that the guard reads.
pub const PLACEMENT_CHANGED: &str = "(object.spec.?tolerations != oldObject.spec.?tolerations \
    || object.spec.?nodeSelector != oldObject.spec.?nodeSelector || object.spec.?affinity != oldObject.spec.?affinity)";

/// A pod's tolerations, selector and required terms, by the names under which an expression has bound them.
pub struct Placement {
    tolerations: String,
    selector: String,
    terms: String,
}

impl Placement {
    pub fn named(prefix: &str) -> Self {
        Self {
            tolerations: format!("{prefix}tolerations"),
            selector: format!("{prefix}selector"),
            terms: format!("{prefix}terms"),
        }
    }

    /// Each toleration becomes one word, so that asking about a pool costs a lookup: `key=value:Effect`,
    /// `key:Effect` for Exists, and `key~:Effect` for a numeric comparison.
    pub fn definitions(spec: &str) -> [(&'static str, String); 3] {
        let word = r#"t.?key.orValue("") + (t.?operator.orValue("Equal") == "Equal" ? "=" + t.?value.orValue("") : t.operator == "Exists" ? "" : "~") + ":" + t.?effect.orValue("")"#;
        [
            ("tolerations", format!("{spec}.?tolerations.orValue([]).map(t, {word})")),
            ("selector", format!("{spec}.?nodeSelector.orValue({{}})")),
            ("terms", terms_of(spec)),
        ]
    }

    pub fn has_toleration(&self, words: Vec<String>) -> String {
        exists(&self.tolerations, "word", is_in("word", words))
    }

    pub fn selects(&self, label: &Label) -> String {
        format!("{}[?{}] == optional.of({})", self.selector, string(&label.key), string(&label.value))
    }

    /// Whether the selector or some term could be asking for one of the labels. Only a first value is read.
    pub fn may_ask_for(&self, labels: &[&Label]) -> String {
        let is_listed = |pair: String| is_in(&pair, labels.iter().map(ToString::to_string));
        let selects = exists(&self.selector, "key", is_listed(format!(r#"key + "=" + {}[key]"#, self.selector)));
        let asks = all([r#"e.operator == "In""#.to_owned(), is_listed(r#"e.key + "=" + e.values[0]"#.to_owned())]);
        any([selects, self.some_term(exists(EXPRESSIONS, "e", asks))])
    }

    pub fn is_constrained(&self) -> String {
        format!("(size({}) > 0 || size({}) > 0)", self.selector, self.terms)
    }

    pub fn selects_a_host(&self) -> String {
        format!("{} in {}", string(HOSTNAME_LABEL), self.selector)
    }

    pub fn selects_other_than(&self, label: &Label) -> String {
        let value = string(&label.value);
        format!("{}[?{}].orValue({value}) != {value}", self.selector, string(&label.key))
    }

    pub fn some_term(&self, test: String) -> String {
        exists(&self.terms, "term", test)
    }

    /// Whether there is a required affinity, and each of its terms is empty or passes `test`.
    pub fn every_term(&self, test: String) -> String {
        let test = any([format!("size({EXPRESSIONS}) + size({FIELDS}) == 0"), test]);
        all([format!("size({}) > 0", self.terms), format!("{}.all(term, {test})", self.terms)])
    }

    /// Whether the pod's text alone rules out nodes with this label.
    pub fn excludes(&self, label: &Label) -> String {
        any([self.selects_other_than(label), self.every_term(term_excludes(label))])
    }
}

fn terms_of(spec: &str) -> String {
    format!(
        "{spec}.?affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution.?nodeSelectorTerms.orValue([])"
    )
}

/// A cheap first test that plain pods fail: any placement of their own, or a toleration that could concern a taint.
pub fn says_anything<'t>(spec: &str, taints: impl Iterator<Item = &'t Taint>) -> String {
    let tolerations = format!("{spec}.?tolerations.orValue([])");
    let keys = taints.map(|taint| taint.key.as_str()).chain([""]);
    any([
        format!("has({spec}.nodeName) || has({spec}.nodeSelector) || has({spec}.affinity)"),
        format!("size({tolerations}) > {MAX_TOLERATIONS}"),
        exists(&tolerations, "t", is_in(r#"t.?key.orValue("")"#, keys)),
    ])
}

/// An expression that runs out of budget skips the webhook, so a large pod must not get that far.
pub fn is_large(spec: &str) -> String {
    let terms = terms_of(spec);
    any([
        format!("size({spec}.?tolerations.orValue([])) > {MAX_TOLERATIONS}"),
        format!("size({spec}.?nodeSelector.orValue({{}})) > 64"),
        format!("size({terms}) > 16"),
        format!("{terms}.exists(term, size({EXPRESSIONS}) + size({FIELDS}) > 16)"),
    ])
}

pub fn term_names_nodes() -> String {
    let by_hostname = format!(r#"{EXPRESSIONS}.exists(e, e.key == {} && e.operator == "In")"#, string(HOSTNAME_LABEL));
    any([format!(r#"{FIELDS}.exists(f, f.operator == "In")"#), by_hostname])
}

pub fn term_asks_for(label: &Label) -> String {
    let (key, value) = (string(&label.key), string(&label.value));
    format!(r#"{EXPRESSIONS}.exists(e, e.key == {key} && e.operator == "In" && e.values.all(value, value == {value}))"#)
}

pub fn term_excludes(label: &Label) -> String {
    let listed = format!("{} in e.values", string(&label.value));
    let compares = label.value.parse::<i64>().map_or(FALSE.to_owned(), |number| {
        format!(r#"(e.operator == "Gt" && {number} > int(e.values[0]) || e.operator == "Lt" && {number} < int(e.values[0]))"#)
    });
    let accepts = any([
        r#"e.operator == "Exists""#.to_owned(),
        format!(r#"e.operator == "In" && {listed}"#),
        format!(r#"e.operator == "NotIn" && !({listed})"#),
        compares,
    ]);
    format!("{EXPRESSIONS}.exists(e, e.key == {} && !{accepts})", string(&label.key))
}

/// The words of tolerations that name the taint, whatever their effect.
pub fn naming(taint: &Taint) -> Vec<String> {
    let stems = [Some(format!("{}={}", taint.key, taint.value)), taint.value.is_empty().then(|| taint.key.clone())];
    let effects = || Effect::ALL.map(Effect::as_str).into_iter().chain([""]);
    stems.iter().flatten().flat_map(|stem| effects().map(move |effect| format!("{stem}:{effect}"))).collect()
}

/// The words of tolerations that tolerate the taint, numeric comparisons aside.
pub fn tolerating(taint: &Taint) -> Vec<String> {
    [format!("{}={}", taint.key, taint.value), taint.key.clone(), String::new()]
        .iter()
        .flat_map(|stem| in_effect(stem, taint))
        .collect()
}

/// The words of tolerations that tolerate the taint by `Exists` on its own key.
pub fn tolerating_its_key(taint: &Taint) -> Vec<String> {
    in_effect(&taint.key, taint).into()
}

/// The words of every toleration that has to do with the taint.
pub fn concerning(taint: &Taint) -> Vec<String> {
    let comparing =
        taint.value.parse::<i64>().map_or(Vec::new(), |_| in_effect(&format!("{}~", taint.key), taint).into());
    [naming(taint), tolerating(taint), comparing].concat()
}

fn in_effect(stem: &str, taint: &Taint) -> [String; 2] {
    [format!("{stem}:"), format!("{stem}:{}", taint.effect.as_str())]
}
