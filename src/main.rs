//! The `runner-gate` command.

// The C library's allocator takes a tenth of a review's CPU.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    runner_gate::main()
}
