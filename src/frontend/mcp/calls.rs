//! The arguments of each tool. Their comments are what the calling model reads.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::session::Mode;
use crate::supervisor::PacketDraft;

/// Codex gives up on a call after 300 s by default.
pub const LONGEST_WAIT: Duration = Duration::from_secs(235);

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Send {
    /// The task. ZCode has not seen your conversation, so give the goal, the constraints and what you know.
    pub prompt: String,
    /// Continue this session. Leave it out to start a new one.
    pub session_id: Option<String>,
    /// Limits that are enforced, for this turn and the session's later ones.
    #[schemars(with = "Option<PacketOutline>")]
    pub packet: Option<PacketDraft>,
    /// `plan` only reads; `build` writes only what a packet allows; `edit` writes anywhere in the workspace;
    /// `yolo` also runs any command. The default is the highest that the server allows.
    #[schemars(with = "Option<String>")]
    pub mode: Option<Mode>,
    /// Such as GLM-5.3 or GLM-5.3-Flash.
    pub model: Option<String>,
    /// For a new session: work in a private git worktree, until `accept`. Ignored files are not copied there.
    pub worktree: Option<bool>,
    /// For a new session: its directory, if not the server's own.
    pub workspace: Option<PathBuf>,
    /// How long to wait for the result. The default and the most is 235.
    pub wait_seconds: Option<u32>,
}

// The keys of a packet that are worth a model's attention. Every other key works too.
#[derive(JsonSchema)]
#[schemars(inline)]
#[expect(dead_code, reason = "only its schema is used")]
struct PacketOutline {
    /// The files, directories or globs that may change. Leave out the tests that judge the work.
    allowed_files: Vec<String>,
    /// A shell command that must pass afterwards, such as `npm test`.
    validation: String,
    /// Those that may not change, even where allowed.
    forbidden_files: Option<Vec<String>>,
    max_changed_files: Option<u32>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Wait {
    pub session_id: String,
    /// The default and the most is 235.
    pub wait_seconds: Option<u32>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Steer {
    pub session_id: String,
    /// The correction. ZCode reads it at its next step.
    pub prompt: String,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cancel {
    pub session_id: String,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Diff {
    pub session_id: String,
    /// Only this turn. The default is all that has not been undone.
    pub turn: Option<u32>,
    /// Only this file or directory.
    pub path: Option<PathBuf>,
    /// Skip this many bytes of the patch: the `next_offset` of the last call.
    pub offset: Option<usize>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Undo {
    pub session_id: String,
    /// The default is the last turn whose changes stand.
    pub turn: Option<u32>,
    /// Bring back what was undone.
    pub redo: Option<bool>,
    /// Even if another session may have made some of the turn's changes.
    pub force: Option<bool>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Accept {
    pub session_id: String,
    /// Drop the work and its worktree instead.
    pub discard: Option<bool>,
    /// Land the work although a turn failed. It never overrides a conflict.
    pub force: Option<bool>,
}

pub fn patience(wait_seconds: Option<u32>) -> Duration {
    wait_seconds.map_or(LONGEST_WAIT, |seconds| Duration::from_secs(seconds.into()).min(LONGEST_WAIT))
}
