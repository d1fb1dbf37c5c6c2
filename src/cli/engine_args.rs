//! The flags that choose and limit the engine, shared by every command that starts one.

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;

use super::event_log;
use super::model_args::ModelArgs;
use super::values::directory;
use super::variables::ENGINE;
use crate::engine::{EngineSettings, Program, ProviderSettings, Surface};
use crate::session::{Limits, Settings};

#[derive(Debug, Clone, clap::Args)]
pub struct EngineArgs {
    #[command(flatten)]
    model: ModelArgs,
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
    #[arg(long, help_heading = ENGINE, value_name = "MS", default_value = Limits::default().stall_timeout.as_millis().to_string(), value_parser = clap::value_parser!(u32).range(100..))]
    stall_timeout_ms: u32,
    /// Give up on an engine that takes this long to start or to answer a request
    #[arg(long, help_heading = ENGINE, value_name = "MS", default_value = Limits::default().request_timeout.as_millis().to_string(), value_parser = clap::value_parser!(u32).range(100..))]
    request_timeout_ms: u32,
    /// Append what the engine says to this file, with keys hidden
    #[arg(long, help_heading = ENGINE, value_name = "FILE")]
    event_log: Option<PathBuf>,
}

impl EngineArgs {
    /// The settings of a new session in `workspace`. Call it once: it reads `--registry-fd` and opens the event log.
    pub fn settings(self, workspace: &Path) -> anyhow::Result<Settings> {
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
            provider: ProviderSettings::default(),
            isolated: self.isolated.then_some(skills),
        };
        self.model.apply(&mut settings)?;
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
