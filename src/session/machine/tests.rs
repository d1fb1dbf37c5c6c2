//! The machine as data: inputs at given seconds, and the effects that must follow.

use std::time::{Duration, Instant};

use super::{Begun, Effect, Input, MAX_QUEUED_PROMPTS, Machine};
use crate::engine::*;
use crate::session::outbox::MAX_UNSENT_BYTES;
use crate::session::policy::{Refusal, Ruling};
use crate::session::{Activity, Block, Failure, FailureKind, Limits, Prompt, SessionEvent};
use crate::supervisor::{Audit, Packet};

pub fn event(turn: &str, kind: EventKind) -> Input {
    Input::Engine(EngineEvent { turn: Some(TurnId(turn.into())), kind }, Ruling::Allow)
}

pub fn call(name: &str) -> ToolCall {
    ToolCall { id: ToolCallId("call".into()), name: name.into(), input: serde_json::json!({}), parent: None }
}

pub fn failing_audit() -> Audit {
    serde_json::from_value(serde_json::json!({
        "changed_files": {"added": ["a"], "modified": [], "deleted": []},
        "violations": [{"type": "validation_failed", "returncode": 1}],
        "changed_count": 1,
        "validation": {"ok": false, "returncode": 1, "stdout_tail": "", "stderr_tail": ""},
    }))
    .unwrap()
}

pub fn overloaded() -> ProviderError {
    serde_json::from_str(r#"{"kind": "overload", "retryable": true, "message": ""}"#).unwrap()
}

/// The machine's `n`th input id. The first names the prompt.
fn id(n: u128) -> InputId {
    InputId(uuid::Uuid::from_u128(n).to_string())
}

fn prompt(steer: bool) -> Input {
    Input::Prompt(Box::new(Prompt { steer, ..Prompt::new("text") }))
}

fn progress(progress: Progress) -> Input {
    event("t", EventKind::Progress(progress))
}

fn text(turn: &str, text: &str) -> Input {
    event(turn, EventKind::Progress(Progress::Text(text.into())))
}

fn woken(turn: &str) -> Input {
    event(turn, EventKind::TurnStarted { input: Some(InputId("its own".into())), by_engine: true })
}

fn ended(turn: &str, end: TurnEnd) -> Input {
    event(turn, EventKind::TurnEnded { input: None, end, tokens: None })
}

fn completed(turn: &str) -> Input {
    ended(turn, TurnEnd::Completed { response: String::new() })
}

fn task(is_subagent: bool, running: bool) -> Input {
    event("t", EventKind::Task(Task { id: TaskId("task".into()), call: None, is_subagent, running }))
}

fn request(turn: &str, ruling: fn(Refusal) -> Ruling) -> Input {
    let kind =
        EventKind::Request(Request { id: RequestId("r".into()), kind: RequestKind::Permission, call: call("Bash") });
    Input::Engine(
        EngineEvent { turn: Some(TurnId(turn.into())), kind },
        ruling(Refusal { reason: "no".into(), remedy: String::new() }),
    )
}

fn ask() -> Input {
    request("t", |otherwise| Ruling::Ask { otherwise })
}

fn probed(n: u128, busy: bool, odometer: u64, answer: Option<&str>) -> Input {
    Input::Probed(
        id(n),
        Ok(Some(Status { busy, odometer: [odometer; 4], answer: answer.map(Into::into), ..Status::default() })),
    )
}

fn passed() -> Input {
    Input::Audited(Box::default())
}

const CANCEL: Input = Input::Cancel { queued_too: false };

fn gone() -> Input {
    Input::Gone(String::new())
}

/// An effect in a word or two, or `None` for one that is only for show.
fn name(effect: &Effect) -> Option<String> {
    let variant = |debug: String| debug.split(['(', ' ']).next().unwrap().to_owned();
    Some(match effect {
        Effect::Emit(SessionEvent::Activity(Activity::Block(Block::Text(text)))) => format!("say:{text}"),
        Effect::Emit(SessionEvent::Activity(Activity::ToolResult { .. })) => "ToolResult".into(),
        Effect::Emit(SessionEvent::Activity(_) | SessionEvent::PromptTaken { .. }) | Effect::MarkBegun => return None,
        Effect::Emit(SessionEvent::Notice(notice)) => format!("{:?}", notice.subtype),
        Effect::Emit(SessionEvent::TurnEnded(report)) | Effect::Record(report) => {
            let verb = if matches!(effect, Effect::Record(_)) { "Record" } else { "Result" };
            format!(
                "{verb}:{}",
                report.failure.as_ref().map_or(report.state().to_string(), |f| format!("{:?}", f.kind))
            )
        }
        Effect::Emit(event) => variant(format!("{event:?}")),
        Effect::Answer(_, _, answer) => variant(format!("{answer:?}")),
        Effect::Audit(facts) if facts.validate => "Validate".into(),
        other => variant(format!("{other:?}")),
    })
}

/// Brings a turn under a packet as far as its submission, then plays `script`.
#[track_caller]
fn check_submitted(script: impl IntoIterator<Item = (u64, Input)>, expected: &str) {
    let start = Instant::now();
    let mut machine = Machine::new(Limits { max_repairs: 1, ..Limits::default() }, true, 0, start);
    let submission = Submission::Prompt { text: String::new(), attachments: Vec::new() };
    for input in [prompt(false), Input::Started(Ok(())), Input::Begun(Ok(Begun { submission, under_packet: true }))] {
        machine.handle(input, start);
    }
    let mut effects = Vec::new();
    for (seconds, input) in script {
        let now = start + Duration::from_secs(seconds);
        // As the driver does, tick only when the machine has asked for it.
        if !matches!(input, Input::Tick) || machine.deadline().is_some_and(|deadline| deadline <= now) {
            effects.extend(machine.handle(input, now).iter().filter_map(name));
        }
    }
    assert_eq!(effects.join(" "), expected);
}

fn accepted() -> Input {
    Input::Submitted(id(1), Ok(Some(Revision(5))))
}

fn started() -> Input {
    event("t", EventKind::TurnStarted { input: Some(id(1)), by_engine: false })
}

/// As [`check_submitted`], once the engine has begun the turn `t`.
#[track_caller]
fn check(script: impl IntoIterator<Item = (u64, Input)>, expected: &str) {
    check_submitted([(0, accepted()), (0, started())].into_iter().chain(script), expected);
}

#[test]
fn an_ignored_cancel_ends_the_engine_before_the_audit() {
    check([(0, CANCEL), (5, Input::Tick), (5, text("t", "late"))], "Stop");
    check([(0, CANCEL), (6, Input::Tick), (7, gone()), (7, passed())], "Stop EndEngine Audit Record:Cancelled");
}

#[test]
fn a_cancel_stands_even_if_the_engine_completes() {
    check([(0, CANCEL), (0, completed("t")), (0, passed())], "Stop Audit Record:Cancelled");
    check([(0, completed("t")), (0, CANCEL), (0, passed())], "Validate Hurry Record:Cancelled");
}

#[test]
fn a_stop_is_repeated_once_the_prompt_is_known_to_have_arrived() {
    check_submitted([(0, CANCEL), (0, accepted()), (0, started())], "Hurry Stop Stop Stop");
    check_submitted([(0, CANCEL), (0, Input::Submitted(id(1), Ok(None)))], "Hurry Stop Audit");
}

#[test]
fn a_command_that_a_stop_leaves_running_ends_with_the_engine() {
    let running =
        [(0, progress(Progress::ToolCalled(call("Bash")))), (0, progress(Progress::ToolStarted(call("").id)))];
    let stopped = [(0, CANCEL), (0, ended("t", TurnEnd::Cancelled)), (0, gone())];
    check(running.into_iter().chain(stopped), "Stop EndEngine ToolResult Audit");
}

#[test]
fn a_prompt_dies_early_only_by_a_later_revision() {
    let failed = |revision| event("", EventKind::PromptFailed(Revision(revision)));
    check_submitted([(0, failed(5)), (0, accepted())], "");
    check_submitted([(0, failed(6)), (0, accepted()), (0, passed())], "Audit Record:Engine");
}

#[test]
fn another_turns_events_neither_fill_nor_end_this_one() {
    check([(0, text("old", "stale")), (0, request("old", |_| Ruling::Allow)), (0, completed("old"))], "Deny");
}

#[test]
fn waiting_for_an_answer_does_not_count_against_the_time_limit() {
    let answer = Input::Answer(RequestId("r".into()), Answer::Allow);
    let script = [(0, ask()), (5000, Input::Tick), (5000, answer), (5899, text("t", "")), (5899, Input::Tick)];
    check(script.clone(), "Asked Allow");
    check(
        script.into_iter().chain([(5900, Input::Tick), (5900, gone()), (5900, passed())]),
        "Asked Allow Stop EngineLost ToolResult Audit Record:TimedOut",
    );
}

#[test]
fn an_open_request_is_withdrawn_and_denied_when_nobody_can_answer() {
    check([(0, ask()), (0, CANCEL)], "Asked Stop AskWithdrawn Deny");
    check([(0, ask()), (0, Input::NobodyToAsk), (0, ask())], "Asked AskWithdrawn Deny Deny");
    check([(0, ask()), (0, event("t", EventKind::RequestSettled(RequestId("r".into()))))], "Asked AskWithdrawn");
}

#[test]
fn a_denied_call_that_starts_anyway_fails_the_turn() {
    let script = [
        (0, request("t", Ruling::Deny)),
        (0, progress(Progress::ToolStarted(call("").id))),
        (0, gone()),
        (0, passed()),
    ];
    check(script, "Deny Stop EngineLost ToolResult Audit Record:Breach");
}

#[test]
fn a_quiet_turn_stalls_only_when_its_counters_stand_still() {
    let quiet = |last| {
        [(30, Input::Tick), (30, probed(2, true, 1, None)), (600, Input::Tick), (600, probed(3, true, last, None))]
    };
    check(quiet(2), "Probe Probe");
    check(
        quiet(1).into_iter().chain([(600, gone()), (600, passed())]),
        "Probe Probe Stop EngineLost Audit Record:Stalled",
    );
}

#[test]
fn a_turn_with_no_closing_event_is_settled_from_the_engines_status() {
    let idle = |answer| [(30, Input::Tick), (30, probed(2, false, 1, answer)), (30, gone()), (30, passed())];
    check(idle(Some("done")), "Probe say:done EndEngine Validate Record:success");
    check(idle(None), "Probe EndEngine Audit Record:EngineLost");
    check([(30, Input::Tick), (30, text("t", "")), (30, probed(2, false, 1, None))], "Probe");
}

#[test]
fn the_result_waits_for_a_background_subagent_and_the_turn_that_it_wakes() {
    let waiting = [(0, task(true, true)), (0, completed("t")), (9, task(true, false)), (10, Input::Tick)];
    check(waiting.clone(), "");
    check(
        waiting.clone().into_iter().chain([
            (10, woken("w")),
            (12, Input::Tick),
            (12, text("w", "read")),
            (12, completed("w")),
        ]),
        "say:read Validate",
    );
    check(waiting.into_iter().chain([(11, Input::Tick)]), "Validate");
}

#[test]
fn under_a_packet_background_commands_end_before_the_audit() {
    check([(0, task(false, true)), (0, completed("t")), (1, task(false, false))], "CancelTask Validate");
    check(
        [(0, task(false, true)), (0, completed("t")), (6, Input::Tick), (6, gone()), (6, passed())],
        "CancelTask EndEngine Validate Record:success",
    );
}

#[test]
fn a_turn_that_nobody_asked_for_is_stopped_and_holds_back_the_next() {
    let idle =
        [(0, completed("t")), (0, passed()), (0, Input::Recorded(Box::default())), (0, woken("w")), (0, prompt(false))];
    let before = "Validate Record:success Result:audit_failed UnownedTurn Stop";
    check(
        idle.clone().into_iter().chain([(0, request("w", |_| Ruling::Allow)), (1, completed("w"))]),
        &format!("{before} Deny Begin"),
    );
    check(idle.into_iter().chain([(6, Input::Tick), (6, gone())]), &format!("{before} EndEngine StartEngine"));
}

#[test]
fn failed_validation_is_repaired_as_often_as_allowed() {
    let rejected = || Input::Audited(Box::new(failing_audit()));
    let again = event("u", EventKind::TurnStarted { input: Some(id(2)), by_engine: false });
    let script = [(0, completed("t")), (0, rejected()), (0, again), (0, completed("u")), (0, rejected())];
    check(script, "Validate Repair Submit Validate Record:audit_failed");
}

#[test]
fn steering_text_is_waited_for_or_run_alone_but_never_left_in_the_engine() {
    check([(0, prompt(true)), (0, event("t", EventKind::InputJoined(id(2)))), (0, completed("t"))], "Steer Validate");
    check([(0, prompt(true)), (0, completed("t"))], "Steer");
    check([(0, prompt(true)), (0, CANCEL), (0, ended("t", TurnEnd::Cancelled))], "Steer Stop EndEngine");
    let refused = [
        (0, prompt(true)),
        (0, Input::Steered(id(2), Ok(false))),
        (0, completed("t")),
        (0, Input::Recorded(Box::default())),
    ];
    check(refused, "Steer Validate Result:audit_failed Begin");
}

#[test]
fn a_signal_answers_every_prompt_without_an_audit() {
    check(
        [(0, prompt(false)), (0, Input::Abort), (1, gone())],
        "Hurry Result:Signalled Result:Signalled EndEngine Exit",
    );
}

#[test]
fn a_prompt_past_the_queues_limit_is_refused_at_once() {
    check((0..=MAX_QUEUED_PROMPTS).map(|_| (0, prompt(false))), "Result:Overflow");
}

fn subagent(status: &str) -> Input {
    let (agent_id, tool_use_id) = ("agent".into(), Some(call("").id));
    event(
        "t",
        EventKind::Subagent(Subagent { agent_id, agent_type: String::new(), tool_use_id, status: status.into() }),
    )
}

#[test]
fn either_word_of_a_background_subagents_end_is_enough() {
    let its_task = |running| {
        event(
            "t",
            EventKind::Task(Task { id: TaskId("task".into()), call: Some(call("").id), is_subagent: true, running }),
        )
    };
    let launched = [
        (0, subagent("running")),
        (0, its_task(true)),
        (0, subagent("running")),
        (0, completed("t")),
        (9, Input::Tick),
    ];
    check(launched.clone(), "");
    for end in [subagent("completed"), its_task(false)] {
        let ended = launched.clone().into_iter().chain([(9, end), (10, Input::Tick)]);
        check(ended.clone(), "");
        check(ended.chain([(11, Input::Tick)]), "Validate");
    }
    check([(0, subagent("running")), (0, its_task(true)), (0, subagent("running")), (0, CANCEL)], "Stop CancelTask");
}

#[test]
fn a_foreground_subagent_is_not_waited_for_after_its_end() {
    check([(0, subagent("running")), (0, subagent("completed")), (0, completed("t"))], "Validate");
}

#[test]
fn a_turn_that_falls_idle_passes_only_after_a_whole_answer() {
    let step = |stop| progress(Progress::StepEnded { text: Some("said".into()), tokens: Default::default(), stop });
    let idle = |stop| [(0, step(stop)), (30, Input::Tick), (30, probed(2, false, 1, None)), (30, gone())];
    check(idle(StepStop::Answered), "say:said Probe EndEngine Validate");
    check(idle(StepStop::CallsTools), "say:said Probe EndEngine Audit");
}

#[test]
fn after_a_failure_only_a_passing_fault_of_the_provider_is_repaired() {
    let wrote = [(0, progress(Progress::ToolStarted(call("").id)))];
    let spent = ProviderError { retryable: false, ..overloaded() };
    for (end, expected) in [
        (TurnEnd::ProviderFailed(overloaded()), "Validate Repair Submit"),
        (TurnEnd::ProviderFailed(spent), "Validate Record:Provider"),
        (TurnEnd::Failed { message: String::new(), transient: true }, "Audit Record:Engine"),
    ] {
        check(
            wrote.clone().into_iter().chain([(0, ended("t", end)), (0, Input::Audited(Box::new(failing_audit())))]),
            expected,
        );
    }
}

#[test]
fn a_goal_never_steers_and_only_steering_inherits_a_packet() {
    check([(0, Input::Prompt(Box::new(Prompt { steer: true, goal: true, ..Prompt::new("text") })))], "");

    let packet = Packet::parse(r#"{"allowed_files": ["a"], "validation": "true"}"#, "/no/such/dir".as_ref()).unwrap();
    let now = Instant::now();
    let mut machine = Machine::new(Limits::default(), true, 0, now);
    for input in
        [Input::Prompt(Box::new(Prompt { packet: Some(packet), ..Prompt::new("") })), prompt(false), prompt(true)]
    {
        machine.handle(input, now);
    }
    assert_eq!(machine.queued().map(|prompt| prompt.packet.is_some()).collect::<Vec<_>>(), [true, false, true]);
}

#[test]
fn failed_starts_pause_after_five_and_only_for_a_while() {
    let start = Instant::now();
    let mut machine = Machine::new(Limits::default(), true, 0, start);
    let starts = [0, 0, 0, 0, 0, 29, 30, 31].map(|seconds| {
        let now = start + Duration::from_secs(seconds);
        let starts = machine.handle(Input::Start, now).contains(&Effect::StartEngine);
        starts.then(|| machine.handle(Input::Started(Err(Failure::new(FailureKind::NoEngine, ""))), now)).is_some()
    });
    assert_eq!(starts, [true, true, true, true, true, false, true, false]);
}

#[test]
fn an_engine_that_comes_up_after_it_was_told_to_end_gets_no_prompt() {
    let now = Instant::now();
    let mut machine = Machine::new(Limits::default(), true, 0, now);
    let inputs = [prompt(false), Input::Reload, Input::Started(Ok(())), gone()];
    let effects: Vec<String> =
        inputs.into_iter().flat_map(|input| machine.handle(input, now)).filter_map(|effect| name(&effect)).collect();
    assert_eq!(effects, ["StartEngine", "EndEngine", "StartEngine"]);
}

#[test]
fn one_endless_reply_is_stopped() {
    check([(0, text("t", &"x".repeat(MAX_UNSENT_BYTES + 1)))], "Stop");
}

#[test]
fn a_prompt_that_is_queued_behind_the_engines_own_turn_is_not_stranded() {
    let script = [
        (0, accepted()),
        (0, woken("w")),
        (0, text("w", "other")),
        (0, completed("w")),
        (0, started()),
        (0, completed("t")),
    ];
    check_submitted(script, "UnownedTurn Validate");
}

#[test]
fn only_a_subagents_own_end_owes_a_turn() {
    check([(0, task(false, true)), (0, task(false, false)), (0, completed("t"))], "Validate");
    let other_command_ends = [(0, subagent("running")), (0, task(false, false)), (0, completed("t")), (9, Input::Tick)];
    check(other_command_ends, "");
}

/// All that follows once a turn under `limits` has begun with `submission`. Each input comes a second after the last.
fn effects_of(limits: Limits, submission: Submission, script: impl IntoIterator<Item = Input>) -> Vec<Effect> {
    let start = Instant::now();
    let mut machine = Machine::new(limits, true, 0, start);
    let begun = Input::Begun(Ok(Begun { submission, under_packet: true }));
    let inputs = [prompt(false), Input::Started(Ok(())), begun, accepted(), started()].into_iter().chain(script);
    let effects = |(seconds, input)| machine.handle(input, start + Duration::from_secs(seconds));
    (0..).zip(inputs).map(effects).skip(5).flatten().collect()
}

fn plain() -> Submission {
    Submission::Prompt { text: String::new(), attachments: Vec::new() }
}

fn names(effects: &[Effect]) -> String {
    effects.iter().filter_map(name).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_report_holds_what_the_turn_did() {
    let tokens = crate::store::Tokens { output: 7, ..Default::default() };
    let effects = effects_of(
        Limits::default(),
        plain(),
        [
            progress(Progress::StepStarted),
            text("t", "Live."),
            request("t", Ruling::Deny),
            subagent("completed"),
            event(
                "t",
                EventKind::TurnEnded {
                    input: None,
                    end: TurnEnd::Completed { response: "Last.".into() },
                    tokens: Some(tokens),
                },
            ),
            passed(),
        ],
    );
    assert_eq!(effects[0], Effect::Emit(SessionEvent::Activity(Activity::Text("Live.".into()))));
    let Some(Effect::Record(report)) = effects.last() else { panic!("{effects:?}") };
    assert_eq!(
        (report.answer.as_str(), report.tokens, report.duration_ms, report.under_packet),
        ("Last.", tokens, 9000, true)
    );
    assert_eq!((report.steps, report.tool_calls, report.denials.len(), report.subagents.len()), (1, 1, 1, 1));
}

#[test]
fn a_limit_on_steps_or_rate_limits_stops_a_turn_only_once_it_is_passed() {
    let limits = Limits { max_steps: Some(2), max_rate_limits: std::num::NonZeroU32::new(3), ..Limits::default() };
    let steps = |count| vec![progress(Progress::StepStarted); count];
    let retry = |attempt, kind| {
        let (delay, reason, error) = (Duration::ZERO, String::new(), ProviderError { kind, ..overloaded() });
        vec![progress(Progress::Retrying(Retry { attempt, max_retries: 10, delay, reason, error }))]
    };
    for (script, expected) in [
        (steps(2), ""),
        (steps(3), "Stop"),
        (retry(2, ProviderErrorKind::RateLimit), ""),
        (retry(3, ProviderErrorKind::RateLimit), "Stop"),
        (retry(3, ProviderErrorKind::Overload), ""),
    ] {
        assert_eq!(names(&effects_of(limits, plain(), script)), expected);
    }
}

#[test]
fn a_goal_ends_by_what_the_engine_says_of_it() {
    let goal = |state: &str| {
        let status = Status { goal: Some(state.into()), ..Status::default() };
        let script =
            [completed("t"), event("", EventKind::GoalRested), Input::Probed(id(2), Ok(Some(status))), passed()];
        names(&effects_of(Limits::default(), Submission::Goal { objective: String::new() }, script))
    };
    assert_eq!([goal("complete"), goal("active")], ["Probe Validate Record:success", "Probe Audit Record:GoalUnmet"]);
}
