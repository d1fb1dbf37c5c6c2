//! The options of Claude Code that ZCode lacks, and what becomes of each.

use std::fs;

use anyhow::{Context, bail};
use clap::{Arg, ArgAction, ArgMatches};
use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Clone, Copy)]
enum Values {
    None,
    One,
    Optional,
    Many,
}

#[derive(Clone, Copy)]
enum Fate {
    /// It asks for nothing that we do not do anyway.
    Accepted,
    Ignored,
    /// A restriction that cannot be enforced, and what to use instead.
    Refused(&'static str),
    /// Refused if the settings restrict anything, else ignored.
    Settings,
}

const OPTIONS: &[(&str, Values, Fate)] = {
    use {Fate::*, Values::*};
    const NO_COST: Fate = Refused("ZCode reports no cost. Use --max-turns or --turn-timeout-ms");
    const NO_REWIND: Fate = Refused("ZCode resumes only at the end of a conversation");
    const NO_SETTINGS: Fate = Refused("ZCode reads no Claude settings. Use --disallowedTools or a packet");
    &[
        ("allow-dangerously-skip-permissions", None, Accepted),
        ("enable-auto-mode", None, Accepted),
        ("max-budget-usd", One, NO_COST),
        ("task-budget", One, NO_COST),
        ("json-schema", One, Refused("ZCode has no structured output. Ask for JSON in the prompt")),
        ("agent", One, Refused("a session cannot take on an agent's tool limits. Use --tools")),
        ("restricted", None, Refused("ZCode has no such mode. Use --tools or --readonly")),
        (
            "no-session-persistence",
            None,
            Refused("ZCode stores every session. --isolated keeps it out of the shared history"),
        ),
        ("resume-session-at", One, NO_REWIND),
        ("resume-drops-turn", One, NO_REWIND),
        ("managed-settings", One, NO_SETTINGS),
        ("managed-settings-in-initialize", None, NO_SETTINGS),
        ("settings", One, Settings),
        ("agents", One, Ignored),
        ("bare", None, Ignored),
        ("betas", Many, Ignored),
        ("channels", Many, Ignored),
        ("dangerously-load-development-channels", Many, Ignored),
        ("debug", Optional, Ignored),
        ("debug-file", One, Ignored),
        ("exclude-dynamic-system-prompt-sections", None, Ignored),
        ("fallback-model", One, Ignored),
        ("forward-subagent-text", None, Ignored),
        ("from-pr", Optional, Ignored),
        ("include-hook-events", None, Ignored),
        ("initialize-fields", One, Ignored),
        ("max-thinking-tokens", One, Ignored),
        ("plugin-dir", One, Ignored),
        ("plugin-dir-no-mcp", One, Ignored),
        ("plugin-url", One, Ignored),
        ("project-config-root", One, Ignored),
        ("session-mirror", None, Ignored),
        ("setting-sources", One, Ignored),
        ("thinking", One, Ignored),
        ("thinking-display", One, Ignored),
        ("workload", One, Ignored),
    ]
};

pub fn args() -> impl Iterator<Item = Arg> {
    OPTIONS.iter().map(|&(name, values, _)| {
        let arg = Arg::new(name).long(name).hide(true).action(ArgAction::Append);
        match values {
            Values::None => arg.num_args(0).default_missing_value(""),
            Values::One => arg,
            Values::Optional => arg.num_args(0..=1).default_missing_value(""),
            Values::Many => arg.num_args(1..),
        }
    })
}

/// Warns of each option that is ignored, and fails on the first that is refused.
pub fn check(matches: &ArgMatches) -> anyhow::Result<()> {
    for &(name, _, fate) in OPTIONS {
        let Some(values) = matches.get_many::<String>(name) else { continue };
        match fate {
            Fate::Accepted => continue,
            Fate::Refused(why) => bail!("--{name} cannot be enforced: {why}"),
            Fate::Settings => values.into_iter().try_for_each(|settings| check_settings(settings))?,
            Fate::Ignored => {}
        }
        eprintln!("zcode-bridge: ignoring --{name}, which ZCode lacks");
    }
    Ok(())
}

/// The parts of Claude's settings that restrict.
#[derive(Deserialize)]
struct Restrictions {
    #[serde(default)]
    permissions: RestrictingRules,
    #[serde(default)]
    hooks: serde_json::Map<String, serde_json::Value>,
    #[serde(default)]
    sandbox: Sandbox,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RestrictingRules {
    deny: Vec<IgnoredAny>,
    ask: Vec<IgnoredAny>,
    default_mode: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Sandbox {
    enabled: bool,
}

fn check_settings(argument: &str) -> anyhow::Result<()> {
    let is_inline = argument.trim_start().starts_with('{');
    let text =
        if is_inline { argument.to_owned() } else { fs::read_to_string(argument).context("cannot read --settings")? };
    let Restrictions { permissions, hooks, sandbox } = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| anyhow::anyhow!("cannot read --settings: {}", crate::mask::without_values(&error)))?;
    let restrictions = [
        ("permissions.deny", !permissions.deny.is_empty()),
        ("permissions.ask", !permissions.ask.is_empty()),
        ("permissions.defaultMode", permissions.default_mode == "plan"),
        ("hooks", !hooks.is_empty()),
        ("sandbox", sandbox.enabled),
    ];
    match restrictions.into_iter().find(|&(_, is_set)| is_set) {
        Some((key, _)) => bail!("`{key}` in --settings cannot be enforced. Use --disallowedTools, --mode or a packet"),
        None => Ok(()),
    }
}
