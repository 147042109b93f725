//! `runner-gate check`: the server's engine on files, with no cluster.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::ensure;
use serde_json::json;

use super::options;
use super::output::{BAD, Exit, GOOD, NOTABLE, Output, painted};
use crate::cluster::DEFAULT_NAME;
use crate::control::reload;
use crate::operator::check::{Defaults, Report, Verdict, check};
use crate::policy;
use crate::text::{OneLine, count};

#[derive(clap::Args)]
pub struct Args {
    /// The policy file [default: the policy that ships with runner-gate]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// The namespace of objects that name none
    #[arg(long, short, default_value = "default", value_parser = options::name)]
    namespace: String,
    /// Who creates the pods [default: whoever a pod looks like it comes from]
    #[arg(long = "as", value_name = "USER")]
    user: Option<String>,
    /// A group of that user; may be repeated
    #[arg(long = "as-group", value_name = "GROUP", requires = "user")]
    groups: Vec<String>,
    #[command(flatten)]
    output: Output,
    /// Files, folders, or - for stdin. With none, only the policy is validated
    #[arg(value_name = "FILE")]
    inputs: Vec<PathBuf>,
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let (policy, source) = match &args.policy {
        Some(path) => (reload::load_policy(path, DEFAULT_NAME)?, path.display().to_string()),
        None => (policy::parse(policy::DEFAULT.as_bytes(), "", DEFAULT_NAME)?, "the default policy".to_owned()),
    };
    if args.inputs.is_empty() {
        ensure!(
            args.policy.is_some(),
            "nothing to check; give --policy FILE to validate a policy, or files of pods and workloads"
        );
        let result = json!({"policy": source, "valid": true, "pools": policy.pools.iter().map(|pool| &pool.name).collect::<Vec<_>>()});
        args.output.print(&result, |out, _| {
            writeln!(out, "{source} is {}, with {}", painted(GOOD, "valid"), policy.summary())
        })?;
        return Ok(Exit::Fine);
    }

    let defaults = Defaults { namespace: args.namespace.clone(), user: args.user.clone(), groups: args.groups.clone() };
    let report = check(policy, source, &args.inputs, &defaults)?;
    args.output.print(&report, as_text)?;
    for error in &report.errors {
        writeln!(io::stderr(), "error: {error}")?;
    }
    Ok(if report.errors.is_empty() {
        Exit::findings_if(report.results.iter().any(|each| each.offends))
    } else {
        Exit::CouldNotRun
    })
}

fn as_text(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    for each in &report.results {
        let style = match each.verdict {
            Verdict::Rejected => BAD,
            _ if each.offends => NOTABLE,
            _ => GOOD,
        };
        let verdict = painted(style, each.verdict.as_ref());
        writeln!(
            out,
            "{verdict}  {} {}/{}  ({})",
            OneLine(&each.kind),
            OneLine(&each.namespace),
            OneLine(&each.name),
            each.source
        )?;
        for (heading, lines) in
            [("reason", &each.reasons), ("warning", &each.warnings), ("unknown offline", &each.unknowns)]
        {
            lines.iter().try_for_each(|line| writeln!(out, "  {heading}: {line}"))?;
        }
        for line in each.diff.lines() {
            let style =
                [('+', GOOD), ('-', BAD)].into_iter().find(|(sign, _)| line.starts_with(*sign)).map(|(_, style)| style);
            writeln!(out, "    {}", painted(style.unwrap_or_default(), OneLine(line)))?;
        }
        writeln!(out)?;
    }
    let offenders = report.results.iter().filter(|each| each.offends).count();
    let (checked, ignored) = (count(report.results.len(), "object"), report.ignored);
    writeln!(
        out,
        "Checked {checked} against {}: {offenders} would be rejected in enforce mode. Ignored {ignored} of other kinds.",
        report.policy
    )
}
