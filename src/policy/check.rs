//! Turns the file into a valid policy, or names the first thing wrong with it.

use std::collections::{HashMap, HashSet};

use super::error::{Invalid, PolicyError, Problem, ValueError};
use super::file::{self, At, Word};
use super::model::{
    ARCH_LABELS, ARCHITECTURES, Confine, Exception, Exempt, Jobs, Mode, Placement, Policy, Pool, Project, Runner,
};
use super::syntax::{Label, Pattern, Taint, choice, is_label_word};
use super::values::{
    account, account_pattern, each, entries, label_pattern, namespace_pattern, non_empty, optional, user_pattern, valid,
};
use super::{extras, overlap, shadowing};

/// Reads a policy file. `source` names it in errors; `own_namespace` is where runner-gate runs.
pub fn parse(bytes: &[u8], source: &str, own_namespace: &str) -> Result<Policy, PolicyError> {
    let mut policy = file::read(bytes)
        .and_then(policy)
        .map_err(|problem| PolicyError { file: source.into(), problem: problem.into() })?;
    policy.exempt.namespaces.extend(["kube-system", own_namespace].map(Pattern::new));
    Ok(policy)
}

fn policy(file: file::Policy) -> Result<Policy, Problem> {
    if file.version.value != 1 {
        return Err(file.version.problem(Invalid::Version(file.version.value)));
    }
    let default_mode = optional(&file.mode, mode)?.unwrap_or(Mode::Enforce);
    let written = non_empty(&file.pools, "pools")?;
    let identifying = extras::identifying_labels(&file);
    let pools = written.iter().enumerate().map(|(index, each)| pool(index, each, default_mode, &identifying));
    let pools = pools.collect::<Result<Vec<_>, _>>()?;
    distinct(pools.iter().zip(written).map(|(pool, file)| (format!("pool \"{}\"", pool.name), &file.name)))?;
    if let Some((index, cause)) = overlap::find(&pools).or_else(|| shadowing::against_confinement(&pools)) {
        return Err(written[index].name.problem(cause));
    }
    let exceptions = file.exceptions.iter().flatten().map(|each| exception(each, &pools)).collect::<Result<_, _>>()?;
    Ok(Policy {
        pools,
        exceptions,
        exempt: exempt(file.exempt.unwrap_or_default())?,
        backstop: file.backstop.unwrap_or(false),
        injects_natively: file.inject_natively.unwrap_or(false),
    })
}

fn pool(index: usize, file: &file::Pool, default_mode: Mode, identifying: &HashSet<&str>) -> Result<Pool, Problem> {
    let no_nodes = file::Nodes::default();
    let nodes = file.nodes.as_ref().unwrap_or(&no_nodes);
    let label = optional(&nodes.label, Label::parse)?;
    let placement = optional(&nodes.placement, |text| {
        let options = [
            ("allow", Placement::Allow),
            ("prefer", Placement::Prefer),
            ("require", Placement::Require),
            ("manual", Placement::Manual),
        ];
        match choice("placement", text, &options)? {
            Placement::Require if label.is_none() => Err(Invalid::RequireWithoutLabel),
            placement => Ok(placement),
        }
    })?
    .unwrap_or(Placement::Prefer);
    let confine = optional(&nodes.confine, |text| {
        let options = [("none", Confine::None), ("privileged", Confine::Privileged), ("all", Confine::All)];
        match choice("confine value", text, &options)? {
            Confine::Privileged | Confine::All if label.is_none() => Err(Invalid::ConfineWithoutLabel),
            confine => Ok(confine),
        }
    })?;
    let sought = label.as_ref().filter(|_| matches!(placement, Placement::Prefer | Placement::Require));
    Ok(Pool {
        index,
        name: file.name.parse(|name| valid("pool name", name, is_label_word(name), ValueError::NotLabelWord))?,
        mode: optional(&file.mode, mode)?.unwrap_or(default_mode),
        runners: non_empty(&file.runners, "runners")?.iter().map(runner).collect::<Result<_, _>>()?,
        taints: each(&nodes.taints, dedicating_taint)?,
        jobs: file.jobs.as_ref().map(|file| jobs(file, sought, identifying)).transpose()?.unwrap_or_default(),
        label,
        placement,
        confine: confine.unwrap_or(Confine::None),
    })
}

fn runner(written: &At<file::Runner>) -> Result<Runner, Problem> {
    let file = &written.value;
    let name = match (&file.namespace, &file.service_account, &file.user) {
        (Some(_), Some(account), None) => account.parse(account_pattern)?,
        (None, None, Some(user)) if file.job_namespaces.is_some() => user.parse(user_pattern)?,
        _ => return Err(written.problem(Invalid::RunnerForm)),
    };
    let job_namespaces = file
        .job_namespaces
        .as_ref()
        .map(|list| non_empty(list, "jobNamespaces")?.iter().map(|word| word.parse(namespace_pattern)).collect());
    Ok(Runner {
        namespace: optional(&file.namespace, namespace_pattern)?,
        name,
        job_namespaces: job_namespaces.transpose()?,
        pod_labels: entries(&file.pod_labels, label_pattern)?,
    })
}

fn jobs(file: &file::Jobs, sought: Option<&Label>, identifying: &HashSet<&str>) -> Result<Jobs, Problem> {
    let node_selector = entries(&file.node_selector, |key, value| {
        let entry = Label::new(key, value).map_err(|flaw| Invalid::Bad("nodeSelector entry", key.into(), flaw))?;
        match sought {
            _ if ARCH_LABELS.contains(&entry.key.as_str()) => Err(Invalid::ArchSelector(entry.key)),
            Some(label) if label.key == entry.key && label.value != entry.value => {
                Err(Invalid::Contradiction { selector: entry.to_string(), label: label.to_string() })
            }
            _ => Ok(entry),
        }
    })?;
    let written = file.projects.iter().flatten();
    let projects = written.clone().map(project).collect::<Result<Vec<_>, _>>()?;
    distinct(projects.iter().zip(written).map(|(project, file)| (format!("project {}", project.id), &file.id)))?;
    Ok(Jobs {
        arch: optional(&file.arch, arch)?,
        service_account: optional(&file.service_account, account)?,
        tolerations: each(&file.tolerations, Taint::parse)?,
        allowed_accounts: file
            .allowed_accounts
            .is_some()
            .then(|| each(&file.allowed_accounts, account_pattern))
            .transpose()?,
        labels: entries(&file.labels, |key, value| extras::label(key, value, identifying))?,
        annotations: entries(&file.annotations, extras::annotation)?,
        node_selector,
        projects,
    })
}

fn project(file: &file::Project) -> Result<Project, Problem> {
    let id: u64 =
        file.id.parse(|id| id.parse().map_err(|_| Invalid::Bad("project id", id.into(), ValueError::NotProjectId)))?;
    let service_account = file
        .service_account
        .parse(|name| if name == "default" { Err(Invalid::DefaultReserved) } else { account(name) })?;
    Ok(Project { id: id.to_string(), service_account })
}

fn exception(written: &At<file::Exception>, pools: &[Pool]) -> Result<Exception, Problem> {
    let file = &written.value;
    if file.namespace.is_none() && file.requester.is_none() {
        return Err(written.problem(Invalid::OpenException));
    }
    let index = |name: &str| {
        let unknown = || Invalid::Bad("pool", name.into(), ValueError::Form("the name of one of the policy's pools"));
        pools.iter().position(|pool| pool.name == name).ok_or_else(unknown)
    };
    let indexes =
        file.pools.as_ref().map(|list| non_empty(list, "pools")?.iter().map(|name| name.parse(index)).collect());
    Ok(Exception {
        namespace: optional(&file.namespace, namespace_pattern)?,
        requester: optional(&file.requester, user_pattern)?,
        service_account: optional(&file.service_account, account_pattern)?,
        pod_labels: entries(&file.pod_labels, label_pattern)?,
        pools: indexes.transpose()?,
        reason: file
            .reason
            .parse(|text| valid("reason", text, !text.is_empty(), ValueError::Form("why the pod needs the nodes")))?,
        expires: optional(&file.expires, |text| {
            text.parse().map_err(|_| Invalid::Bad("date", text.into(), ValueError::Form("a day such as 2027-03-31")))
        })?,
        has_expired: false,
    })
}

fn exempt(file: file::Exempt) -> Result<Exempt, Problem> {
    Ok(Exempt {
        namespaces: each(&file.namespaces, namespace_pattern)?,
        users: each(&file.users, user_pattern)?,
        groups: each(&file.groups, user_pattern)?,
        daemon_set_namespaces: match file.daemon_set_namespaces {
            None => vec![Pattern::new("*")],
            ref listed => each(listed, namespace_pattern)?,
        },
    })
}

fn mode(text: &str) -> Result<Mode, Invalid> {
    choice("mode", text, &[Mode::Audit, Mode::Warn, Mode::Enforce].map(|mode| (mode.into(), mode)))
}

fn arch(text: &str) -> Result<&'static str, Invalid> {
    let uname = [("x86_64", "amd64"), ("aarch64", "arm64")];
    choice("architecture", text, &uname)
        .or_else(|_| choice("architecture", text, &ARCHITECTURES.map(|arch| (arch, arch))))
}

fn dedicating_taint(text: &str) -> Result<Taint, Invalid> {
    let taint = Taint::parse(text)?;
    // Every pod is given tolerations for some of these, so reserving one would reject them all.
    valid("taint", text, !taint.key.starts_with("node.kubernetes.io/"), ValueError::BuiltInTaint).map(|_| taint)
}

fn distinct<'f>(named: impl Iterator<Item = (String, &'f Word)>) -> Result<(), Problem> {
    let mut lines = HashMap::new();
    for (name, word) in named {
        if let Some(first) = lines.insert(name.clone(), word.line) {
            return Err(word.problem(Invalid::Duplicate(name, first)));
        }
    }
    Ok(())
}
