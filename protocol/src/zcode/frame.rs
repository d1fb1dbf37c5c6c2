//! The envelope. It resembles JSON-RPC, but a `jsonrpc` key is refused.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::events::{SessionEvent, StateUpdate};
use super::requests::EngineRequest;
use crate::lenient;

pub mod code {
    pub const METHOD_NOT_FOUND: i64 = -32601;
    pub const INVALID_PARAMS: i64 = -32602;
    /// Not stored, or not loaded.
    pub const SESSION_UNAVAILABLE: i64 = -32004;
    pub const BUSY: i64 = -32010;
    pub const MODEL_UNAVAILABLE: i64 = -32031;
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum FrameId {
    Number(u64),
    Text(String),
}

lenient! {
    pub struct RpcError {
        pub code: i64,
        pub message: String,
        pub data: ErrorData,
    }

    pub struct ErrorData {
        pub code: String,
    }
}

/// A frame from the engine.
#[derive(Debug)]
pub enum Incoming<'a> {
    Response { id: FrameId, outcome: Result<&'a RawValue, RpcError> },
    Request { id: FrameId, request: Box<EngineRequest> },
    Notification { method: String, params: &'a RawValue },
}

/// The notifications that a host acts on.
#[derive(Debug)]
pub enum Notification {
    Session(Box<SessionEvent>),
    State(StateUpdate),
    Other,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    id: Option<FrameId>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

impl<'a> Incoming<'a> {
    /// Returns `None` for a line that is no frame at all.
    pub fn decode(line: &'a str) -> Option<Self> {
        let Envelope { id, method, params, result, error } = serde_json::from_str(line).ok()?;
        Some(match (id, method) {
            (Some(id), Some(method)) => Self::Request { id, request: Box::new(EngineRequest::decode(method, params)) },
            (None, Some(method)) => Self::Notification { method, params: params.unwrap_or(RawValue::NULL) },
            (Some(id), None) if error.is_some() => Self::Response { id, outcome: Err(lenient::read(error)) },
            (Some(id), None) => Self::Response { id, outcome: Ok(result.unwrap_or(RawValue::NULL)) },
            (None, None) => return None,
        })
    }
}

impl Notification {
    pub fn decode(method: &str, params: &RawValue) -> Self {
        match method {
            "session/event" => SessionEvent::decode(params).map_or(Self::Other, |event| Self::Session(Box::new(event))),
            "state.updated" => Self::State(lenient::read(Some(params))),
            _ => Self::Other,
        }
    }
}

/// A frame to the engine.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Outgoing<'a, Body> {
    Request { id: u64, method: &'a str, params: &'a Body },
    Result { id: &'a FrameId, result: &'a Body },
    Error { id: &'a FrameId, error: &'a Body },
}
