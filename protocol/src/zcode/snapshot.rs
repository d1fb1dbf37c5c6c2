//! The state of a session, which most methods return. Only what a host needs is read.

use std::path::PathBuf;

use serde::de::IgnoredAny;

use super::SessionId;

lenient! {
    /// Leaves out the history, which can be tens of megabytes.
    pub struct Snapshot {
        pub session: SessionInfo,
        pub settings: Settings,
        pub slash_commands: Vec<SlashCommand>,
    }

    /// The reply to `session/read`.
    pub struct Reading {
        pub session: SessionInfo,
        pub projection: Projection,
        pub runtime: Runtime,
        pub messages: Vec<Message>,
    }

    pub struct SessionInfo {
        pub session_id: SessionId,
        pub workspace: StoredWorkspace,
        /// `idle`, `running`, `waiting`, `paused`, `completed` or `error`.
        pub status: String,
        pub target: Option<Goal>,
    }

    pub struct StoredWorkspace {
        pub workspace_path: Option<PathBuf>,
    }

    pub struct Goal {
        /// `active`, `paused`, `budget_limited` or `complete`.
        pub status: String,
    }

    pub struct Settings {
        pub mode: Current,
        pub model: ModelSettings,
    }

    pub struct Current {
        pub current: String,
    }

    pub struct ModelSettings {
        pub current: Option<ListedRef>,
        /// The whole catalogue after a create or resume; only the current model otherwise.
        pub available: Vec<ListedModel>,
    }

    pub struct ListedModel {
        pub r#ref: ListedRef,
        pub context_window: Option<u64>,
        pub reasoning: Reasoning,
        pub properties: ModelProperties,
        pub disabled_reason: Option<String>,
    }

    pub struct ListedRef {
        pub provider_id: String,
        pub model_id: String,
    }

    pub struct Reasoning {
        pub levels: Vec<Level>,
        pub default_level: Option<String>,
    }

    pub struct Level {
        pub value: String,
    }

    pub struct ModelProperties {
        pub input_format: InputFormat,
    }

    pub struct InputFormat {
        pub supports_image: Option<bool>,
        pub supports_pdf: Option<bool>,
    }

    pub struct SlashCommand {
        pub name: String,
        pub description: String,
        pub input_hint: String,
    }

    pub struct Projection {
        pub status: String,
        pub total_token_count: u64,
        pub context_used: u64,
    }

    pub struct Runtime {
        pub event_seq: u64,
        pub state_revision: u64,
        /// Present only while a turn runs.
        pub active_turn_id: Option<String>,
        pub context_usage: Option<ContextUsage>,
    }

    pub struct ContextUsage {
        pub used: u64,
    }

    pub struct Message {
        pub info: MessageInfo,
        pub parts: Vec<Part>,
    }

    pub struct MessageInfo {
        #[serde(alias = "id")]
        pub message_id: String,
        pub role: String,
        pub error: Option<IgnoredAny>,
    }

    pub struct Part {
        pub r#type: String,
        pub text: String,
    }
}
