//! Stopping and steering. `v4/command` refuses with a result, never an error.

use std::rc::Rc;

use serde_json::{Value, json};
use tokio::task::spawn_local;

use crate::attachments::Attachment;
use crate::engine::Engine;
use crate::json::spread;
use crate::params::{CancelTask, Command, Delivery, HeldQueue, SendTextPayload, SessionOnly, StopPayload};
use crate::refusal::Answer;
use crate::scenario::StopKind;
use crate::session::Session;
use crate::store::GoalStatus;
use crate::strict::{Issue, parse};
use crate::turn::{self, Input, Task, TaskStatus, Work, goal};

pub fn stop(engine: &Engine, params: SessionOnly) -> Answer {
    let session = engine.loaded(&params.session_id)?;
    stop_work(&session, StopKind::Session);
    Ok(json!({}))
}

fn stop_work(session: &Session, kind: StopKind) {
    if session.engine.scenario.ignore_stop.contains(&kind) {
        return;
    }
    let state = session.state.borrow();
    let foreground = state.foreground.iter().filter(|_| kind == StopKind::V4);
    let reached = state.host_work.iter().chain(foreground.map(|f| &f.cancel));
    let reached: Vec<_> = reached.cloned().collect();
    drop(state);
    if let Some(goal) = goal::active(session).filter(|_| !reached.is_empty()) {
        goal::set_status(session, goal, GoalStatus::Paused, "command");
        session.announce("session_stop_goal_paused");
    }
    reached.iter().for_each(|work| work.cancel());
}

pub fn cancel_task(engine: &Engine, params: CancelTask) -> Answer {
    let session = engine.loaded(&params.session_id)?;
    let id = &*params.task_id;
    let ended = Task::end(&session, id, (TaskStatus::Cancelled, String::new()));
    session.announce("background_task_cancelled");
    let state = session.state.borrow();
    Ok(match state.tasks.iter().find(|task| task.id == id) {
        Some(task) => json!({
            "cancelled": ended.is_some(), "status": task.status,
            "taskId": id, "snapshot": task.info(),
        }),
        None => json!({
            "cancelled": false, "status": "lost",
            "taskId": id, "reason": "background_task_not_found",
        }),
    })
}

pub fn command(engine: &Engine, params: &Value) -> Value {
    let verdict = parse(params).and_then(|command| obey(engine, command));
    let verdict = verdict.unwrap_or_else(|issue| {
        let message = json!({"message": issue.to_string()});
        spread(refused("rejected", "proto.invalidPayload"), message)
    });
    let session = engine.loaded(params["sessionId"].as_str().unwrap_or_default());
    let revision = session.map_or(0, |session| session.state.borrow().revision);
    let ids = json!({"commandId": params["commandId"], "revisionAtDecision": revision});
    spread(verdict, ids)
}

fn refused(status: &str, reason: &str) -> Value {
    json!({"status": status, "reasonCode": reason})
}

fn obey(engine: &Engine, command: Command) -> Result<Value, Issue> {
    let Ok(session) = engine.loaded(&command.session_id) else {
        return Ok(refused("rejected", "proto.sessionNotFound"));
    };
    let id = command.command_id.to_string();
    if !engine.seen_commands.borrow_mut().insert(id.clone()) {
        return Ok(json!({"status": "duplicate"}));
    }
    match command.kind.as_str() {
        "stop" => Ok(stop_foreground(&session, parse(&command.payload)?)),
        "sendText" => Ok(send_text(&session, id, parse(&command.payload)?)),
        _ => Err(Issue::not_one_of(&["stop", "sendText"]).inside("type")),
    }
}

fn stop_foreground(session: &Session, payload: StopPayload) -> Value {
    if let Some(expected) = payload.expected_foreground_execution_id {
        let state = session.state.borrow();
        if (state.foreground.as_ref()).is_none_or(|f| *f.execution_id != *expected) {
            return refused("noop", "guard.stopTargetChanged");
        }
    }
    stop_work(session, StopKind::V4);
    json!({"status": "accepted"})
}

fn send_text(session: &Rc<Session>, id: String, payload: SendTextPayload) -> Value {
    let input = Input {
        text: payload.text,
        id: Some(id.clone()),
        attachments: Attachment::from_items(payload.attachments),
        ..Input::default()
    };
    if input.text.trim().is_empty() && input.attachments.is_empty() {
        return refused("failed", "proto.invalidPayload");
    }
    let mut state = session.state.borrow_mut();
    let running = state.foreground.as_ref().map(|f| f.cancel.clone());
    if running.is_none() && !state.waiting_input.is_empty() {
        match payload.held_queue_disposition {
            None => return refused("rejected", "heldQueueDispositionRequired"),
            Some(HeldQueue::ClearQueueAndSend) => state.waiting_input.clear(),
            Some(HeldQueue::KeepQueueAndSend) => {}
        }
    }
    drop(state);
    let requested = payload.requested_delivery.unwrap_or(Delivery::Queue);
    let delivery = if running.is_some() && requested != Delivery::StartNow {
        let guides = requested == Delivery::Guide && input.attachments.is_empty();
        turn::enqueue(session, input, guides);
        Delivery::Queue
    } else {
        running.iter().for_each(|turn| turn.cancel());
        let session = session.clone();
        spawn_local(async move {
            let outcome = turn::run(&session, Work::Turn(input), session.alive.child_token()).await;
            turn::finish(&session, outcome.notice());
        });
        Delivery::StartNow
    };
    let result = json!({"type": "inputAccepted", "delivery": delivery, "inputId": id});
    json!({"status": "accepted", "result": result})
}
