//! Measures runner-gate beside OPA, the API server's own CEL policies and the floor, and prints Markdown.
//! `scripts/bench.sh` runs it; docs/performance.md gives the method.
//!
//! A wrong answer ends the run. A missed target is listed at the end, and makes it exit with 1.

mod floor;
mod lineup;
mod load;
mod measure;
mod report;
mod sections;
#[path = "../../tests/support/mod.rs"]
mod support;
mod webhooks;
mod workload;

use std::process::ExitCode;

use report::Report;

type Section = (&'static str, fn(&mut Report));

const SECTIONS: [Section; 12] = [
    ("injection", sections::injection::run),
    ("api-server", sections::api_server::run),
    ("native", sections::native::run),
    ("large-cluster", sections::large_cluster::run),
    ("large-review", sections::large_review::run),
    ("costly-pods", sections::costly_pods::run),
    ("scan", sections::scan::run),
    ("status", sections::status::run),
    ("check", sections::check::run),
    ("explain", sections::explain::run),
    ("report", sections::report::run),
    ("endurance", sections::endurance::run),
];

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match &args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [floor::FLAG, port, patch] => floor::serve(port.parse().unwrap(), patch),
        // `cargo bench` adds this flag, and `cargo test --all-targets` does not.
        [names @ .., "--bench"] => return run(names),
        _ => eprintln!("This is a benchmark, not a test: run scripts/bench.sh"),
    }
    ExitCode::SUCCESS
}

fn run(names: &[&str]) -> ExitCode {
    let known = SECTIONS.map(|(name, _)| name);
    if let Some(unknown) = names.iter().find(|name| !known.contains(name)) {
        eprintln!("no section {unknown:?}; choose from {}", known.join(", "));
        return ExitCode::from(2);
    }
    let mut report = Report::begin();
    for (name, section) in SECTIONS.into_iter().filter(|(name, _)| names.is_empty() || names.contains(name)) {
        println!("\n## {name}");
        section(&mut report);
    }
    report.end()
}
