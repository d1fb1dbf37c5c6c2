//! The session's state machine. It takes an [`Input`] and the time, returns
//! [`Effect`]s, and does no I/O.
//!
//! This file holds the queue of prompts and decides when the engine runs.
//! [`turn`] takes one prompt through its stages.

mod engine_view;
mod transcript;
mod turn;
mod work;

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use engine_view::{EngineView, Link};
use turn::Turn;

use super::policy::Ruling;
use super::{Failure, FailureKind, Limits, Notice, NoticeKind, Prompt, SessionEvent, TurnReport};
use crate::engine::{
    Answer, EngineEvent, EventKind, InputId, RequestId, RequestKind, Revision, Status, Submission, TaskId,
};
use crate::mask::Mask;
use crate::supervisor::{Audit, Facts, Packet};

pub const MAX_QUEUED_PROMPTS: usize = 1000;
const MAX_QUEUED_BYTES: usize = 256 * 1024 * 1024;
/// After this many failed starts in a row, prompts fail at once until [`START_PAUSE`] has passed.
const MAX_FAILED_STARTS: u32 = 5;
const START_PAUSE: Duration = Duration::from_secs(30);

#[derive(Debug, Clone)]
pub enum Input {
    // From the client.
    Start,
    Prompt(Box<Prompt>),
    Cancel {
        queued_too: bool,
    },
    Answer(RequestId, Answer),
    /// No more answers will come.
    NobodyToAsk,
    /// The engine must be restarted before the next turn, to take up new tools.
    Reload,
    /// Finish every accepted prompt, then end.
    Finish,
    /// End now. The audit of a running turn is left to the next resume.
    Abort,
    /// The client reads too slowly.
    Overflow,
    Tick,

    // From the engine. A request, or a tool call, comes with the policy's ruling on it.
    Engine(EngineEvent, Ruling),
    Gone(String),

    // The outcomes of effects.
    Started(Result<(), Failure>),
    Begun(Result<Begun, Failure>),
    /// `None` if it was withdrawn before it was sent.
    Submitted(InputId, Result<Option<Revision>, Failure>),
    Steered(InputId, Result<bool, Failure>),
    /// `None` if the engine answered, but would not say.
    Probed(InputId, Result<Option<Status>, Failure>),
    Audited(Box<Audit>),
    Recorded(Box<TurnReport>),
}

/// A turn that is in the store, with its baseline taken.
#[derive(Debug, Clone)]
pub struct Begun {
    pub submission: Submission,
    pub under_packet: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    Emit(SessionEvent),
    /// Leads to [`Input::Started`].
    StartEngine,
    /// Leads to [`Input::Gone`], or to a failed start.
    EndEngine,
    Begin(Box<Prompt>),
    Submit(InputId, Submission),
    /// Cuts short the last `Begin`, `Submit` or `Audit`. Its outcome still arrives.
    Hurry,
    Stop,
    Steer(InputId, String),
    Answer(RequestId, RequestKind, Answer),
    Probe(InputId),
    CancelTask(TaskId),
    /// The engine has now stored the conversation.
    MarkBegun,
    Audit(Facts),
    Record(Box<TurnReport>),
    Exit,
}

pub struct Machine {
    queue: VecDeque<Prompt>,
    turn: Option<Turn>,
    /// The one that came with the prompt of the running turn, or else of the last.
    packet: Option<Packet>,
    cx: Context,
    /// Holds until an engine is up or has failed to start, even if a reload ends one that is starting.
    start_wanted: bool,
    stale: bool,
    closing: bool,
    failed_starts: Option<FailedStarts>,
}

struct FailedStarts {
    count: u32,
    last: Failure,
    at: Instant,
}

/// What every part of the machine reads, and where it puts its effects.
struct Context {
    now: Instant,
    limits: Limits,
    mask: Mask,
    can_ask: bool,
    engine: EngineView,
    last_id: u128,
    effects: Vec<Effect>,
}

impl Context {
    fn emit(&mut self, event: SessionEvent) {
        self.effects.push(Effect::Emit(event));
    }

    fn notify(&mut self, kind: NoticeKind, message: impl Into<String>) {
        self.emit(SessionEvent::Notice(Notice::new(kind, message)));
    }

    fn fresh_id(&mut self) -> InputId {
        self.last_id = self.last_id.wrapping_add(1);
        InputId(uuid::Uuid::from_u128(self.last_id).to_string())
    }
}

impl Machine {
    /// `seed` makes this machine's input ids differ from every other's.
    pub fn new(limits: Limits, can_ask: bool, seed: u128, now: Instant) -> Self {
        let engine = EngineView::default();
        let cx = Context { now, limits, mask: Mask::default(), can_ask, engine, last_id: seed, effects: Vec::new() };
        Self {
            queue: VecDeque::new(),
            turn: None,
            packet: None,
            cx,
            start_wanted: false,
            stale: false,
            closing: false,
            failed_starts: None,
        }
    }

    /// A secret may be split across deltas, where no mask of whole lines finds it.
    pub fn hide(&mut self, mask: Mask) {
        self.cx.mask = mask;
    }

    /// When the machine next needs an [`Input::Tick`].
    pub fn deadline(&self) -> Option<Instant> {
        self.turn.as_ref().and_then(Turn::deadline).into_iter().chain(self.cx.engine.deadline()).min()
    }

    pub fn queued(&self) -> impl Iterator<Item = &Prompt> {
        self.queue.iter()
    }

    /// Applies one input and returns what the driver must do, in order.
    pub fn handle(&mut self, input: Input, now: Instant) -> Vec<Effect> {
        self.cx.now = now;
        match input {
            Input::Start => self.start_wanted = true,
            Input::Prompt(prompt) => self.enqueue(*prompt),
            Input::Cancel { queued_too } => self.cancel(queued_too),
            Input::Answer(request, answer) => self.in_turn(|turn, cx| turn.answer(&request, answer, cx)),
            Input::NobodyToAsk => {
                self.cx.can_ask = false;
                self.in_turn(|turn, cx| turn.deny_open_requests("Nobody is left to ask.", cx));
            }
            Input::Reload => self.stale = true,
            Input::Finish => self.closing = true,
            Input::Abort => self.abort(),
            Input::Overflow => self.in_turn(|turn, cx| {
                let message = "The client stopped reading, and too much output piled up. Read it as it comes.";
                turn.interrupt(Failure::new(FailureKind::Overflow, message), cx);
            }),
            Input::Tick => {
                self.cx.end_engine_if_overdue();
                self.in_turn(Turn::tick);
            }
            Input::Engine(event, ruling) => self.hear(event, ruling),
            Input::Gone(how) => self.engine_gone(&how),
            Input::Started(outcome) => self.engine_started(outcome),
            Input::Begun(outcome) => self.in_turn(|turn, cx| turn.begun(outcome, cx)),
            Input::Submitted(input, outcome) => self.in_turn(|turn, cx| turn.submitted(&input, outcome, cx)),
            Input::Steered(input, outcome) => {
                if let Some(refused) = self.turn.as_mut().and_then(|turn| turn.steered(&input, outcome, &mut self.cx)) {
                    self.queue.push_front(Prompt { steer: false, ..refused });
                }
            }
            Input::Probed(probe, outcome) => self.in_turn(|turn, cx| turn.probed(&probe, outcome, cx)),
            Input::Audited(audit) => self.in_turn(|turn, cx| turn.audited(*audit, cx)),
            Input::Recorded(report) => {
                if self.turn.take().is_some() {
                    self.cx.emit(SessionEvent::TurnEnded(report));
                }
            }
        }
        self.advance();
        std::mem::take(&mut self.cx.effects)
    }

    fn in_turn(&mut self, act: impl FnOnce(&mut Turn, &mut Context)) {
        if let Some(turn) = &mut self.turn {
            act(turn, &mut self.cx);
        }
    }

    /// Does whatever has become possible.
    fn advance(&mut self) {
        self.start_wanted &= self.cx.engine.link != Link::Up && !self.closing;
        if let Some(turn) = &mut self.turn {
            while turn.can_be_steered(&self.cx)
                && let Some(at) = self.queue.iter().position(|prompt| can_steer(prompt) && prompt.packet == self.packet)
                && let Some(prompt) = self.queue.remove(at)
            {
                turn.steer(prompt, &mut self.cx);
            }
            turn.advance(&mut self.cx);
            if turn.waits_for_engine() || self.start_wanted {
                self.start_engine();
            }
            return;
        }
        while let Some(defect) = self.queue.front_mut().and_then(|prompt| prompt.defect.take()) {
            self.refuse_next(defect);
        }
        let done = self.closing && self.queue.is_empty();
        if std::mem::take(&mut self.stale) || (done && self.cx.engine.link != Link::Starting) {
            self.cx.end_engine();
        }
        if done && self.cx.engine.link == Link::Down {
            self.cx.effects.push(Effect::Exit);
        } else if self.cx.engine.is_free() {
            if let Some(prompt) = self.queue.pop_front() {
                self.packet.clone_from(&prompt.packet);
                self.turn = Some(Turn::begin(prompt, &mut self.cx));
            }
        } else if !self.queue.is_empty() || self.start_wanted {
            let waiting = self.queue.len();
            self.start_engine();
            if self.queue.len() < waiting {
                self.advance();
            }
        }
    }

    fn enqueue(&mut self, mut prompt: Prompt) {
        // Steering that misses its turn runs alone, and must still keep to that turn's packet.
        if prompt.steer && prompt.packet.is_none() {
            let awaited = self.queue.front().filter(|_| self.turn.is_none());
            prompt.packet = awaited.map_or(&self.packet, |next| &next.packet).clone();
        }
        let queued_bytes: usize = self.queue.iter().chain([&prompt]).map(Prompt::bytes).sum();
        let refusal = if self.closing {
            Failure::new(FailureKind::Cancelled, "The session is closing. Resume it to go on.")
        } else if self.queue.len() >= MAX_QUEUED_PROMPTS || queued_bytes > MAX_QUEUED_BYTES {
            let most = format!("{MAX_QUEUED_PROMPTS} prompts or {} MiB", MAX_QUEUED_BYTES >> 20);
            Failure::new(FailureKind::Overflow, format!("At most {most} can wait. Send more once results come."))
        } else {
            return self.queue.push_back(prompt);
        };
        self.cx.emit(SessionEvent::TurnEnded(Box::new(TurnReport::refusal(vec![prompt.id], refusal))));
    }

    /// Answers the first waiting prompt without running it.
    fn refuse_next(&mut self, failure: Failure) {
        if let Some(prompt) = self.queue.pop_front() {
            self.cx.emit(SessionEvent::TurnEnded(Box::new(TurnReport::refusal(vec![prompt.id], failure))));
        }
    }

    fn cancel(&mut self, queued_too: bool) {
        let cancelled = Failure::new(FailureKind::Cancelled, "The turn was cancelled.");
        match &mut self.turn {
            Some(turn) => turn.interrupt(cancelled.clone(), &mut self.cx),
            None => self.refuse_next(cancelled.clone()),
        }
        if queued_too {
            // They keep their places, so that results stay in the order of their prompts.
            for prompt in &mut self.queue {
                prompt.defect = Some(Failure::new(FailureKind::Cancelled, "The prompt was cancelled before it ran."));
            }
        }
    }

    fn abort(&mut self) {
        self.closing = true;
        let message = "The bridge was told to end. Resume the session to see what the turn changed.";
        let failure = Failure::new(FailureKind::Signalled, message);
        if let Some(turn) = self.turn.take() {
            let report = turn.abandon(failure.clone(), &mut self.cx);
            self.cx.emit(SessionEvent::TurnEnded(Box::new(report)));
        }
        while !self.queue.is_empty() {
            self.refuse_next(Failure::new(failure.kind, "The bridge was told to end before this prompt ran."));
        }
        self.cx.end_engine();
    }

    fn start_engine(&mut self) {
        if self.cx.engine.link != Link::Down {
            return;
        }
        match &self.failed_starts {
            Some(failed) if failed.count >= MAX_FAILED_STARTS && self.cx.now < failed.at + START_PAUSE => {
                self.start_failed(failed.last.clone());
            }
            _ => {
                (self.cx.engine.link, self.stale) = (Link::Starting, false);
                self.cx.effects.push(Effect::StartEngine);
            }
        }
    }

    fn engine_started(&mut self, outcome: Result<(), Failure>) {
        let wanted = self.cx.engine.link == Link::Starting;
        match outcome {
            Ok(()) if wanted => (self.cx.engine.link, self.failed_starts) = (Link::Up, None),
            Ok(()) => {}
            Err(failure) => {
                self.cx.engine = EngineView::default();
                if wanted {
                    let count = self.failed_starts.as_ref().map_or(1, |failed| failed.count + 1);
                    self.failed_starts = Some(FailedStarts { count, last: failure.clone(), at: self.cx.now });
                    self.start_failed(failure);
                }
            }
        }
    }

    fn start_failed(&mut self, failure: Failure) {
        self.start_wanted = false;
        self.cx.emit(SessionEvent::StartFailed(failure.clone()));
        match &mut self.turn {
            Some(turn) => {
                turn.interrupt(failure, &mut self.cx);
                turn.advance(&mut self.cx);
            }
            None => self.refuse_next(failure),
        }
    }

    fn engine_gone(&mut self, how: &str) {
        let expected = self.cx.engine.link == Link::Ending;
        self.cx.engine = EngineView::default();
        match &mut self.turn {
            Some(turn) if turn.is_running() => turn.interrupt(Failure::engine_lost(how), &mut self.cx),
            _ if expected => {}
            _ => self.cx.notify(NoticeKind::EngineLost, format!("{how} The next prompt starts it again.")),
        }
    }

    /// Gives an event to the turn that it belongs to. What belongs to none is refused or stopped.
    fn hear(&mut self, event: EngineEvent, ruling: Ruling) {
        self.cx.engine.observe(&event);
        let unclaimed = match &mut self.turn {
            Some(turn) => turn.hear(event, ruling, &mut self.cx),
            None => Some(event),
        };
        match unclaimed.map(|event| event.kind) {
            Some(EventKind::TurnStarted { .. }) => {
                self.cx.notify(
                    NoticeKind::UnownedTurn,
                    "ZCode began a turn that no prompt asked for. It is being stopped.",
                );
                self.cx.stop_unowned_turn();
            }
            Some(EventKind::Request(request)) => {
                let answer = Answer::Deny("No prompt of the user's is running. Stop, and wait for one.".to_owned());
                self.cx.effects.push(Effect::Answer(request.id, request.kind, answer));
            }
            _ => {}
        }
    }
}

/// The engine steers with plain text only.
fn can_steer(prompt: &Prompt) -> bool {
    let is_plain = prompt.attachments.is_empty() && !prompt.goal;
    prompt.steer && prompt.defect.is_none() && is_plain && !prompt.text.trim().is_empty()
}
