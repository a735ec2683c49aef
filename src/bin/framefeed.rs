//! The `framefeed` command.

fn main() -> std::process::ExitCode {
    framefeed::run_command(std::env::args_os()).into()
}
