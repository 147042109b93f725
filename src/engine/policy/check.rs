//! Turns the file into a valid policy, or names the first thing wrong with it.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, anyhow, bail, ensure};
use strum::VariantArray;

use super::error::{LABEL_WORD, Problem, bad, contradiction};
use super::file::{self, At, Word};
use super::model::{
    ARCH_LABELS, ARCHITECTURES, Backstop, Confine, Exception, Exempt, Jobs, Mode, Placement, Policy, Pool, Project,
    Runner,
};
use super::syntax::{Label, Pattern, Taint, choice, is_label_word};
use super::values::{
    account, account_pattern, each, entries, label_pattern, namespace_pattern, non_empty, optional, user_pattern, valid,
};
use super::{extras, overlap, shadowing};

/// Reads a policy file. `source` names it in errors; `own_namespace` is where runner-gate runs.
pub fn parse(bytes: &[u8], source: &str, own_namespace: &str) -> Result<Policy> {
    check(bytes, own_namespace).map_err(|problem| problem.in_file(source))
}

pub fn check(bytes: &[u8], own_namespace: &str) -> Result<Policy, Problem> {
    Ok(policy(file::read(bytes)?)?.excluding(["kube-system", own_namespace].map(str::to_owned)))
}

fn policy(file: file::Policy) -> Result<Policy, Problem> {
    if file.version.value != 1 {
        let cause = anyhow!("version {} is not supported; this release reads version 1", file.version.value);
        return Err(file.version.problem(cause));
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
        backstop: match file.backstop {
            None => Backstop::Jobs,
            Some(true) => Backstop::All,
            Some(false) => Backstop::Off,
        },
        injects_natively: file.inject_natively.unwrap_or(false),
    })
}

fn pool(index: usize, file: &file::Pool, default_mode: Mode, identifying: &HashSet<&str>) -> Result<Pool, Problem> {
    let no_nodes = file::Nodes::default();
    let nodes = file.nodes.as_ref().unwrap_or(&no_nodes);
    let label = optional(&nodes.label, Label::parse)?;
    let placement = optional(&nodes.placement, |text| match choice("placement", text, Placement::VARIANTS)? {
        Placement::Require if label.is_none() => {
            bail!("placement \"require\" needs nodes.label to select the nodes by")
        }
        placement => Ok(placement),
    })?;
    let confine = optional(&nodes.confine, |text| {
        let confine = choice("confine value", text, Confine::VARIANTS)?;
        ensure!(confine == Confine::None || label.is_some(), "nodes.confine needs nodes.label to select the nodes by");
        Ok(confine)
    })?;
    let placement = placement.unwrap_or(Placement::Prefer);
    let sought = label.as_ref().filter(|_| matches!(placement, Placement::Prefer | Placement::Require));
    let mode = optional(&file.mode, mode)?.unwrap_or(default_mode);
    Ok(Pool {
        index,
        name: file
            .name
            .parse(|name| valid("pool name", name, is_label_word(name), &format!("it must be {LABEL_WORD}")))?,
        mode,
        account_mode: mode,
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
        _ => {
            return Err(
                written.problem(anyhow!("a runner needs namespace and serviceAccount, or else user and jobNamespaces"))
            );
        }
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
        let entry = Label::new(key, value).with_context(|| bad("nodeSelector entry", key))?;
        let key = entry.key.as_str();
        ensure!(
            !ARCH_LABELS.contains(&key),
            "use jobs.arch instead of a selector on {key}: it follows the helper image"
        );
        match sought {
            Some(label) if label.key == key && label.value != entry.value => Err(contradiction(&entry, label)),
            _ => Ok(entry),
        }
    })?;
    let written = file.projects.iter().flatten();
    let projects = written.clone().map(project).collect::<Result<Vec<_>, _>>()?;
    distinct(projects.iter().zip(written).map(|(project, file)| (format!("project {}", project.id), &file.id)))?;
    Ok(Jobs {
        arch: optional(&file.arch, arch)?,
        service_account: optional(&file.service_account, account)?,
        tolerations: each(&file.tolerations, Taint::parse_toleration)?,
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
    let id: u64 = file.id.parse(|id| {
        id.parse().map_err(|_| anyhow!("{}: use the number from the project's page", bad("project id", id)))
    })?;
    let service_account = file.service_account.parse(|name| {
        ensure!(name != "default", "the account \"default\" cannot be reserved for a project");
        account(name)
    })?;
    Ok(Project { id: id.to_string(), service_account })
}

fn exception(written: &At<file::Exception>, pools: &[Pool]) -> Result<Exception, Problem> {
    let file = &written.value;
    if file.namespace.is_none() && file.requester.is_none() {
        let cause = "an exception needs a namespace or a requester, since anyone can write labels and name an account";
        return Err(written.problem(anyhow!(cause)));
    }
    let index = |name: &str| {
        let unknown = || anyhow!("{}: write the name of one of the policy's pools", bad("pool", name));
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
            .parse(|text| valid("reason", text, !text.is_empty(), "write why the pod needs the nodes"))?,
        expires: optional(&file.expires, |text| {
            text.parse().map_err(|_| anyhow!("{}: write a day such as 2027-03-31", bad("date", text)))
        })?,
        has_expired: false,
    })
}

fn exempt(file: file::Exempt) -> Result<Exempt, Problem> {
    Ok(Exempt {
        excluded: None,
        namespaces: each(&file.namespaces, namespace_pattern)?,
        users: each(&file.users, user_pattern)?,
        groups: each(&file.groups, user_pattern)?,
        daemon_set_namespaces: match file.daemon_set_namespaces {
            None => vec![Pattern::new("*")],
            ref listed => each(listed, namespace_pattern)?,
        },
    })
}

fn mode(text: &str) -> Result<Mode> {
    choice("mode", text, Mode::VARIANTS)
}

fn arch(text: &str) -> Result<&'static str> {
    let uname = [("x86_64", "amd64"), ("aarch64", "arm64")];
    let by_uname = uname.into_iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    choice("architecture", by_uname.map_or(text, |(_, arch)| arch), &ARCHITECTURES)
}

fn dedicating_taint(text: &str) -> Result<Taint> {
    let taint = Taint::parse(text)?;
    // Every pod is given tolerations for some of these, so reserving one would reject them all.
    let is_built_in = taint.key.starts_with("node.kubernetes.io/");
    valid("taint", text, !is_built_in, "Kubernetes manages node.kubernetes.io taints itself").map(|_| taint)
}

fn distinct<'f>(named: impl Iterator<Item = (String, &'f Word)>) -> Result<(), Problem> {
    let mut lines = HashMap::new();
    for (name, word) in named {
        if let Some(first) = lines.insert(name.clone(), word.line) {
            return Err(word.problem(anyhow!("duplicate {name}; the first is on line {first}")));
        }
    }
    Ok(())
}
