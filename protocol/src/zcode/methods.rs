//! What a host asks of the engine. The engine refuses any key that it does not know.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::providers::{Provider, Registry};
use super::snapshot::{Reading, Snapshot};
use super::{InputId, SessionId, TaskId};

/// The parameters of one method.
pub trait Method: Serialize {
    const NAME: &'static str;
    type Reply: DeserializeOwned + Default + Send + 'static;
}

/// Declares each method's parameters, with camel-case keys.
macro_rules! methods {
    ($( $wire:literal -> $reply:ty; $(#[$about:meta])* pub struct $name:ident $fields:tt )*) => {$(
        $(#[$about])*
        #[derive(Debug, Serialize)]
        #[serde(rename_all = "camelCase")]
        pub struct $name<'a> $fields

        impl Method for $name<'_> {
            const NAME: &'static str = $wire;
            type Reply = $reply;
        }
    )*};
}

/// A push without parameters changes nothing, and its error tells the generation.
#[derive(Debug, Serialize)]
pub struct ProbeRegistry {}

impl Method for ProbeRegistry {
    const NAME: &'static str = PushRegistry::NAME;
    type Reply = IgnoredAny;
}

methods! {
    "workspace/updateProviderRegistry" -> Status;
    pub struct PushRegistry {
        pub workspace: Workspace<'a>,
        pub registry: &'a Registry,
    }

    "workspace/setDefaultModel" -> IgnoredAny;
    pub struct SetDefaultModel {
        pub workspace: Workspace<'a>,
        pub model: ModelRef<'a>,
    }

    "session/create" -> Snapshot;
    pub struct Create {
        pub workspace: Workspace<'a>,
        pub mode: Mode,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub title_generation_enabled: Option<bool>,
        #[serde(flatten)]
        pub equipment: &'a Equipment,
    }

    "session/resume" -> Snapshot;
    /// Without a workspace, so that an unknown id always gives the same error.
    pub struct Resume {
        pub session_id: &'a SessionId,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub runtime_model: Option<RuntimeModel<'a>>,
        #[serde(flatten)]
        pub equipment: &'a Equipment,
    }

    "session/subscribe" -> IgnoredAny;
    pub struct Subscribe {
        pub session_id: &'a SessionId,
        pub delivery_kind: &'static str,
    }

    "session/setModel" -> IgnoredAny;
    pub struct SetModel {
        pub session_id: &'a SessionId,
        pub model: ModelRef<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub runtime_model: Option<RuntimeModel<'a>>,
        pub persist_as_workspace_last_used: bool,
    }

    "session/setThoughtLevel" -> IgnoredAny;
    pub struct SetThoughtLevel {
        pub session_id: &'a SessionId,
        pub thought_level: &'a str,
        pub persist_as_workspace_last_used: bool,
    }

    "session/setMode" -> IgnoredAny;
    pub struct SetMode {
        pub session_id: &'a SessionId,
        pub mode: Mode,
    }

    "session/send" -> Acceptance;
    pub struct SendPrompt {
        pub session_id: &'a SessionId,
        pub content: &'a str,
        pub input_id: &'a InputId,
        #[serde(skip_serializing_if = "<[_]>::is_empty")]
        pub attachments: &'a [Attachment],
    }

    "session/compact" -> CompactReply;
    pub struct Compact {
        pub session_id: &'a SessionId,
        pub input_id: &'a InputId,
        #[serde(skip_serializing_if = "str::is_empty")]
        pub instructions: &'a str,
    }

    "session/goal" -> GoalReply;
    pub struct ChangeGoal {
        pub session_id: &'a SessionId,
        #[serde(flatten)]
        pub action: GoalAction<'a>,
    }

    "session/stop" -> IgnoredAny;
    pub struct Stop {
        pub session_id: &'a SessionId,
    }

    "v4/command" -> Status;
    pub struct V4Command {
        pub command_id: &'a InputId,
        pub client_id: &'static str,
        pub session_id: &'a SessionId,
        pub issued_at: i64,
        #[serde(flatten)]
        pub action: V4Action<'a>,
    }

    "session/read" -> Reading;
    pub struct Read {
        pub session_id: &'a SessionId,
        pub message_limit: u32,
    }

    "session/fork" -> Forked;
    pub struct Fork {
        pub session_id: &'a SessionId,
        pub target: ForkTarget<'a>,
    }

    "session/close" -> IgnoredAny;
    pub struct Close {
        pub session_id: &'a SessionId,
    }

    "session/cancelBackgroundTask" -> TaskCancelled;
    pub struct CancelTask {
        pub session_id: &'a SessionId,
        pub task_id: &'a TaskId,
    }

    "mcp/list" -> McpStatuses;
    pub struct ListMcp {
        pub workspace: Workspace<'a>,
        #[serde(skip_serializing_if = "<[_]>::is_empty")]
        pub mcp_servers: &'a [McpServer],
        pub mode: McpListMode,
    }

    "skills/referenceCatalog" -> Catalogue;
    pub struct ListSkills {
        pub workspace: Workspace<'a>,
    }

    "plugins/list" -> Catalogue;
    pub struct ListPlugins {
        pub workspace: Workspace<'a>,
    }
}

lenient! {
    pub struct Status {
        pub status: String,
    }

    pub struct Acceptance {
        pub accepted: bool,
        pub state_revision: u64,
    }

    pub struct CompactReply {
        pub snapshot: Reading,
    }

    pub struct GoalReply {
        pub response: String,
        pub started_turn: bool,
        pub snapshot: Reading,
    }

    pub struct Forked {
        pub forked_session_id: SessionId,
    }

    pub struct TaskCancelled {
        pub cancelled: bool,
        pub reason: String,
    }

    pub struct McpStatuses {
        pub statuses: BTreeMap<String, McpStatus>,
    }

    pub struct McpStatus {
        /// `connecting`, `connected`, `disabled`, `disconnected`, `failed` or `untrusted`.
        pub status: String,
        pub error: Option<String>,
    }

    pub struct Catalogue {
        #[serde(alias = "skills", alias = "plugins")]
        pub entries: Vec<CatalogueEntry>,
    }

    pub struct CatalogueEntry {
        pub name: String,
        pub description: String,
        pub enabled: bool,
    }
}

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Workspace<'a> {
    workspace_path: &'a Path,
    workspace_key: &'a Path,
}

impl<'a> Workspace<'a> {
    pub fn at(path: &'a Path) -> Self {
        Self { workspace_path: path, workspace_key: path }
    }
}

/// The engine has laxer modes, but they ignore paths and become the project's default.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Mode {
    Build,
    Plan,
}

/// What a session is given when it is loaded. The engine stores none of it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Equipment {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_denylist: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mcp_servers: Vec<McpServer>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub additional_directories: Vec<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct McpServer {
    pub name: String,
    #[serde(flatten)]
    pub transport: McpTransport,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum McpTransport {
    Http {
        url: String,
        headers: Vec<NamedValue>,
    },
    Sse {
        url: String,
        headers: Vec<NamedValue>,
    },
    /// The engine refuses a `type` key on this one.
    #[serde(untagged)]
    Stdio {
        command: String,
        args: Vec<String>,
        env: Vec<NamedValue>,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct NamedValue {
    pub name: String,
    pub value: String,
}

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum McpListMode {
    Connect,
    Status,
}

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ModelRef<'a> {
    pub provider_id: &'a str,
    pub model_id: &'a str,
    /// File engines need it if the model has levels; registry engines refuse it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub options: Option<ModelOptions<'a>>,
}

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ModelOptions<'a> {
    pub reasoning_level: &'a str,
}

/// Registry engines only. It replaces the provider, so it carries the key.
#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RuntimeModel<'a> {
    pub revision: &'a str,
    pub generated_at: i64,
    pub model: ModelRef<'a>,
    pub provider: &'a Provider,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Attachment {
    pub kind: AttachmentKind,
    pub filename: String,
    pub mime_type: String,
    #[serde(flatten)]
    pub source: AttachmentSource,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum AttachmentKind {
    Image,
    Pdf,
    /// Text.
    File,
}

impl AttachmentKind {
    pub fn of(mime_type: &str) -> Self {
        match mime_type {
            "application/pdf" => Self::Pdf,
            _ if mime_type.starts_with("image/") => Self::Image,
            _ => Self::File,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum AttachmentSource {
    LocalPath(PathBuf),
    DataBase64(String),
    /// For [`AttachmentKind::File`] only.
    TextContent(String),
}

#[derive(Debug, Serialize)]
#[serde(tag = "action", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum GoalAction<'a> {
    Set { objective: &'a str, input_id: &'a InputId },
    Clear,
}

#[derive(Debug, Serialize)]
#[serde(tag = "type", content = "payload", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum V4Action<'a> {
    Stop {},
    SendText { text: &'a str, requested_delivery: &'static str },
}

/// The engine's other targets may put workspace files back.
#[derive(Debug, Serialize)]
#[serde(tag = "kind", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum ForkTarget<'a> {
    Message { message_id: &'a str },
}
