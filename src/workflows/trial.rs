//! Tiny real turns that test what the bridge assumes of an engine.

use crate::engine::{Action, Answer, RequestKind};
use crate::process;
use crate::session::{Activity, Events, NoticeKind, Prompt, Session, SessionEvent, State, TurnReport};

const WORD: &str = "quince";

/// One assumption, in the order in which they are tried.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trial {
    Streaming,
    Permission,
    Denial,
    Cancel,
    Resume,
}

/// What a turn showed.
#[derive(Default)]
struct Seen {
    deltas: usize,
    asked_to_write: bool,
    tool_succeeded: bool,
    restarted: bool,
    report: TurnReport,
}

impl Trial {
    pub const ALL: [Self; 5] = [Self::Streaming, Self::Permission, Self::Denial, Self::Cancel, Self::Resume];

    pub fn name(self) -> &'static str {
        match self {
            Self::Streaming => "streaming",
            Self::Permission => "permission",
            Self::Denial => "denial",
            Self::Cancel => "cancel",
            Self::Resume => "resume",
        }
    }

    pub fn prompt(self) -> String {
        let write = |name| format!("Use the Write tool once to create {name} holding one word. If refused, stop.");
        match self {
            Self::Streaming => format!("Remember the word {WORD}. Answer in one short sentence, with no tool."),
            Self::Permission => write("allowed.txt"),
            Self::Denial => write("denied.txt"),
            Self::Cancel => "Count from one to three hundred in words, with no tool.".to_owned(),
            Self::Resume => "Which word did I ask you to keep in mind? Answer with that word alone.".to_owned(),
        }
    }

    /// Says what held, or what did not. The session must put its requests to us, and be this process's only one.
    pub async fn run(self, session: &Session, events: &mut Events) -> Result<&'static str, String> {
        if self == Self::Resume && process::kill_kept_programs() {
            let is_loss = |event| matches!(event, SessionEvent::Notice(seen) if seen.subtype == NoticeKind::EngineLost);
            while events.next().await.is_some_and(|event| !is_loss(event)) {}
        }
        let Seen { deltas, asked_to_write, tool_succeeded, restarted, report } = self.turn(session, events).await;
        let expected = if self == Self::Cancel { State::Aborted } else { State::Success };
        if report.state() != expected {
            return Err(format!(
                "The turn ended as {}, not {expected}. {}",
                report.state(),
                report.reasons().join(" ")
            ));
        }
        let (holds, passed, failed) = match self {
            Self::Streaming => (
                deltas > 0 && report.tokens.output > 0,
                "text and token counts arrive",
                "No text was streamed, or no tokens were counted.",
            ),
            Self::Permission => (
                asked_to_write && tool_succeeded,
                "a write is asked for, and runs when allowed",
                "ZCode did not ask before a write, or the write failed. A stored rule or a hook may allow it unasked.",
            ),
            Self::Denial => (
                asked_to_write && report.changed_count() == 0,
                "a denied write does not run",
                "ZCode did not ask before a write, or wrote although it was denied.",
            ),
            Self::Cancel => (deltas > 0, "a turn stops when told to", "The turn ended before it could be cancelled."),
            Self::Resume => (
                restarted && report.answer.to_lowercase().contains(WORD),
                "the conversation survives a killed engine",
                "After a restart, the agent did not remember the conversation.",
            ),
        };
        if holds { Ok(passed) } else { Err(failed.to_owned()) }
    }

    async fn turn(self, session: &Session, events: &mut Events) -> Seen {
        let mut seen = Seen::default();
        session.prompt(Prompt::new(self.prompt()));
        while let Some(event) = events.next().await {
            match event {
                SessionEvent::Ready(_) => seen.restarted = true,
                SessionEvent::Activity(Activity::Text(_) | Activity::Thinking(_)) => {
                    seen.deltas += 1;
                    if self == Self::Cancel && seen.deltas == 1 {
                        drop(session.cancel(false));
                    }
                }
                SessionEvent::Activity(Activity::ToolResult { is_error, .. }) => seen.tool_succeeded |= !is_error,
                SessionEvent::Asked(request) => {
                    let path = match request.call.action() {
                        Action::Write(path) if request.kind == RequestKind::Permission => path,
                        _ => None,
                    };
                    seen.asked_to_write |= path.is_some();
                    let is_wanted = self == Self::Permission && path.is_some_and(|path| path.ends_with("allowed.txt"));
                    let refusal = || Answer::Deny("This is a test of refusals. Stop here.".to_owned());
                    session.answer(request.id, if is_wanted { Answer::Allow } else { refusal() });
                }
                SessionEvent::TurnEnded(report) => return Seen { report: *report, ..seen },
                _ => {}
            }
        }
        seen
    }
}
