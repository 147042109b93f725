//! `runner-gate init`: drafts a policy from what the runners and the nodes already say.

mod draft;
mod render;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use serde_json::{Value, json};

use super::options::{self, Connection};
use super::{Exit, output};
use crate::cluster::{DEFAULT_NAME, Installation, facts, managers};
use crate::decide::Nodes;
use crate::policy::{self, Policy};
use crate::runner_config::Manager;
use crate::{files, text};

#[derive(clap::Args)]
pub struct Args {
    /// Read a runner's config.toml or its chart's values instead of a cluster; may be repeated
    #[arg(long, short, value_name = "FILE", conflicts_with_all = ["kubeconfig", "context"])]
    from: Vec<PathBuf>,
    /// Look for managers only here; with --from, where the manager runs
    #[arg(long, short, value_parser = options::name)]
    namespace: Option<String>,
    /// What to print
    #[arg(long, short, value_name = "FORMAT", default_value = "policy")]
    output: Format,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// A commented policy file
    #[value(alias = "yaml")]
    Policy,
    /// The same as values for the Helm chart
    Values,
    /// The policy as JSON, with the comments on stderr
    Json,
}

pub async fn run(args: Args) -> anyhow::Result<Exit> {
    let namespace = args.namespace.as_deref();
    let (managers, nodes) = if args.from.is_empty() {
        let cluster = args.connection.connect(Installation::default()).await?;
        let mut managers = managers::find(&cluster).await?;
        managers.retain(|manager| namespace.is_none_or(|namespace| manager.namespace == namespace));
        (managers, Some(facts::list::<Nodes>(&cluster).await?))
    } else {
        (args.from.iter().map(|path| read_manager(path, namespace)).collect::<anyhow::Result<_>>()?, None)
    };
    ensure!(
        !managers.is_empty(),
        "no GitLab Runner manager was found; pass its config.toml or its chart's values with --from"
    );

    let managers = draft::merge_lookalikes(managers);
    let drafts = draft::pools(&managers, nodes.as_deref());
    let text = render::policy(&drafts);
    Policy::parse(text.as_bytes(), "the drafted policy", DEFAULT_NAME).context("please report this")?;
    match args.output {
        Format::Policy => write!(io::stdout(), "{text}")?,
        Format::Values => {
            write!(io::stdout(), "policy:\n{}", text.lines().map(|line| format!("  {line}\n")).collect::<String>())?
        }
        Format::Json => {
            for draft in &drafts {
                draft.notes.iter().try_for_each(|note| writeln!(io::stderr(), "{}: {note}", draft.name))?;
            }
            output::print_json(&json!(serde_saphyr::from_str::<Value>(&text)?))?;
        }
    }
    Ok(Exit::Fine)
}

fn read_manager(path: &Path, namespace: Option<&str>) -> anyhow::Result<Manager> {
    let read = |bytes: Vec<u8>| {
        ensure!(bytes.len() <= policy::MAX_BYTES, "it is larger than the limit of 1 MiB");
        let text = text::decode(&bytes).map_err(|error| anyhow!("line {} {error}", error.line))?;
        Ok(Manager::from_file(&text, namespace)?)
    };
    read(files::read(path, policy::MAX_BYTES)?).with_context(|| path.display().to_string())
}
