//! Results go to stdout, in colour only on a terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use anstyle::{AnsiColor, Style};
use serde::Serialize;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const NOTABLE: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

#[derive(Clone, Copy)]
pub enum Exit {
    Fine = 0,
    Findings = 1,
    CouldNotRun = 2,
}

impl Exit {
    pub fn findings_if(found: bool) -> Self {
        if found { Self::Findings } else { Self::Fine }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct Output {
    /// How to print the result
    #[arg(short = 'o', long = "output", value_name = "FORMAT", default_value = "text")]
    format: Format,
}

impl Output {
    pub fn is_json(&self) -> bool {
        self.format == Format::Json
    }

    pub fn print<T: Serialize>(
        &self,
        result: &T,
        as_text: impl FnOnce(&mut dyn Write, &T) -> io::Result<()>,
    ) -> io::Result<()> {
        match self.format {
            Format::Text => as_text(&mut anstream::stdout().lock(), result),
            Format::Json => print_json(result),
        }
    }
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    serde_json::to_writer_pretty(&mut out, value)?;
    writeln!(out).and_then(|()| out.flush())
}

/// Prints the rows in columns, each after `indent`.
pub fn table<const N: usize>(out: &mut dyn Write, indent: &str, rows: Vec<[impl AsRef<str>; N]>) -> io::Result<()> {
    let width = |column: usize| rows.iter().map(|row| row[column].as_ref().len()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    for row in &rows {
        let line: String = row.iter().zip(widths).map(|(cell, width)| format!("{:width$}  ", cell.as_ref())).collect();
        writeln!(out, "{indent}{}", line.trim_end())?;
    }
    Ok(())
}

pub fn painted(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// Shows the text on a terminal, where the next output overwrites it.
pub fn progress(text: &str) {
    if io::stderr().is_terminal() {
        eprint!("\x1b[K{text}\r");
    }
}
