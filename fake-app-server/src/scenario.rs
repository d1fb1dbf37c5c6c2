//! The scenario file: what the fake's model does, and which faults to play.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Profile;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    pub profile: Profile,
    /// The first rule that matches a prompt is played. With none, it is echoed.
    pub turns: Vec<Rule>,
    /// Any other key fails each turn as the provider would.
    pub api_key: Option<String>,
    pub startup: Option<Startup>,
    /// By default `before` on the registry profile, and `after` on the others.
    pub prompt_completed: Option<Notice>,
    /// Lets a turn's first events overtake the response to its send.
    pub late_accept: bool,
    pub deltas: Deltas,
    /// Extra copies of each permission or input request, sent at once.
    pub repeat_requests: usize,
    /// Stops that are acknowledged and do nothing.
    pub ignore_stop: Vec<StopKind>,
    /// Outlives the end of stdin and every signal that can be caught.
    pub ignore_shutdown: bool,
    /// The real wait between provider retries, whatever wait they announce.
    pub retry_delay_ms: u64,
    /// Bytes of hidden history added to the snapshot of a resume.
    pub resume_padding: usize,
    pub goal: GoalScript,
    /// Names for `plugins/list`.
    pub plugins: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// A substring of the prompt. Without one, the rule matches all prompts.
    pub when: Option<String>,
    pub steps: Vec<Step>,
}

/// One thing that the model does, or that befalls the engine.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Step {
    Think(String),
    Say(String),
    /// This many text deltas.
    Deltas(usize),
    /// Streams this text, then discards it as after a broken stream.
    Retract(String),
    /// An automatic compaction inside the turn.
    Compact,

    Write {
        path: PathBuf,
        content: String,
    },
    Edit {
        path: PathBuf,
        old: String,
        new: String,
    },
    Read(PathBuf),
    Bash(String),
    /// A Bash task that outlives its call; `then` is the turn that it wakes.
    Background {
        bash: String,
        then: Option<Vec<Step>>,
    },
    Mcp {
        server: String,
        tool: String,
        #[serde(default)]
        input: Map<String, Value>,
    },
    /// Any other tool, with a canned result.
    Tool {
        name: String,
        #[serde(default)]
        input: Map<String, Value>,
        #[serde(default)]
        result: String,
    },
    /// A read whose result has this many bytes.
    HugeResult(usize),
    Ask {
        question: String,
        options: Vec<String>,
    },
    EnterPlan,
    ExitPlan(String),
    Subagent(Subagent),
    /// Several tool calls in one model step.
    Parallel(Vec<Step>),
    /// A tool call that runs without a request, as under a stored rule.
    Unasked(Box<Step>),

    Sleep(u64),
    WaitFor(PathBuf),
    WaitForSteer,
    /// Waits until the turn is stopped.
    Stall,
    /// Plays a step while the counters of `session/read` advance.
    Quiet(Box<Step>),
    /// Creates an empty file, to tell a test how far the turn has come.
    Touch(PathBuf),

    ProviderError(ProviderError),
    /// Fails the turn with these messages as nested causes, outermost first.
    Fail(Vec<String>),
    /// The prompt fails before `turn.started`.
    DieEarly,
    /// The turn ends here, with no closing event or notice.
    NoEnd,
    Crash {
        #[serde(default = "failure_code")]
        code: u8,
        #[serde(default)]
        stderr: String,
    },
    /// From here on, the engine reads and never writes.
    Hang,
    /// The session is unloaded once this turn is over.
    Unload,
    /// A turn that the engine starts itself, once idle and once `after` exists.
    Wake {
        after: Option<PathBuf>,
        steps: Vec<Step>,
    },
    /// A line for stdout, as it stands.
    Raw(String),
    Stderr(String),
    Event {
        #[serde(rename = "type")]
        kind: String,
        #[serde(default)]
        payload: Map<String, Value>,
    },
    /// A request to the host; the turn waits for any reply.
    Request {
        method: String,
        #[serde(default)]
        params: Map<String, Value>,
    },
    /// Recorded frames, in place of all of the turn's own events.
    Replay(PathBuf),
    /// Like `replay`, for one turn (counted from 0) of a longer recording.
    ReplayTurn {
        path: PathBuf,
        turn: usize,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subagent {
    #[serde(rename = "type", default = "general_purpose")]
    pub kind: String,
    #[serde(default = "general_purpose")]
    pub description: String,
    /// Whether the model asks for the background, which 4.0 may impose anyway.
    #[serde(default)]
    pub background: bool,
    pub steps: Vec<Step>,
    /// The turn that it wakes, if it ran in the background.
    pub then: Option<Vec<Step>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProviderError {
    pub code: String,
    pub message: Option<String>,
    /// How many attempts fail before one succeeds. By default all of them do.
    pub times: Option<u32>,
    /// Hides the provider's code in the message of a nested cause.
    #[serde(default)]
    pub nested: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Startup {
    Exit {
        #[serde(default = "failure_code")]
        code: u8,
        #[serde(default)]
        stderr: String,
    },
    Hang,
    /// Writes lines that are not frames, and answers nothing.
    Babble,
    /// A script with no embedded catalogue, which needs the built-in file.
    NoCatalogue,
    Sleep(u64),
    WaitFor(PathBuf),
}

/// When `prompt_completed` comes, relative to its turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notice {
    Before,
    After,
    /// This long after the turn, during which a send is refused as busy.
    AfterMs(u64),
    Never,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Deltas {
    /// One delta for each word.
    #[default]
    Words,
    None,
    /// Each frame is sent twice, under the same `seq`.
    Repeated,
    /// Deltas have no message id.
    Anonymous,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopKind {
    Session,
    V4,
}

/// The verdicts of the engine's goal verifier.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GoalScript {
    /// How often the verifier asks for another turn before the goal ends.
    pub continuations: u64,
    pub ends: GoalEnd,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GoalEnd {
    #[default]
    Complete,
    /// The verifier fails with no next action: the goal stays active, and idle.
    Stuck,
}

fn failure_code() -> u8 {
    1
}

fn general_purpose() -> String {
    "general-purpose".into()
}

#[derive(Debug, thiserror::Error)]
pub enum ScenarioError {
    #[error("cannot read the scenario {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("the scenario {} is not valid: {cause}", path.display())]
    Invalid { path: PathBuf, cause: String },
}

impl Scenario {
    /// Reads and checks a scenario. Recordings are sought beside the file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ScenarioError> {
        let path = path.as_ref();
        let text = fs::read_to_string(path).map_err(|cause| ScenarioError::Read { path: path.into(), cause })?;
        let directory = path.parent().unwrap_or(Path::new(""));
        Self::parse(&text, directory).map_err(|cause| ScenarioError::Invalid { path: path.into(), cause })
    }

    fn parse(text: &str, directory: &Path) -> Result<Self, String> {
        let mut scenario: Self =
            serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| error.to_string())?;
        for rule in &mut scenario.turns {
            match rule.steps.as_mut_slice() {
                [Step::Replay(path) | Step::ReplayTurn { path, .. }] => {
                    *path = directory.join(&*path);
                    if !path.is_file() {
                        return Err(format!("no recording at {}", path.display()));
                    }
                }
                [Step::DieEarly] => {}
                steps => check(steps)?,
            }
        }
        Ok(scenario)
    }

    pub(crate) fn steps_for(&self, prompt: &str) -> Vec<Step> {
        let matches = |rule: &&Rule| prompt.contains(rule.when.as_deref().unwrap_or(""));
        match self.turns.iter().find(matches) {
            Some(rule) => rule.steps.clone(),
            None => vec![Step::Say("You said: {prompt}".into())],
        }
    }
}

fn check(steps: &[Step]) -> Result<(), String> {
    steps.iter().try_for_each(|step| match step {
        Step::Replay(_) | Step::ReplayTurn { .. } | Step::DieEarly => {
            Err("`replay`, `replay_turn` and `die_early` must be a rule's only step".into())
        }
        Step::Parallel(calls) if calls.is_empty() || !calls.iter().all(Step::is_tool_call) => {
            Err("`parallel` takes one or more tool calls".into())
        }
        Step::Unasked(call) if !call.is_tool_call() => Err("`unasked` takes a tool call".into()),
        Step::Fail(messages) if messages.is_empty() => Err("`fail` needs a message".into()),
        Step::Unasked(inner) | Step::Quiet(inner) => check(std::slice::from_ref(inner)),
        Step::Parallel(steps) | Step::Wake { steps, .. } => check(steps),
        Step::Background { then, .. } => check(then.as_deref().unwrap_or_default()),
        Step::Subagent(agent) => check(&agent.steps).and(check(agent.then.as_deref().unwrap_or_default())),
        _ => Ok(()),
    })
}

impl Step {
    fn is_tool_call(&self) -> bool {
        crate::turn::describe_call(self, Path::new("/")).is_some()
    }
}
