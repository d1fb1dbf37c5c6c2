//! Turns: who has the floor, and the events that open and close each one.
//!
//! A stop drops the future that plays the steps. Whatever must be closed
//! afterwards is therefore kept in the [`Agent`], not in that future.

mod agent;
mod failure;
pub mod goal;
mod model;
mod permission;
mod replay;
mod tasks;
mod tools;
pub mod usage;

use std::rc::Rc;
use std::time::Instant;

use serde_json::{Value, json};
use tokio::task::spawn_local;
use tokio_util::sync::CancellationToken;

pub use self::tasks::{Task, TaskStatus};
pub use self::tools::describe_call;

use self::agent::{Agent, Halt};
use crate::attachments::Attachment;
use crate::json::{new_id, present, spread};
use crate::scenario::Step;
use crate::session::{Foreground, Session, Waiting};
use crate::store::{MessageKind, Record};
use crate::strict::Name;

#[derive(Default)]
pub struct Input {
    pub text: String,
    pub id: Option<String>,
    pub attachments: Vec<Attachment>,
    pub denied_tools: Vec<Name>,
    /// Present if the engine, not the host, is speaking.
    pub source: Option<Source>,
}

pub struct Source {
    /// What `turn.started` says of it.
    pub facts: Value,
    /// Played in place of a rule.
    pub steps: Option<Vec<Step>>,
    pub last_tool_result: String,
}

impl Input {
    pub fn compacts(&self) -> bool {
        self.text.split_whitespace().next() == Some("/compact")
    }

    pub fn steps(&self, session: &Session) -> Vec<Step> {
        match self.source.as_ref().and_then(|source| source.steps.clone()) {
            Some(steps) => steps,
            None if self.compacts() => Vec::new(),
            None => session.engine.scenario.steps_for(&self.text),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outcome {
    Done,
    Failed,
    Cancelled,
    /// Over, with nothing said.
    Vanished,
}

impl Outcome {
    /// The reason in the `state.updated` that follows a prompt.
    pub fn notice(self) -> Option<&'static str> {
        match self {
            Self::Done => Some("prompt_completed"),
            Self::Failed | Self::Cancelled => Some("prompt_failed"),
            Self::Vanished => None,
        }
    }
}

pub enum Work {
    Turn(Input),
    Goal { input_id: Option<String> },
}

/// Waits for the floor, then plays a turn and those that an active goal adds.
pub async fn run(session: &Rc<Session>, work: Work, cancel: CancellationToken) -> Outcome {
    let _floor = session.floor.lock().await;
    let compacting = matches!(&work, Work::Turn(input) if input.compacts());
    {
        let mut state = session.state.borrow_mut();
        state.executions += 1;
        state.foreground = Some(Foreground {
            execution_id: format!("runtime_command_{}", state.executions),
            turn_id: None,
            compacting,
            cancel: cancel.clone(),
        });
    }
    let outcome = match work {
        Work::Goal { input_id } => goal::pursue(session, input_id, &cancel, false).await,
        Work::Turn(input) => {
            let input_id = input.id.clone();
            match play_turn(session, input, &cancel).await {
                Outcome::Done if !compacting => goal::pursue(session, input_id, &cancel, true).await,
                outcome => outcome,
            }
        }
    };
    session.state.borrow_mut().foreground = None;
    // After a failure or a stop, waiting input is held.
    if outcome == Outcome::Done {
        let next = session.state.borrow_mut().waiting_input.pop_front();
        next.into_iter().for_each(|next| start(session, next.input));
    }
    outcome
}

/// Starts a turn that no notice follows, and that `session/stop` cannot reach.
pub fn start(session: &Rc<Session>, input: Input) {
    let session = session.clone();
    spawn_local(async move {
        run(&session, Work::Turn(input), session.alive.child_token()).await;
        finish(&session, None);
    });
}

/// Tells the host that its work is over, and then unloads if a step asked to.
pub fn finish(session: &Session, notice: Option<&str>) {
    if let Some(reason) = notice {
        session.announce(reason);
    }
    if session.state.borrow().unload_when_idle {
        session.unload();
    }
}

/// Puts input behind the running turn, or into it.
pub fn enqueue(session: &Session, input: Input, guides: bool) {
    let id = new_id("queue");
    let mut state = session.state.borrow_mut();
    let turn_id = state.foreground.as_ref().and_then(|f| f.turn_id.clone());
    let queued = present(json!({
        "pendingInputId": id,
        "inputId": input.id,
        "input": input.text,
        "inputPreview": input.text.chars().take(80).collect::<String>(),
        "inputSize": input.text.len(),
        "delivery": if guides { "guide" } else { "queue" },
        "targetTurnId": turn_id,
        "queueLength": state.waiting_input.len() + 1,
    }));
    state.waiting_input.push_back(Waiting { id, input, guides });
    drop(state);
    session.emit(turn_id.as_deref(), "turn.steerQueued", queued);
    session.steered.notify_waiters();
}

async fn play_turn(session: &Rc<Session>, input: Input, cancel: &CancellationToken) -> Outcome {
    let steps = input.steps(session);
    if cancel.is_cancelled() {
        return Outcome::Cancelled;
    }
    if let [Step::DieEarly] = steps.as_slice() {
        return Outcome::Failed;
    }
    if let Err(error) = session.persist() {
        eprintln!("cannot store session {}: {error}", session.id);
        return Outcome::Failed;
    }
    let mut agent = Agent::new(session, &input, cancel);
    let hidden = input.source.is_some() || input.compacts();
    let kind = match hidden {
        true => MessageKind::Hidden,
        false => MessageKind::Prompt,
    };
    let message_id = session.record_message(kind, &input.text);
    let set_turn = |turn_id: Option<String>| {
        let mut state = session.state.borrow_mut();
        let foreground = state.foreground.as_mut().expect("`run` has the floor");
        foreground.turn_id = turn_id;
        foreground.execution_id.clone()
    };
    let execution_id = set_turn(Some(agent.turn_id.clone()));
    let outcome = match steps.as_slice() {
        [Step::Replay(path)] => replay::play(&agent, &input, path, None).await,
        [Step::ReplayTurn { path, turn }] => replay::play(&agent, &input, path, Some(*turn)).await,
        steps => {
            let ids = json!({
                "messageId": message_id,
                "foregroundExecutionId": execution_id,
                "inputVisibility": hidden.then_some("model-only"),
            });
            open_turn(&agent, &input, ids);
            let began = Instant::now();
            let ending = agent.play_to_the_end(steps, input.compacts()).await;
            close_turn(&agent, &input, ending, began)
        }
    };
    set_turn(None);
    outcome
}

fn open_turn(agent: &Agent, input: &Input, ids: Value) {
    let session = &agent.session;
    let turn_number = session.state.borrow().history.turns - 1;
    if turn_number == 0 {
        let title = session.state.borrow().history.title();
        let change = json!({"previousTitle": "", "source": "first_input", "title": title});
        agent.emit("session.titleUpdated", change);
    }
    agent.announce_model();
    let started = json!({
        "turnNumber": turn_number, "input": input.text, "inputId": input.id, "queryId": input.id,
    });
    let source = input.source.as_ref().map(|source| source.facts.clone());
    let started = spread(spread(started, ids), source.unwrap_or_default());
    agent.emit("turn.started", started);
    goal::account(session, "run_started", 0);
}

fn close_turn(agent: &Agent, input: &Input, ending: Result<(), Halt>, began: Instant) -> Outcome {
    let (requests, errors) = (agent.requests, agent.failed_requests);
    agent.session.record(Record::Usage { requests, errors });
    goal::account(&agent.session, "run_finished", requests * usage::TOTAL);
    let (outcome, result) = match ending {
        Err(Halt::Vanished) => return Outcome::Vanished,
        Err(Halt::Failed(error)) => {
            let failed = json!({"error": error, "turnPhase": "model", "inputId": input.id});
            agent.emit("turn.failed", present(failed));
            return Outcome::Failed;
        }
        Err(Halt::Cancelled) => (
            Outcome::Cancelled,
            json!({"resultType": "cancelled", "response": "", "tokenCount": 0, "toolCallCount": 0}),
        ),
        Ok(()) | Err(Halt::PlanDeclined) => (
            Outcome::Done,
            json!({
                "resultType": "success",
                "response": agent.response,
                "tokenCount": requests * usage::TOTAL,
                "toolCallCount": agent.tool_calls,
                "historyRoundCount": requests,
            }),
        ),
    };
    let common = json!({
        "duration": began.elapsed().as_millis() as u64,
        "usage": (requests > 0).then(|| usage::of_turn(requests)),
        "inputId": input.id,
    });
    agent.emit("turn.completed", spread(result, common));
    outcome
}
