//! How a turn ended: the one record that every front end words in its own way.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::PromptId;
use crate::engine::{EngineError, Opaque, ProviderError, Subagent, ToolCallId};
use crate::store::{StoreError, Tokens, TurnRecord};
use crate::supervisor::{Audit, BeginError};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TurnReport {
    /// The prompt that began the turn, then any that joined it.
    #[serde(skip)]
    pub prompts: Vec<PromptId>,
    /// Its number in the session, unless it was refused before it got one.
    pub turn: Option<u32>,
    /// The agent's last words. After a failure they may be cut short.
    pub answer: String,
    pub failure: Option<Failure>,
    /// Absent if the prompt never ran, or if the bridge had no time left to look.
    pub audit: Option<Audit>,
    pub under_packet: bool,
    pub model: String,
    pub tokens: Tokens,
    pub steps: u32,
    pub tool_calls: u32,
    /// Whether any tool began to run. If not, sending the prompt again is safe.
    pub ran_tool: bool,
    pub repairs: u32,
    pub duration_ms: u64,
    pub denials: Vec<Denial>,
    pub subagents: Vec<Subagent>,
}

/// The verdict on a turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Success,
    /// The agent finished or was stopped, and its work broke a rule.
    AuditFailed,
    RunTimeout,
    Aborted,
    /// The turn failed for a reason that no other state names.
    CliError,
    /// The provider failed, nothing changed, and trying again can help.
    RetryableProviderError,
    /// The provider failed, but the changes so far pass the audit and validation.
    PartialSuccess,
    /// The provider failed, and left changes that are not known to be good.
    UnsafePartial,
}

/// Why a turn did not run to its end, or a session did not start.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    /// What happened, and what to do.
    pub message: String,
    /// Whether the same request may succeed if it is made again soon.
    pub transient: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<Box<ProviderError>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    /// A prompt, packet or setting that cannot be used.
    BadInput,
    /// ZCode or a key is missing, or ZCode does not start.
    NoEngine,
    CannotResume,
    /// The workspace or the state directory cannot be used.
    Storage,
    Provider,
    /// The engine reported a fault of its own.
    Engine,
    /// The engine exited or hung during the turn.
    EngineLost,
    /// The bridge was killed during the turn.
    BridgeLost,
    Stalled,
    TimedOut,
    Cancelled,
    /// The bridge was told to end.
    Signalled,
    MaxTurns,
    /// A denied tool call ran anyway.
    Breach,
    NoSubagent,
    GoalUnmet,
    /// A limit on queued prompts or unsent output was passed.
    Overflow,
}

/// A tool call that was not allowed to run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Denial {
    pub id: ToolCallId,
    pub tool: String,
    /// Kept out of the store, since it can be a whole file.
    #[serde(skip)]
    pub input: Opaque,
    pub summary: String,
    /// How the user can allow it, where there is a way.
    pub remedy: Option<String>,
}

/// The `supervisor` object of a result.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Verdict {
    pub state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<u32>,
    /// Absent if the bridge did not look at the files.
    #[serde(flatten)]
    pub audit: Option<Audit>,
    pub repairs: u32,
}

impl TurnReport {
    /// The report on prompts that never ran.
    pub fn refusal(prompts: Vec<PromptId>, failure: Failure) -> Self {
        Self { prompts, failure: Some(failure), ..Self::default() }
    }

    /// The report on a turn whose bridge died.
    pub fn lost(audit: Option<Audit>) -> Self {
        let message = "The bridge ended during this turn. Its prompt was not sent again. Edits made since then \
                       cannot be told apart from the agent's.";
        Self { audit, ran_tool: true, ..Self::refusal(Vec::new(), Failure::new(FailureKind::BridgeLost, message)) }
    }

    /// Reads the report of a recorded turn, unless that is unfinished.
    pub fn of(record: &TurnRecord) -> Option<Self> {
        serde_json::from_str(&record.closed.as_ref()?.1.report).ok()
    }

    pub fn state(&self) -> State {
        let passed = self.audit.as_ref().is_some_and(Audit::passed);
        let Some(failure) = &self.failure else { return if passed { State::Success } else { State::AuditFailed } };
        match failure.kind {
            FailureKind::TimedOut | FailureKind::Stalled => State::RunTimeout,
            FailureKind::Cancelled | FailureKind::Signalled | FailureKind::BridgeLost => State::Aborted,
            FailureKind::Breach | FailureKind::NoSubagent => State::AuditFailed,
            FailureKind::Provider if self.changed_count() > 0 => {
                let validated = self.audit.as_ref().is_some_and(Audit::validation_passed);
                if passed && validated { State::PartialSuccess } else { State::UnsafePartial }
            }
            FailureKind::Provider if failure.transient => State::RetryableProviderError,
            _ => State::CliError,
        }
    }

    pub fn is_error(&self) -> bool {
        self.state() != State::Success
    }

    pub fn changed_count(&self) -> usize {
        self.audit.as_ref().map_or(0, |audit| audit.changed_count)
    }

    pub fn verdict(&self) -> Verdict {
        let audit = self.audit.as_ref().map(Audit::abridged);
        Verdict { state: self.state(), turn: self.turn, audit, repairs: self.repairs }
    }

    /// Why the turn is an error: its failure, then what the audit rejected.
    pub fn reasons(&self) -> Vec<String> {
        let rejection = self.audit.as_ref().filter(|audit| !audit.passed()).map(Audit::reasons);
        self.failure.iter().map(|failure| failure.message.trim_end().to_owned()).chain(rejection).collect()
    }

    /// The reasons, if any, and then the answer.
    pub fn text(&self) -> String {
        let mut paragraphs = self.reasons();
        paragraphs.extend(Some(self.answer.clone()).filter(|answer| !answer.is_empty()));
        paragraphs.join("\n\n")
    }

    /// For a turn that was audited after a crash, to go with the next result.
    pub fn recovery_note(&self) -> String {
        let (turn, changed) = (self.turn.unwrap_or_default(), self.changed_count());
        format!("Turn {turn} was cut short, with {changed} changed files. {}", self.text())
    }

    /// What someone who sees only the answer would miss.
    pub fn notes(&self) -> Vec<String> {
        const MOST_DENIALS: usize = 5;
        let mut notes: Vec<String> = (self.denials.iter().take(MOST_DENIALS))
            .map(|denial| format!("Denied {}. {}", denial.summary, denial.remedy.as_deref().unwrap_or_default()))
            .map(|note| note.trim_end().to_owned())
            .collect();
        if self.denials.len() > MOST_DENIALS {
            notes.push(format!("Denied {} more tool calls.", self.denials.len() - MOST_DENIALS));
        }
        if self.under_packet && self.failure.is_none() && self.changed_count() == 0 {
            notes.push("The turn changed no files.".to_owned());
        }
        notes
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), transient: false, provider: None }
    }

    pub(super) fn engine_lost(how: &str) -> Self {
        let advice = "The prompt was not sent again. The next one resumes this conversation.";
        Self::new(FailureKind::EngineLost, format!("{how} {advice}").replace("\n ", "\n"))
    }

    /// For an error during start-up, when no prompt has been sent.
    pub(super) fn of_start(error: EngineError) -> Self {
        match error {
            EngineError::Gone(_) | EngineError::Refused { .. } | EngineError::Silent { .. } => {
                let message = format!("ZCode did not start. {error} Run `zcode-bridge doctor` to look further.");
                Self::new(FailureKind::NoEngine, message.replace("\n ", "\n"))
            }
            other => other.into(),
        }
    }
}

impl From<EngineError> for Failure {
    fn from(error: EngineError) -> Self {
        let kind = match error {
            EngineError::NotFound(_)
            | EngineError::NoRuntime(_)
            | EngineError::NoKey(_)
            | EngineError::NoKeyForHost { .. }
            | EngineError::ProviderRefused(_)
            | EngineError::Io { .. } => FailureKind::NoEngine,
            EngineError::UnknownModel { .. } | EngineError::Setting(_) => FailureKind::BadInput,
            EngineError::UnknownSession(_) => FailureKind::CannotResume,
            EngineError::Refused { .. } => FailureKind::Engine,
            EngineError::Silent { .. } | EngineError::Gone(_) => return Self::engine_lost(&error.to_string()),
        };
        Self::new(kind, error.to_string())
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        let unknown = matches!(error, StoreError::UnknownSession(_) | StoreError::AmbiguousSession(_));
        Self::new(if unknown { FailureKind::CannotResume } else { FailureKind::Storage }, error.to_string())
    }
}

impl From<BeginError> for Failure {
    fn from(error: BeginError) -> Self {
        let kind = if matches!(error, BeginError::Packet(_)) { FailureKind::BadInput } else { FailureKind::Storage };
        Self { transient: matches!(error, BeginError::Busy(_)), ..Self::new(kind, error.to_string()) }
    }
}

impl From<ProviderError> for Failure {
    fn from(error: ProviderError) -> Self {
        let (message, transient) = (error.to_string(), error.retryable);
        Self { kind: FailureKind::Provider, message, transient, provider: Some(Box::new(error)) }
    }
}
