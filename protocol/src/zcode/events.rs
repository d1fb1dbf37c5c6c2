//! The notifications `session/event` and `state.updated`.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{InputId, RequestId, SessionId, TaskId, ToolCallId, TurnId};
use crate::Opaque;
use crate::lenient::read;

#[derive(Debug)]
pub struct SessionEvent {
    pub session_id: Option<SessionId>,
    pub turn_id: Option<TurnId>,
    pub seq: Option<u64>,
    pub event_id: String,
    pub payload: Payload,
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "it lives in a box, and only while one event is read")]
pub enum Payload {
    TurnStarted(TurnStarted),
    TurnCompleted(TurnCompleted),
    TurnFailed(TurnFailed),
    SteerQueued(SteerQueued),
    SteerDrained(SteerDrained),
    Streaming(Streaming),
    Tool(ToolUpdate),
    PermissionResolved(PermissionResolved),
    StreamRecovery(StreamRecovery),
    Updated(Box<Updated>),
    TitleUpdated,
    Other,
}

impl SessionEvent {
    pub fn decode(params: &RawValue) -> Option<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Envelope<'a> {
            r#type: String,
            #[serde(borrow)]
            session_id: Option<&'a RawValue>,
            turn_id: Option<&'a RawValue>,
            seq: Option<&'a RawValue>,
            event_id: Option<&'a RawValue>,
            payload: Option<&'a RawValue>,
        }
        let event: Envelope<'_> = serde_json::from_str(params.get()).ok()?;
        let body = event.payload;
        let payload = match event.r#type.as_str() {
            "turn.started" => Payload::TurnStarted(read(body)),
            "turn.completed" => Payload::TurnCompleted(read(body)),
            "turn.failed" => Payload::TurnFailed(read(body)),
            "turn.steerQueued" => Payload::SteerQueued(read(body)),
            "turn.steerDrained" => Payload::SteerDrained(read(body)),
            "model.streaming" => Payload::Streaming(read(body)),
            "tool.updated" => Payload::Tool(read(body)),
            "permission.resolved" => Payload::PermissionResolved(read(body)),
            "streamRecovery.updated" => Payload::StreamRecovery(read(body)),
            "session.updated" => Payload::Updated(read(body)),
            "session.titleUpdated" => Payload::TitleUpdated,
            _ => Payload::Other,
        };
        Some(Self {
            session_id: read(event.session_id),
            turn_id: read(event.turn_id),
            seq: read(event.seq),
            event_id: read(event.event_id),
            payload,
        })
    }
}

lenient! {
    pub struct TurnStarted {
        pub input_id: Option<InputId>,
        /// Present when the engine, not a host, began the turn.
        pub input_source: Option<String>,
    }

    pub struct TurnCompleted {
        pub input_id: Option<InputId>,
        /// `success`, `cancelled`, or a name that begins with `error_`.
        pub result_type: String,
        /// The text of the last model step only.
        pub response: String,
        pub usage: Option<Usage>,
    }

    pub struct TurnFailed {
        pub input_id: Option<InputId>,
        pub error: ErrorDetail,
    }

    pub struct Usage {
        /// Includes both cache counts.
        pub input_tokens: u64,
        /// Includes reasoning.
        pub output_tokens: u64,
        pub cache_read_tokens: u64,
        pub cache_write_tokens: u64,
    }

    pub struct ErrorDetail {
        pub code: Option<Code>,
        pub message: String,
        pub detail: String,
        /// The innermost cause. Older engines give the whole chain in `cause` instead.
        pub underlying_error_message: String,
        pub cause: Option<Cause>,
        pub attribution: Attribution,
    }

    pub struct Attribution {
        pub source: String,
        pub reason: String,
        pub provider_id: Option<String>,
        pub status_code: Option<u16>,
        pub provider_error_code: Option<Code>,
        pub retryable: Option<bool>,
    }

    pub struct SteerQueued {
        pub pending_input_id: String,
        pub input_id: Option<InputId>,
    }

    pub struct SteerDrained {
        pub pending_input_ids: Vec<String>,
    }

    pub struct Streaming {
        pub kind: StreamingKind,
        pub delta: String,
        pub tool_call_id: ToolCallId,
        pub tool_name: String,
        pub input: Opaque,
    }

    pub struct ToolUpdate {
        pub kind: ToolUpdateKind,
        pub tool_call_id: ToolCallId,
        pub tool_call_ids: Vec<ToolCallId>,
        pub tool_name: Option<String>,
        /// Usually absent: the `tool_call` streaming event carried it.
        pub input: Opaque,
        pub parent_tool_call_id: Option<ToolCallId>,
        pub result: ToolResult,
        pub error: ErrorDetail,
    }

    pub struct ToolResult {
        pub success: Option<bool>,
        /// A string on every engine seen so far.
        pub content: Opaque,
        pub error: ErrorDetail,
    }

    pub struct PermissionResolved {
        pub request_id: Option<RequestId>,
        pub tool_call_id: ToolCallId,
        pub decision: String,
        pub reason: String,
    }

    pub struct StreamRecovery {
        /// Present only when the open step's output is withdrawn.
        pub discarded_text_bytes: Option<u64>,
    }

    /// Every other event of the engine, with its name removed. Its keys tell which it is.
    pub struct Updated {
        /// With `iteration`, which the request of a compaction lacks: a model step begins.
        pub message_count: Option<u64>,
        pub iteration: Option<u64>,
        /// A model step ends.
        pub stop_reason: Option<String>,
        pub content: Option<String>,
        pub usage: Option<Usage>,
        pub query_source: Option<String>,
        /// One HTTP attempt, such as `model_retry_scheduled`.
        pub r#type: String,
        pub attempt: u32,
        pub max_attempts: u32,
        pub delay_ms: f64,
        pub retry_after_ms: Option<f64>,
        pub reason: String,
        pub message: String,
        pub status_code: Option<u16>,
        pub provider_error_code: Option<Code>,
        /// With `status`: a background task.
        pub task_id: Option<TaskId>,
        pub task_kind: String,
        pub tool_call_id: Option<ToolCallId>,
        pub status: Option<String>,
        /// With `status`: a subagent.
        pub agent_id: Option<String>,
        pub agent_type: String,
        pub parent_tool_call_id: Option<ToolCallId>,
        /// With `status`: compaction.
        pub operation_id: Option<String>,
        /// The history was compacted.
        pub summarized_message_count: Option<u64>,
        pub trigger: String,
        pub pre_compact_token_count: u64,
    }

    pub struct StateUpdate {
        pub session_id: Option<SessionId>,
        pub revision: u64,
        pub reason: StateReason,
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StreamingKind {
    TextDelta,
    ReasoningDelta,
    ToolCall,
    #[default]
    Other,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolUpdateKind {
    Scheduled,
    Started,
    Result,
    Error,
    Batch,
    #[default]
    Other,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StateReason {
    /// Never the end of a turn: one engine sends it before the turn starts.
    #[serde(alias = "session_compacted")]
    PromptCompleted,
    #[serde(alias = "session_compact_failed", alias = "session_compact_cancelled")]
    PromptFailed,
    #[serde(rename = "goal_continuation_completed", alias = "goal_continuation_failed")]
    GoalContinuationEnded,
    #[default]
    Other,
}

/// An error code. The engine writes strings, but a provider's number may pass through.
#[derive(Debug, Clone, Deserialize)]
#[serde(untagged)]
pub enum Code {
    Text(String),
    Number(i64),
}

impl From<Code> for String {
    fn from(code: Code) -> Self {
        match code {
            Code::Text(text) => text,
            Code::Number(number) => number.to_string(),
        }
    }
}

/// Read strictly, so that the parser's limit on nesting bounds the chain.
#[derive(Debug, Clone, Deserialize)]
#[serde(untagged)]
pub enum Cause {
    Text(String),
    Error { code: Option<Code>, message: Option<String>, cause: Option<Box<Cause>> },
}
