//! The `runner-gate` command.

fn main() -> std::process::ExitCode {
    runner_gate::main()
}
