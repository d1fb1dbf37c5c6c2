//! Feeds the machine random orders of client commands, engine events, exits and
//! time, and checks the promises at every step.
//!
//! The simulated engine is unkind: it may ignore stops, repeat events of old
//! turns, start turns unasked, fall silent and die. Every text and tool call is
//! tagged with the prompt that it came from.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::tests::{call, event, failing_audit};
use super::{Begun, Effect, Input, Machine};
use crate::engine::*;
use crate::session::policy::{Refusal, Ruling};
use crate::session::{Activity, Block, Failure, FailureKind, Limits, Prompt, PromptId, SessionEvent, TurnReport};

const RUNS: u64 = 10_000;
const STEPS: usize = 200;
/// Set `SEED` to print one run.
static TRACED: LazyLock<Option<u64>> = LazyLock::new(|| std::env::var("SEED").ok()?.parse().ok());
/// The tag of a turn that the engine began itself.
const UNASKED: &str = "unasked";

#[test]
fn the_promises_hold_in_every_order() {
    let mut endings = HashSet::new();
    for seed in 0..RUNS {
        let mut world = World::new(seed);
        (0..STEPS).for_each(|_| world.step());
        world.wind_down();
        endings.extend(world.endings);
    }
    use FailureKind::*;
    let failures =
        [NoEngine, Provider, Engine, EngineLost, Stalled, TimedOut, Cancelled, Signalled, MaxTurns, Breach, GoalUnmet];
    for ending in failures.map(Some).into_iter().chain([None]) {
        assert!(endings.contains(&format!("{ending:?}")), "no run reached {ending:?}");
    }
}

#[derive(Default)]
struct SimulatedEngine {
    /// Submissions and steering text that have not begun to run, with their tags.
    inbox: Vec<(InputId, String)>,
    running: Option<(TurnId, Option<InputId>, String)>,
    old_turns: Vec<(TurnId, String)>,
    calls: Vec<(TurnId, ToolCall)>,
    subagents: Vec<(TurnId, String)>,
}

/// What the client knows of the turn that is under way.
#[derive(Default)]
struct Current {
    tag: String,
    submitted: bool,
    /// The engine has said, in one way or another, that its last submission succeeded.
    completed: bool,
    /// It launched a subagent or is a goal, so turns that the engine begins may be its own.
    may_wake: bool,
    audited: bool,
    doomed: bool,
    open_calls: HashSet<ToolCallId>,
}

struct World {
    seed: u64,
    rng: Rng,
    now: Instant,
    machine: Machine,
    engine: Option<SimulatedEngine>,
    /// Effects whose outcome the machine still waits for.
    pending: Vec<Effect>,
    current: Option<Current>,
    results: HashMap<PromptId, u32>,
    asked: Vec<RequestId>,
    answered: HashSet<RequestId>,
    names: u32,
    exited: bool,
    endings: HashSet<String>,
}

impl World {
    fn new(seed: u64) -> Self {
        let (mut rng, now) = (Rng::with_seed(seed), Instant::now());
        let limits = Limits { max_repairs: rng.u32(0..3), max_steps: rng.bool().then_some(2), ..Limits::default() };
        let machine = Machine::new(limits, rng.bool(), 0, now);
        let (pending, results, asked, answered, endings) = Default::default();
        Self {
            seed,
            rng,
            now,
            machine,
            engine: None,
            pending,
            current: None,
            results,
            asked,
            answered,
            names: 0,
            exited: false,
            endings,
        }
    }

    fn name(&mut self) -> String {
        self.names += 1;
        format!("n{}", self.names)
    }

    fn step(&mut self) {
        match self.rng.u32(0..100) {
            _ if self.exited => {}
            0..8 => self.client_acts(),
            8..12 => {
                self.now += Duration::from_secs(self.rng.choice([1, 7, 31, 31, 400, 1000]).unwrap());
                self.feed(Input::Tick);
            }
            12..45 => self.complete_an_effect(),
            _ => self.engine_acts(),
        }
    }

    /// With input closed and the engine silent, time alone must bring every result and the end.
    fn wind_down(&mut self) {
        self.feed(Input::NobodyToAsk);
        self.feed(Input::Finish);
        for _ in 0..10_000 {
            if self.exited {
                assert!(self.engine.is_none() && self.results.values().all(|&count| count == 1), "seed {}", self.seed);
                return;
            } else if self.pending.is_empty() {
                self.now = self.machine.deadline().unwrap_or_else(|| panic!("seed {} hangs", self.seed)).max(self.now);
                self.feed(Input::Tick);
            } else {
                self.complete_an_effect();
            }
        }
        panic!("seed {} never ends", self.seed);
    }

    fn client_acts(&mut self) {
        let input = match self.rng.u32(0..100) {
            0..55 => {
                let tag = self.name();
                let (steer, goal, defect) = (self.rng.u8(..5) == 0, self.rng.u8(..8) == 0, self.rng.u8(..12) == 0);
                let id = PromptId(tag.clone());
                self.results.insert(id.clone(), 0);
                Input::Prompt(Box::new(Prompt {
                    id,
                    steer,
                    goal,
                    defect: defect.then(|| Failure::new(FailureKind::BadInput, "")),
                    ..Prompt::new(tag)
                }))
            }
            55..70 => Input::Cancel { queued_too: self.rng.bool() },
            70..92 => {
                let answer = if self.rng.bool() { Answer::Allow } else { Answer::Deny(String::new()) };
                let Some(request) = self.rng.choice(&self.asked).cloned() else { return };
                Input::Answer(request, answer)
            }
            _ => self
                .rng
                .choice([Input::Start, Input::Reload, Input::Overflow, Input::NobodyToAsk, Input::Finish, Input::Abort])
                .unwrap(),
        };
        let recording = self.pending.iter().any(|effect| matches!(effect, Effect::Record(_)));
        if let (Input::Cancel { .. } | Input::Overflow, Some(current), false) = (&input, &mut self.current, recording) {
            current.doomed = true;
        }
        self.feed(input);
    }

    fn complete_an_effect(&mut self) {
        let Some(at) = self.rng.choice(0..self.pending.len()) else { return };
        let fails = self.rng.u8(..12) == 0;
        let fault = |kind| Failure::new(kind, "");
        let input = match self.pending.remove(at) {
            Effect::StartEngine if fails => {
                self.pending.retain(|effect| *effect != Effect::EndEngine);
                Input::Started(Err(fault(FailureKind::NoEngine)))
            }
            Effect::StartEngine => {
                self.engine = Some(SimulatedEngine::default());
                Input::Started(Ok(()))
            }
            Effect::EndEngine if self.engine.is_none() => return self.pending.push(Effect::EndEngine),
            Effect::EndEngine => return self.engine_dies(),
            Effect::Begin(_) if fails => Input::Begun(Err(fault(FailureKind::Storage))),
            Effect::Begin(prompt) => {
                let submission = match prompt.goal {
                    true => Submission::Goal { objective: prompt.text },
                    false => Submission::Prompt { text: prompt.text, attachments: Vec::new() },
                };
                Input::Begun(Ok(Begun { submission, under_packet: self.rng.bool() }))
            }
            Effect::Submit(input, _) if fails => Input::Submitted(input, Err(fault(FailureKind::EngineLost))),
            Effect::Submit(input, _) => Input::Submitted(input, Ok(Some(Revision(1)))),
            Effect::Steer(input, _) => {
                let unrun = self
                    .engine
                    .as_mut()
                    .filter(|_| fails)
                    .map(|e| e.inbox.extract_if(.., |(id, _)| *id == input).count());
                Input::Steered(input, Ok(unrun != Some(1)))
            }
            Effect::Probe(probe) if fails => Input::Probed(probe, Err(fault(FailureKind::EngineLost))),
            Effect::Probe(probe) => {
                let busy = self.engine.as_ref().is_some_and(|engine| engine.running.is_some());
                let goal = self.rng.choice(["complete", "active"]).map(String::from);
                let answer =
                    self.current.as_ref().filter(|current| current.completed).map(|current| current.tag.clone());
                if let (Some(current), Some("complete"), false) = (&mut self.current, goal.as_deref(), busy) {
                    current.completed |= current.may_wake;
                }
                Input::Probed(probe, Ok(Some(Status { busy, answer, goal, ..Status::default() })))
            }
            Effect::Audit(_) => {
                Input::Audited(Box::new(if self.rng.u8(..4) == 0 { failing_audit() } else { Default::default() }))
            }
            Effect::Record(report) => Input::Recorded(report),
            other => unreachable!("{other:?}"),
        };
        self.feed(input);
    }

    fn engine_dies(&mut self) {
        self.engine = None;
        self.pending.retain(|effect| *effect != Effect::EndEngine);
        self.feed(Input::Gone(String::new()));
    }

    fn engine_acts(&mut self) {
        let (name, roll, coin) = (self.name(), self.rng.u32(0..100), self.rng.bool());
        let Some(engine) = &mut self.engine else { return };
        let mut ruling = Ruling::Allow;
        let (turn, kind) = match (roll, engine.running.clone()) {
            (0, _) => return self.engine_dies(),
            (1..6, _) => {
                let Some((turn, tag)) = self.rng.choice(&engine.old_turns).cloned() else { return };
                let late_end = EventKind::TurnEnded {
                    input: None,
                    end: TurnEnd::Completed { response: tag.clone() },
                    tokens: None,
                };
                let is_own = self.current.as_ref().is_some_and(|current| current.tag == tag || current.may_wake);
                (turn, if coin && !is_own { late_end } else { EventKind::Progress(Progress::Text(tag)) })
            }
            (6..10, _) => {
                let Some((turn, agent_id)) = engine.subagents.pop() else { return };
                (turn, subagent(agent_id, "completed"))
            }
            (10..13, None) if coin => (TurnId(name), EventKind::GoalRested),
            (10..13, None) => {
                engine.running = Some((TurnId(name.clone()), None, UNASKED.to_owned()));
                (TurnId(name), EventKind::TurnStarted { input: Some(InputId(UNASKED.into())), by_engine: true })
            }
            (_, None) if engine.inbox.is_empty() => return,
            (13..16, None) => {
                engine.inbox.remove(0);
                (TurnId(name), EventKind::PromptFailed(Revision(2)))
            }
            (_, None) => {
                let (input, tag) = engine.inbox.remove(0);
                engine.running = Some((TurnId(name.clone()), Some(input.clone()), tag));
                (TurnId(name), EventKind::TurnStarted { input: Some(input), by_engine: false })
            }
            (10..32, Some((turn, input, tag))) => {
                engine.running = None;
                engine.old_turns.push((turn.clone(), tag.clone()));
                let end = match roll {
                    10 | 11 => TurnEnd::Cancelled,
                    12 | 13 => TurnEnd::Failed { message: String::new(), transient: coin },
                    14 | 15 => TurnEnd::ProviderFailed(super::tests::overloaded()),
                    _ => TurnEnd::Completed { response: tag.clone() },
                };
                if let Some(current) = self.current.as_mut().filter(|c| c.tag == tag || (c.may_wake && tag == UNASKED))
                {
                    current.completed |= matches!(end, TurnEnd::Completed { .. });
                }
                if roll == 16 {
                    return;
                }
                (turn, EventKind::TurnEnded { input, end, tokens: None })
            }
            (32..36, Some((turn, _, tag))) => {
                let Some(at) = engine.inbox.iter().position(|(_, waiting)| *waiting == tag) else { return };
                (turn, EventKind::InputJoined(engine.inbox.remove(at).0))
            }
            (36..40, Some((turn, _, tag))) => {
                engine.subagents.push((turn.clone(), name.clone()));
                self.current
                    .iter_mut()
                    .filter(|current| current.tag == tag)
                    .for_each(|current| current.may_wake = true);
                (turn, subagent(name, "running"))
            }
            (40..55, Some((turn, _, tag))) => {
                let call = ToolCall { id: ToolCallId(name), ..call(&tag) };
                engine.calls.push((turn.clone(), call.clone()));
                (turn, EventKind::Progress(Progress::ToolCalled(call)))
            }
            (55..78, Some(_)) => {
                let Some((turn, call)) = self.rng.choice(&engine.calls).cloned() else { return };
                let id = call.id.clone();
                let kind = match roll {
                    55..65 => {
                        let refusal = Refusal { reason: String::new(), remedy: String::new() };
                        let rulings =
                            [Ruling::Allow, Ruling::Deny(refusal.clone()), Ruling::Ask { otherwise: refusal }];
                        ruling = self.rng.choice(rulings).unwrap();
                        EventKind::Request(Request { id: RequestId(name), kind: RequestKind::Permission, call })
                    }
                    65..69 => EventKind::Progress(Progress::ToolStarted(id)),
                    69..73 => EventKind::Progress(Progress::ToolEnded { id, output: String::new(), is_error: coin }),
                    73..76 => EventKind::Progress(Progress::ToolRefused { id, reason: String::new() }),
                    _ => EventKind::Progress(Progress::BatchEnded(vec![id])),
                };
                (turn, kind)
            }
            (_, Some((turn, _, tag))) => {
                let ended = Progress::StepEnded {
                    text: Some(tag.clone()),
                    tokens: Default::default(),
                    stop: StepStop::CallsTools,
                };
                let progress = [Progress::StepStarted, Progress::Text(tag), Progress::Retracted, ended];
                (turn, EventKind::Progress(self.rng.choice(progress).unwrap()))
            }
        };
        let Input::Engine(event, _) = event(&turn.0, kind) else { unreachable!() };
        self.feed(Input::Engine(event, ruling));
    }

    fn feed(&mut self, input: Input) {
        let is_traced = *TRACED == Some(self.seed);
        is_traced.then(|| println!("{input:?}"));
        for effect in self.machine.handle(input, self.now) {
            is_traced.then(|| println!("    {effect:?}"));
            self.check(&effect);
            match effect {
                Effect::Emit(_)
                | Effect::Hurry
                | Effect::Stop
                | Effect::Answer(..)
                | Effect::CancelTask(_)
                | Effect::MarkBegun => {}
                Effect::Exit => self.exited = true,
                _ => self.pending.push(effect),
            }
        }
    }

    fn check(&mut self, effect: &Effect) {
        let seed = self.seed;
        match (effect, &mut self.current) {
            (Effect::StartEngine, _) => assert!(self.engine.is_none(), "seed {seed}: two engines"),
            (Effect::Answer(id, ..), _) => assert!(self.answered.insert(id.clone()), "seed {seed}: answered twice"),
            (Effect::Emit(SessionEvent::Asked(request)), Some(_)) => self.asked.push(request.id.clone()),
            (Effect::Emit(SessionEvent::TurnEnded(report)), _) => self.check_result(report),
            (Effect::Begin(prompt), current) => {
                assert!(current.is_none(), "seed {seed}: two turns at once");
                *current = Some(Current { tag: prompt.text.clone(), may_wake: prompt.goal, ..Current::default() });
            }
            (Effect::Submit(input, submission), Some(current)) => {
                let is_repair = matches!(submission, Submission::Prompt { text, .. } if *text != current.tag);
                assert_eq!(current.submitted, is_repair, "seed {seed}: a prompt was sent twice");
                (current.submitted, current.completed, current.audited) = (true, false, false);
                self.engine.as_mut().unwrap().inbox.push((input.clone(), current.tag.clone()));
            }
            (Effect::Steer(input, _), Some(current)) => {
                self.engine.as_mut().unwrap().inbox.push((input.clone(), current.tag.clone()))
            }
            (Effect::Audit(_), Some(current)) => {
                let running = self.engine.as_ref().and_then(|engine| engine.running.as_ref());
                assert!(
                    running.is_none_or(|(.., tag)| *tag != current.tag),
                    "seed {seed}: audited while it still runs"
                );
                current.audited = true;
            }
            (Effect::Emit(SessionEvent::Activity(activity)), Some(current)) => {
                let is_own = |text: &str| {
                    let rest = text.replace(&current.tag, "");
                    rest.is_empty() || (current.may_wake && rest.replace(UNASKED, "").is_empty())
                };
                match activity {
                    Activity::Block(Block::Text(text)) => {
                        assert!(is_own(text), "seed {seed}: {text} in {}", current.tag)
                    }
                    Activity::Block(Block::ToolUse(call)) => {
                        assert!(
                            is_own(&call.name) && current.open_calls.insert(call.id.clone()),
                            "seed {seed}: {call:?}"
                        );
                    }
                    Activity::ToolResult { id, .. } => {
                        assert!(current.open_calls.remove(id), "seed {seed}: a stray result")
                    }
                    _ => {}
                }
            }
            (
                Effect::Emit(SessionEvent::Activity(_) | SessionEvent::Asked(_))
                | Effect::Submit(..)
                | Effect::Audit(_),
                None,
            ) => {
                panic!("seed {seed}: {effect:?} outside a turn");
            }
            _ => {}
        }
    }

    fn check_result(&mut self, report: &TurnReport) {
        let (seed, failure) = (self.seed, report.failure.as_ref().map(|failure| failure.kind));
        report.prompts.iter().for_each(|id| *self.results.get_mut(id).unwrap() += 1);
        self.endings.insert(format!("{failure:?}"));
        let Some(turn) = self.current.take_if(|current| current.tag == report.prompts[0].0) else {
            return assert!(report.is_error(), "seed {seed}: success without a turn");
        };
        assert!(turn.open_calls.is_empty(), "seed {seed}: a tool call has no result");
        assert!(turn.audited || !turn.submitted || failure == Some(FailureKind::Signalled), "seed {seed}: no audit");
        assert!(
            report.is_error() || (turn.completed && turn.audited && !turn.doomed),
            "seed {seed}: a failure reads as success"
        );
    }
}

fn subagent(agent_id: String, status: &str) -> EventKind {
    EventKind::Subagent(Subagent { agent_id, agent_type: String::new(), tool_use_id: None, status: status.to_owned() })
}
