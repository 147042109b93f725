//! `runner-gate check`: the server's engine on files, with no cluster.

mod judge;
mod request;

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use serde::Serialize;
use serde_json::json;
use walkdir::WalkDir;

use super::output::{BAD, GOOD, NOTABLE, Output, count, painted, pools_of};
use super::{Exit, options};
use crate::cluster::DEFAULT_NAME;
use crate::decide::{Gate, KnownAccounts};
use crate::policy::{self, Policy};
use crate::text::Inert;
use crate::{documents, files};
use judge::{Judgement, Verdict};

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

#[derive(Default, Serialize)]
struct Report {
    policy: String,
    results: Vec<Judgement>,
    /// Objects of kinds that make no pods.
    ignored: usize,
    errors: Vec<String>,
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let (policy, source) = match &args.policy {
        Some(path) => (files::load_policy(path, DEFAULT_NAME)?, path.display().to_string()),
        None => (Policy::parse(policy::DEFAULT.as_bytes(), "", DEFAULT_NAME)?, "the default policy".to_owned()),
    };
    if args.inputs.is_empty() {
        ensure!(
            args.policy.is_some(),
            "nothing to check; give --policy FILE to validate a policy, or files of pods and workloads"
        );
        let result = json!({"policy": source, "valid": true, "pools": policy.pools.iter().map(|pool| &pool.name).collect::<Vec<_>>()});
        args.output.print(&result, |out, _| {
            writeln!(out, "{source} is {}, with {}", painted(GOOD, "valid"), pools_of(&policy))
        })?;
        return Ok(Exit::Fine);
    }

    let gate = Gate::new(Arc::new(policy), Arc::default(), KnownAccounts::Assumed);
    let mut report = Report { policy: source, ..Report::default() };
    for file in args.inputs.iter().flat_map(|input| files_in(input)) {
        if let Err(error) = file.and_then(|path| report.check_file(&gate, args, &path)) {
            report.errors.push(format!("{error:#}"));
        }
    }
    // A command that fails upstream of a pipe leaves it empty, and that must not look like a pass.
    ensure!(report.results.len() + report.ignored + report.errors.len() > 0, "the input holds no Kubernetes objects");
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

fn files_in(input: &Path) -> Vec<anyhow::Result<PathBuf>> {
    if !input.is_dir() {
        return vec![Ok(input.to_owned())];
    }
    let is_visible =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let is_manifest = |path: &Path| {
        path.extension()
            .is_some_and(|found| ["yaml", "yml", "json"].iter().any(|known| found.eq_ignore_ascii_case(known)))
    };
    let entries = WalkDir::new(input).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_visible);
    let paths = entries.map(|entry| Ok(entry?.into_path()));
    paths
        .filter(|path: &anyhow::Result<PathBuf>| path.as_ref().map_or(true, |path| path.is_file() && is_manifest(path)))
        .collect()
}

impl Report {
    fn check_file(&mut self, gate: &Gate, args: &Args, path: &Path) -> anyhow::Result<()> {
        let (source, bytes) = if path == Path::new("-") {
            let mut bytes = Vec::new();
            io::stdin().take(documents::MAX_BYTES as u64 + 1).read_to_end(&mut bytes).context("cannot read stdin")?;
            ("stdin".to_owned(), bytes)
        } else {
            (Inert(&path.display().to_string()).to_string(), files::read(path, documents::MAX_BYTES)?)
        };
        for (index, object) in documents::objects(&bytes).context(source.clone())?.into_iter().enumerate() {
            match request::of(&gate.policy, args, object)
                .and_then(|asked| asked.map(|asked| judge::judge(gate, &source, asked)).transpose())
            {
                Ok(Some(judgement)) => self.results.push(judgement),
                Ok(None) => self.ignored += 1,
                Err(error) => self.errors.push(format!("{source}: object {}: {error:#}", index + 1)),
            }
        }
        Ok(())
    }
}

fn as_text(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    for each in &report.results {
        let style = match each.verdict {
            Verdict::Rejected => BAD,
            _ if each.offends => NOTABLE,
            _ => GOOD,
        };
        let verdict = painted(style, each.verdict.as_str());
        writeln!(
            out,
            "{verdict}  {} {}/{}  ({})",
            Inert(&each.kind),
            Inert(&each.namespace),
            Inert(&each.name),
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
            writeln!(out, "    {}", painted(style.unwrap_or_default(), Inert(line)))?;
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
