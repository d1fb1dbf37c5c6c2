//! One prompt, from its baseline to its verdict.

mod asking;
mod settling;
mod watch;

use std::time::Instant;

use watch::Watch;

use super::engine_view::Link;
use super::transcript::Transcript;
use super::work::{Awaited, Goal, Work};
use super::{Begun, Context, Effect};
use crate::engine::{
    EngineEvent, EventKind, InputId, Progress, ProviderErrorKind, Request, Revision, Subagent, Submission, TurnEnd,
};
use crate::session::outbox::MAX_UNSENT_BYTES;
use crate::session::policy::Ruling;
use crate::session::{Activity, Failure, FailureKind, NoticeKind, Prompt, PromptId, SessionEvent, TurnReport};
use crate::store::Tokens;
use crate::supervisor::{Audit, Facts};

pub struct Turn {
    stage: Stage,
    prompts: Vec<PromptId>,
    began: Instant,
    /// Set by the first submission; repairs share it.
    time_limit: Option<Instant>,
    under_packet: bool,
    is_compaction: bool,
    repairs: u32,
    /// False after any failure but a passing one at the provider.
    may_repair: bool,
    transcript: Transcript,
    work: Work,
}

/// Where a stage holds a failure, the turn ends with it, whatever the engine says later.
enum Stage {
    /// The baseline is being taken.
    Preparing(Option<Failure>),
    /// Waits for an engine that is up and free.
    Ready(Submission),
    Running(Watch),
    /// Waits for the client's answers. No clock runs.
    Asking {
        since: Instant,
        open: Vec<Request>,
    },
    /// Waits for the engine to fall quiet, and ends it if it does not.
    Settling {
        failure: Option<Failure>,
        end_engine_at: Option<Instant>,
    },
    Auditing(Option<Failure>),
    Recording,
}

impl Turn {
    pub fn begin(prompt: Prompt, cx: &mut Context) -> Self {
        let prompts = vec![prompt.id.clone()];
        cx.emit(SessionEvent::PromptTaken { id: prompt.id.clone(), text: prompt.text.clone(), joins: false });
        cx.effects.push(Effect::Begin(Box::new(prompt)));
        Self {
            stage: Stage::Preparing(None),
            prompts,
            began: cx.now,
            time_limit: None,
            under_packet: false,
            is_compaction: false,
            repairs: 0,
            may_repair: true,
            transcript: Transcript::default(),
            work: Work::default(),
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        match &self.stage {
            Stage::Running(watch) => [watch.deadline(), self.time_limit, self.work.wake_by].into_iter().flatten().min(),
            Stage::Settling { end_engine_at, .. } => *end_engine_at,
            _ => None,
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.stage, Stage::Running(_) | Stage::Asking { .. })
    }

    pub fn waits_for_engine(&self) -> bool {
        matches!(self.stage, Stage::Ready(_))
    }

    pub fn can_be_steered(&self, cx: &Context) -> bool {
        self.is_running() && !self.is_compaction && self.work.is_in_foreground(&cx.engine)
    }

    /// Moves on through every stage whose condition is met.
    pub fn advance(&mut self, cx: &mut Context) {
        if let Stage::Ready(submission) = &self.stage
            && cx.engine.is_free()
        {
            self.submit(submission.clone(), cx);
        }
        if self.work.take_dead_prompt() {
            let message = "ZCode dropped the prompt before its turn began, and gave no reason. Send it again.";
            self.interrupt(Failure { transient: true, ..Failure::new(FailureKind::Engine, message) }, cx);
        }
        if self.is_running() && self.work.is_over(&cx.engine, cx.now) {
            match (self.work.goal, &mut self.stage) {
                (Goal::None, _) => self.complete(cx),
                (Goal::Rested, Stage::Running(watch)) => watch.probe_once(cx),
                _ => {}
            }
        }
        if let Stage::Settling { failure, .. } = &self.stage {
            let failure = failure.clone();
            if self.is_quiet(failure.is_some(), cx) {
                self.audit(failure, cx);
            }
        }
    }

    pub fn tick(&mut self, cx: &mut Context) {
        let is_past = |limit: Option<Instant>| limit.is_some_and(|limit| cx.now >= limit);
        match &mut self.stage {
            Stage::Running(_) if is_past(self.time_limit) => {
                let seconds = cx.limits.turn_timeout.unwrap_or_default().as_secs_f32();
                let message =
                    format!("The turn passed its limit of {seconds} s. Raise --turn-timeout-ms for longer work.");
                self.interrupt(Failure::new(FailureKind::TimedOut, message), cx);
            }
            Stage::Running(watch) if is_past(watch.deadline()) => watch.probe(cx),
            Stage::Settling { end_engine_at, .. } if is_past(*end_engine_at) => {
                *end_engine_at = None;
                cx.end_engine();
            }
            _ => {}
        }
    }

    /// Ends the turn early. The first reason given stands.
    pub fn interrupt(&mut self, failure: Failure, cx: &mut Context) {
        self.may_repair &= failure.kind == FailureKind::Provider && failure.transient;
        match &mut self.stage {
            Stage::Preparing(reason) | Stage::Auditing(reason) => {
                reason.get_or_insert(failure);
                cx.effects.push(Effect::Hurry);
            }
            Stage::Ready(_) => self.audit(Some(failure), cx),
            Stage::Running(_) | Stage::Asking { .. } => self.settle(Some(failure), cx),
            Stage::Settling { failure: reason, .. } => drop(reason.get_or_insert(failure)),
            Stage::Recording => {}
        }
    }

    /// Gives up the turn with no audit. It stays open in the store.
    pub fn abandon(mut self, failure: Failure, cx: &mut Context) -> TurnReport {
        self.deny_open_requests("The session is ending.", cx);
        self.transcript.close(cx);
        cx.effects.push(Effect::Hurry);
        self.report(Some(failure), None, cx)
    }

    pub fn begun(&mut self, outcome: Result<Begun, Failure>, cx: &mut Context) {
        let Stage::Preparing(interruption) = &mut self.stage else { return };
        match (outcome, interruption.take()) {
            (Err(refusal), interruption) => self.record(interruption.or(Some(refusal)), None, cx),
            (Ok(_), Some(interruption)) => self.audit(Some(interruption), cx),
            (Ok(Begun { submission, under_packet }), None) => {
                self.is_compaction = matches!(submission, Submission::Compact { .. });
                self.under_packet = under_packet;
                self.stage = Stage::Ready(submission);
            }
        }
    }

    fn submit(&mut self, submission: Submission, cx: &mut Context) {
        let input = cx.fresh_id();
        self.time_limit = self.time_limit.or_else(|| cx.now.checked_add(cx.limits.turn_timeout?));
        self.work.goal = if matches!(submission, Submission::Goal { .. }) { Goal::Working } else { Goal::None };
        self.work.failed_at = None;
        self.work.awaited = vec![Awaited { input: input.clone(), accepted: None, steer: None }];
        self.stage = Stage::Running(Watch::new(cx));
        cx.effects.push(Effect::Submit(input, submission));
    }

    pub fn submitted(&mut self, input: &InputId, outcome: Result<Option<Revision>, Failure>, cx: &mut Context) {
        let Some(at) = self.work.awaited.iter().position(|awaited| awaited.input == *input) else { return };
        match outcome {
            Ok(Some(revision)) => {
                self.work.awaited[at].accepted = Some(revision);
                // A stop that was sent earlier could have overtaken the prompt.
                if matches!(self.stage, Stage::Settling { .. }) {
                    cx.effects.push(Effect::Stop);
                }
            }
            Ok(None) => (self.work.awaited, self.work.goal) = (Vec::new(), Goal::None),
            Err(failure) => self.lose_engine(failure, cx),
        }
    }

    pub fn steer(&mut self, prompt: Prompt, cx: &mut Context) {
        let input = cx.fresh_id();
        self.prompts.push(prompt.id.clone());
        cx.emit(SessionEvent::PromptTaken { id: prompt.id.clone(), text: prompt.text.clone(), joins: true });
        cx.effects.push(Effect::Steer(input.clone(), prompt.text.clone()));
        self.work.awaited.push(Awaited { input, accepted: None, steer: Some(prompt) });
    }

    /// Returns steering text that the engine refused, and that can therefore run on its own.
    pub fn steered(&mut self, input: &InputId, outcome: Result<bool, Failure>, cx: &mut Context) -> Option<Prompt> {
        let at = self.work.awaited.iter().position(|awaited| awaited.input == *input)?;
        match outcome {
            Ok(false) if self.is_running() => {
                let prompt = self.work.awaited.remove(at).steer?;
                let joined_at = self.prompts.iter().rposition(|id| *id == prompt.id)?;
                self.prompts.remove(joined_at);
                return Some(prompt);
            }
            Ok(_) => {}
            Err(failure) => self.lose_engine(failure, cx),
        }
        None
    }

    /// Takes an event that is this turn's, and gives back any other.
    pub fn hear(&mut self, event: EngineEvent, ruling: Ruling, cx: &mut Context) -> Option<EngineEvent> {
        let settling = matches!(self.stage, Stage::Settling { .. });
        if !self.is_running() && !settling {
            return Some(event);
        }
        if !self.work.claim(&event, &cx.engine) {
            // Our prompt is queued behind that turn, and stopping it would strand the prompt.
            let is_ahead =
                matches!(event.kind, EventKind::TurnStarted { .. }) && self.work.awaits_prompt() && !settling;
            if is_ahead {
                cx.notify(NoticeKind::UnownedTurn, "ZCode began a turn of its own just ahead of the prompt.");
            }
            return (!is_ahead).then_some(event);
        }
        if let Stage::Running(watch) = &mut self.stage {
            *watch = Watch::new(cx);
        }
        match event.kind {
            EventKind::TurnStarted { .. } if settling => cx.effects.extend([Effect::MarkBegun, Effect::Stop]),
            EventKind::TurnStarted { .. } => cx.effects.push(Effect::MarkBegun),
            EventKind::TurnEnded { end, tokens, .. } => self.engine_turn_ended(end, tokens, cx),
            EventKind::PromptFailed(revision) => self.work.failed_at = self.work.failed_at.max(Some(revision)),
            EventKind::GoalRested if self.work.goal != Goal::None => {
                self.work.goal = Goal::Rested;
                self.work.awaited.retain(|awaited| awaited.steer.is_some());
            }
            EventKind::Progress(progress) => self.progressed(progress, matches!(ruling, Ruling::Deny { .. }), cx),
            EventKind::Subagent(subagent) => cx.emit(SessionEvent::Activity(Activity::Subagent(subagent))),
            EventKind::Request(request) => self.requested(request, ruling, cx),
            EventKind::RequestSettled(id) => {
                if self.take_request(&id, cx).is_some() {
                    cx.emit(SessionEvent::AskWithdrawn(id));
                }
            }
            EventKind::Task(task) => cx.emit(SessionEvent::Activity(Activity::Task(task))),
            EventKind::GoalRested | EventKind::InputJoined(_) => {}
        }
        None
    }

    fn progressed(&mut self, progress: Progress, forbidden: bool, cx: &mut Context) {
        // The summary that compaction writes is no part of the conversation.
        if self.is_compaction
            && !matches!(progress, Progress::Compacting | Progress::Compacted { .. } | Progress::Retrying(_))
        {
            return;
        }
        let rate_limit = match (&progress, cx.limits.max_rate_limits) {
            (Progress::Retrying(retry), Some(most)) if retry.attempt >= most.get() => {
                (retry.error.kind == ProviderErrorKind::RateLimit).then(|| retry.error.clone())
            }
            _ => None,
        };
        self.transcript.record(progress, forbidden, cx);
        let failure = if let Some(call) = &self.transcript.breach {
            let cause = "A stored rule, a hook or a subagent's profile in ZCode lets it run unasked; remove that, or use --isolated.";
            Failure::new(FailureKind::Breach, format!("ZCode ran {call}, which is not allowed. {cause}"))
        } else if let Some(most) = cx.limits.max_steps.filter(|&most| self.transcript.steps > most) {
            Failure::new(FailureKind::MaxTurns, format!("The agent used all {most} steps that --max-turns allows."))
        } else if self.transcript.held_bytes() > MAX_UNSENT_BYTES {
            Failure::new(FailureKind::Overflow, format!("One reply passed {} MiB.", MAX_UNSENT_BYTES >> 20))
        } else if let Some(error) = rate_limit {
            error.into()
        } else {
            return;
        };
        self.interrupt(failure, cx);
    }

    fn engine_turn_ended(&mut self, end: TurnEnd, tokens: Option<Tokens>, cx: &mut Context) {
        let (response, failure) = match end {
            TurnEnd::Completed { response } => (Some(response).filter(|_| !self.is_compaction), None),
            TurnEnd::Cancelled => (None, Some(Failure::new(FailureKind::Cancelled, "ZCode cancelled the turn."))),
            TurnEnd::ProviderFailed(error) => (None, Some(error.into())),
            TurnEnd::Failed { message, transient } => {
                let advice = if transient { "This should pass; try again." } else { "The session can be continued." };
                let message = format!("The turn failed in ZCode: {}. {advice}", message.trim_end_matches('.'));
                (None, Some(Failure { transient, ..Failure::new(FailureKind::Engine, message) }))
            }
        };
        self.transcript.end_engine_turn(response, tokens, cx);
        if let Some(failure) = failure {
            self.interrupt(failure, cx);
        }
    }

    /// For when we no longer know what the engine is doing.
    fn lose_engine(&mut self, failure: Failure, cx: &mut Context) {
        cx.end_engine();
        self.interrupt(failure, cx);
    }

    /// The engine has done all that the prompt led to.
    fn complete(&mut self, cx: &mut Context) {
        if cx.limits.require_subagent && !self.is_compaction && !self.work.subagents.iter().any(Subagent::succeeded) {
            let message = "No subagent succeeded, and --require-subagent demands one.";
            self.interrupt(Failure::new(FailureKind::NoSubagent, message), cx);
        } else {
            self.settle(None, cx);
        }
    }

    fn audit(&mut self, failure: Option<Failure>, cx: &mut Context) {
        self.transcript.close(cx);
        self.work.awaited.clear();
        let ran_writing_tool = self.transcript.ran_writing_tool;
        // Work that the provider cut short may still be good; after any other failure nobody needs to know.
        let worth_validating = failure.as_ref().is_none_or(|f| f.kind == FailureKind::Provider && ran_writing_tool);
        cx.effects.push(Effect::Audit(Facts {
            ran_writing_tool,
            validate: worth_validating && !self.is_compaction,
            read_only: false,
        }));
        self.stage = Stage::Auditing(failure);
    }

    pub fn audited(&mut self, audit: Audit, cx: &mut Context) {
        let Stage::Auditing(failure) = &mut self.stage else { return };
        let failure = failure.take();
        if self.may_repair && audit.only_validation_failed() && self.repairs < cx.limits.max_repairs {
            self.repairs += 1;
            let message = format!("Validation failed; repair {} of {}.", self.repairs, cx.limits.max_repairs);
            cx.notify(NoticeKind::Repair, message);
            self.stage = Stage::Ready(Submission::Prompt { text: audit.repair_prompt(), attachments: Vec::new() });
        } else {
            self.record(failure, Some(audit), cx);
        }
    }

    fn record(&mut self, failure: Option<Failure>, audit: Option<Audit>, cx: &mut Context) {
        cx.effects.push(Effect::Record(Box::new(self.report(failure, audit, cx))));
        self.stage = Stage::Recording;
    }

    /// The journal adds the turn's number and model.
    fn report(&self, failure: Option<Failure>, audit: Option<Audit>, cx: &Context) -> TurnReport {
        TurnReport {
            prompts: self.prompts.clone(),
            answer: self.transcript.answer.clone(),
            failure,
            audit,
            under_packet: self.under_packet && !self.is_compaction,
            tokens: self.transcript.tokens(),
            steps: self.transcript.steps,
            tool_calls: u32::try_from(self.transcript.tool_calls()).unwrap_or(u32::MAX),
            ran_tool: self.transcript.ran_tool,
            repairs: self.repairs,
            duration_ms: u64::try_from((cx.now - self.began).as_millis()).unwrap_or(u64::MAX),
            denials: self.transcript.denials.clone(),
            subagents: self.work.subagents.clone(),
            ..TurnReport::default()
        }
    }
}
