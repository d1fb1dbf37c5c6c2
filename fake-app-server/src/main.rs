//! The fake engine as a program of its own.

fn main() -> std::process::ExitCode {
    zcode_fake_app_server::run(std::env::args_os().skip(1))
}
