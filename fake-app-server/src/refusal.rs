//! The errors with which the engine answers a request.

use serde::Serialize;
use serde_json::{Value, json};

use crate::json::present;
use crate::strict::Issue;

pub type Answer = Result<Value, Refusal>;

#[derive(Debug, Clone, Serialize)]
pub struct Refusal {
    pub code: i64,
    pub message: String,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub data: Value,
}

impl Refusal {
    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: Value::Null }
    }

    pub fn with(self, data: Value) -> Self {
        Self { data, ..self }
    }

    /// An exception that no handler caught.
    pub fn thrown(message: impl Into<String>, code: Option<&str>) -> Self {
        let message = message.into();
        let stack = format!("Error: {message}\n    at handleMessage (zcode.cjs:1:1)");
        let data = json!({"name": "Error", "stack": stack, "code": code});
        Self::new(-32603, message).with(present(data))
    }

    pub fn not_found(session_id: &str) -> Self {
        Self::new(-32004, format!("Session not found: {session_id}"))
    }

    pub fn busy(message: &str) -> Self {
        Self::new(-32010, message)
    }
}

impl From<Issue> for Refusal {
    fn from(issue: Issue) -> Self {
        Self::new(-32602, format!("Invalid params — {issue}"))
    }
}

impl From<std::io::Error> for Refusal {
    fn from(error: std::io::Error) -> Self {
        Self::thrown(error.to_string(), None)
    }
}
