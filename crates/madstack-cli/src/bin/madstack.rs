//! The `madstack` program.

fn main() -> std::process::ExitCode {
    madstack_cli::main()
}
