//! The command line, the environment, and the ways in which start-up fails.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;
use tokio::task::LocalSet;

use crate::engine::Engine;
use crate::host::Host;
use crate::scenario::Startup;
use crate::{Profile, Scenario, server};

/// The engine binds `znr-<uuid>.sock` there, and macOS allows 103 bytes in all.
const LONGEST_TMPDIR: usize = 57;

/// Runs the fake engine on this process's stdio until it is told to end.
///
/// `args` are those of `zcode`, without the program name. A scenario's `crash`
/// step exits the process, so call this from a process of its own.
pub fn run(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    let args = args.into_iter();
    let args: Vec<_> = args.map(|arg| arg.to_string_lossy().into_owned()).collect();
    launch(&args).map_or_else(
        |message| {
            eprintln!("{message}");
            ExitCode::FAILURE
        },
        ExitCode::from,
    )
}

fn launch(args: &[String]) -> Result<u8, String> {
    let host = Host::open(args).map_err(|error| format!("cannot open FAKE_ZCODE_LOG: {error}"))?;
    let scenario = configured_scenario()?;
    if args.iter().any(|arg| arg == "--version" || arg == "-v") {
        println!("{}", scenario.profile.cli_version());
        return Ok(0);
    }
    check_arguments(args)?;
    check_environment(&scenario)?;
    if let Some(Startup::Exit { code, stderr }) = &scenario.startup {
        eprintln!("{stderr}");
        return Ok(*code);
    }
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|error| error.to_string())?;
    let engine = Engine::new(host, scenario)?;
    // Dropping the tasks at the end of this statement kills what they were running.
    let served = LocalSet::new().block_on(&runtime, server::serve(engine.clone()));
    engine.shut_down();
    served.map_err(|error| error.to_string())
}

/// A path from the environment, where an empty value means none.
pub fn env_path(name: &str) -> Option<PathBuf> {
    let value = env::var_os(name).filter(|value| !value.is_empty());
    value.map(PathBuf::from)
}

fn configured_scenario() -> Result<Scenario, String> {
    let mut scenario = match env_path("FAKE_ZCODE_SCENARIO") {
        Some(path) => Scenario::load(path).map_err(|error| error.to_string())?,
        None => Scenario::default(),
    };
    if let Some(name) = env::var("FAKE_ZCODE_PROFILE").ok().filter(|n| !n.is_empty()) {
        scenario.profile =
            serde_json::from_value(json!(name)).map_err(|error| format!("FAKE_ZCODE_PROFILE: {error}"))?;
    }
    Ok(scenario)
}

fn check_arguments(args: &[String]) -> Result<(), String> {
    let mut args = args.iter().map(String::as_str);
    let mut serves = false;
    while let Some(arg) = args.next() {
        let (flag, inline) = arg.split_once('=').unzip();
        match flag.unwrap_or(arg) {
            "app-server" | "agent-server" => serves = true,
            "--stdio" | "--verbose" => {}
            // The last two are parsed, but never reach the server.
            flag @ ("--surface" | "--cwd" | "--mode" | "--disallowed-tools") => {
                let value = inline.or_else(|| args.next());
                let value = value.ok_or(format!("Option '{flag} <value>' argument missing"))?;
                if flag == "--surface" && !["terminal", "desktop"].contains(&value) {
                    return Err(format!("Unsupported --surface value: {value}"));
                }
            }
            flag if flag.starts_with('-') => return Err(format!("Unknown option '{flag}'")),
            word => return Err(format!("Unknown command: {word}")),
        }
    }
    let usage = "The fake engine only plays `app-server --stdio`.";
    if serves { Ok(()) } else { Err(usage.into()) }
}

fn check_environment(scenario: &Scenario) -> Result<(), String> {
    let tmpdir = env::var("TMPDIR").unwrap_or_default();
    let tmpdir = tmpdir.trim_end_matches('/');
    if tmpdir.len() > LONGEST_TMPDIR {
        let socket = format!("{tmpdir}/znr-{}.sock", uuid::Uuid::new_v4());
        return Err(format!("Error: listen EINVAL: invalid argument {socket}"));
    }
    let has_catalogue = match env_path("ZCODE_BUILTIN_PROVIDER_CONFIG_FILE") {
        Some(path) => path.is_file(),
        None => !matches!(scenario.startup, Some(Startup::NoCatalogue)),
    };
    if !has_catalogue && scenario.profile != Profile::Registry {
        return Err("Error: 无法定位 CLI ZCode Built-in Provider Config".into());
    }
    Ok(())
}
