//! The command line: flags in, one file for each command.

mod state_dir;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::process::{self, keeper};

#[derive(Debug, Parser)]
#[command(name = "zcode-bridge", version, about)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Debug, Subcommand)]
enum Command {}

/// Runs the program with this process's arguments.
pub fn main() -> ExitCode {
    let args: Vec<OsString> = std::env::args_os().collect();
    if args.get(1).is_some_and(|first| first == keeper::ARGUMENT) {
        return keeper::run(&args[2..]);
    }
    if let Ok(path) = std::env::current_exe() {
        process::use_executable(path);
    }
    run(Cli::parse_from(args)).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    match cli.command {
        None => anyhow::bail!("name a command"),
    }
}
