//! The architecture that a job gets.

use super::constraints::excludes;
use crate::policy::{ARCH_LABEL, ARCH_LABELS, Label};
use crate::rules::{Edit, Subject, mentions};

pub fn edit(subject: &Subject<'_>, arch: &str) -> Option<Edit> {
    let has_its_own = ARCH_LABELS.into_iter().any(|key| mentions(key).holds(subject));
    (!has_its_own).then(|| Edit::Select(Label::of(ARCH_LABEL, arch)))
}

pub fn warning(subject: &Subject<'_>, wanted: &str, helper: Option<&str>) -> Option<String> {
    let is_excluded = |arch: &str| ARCH_LABELS.into_iter().any(|key| excludes(subject, &Label::of(key, arch)));
    if let Some(arch) = helper.filter(|arch| is_excluded(arch)) {
        return Some(format!(
            "the pod's placement rules out {arch}, which its helper image is built for; expect \"exec format error\""
        ));
    }
    let cause = helper.map_or("it selects another".to_owned(), |arch| format!("its helper image is built for {arch}"));
    is_excluded(wanted).then(|| format!("the pod does not get the policy's architecture {wanted}: {cause}"))
}
