//! Everything that can be chosen about a session.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::policy::ToolRule;
use crate::engine::{Effort, EngineSettings, McpServer};
use crate::store::SessionRecord;
use crate::supervisor::Options as Supervision;

#[derive(Debug, Clone)]
pub struct Settings {
    /// An absolute path with its links resolved.
    pub workspace: PathBuf,
    pub origin: Origin,
    /// A name that works wherever the session's id does.
    pub name: Option<String>,
    /// For a new session or a fork: an id of the client's choosing that will lead to it.
    pub alias: Option<String>,
    pub engine: EngineSettings,
    pub model: Option<String>,
    pub effort: Option<Effort>,
    /// Goes in front of the session's first prompt, since ZCode takes no system prompt.
    pub instructions: String,
    pub mcp_servers: Vec<McpServer>,
    /// Work on every prompt as a goal.
    pub goal: bool,
    pub permissions: Permissions,
    pub supervision: Supervision,
    pub limits: Limits,
}

impl Settings {
    /// A new session in `workspace` that asks nobody and allows no change.
    pub fn new(workspace: PathBuf) -> Self {
        Self {
            workspace,
            origin: Origin::New,
            name: None,
            alias: None,
            engine: EngineSettings::default(),
            model: None,
            effort: None,
            instructions: String::new(),
            mcp_servers: Vec::new(),
            goal: false,
            permissions: Permissions::default(),
            supervision: Supervision::default(),
            limits: Limits::default(),
        }
    }

    /// The directory that packets are written for: the user's own, also when the session has a worktree.
    pub fn packet_root(&self) -> &Path {
        self.supervision.origin.as_ref().unwrap_or(&self.workspace)
    }
}

/// What the store keeps of a session's settings.
#[derive(Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct SavedSettings {
    /// An isolated session's history lives there, so it stays isolated.
    pub home: Option<PathBuf>,
    /// The name that `--api-key-env` gave, so that later commands hide that key too.
    pub key_variable: Option<String>,
}

impl SavedSettings {
    pub fn of(session: &SessionRecord) -> Self {
        serde_json::from_str(&session.settings).unwrap_or_default()
    }
}

/// Which conversation to hold. A session is named by its id, a unique prefix of it, or its name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Origin {
    New,
    Resume(String),
    Fork(String),
}

#[derive(Debug, Clone, Default)]
pub struct Permissions {
    pub mode: Mode,
    /// Plan mode that nothing can lift.
    pub read_only: bool,
    pub allowed: Vec<ToolRule>,
    pub disallowed: Vec<ToolRule>,
    /// If given, the only built-in tools that exist.
    pub only_tools: Option<Vec<String>>,
    /// Deny the tools of every MCP server that the session's settings do not name.
    pub only_given_mcp_servers: bool,
    /// More directories in which `edit` mode may write. They are not audited.
    pub extra_dirs: Vec<PathBuf>,
    /// Whether someone answers [`super::SessionEvent::Asked`].
    pub can_ask: bool,
}

impl Permissions {
    /// The mode that is in force.
    pub fn effective_mode(&self) -> Mode {
        if self.read_only { Mode::Plan } else { self.mode }
    }
}

/// What the agent may do unasked, from least to most.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    clap::ValueEnum,
    serde::Serialize,
    serde::Deserialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Read, and change nothing
    Plan,
    /// Read; anything else needs a rule, a packet or an answer
    #[default]
    #[value(aliases = ["default", "auto", "manual", "dontAsk"])]
    Build,
    /// Also write files in the workspace
    #[value(alias = "acceptEdits")]
    Edit,
    /// Do anything
    #[value(alias = "bypassPermissions")]
    Yolo,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plan => "plan",
            Self::Build => "build",
            Self::Edit => "edit",
            Self::Yolo => "yolo",
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// Time spent waiting for the client's answers does not count.
    pub turn_timeout: Option<Duration>,
    /// How long a turn may show no sign of work.
    pub stall_timeout: Duration,
    /// How long the engine may take to answer one request, start-up included.
    pub request_timeout: Duration,
    pub max_steps: Option<u32>,
    pub max_repairs: u32,
    /// End the turn when one request has met a rate limit this often, and spare the engine its later retries.
    pub max_rate_limits: Option<NonZeroU32>,
    pub require_subagent: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            turn_timeout: Some(Duration::from_secs(900)),
            stall_timeout: Duration::from_secs(600),
            request_timeout: Duration::from_secs(60),
            max_steps: None,
            max_repairs: 0,
            max_rate_limits: None,
            require_subagent: false,
        }
    }
}
