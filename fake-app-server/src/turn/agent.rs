//! Plays a list of steps, as the main agent or as a subagent.

use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::task::{JoinHandle, yield_now};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::model::{OpenStep, Stream};
use super::tasks::{self, Child};
use super::tools::Batch;
use super::{Input, failure};
use crate::Profile;
use crate::json::new_id;
use crate::process::{wait_for_file, write_file};
use crate::providers::{Choice, Model};
use crate::scenario::Step;
use crate::session::Session;
use crate::strict::Name;

pub struct Agent {
    pub session: Rc<Session>,
    pub turn_id: String,
    pub cancel: CancellationToken,
    /// Present in a subagent.
    pub child: Option<Child>,
    /// A turn keeps the model that it began with.
    pub model: Option<(Choice, Model)>,
    pub denied_tools: Vec<Name>,

    pub prompt: String,
    pub attachments: String,
    pub steer: Vec<String>,
    pub last_tool_result: String,

    pub step: Option<OpenStep>,
    pub batch: Option<Batch>,
    pub foreground_child: Option<JoinHandle<tasks::Report>>,

    /// The text of the last model step.
    pub response: String,
    pub requests: u64,
    pub failed_requests: u64,
    pub tool_calls: u64,
}

/// Why a turn ends before its steps do.
pub enum Halt {
    Failed(Value),
    Cancelled,
    Vanished,
    PlanDeclined,
}

impl Agent {
    pub fn new(session: &Rc<Session>, input: &Input, cancel: &CancellationToken) -> Self {
        let catalogue = session.engine.catalogue(&session.workspace);
        let choice = session.settings().model;
        let model = choice.and_then(|choice| Some((choice.clone(), catalogue.find(&choice)?.clone())));
        let sees_images = model.as_ref().is_some_and(|(_, model)| model.sees_images);
        let seen = input.attachments.iter().filter_map(|a| a.as_seen(sees_images));
        let source = input.source.as_ref();
        Self {
            session: session.clone(),
            turn_id: new_id("turn"),
            cancel: cancel.clone(),
            child: None,
            model,
            denied_tools: input.denied_tools.clone(),
            prompt: input.text.clone(),
            attachments: seen.collect::<Vec<_>>().join(", "),
            steer: Vec::new(),
            last_tool_result: source.map_or(String::new(), |s| s.last_tool_result.clone()),
            step: None,
            batch: None,
            foreground_child: None,
            response: String::new(),
            requests: 0,
            failed_requests: 0,
            tool_calls: 0,
        }
    }

    /// Of a subagent's events, only those of its tool calls reach the host.
    pub fn emit(&self, kind: &str, payload: Value) {
        if self.child.is_none() {
            self.session.emit(Some(&self.turn_id), kind, payload);
        }
    }

    pub fn update(&self, payload: Value) {
        self.emit("session.updated", payload);
    }

    pub async fn play_to_the_end(&mut self, steps: &[Step], compacts: bool) -> Result<(), Halt> {
        let cancel = self.cancel.clone();
        let whole_turn = async {
            self.ask_reply_language().await;
            failure::check_model(self)?;
            if compacts {
                self.compact("manual");
                return Ok(());
            }
            for step in steps {
                self.play(step).await?;
            }
            self.conclude().await;
            Ok(())
        };
        // A stop wins over a step that became ready with it, such as a stopped subagent.
        let ending = tokio::select! {
            biased;
            () = cancel.cancelled() => None,
            ending = whole_turn => Some(ending),
        };
        if ending.is_none() {
            self.session.state.borrow_mut().working_quietly = false;
            if let Some(child) = self.foreground_child.take() {
                child.await.ok();
            }
            self.abandon_step();
            self.abandon_batch();
        }
        ending.unwrap_or(Err(Halt::Cancelled))
    }

    async fn ask_reply_language(&self) {
        let engine = &self.session.engine;
        if engine.profile == Profile::V4_0 && self.child.is_none() {
            let params = json!({"sessionId": self.session.id});
            let question = engine.host.ask("session/readReplyLanguage", params);
            question.reply_within(Duration::from_secs(2)).await.ok();
        }
    }

    /// A turn ends with a step that calls no tool, and leaves no steering unread.
    async fn conclude(&mut self) {
        self.open_step();
        self.close_step(0);
        if self.has_guidance() {
            self.stream(Stream::Text, "You added: {steer}").await;
            Box::pin(self.conclude()).await;
        }
    }

    async fn play(&mut self, step: &Step) -> Result<(), Halt> {
        let session = self.session.clone();
        let host = &session.engine.host;
        match step {
            Step::Think(text) => self.stream(Stream::Reasoning, text).await,
            Step::Say(text) => self.stream(Stream::Text, text).await,
            Step::Deltas(count) => self.stream(Stream::Text, &"word ".repeat(*count)).await,
            Step::Retract(text) => self.retract(text).await,
            Step::Compact => self.compact("auto"),

            Step::Parallel(calls) => self.call_tools(calls).await?,
            Step::Write { .. }
            | Step::Edit { .. }
            | Step::Read(_)
            | Step::Bash(_)
            | Step::Background { .. }
            | Step::Mcp { .. }
            | Step::Tool { .. }
            | Step::HugeResult(_)
            | Step::Ask { .. }
            | Step::EnterPlan
            | Step::ExitPlan(_)
            | Step::Subagent(_)
            | Step::Unasked(_) => self.call_tools(std::slice::from_ref(step)).await?,

            Step::Sleep(ms) => sleep(Duration::from_millis(*ms)).await,
            Step::WaitFor(path) => wait_for_file(&session.directory().join(path)).await,
            Step::WaitForSteer => {
                while !self.has_guidance() {
                    session.steered.notified().await;
                }
                self.close_step(0);
            }
            Step::Stall => pending().await,
            Step::Quiet(inner) => {
                session.state.borrow_mut().working_quietly = true;
                let played = Box::pin(self.play(inner)).await;
                session.state.borrow_mut().working_quietly = false;
                played?;
            }
            Step::Touch(path) => write_file(&session.directory().join(path), b"")
                .map_err(|error| failure::nested(self, &[error.to_string()]))?,

            Step::ProviderError(error) => failure::provider_error(self, error).await?,
            Step::Fail(messages) => return Err(failure::nested(self, messages)),
            Step::NoEnd => {
                self.close_step(0);
                return Err(Halt::Vanished);
            }
            Step::Crash { code, stderr } => {
                eprintln!("{stderr}");
                std::process::exit((*code).into());
            }
            Step::Hang => {
                host.hung.set(true);
                pending().await
            }
            Step::Unload => session.state.borrow_mut().unload_when_idle = true,
            Step::Wake { after, steps } => tasks::wake_later(&session, after.clone(), steps),
            Step::Raw(line) => host.write_line(&self.expand(line)),
            Step::Stderr(text) => eprintln!("{text}"),
            Step::Event { kind, payload } => self.emit(kind, json!(payload)),
            Step::Request { method, params } => {
                self.last_tool_result = match host.ask(method, json!(params)).reply().await {
                    Ok(result) => result.to_string(),
                    Err(error) => format!("error {}", error.code),
                };
            }
            Step::Replay(_) | Step::ReplayTurn { .. } | Step::DieEarly => {
                unreachable!("`Scenario::load` allows these only as a rule's one step")
            }
        }
        Ok(())
    }

    async fn stream(&mut self, stream: Stream, template: &str) {
        // Opening a step takes in any steering, which the template may name.
        self.open_step();
        for (index, word) in self.expand(template).split_inclusive(' ').enumerate() {
            self.delta(stream, word);
            if index % 256 == 255 {
                // Let a stop through.
                yield_now().await;
            }
        }
    }

    async fn retract(&mut self, text: &str) {
        self.stream(Stream::Text, text).await;
        self.discard_step();
    }

    /// Expands in one pass, so that braces in a prompt stay as they are.
    fn expand(&self, template: &str) -> String {
        let mut pieces = template.split('{');
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let placeholder = piece.split_once('}');
            match placeholder.and_then(|(name, rest)| Some((self.lookup(name)?, rest))) {
                Some((value, rest)) => text.extend([&value, rest]),
                None => text.extend(["{", piece]),
            }
        }
        text
    }

    fn lookup(&self, name: &str) -> Option<String> {
        let choice = self.model.as_ref().map(|(choice, _)| choice);
        Some(match name {
            "prompt" => self.prompt.clone(),
            "history" => self.earlier_prompts().join(" | "),
            "last_tool_result" => self.last_tool_result.clone(),
            "model" => choice?.id.clone(),
            "level" => choice?.level.clone().unwrap_or_default(),
            "attachments" => self.attachments.clone(),
            "steer" => self.steer.join(" | "),
            "session" => self.session.id.clone(),
            "turn" => self.turn_id.clone(),
            _ => return None,
        })
    }

    fn earlier_prompts(&self) -> Vec<String> {
        let state = self.session.state.borrow();
        let mut prompts: Vec<_> = state.history.prompts().map(str::to_owned).collect();
        prompts.pop_if(|last| *last == self.prompt);
        prompts
    }
}
