//! A loaded session: its state, its event stream and its journal.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde_json::{Value, json};
use tokio::sync::{Mutex, Notify};
use tokio_util::sync::CancellationToken;

use crate::engine::Engine;
use crate::json::{new_id, now_ms, present};
use crate::mcp::McpServer;
use crate::params::{DeliveryKind, McpEntry, Mode, Workspace};
use crate::providers::Choice;
use crate::refusal::Refusal;
use crate::store::{History, Journal, Message, MessageKind, ProjectFact, Record, Settings};
use crate::strict::Name;
use crate::turn::{Input, Task};

/// How many events `afterSeq` can reach back to.
const EVENT_LOG_LENGTH: usize = 2048;

pub struct Session {
    pub engine: Rc<Engine>,
    pub id: String,
    pub workspace: Workspace,
    pub tools: Tools,
    pub mcp_servers: Vec<Rc<McpServer>>,
    pub subagents_in_background: bool,
    /// Held by whatever runs in the foreground.
    pub floor: Mutex<()>,
    pub steered: Notify,
    /// Cancelled on unload; the parent of every token in the session.
    pub alive: CancellationToken,
    pub state: RefCell<State>,
    trace_id: String,
}

/// What a create or a resume supplies, and an unload forgets.
#[derive(Default)]
pub struct Tools {
    pub allowed: Option<Vec<Name>>,
    pub denied: Vec<Name>,
    pub mcp: Vec<McpEntry>,
}

pub struct State {
    pub history: History,
    /// Absent until the first turn begins.
    pub journal: Option<Journal>,
    pub project: Vec<ProjectFact>,
    pub revision: u64,
    pub seq: u64,
    pub events: VecDeque<Value>,
    pub subscription: Option<DeliveryKind>,
    /// Hidden from `session/list` until its first send.
    pub deferred: bool,
    /// A registry engine resumed it without knowing its model.
    pub model_lost: bool,
    pub asked_execution_preferences: bool,
    pub announced_model: Option<Choice>,
    /// Held for work begun by send, compact or goal: all that makes a send
    /// busy, and all that `session/stop` can reach.
    pub host_work: Option<CancellationToken>,
    pub foreground: Option<Foreground>,
    pub executions: u64,
    pub waiting_input: VecDeque<Waiting>,
    pub tasks: Vec<Task>,
    pub checkpoints: Vec<Checkpoint>,
    pub verifications: u64,
    /// While set, each `session/read` finds more tokens spent.
    pub working_quietly: bool,
    pub quiet_tokens: u64,
    pub unload_when_idle: bool,
}

pub struct Foreground {
    pub execution_id: String,
    pub turn_id: Option<String>,
    pub compacting: bool,
    pub cancel: CancellationToken,
}

/// Input that arrived during a turn.
pub struct Waiting {
    pub id: String,
    pub input: Input,
    /// Joins the running turn, rather than following it.
    pub guides: bool,
}

/// A file as it was before a `Write` or an `Edit`.
pub struct Checkpoint {
    pub id: String,
    /// How many messages the session had.
    pub position: usize,
    pub path: PathBuf,
    pub before: Option<Vec<u8>>,
}

impl Session {
    pub fn load(
        engine: &Rc<Engine>,
        history: History,
        journal: Option<Journal>,
        tools: Tools,
        subagents_in_background: bool,
    ) -> Rc<Self> {
        let identity = history.identity.clone();
        let directory = Path::new(&*identity.workspace.workspace_path);
        let connect = |entry| McpServer::connect(entry, directory);
        let state = State {
            project: engine.store.project_facts(&identity.workspace),
            history,
            journal,
            revision: 0,
            seq: 0,
            events: VecDeque::new(),
            subscription: None,
            deferred: false,
            model_lost: false,
            asked_execution_preferences: false,
            announced_model: None,
            host_work: None,
            foreground: None,
            executions: 0,
            waiting_input: VecDeque::new(),
            tasks: Vec::new(),
            checkpoints: Vec::new(),
            verifications: 0,
            working_quietly: false,
            quiet_tokens: 0,
            unload_when_idle: false,
        };
        let session = Rc::new(Self {
            engine: engine.clone(),
            mcp_servers: tools.mcp.iter().map(connect).collect(),
            id: identity.id,
            workspace: identity.workspace,
            tools,
            subagents_in_background,
            floor: Mutex::new(()),
            steered: Notify::new(),
            alive: CancellationToken::new(),
            state: RefCell::new(state),
            trace_id: new_id("trace"),
        });
        (engine.sessions.borrow_mut()).insert(session.id.clone(), session.clone());
        engine.announce_lifecycle(&session.id, "ready");
        session
    }

    /// Cancels all work, with no further events.
    pub fn unload(&self) {
        self.alive.cancel();
        self.engine.sessions.borrow_mut().remove(&self.id);
        self.engine.unloaded.borrow_mut().insert(self.id.clone());
        self.engine.announce_lifecycle(&self.id, "unloaded");
    }

    pub fn directory(&self) -> &Path {
        Path::new(&*self.workspace.workspace_path)
    }

    pub fn settings(&self) -> Settings {
        self.state.borrow().history.settings.clone()
    }

    pub fn set_model(&self, model: Choice) {
        let model = Some(model);
        let settings = Settings { model, ..self.settings() };
        if settings != self.settings() {
            self.record(Record::Settings(settings));
        }
    }

    pub fn set_mode(&self, mode: Mode, source: &str, turn_id: Option<&str>) {
        let previous = self.settings();
        let mut settings = previous.clone();
        settings.plan = mode == Mode::Plan;
        if !settings.plan {
            settings.mode = mode;
        }
        if settings != previous {
            let change = json!({
                "mode": settings.mode, "previousMode": previous.mode,
                "planEnabled": settings.plan, "source": source,
            });
            self.record(Record::Settings(settings));
            self.emit(turn_id, "session.updated", change);
        }
    }

    pub fn remember_for_project(&self, fact: ProjectFact) -> io::Result<()> {
        self.engine.store.remember(&self.workspace, &fact)?;
        self.state.borrow_mut().project.push(fact);
        Ok(())
    }

    pub fn persist(&self) -> io::Result<()> {
        let mut state = self.state.borrow_mut();
        if state.journal.is_none() {
            state.journal = Some(self.engine.store.create(&state.history)?);
        }
        Ok(())
    }

    pub fn record(&self, record: Record) {
        let mut state = self.state.borrow_mut();
        if let Some(Err(error)) = state.journal.as_ref().map(|file| file.append(&record)) {
            eprintln!("cannot store session {}: {error}", self.id);
        }
        state.history.apply(record);
    }

    /// Stores a message and returns its id.
    pub fn record_message(&self, kind: MessageKind, text: &str) -> String {
        let message = Message::new(kind, text);
        let id = message.id.clone();
        self.record(Record::Message(message));
        id
    }

    pub fn emit(&self, turn_id: Option<&str>, kind: &str, payload: Value) {
        self.emit_copies(1, turn_id, kind, payload);
    }

    pub fn emit_copies(&self, copies: usize, turn_id: Option<&str>, kind: &str, payload: Value) {
        if self.alive.is_cancelled() {
            return;
        }
        let mut state = self.state.borrow_mut();
        state.seq += 1;
        let mut event = present(json!({
            "type": kind,
            "eventId": format!("{}-{}", self.trace_id, state.seq),
            "sessionId": self.id,
            "turnId": turn_id,
            "seq": state.seq,
            "traceId": self.trace_id,
            "timestamp": now_ms(),
            "deliveryKind": state.subscription,
        }));
        event["payload"] = payload;
        if state.subscription.is_some() {
            (0..copies).for_each(|_| self.engine.host.notify("session/event", &event));
        }
        if state.events.len() == EVENT_LOG_LENGTH {
            state.events.pop_front();
        }
        state.events.push_back(event);
    }

    /// Sends `state.updated`, and returns the new revision.
    pub fn announce(&self, reason: &str) -> u64 {
        let patch = match reason {
            "prompt_started" | "compact_started" => json!({"status": "running"}),
            _ => self.settings_view(crate::snapshot::Models::Current),
        };
        let mut state = self.state.borrow_mut();
        state.revision += 1;
        let update = json!({
            "type": "state.updated", "scope": "session", "sessionId": self.id,
            "workspace": self.workspace, "revision": state.revision,
            "reason": reason, "patch": patch,
        });
        if !self.alive.is_cancelled() {
            self.engine.host.notify("state.updated", &update);
        }
        state.revision
    }

    pub fn refuse_if_busy(&self, message: &str) -> Result<(), Refusal> {
        match self.state.borrow().host_work {
            Some(_) => Err(Refusal::busy(message)),
            None => Ok(()),
        }
    }

    /// Refuses a turn on a model that has left the catalogue.
    pub fn check_model(&self) -> Result<(), Refusal> {
        let Some(choice) = self.settings().model else {
            return Ok(());
        };
        let listed = self.engine.catalogue(&self.workspace).find(&choice).is_some();
        if listed && !self.state.borrow().model_lost {
            return Ok(());
        }
        let data = json!({
            "code": "ZCODE_RUNTIME_MODEL_UNAVAILABLE", "reasonCode": "modelUnavailable",
            "sessionId": self.id,
        });
        Err(Refusal::new(-32031, format!("Model is unavailable: {choice}")).with(data))
    }
}
