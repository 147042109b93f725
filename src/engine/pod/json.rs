//! Strings, lists and maps that borrow from the request and read `null` as absent.
//!
//! Two bytes of JSON can become a hundred of memory, so one review keeps a bounded number of entries.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use serde::de::{Deserialize, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

/// List and map entries kept from one review. Real pods have a few dozen.
pub const MAX_ENTRIES: usize = 100_000;

thread_local! {
    // serde's derived impls carry no state, so the count travels beside them.
    static ENTRIES_LEFT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Declares structs that borrow from Kubernetes' JSON, where any field may be absent.
macro_rules! views {
    ($($view:item)*) => {$(
        #[derive(Clone, Debug, Default, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
        $view
    )*};
}
pub(crate) use views;

/// Parses `json`, keeping at most [`MAX_ENTRIES`] entries. Also says whether that was all of them.
pub fn parse_bounded<'a, T: Deserialize<'a>>(json: &'a [u8]) -> serde_json::Result<(T, bool)> {
    ENTRIES_LEFT.set(Some(MAX_ENTRIES));
    let parsed = str::from_utf8(json).map_err(Error::custom).and_then(serde_json::from_str);
    let complete = ENTRIES_LEFT.take() != Some(0);
    Ok((parsed?, complete))
}

/// For a struct that a chart may render as `null`.
pub(super) fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(from: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

/// Takes entries up to the review's limit, and then has `skip` pass over the rest.
fn take<A, T, E>(
    mut from: A,
    next: impl Fn(&mut A) -> Result<Option<T>, E>,
    skip: impl FnOnce(A) -> Result<IgnoredAny, E>,
) -> Result<List<T>, E> {
    let mut kept = Vec::new();
    while ENTRIES_LEFT.get() != Some(0) {
        let Some(entry) = next(&mut from)? else { return Ok(List(Some(kept))) };
        ENTRIES_LEFT.set(ENTRIES_LEFT.get().map(|left| left.saturating_sub(1)));
        kept.push(entry);
    }
    skip(from).map(|_| List(Some(kept)))
}

#[derive(Clone, Debug, Default, PartialEq, Hash, derive_more::Deref, derive_more::From)]
#[deref(forward)]
#[from(String)]
pub struct Text<'a>(Cow<'a, str>);

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct List<T>(Option<Vec<T>>);

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Map<'a, V = Text<'a>>(List<(Text<'a>, V)>);

impl PartialEq<&str> for Text<'_> {
    fn eq(&self, other: &&str) -> bool {
        self.0 == *other
    }
}

impl<T> List<T> {
    pub(super) fn retain(&mut self, keep: impl FnMut(&T) -> bool) {
        if let Some(items) = &mut self.0 {
            items.retain(keep);
        }
    }

    pub(super) fn pop(&mut self) {
        self.0.as_mut().and_then(Vec::pop);
    }

    /// A patch can append only to a list that is there.
    pub fn is_present(&self) -> bool {
        self.0.is_some()
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.0.as_deref().unwrap_or_default()
    }
}

impl Map<'_> {
    pub(super) fn remove(&mut self, key: &str) {
        self.0.retain(|(candidate, _)| *candidate != key);
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(candidate, _)| *candidate == key).map(|(_, value)| value)
    }
}

impl<V> Map<'_, V> {
    pub fn is_present(&self) -> bool {
        self.0.is_present()
    }
}

impl<V: Copy> Map<'_, V> {
    pub fn amounts(&self) -> impl Iterator<Item = (&str, V)> {
        self.0.iter().map(|(key, value)| (&**key, *value))
    }
}

struct Reader<T>(PhantomData<T>);

macro_rules! null_is_default {
    ($expected:literal) => {
        fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
            out.write_str($expected)
        }

        fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
            Ok(Default::default())
        }
    };
}

impl<'de> Visitor<'de> for Reader<Text<'de>> {
    type Value = Text<'de>;
    null_is_default!("a string");

    fn visit_borrowed_str<E: Error>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(Text(Cow::Borrowed(text)))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Text(Cow::Owned(text.to_owned())))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Reader<List<T>> {
    type Value = List<T>;
    null_is_default!("a list");

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        take(items, A::next_element, |rest| IgnoredAny.visit_seq(rest))
    }
}

impl<'de: 'a, 'a, V: Default + Deserialize<'de>> Visitor<'de> for Reader<Map<'a, V>> {
    type Value = Map<'a, V>;
    null_is_default!("a map");

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Self::Value, A::Error> {
        take(entries, A::next_entry, |rest| IgnoredAny.visit_map(rest)).map(Map)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Reader::<Text<'de>>(PhantomData))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Reader::<Self>(PhantomData))
    }
}

impl<'de: 'a, 'a, V: Default + Deserialize<'de>> Deserialize<'de> for Map<'a, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Reader::<Self>(PhantomData))
    }
}
