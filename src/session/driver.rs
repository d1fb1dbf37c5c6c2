//! The one task that owns a session's state machine, and carries out its effects.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use futures::future::{BoxFuture, OptionFuture};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::command::{Command, Query};
use super::machine::{Begun, Effect, Input, Machine};
use super::opening::{Attempt, Claim, Opened};
use super::outbox::Outbox;
use super::policy::{Policy, Ruling};
use super::submission::{self, Preface};
use super::{Failure, Mode, Prompt, SessionEvent, SessionInfo, Settings, TurnReport};
use crate::engine::{
    Answer, BUILTIN_TOOLS, Engine, EngineError, EngineEvent, Equipment, EventKind, Heard, Leash, Model, Progress,
    Request, RequestId, RequestKind, ToolCall, Tuning,
};
use crate::store::Store;
use crate::supervisor::{self, Audit, Facts};

/// How many events the engine's reader may run ahead of the machine.
const HEARD_AHEAD: usize = 256;

pub(super) struct Driver {
    machine: Machine,
    pub(super) settings: Settings,
    store: Store,
    pub(super) policy: Policy,
    outbox: Outbox,
    pub(super) claim: Option<Claim>,
    process: Option<Process>,
    /// Known once an engine has started.
    pub(super) model: Option<Model>,
    pub(super) preface: Preface,
    /// Whether the engine has stored the conversation.
    pub(super) began: bool,
    asked: HashMap<RequestId, Request>,
    /// Wait for the engine to start.
    queries: Vec<Query>,
    inputs: VecDeque<Input>,
    pending: FuturesUnordered<BoxFuture<'static, Outcome>>,
    hurry: CancellationToken,
    finished: bool,
}

/// An engine process, from the first attempt to start it until it is gone.
struct Process {
    heard: mpsc::Receiver<Heard>,
    end: CancellationToken,
    equipment: Equipment,
    engine: Option<Arc<Engine>>,
    /// Its end, if that came before we knew how its start went.
    early_end: Option<String>,
}

/// The end of something that an effect began.
#[expect(clippy::large_enum_variant, reason = "nearly every outcome is the large one")]
enum Outcome {
    Input(Input),
    Opened(Result<Box<Opened>, Failure>),
    Begun(Box<Prompt>, Result<Box<supervisor::Begun>, Failure>),
    Nothing,
}

impl Driver {
    pub fn new(settings: Settings, store: Store, outbox: Outbox) -> Self {
        let seed = uuid::Uuid::new_v4().as_u128();
        let mut policy = Policy::new(settings.workspace.clone(), settings.permissions.clone());
        policy.origin.clone_from(&settings.supervision.origin);
        Self {
            machine: Machine::new(settings.limits, settings.permissions.can_ask, seed, Instant::now()),
            policy,
            preface: Preface::new(settings.instructions.clone()),
            settings,
            store,
            outbox,
            claim: None,
            process: None,
            model: None,
            began: false,
            asked: HashMap::new(),
            queries: Vec::new(),
            inputs: VecDeque::new(),
            pending: FuturesUnordered::new(),
            hurry: CancellationToken::new(),
            finished: false,
        }
    }

    pub async fn run(mut self, mut commands: mpsc::UnboundedReceiver<Command>) {
        let mut has_client = true;
        // Waiting for what is pending means that no validation command outlives the session.
        while !(self.finished && self.pending.is_empty() && commands.is_empty()) {
            let deadline = self.machine.deadline();
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                self.feed(Input::Tick);
                continue;
            }
            let heard = OptionFuture::from(self.process.as_mut().map(|process| process.heard.recv()));
            let alarm = OptionFuture::from(deadline.map(|deadline| tokio::time::sleep_until(deadline.into())));
            tokio::select! {
                // A cancel always gets through, and an event comes before any reply that followed it on the pipe.
                biased;
                command = commands.recv(), if has_client => {
                    has_client = command.is_some();
                    self.obey(command.unwrap_or(Command::Input(Box::new(Input::Finish))));
                }
                Some(Some(heard)) = heard => self.hear(heard),
                Some(outcome) = self.pending.next() => self.complete(outcome),
                Some(()) = alarm => {}
                else => break,
            }
        }
    }

    /// Gives the machine an input, and then every input that its effects lead to at once.
    pub(super) fn feed(&mut self, input: Input) {
        self.inputs.push_back(input);
        while let Some(input) = self.inputs.pop_front() {
            for effect in self.machine.handle(input, Instant::now()) {
                self.perform(effect);
            }
        }
    }

    fn hear(&mut self, heard: Heard) {
        match heard {
            Heard::Event(event) => {
                let ruling = self.ruling_on(&event);
                self.feed(Input::Engine(event, ruling));
            }
            Heard::Gone(how) => match &mut self.process {
                Some(starting) if starting.engine.is_none() => starting.early_end = Some(how),
                _ => {
                    self.process = None;
                    self.feed(Input::Gone(how));
                }
            },
        }
    }

    fn ruling_on(&self, event: &EngineEvent) -> Ruling {
        match &event.kind {
            EventKind::Request(request) => self.policy.judge(request),
            EventKind::Progress(Progress::ToolCalled(call)) => {
                self.policy.forbids(call).map_or(Ruling::Allow, Ruling::Deny)
            }
            _ => Ruling::Allow,
        }
    }

    /// An answer is judged as well: a changed input is a new call, and the rules may have changed meanwhile.
    pub(super) fn take_answer(&mut self, id: RequestId, mut answer: Answer) {
        let Some(Request { kind, call, .. }) = self.asked.remove(&id) else { return };
        if !matches!(answer, Answer::Deny(_)) {
            let input = if let Answer::AllowChanged(changed) = &answer { changed.clone() } else { call.input };
            if let Some(refusal) = self.policy.forbids(&ToolCall { input, ..call }) {
                answer = Answer::Deny(refusal.reason);
            } else if kind == RequestKind::Plan && self.policy.permissions.mode == Mode::Plan {
                self.policy.permissions.mode = Mode::Build;
            }
        }
        self.feed(Input::Answer(id, answer));
    }

    fn complete(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Input(input) => self.feed(input),
            Outcome::Opened(Ok(opened)) => self.opened(*opened),
            Outcome::Opened(Err(failure)) => {
                self.process = None;
                self.feed(Input::Started(Err(failure)));
            }
            Outcome::Begun(prompt, begun) => {
                let begun = begun.and_then(|begun| self.compose(*prompt, *begun));
                self.feed(Input::Begun(begun));
            }
            Outcome::Nothing => {}
        }
    }

    fn perform(&mut self, effect: Effect) {
        match effect {
            Effect::Emit(event) => self.emit(event),
            Effect::StartEngine => self.start_engine(),
            Effect::EndEngine => self.process.iter().for_each(|process| process.end.cancel()),
            Effect::Begin(prompt) => self.begin(prompt),
            Effect::Submit(input, submission) => {
                let (Some(tuning), hurry) = (self.tuning(), self.fresh_hurry()) else { return };
                self.with_engine(|engine| async move {
                    let submitted = engine.submit(&input, &submission, &tuning, &hurry).await;
                    Outcome::Input(Input::Submitted(input, submitted.map_err(Failure::from)))
                });
            }
            Effect::Hurry => self.hurry.cancel(),
            Effect::Stop => self.engine().iter().for_each(|engine| engine.stop()),
            Effect::Steer(input, text) => self.with_engine(|engine| async move {
                let steered = engine.steer(&input, &text).await;
                Outcome::Input(Input::Steered(input, steered.map_err(Failure::from)))
            }),
            Effect::Answer(id, kind, answer) => {
                if let Some(engine) = self.engine() {
                    engine.answer(&id, kind, answer);
                }
            }
            Effect::Probe(probe) => self.with_engine(|engine| async move {
                let status = match engine.status().await {
                    Err(EngineError::Refused { .. }) => Ok(None),
                    other => other.map(Some).map_err(Failure::from),
                };
                Outcome::Input(Input::Probed(probe, status))
            }),
            // If the task does not end, the machine ends the engine.
            Effect::CancelTask(task) => {
                self.with_engine(|engine| async move { engine.cancel_task(&task).map(|_| Outcome::Nothing).await });
            }
            Effect::MarkBegun => self.mark_begun(),
            Effect::Audit(facts) => self.audit(facts),
            Effect::Record(report) => self.record(*report),
            Effect::Exit => self.finished = true,
        }
    }

    fn emit(&mut self, mut event: SessionEvent) {
        match &mut event {
            SessionEvent::Asked(request) => drop(self.asked.insert(request.id.clone(), request.clone())),
            SessionEvent::AskWithdrawn(id) => drop(self.asked.remove(id)),
            SessionEvent::StartFailed(failure) => self.queries.drain(..).for_each(|query| query.fail(failure.clone())),
            SessionEvent::PromptTaken { text, .. } => {
                if let Some(claim) = &self.claim {
                    *text = claim.mask.apply(text).into_owned();
                }
            }
            _ => {}
        }
        if !self.outbox.push(event) {
            self.inputs.push_back(Input::Overflow);
        }
    }

    pub(super) fn engine(&self) -> Option<Arc<Engine>> {
        self.process.as_ref()?.engine.clone()
    }

    /// If the engine is gone, so is the need: the machine has heard of that.
    fn with_engine<Work>(&mut self, work: impl FnOnce(Arc<Engine>) -> Work)
    where
        Work: Future<Output = Outcome> + Send + 'static,
    {
        self.pending.extend(self.engine().map(|engine| work(engine).boxed()));
    }

    pub(super) fn ask_engine(&mut self, query: Query) {
        match self.engine() {
            Some(engine) => self.answer_query(query, engine),
            None => {
                self.queries.push(query);
                self.feed(Input::Start);
            }
        }
    }

    pub(super) fn queued(&self) -> impl Iterator<Item = &Prompt> {
        self.machine.queued()
    }

    fn equipment(&self) -> Equipment {
        Equipment {
            tool_denylist: self.policy.withheld_tools(),
            mcp_servers: self.settings.mcp_servers.clone(),
            additional_directories: self.policy.permissions.extra_dirs.clone(),
        }
    }

    /// The engine takes its tools and servers only when it loads a session.
    pub(super) fn reload_if_outdated(&mut self) {
        if self.process.as_ref().is_some_and(|process| process.equipment != self.equipment()) {
            self.feed(Input::Reload);
        }
    }

    fn tuning(&self) -> Option<Tuning> {
        Some(Tuning { model: self.model.clone()?, effort: self.settings.effort, plan: self.policy.is_planning() })
    }

    fn fresh_hurry(&mut self) -> CancellationToken {
        self.hurry = CancellationToken::new();
        self.hurry.clone()
    }

    fn start_engine(&mut self) {
        let (sender, heard) = mpsc::channel(HEARD_AHEAD);
        let (end, equipment, patience) =
            (CancellationToken::new(), self.equipment(), self.settings.limits.request_timeout);
        self.policy.mcp_servers = equipment.mcp_servers.iter().map(|server| server.name.clone()).collect();
        let mut settings = self.settings.clone();
        if let Some(model) = &self.model {
            settings.model = Some(format!("{}/{}", model.provider, model.id));
        }
        let attempt = Attempt {
            settings,
            store: self.store.clone(),
            claim: self.claim.clone(),
            equipment: equipment.clone(),
            plan: self.policy.is_planning(),
            leash: Leash { heard: sender, end: end.clone(), mask: Default::default(), patience },
        };
        self.process = Some(Process { heard, end, equipment, engine: None, early_end: None });
        self.pending.push(attempt.open().map(|opened| Outcome::Opened(opened.map(Box::new))).boxed());
    }

    fn opened(&mut self, Opened { claim, engine, mcp_servers, recovered }: Opened) {
        let withheld = self.policy.withheld_tools();
        let info = SessionInfo {
            id: engine.session.0.clone(),
            key: claim.key,
            workspace: self.settings.workspace.clone(),
            is_in_worktree: self.settings.supervision.origin.is_some(),
            generation: engine.generation(),
            model: engine.first_model.clone(),
            models: engine.models.all().to_vec(),
            commands: engine.commands.clone(),
            tools: BUILTIN_TOOLS.into_iter().map(String::from).filter(|tool| !withheld.contains(tool)).collect(),
            mcp_servers,
            mask: claim.mask.clone(),
        };
        self.machine.hide(claim.mask.clone());
        (self.claim, self.model, self.began) = (Some(claim), Some(info.model.clone()), !engine.is_new);
        if self.began {
            self.preface.instructions.clear();
        }
        self.emit(SessionEvent::Ready(Box::new(info)));
        for report in recovered {
            self.emit(SessionEvent::Recovered(Box::new(report)));
        }
        let early_end = self.process.as_mut().and_then(|process| {
            process.engine = Some(engine.clone());
            process.early_end.take()
        });
        if let Some(how) = early_end {
            return self.complete(Outcome::Opened(Err(Failure::of_start(EngineError::Gone(how)))));
        }
        for query in std::mem::take(&mut self.queries) {
            self.answer_query(query, engine.clone());
        }
        self.feed(Input::Started(Ok(())));
    }

    fn begin(&mut self, prompt: Box<Prompt>) {
        self.policy.packet = None;
        let (hurry, read_only) = (self.fresh_hurry(), self.policy.is_planning());
        let (Some(Claim { key, journal, .. }), Some(model)) = (self.claim.clone(), &self.model) else { return };
        if let Err(refusal) = submission::check(&prompt, model) {
            return self.inputs.push_back(Input::Begun(Err(refusal)));
        }
        let begun = journal.run(move |books| {
            let begun = books.begin(key, &prompt, read_only, &hurry);
            Outcome::Begun(prompt, begun.map(Box::new))
        });
        self.pending
            .push(begun.map(|begun| begun.unwrap_or_else(|bug| Outcome::Input(Input::Begun(Err(bug))))).boxed());
    }

    fn compose(&mut self, mut prompt: Prompt, begun: supervisor::Begun) -> Result<Begun, Failure> {
        self.policy.packet = begun.packet;
        self.preface.notices = begun.notices;
        prompt.goal |= self.settings.goal;
        let (packet, engine) = (self.policy.packet.as_ref(), self.engine());
        let commands = engine.as_ref().map_or(&[][..], |engine| &engine.commands);
        let submission = submission::compose(prompt, packet, commands, &mut self.preface)?;
        Ok(Begun { submission, under_packet: packet.is_some() })
    }

    fn mark_begun(&mut self) {
        let (told_of_undo, is_first) = (self.preface.delivered(), !std::mem::replace(&mut self.began, true));
        if let Some(Claim { key, journal, .. }) = self.claim.clone().filter(|_| told_of_undo || is_first) {
            self.pending
                .push(journal.run(move |books| books.mark_begun(key, told_of_undo)).map(|_| Outcome::Nothing).boxed());
        }
    }

    fn audit(&mut self, mut facts: Facts) {
        let (hurry, Some(claim)) = (self.fresh_hurry(), self.claim.clone()) else { return };
        // Once its plan is approved, a turn that began read-only may write.
        facts.read_only = self.policy.is_planning();
        let audit = claim.journal.run(move |books| books.audit(facts, &hurry));
        let audit = audit.map(|audit| Box::new(audit.unwrap_or_else(|bug| Audit::incomplete(bug.message))));
        self.pending.push(audit.map(|audit| Outcome::Input(Input::Audited(audit))).boxed());
    }

    fn record(&mut self, mut report: TurnReport) {
        let Some(claim) = &self.claim else { return };
        report.model = self.model.as_ref().map(|model| model.id.clone()).unwrap_or_default();
        let prompts = report.prompts.clone();
        let recorded = claim.journal.run(move |books| books.record(report));
        let recorded = recorded.map(|report| Box::new(report.unwrap_or_else(|bug| TurnReport::refusal(prompts, bug))));
        self.pending.push(recorded.map(|report| Outcome::Input(Input::Recorded(report))).boxed());
    }
}
