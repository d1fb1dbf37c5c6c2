//! Goals, which the engine calls targets: their events, their verifier, and
//! the turns that they start.

use std::rc::Rc;

use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{Input, Outcome, Source, TaskStatus, usage};
use crate::json::{new_id, now_ms, present, spread};
use crate::scenario::GoalEnd;
use crate::session::Session;
use crate::store::{Goal, GoalStatus, Record};

const NEXT_ACTION: &str = "Keep going.";

pub fn current(session: &Session) -> Option<Goal> {
    session.state.borrow().history.goal.clone()
}

pub fn active(session: &Session) -> Option<Goal> {
    current(session).filter(|goal| goal.status == GoalStatus::Active)
}

pub fn change(session: &Session, action: &str, source: &str, goal: Option<Goal>) {
    let changed = json!({
        "action": action, "source": source, "target": goal, "previousTarget": current(session),
    });
    session.record(Record::Goal { goal });
    session.emit(None, "session.updated", changed);
}

pub fn set(session: &Session, objective: &str) {
    let goal = Goal {
        session_id: session.id.clone(),
        target_id: new_id("target"),
        objective: objective.to_owned(),
        summary_title: None,
        status: GoalStatus::Active,
        token_budget: None,
        tokens_used: 0,
        time_used_seconds: 0,
        created_at: now_ms(),
        updated_at: now_ms(),
    };
    session.state.borrow_mut().verifications = 0;
    change(session, "set", "command", Some(goal));
}

pub fn set_status(session: &Session, mut goal: Goal, status: GoalStatus, source: &str) {
    (goal.status, goal.updated_at) = (status, now_ms());
    change(session, "status_updated", source, Some(goal));
}

/// Books the start or the end of a turn to the active goal, if there is one.
pub fn account(session: &Session, action: &str, tokens: u64) {
    if let Some(mut goal) = active(session) {
        goal.tokens_used += tokens;
        change(session, action, "runtime", Some(goal));
    }
}

/// Starts turns until the goal is no longer active. All bear the same input id.
pub async fn pursue(
    session: &Rc<Session>,
    input_id: Option<String>,
    cancel: &CancellationToken,
    mut verify_first: bool,
) -> Outcome {
    while let Some(goal) = active(session).filter(|_| !session.settings().plan) {
        let mut text = format!("Continue working toward the goal: {}", goal.objective);
        if verify_first {
            // A running task will wake the session, and the goal with it.
            let tasks = session.state.borrow().tasks.clone();
            if tasks.iter().any(|t| t.status == TaskStatus::Running) || !verify(session, &goal) {
                break;
            }
            text = format!("{text}\nNext action: {NEXT_ACTION}");
        }
        verify_first = true;
        let input = Input {
            text,
            id: input_id.clone(),
            source: Some(Source {
                facts: json!({"inputSource": "goal-continuation", "targetId": goal.target_id}),
                steps: None,
                last_tool_result: String::new(),
            }),
            ..Input::default()
        };
        match super::play_turn(session, input, cancel).await {
            Outcome::Done => tokio::task::yield_now().await,
            outcome => return outcome,
        }
    }
    Outcome::Done
}

/// Plays the verifier, and tells whether it asks for another turn.
fn verify(session: &Session, goal: &Goal) -> bool {
    let script = session.engine.scenario.goal;
    session.state.borrow_mut().verifications += 1;
    let iteration = session.state.borrow().verifications;
    let goes_on = iteration <= script.continuations;
    let passed = !goes_on && script.ends == GoalEnd::Complete;
    let verification = present(json!({
        "passed": passed,
        "reason": if passed { "The goal is met." } else { "The goal is not met." },
        "nextAction": goes_on.then_some(NEXT_ACTION),
    }));
    let ids = json!({
        "targetId": goal.target_id, "verificationId": new_id("verification"),
        "goalIteration": iteration,
    });
    for payload in [
        spread(ids.clone(), json!({"status": "started"})),
        json!({
            "content": verification.to_string(), "querySource": "target_completion_verification",
            "stopReason": "stop", "usage": usage::of_step(), "toolCallCount": 0,
        }),
        spread(ids, json!({"status": "completed", "verification": verification})),
    ] {
        session.emit(None, "session.updated", payload);
    }
    if passed {
        set_status(session, goal.clone(), GoalStatus::Complete, "runtime");
    }
    goes_on
}
