//! The flags that choose and limit the engine, shared by every command that starts one.

use std::ffi::OsString;
use std::io::Read;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use clap::builder::NonEmptyStringValueParser;

use super::event_log;
use super::variables::{ENGINE, MODEL};
use crate::engine::{Effort, EngineSettings, Program, ProviderSettings, Registry, Surface};
use crate::frontend::stream_json::is_claude_model;
use crate::session::{Limits, Settings};
use crate::{mask, process};

const MODEL_VARIABLE: &str = "ZCODE_APPSERVER_MODEL_ID";
const MAX_REGISTRY_BYTES: u64 = 1024 * 1024;

#[derive(Debug, Clone, clap::Args)]
pub struct EngineArgs {
    /// A model that ZCode lists, in any case, with or without PROVIDER/ [default: GLM-5.3]
    #[arg(long, env = MODEL_VARIABLE, help_heading = MODEL)]
    model: Option<String>,
    /// How hard to think; mapped to a level that the model lists
    #[arg(long, help_heading = MODEL, value_name = "LEVEL")]
    effort: Option<Effort>,
    /// The variable that holds the key [default: ZCODE_APPSERVER_KEY, then ZAI_API_KEY, then `login`]
    #[arg(long, env = "ZCODE_APPSERVER_KEY_ENV", help_heading = MODEL, value_name = "NAME")]
    api_key_env: Option<String>,
    /// An Anthropic-compatible endpoint [default: Z.ai's]
    #[arg(long, env = "ZCODE_APPSERVER_BASE_URL", help_heading = MODEL, value_name = "URL", value_parser = web_url)]
    base_url: Option<url::Url>,
    /// The name under which ZCode knows that endpoint [default: z]
    #[arg(long, env = "ZCODE_APPSERVER_PROVIDER_ID", help_heading = MODEL, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    provider_id: Option<String>,
    /// Read a provider registry in JSON from this descriptor, in place of the three above
    #[arg(long, help_heading = MODEL, value_name = "FD", value_parser = clap::value_parser!(i32).range(3..))]
    registry_fd: Option<i32>,

    /// ZCode's zcode.cjs, its app, or a program [default: zcode on PATH, then the desktop app]
    #[arg(long, env = "ZCODE_BIN", help_heading = ENGINE, value_name = "PATH")]
    zcode_bin: Option<PathBuf>,
    /// The Node that runs a script [default: the app's own, then node on PATH]
    #[arg(long, help_heading = ENGINE, value_name = "PATH")]
    node_bin: Option<PathBuf>,
    /// One more argument for the engine; repeatable
    #[arg(long, help_heading = ENGINE, value_name = "ARG", allow_hyphen_values = true)]
    zcode_arg: Vec<OsString>,
    /// Rehearse on the built-in fake engine, which calls no model
    #[arg(long, help_heading = ENGINE)]
    fake_engine: bool,
    /// The script that the fake engine plays
    #[arg(long, help_heading = ENGINE, value_name = "FILE", requires = "fake_engine")]
    fake_scenario: Option<PathBuf>,
    /// Give the engine a private home, without the desktop's plugins, hooks, MCP servers or history
    #[arg(long, help_heading = ENGINE)]
    isolated: bool,
    /// A directory of skills for an isolated engine; repeatable
    #[arg(long, help_heading = ENGINE, value_name = "DIR", requires = "isolated")]
    skills: Vec<PathBuf>,
    /// Where ZCode believes that it runs
    #[arg(long, help_heading = ENGINE, default_value = "desktop")]
    surface: Surface,
    /// On macOS, do not tell the desktop app about new sessions
    #[arg(long, help_heading = ENGINE, overrides_with = "desktop_refresh")]
    no_desktop_refresh: bool,
    /// Undo --no-desktop-refresh
    #[arg(long, help_heading = ENGINE, overrides_with = "no_desktop_refresh")]
    desktop_refresh: bool,
    /// How many tools may run at once
    #[arg(long, help_heading = ENGINE, value_name = "N")]
    max_tool_concurrency: Option<NonZeroU32>,
    /// Fail a turn in which the engine does no work for this long
    #[arg(long, help_heading = ENGINE, value_name = "MS", default_value = "600000", value_parser = clap::value_parser!(u32).range(100..))]
    stall_timeout_ms: u32,
    /// Give up on an engine that takes this long to start or to answer a request
    #[arg(long, help_heading = ENGINE, value_name = "MS", default_value = "60000", value_parser = clap::value_parser!(u32).range(100..))]
    request_timeout_ms: u32,
    /// Append what the engine says to this file, with keys hidden
    #[arg(long, help_heading = ENGINE, value_name = "FILE")]
    event_log: Option<PathBuf>,
}

impl EngineArgs {
    /// The settings of a new session in `workspace`. Call it once: it reads `--registry-fd` and opens the event log.
    pub fn settings(self, workspace: &Path) -> anyhow::Result<Settings> {
        let registry = self.registry_fd.map(read_registry).transpose()?;
        let mut settings = Settings::new(directory(workspace).context("the workspace cannot be used")?);
        let program = if self.fake_engine {
            let inherited =
                || std::env::var_os("FAKE_ZCODE_SCENARIO").filter(|path| !path.is_empty()).map(PathBuf::from);
            let scenario = self.fake_scenario.or_else(inherited).map(std::path::absolute).transpose()?;
            scenario.as_deref().map(zcode_fake_app_server::Scenario::load).transpose()?;
            Program::Fake { scenario }
        } else {
            self.zcode_bin.map_or(Program::Search, Program::At)
        };
        let skills =
            self.skills.iter().map(|skills| directory(skills)).collect::<Result<_, _>>().context("--skills")?;
        settings.engine = EngineSettings {
            program,
            node: self.node_bin,
            extra_args: self.zcode_arg,
            surface: self.surface,
            desktop_refresh: !self.no_desktop_refresh,
            max_tool_concurrency: self.max_tool_concurrency,
            provider: ProviderSettings {
                id: self.provider_id,
                base_url: self.base_url,
                key_variable: self.api_key_env,
                registry,
            },
            isolated: self.isolated.then_some(skills),
        };
        // Clients pass Claude's names unasked, and those must not hide the user's own default.
        let defaults = ["ZCODE_BRIDGE_MODEL", MODEL_VARIABLE].map(|name| std::env::var(name).ok());
        settings.model = [self.model].into_iter().chain(defaults).flatten().find(|name| !is_claude_model(name));
        settings.effort = self.effort;
        settings.limits = Limits {
            stall_timeout: Duration::from_millis(self.stall_timeout_ms.into()),
            request_timeout: Duration::from_millis(self.request_timeout_ms.into()),
            ..Limits::default()
        };
        if let Some(path) = self.event_log {
            event_log::open(&path).with_context(|| format!("cannot write the event log {}", path.display()))?;
            settings.supervision.exempt.push(path.canonicalize()?);
        }
        Ok(settings)
    }
}

/// Resolves the links of a directory's path. It must be UTF-8, since it travels in JSON.
pub fn directory(path: &Path) -> anyhow::Result<PathBuf> {
    match path.canonicalize() {
        Ok(real) if real.to_str().is_none() => bail!("the path {} is not UTF-8. Rename it", real.display()),
        Ok(real) if real.is_dir() => Ok(real),
        Ok(_) => bail!("{} is not a directory. Name one", path.display()),
        Err(error) => bail!("{}: {error}. Name a directory that exists", path.display()),
    }
}

pub fn web_url(text: &str) -> Result<url::Url, &'static str> {
    url::Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or("it must begin with https://")
}

/// Closes the descriptor, so that the engine does not inherit the keys behind it.
fn read_registry(descriptor: i32) -> anyhow::Result<Registry> {
    let mut text = String::new();
    (process::take_descriptor(descriptor))
        .and_then(|file| file.take(MAX_REGISTRY_BYTES).read_to_string(&mut text))
        .with_context(|| format!("cannot read --registry-fd {descriptor}"))?;
    let registry: Registry = serde_json::from_str(&text).map_err(|error| {
        anyhow::anyhow!("--registry-fd holds no provider registry: {}", mask::without_values(&error))
    })?;
    if registry.providers.iter().all(|provider| provider.models.is_empty()) {
        bail!("the registry in --registry-fd lists no model");
    }
    Ok(registry)
}
