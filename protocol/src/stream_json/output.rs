//! What we write to standard output.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use super::control::{BridgeRequest, ControlResponse, McpServerStatus, Reply};
use crate::Opaque;

/// The Python SDK fails on a longer line.
pub const MAX_LINE_BYTES: usize = 1024 * 1024 - 1;

/// A message, with the two keys that every one carries.
#[derive(Debug, Serialize)]
pub struct Stamped<'a, Body> {
    #[serde(flatten)]
    pub body: Body,
    pub session_id: &'a str,
    pub uuid: &'a str,
}

#[derive(Debug, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Message<'a> {
    System(System<'a>),
    StreamEvent {
        event: StreamEvent<'a>,
        parent_tool_use_id: Option<&'a str>,
    },
    Assistant {
        message: AssistantMessage<'a>,
        parent_tool_use_id: Option<&'a str>,
    },
    User {
        message: UserMessage<'a>,
        parent_tool_use_id: Option<&'a str>,
        #[serde(rename = "isReplay", skip_serializing_if = "std::ops::Not::not")]
        is_replay: bool,
    },
    /// Only Claw reads tool calls and their results at the top level.
    ToolUse {
        tool_use_id: &'a str,
        name: &'a str,
        input: &'a Opaque,
    },
    ToolResult(ToolResult<'a>),
}

#[derive(Debug, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Control<'a> {
    ControlRequest { request_id: &'a str, request: BridgeRequest<'a> },
    ControlResponse { response: ControlResponse<Reply> },
    ControlCancelRequest { request_id: &'a str },
}

#[derive(Debug, Serialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
pub enum System<'a> {
    Init(Box<Init<'a>>),
    Status {
        status: Option<&'static str>,
    },
    ApiRetry {
        attempt: u32,
        max_retries: u32,
        retry_delay_ms: u64,
        error_status: Option<u16>,
        error: &'a str,
        provider_code: Option<&'a str>,
        message: &'a str,
    },
    CompactBoundary {
        compact_metadata: CompactMetadata,
    },
}

#[derive(Debug, Serialize)]
pub struct CompactMetadata {
    pub trigger: &'static str,
    pub pre_tokens: u64,
}

#[derive(Debug, Serialize)]
pub struct Init<'a> {
    pub cwd: &'a Path,
    pub model: &'a str,
    #[serde(rename = "permissionMode")]
    pub permission_mode: &'static str,
    pub claude_code_version: &'static str,
    #[serde(rename = "apiKeySource")]
    pub api_key_source: &'static str,
    pub tools: &'a [String],
    pub mcp_servers: Vec<McpServerStatus>,
    pub slash_commands: Vec<&'a str>,
    pub skills: [(); 0],
    pub plugins: [(); 0],
    pub output_style: &'static str,
    // The rest are the keys that zcode-claw-adapter's users read.
    pub engine: &'static str,
    pub zcode_session_id: &'a str,
    pub zcode_protocol: &'static str,
    pub mode: &'static str,
    pub readonly: bool,
    pub surface: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tool_concurrency: Option<u32>,
}

#[derive(Debug, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum StreamEvent<'a> {
    MessageStart {
        message: AssistantMessage<'a>,
    },
    ContentBlockStart {
        index: u32,
        content_block: Block<'a>,
    },
    ContentBlockDelta {
        index: u32,
        delta: Delta<'a>,
    },
    ContentBlockStop {
        index: u32,
    },
    MessageDelta {
        delta: MessageEnd,
        #[serde(skip_serializing_if = "Option::is_none")]
        usage: Option<Usage>,
    },
    MessageStop,
}

#[derive(Debug, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Delta<'a> {
    TextDelta { text: &'a str },
    ThinkingDelta { thinking: &'a str },
    InputJsonDelta { partial_json: &'a str },
}

#[derive(Debug, Serialize)]
pub struct MessageEnd {
    pub stop_reason: Option<&'static str>,
    pub stop_sequence: (),
}

#[derive(Debug, Serialize)]
#[serde(tag = "type", rename = "message")]
pub struct AssistantMessage<'a> {
    pub id: &'a str,
    pub role: &'static str,
    pub model: &'a str,
    pub content: &'a [Block<'a>],
    pub stop_reason: (),
    pub stop_sequence: (),
    /// Zero: the engine counts a step's tokens only when it ends.
    pub usage: Usage,
}

#[derive(Debug, Serialize)]
#[serde(tag = "role", rename = "user")]
pub struct UserMessage<'a> {
    pub content: [Block<'a>; 1],
}

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Block<'a> {
    Text {
        text: &'a str,
    },
    /// ZCode has no signatures, but the Python SDK needs the key.
    Thinking {
        thinking: &'a str,
        signature: &'static str,
    },
    ToolUse {
        id: &'a str,
        name: &'a str,
        input: &'a Opaque,
    },
    ToolResult(ToolResult<'a>),
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct ToolResult<'a> {
    pub tool_use_id: &'a str,
    pub content: &'a str,
    pub is_error: bool,
}

/// `input_tokens` leaves out both cache counts.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_read_input_tokens: u64,
    pub cache_creation_input_tokens: u64,
}

/// The frame that ends a turn. `Additions` are the keys that Claude Code lacks.
#[derive(Debug, Serialize)]
#[serde(tag = "type", rename = "result")]
pub struct TurnResult<'a, Additions> {
    pub subtype: &'static str,
    pub is_error: bool,
    pub result: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<String>,
    pub stop_reason: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub terminal_reason: Option<&'static str>,
    pub api_error_status: Option<u16>,
    pub num_turns: u32,
    pub duration_ms: u64,
    pub duration_api_ms: u64,
    /// Zero: a Coding Plan has a quota, not a price for each token.
    pub total_cost_usd: f64,
    pub usage: Usage,
    #[serde(rename = "modelUsage")]
    pub model_usage: &'a BTreeMap<String, ModelUsage>,
    pub permission_denials: Vec<PermissionDenial<'a>>,
    pub user_message_uuids: Vec<&'a str>,
    #[serde(flatten)]
    pub additions: Additions,
}

/// A running total for one model.
#[derive(Debug, Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ModelUsage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_read_input_tokens: u64,
    pub cache_creation_input_tokens: u64,
    pub web_search_requests: u64,
    #[serde(rename = "costUSD")]
    pub cost_usd: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context_window: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct PermissionDenial<'a> {
    pub tool_name: &'a str,
    pub tool_use_id: &'a str,
    pub tool_input: &'a Opaque,
}
