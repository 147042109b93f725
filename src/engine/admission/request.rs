//! The parts of an AdmissionReview that we read.

use serde::Deserialize;
use serde_json::error::Category;

use super::outcome::Fault;
use crate::engine::pod::{List, Object, Pod, Text, native_record, parse_bounded, views};
use crate::engine::rules::Requester;

/// The API server's are 36 characters. The answer repeats it, so its size must not be the caller's choice.
const MAX_UID_BYTES: usize = 256;

/// A body that is no AdmissionReview. It never quotes the text, which could be a job's secret.
#[derive(Debug, thiserror::Error)]
pub enum Malformed {
    #[error("not an AdmissionReview: the JSON ends early")]
    EndsEarly,
    #[error("not an AdmissionReview: it is not JSON")]
    NotJson,
    #[error("not an AdmissionReview: it needs a request.uid of at most {MAX_UID_BYTES} bytes")]
    NoUid,
}

#[derive(Deserialize)]
struct Review<R> {
    request: R,
}

views! {
    pub struct Request<'a> {
        pub uid: Text<'a>,
        pub kind: Kind<'a>,
        pub sub_resource: Text<'a>,
        pub name: Text<'a>,
        /// The object's own namespace may still be empty.
        pub namespace: Text<'a>,
        pub operation: Text<'a>,
        pub user_info: User<'a>,
        pub object: Option<Box<Object<'a>>>,
        pub old_object: Option<Box<Object<'a>>>,
        pub dry_run: Option<bool>,
        #[serde(skip)]
        pub read: Read,
        /// A new pod as it was before the API server injected it, if it did.
        #[serde(skip)]
        pub as_sent: Option<Box<Object<'a>>>,
    }

    pub struct Kind<'a> {
        pub group: Text<'a>,
        pub kind: Text<'a>,
    }

    pub struct User<'a> {
        pub username: Text<'a>,
        pub groups: List<Text<'a>>,
    }
}

/// How much of the request could be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Read {
    #[default]
    Whole,
    /// The request has more entries than one review may keep.
    Truncated,
    UidOnly(Fault),
}

#[derive(Deserialize)]
struct Uid<'a> {
    #[serde(borrow)]
    uid: Text<'a>,
}

impl<'a> Request<'a> {
    pub(super) fn parse(body: &'a [u8]) -> Result<Self, Malformed> {
        match parse_bounded::<Review<Self>>(body) {
            Ok((Review { request }, true)) => {
                let is_new_pod = request.operation == "CREATE" && request.pod().is_some();
                let as_sent =
                    request.object.as_deref().filter(|_| is_new_pod).and_then(native_record::undo).map(Box::new);
                Self { as_sent, ..request }.with_valid_uid()
            }
            Ok((Review { request }, false)) => Self { read: Read::Truncated, ..request }.with_valid_uid(),
            Err(_) => Self::uid_only(body, Fault::Unreadable),
        }
    }

    pub(super) fn uid_only(body: &'a [u8], fault: Fault) -> Result<Self, Malformed> {
        let review: Review<Uid<'a>> = serde_json::from_slice(body).map_err(|error| match error.classify() {
            Category::Eof => Malformed::EndsEarly,
            Category::Io | Category::Syntax => Malformed::NotJson,
            Category::Data => Malformed::NoUid,
        })?;
        Self { uid: review.request.uid, read: Read::UidOnly(fault), ..Self::default() }.with_valid_uid()
    }

    fn with_valid_uid(self) -> Result<Self, Malformed> {
        if (1..=MAX_UID_BYTES).contains(&self.uid.len()) { Ok(self) } else { Err(Malformed::NoUid) }
    }

    pub fn requester(&self) -> Requester<'_> {
        Requester { user: &self.user_info.username, groups: &self.user_info.groups, namespace: &self.namespace }
    }

    /// The object, if it is a pod and not a workload.
    pub fn pod(&self) -> Option<Pod<'_>> {
        self.object.as_ref().filter(|_| self.kind.kind == "Pod" && self.kind.group.is_empty())?.pod()
    }

    pub fn pod_as_sent(&self) -> Option<Pod<'_>> {
        self.as_sent.as_deref().and_then(Object::pod).or(self.pod())
    }

    /// The object's name, or the prefix from which one will be generated.
    pub fn object_name(&self) -> &str {
        let metadata = self.object.as_ref().and_then(|object| object.metadata.as_ref());
        metadata.map(|metadata| metadata.name_or_prefix()).filter(|name| !name.is_empty()).unwrap_or(&self.name)
    }
}
