//! A task packet: what a turn is for, what it may change, and how it is validated.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Finding, Vision, validation};
use crate::workspace::{self, EntryError, PathSet, is_secret_file};

const MAX_PACKET_BYTES: u64 = 1024 * 1024;
pub const DEFAULT_MARKER: &str = ".codex/zcode/runs/worker-completion.json";
/// Keys that zcode-supervisor writes for other readers. They restrict nothing.
const DERIVED_KEYS: [&str; 6] =
    ["version", "created_at", "artifact_review_contract", "prompt", "prompt_chars", "approx_prompt_tokens"];

/// A task packet, as zcode-supervisor writes it or as a person does.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, expecting = "a JSON object with objective, allowed_files and validation")]
#[schemars(title = "zcode-bridge task packet", extend("required" = ["allowed_files"]))]
pub struct PacketDraft {
    /// What to do. A prompt can stand in for it.
    pub objective: Option<String>,
    /// The files, directories or globs that may change, relative to the workspace.
    #[serde(deserialize_with = "list")]
    pub allowed_files: Vec<String>,
    /// Those that may not, even if they are allowed.
    #[serde(deserialize_with = "list")]
    pub forbidden_files: Vec<String>,
    /// A shell command that must pass after the turn; `true` for none.
    pub validation: String,
    /// More commands that must pass.
    #[serde(deserialize_with = "list")]
    pub validation_commands: Vec<String>,
    /// 0 for no limit.
    pub max_changed_files: u32,
    /// Allow commits, branches and other changes to git's own state.
    pub allow_git: bool,
    /// Work until the engine judges the task done.
    pub goal: bool,
    #[serde(deserialize_with = "list")]
    pub expected_outputs: Vec<String>,
    #[serde(deserialize_with = "list")]
    pub acceptance_criteria: Vec<String>,
    #[serde(deserialize_with = "list")]
    pub what_not_to_do: Vec<String>,
    #[serde(deserialize_with = "list")]
    pub required_final_report_shape: Vec<String>,
    pub context_policy: Option<String>,
    /// `Plan` makes the turn read-only. The others choose the mode of `run-packet`.
    pub mode: PacketMode,
    pub effort: Option<String>,
    pub task_class: Option<String>,
    pub risk_budget: Option<String>,
    /// If given, the packet is refused in any other workspace.
    pub workspace: Option<PathBuf>,
    pub workspace_kind: WorkspaceKind,
    pub worker_finalization: WorkerFinalization,
    pub completion_marker_path: Option<String>,
    pub vision: Vision,
    #[serde(flatten, skip_serializing)]
    #[schemars(skip)]
    pub other_keys: BTreeMap<String, IgnoredAny>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
pub enum PacketMode {
    #[default]
    #[serde(rename = "Auto Edit")]
    #[value(name = "Auto Edit")]
    AutoEdit,
    #[value(name = "Plan")]
    Plan,
    #[serde(rename = "Full Access")]
    #[value(name = "Full Access")]
    FullAccess,
    #[serde(rename = "Confirm Before Changes")]
    #[value(name = "Confirm Before Changes")]
    ConfirmBeforeChanges,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum WorkspaceKind {
    #[default]
    Regular,
    Worktree,
    Disposable,
    Fixture,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum WorkerFinalization {
    /// The agent ends with a report.
    #[default]
    ZcodeOwned,
    /// The agent writes a completion marker and says little.
    SupervisorOwned,
}

/// People write one entry without brackets, and programs write an empty list as `null`.
fn list<'de, D: Deserializer<'de>>(field: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a list of strings")]
    enum Written {
        One(String),
        Many(Option<Vec<String>>),
    }
    Ok(match Written::deserialize(field)? {
        Written::One(entry) => vec![entry],
        Written::Many(entries) => entries.unwrap_or_default(),
    })
}

#[derive(Debug, thiserror::Error)]
pub enum PacketError {
    #[error("The packet {} cannot be read: {cause}. It must be a UTF-8 file of at most 1 MiB.", path.display())]
    Unreadable { path: PathBuf, cause: std::io::Error },
    #[error("The packet is not valid: {0}. It must be plain JSON, without comments or trailing commas.")]
    Malformed(String),
    #[error(
        "The packet has the unknown key `{key}`. Did you mean `{nearest}`? A key that begins with `_` is a comment."
    )]
    UnknownKey { key: String, nearest: String },
    #[error("The packet's entry {0}.")]
    Entry(#[from] EntryError),
    #[error("The packet has no `validation`. Give a command, or \"true\" for none.")]
    NoValidation,
    #[error("The bridge was started with a packet, and a second one would lift its limits. Send no packet.")]
    Second,
    #[error("The packet cannot be used: {0}.")]
    Refused(Finding),
}

/// A packet that has been checked against its workspace.
#[derive(Debug, Clone, PartialEq)]
pub struct Packet {
    /// With its entries made relative, and its commands joined in `validation`.
    draft: PacketDraft,
    pub allowed: PathSet,
    pub forbidden: PathSet,
    pub marker: PathBuf,
}

impl std::ops::Deref for Packet {
    type Target = PacketDraft;

    fn deref(&self) -> &PacketDraft {
        &self.draft
    }
}

impl PacketDraft {
    pub fn read_file(path: &Path) -> Result<String, PacketError> {
        let mut text = String::new();
        // A packet is read again before each turn, which a pipe cannot be.
        let file = std::fs::metadata(path).and_then(|file| match file.is_file() && file.len() <= MAX_PACKET_BYTES {
            true => std::fs::File::open(path),
            false => Err(std::io::Error::other("it is too large, or no regular file")),
        });
        let read = file.and_then(|mut file| file.read_to_string(&mut text));
        read.map(|_| text).map_err(|cause| PacketError::Unreadable { path: path.to_owned(), cause })
    }

    pub fn parse(json: &str) -> Result<Self, PacketError> {
        let mut reader = serde_json::Deserializer::from_str(json.trim_start_matches('\u{feff}'));
        let draft =
            serde_path_to_error::deserialize(&mut reader).map_err(|error| PacketError::Malformed(error.to_string()))?;
        reader.end().map(|()| draft).map_err(|error| PacketError::Malformed(error.to_string()))
    }

    pub fn check(self, workspace: &Path) -> Result<Packet, PacketError> {
        let (packet, faults) = self.review(workspace)?;
        faults.into_iter().next().map_or(Ok(packet), |fault| Err(PacketError::Refused(fault)))
    }

    /// As [`PacketDraft::check`], but the faults that an audit can report are returned beside the packet.
    pub fn review(mut self, workspace: &Path) -> Result<(Packet, Vec<Finding>), PacketError> {
        self.refuse_unknown_keys()?;
        let allowed = PathSet::allowing(&self.allowed_files, workspace)?;
        let forbidden = PathSet::forbidding(&self.forbidden_files, workspace)?;
        (self.allowed_files, self.forbidden_files) = (allowed.entries().to_vec(), forbidden.entries().to_vec());
        self.objective.take_if(|objective| objective.trim().is_empty());

        let mut commands: Vec<&String> = [&self.validation].into_iter().chain(&self.validation_commands).collect();
        commands.retain(|command| !command.trim().is_empty());
        commands.dedup();
        self.validation = match commands[..] {
            [] => return Err(PacketError::NoValidation),
            [only] => only.clone(),
            _ => commands.iter().map(|command| format!("(\n{command}\n)")).collect::<Vec<_>>().join(" && "),
        };
        self.validation_commands = vec![self.validation.clone()];

        let marker = self.completion_marker_path.get_or_insert_with(|| DEFAULT_MARKER.to_owned());
        // Links are not followed: one that the agent made could otherwise exempt any file from the audit.
        let marker = Path::new(marker).strip_prefix(workspace).unwrap_or(marker.as_ref()).to_owned();

        let elsewhere = self
            .workspace
            .as_ref()
            .filter(|named| workspace.join(named).canonicalize().ok().as_deref() != Some(workspace));
        let faults = [
            elsewhere.map(|named| Finding::PacketWorkspaceMismatch { packet_workspace: workspace::display(named) }),
            self.allowed_files.is_empty().then(|| Finding::MissingAllowedFiles {
                message: "it has no allowed_files; list the files that may change, or \".\" for all".to_owned(),
            }),
            (!allowed.escaping.is_empty()).then(|| Finding::UnsafeLink { files: allowed.escaping.clone() }),
            validation::danger(&self.validation).map(|message| Finding::UnsafeValidationCommand { message }),
        ];
        Ok((Packet { draft: self, allowed, forbidden, marker }, faults.into_iter().flatten().collect()))
    }

    /// A misspelt key would silently drop its restriction.
    fn refuse_unknown_keys(&mut self) -> Result<(), PacketError> {
        let is_harmless = |key: &String| DERIVED_KEYS.contains(&key.as_str()) || key.starts_with(['_', '$', '/']);
        let Some(key) = std::mem::take(&mut self.other_keys).into_keys().find(|key| !is_harmless(key)) else {
            return Ok(());
        };
        let known = serde_json::to_value(Self::default()).unwrap_or_default();
        let known = known.as_object().into_iter().flatten().map(|(name, _)| name);
        let nearest = known.max_by(|a, b| strsim::jaro_winkler(a, &key).total_cmp(&strsim::jaro_winkler(b, &key)));
        Err(PacketError::UnknownKey { nearest: nearest.cloned().unwrap_or_default(), key })
    }
}

impl Packet {
    pub fn parse(json: &str, workspace: &Path) -> Result<Self, PacketError> {
        PacketDraft::parse(json)?.check(workspace)
    }

    /// A secret file, such as `.env`, must be named: a directory that happens to hold one does not allow it.
    pub fn allows(&self, path: &Path) -> bool {
        if is_secret_file(path) { self.allowed.names(path) } else { self.allowed.covers(path) }
    }

    /// Whether a tool may write to this path, which is relative to the workspace.
    pub fn may_write(&self, path: &Path) -> bool {
        let is_gits = path.components().any(|part| part.as_os_str().eq_ignore_ascii_case(".git"));
        path == self.marker || (self.allows(path) && !self.forbidden.covers(path) && (self.allow_git || !is_gits))
    }

    /// What may change, in words.
    pub fn scope(&self) -> String {
        match self.forbidden_files.join(", ").as_str() {
            "" => self.allowed_files.join(", "),
            forbidden => format!("{} (but not {forbidden})", self.allowed_files.join(", ")),
        }
    }
}
