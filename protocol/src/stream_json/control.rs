//! The control protocol: requests in either direction, and their replies.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Opaque;

/// A request from the client.
#[derive(Debug, Deserialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
pub enum ClientRequest {
    Initialize(Box<Initialize>),
    Interrupt {
        #[serde(default)]
        cancel_queued: bool,
    },
    SetPermissionMode {
        mode: String,
    },
    SetModel {
        model: Option<String>,
    },
    McpStatus,
    GetContextUsage,
    StopTask {
        task_id: String,
    },
    RewindFiles {
        user_message_id: String,
        #[serde(default)]
        dry_run: bool,
    },
    #[serde(other)]
    Unsupported,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Initialize {
    pub system_prompt: Option<Paragraphs>,
    pub append_system_prompt: Option<String>,
    pub mcp_servers: Option<BTreeMap<String, McpServerConfig>>,
    pub sdk_mcp_servers: Option<Vec<String>>,
    pub hooks: Option<BTreeMap<String, Vec<Opaque>>>,
    pub agents: Option<BTreeMap<String, Opaque>>,
    pub skills: Option<Opaque>,
    pub json_schema: Option<Opaque>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
pub enum Paragraphs {
    One(String),
    Many(Vec<String>),
}

/// One server of `--mcp-config` or of `initialize`. Without a type, it is a stdio server.
#[derive(Debug, Clone, Deserialize)]
pub struct McpServerConfig {
    pub r#type: Option<String>,
    pub command: Option<String>,
    #[serde(default)]
    pub args: Vec<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    pub url: Option<String>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    #[serde(default)]
    pub disabled: bool,
}

/// The contents of `--mcp-config`.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object with the key \"mcpServers\"")]
pub struct McpConfig {
    pub mcp_servers: BTreeMap<String, McpServerConfig>,
}

/// A request to the client.
#[derive(Debug, Serialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
pub enum BridgeRequest<'a> {
    CanUseTool { tool_name: &'a str, input: &'a Opaque, tool_use_id: &'a str },
    McpMessage { server_name: &'a str, message: &'a Opaque },
}

/// The `response` of a `control_response` frame, in either direction.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
pub enum ControlResponse<Body> {
    Success {
        request_id: String,
        response: Option<Body>,
    },
    Error {
        request_id: String,
        #[serde(default)]
        error: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        error_code: Option<String>,
    },
}

/// The client's reply to `can_use_tool`.
#[derive(Debug, Deserialize)]
#[serde(tag = "behavior", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum PermissionResult {
    Allow {
        updated_input: Option<Opaque>,
    },
    Deny {
        #[serde(default)]
        message: String,
        #[serde(default)]
        interrupt: bool,
    },
}

/// The client's reply to `mcp_message`.
#[derive(Debug, Deserialize)]
pub struct McpResult {
    pub mcp_response: Opaque,
}

/// Our reply to a [`ClientRequest`].
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Reply {
    Initialized {
        commands: Vec<CommandInfo>,
        agents: [(); 0],
        models: Vec<ModelInfo>,
        account: Empty,
        output_style: &'static str,
        available_output_styles: [&'static str; 1],
        hooks_applied: bool,
        mcp_servers_applied: bool,
    },
    Interrupted {
        still_queued: Vec<String>,
    },
    Mode {
        mode: String,
    },
    Model {
        model: String,
    },
    #[serde(rename_all = "camelCase")]
    McpStatus {
        mcp_servers: Vec<McpServerStatus>,
    },
    ContextUsage(ContextUsage),
    #[serde(rename_all = "camelCase")]
    Rewound {
        can_rewind: bool,
        files_changed: Vec<String>,
    },
    Done(Empty),
}

#[derive(Debug, Serialize)]
pub struct Empty {}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CommandInfo {
    pub name: String,
    pub description: String,
    pub argument_hint: String,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ModelInfo {
    pub value: String,
    pub display_name: String,
    pub description: String,
}

#[derive(Debug, Serialize)]
pub struct McpServerStatus {
    pub name: String,
    pub status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// ZCode gives one figure for the context, so the lists that break it down are empty.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ContextUsage {
    pub categories: Vec<ContextCategory>,
    pub total_tokens: u64,
    pub max_tokens: u64,
    pub raw_max_tokens: u64,
    pub percentage: u64,
    pub model: String,
    pub grid_rows: [(); 0],
    pub memory_files: [(); 0],
    pub mcp_tools: [(); 0],
    pub agents: [(); 0],
    pub is_auto_compact_enabled: bool,
}

#[derive(Debug, Serialize)]
pub struct ContextCategory {
    pub name: &'static str,
    pub tokens: u64,
    pub color: &'static str,
}
