//! Gives each session option a `ZCODE_BRIDGE_*` variable, since Claw's preset can pass no flags.

use std::env;
use std::ffi::OsStr;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, Command};

/// The headings of `--help` whose options get a variable.
pub const SESSION: &str = "Session";
pub const PERMISSIONS: &str = "Permissions";
pub const SUPERVISION: &str = "Supervision";
pub const MODEL: &str = "Model and key";
pub const ENGINE: &str = "Engine";

pub fn attach(command: Command) -> Command {
    command.mut_args(attach_to).mut_subcommands(attach)
}

fn attach_to(arg: Arg) -> Arg {
    let is_session_option = arg
        .get_help_heading()
        .is_some_and(|heading| [SESSION, PERMISSIONS, SUPERVISION, MODEL, ENGINE].contains(&heading));
    let Some(flag) = arg.get_long().filter(|_| is_session_option || arg.get_env().is_some()) else { return arg };
    let ours = name_for(flag);
    // A variable that is set but empty counts as not set. The adapter's older name serves if ours is not set.
    let is_set = |name: &&OsStr| env::var_os(name).is_some_and(|value| !value.is_empty());
    let chosen = [OsStr::new(&ours)].into_iter().chain(arg.get_env()).find(is_set).map(OsStr::to_owned);
    let arg = match chosen {
        Some(name) => arg.env(name),
        None => arg.env(None),
    };
    let arg = arg.hide_env(true);
    if matches!(arg.get_action(), ArgAction::SetTrue) { arg.value_parser(BoolishValueParser::new()) } else { arg }
}

fn name_for(flag: &str) -> String {
    format!("ZCODE_BRIDGE_{}", flag.to_ascii_uppercase().replace('-', "_"))
}

/// A flag replaces its variable, but must not lift a restriction that the variable makes.
pub fn with_variable(flag: &str, mut values: Vec<String>) -> Vec<String> {
    values.extend(env::var(name_for(flag)).ok().filter(|value| !value.is_empty() && !values.contains(value)));
    values
}
