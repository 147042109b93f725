//! One line of the checklist.

use std::panic::Location;

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Worth knowing, and no fault.
    Advice,
    Fail,
    /// The check could not be made.
    Unknown,
}

#[derive(Serialize)]
pub struct Item {
    pub status: Status,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
    /// The runner that it is about, if it is about one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runner: Option<String>,
    /// Items that one line of code makes say the same of different things, and the text groups them.
    #[serde(skip)]
    pub kind: &'static Location<'static>,
}

impl Item {
    pub fn about(self, runner: &str) -> Self {
        Self { runner: Some(runner.into()), ..self }
    }
}

#[track_caller]
pub fn ok(message: impl Into<String>) -> Item {
    Item { status: Status::Ok, message: message.into(), remedy: None, runner: None, kind: Location::caller() }
}

#[track_caller]
pub fn unknown(message: impl Into<String>) -> Item {
    Item { status: Status::Unknown, ..ok(message) }
}

#[track_caller]
pub fn advice(message: impl Into<String>, remedy: impl Into<String>) -> Item {
    Item { status: Status::Advice, remedy: Some(remedy.into()), ..ok(message) }
}

#[track_caller]
pub fn fail(message: impl Into<String>, remedy: impl Into<String>) -> Item {
    Item { status: Status::Fail, ..advice(message, remedy) }
}

pub fn or_ok(items: Vec<Item>, message: impl Into<String>) -> Vec<Item> {
    if items.is_empty() { vec![ok(message)] } else { items }
}
