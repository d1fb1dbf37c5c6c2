//! A supervised conversation with ZCode. Every front end drives this one handle,
//! and it is the crate's library API.
//!
//! Commands go in through a [`Session`]; [`SessionEvent`]s come out of its
//! [`Events`]. Each prompt is named by exactly one [`SessionEvent::TurnEnded`],
//! whatever happens to the engine.

mod command;
mod driver;
mod event;
mod journal;
mod machine;
mod opening;
mod outbox;
mod policy;
mod report;
mod settings;
mod submission;

use tokio::sync::{mpsc, oneshot};

pub use command::ContextUsage;
use command::{Command, Query, Reply};
pub use event::{Activity, Block, Notice, NoticeKind, Prompt, PromptId, SessionEvent, SessionInfo};
use machine::Input;
pub use outbox::Events;
pub use policy::{RuleError, ToolRule};
pub use report::{Denial, Failure, FailureKind, State, TurnReport, Verdict};
pub use settings::{Limits, Mode, Origin, Permissions, SavedSettings, Settings};

use crate::engine::{Answer, CatalogueEntry, McpConnection, McpServer, Model, RequestId, TaskId};
use crate::mask::Mask;
use crate::store::{SessionKey, Store};

pub const EMPTY_PROMPT: &str = "The prompt is empty. Say what the agent should do.";

/// The sending end of a session. Commands take effect in the order of the calls,
/// whether or not a returned future is awaited.
///
/// Dropping every clone is the same as [`Session::finish`].
#[derive(Debug, Clone)]
pub struct Session {
    commands: mpsc::UnboundedSender<Command>,
}

/// The answer to a command that has one.
pub type Pending<T> = futures::future::BoxFuture<'static, Result<T, Failure>>;

impl Session {
    /// Spawns the session on the current Tokio runtime. The engine starts when it is first needed.
    pub fn open(settings: Settings, store: Store) -> (Self, Events) {
        let (commands, received) = mpsc::unbounded_channel();
        let (outbox, events) = outbox::channel();
        tokio::spawn(driver::Driver::new(settings, store, outbox).run(received));
        (Self { commands }, events)
    }

    /// Starts the engine now, rather than at the first prompt.
    pub fn start(&self) {
        self.feed(Input::Start);
    }

    /// Queues a prompt. Prompts run one at a time, in order.
    pub fn prompt(&self, prompt: Prompt) {
        self.feed(Input::Prompt(Box::new(prompt)));
    }

    /// Stops the running turn, which still gets its audit and its result. Returns the prompts that will still run.
    pub fn cancel(&self, queued_too: bool) -> Pending<Vec<PromptId>> {
        self.feed(Input::Cancel { queued_too });
        self.request(Command::Queued)
    }

    /// Answers a [`SessionEvent::Asked`].
    pub fn answer(&self, request: RequestId, answer: Answer) {
        self.send(Command::Answer(request, answer));
    }

    /// Takes effect at once, also in a running turn.
    pub fn set_mode(&self, mode: Mode) -> Pending<()> {
        self.request(|reply| Command::SetMode(mode, reply))
    }

    /// Takes effect at the next turn. `None` is the model that the session's settings name.
    pub fn set_model(&self, name: Option<String>) -> Pending<Model> {
        self.request(|reply| Command::Query(Query::SetModel(name, reply)))
    }

    /// Adds to the settings. New servers restart a running engine before its next turn.
    pub fn extend(&self, instructions: String, mcp_servers: Vec<McpServer>) {
        self.send(Command::Extend { instructions, mcp_servers });
    }

    /// The session's key in the store and its secrets, for a diff or an undo.
    pub fn key(&self) -> Pending<(SessionKey, Mask)> {
        self.request(|reply| Command::Query(Query::Key(reply)))
    }

    pub fn context_usage(&self) -> Pending<ContextUsage> {
        self.request(|reply| Command::Query(Query::ContextUsage(reply)))
    }

    pub fn mcp_connections(&self) -> Pending<Vec<McpConnection>> {
        self.request(|reply| Command::Query(Query::McpConnections(reply)))
    }

    pub fn stop_task(&self, task: TaskId) -> Pending<()> {
        self.request(|reply| Command::Query(Query::StopTask(task, reply)))
    }

    pub fn skills(&self) -> Pending<Vec<CatalogueEntry>> {
        self.request(|reply| Command::Query(Query::Skills(reply)))
    }

    pub fn plugins(&self) -> Pending<Vec<CatalogueEntry>> {
        self.request(|reply| Command::Query(Query::Plugins(reply)))
    }

    /// Runs the prompts that were sent, denying whatever would need an answer, and then ends.
    pub fn finish(&self) {
        self.feed(Input::NobodyToAsk);
        self.feed(Input::Finish);
    }

    /// Ends within 3 s. A running turn fails with no audit; the next resume audits it.
    pub fn abort(&self) {
        self.feed(Input::Abort);
    }

    fn feed(&self, input: Input) {
        self.send(Command::Input(Box::new(input)));
    }

    fn send(&self, command: Command) {
        // A session that has ended says so by the end of its events.
        let _ = self.commands.send(command);
    }

    fn request<T: Send + 'static>(&self, command: impl FnOnce(Reply<T>) -> Command) -> Pending<T> {
        let (reply, answer) = oneshot::channel();
        self.send(command(reply));
        Box::pin(async {
            answer.await.unwrap_or_else(|_| Err(Failure::new(FailureKind::Cancelled, "The session has ended.")))
        })
    }
}
