//! One line of the checklist.

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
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
}

pub fn ok(message: impl Into<String>) -> Item {
    Item { status: Status::Ok, message: message.into(), remedy: None }
}

pub fn advice(message: impl Into<String>, remedy: impl Into<String>) -> Item {
    Item { status: Status::Advice, message: message.into(), remedy: Some(remedy.into()) }
}

pub fn fail(message: impl Into<String>, remedy: impl Into<String>) -> Item {
    Item { status: Status::Fail, ..advice(message, remedy) }
}

pub fn or_ok(items: Vec<Item>, message: impl Into<String>) -> Vec<Item> {
    if items.is_empty() { vec![ok(message)] } else { items }
}
