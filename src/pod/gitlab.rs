//! What GitLab Runner's pods look like.

use super::view::{Container, Pod};
use crate::policy::ARCHITECTURES;

pub const NAME_PREFIX: &str = "runner-";
pub const BEFORE_PROJECT: &str = "-project-";
/// The runner cuts names at 54 characters, which with the longest id leaves this much of "-concurrent-".
pub const AFTER_PROJECT: &str = "-concurren";
/// On every job pod from runner 17.9.
pub const JOB_LABEL: &str = "job.runner.gitlab.com/pod";
/// On every job pod. It repeats the name unless the job's author overwrites it.
pub const NAME_LABEL: &str = "pod";
pub const PAUSE_LABEL: &str = "runner.gitlab.com/pause-pod";
pub const URL_ANNOTATION: &str = "job.runner.gitlab.com/url";

/// The project's id. It comes from the name, the one marker that a job's author cannot set.
pub fn project(pod: Pod<'_>) -> Option<&str> {
    project_in(pod.name())
}

pub fn project_in(name: &str) -> Option<&str> {
    if !name.starts_with(NAME_PREFIX) {
        return None;
    }
    // The runner's token comes first and may itself spell "project", so every dash is tried.
    name.match_indices('-').find_map(|(start, _)| {
        let rest = name[start..].strip_prefix(BEFORE_PROJECT)?;
        let (id, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
        (!id.is_empty() && after.starts_with(AFTER_PROJECT)).then_some(id)
    })
}

/// The architecture that the helper image's tag names, as Kubernetes spells it.
pub fn helper_arch(pod: Pod<'_>) -> Option<&'static str> {
    // With the bootstrap container there is no helper, and a job's service may take that name.
    let image =
        image_of(&pod.spec.init_containers, "init-steps-bootstrap").or(image_of(&pod.spec.containers, "helper"))?;
    let reference = image.split('@').next()?;
    let (_, tag) = reference.rsplit('/').next()?.split_once(':')?;
    tag.split('-').find_map(|part| match part {
        "x86_64" => Some("amd64"),
        "aarch64" => Some("arm64"),
        _ => ARCHITECTURES.into_iter().find(|arch| *arch == part),
    })
}

fn image_of<'r>(containers: &'r [Container<'r>], name: &str) -> Option<&'r str> {
    containers.iter().find(|container| container.name == name).map(|container| &*container.image)
}
