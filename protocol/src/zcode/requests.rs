//! What the engine asks of its host, and the replies. A reply with a stray key counts as a failure.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::value::RawValue;

use super::frame::code;
use super::{RequestId, ToolCallId, TurnId};
use crate::Opaque;
use crate::lenient::read;

#[derive(Debug)]
pub enum EngineRequest {
    RuntimePreferences,
    ReplyLanguage,
    OfficialMcpAuthHeaders,
    ProviderRuntimeHeaders,
    Permission(Interaction),
    UserInput(Interaction),
    Unknown(String),
}

impl EngineRequest {
    pub fn decode(method: String, params: Option<&RawValue>) -> Self {
        match method.as_str() {
            "session/requestRuntimePreferences" => Self::RuntimePreferences,
            "session/readReplyLanguage" => Self::ReplyLanguage,
            "interaction/requestOfficialMcpAuthHeaders" => Self::OfficialMcpAuthHeaders,
            "interaction/requestProviderRuntimeHeaders" => Self::ProviderRuntimeHeaders,
            "interaction/requestPermission" => Self::Permission(read(params)),
            "interaction/requestUserInput" => Self::UserInput(read(params)),
            _ => Self::Unknown(method),
        }
    }
}

lenient! {
    /// A request for permission or for the user's input.
    pub struct Interaction {
        pub request_id: Option<RequestId>,
        pub turn_id: Option<TurnId>,
        pub tool_call_id: ToolCallId,
        pub tool_name: String,
        pub input: Opaque,
        pub questions: Opaque,
        pub schema: InteractionSchema,
        /// Present when a subagent asks.
        pub origin: Option<Origin>,
    }

    pub struct InteractionSchema {
        /// `plan_approval` for `ExitPlanMode`.
        pub interaction: String,
    }

    pub struct Origin {
        pub agent_id: String,
        pub parent_tool_call_id: Option<ToolCallId>,
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RuntimePreferences {
    pub native_search_enhancements_enabled: bool,
    /// Engines before 4.0 refuse this key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_always_background_enabled: Option<bool>,
}

#[derive(Debug, Serialize)]
pub struct ReplyLanguage {
    /// The one place where the engine wants `null`.
    pub language: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct OfficialAuthRefusal {
    pub ok: bool,
    pub reason: &'static str,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RuntimeHeadersRefusal {
    pub headers_applied: bool,
    pub error_message: &'static str,
}

/// There is no `permissionUpdates` here on purpose: they would outlive the session.
#[derive(Debug, Serialize)]
#[serde(tag = "decision", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum PermissionReply {
    Allow,
    Modify { modified_input: Opaque },
    Deny { reason: String },
}

#[derive(Debug, Serialize)]
#[serde(tag = "action", rename_all = "camelCase")]
pub enum UserInputReply {
    Accept { content: UserInput },
    Decline { reason: String },
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum UserInput {
    /// From each question's text to its answer.
    Answers(BTreeMap<String, Opaque>),
    /// `approve` accepts a plan; other text refuses it and reaches the model.
    Answer(String),
}

#[derive(Debug, Serialize)]
pub struct MethodNotFound {
    code: i64,
    message: String,
}

impl MethodNotFound {
    pub fn new(method: &str) -> Self {
        Self { code: code::METHOD_NOT_FOUND, message: format!("Method not found: {method}") }
    }
}
