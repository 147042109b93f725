//! What GitLab Runner's pods look like.

use super::view::{Container, Pod};
use crate::engine::policy::ARCHITECTURES;

pub const NAME_PREFIX: &str = "runner-";
pub const BEFORE_PROJECT: &str = "-project-";
/// The runner cuts names at 54 characters, which with the longest id leaves this much of "-concurrent-".
pub const AFTER_PROJECT: &str = "-concurren";
/// Every job pod has this label from runner 17.9 on.
pub const JOB_LABEL: &str = "job.runner.gitlab.com/pod";
/// On every job pod. It repeats the name unless the job's author overwrites it.
pub const NAME_LABEL: &str = "pod";
/// The name of the `[[runners]]` entry that took the job, from runner 17.9.
pub const ENTRY_LABEL: &str = "manager.runner.gitlab.com/name";
/// The project's id, from runner 17.9.
pub const PROJECT_LABEL: &str = "project.runner.gitlab.com/id";
pub const PAUSE_LABEL: &str = "runner.gitlab.com/pause-pod";
/// Where jobs run with `namespace_per_job`.
pub const PER_JOB_NAMESPACES: &str = "ci-job-*";
/// The containers that have the helper image.
pub const HELPER: &str = "helper";
pub const BOOTSTRAP: &str = "init-steps-bootstrap";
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

/// With `namespace_per_job`, the pattern of all such namespaces. Any other is itself.
pub fn namespace_pattern(namespace: &str) -> &str {
    let is_per_job = namespace.strip_prefix("ci-job-").is_some_and(|id| id.parse::<u64>().is_ok());
    if is_per_job { PER_JOB_NAMESPACES } else { namespace }
}

/// The architecture that the helper image's tag names, as Kubernetes spells it.
pub fn helper_arch(pod: Pod<'_>) -> Option<&'static str> {
    arch_of_image(helper_image(pod)?)
}

pub fn helper_os(pod: Pod<'_>) -> &'static str {
    helper_image(pod).map_or("linux", os_of_image)
}

pub fn arch_of_image(image: &str) -> Option<&'static str> {
    tag_parts(image).find_map(|part| arch_words().find(|(word, _)| *word == part)).map(|(_, arch)| arch)
}

/// Each word of a tag that names an architecture, with Kubernetes' name for it.
pub fn arch_words() -> impl Iterator<Item = (&'static str, &'static str)> {
    [("x86_64", "amd64"), ("aarch64", "arm64")].into_iter().chain(ARCHITECTURES.map(|arch| (arch, arch)))
}

pub fn os_of_image(image: &str) -> &'static str {
    let is_windows = tag_parts(image)
        .any(|part| ["servercore", "nanoserver", "windows"].iter().any(|start| part.starts_with(start)));
    if is_windows { "windows" } else { "linux" }
}

/// The architectures of the nodes that can run a helper that is built for `arch`.
pub fn hosts_of<'a>(arch: &'a &'static str) -> &'a [&'static str] {
    if *arch == "arm" { &["arm", "arm64"] } else { std::slice::from_ref(arch) }
}

/// Registries are often mirrored, so only the tag is telling.
fn tag_parts(image: &str) -> impl Iterator<Item = &str> {
    let name = image.split('@').next().and_then(|reference| reference.rsplit('/').next());
    name.and_then(|name| name.split_once(':')).into_iter().flat_map(|(_, tag)| tag.split('-'))
}

fn helper_image(pod: Pod<'_>) -> Option<&str> {
    // With the bootstrap container there is no helper, and a job's service may take that name.
    image_of(&pod.spec.init_containers, BOOTSTRAP).or(image_of(&pod.spec.containers, HELPER))
}

fn image_of<'r>(containers: &'r [Container<'r>], name: &str) -> Option<&'r str> {
    containers.iter().find(|container| container.name == name).map(|container| &*container.image)
}
