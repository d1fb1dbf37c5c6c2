//! The flags that say what a session may do and how its turns are judged.

use std::fs;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};

use super::values::directory;
use super::variables::{PERMISSIONS, SESSION, SUPERVISION, with_variable};
use crate::session::{Limits, Mode, Permissions, Settings, ToolRule};
use crate::supervisor::{OnReject, Options, PacketDraft, PacketSource};

#[derive(Debug, Clone, clap::Args)]
pub struct SessionArgs {
    /// Instructions to put in front of the session's first prompt
    #[arg(long, help_heading = SESSION, value_name = "TEXT", allow_hyphen_values = true)]
    system_prompt: Option<String>,
    /// The same, from a file
    #[arg(long, help_heading = SESSION, value_name = "FILE")]
    system_prompt_file: Option<PathBuf>,
    /// More such instructions
    #[arg(long, help_heading = SESSION, value_name = "TEXT", allow_hyphen_values = true)]
    append_system_prompt: Option<String>,
    /// The same, from a file
    #[arg(long, help_heading = SESSION, value_name = "FILE")]
    append_system_prompt_file: Option<PathBuf>,
    /// Work on each prompt until the engine judges it done
    #[arg(long, help_heading = SESSION)]
    goal: bool,
    /// Fail a turn that takes more model steps
    #[arg(long, help_heading = SESSION, value_name = "N")]
    max_turns: Option<NonZeroU32>,
    /// Fail a turn that takes longer; 0 for no limit
    #[arg(long, help_heading = SESSION, value_name = "MS", default_value = Limits::default().turn_timeout.unwrap_or_default().as_millis().to_string())]
    turn_timeout_ms: u32,
    /// Fail a turn in which no subagent succeeded
    #[arg(long, help_heading = SESSION)]
    require_subagent: bool,

    /// What the agent may do unasked. Claude's names work too [default: build]
    #[arg(long, visible_alias = "permission-mode", help_heading = PERMISSIONS)]
    mode: Option<Mode>,
    /// The same as --mode yolo
    #[arg(long, help_heading = PERMISSIONS)]
    dangerously_skip_permissions: bool,
    /// Plan mode that no plan approval or client can lift
    #[arg(long, alias = "read-only", help_heading = PERMISSIONS)]
    readonly: bool,
    /// Calls to allow, such as "Edit" or "Bash(npm test:*)"
    #[arg(long, visible_alias = "allowedTools", help_heading = PERMISSIONS, value_name = "RULE", num_args = 1..)]
    allowed_tools: Vec<String>,
    /// Calls to deny in every mode
    #[arg(long, visible_alias = "disallowedTools", help_heading = PERMISSIONS, value_name = "RULE", num_args = 1..)]
    disallowed_tools: Vec<String>,
    /// The only built-in tools that exist; "" for none
    #[arg(long, help_heading = PERMISSIONS, value_name = "TOOL", num_args = 1..)]
    tools: Option<Vec<String>>,
    /// Deny the tools of MCP servers that the client did not name
    #[arg(long, help_heading = PERMISSIONS)]
    strict_mcp_config: bool,
    /// Another directory that edit mode may write in; it is not audited
    #[arg(long, help_heading = PERMISSIONS, value_name = "DIR", num_args = 1..)]
    add_dir: Vec<PathBuf>,

    /// Hold each turn to this task packet
    #[arg(long, help_heading = SUPERVISION, value_name = "FILE", conflicts_with_all = ["allowed", "forbidden", "validation", "max_changed_files"])]
    packet: Option<PathBuf>,
    /// A file, directory or glob that a turn may change; repeatable
    #[arg(long, help_heading = SUPERVISION, value_name = "PATH")]
    allowed: Vec<String>,
    /// One that it may not change; repeatable
    #[arg(long, help_heading = SUPERVISION, value_name = "PATH")]
    forbidden: Vec<String>,
    /// A shell command that must pass after each turn
    #[arg(long, help_heading = SUPERVISION, value_name = "COMMAND")]
    validation: Option<String>,
    /// Reject a turn that changes more files
    #[arg(long, help_heading = SUPERVISION, value_name = "N")]
    max_changed_files: Option<u32>,
    /// How long validation may take
    #[arg(long, help_heading = SUPERVISION, value_name = "SECONDS", default_value = Options::default().validation_timeout.as_secs().to_string(), value_parser = clap::value_parser!(u32).range(1..))]
    validation_timeout: u32,
    /// How often the agent may mend a turn whose only fault is validation
    #[arg(long, help_heading = SUPERVISION, value_name = "N", default_value = "0")]
    max_repairs: u32,
    /// What to do with the changes of a rejected turn
    #[arg(long, help_heading = SUPERVISION, value_name = "ACTION", default_value = "keep")]
    on_reject: OnReject,
    /// How long a turn waits for another session's turn in the same workspace
    #[arg(long, help_heading = SUPERVISION, value_name = "SECONDS", default_value = Options::default().workspace_wait.as_secs().to_string())]
    workspace_wait: u32,
}

impl SessionArgs {
    pub fn or_mode(self, default: Mode) -> Self {
        Self { mode: self.mode.or(Some(default)), ..self }
    }

    pub fn apply(self, settings: &mut Settings) -> anyhow::Result<()> {
        let read = |path: Option<PathBuf>| {
            path.map(|path| fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display())))
                .transpose()
        };
        let instructions = [
            self.system_prompt,
            read(self.system_prompt_file)?,
            self.append_system_prompt,
            read(self.append_system_prompt_file)?,
        ];
        let instructions = instructions.iter().flatten().map(|text| text.trim_start_matches('\u{feff}').trim());
        settings.instructions = instructions.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n\n");
        settings.goal = self.goal;

        let limits = &mut settings.limits;
        limits.turn_timeout = (self.turn_timeout_ms > 0).then(|| Duration::from_millis(self.turn_timeout_ms.into()));
        limits.max_steps = self.max_turns.map(NonZeroU32::get);
        (limits.max_repairs, limits.require_subagent) = (self.max_repairs, self.require_subagent);

        let only_tools =
            self.tools.filter(|tools| tools != &["default"]).map(|tools| ToolRule::names(&tools)).transpose()?;
        settings.permissions = Permissions {
            // Plan mode is a restriction, so the other flag does not lift it.
            mode: match self.mode {
                mode if self.dangerously_skip_permissions && mode != Some(Mode::Plan) => Mode::Yolo,
                mode => mode.unwrap_or_default(),
            },
            read_only: self.readonly,
            allowed: ToolRule::allowing(&self.allowed_tools)?,
            disallowed: ToolRule::denying(&with_variable("disallowed-tools", self.disallowed_tools))?,
            only_tools,
            only_given_mcp_servers: self.strict_mcp_config,
            extra_dirs: self.add_dir.iter().map(|dir| directory(dir)).collect::<Result<_, _>>().context("--add-dir")?,
            can_ask: false,
        };

        let (workspace, supervision) = (&settings.workspace, &mut settings.supervision);
        supervision.validation_timeout = Duration::from_secs(self.validation_timeout.into());
        supervision.on_reject = self.on_reject;
        supervision.workspace_wait = Duration::from_secs(self.workspace_wait.into());
        let (allowed, forbidden) =
            (entries(self.allowed, workspace), entries(with_variable("forbidden", self.forbidden), workspace));
        let has_limits = !(allowed.is_empty() && forbidden.is_empty()) || self.max_changed_files.is_some();
        supervision.packet = match self.packet {
            Some(path) => PacketSource::File(std::path::absolute(path)?),
            None if has_limits || self.validation.is_some() => {
                if self.max_changed_files == Some(0) {
                    bail!("--max-changed-files 0 would mean no limit. Leave it out, or use --readonly");
                }
                // Each flag is useful alone, so the ones left out restrict nothing.
                let draft = PacketDraft {
                    allowed_files: if allowed.is_empty() { vec![".".to_owned()] } else { allowed },
                    forbidden_files: forbidden,
                    validation: self.validation.unwrap_or_else(|| "true".to_owned()),
                    max_changed_files: self.max_changed_files.unwrap_or_default(),
                    ..PacketDraft::default()
                };
                PacketSource::Fixed(Box::new(draft.check(workspace)?))
            }
            None => PacketSource::None,
        };
        Ok(())
    }
}

/// A variable can hold a list only with commas, but a comma may also be part of a name or of `{a,b}`.
fn entries(given: Vec<String>, workspace: &Path) -> Vec<String> {
    let split = |entry: String| {
        if workspace.join(&entry).exists() {
            return vec![entry];
        }
        let mut depth = 0_i32;
        let parts = entry.split(|c| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            c == ',' && depth == 0
        });
        parts.map(str::trim).filter(|part| !part.is_empty()).map(str::to_owned).collect()
    };
    given.into_iter().flat_map(split).collect()
}
