//! The `wakecast` command.

fn main() -> std::process::ExitCode {
    wakecast::cli::main()
}
