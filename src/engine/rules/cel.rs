//! CEL's syntax. Policy text enters an expression only through [`string`].

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;

use serde::Serialize;
use serde_json::Value;

use super::condition::SharedId;
use crate::engine::policy::Pattern;

pub const TRUE: &str = "true";
pub const FALSE: &str = "false";
pub const IS_CREATE: &str = r#"request.operation == "CREATE""#;
pub const MAX_EXPRESSION_BYTES: usize = 100_000;
/// An expression's compile time grows with the square of its calls.
const MAX_JOINED_BYTES: usize = 2000;
const MAX_LISTED: usize = 200;

/// A variable or a match condition.
#[derive(Debug, Serialize)]
pub struct Named {
    pub name: String,
    pub expression: String,
}

/// Where an expression stands.
pub struct Scope {
    /// What it calls the pod.
    pub pod: &'static str,
    /// The CEL variables, each after those that it uses. Match conditions cannot have any.
    pub variables: Option<Vec<Named>>,
    /// The expression is never evaluated for an update.
    pub is_for_creations: bool,
    by_expression: HashMap<String, String>,
    by_id: HashMap<(&'static str, SharedId), String>,
}

/// How a field is read.
pub(super) enum Source {
    /// One string, which is empty where the field is absent.
    Text(String),
    /// A word for each item `x` of a list.
    Each { list: String, word: String },
}

impl Scope {
    pub fn inline(pod: &'static str) -> Self {
        Self { pod, variables: None, is_for_creations: false, by_expression: HashMap::new(), by_id: HashMap::new() }
    }

    pub fn with_variables(is_for_creations: bool) -> Self {
        Self { variables: Some(Vec::new()), is_for_creations, ..Self::inline("object") }
    }

    pub(super) fn is_create(&mut self) -> String {
        if self.is_for_creations { TRUE.into() } else { self.name("create", IS_CREATE.into()) }
    }

    pub fn terms(&mut self) -> String {
        let path = "affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution.?nodeSelectorTerms";
        self.name("terms", format!("{}.spec.?{path}.orValue([])", self.pod))
    }

    /// A variable for the expression, where there can be one and it is shorter.
    pub fn name(&mut self, stem: &str, expression: String) -> String {
        let Some(variables) = self.variables.as_mut().filter(|_| expression.len() > 28) else { return expression };
        let reference = self.by_expression.entry(expression).or_insert_with_key(|expression| {
            let name = format!("{stem}{}", variables.len());
            variables.push(Named { name: name.clone(), expression: expression.clone() });
            format!("variables.{name}")
        });
        reference.clone()
    }

    pub(super) fn shared(&mut self, stem: &str, id: SharedId, render: impl FnOnce(&mut Self) -> String) -> String {
        if !self.by_id.contains_key(&(self.pod, id)) {
            let expression = render(self);
            let reference = self.name(stem, expression);
            self.by_id.insert((self.pod, id), reference);
        }
        self.by_id[&(self.pod, id)].clone()
    }

    pub(super) fn of_old_pod(&mut self, render: impl FnOnce(&mut Self) -> String) -> String {
        let new = std::mem::replace(&mut self.pod, "oldObject");
        let expression = render(self);
        self.pod = new;
        expression
    }

    /// Joins parts, moving each long run of them into a variable.
    pub fn join<T>(
        &mut self,
        parts: impl Iterator<Item = T>,
        render: impl Fn(T, &mut Self) -> String,
        join: fn(Vec<String>) -> String,
    ) -> String {
        let (mut named, mut run) = (Vec::new(), Vec::new());
        for part in parts {
            run.push(render(part, self));
            if self.variables.is_some() && run.iter().map(String::len).sum::<usize>() > MAX_JOINED_BYTES {
                named.push(self.name("part", join(std::mem::take(&mut run))));
            }
        }
        join([named, run].concat())
    }

    pub(super) fn matches(&mut self, source: Source, patterns: &[Pattern], star: &str) -> String {
        let (list, word) = match source {
            _ if patterns.is_empty() => return FALSE.into(),
            Source::Text(text) => (None, self.name("text", text)),
            Source::Each { list, word } if self.variables.is_none() => (Some(list), word),
            Source::Each { list, word } => (Some(self.name("words", format!("{list}.map(x, {word})"))), "x".into()),
        };
        let test = |patterns: &[Pattern], scope: &mut Self| match (&list, &literals(patterns)[..]) {
            (None, _) => glob(&word, patterns, star),
            // These need no loop, which makes them shorter and quicker to compile.
            (Some(list), [only]) if scope.variables.is_some() && !has_wildcard(patterns) => format!("{only} in {list}"),
            (Some(list), few) if scope.variables.is_some() && !has_wildcard(patterns) && few.len() < 8 => {
                format!("sets.intersects({list}, [{}])", few.join(", "))
            }
            (Some(list), _) => format!("{list}.exists(x, {})", glob(&word, patterns, star)),
        };
        self.join(patterns.chunks(if self.variables.is_some() { MAX_LISTED } else { usize::MAX }), test, any)
    }
}

pub fn string(text: &str) -> String {
    let mut literal = String::from('"');
    for character in text.chars() {
        // Writing to a String cannot fail.
        let _ = match character {
            '"' | '\\' => write!(literal, "\\{character}"),
            ' '..='~' => write!(literal, "{character}"),
            _ => write!(literal, "\\U{:08x}", u32::from(character)),
        };
    }
    literal + "\""
}

/// CEL wants the items of a literal to have one type, so each is made `dyn`.
pub fn literal(value: &Value) -> String {
    let item = |value: &Value| format!("dyn({})", literal(value));
    match value {
        Value::String(text) => string(text),
        Value::Array(items) => format!("[{}]", items.iter().map(item).collect::<Vec<_>>().join(", ")),
        Value::Object(entries) => {
            let entries = entries.iter().map(|(key, value)| format!("{}: {}", string(key), item(value)));
            format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
        }
        scalar => scalar.to_string(),
    }
}

pub fn annotation_bytes(pod: &str) -> String {
    let entry = format!("size(k) + size(bytes(string({pod}.metadata.annotations[k])))");
    format!("{pod}.metadata.?annotations.orValue({{}}).map(k, {entry}).sum()")
}

/// Whether `subject` matches one of the patterns, with `star` as the regular expression for `*`.
pub(super) fn glob(subject: &str, patterns: &[Pattern], star: &str) -> String {
    let wild: BTreeSet<&str> = patterns.iter().map(Pattern::as_str).filter(|pattern| pattern.contains('*')).collect();
    if wild.contains("*") {
        return format!(r#"{subject} != """#);
    }
    // The API server compiles a list of literals into one hash lookup.
    let is_listed = match &literals(patterns)[..] {
        [] => FALSE.to_owned(),
        [only] => format!("{subject} == {only}"),
        literals => format!("{subject} in [{}]", literals.join(", ")),
    };
    let regexes: Vec<String> =
        wild.iter().map(|pattern| pattern.split('*').map(regex_literal).collect::<Vec<_>>().join(star)).collect();
    let matches = format!("{subject}.matches({})", string(&format!("^(?:{})$", regexes.join("|"))));
    any([is_listed].into_iter().chain((!wild.is_empty()).then_some(matches)))
}

fn literals(patterns: &[Pattern]) -> Vec<String> {
    let exact: BTreeSet<&str> = patterns.iter().map(Pattern::as_str).filter(|pattern| !pattern.contains('*')).collect();
    exact.into_iter().map(string).collect()
}

fn has_wildcard(patterns: &[Pattern]) -> bool {
    patterns.iter().any(|pattern| pattern.as_str().contains('*'))
}

fn regex_literal(text: &str) -> String {
    text.chars().flat_map(|each| r"\.+?()[]{}|^$".contains(each).then_some('\\').into_iter().chain([each])).collect()
}

pub fn any(parts: impl IntoIterator<Item = String>) -> String {
    join(parts, " || ", FALSE, TRUE)
}

pub fn all(parts: impl IntoIterator<Item = String>) -> String {
    join(parts, " && ", TRUE, FALSE)
}

pub fn concat(lists: Vec<String>) -> String {
    let lists: Vec<String> = lists.into_iter().filter(|list| list != "[]").collect();
    if lists.is_empty() { "[]".into() } else { format!("({})", lists.join(" + ")) }
}

/// The list, or an empty one.
pub fn only_if(condition: String, list: String) -> String {
    match &*condition {
        _ if list == "[]" => list,
        TRUE => list,
        FALSE => "[]".into(),
        _ => format!("({condition} ? {list} : [])"),
    }
}

fn join(parts: impl IntoIterator<Item = String>, operator: &str, neutral: &str, decisive: &str) -> String {
    let mut seen = BTreeSet::from([neutral.to_owned()]);
    let parts: Vec<String> = parts.into_iter().filter(|part| seen.insert(part.clone())).collect();
    match &parts[..] {
        _ if parts.iter().any(|part| part == decisive) => decisive.to_owned(),
        [] => neutral.to_owned(),
        [only] => only.clone(),
        _ => format!("({})", parts.join(operator)),
    }
}

pub fn not(expression: String) -> String {
    match expression.as_str() {
        TRUE => FALSE.to_owned(),
        FALSE => TRUE.to_owned(),
        name if name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'.') => format!("!{name}"),
        _ => format!("!({expression})"),
    }
}
