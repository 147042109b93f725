//! The parts of an AdmissionReview that we read.

use serde::Deserialize;
use serde_json::error::Category;

use super::bulk;
use crate::decide::Asker;
use crate::pod::{List, Object, Pod, Text, parse_bounded};

/// A body that is no AdmissionReview. It never quotes the text, which could be a job's secret.
#[derive(Debug, thiserror::Error)]
#[error("not an AdmissionReview: {0}")]
pub struct Malformed(&'static str);

#[derive(Deserialize)]
struct Review<R> {
    request: R,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Request<'a> {
    pub uid: Text<'a>,
    pub kind: Kind<'a>,
    pub sub_resource: Text<'a>,
    pub name: Text<'a>,
    /// The object's own namespace may still be empty.
    pub namespace: Text<'a>,
    pub operation: Text<'a>,
    pub user_info: User<'a>,
    pub object: Option<Object<'a>>,
    pub old_object: Option<Object<'a>>,
    pub dry_run: Option<bool>,
    #[serde(skip)]
    pub read: Read,
}

/// How much of the request could be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Read {
    #[default]
    Whole,
    /// It has more entries than one review may keep.
    Truncated,
    /// A field has a shape that we do not know, so only the uid was read.
    UidOnly,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Kind<'a> {
    pub group: Text<'a>,
    pub kind: Text<'a>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct User<'a> {
    pub username: Text<'a>,
    pub groups: List<Text<'a>>,
}

#[derive(Deserialize)]
struct Uid<'a> {
    #[serde(borrow)]
    uid: Text<'a>,
}

/// The API server's are 36 characters. The answer repeats it, so its size must not be the caller's choice.
const MAX_UID_BYTES: usize = 256;
const NO_UID: Malformed = Malformed("it needs a request.uid of at most 256 bytes");

impl<'a> Request<'a> {
    /// Shortens `body` by the largest of the fields that are not read.
    pub fn parse(body: &'a mut Vec<u8>) -> Result<Self, Malformed> {
        bulk::cut(body);
        let body = &*body;
        let request = match parse_bounded::<Review<Self>>(body) {
            Ok((Review { request }, true)) => request,
            Ok((Review { request }, false)) => Self { read: Read::Truncated, ..request },
            Err(_) => {
                let review: Review<Uid<'a>> = serde_json::from_slice(body).map_err(|error| match error.classify() {
                    Category::Eof => Malformed("the JSON ends early"),
                    Category::Io | Category::Syntax => Malformed("it is not JSON"),
                    Category::Data => NO_UID,
                })?;
                Self { uid: review.request.uid, read: Read::UidOnly, ..Self::default() }
            }
        };
        if (1..=MAX_UID_BYTES).contains(&request.uid.len()) { Ok(request) } else { Err(NO_UID) }
    }

    pub fn asker(&self) -> Asker<'_> {
        Asker { user: &self.user_info.username, groups: &self.user_info.groups, namespace: &self.namespace }
    }

    /// The object, if it is a pod and not a workload.
    pub fn pod(&self) -> Option<Pod<'_>> {
        self.object.as_ref().filter(|_| self.kind.kind == "Pod" && self.kind.group.is_empty())?.pod()
    }

    /// The object's name, or the prefix from which one will be generated.
    pub fn object_name(&self) -> &str {
        let metadata = self.object.as_ref().and_then(|object| object.metadata.as_ref());
        metadata.map(|metadata| metadata.name_or_prefix()).filter(|name| !name.is_empty()).unwrap_or(&self.name)
    }
}
