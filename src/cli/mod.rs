//! The command line: flags in, one file for each command.

mod auto_route;
mod changes;
mod claude_options;
mod converse;
mod demo;
mod doctor;
mod engine_args;
mod event_log;
mod install_repo;
mod login;
mod mcp;
mod model_args;
mod output;
mod packet;
mod prompt;
mod run_args;
mod run_packet;
mod session_args;
mod sessions;
mod snapshot;
mod state_dir;
mod usage;
mod values;
mod variables;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::engine::FAKE_ARGUMENT;
use crate::frontend::stream_json::{RELAY_ARGUMENT, run_relay};
use crate::frontend::terminal::text::harmless;
use crate::frontend::{Endings, Exit};
use crate::process::{self, keeper};
use crate::session::{Failure, FailureKind};

const EXAMPLES: &str = "\
Every option from Session on can also be set as a variable:
--max-repairs is ZCODE_BRIDGE_MAX_REPAIRS.

Examples:
  zcode-bridge demo                       see it work, with no ZCode or key
  zcode-bridge                            chat at a terminal
  zcode-bridge -p 'Explain src/main.rs'   one turn
  zcode-bridge -p 'Fix the sum' --allowed src --validation 'npm test'
  zcode-bridge -c -p 'Now add a test' --mode edit
  ZCODE_CLAW_ADAPTER_BIN=zcode-bridge clawo serve";

#[derive(Debug, Parser)]
#[command(name = "zcode-bridge", about, after_help = EXAMPLES, max_term_width = 120)]
#[command(args_override_self = true, args_conflicts_with_subcommands = true, args = claude_options::args())]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print the version
    #[arg(short = 'V', short_alias = 'v', long)]
    version: bool,
    #[command(flatten)]
    converse: converse::ConverseArgs,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Watch a passing turn, a rejected one, and a crash with its resume, on the fake engine
    Demo,
    /// Store a Z.ai key, from a hidden prompt or standard input
    Login(login::LoginArgs),
    /// Check the engine, the key, the models and the store
    Doctor(Box<doctor::DoctorArgs>),
    /// Serve Codex, or any other MCP client, on standard input and output
    Mcp(Box<mcp::McpArgs>),
    /// List sessions, or the turns of one
    Sessions(sessions::SessionsArgs),
    /// Show what a session's turns changed
    Diff(changes::DiffArgs),
    /// Put back the files that a turn changed
    Undo(changes::UndoArgs),
    /// Land a worktree session's work in your files, or discard it
    Accept(changes::AcceptArgs),
    /// Write a task packet
    Packet(Box<packet::PacketArgs>),
    /// Record a workspace, for a later audit
    Snapshot(snapshot::SnapshotArgs),
    /// Hold what changed since a snapshot to a packet
    Audit(snapshot::AuditArgs),
    /// Have ZCode carry out a packet, with retries and repairs
    RunPacket(Box<run_packet::RunPacketArgs>),
    /// Say who should do a task and, if asked, delegate it
    AutoRoute(Box<auto_route::AutoRouteArgs>),
    /// Set a repository up so that Codex delegates to ZCode
    InstallRepo(install_repo::InstallRepoArgs),
    /// Sum up the recorded turns, and show the plan's quota
    Usage(Box<usage::UsageArgs>),
    /// Print a completion script for your shell
    Completions { shell: clap_complete::Shell },
}

/// The whole command line, as `--help` and the completions describe it.
pub fn command() -> clap::Command {
    variables::attach(Cli::command())
}

/// Runs the program with this process's arguments.
pub fn main() -> ExitCode {
    let args: Vec<OsString> = std::env::args_os().collect();
    match args.get(1).and_then(|first| first.to_str()) {
        Some(keeper::ARGUMENT) => return keeper::run(&args[2..]),
        Some(RELAY_ARGUMENT) => return run_relay(&args[2..]),
        Some(FAKE_ARGUMENT) => return zcode_fake_app_server::run(args.into_iter().skip(2)),
        _ => {}
    }
    if let Ok(path) = std::env::current_exe() {
        process::use_executable(path);
    }
    run(guard_prompt(args)).unwrap_or_else(|error| {
        eprintln!("zcode-bridge: {}", harmless(&format!("{error:#}")));
        error.downcast_ref::<Failure>().map_or(Exit::Failed, Exit::from).into()
    })
}

fn run(args: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = match command().try_get_matches_from(&args) {
        Ok(matches) => matches,
        Err(error) => match Cli::try_parse_from(&args) {
            // The flags are sound, so a variable is at fault. Claw would show neither our exit nor this error.
            Ok(Cli { command: None, converse, .. }) if error.use_stderr() => {
                let cause = error.to_string();
                let message = format!(
                    "A ZCODE_BRIDGE_* variable cannot be used: {}",
                    cause.lines().next().unwrap_or_default().trim_start_matches("error: ")
                );
                return converse::refuse(&converse, Failure::new(FailureKind::BadInput, message)).map(ExitCode::from);
            }
            _ => error.exit(),
        },
    };
    let cli = Cli::from_arg_matches(&matches)?;
    if cli.version {
        // Bare, as the adapter that we replace prints it.
        println!(env!("CARGO_PKG_VERSION"));
        return Ok(ExitCode::SUCCESS);
    }
    if let (Some(word), false) = (&cli.converse.prompt, cli.converse.print) {
        let message = format!("{word:?} is not a command here. A command comes first; a prompt needs -p.");
        command().error(ErrorKind::InvalidSubcommand, message).exit();
    }
    match cli.command {
        None => converse::run(cli.converse, &matches).map(ExitCode::from),
        Some(Command::Demo) => demo::run(),
        Some(Command::Login(args)) => login::run(args).map(|()| ExitCode::SUCCESS),
        Some(Command::Doctor(args)) => doctor::run(*args),
        Some(Command::Mcp(args)) => mcp::run(*args).map(ExitCode::from),
        Some(Command::Sessions(args)) => sessions::run(args).map(|()| ExitCode::SUCCESS),
        Some(Command::Accept(args)) => changes::accept(args).map(|()| ExitCode::SUCCESS),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command(), env!("CARGO_PKG_NAME"), &mut script);
            output::quietly(std::io::stdout().write_all(&script)).map(|()| ExitCode::SUCCESS)
        }
        Some(Command::Diff(args)) => changes::diff(args),
        Some(Command::Undo(args)) => changes::undo(args),
        Some(Command::Packet(args)) => output::errors_as_json(packet::run(*args)),
        Some(Command::RunPacket(args)) => run_packet::run(*args),
        Some(Command::AutoRoute(args)) => output::errors_as_json(auto_route::run(*args)),
        Some(Command::InstallRepo(args)) => output::errors_as_json(install_repo::run(args)),
        Some(Command::Usage(args)) => usage::run(*args).map(|()| ExitCode::SUCCESS),
        Some(Command::Snapshot(args)) => output::errors_as_json(snapshot::snapshot(args)),
        Some(Command::Audit(args)) => output::errors_as_json(snapshot::audit(args)),
    }
}

/// Claw puts a prompt right after `-p` with no `--` before it, and a prompt may begin with a dash.
fn guard_prompt(mut args: Vec<OsString>) -> Vec<OsString> {
    let is_prose = |arg: &OsString| {
        let text = arg.to_string_lossy();
        text.starts_with('-') && text.split('=').next().is_some_and(|name| name.contains(char::is_whitespace))
    };
    if let Some(at) = args.windows(2).position(|pair| (pair[0] == "-p" || pair[0] == "--print") && is_prose(&pair[1])) {
        let prompt = args.remove(at + 1);
        args.extend(["--".into(), prompt]);
    }
    args
}

/// As [`block_on`], but a signal ends the work with an error, so that the caller can tidy up.
fn block_until_signalled<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    block_on(async {
        let mut endings = Endings::listen()?;
        tokio::select! {
        outcome = work => outcome,
        _ = endings.next() => anyhow::bail!("interrupted"),
        }
    })
}

/// Runs a command's asynchronous part. One thread is enough: all heavy work is on blocking threads.
fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A read of standard input cannot be cancelled, and must not hold up our exit.
    runtime.shutdown_background();
    outcome
}
