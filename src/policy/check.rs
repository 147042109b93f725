//! Turns the file into a valid policy, or names the first thing wrong with it.

use super::error::Problem;
use super::file::{self, At, Word};
use super::syntax::{LABEL_WORD, choice, is_label_word};
use super::{
    ARCH_LABEL, BETA_ARCH_LABEL, Exempt, Jobs, Label, Mode, Pattern, Placement, Policy, Pool, Project, Runner, Taint,
    is_account_name, is_namespace, overlap,
};
use crate::text::Inert;

pub fn policy(file: file::Policy) -> Result<Policy, Problem> {
    if file.version.value != 1 {
        return Err(file
            .version
            .problem(format!("version {} is not supported; this release reads version 1", file.version.value)));
    }
    let default_mode = optional(&file.mode, mode)?.unwrap_or(Mode::Enforce);
    let mut pools: Vec<Pool> = Vec::new();
    for (index, written) in non_empty(&file.pools, "pools")?.iter().enumerate() {
        let pool = pool(index, written, default_mode)?;
        if let Some(first) = pools.iter().find(|other| other.name == pool.name) {
            let line = file.pools.value[first.index].name.line;
            return Err(written.name.problem(format!("duplicate pool \"{}\"; the first is on line {line}", pool.name)));
        }
        pools.push(pool);
    }
    if let Some((index, cause)) = overlap::find(&pools) {
        return Err(file.pools.value[index].name.problem(cause));
    }
    Ok(Policy { pools, exempt: exempt(file.exempt.unwrap_or_default())?, backstop: file.backstop.unwrap_or(false) })
}

fn pool(index: usize, file: &file::Pool, default_mode: Mode) -> Result<Pool, Problem> {
    let no_nodes = file::Nodes::default();
    let nodes = file.nodes.as_ref().unwrap_or(&no_nodes);
    let label = optional(&nodes.label, Label::parse)?;
    let placement = optional(&nodes.placement, |text| {
        let options = [("allow", Placement::Allow), ("prefer", Placement::Prefer), ("require", Placement::Require)];
        match choice("placement", text, &options)? {
            Placement::Require if label.is_none() => {
                Err("placement \"require\" needs nodes.label to select the nodes by".into())
            }
            placement => Ok(placement),
        }
    })?
    .unwrap_or(Placement::Prefer);
    let sought = label.as_ref().filter(|_| placement != Placement::Allow);
    Ok(Pool {
        index,
        name: file.name.parse(|name| named("pool name", name, is_label_word, LABEL_WORD))?,
        mode: optional(&file.mode, mode)?.unwrap_or(default_mode),
        runners: non_empty(&file.runners, "runners")?.iter().map(runner).collect::<Result<_, _>>()?,
        taints: each(&nodes.taints, dedicating_taint)?,
        jobs: file.jobs.as_ref().map(|file| jobs(file, sought)).transpose()?.unwrap_or_default(),
        label,
        placement,
    })
}

fn runner(file: &file::Runner) -> Result<Runner, Problem> {
    let job_namespaces = file
        .job_namespaces
        .as_ref()
        .map(|list| non_empty(list, "jobNamespaces")?.iter().map(|word| word.parse(namespace_pattern)).collect());
    let pod_labels = file.pod_labels.iter().flatten().map(|(key, value)| {
        value.parse(|value| {
            let exact = (value != "*").then_some(value);
            let label =
                Label::new(key, exact.unwrap_or_default()).map_err(|why| format!("bad podLabels entry: {why}"))?;
            Ok((label.key, exact.map(str::to_owned)))
        })
    });
    Ok(Runner {
        namespace: file.namespace.parse(namespace_pattern)?,
        service_account: file.service_account.parse(|text| name_pattern("service account", text, is_account_name))?,
        job_namespaces: job_namespaces.transpose()?,
        pod_labels: pod_labels.collect::<Result<_, _>>()?,
    })
}

fn jobs(file: &file::Jobs, sought: Option<&Label>) -> Result<Jobs, Problem> {
    let node_selector = file.node_selector.iter().flatten().map(|(key, value)| {
        value.parse(|value| {
            let entry = Label::new(key, value).map_err(|why| format!("bad nodeSelector entry: {why}"))?;
            if [ARCH_LABEL, BETA_ARCH_LABEL].contains(&entry.key.as_str()) {
                return Err(format!(
                    "use jobs.arch instead of a selector on {}: it follows the helper image",
                    entry.key
                ));
            }
            match sought {
                Some(label) if label.key == entry.key && label.value != entry.value => {
                    Err(format!("the selector {entry} contradicts nodes.label {label}"))
                }
                _ => Ok(entry),
            }
        })
    });
    let mut projects: Vec<Project> = Vec::new();
    for written in file.projects.iter().flatten() {
        let project = project(written)?;
        if projects.iter().any(|other| other.id == project.id) {
            return Err(written.id.problem(format!("duplicate project {}", project.id)));
        }
        projects.push(project);
    }
    Ok(Jobs {
        arch: optional(&file.arch, arch)?,
        service_account: optional(&file.service_account, account)?,
        node_selector: node_selector.collect::<Result<_, _>>()?,
        tolerations: each(&file.tolerations, Taint::parse)?,
        projects,
    })
}

fn project(file: &file::Project) -> Result<Project, Problem> {
    let id = file.id.parse(|text| {
        text.parse::<u64>()
            .map_err(|_| format!("bad project id \"{}\": use the number from the project's page", Inert(text)))
    })?;
    let service_account = file.service_account.parse(|name| match name {
        "default" => Err("the account \"default\" cannot be reserved for a project".into()),
        _ => account(name),
    })?;
    Ok(Project { id: id.to_string(), service_account })
}

fn exempt(file: file::Exempt) -> Result<Exempt, Problem> {
    let subject = |text: &str| {
        if text.is_empty() || text.contains(char::is_control) {
            return Err(format!("bad user or group \"{}\": it is empty or holds a control character", Inert(text)));
        }
        Ok(Pattern::new(text))
    };
    Ok(Exempt {
        namespaces: each(&file.namespaces, namespace_pattern)?,
        users: each(&file.users, subject)?,
        groups: each(&file.groups, subject)?,
        daemon_set_namespaces: match file.daemon_set_namespaces {
            None => vec![Pattern::new("*")],
            ref listed => each(listed, namespace_pattern)?,
        },
    })
}

fn mode(text: &str) -> Result<Mode, String> {
    choice("mode", text, &[Mode::Audit, Mode::Warn, Mode::Enforce].map(|mode| (mode.as_str(), mode)))
}

fn arch(text: &str) -> Result<&'static str, String> {
    let known = super::ARCHITECTURES.map(|arch| (arch, arch));
    let uname = [("x86_64", "amd64"), ("aarch64", "arm64")];
    choice("architecture", text, &uname).or_else(|_| choice("architecture", text, &known))
}

fn dedicating_taint(text: &str) -> Result<Taint, String> {
    let taint = Taint::parse(text)?;
    // Every pod is given tolerations for some of these, so reserving one would reject them all.
    if taint.key.starts_with("node.kubernetes.io/") {
        return Err(format!("bad taint \"{taint}\": Kubernetes manages node.kubernetes.io taints itself"));
    }
    Ok(taint)
}

const DNS_NAME: &str = "a Kubernetes name: lower-case letters, digits and '-'";

fn account(name: &str) -> Result<String, String> {
    named("service account", name, is_account_name, DNS_NAME)
}

fn namespace_pattern(text: &str) -> Result<Pattern, String> {
    name_pattern("namespace", text, is_namespace)
}

fn name_pattern(what: &str, text: &str, is_valid: fn(&str) -> bool) -> Result<Pattern, String> {
    named(what, text, |text| is_valid(&text.replace('*', "x")), DNS_NAME).map(|text| Pattern::new(&text))
}

fn named(what: &str, text: &str, is_valid: impl Fn(&str) -> bool, rule: &str) -> Result<String, String> {
    if is_valid(text) { Ok(text.to_owned()) } else { Err(format!("bad {what} \"{}\": it must be {rule}", Inert(text))) }
}

fn non_empty<'a, T>(list: &'a At<Vec<T>>, key: &str) -> Result<&'a [T], Problem> {
    if list.value.is_empty() { Err(list.problem(format!("{key} needs at least one entry"))) } else { Ok(&list.value) }
}

fn optional<T>(word: &Option<Word>, parser: impl FnOnce(&str) -> Result<T, String>) -> Result<Option<T>, Problem> {
    word.as_ref().map(|word| word.parse(parser)).transpose()
}

fn each<T>(words: &Option<Vec<Word>>, parser: impl Fn(&str) -> Result<T, String>) -> Result<Vec<T>, Problem> {
    words.iter().flatten().map(|word| word.parse(&parser)).collect()
}
