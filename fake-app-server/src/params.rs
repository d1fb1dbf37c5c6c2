//! What the host may send: the parameters of its requests and its replies to
//! the engine's. Keys that only the desktop app uses are left out, and so
//! refused.

#![expect(dead_code, reason = "some members exist only to be checked")]

use std::path::PathBuf;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::providers::{PushedProvider, Selection};
use crate::strict::{self, List, Name, Positive};

/// Declares objects with camelCase keys, and no others.
macro_rules! strict_objects {
    ($($(#[$meta:meta])* $name:ident {
        $($(#[$field_meta:meta])* $field:ident: $type:ty),* $(,)?
    })*) => {$(
        #[derive(Debug, Clone, serde::Deserialize)]
        $(#[$meta])*
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        pub struct $name { $($(#[$field_meta])* pub $field: $type),* }
    )*};
}

/// Declares closed sets of strings, spelt in the given case.
macro_rules! words {
    ($($case:literal $name:ident { $($word:ident),* })*) => {$(
        #[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
        #[serde(rename_all = $case)]
        pub enum $name { $($word),* }
    )*};
}

pub(crate) use {strict_objects, words};

words! {
    "lowercase" Mode { Plan, Build, Edit, Yolo, Guarded, Auto }
    "lowercase" Persistence { Immediate, Deferred }
    "kebab-case" DeliveryKind { DesktopContinuous, WebRemoteReplayable }
    "lowercase" ContentProfile { Full, Index }
    "lowercase" Direction { Forward, Backward }
    "lowercase" GoalAction { Show, Set, Replace, Pause, Resume, Clear }
    "camelCase" ImportSource { ClaudeCode }
    "lowercase" Role { User, Assistant }
    "lowercase" Scope { User, Workspace }
    "lowercase" Isolation { Session, Workspace }
    "lowercase" RemoteTransport { Http, Sse }
    "lowercase" McpListMode { Connect, Status }
    "camelCase" Delivery { Guide, Queue, StartNow }
    "camelCase" HeldQueue { ClearQueueAndSend, KeepQueueAndSend }
    "lowercase" Decision { Allow, Deny, Escalate, Modify }
    "camelCase" UpdateKind { AddRules }
    "lowercase" RuleBehavior { Allow, Deny, Ask }
    "lowercase" InputAction { Accept, Decline, Cancel }
}

strict_objects! {
    #[derive(Serialize)]
    Workspace {
        workspace_path: Name,
        workspace_key: Name,
        #[serde(skip_serializing_if = "Option::is_none")]
        workspace_identity: Option<Name>,
        #[serde(skip_serializing_if = "Option::is_none")]
        remote_session_id: Option<Name>,
    }
    Empty {}
    SessionOnly { session_id: Name }
    WorkspaceOnly { workspace: Workspace }

    Create {
        workspace: Workspace,
        session_id: Option<Name>,
        parent_session_id: Option<Name>,
        mode: Option<Mode>,
        model: Option<Selection>,
        runtime_model: Option<RuntimeModel>,
        thought_level: Option<Name>,
        persistence: Option<Persistence>,
        title_generation_enabled: Option<bool>,
        mcp_servers: Option<Vec<McpEntry>>,
        tool_allowlist: Option<Vec<Name>>,
        tool_denylist: Option<Vec<Name>>,
        additional_directories: Option<List<Name, 0, 256>>,
        imported_history: Option<ImportedHistory>,
    }
    ImportedHistory {
        source: ImportSource,
        title: Option<String>,
        created_at: Option<u64>,
        updated_at: Option<u64>,
        messages: List<ImportedMessage, 1>,
    }
    ImportedMessage { role: Role, content: String, timestamp: Option<u64> }
    Resume {
        session_id: Name,
        workspace: Option<Workspace>,
        runtime_model: Option<RuntimeModel>,
        thought_level: Option<Name>,
        mcp_servers: Option<Vec<McpEntry>>,
        tool_allowlist: Option<Vec<Name>>,
        tool_denylist: Option<Vec<Name>>,
        additional_directories: Option<List<Name, 0, 256>>,
    }
    Close { session_id: Name, expected_persistence: Option<Persistence> }
    Fork { session_id: Name, target: Option<ForkTarget>, expected_revision: Option<u64> }

    Subscribe {
        session_id: Name,
        delivery_kind: DeliveryKind,
        after_seq: Option<u64>,
        include_snapshot: Option<bool>,
    }
    Read {
        session_id: Name,
        delivery_kind: Option<DeliveryKind>,
        message_limit: Option<Positive>,
        after_seq: Option<u64>,
        content_profile: Option<ContentProfile>,
    }
    Messages {
        session_id: Name,
        after_message_id: Option<Name>,
        limit: Option<Positive>,
        direction: Option<Direction>,
    }
    Events { session_id: Name, after_seq: Option<u64>, limit: Option<Positive> }
    ListSessions {
        workspace: Option<Workspace>,
        session_ids: Option<List<Name, 1, 64>>,
        limit: Option<Positive>,
    }
    Subagents { session_id: Name, ended_cursor: Option<Name>, ended_limit: Option<Positive<100>> }

    Send {
        session_id: Name,
        content: String,
        input_id: Option<Name>,
        query_id: Option<Name>,
        attachments: Option<Vec<Map<String, Value>>>,
        model_selection: Option<Selection>,
        runtime_model: Option<RuntimeModel>,
        tool_denylist: Option<Vec<Name>>,
        expected_revision: Option<u64>,
    }
    Compact {
        session_id: Name,
        input_id: Option<Name>,
        instructions: Option<String>,
        expected_revision: Option<u64>,
    }
    Goal {
        session_id: Name,
        action: GoalAction,
        objective: Option<String>,
        input_id: Option<Name>,
        expected_revision: Option<u64>,
    }
    CancelTask { session_id: Name, task_id: Name }

    SetModel {
        session_id: Name,
        model: Selection,
        runtime_model: Option<RuntimeModel>,
        persist_as_workspace_last_used: Option<bool>,
        expected_revision: Option<u64>,
    }
    SetThoughtLevel {
        session_id: Name,
        thought_level: Name,
        persist_as_workspace_last_used: Option<bool>,
        expected_revision: Option<u64>,
    }
    SetMode { session_id: Name, mode: Mode, expected_revision: Option<u64> }

    UpdateRegistry { workspace: Workspace, registry: PushedRegistry }
    PushedRegistry { revision: Name, generated_at: u64, providers: Vec<PushedProvider> }
    SetDefaultModel { workspace: Workspace, model: Selection }
    RuntimeModel { revision: Name, generated_at: u64, model: Selection, provider: PushedProvider }
    RefreshRegistry { reason: Name }

    Skills { workspace: Workspace, session_id: Option<Name> }
    Plugins { workspace: Workspace, config_scope: Option<Scope> }
    McpList { workspace: Workspace, mcp_servers: Option<Vec<McpEntry>>, mode: Option<McpListMode> }
    Pair { name: Name, value: String }
    StdioServer {
        name: Name,
        command: Name,
        args: Vec<String>,
        env: Vec<Pair>,
        cwd: Option<PathBuf>,
        scope: Option<Scope>,
        isolation: Option<Isolation>,
        protocol_version: Option<McpVersion>,
        always_load: Option<bool>,
        timeout_ms: Option<Positive>,
    }
    RemoteServer {
        name: Name,
        #[serde(rename = "type")]
        transport: RemoteTransport,
        url: Name,
        headers: Vec<Pair>,
        oauth: Option<Map<String, Value>>,
        scope: Option<Scope>,
        isolation: Option<Isolation>,
        protocol_version: Option<McpVersion>,
        always_load: Option<bool>,
        timeout_ms: Option<Positive>,
    }

    Preferences {
        native_search_enhancements_enabled: bool,
        agent_always_background_enabled: Option<bool>,
        ask_user_question_auto_resolution_enabled: Option<bool>,
        memory_enabled: Option<bool>,
        additional_directories: Option<List<Name, 0, 256>>,
        tool_search_mode: Option<Name>,
        total_tokens_reminder_enabled: Option<bool>,
        subagent_runtime_config_enabled: Option<bool>,
        app_control_enabled: Option<bool>,
    }
    PermissionReply {
        decision: Decision,
        reason: Option<String>,
        modified_input: Option<Value>,
        permission_updates: Option<Vec<PermissionUpdate>>,
    }
    PermissionUpdate {
        #[serde(rename = "type")]
        kind: UpdateKind,
        behavior: RuleBehavior,
        rules: List<PermissionRule, 1>,
    }
    #[derive(Serialize)]
    PermissionRule { tool_name: Name, rule_content: Option<String> }
    InputReply { action: InputAction, content: Option<Map<String, Value>>, reason: Option<String> }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(tag = "kind", deny_unknown_fields)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum ForkTarget {
    LatestCheckpoint {},
    Checkpoint { checkpoint_id: Name },
    Message { message_id: Name },
    Turn { turn_index: usize },
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum McpVersion {
    Legacy,
    Auto,
    #[serde(rename = "2026-07-28")]
    July2026,
}

#[derive(Debug, Clone)]
pub enum McpEntry {
    Stdio(StdioServer),
    Remote(RemoteServer),
}

// `#[serde(untagged)]` would buffer the entry and let nulls through.
impl<'de> Deserialize<'de> for McpEntry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let entry = Value::deserialize(deserializer)?;
        strict::parse(&entry)
            .map(Self::Stdio)
            .or_else(|_| strict::parse(&entry).map(Self::Remote))
            .map_err(|_| D::Error::custom("Invalid input"))
    }
}

/// The envelope of `v4/command`. Like its payloads, it lets stray keys pass.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Command {
    pub command_id: Name,
    pub client_id: String,
    pub session_id: Name,
    #[serde(rename = "type")]
    pub kind: String,
    pub payload: Value,
    pub issued_at: f64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StopPayload {
    pub expected_foreground_execution_id: Option<Name>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SendTextPayload {
    pub text: String,
    pub requested_delivery: Option<Delivery>,
    pub held_queue_disposition: Option<HeldQueue>,
    pub attachments: Option<Vec<Map<String, Value>>>,
}
