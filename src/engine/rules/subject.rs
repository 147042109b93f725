//! What conditions are asked about: a pod, and who sends it.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;

use strum::EnumCount;

use super::condition::SharedId;
use super::field::Field;
use super::users::evident_creator;
use crate::engine::pod::{Pod, Text};
use crate::engine::policy::Label;

/// Who asks, and where.
#[derive(Clone, Copy, Debug, Default)]
pub struct Requester<'r> {
    pub user: &'r str,
    pub groups: &'r [Text<'r>],
    pub namespace: &'r str,
}

pub struct Subject<'r> {
    pub requester: Requester<'r>,
    pub pod: Pod<'r>,
    /// The pod before an update.
    pub before: Option<Box<Subject<'r>>>,
    /// A stored pod does not say who created it, so it is taken at its looks.
    pub is_creator_unknown: bool,
    /// Only native injection asks. The engine reads the list itself.
    pub has_allow_list: bool,
    /// Set while one toleration is looked at alone.
    pub(super) focus: Cell<Option<usize>>,
    /// Selector entries that injection is about to add.
    selected: Vec<Label>,
    pub(super) cache: Cache<'r>,
}

/// Every pool asks much the same, so fields are read once and shared conditions are evaluated once.
#[derive(Default)]
pub(super) struct Cache<'r> {
    words: [OnceCell<Vec<Cow<'r, str>>>; Field::COUNT],
    answers: RefCell<BTreeMap<SharedId, bool>>,
}

impl<'r> Cache<'r> {
    pub fn words(&self, field: Field, read: impl FnOnce() -> Vec<Cow<'r, str>>) -> &[Cow<'r, str>] {
        self.words[field as usize].get_or_init(read)
    }

    pub fn answer(&self, id: SharedId, work_out: impl FnOnce() -> bool) -> bool {
        if let Some(earlier) = self.answers.borrow().get(&id) {
            return *earlier;
        }
        let answer = work_out();
        self.answers.borrow_mut().insert(id, answer);
        answer
    }

    fn forget_selector(&mut self) {
        self.words[Field::Selected as usize].take();
        self.answers.get_mut().clear();
    }
}

impl<'r> Subject<'r> {
    pub fn new(requester: Requester<'r>, pod: Pod<'r>) -> Self {
        Self {
            requester,
            pod,
            before: None,
            is_creator_unknown: false,
            has_allow_list: false,
            focus: Cell::new(None),
            selected: Vec::new(),
            cache: Cache::default(),
        }
    }

    pub fn update(requester: Requester<'r>, old: Pod<'r>, new: Pod<'r>) -> Self {
        Self { before: Some(Box::new(Self::new(requester, old))), ..Self::new(requester, new) }
    }

    pub fn stored(namespace: &'r str, pod: Pod<'r>) -> Self {
        let creator = evident_creator(pod);
        let requester = Requester { user: creator.unwrap_or_default(), groups: &[], namespace };
        Self { is_creator_unknown: creator.is_none(), ..Self::new(requester, pod) }
    }

    /// Of a list with an item for each toleration, those that are being looked at.
    pub(super) fn in_focus<'l, T>(&self, items: &'l [T]) -> &'l [T] {
        self.focus.get().map_or(items, |index| items.get(index..=index).unwrap_or_default())
    }

    pub fn select(&mut self, label: Label) {
        self.selected.push(label);
        self.cache.forget_selector();
    }

    pub fn selector(&self) -> impl Iterator<Item = (&str, &str)> {
        self.pod.spec.node_selector.iter().chain(self.selected.iter().map(|label| (&*label.key, &*label.value)))
    }

    pub fn selected(&self, key: &str) -> Option<&str> {
        self.selector().find(|(candidate, _)| *candidate == key).map(|(_, value)| value)
    }
}
