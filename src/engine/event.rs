//! What the engine tells a session, free of its wire and its generations.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

pub use zcode_bridge_protocol::Opaque;
pub use zcode_bridge_protocol::zcode::{InputId, RequestId, SessionId, TaskId, ToolCallId, TurnId};

use super::ProviderError;
use crate::store::Tokens;

#[derive(Debug, Clone, PartialEq)]
pub struct EngineEvent {
    /// Absent outside turns. A subagent's events bear the turn that launched it, even after its end.
    pub turn: Option<TurnId>,
    pub kind: EventKind,
}

#[derive(Debug, Clone, PartialEq)]
pub enum EventKind {
    /// Some engines leave out `input` even on a turn that a host began.
    TurnStarted {
        input: Option<InputId>,
        by_engine: bool,
    },
    TurnEnded {
        input: Option<InputId>,
        end: TurnEnd,
        tokens: Option<Tokens>,
    },
    /// Input that was waiting has become part of the running turn.
    InputJoined(InputId),
    /// If later than a prompt's acceptance and before its turn, the only sign that the prompt died.
    PromptFailed(Revision),
    /// The engine has stopped working on the goal, whether or not it was met.
    GoalRested,
    Progress(Progress),
    Task(Task),
    Subagent(Subagent),
    /// Sent once, however often the engine repeats it.
    Request(Request),
    RequestSettled(RequestId),
}

/// A count of the session's changes of state.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Revision(pub u64);

#[derive(Debug, Clone, PartialEq)]
pub enum TurnEnd {
    Completed { response: String },
    Cancelled,
    ProviderFailed(ProviderError),
    Failed { message: String, transient: bool },
}

#[derive(Debug, Clone, PartialEq)]
pub enum Progress {
    StepStarted,
    Text(String),
    Thinking(String),
    /// The stream broke, and the open step's text and thinking no longer count.
    Retracted,
    /// `text` is the step's whole text, and wins over its deltas.
    StepEnded {
        text: Option<String>,
        tokens: Tokens,
        stop: StepStop,
    },
    /// May be repeated, the second time without the input.
    ToolCalled(ToolCall),
    ToolStarted(ToolCallId),
    ToolEnded {
        id: ToolCallId,
        output: String,
        is_error: bool,
    },
    /// The call will get no result.
    ToolRefused {
        id: ToolCallId,
        reason: String,
    },
    /// These calls are over, whether or not they had a result.
    BatchEnded(Vec<ToolCallId>),
    Retrying(Retry),
    Compacting,
    Compacted {
        manual: bool,
        tokens_before: u64,
    },
    /// Nothing to show, but the engine is at work.
    Alive,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StepStop {
    Answered,
    CallsTools,
    OutOfTokens,
}

/// The engine is about to try a failed model request again.
#[derive(Debug, Clone, PartialEq)]
pub struct Retry {
    pub attempt: u32,
    pub max_retries: u32,
    pub delay: Duration,
    pub reason: String,
    pub error: ProviderError,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ToolCall {
    pub id: ToolCallId,
    pub name: String,
    /// Always an object.
    pub input: Opaque,
    /// The call that launched the subagent which makes this one.
    pub parent: Option<ToolCallId>,
}

/// What a tool call would do, as far as the bridge can tell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action<'a> {
    /// The path is `None` if the input names none.
    Write(Option<&'a Path>),
    Shell(&'a str),
    /// Changes no file by itself.
    Harmless,
    /// An MCP tool, or one that we do not know.
    Unknown,
}

/// The engine's own tools, apart from those that need the desktop app.
pub const BUILTIN_TOOLS: [&str; 21] = [
    "Bash",
    "Edit",
    "Write",
    "js",
    "Read",
    "Glob",
    "Grep",
    "WebFetch",
    "WebSearch",
    "TodoRead",
    "TodoWrite",
    "Agent",
    "Task",
    "TaskOutput",
    "TaskStop",
    "SendMessage",
    "Skill",
    ASK_USER_QUESTION,
    ENTER_PLAN_MODE,
    EXIT_PLAN_MODE,
    "WaitForMcpServers",
];
pub const ASK_USER_QUESTION: &str = "AskUserQuestion";
pub const ENTER_PLAN_MODE: &str = "EnterPlanMode";
pub const EXIT_PLAN_MODE: &str = "ExitPlanMode";
/// Two names for the tool that launches a subagent.
pub const SUBAGENT_TOOLS: [&str; 2] = ["Agent", "Task"];

/// The names under which engines offer a tool that runs any JavaScript. Older ones run it unasked in plan mode.
pub const SCRIPT_TOOLS: [&str; 2] = ["js", "mcp__node_repl__js"];

/// The start of the names of an MCP server's tools. The engine rewrites what a tool's name may not hold.
pub fn mcp_tool_prefix(server: &str) -> String {
    let mut name: Vec<char> =
        server.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect();
    name.dedup_by(|a, b| (*a, *b) == ('_', '_'));
    format!("mcp__{}", String::from_iter(name))
}

impl ToolCall {
    pub fn action(&self) -> Action<'_> {
        let text = |key| self.input.get(key).and_then(Opaque::as_str);
        match self.name.as_str() {
            "Write" | "Edit" => Action::Write(text("file_path").map(Path::new)),
            "Bash" => Action::Shell(text("command").unwrap_or_default()),
            name if name != "js" && BUILTIN_TOOLS.contains(&name) => Action::Harmless,
            _ => Action::Unknown,
        }
    }

    /// The tool's name with its path or command, on one short line.
    pub fn summary(&self) -> String {
        const LONGEST: usize = 120;
        let subject = ["file_path", "command", "pattern", "url", "query", "description"]
            .into_iter()
            .find_map(|key| self.input.get(key)?.as_str());
        let Some(subject) = subject.map(str::trim) else { return self.name.clone() };
        let shown: String = subject.chars().take_while(|&c| c != '\n').take(LONGEST).collect();
        format!("{}({shown}{})", self.name, if shown.len() < subject.len() { "…" } else { "" })
    }
}

/// Work that goes on in the background.
#[derive(Debug, Clone, PartialEq)]
pub struct Task {
    pub id: TaskId,
    pub call: Option<ToolCallId>,
    pub is_subagent: bool,
    pub running: bool,
}

#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
pub struct Subagent {
    pub agent_id: String,
    pub agent_type: String,
    /// The tool call that launched it.
    #[schemars(with = "Option<String>")]
    pub tool_use_id: Option<ToolCallId>,
    /// The engine's own word.
    pub status: String,
}

impl Subagent {
    pub fn is_running(&self) -> bool {
        ["running", "started", "pending", "waiting", "blocked", "async_launched"].contains(&self.status.as_str())
    }

    pub fn succeeded(&self) -> bool {
        ["completed", "success"].contains(&self.status.as_str())
    }
}

/// The engine waits for an [`Answer`] to this.
#[derive(Debug, Clone, PartialEq)]
pub struct Request {
    pub id: RequestId,
    pub kind: RequestKind,
    pub call: ToolCall,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RequestKind {
    /// May this tool call run?
    Permission,
    /// The agent has questions for the user, in the input's `questions`.
    Questions,
    /// The agent wants its plan approved, and to leave plan mode.
    Plan,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Answer {
    Allow,
    /// Run the call with this input instead.
    AllowChanged(Opaque),
    /// From each question's text to its answer.
    Answers(BTreeMap<String, Opaque>),
    /// The model reads the reason.
    Deny(String),
}

/// What the engine says of itself when it is asked.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Status {
    pub busy: bool,
    /// Differs from the last one if any work was done in between.
    pub odometer: [u64; 4],
    /// The last message, if it is a whole answer from the agent.
    pub answer: Option<String>,
    /// The engine's word for the goal's state, if there is a goal.
    pub goal: Option<String>,
    pub context_used: u64,
}

impl Status {
    pub fn goal_met(&self) -> bool {
        self.goal.as_deref() == Some("complete")
    }
}
