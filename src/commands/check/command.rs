//! `runner-gate check`: the server's engine on files, with no cluster.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::ensure;
use serde_json::json;

use super::inputs::Summary;
use super::inputs::check;
use super::request::Defaults;
use crate::cluster::{DEFAULT_NAME, today};
use crate::commands::shared::judge::Judgement;
use crate::commands::shared::judge::Verdict;
use crate::commands::shared::options;
use crate::commands::shared::output::{BAD, Exit, GOOD, NOTABLE, Output, painted};
use crate::engine::native::limits;
use crate::engine::policy;
use crate::engine::rules::Rules;
use crate::engine::text::{OneLine, count};
use crate::files;

#[derive(clap::Args)]
pub struct Args {
    /// The policy, or the values, ConfigMap or release that holds it [default: the policy that ships with runner-gate]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// The namespace of objects that name none
    #[arg(long, short, default_value = "default", value_parser = options::name)]
    namespace: String,
    /// Who creates the pods, or the account of a manager whose files do not say [default: whoever a pod looks like it comes from]
    #[arg(long = "as", value_name = "USER")]
    user: Option<String>,
    /// A group of that user; may be repeated
    #[arg(long = "as-group", value_name = "GROUP", requires = "user")]
    groups: Vec<String>,
    /// In folders, skip what matches this name or path; may be repeated
    #[arg(long = "exclude", value_name = "GLOB")]
    excluded: Vec<String>,
    /// Print findings only
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    output: Output,
    /// Files, folders, or - for stdin. With none, only the policy is validated
    #[arg(value_name = "FILE")]
    inputs: Vec<PathBuf>,
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let (policy, source) = match &args.policy {
        Some(path) => (files::load_policy(path, DEFAULT_NAME)?, path.display().to_string()),
        None => (policy::parse(policy::DEFAULT.as_bytes(), "", DEFAULT_NAME)?, "the default policy".to_owned()),
    };
    let rules = Arc::new(Rules::new(policy));
    let mut warnings = limits::warnings(&rules);
    warnings.extend(rules.policy.expiries(today()).chain(rules.policy.shadows()));
    // Where there are files, a runner among them is judged by its own helper.
    warnings.extend(rules.policy.needs_other_helpers().filter(|_| args.inputs.is_empty()));
    warnings.iter().try_for_each(|warning| writeln!(io::stderr(), "warning: {source}: {warning}"))?;
    if args.inputs.is_empty() {
        ensure!(
            args.policy.is_some(),
            "nothing to check; give --policy FILE to validate a policy, or files of pods and workloads"
        );
        let pools: Vec<&String> = rules.policy.pools.iter().map(|pool| &pool.name).collect();
        let result = json!({"policy": source, "valid": true, "pools": pools, "warnings": warnings});
        args.output.print(&result, |out, _| {
            writeln!(out, "{source} is {}, with {}", painted(GOOD, "valid"), rules.policy.summary())
        })?;
        return Ok(Exit::Fine);
    }

    let defaults = Defaults { namespace: args.namespace.clone(), user: args.user.clone(), groups: args.groups.clone() };
    let (mut out, mut separator) = (anstream::stdout().lock(), "\n");
    let mut printed =
        if args.output.is_json() { write!(out, "{{\"policy\": {}, \"results\": [", json!(source)) } else { Ok(()) };
    // Each is printed as it is made, since keeping them would take more memory than the input.
    let summary = check(rules, &args.inputs, &args.excluded, &defaults, |each| {
        if printed.is_ok() && (each.offends || !args.quiet) {
            printed = match args.output.is_json() {
                true => write!(out, "{}", std::mem::replace(&mut separator, ",\n"))
                    .and_then(|()| write!(out, "{}", serde_json::to_string_pretty(&each)?)),
                false => out.write_all(as_text(&each).as_bytes()),
            };
        }
    });
    printed?;
    let Summary { judged, offenders, ignored, skipped, errors } = &summary;
    if args.output.is_json() {
        writeln!(out, "\n], \"ignored\": {ignored}, \"skipped\": {skipped}, \"errors\": {}}}", json!(errors))?;
    } else if !args.quiet {
        let files = format!(" Skipped {} (values, templates, patches and encrypted files).", count(*skipped, "file"));
        let (checked, skipped) = (count(*judged, "object"), if *skipped > 0 { &files } else { "" });
        writeln!(
            out,
            "Checked {checked} against {source}: {offenders} would be rejected in enforce mode, not injected, or could \
             not be judged. Ignored {ignored} of other kinds.{skipped}"
        )?;
    }
    summary.errors.iter().try_for_each(|error| writeln!(io::stderr(), "error: {error}"))?;
    Ok(if summary.errors.is_empty() { Exit::findings_if(summary.offenders > 0) } else { Exit::CouldNotRun })
}

fn as_text(each: &Judgement) -> String {
    let style = match each.verdict {
        Verdict::Rejected => BAD,
        _ if each.offends => NOTABLE,
        _ => GOOD,
    };
    let (kind, namespace, name) = (OneLine(&each.kind), OneLine(&each.namespace), OneLine(&each.name));
    let mut lines =
        vec![format!("{}  {kind} {namespace}/{name}  ({})", painted(style, each.verdict.as_ref()), each.source)];
    for (heading, notes) in
        [("reason", &each.reasons), ("warning", &each.warnings), ("unknown offline", &each.unknowns)]
    {
        lines.extend(notes.iter().map(|note| format!("  {heading}: {note}")));
    }
    for line in each.diff.lines() {
        let style =
            [('+', GOOD), ('-', BAD)].into_iter().find(|(sign, _)| line.starts_with(*sign)).map(|(_, style)| style);
        lines.push(format!("    {}", painted(style.unwrap_or_default(), OneLine(line))));
    }
    lines.join("\n") + "\n\n"
}
