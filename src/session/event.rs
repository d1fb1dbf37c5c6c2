//! What goes into a session, and what comes out of it.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Failure, TurnReport};
use crate::engine::{
    Attachment, AttachmentSource, Generation, McpConnection, Model, Request, RequestId, Retry, SlashCommand, StepStop,
    Subagent, Task, ToolCall, ToolCallId,
};
use crate::mask::Mask;
use crate::store::{SessionKey, Tokens};
use crate::supervisor::Packet;

/// Pairs a prompt with its result.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct PromptId(pub String);

#[derive(Debug, Clone, PartialEq)]
pub struct Prompt {
    pub id: PromptId,
    pub text: String,
    pub attachments: Vec<Attachment>,
    /// In force for this turn. A session with a packet of its own refuses it.
    pub packet: Option<Packet>,
    /// Work on it until the engine judges it done.
    pub goal: bool,
    /// Join the running turn, and share its result. With no turn to join, it is an ordinary prompt.
    pub steer: bool,
    /// Why it cannot run. It still gets its result, in its place in the queue.
    pub defect: Option<Failure>,
}

impl Prompt {
    pub fn new(text: impl Into<String>) -> Self {
        let id = PromptId(uuid::Uuid::new_v4().to_string());
        Self { id, text: text.into(), attachments: Vec::new(), packet: None, goal: false, steer: false, defect: None }
    }

    pub(super) fn bytes(&self) -> usize {
        let attached = self.attachments.iter().map(|attachment| match &attachment.source {
            AttachmentSource::DataBase64(data) | AttachmentSource::TextContent(data) => data.len(),
            AttachmentSource::LocalPath(_) => 0,
        });
        self.text.len() + attached.sum::<usize>()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum SessionEvent {
    /// The engine is up and the id is in the store. Sent again after each restart.
    Ready(Box<SessionInfo>),
    /// The next prompt tries again. One that was waiting gets this failure as its result.
    StartFailed(Failure),
    /// A turn that an earlier process left unfinished, audited now.
    Recovered(Box<TurnReport>),
    /// A prompt leaves the queue, to begin a turn or to join the running one.
    PromptTaken {
        id: PromptId,
        text: String,
        joins: bool,
    },
    Activity(Activity),
    /// The turn waits for [`super::Session::answer`].
    Asked(Request),
    AskWithdrawn(RequestId),
    Notice(Notice),
    /// Exactly one names each prompt.
    TurnEnded(Box<TurnReport>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct SessionInfo {
    /// The engine's own `sess_` id.
    pub id: String,
    pub key: SessionKey,
    pub workspace: PathBuf,
    pub is_in_worktree: bool,
    pub generation: Generation,
    pub model: Model,
    pub models: Vec<Model>,
    pub commands: Vec<SlashCommand>,
    pub tools: Vec<String>,
    pub mcp_servers: Vec<McpConnection>,
    /// Events are masked already. This is for text from elsewhere, such as a diff.
    pub mask: Mask,
}

/// The agent at work. Deltas are for show; a step's [`Block`]s are what it really said.
#[derive(Debug, Clone, PartialEq)]
pub enum Activity {
    Text(String),
    Thinking(String),
    /// The deltas since the last block were discarded, and the model starts again.
    Retracted,
    Block(Block),
    StepEnded {
        tokens: Tokens,
        stop: Option<StepStop>,
    },
    /// Exactly one follows each [`Block::ToolUse`], before the turn's result.
    ToolResult {
        id: ToolCallId,
        parent: Option<ToolCallId>,
        output: String,
        is_error: bool,
    },
    Retrying(Retry),
    Compacting,
    Compacted {
        manual: bool,
        tokens_before: u64,
    },
    Subagent(Subagent),
    Task(Task),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Block {
    Thinking(String),
    Text(String),
    ToolUse(ToolCall),
}

/// Something that the bridge did or saw, outside the conversation.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Notice {
    pub subtype: NoticeKind,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NoticeKind {
    /// The engine began a turn that no prompt asked for.
    UnownedTurn,
    /// The engine ended between turns.
    EngineLost,
    /// Validation failed, and the agent is asked to mend its work.
    Repair,
    /// Streamed text was discarded and will be written again.
    Retracted,
    /// A line from the client was no frame that we know.
    InputError,
}

impl Notice {
    pub fn new(subtype: NoticeKind, message: impl Into<String>) -> Self {
        Self { subtype, message: message.into() }
    }
}
