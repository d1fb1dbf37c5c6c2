//! What the bridge adds to Claude Code's stream-json. The published JSON Schema is made from these types.

use schemars::JsonSchema;
use serde::Serialize;

use crate::engine::{Subagent, Task};
use crate::session::{Failure, Notice, TurnReport, Verdict};
use crate::store::Tokens;
use crate::supervisor::PacketDraft;

/// The keys and frames that zcode-bridge adds to Claude Code's stream-json.
#[derive(JsonSchema)]
#[schemars(untagged, title = "zcode-bridge additions to stream-json")]
pub enum Additions {
    Result(Box<ResultAdditions>),
    System(BridgeFrame),
    User(Box<UserAdditions>),
}

/// Keys of every `result` frame.
#[derive(Serialize, JsonSchema)]
pub struct ResultAdditions {
    pub supervisor: Verdict,
    /// Why the turn did not run to its end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    pub subagents: Vec<Subagent>,
    /// In the claw dialect, the older turns that share this result.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub earlier_turns: Vec<EarlierTurn>,
}

#[derive(Serialize, JsonSchema)]
pub struct EarlierTurn {
    pub supervisor: Verdict,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    pub tokens: Tokens,
}

/// Keys that a client may add to a `user` frame.
#[derive(JsonSchema)]
pub struct UserAdditions {
    /// Of the form that Claude Code takes.
    pub message: serde_json::Map<String, serde_json::Value>,
    /// The task packet for this turn.
    pub packet: Option<PacketDraft>,
    /// Join the running turn, and share its result.
    pub steer: Option<bool>,
    /// Work on the text until the engine judges it done.
    pub goal: Option<bool>,
}

/// `system` frames of our own.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "type")]
pub enum BridgeFrame {
    #[serde(rename = "system")]
    Notice(Notice),
    #[serde(rename = "system")]
    Report(Box<Report>),
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "subtype", rename_all = "snake_case")]
pub enum Report {
    /// A turn that a dead bridge left unfinished.
    TurnRecovered { message: String, supervisor: Box<Verdict> },
    /// Background work began or ended. `stop_task` takes its id.
    BackgroundTask { task_id: String, tool_use_id: Option<String>, running: bool },
}

impl BridgeFrame {
    pub fn recovered(report: &TurnReport) -> Self {
        Self::Report(Box::new(Report::TurnRecovered { message: report.text(), supervisor: Box::new(report.verdict()) }))
    }

    pub fn task(Task { id, call, running, .. }: Task) -> Self {
        Self::Report(Box::new(Report::BackgroundTask { task_id: id.0, tool_use_id: call.map(|call| call.0), running }))
    }
}
