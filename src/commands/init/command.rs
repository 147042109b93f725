//! `runner-gate init`: drafts a policy from what the runners and the nodes already say.

use std::io::{self, Write};
use std::path::PathBuf;

use serde_json::Value;

use crate::commands::shared::options::{self, Connection};
use crate::commands::shared::output::{self, Exit};

use crate::engine::text::OneLine;

#[derive(clap::Args)]
pub struct Args {
    /// Read runners from a file, a folder, or - for stdin, instead of a cluster; may be repeated
    #[arg(long, short, value_name = "PATH", conflicts_with_all = ["kubeconfig", "context"])]
    from: Vec<PathBuf>,
    /// Look for managers only here; with --from, where a manager runs if its file does not say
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
    let drafted = match args.from.is_empty() {
        true => super::sources::from_cluster(&args.connection.connect().await?, namespace).await?,
        false => super::sources::from_files(&args.from, namespace)?,
    };
    let text = drafted.text;
    match args.output {
        Format::Policy => write!(io::stdout(), "{text}")?,
        Format::Values => {
            write!(io::stdout(), "policy:\n{}", text.lines().map(|line| format!("  {line}\n")).collect::<String>())?
        }
        Format::Json => {
            drafted.notes.iter().try_for_each(|note| writeln!(io::stderr(), "{}", OneLine(note)))?;
            output::print_json(&serde_saphyr::from_str::<Value>(&text)?)?;
        }
    }
    Ok(Exit::Fine)
}
