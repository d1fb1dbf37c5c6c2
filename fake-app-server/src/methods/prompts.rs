//! The requests that start work and make a session busy: send, compact, goal.

use std::rc::Rc;
use std::time::Duration;

use serde_json::json;
use tokio::task::spawn_local;
use tokio_util::sync::CancellationToken;

use crate::Profile;
use crate::attachments::Attachment;
use crate::engine::Engine;
use crate::host::Question;
use crate::params::{Compact, Goal, GoalAction, Send};
use crate::refusal::{Answer, Refusal};
use crate::scenario::{Notice, Step};
use crate::session::Session;
use crate::snapshot::Models;
use crate::store::GoalStatus;
use crate::turn::{self, Input, Outcome, Work, goal};

pub async fn send(engine: &Engine, params: Send) -> Answer {
    if params.session_id.starts_with("sess_subagent_") {
        return Err(Refusal::busy("Subagent sessions are read-only"));
    }
    let session = engine.loaded_at(&params.session_id, params.expected_revision)?;
    session.refuse_if_busy("A prompt is already running for this session")?;
    if let Some(runtime) = &params.runtime_model {
        super::settings::apply_runtime_model(&session, runtime)?;
    }
    if let Some(selection) = &params.model_selection {
        super::settings::select(&session, selection)?;
    }
    session.check_model()?;
    let input = Input {
        text: params.content,
        id: params.input_id.map(|id| id.to_string()),
        attachments: Attachment::from_items(params.attachments),
        denied_tools: params.tool_denylist.unwrap_or_default(),
        source: None,
    };
    let first = {
        let mut state = session.state.borrow_mut();
        state.deferred = false;
        !std::mem::replace(&mut state.asked_execution_preferences, true)
    };
    let preferences = first.then(|| engine.ask_preferences(&session.id, "user-execution"));
    let revision = session.announce("prompt_started");
    let cancel = claim(&session);
    spawn_local(run_prompt(session.clone(), input, preferences, cancel));
    if engine.scenario.late_accept {
        // Either an event or a notice must come, even if the prompt dies early.
        let progress = || (session.state.borrow().seq, session.state.borrow().revision);
        let accepted_at = progress();
        while progress() == accepted_at {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
    Ok(json!({"sessionId": session.id, "accepted": true, "stateRevision": revision}))
}

fn claim(session: &Session) -> CancellationToken {
    let cancel = session.alive.child_token();
    session.state.borrow_mut().host_work = Some(cancel.clone());
    cancel
}

fn release(session: &Session, notice: Option<&str>) {
    session.state.borrow_mut().host_work = None;
    turn::finish(session, notice);
}

async fn run_prompt(session: Rc<Session>, input: Input, preferences: Option<Question>, cancel: CancellationToken) {
    let engine = &session.engine;
    let prepared = match preferences {
        Some(question) => {
            let reply = cancel.run_until_cancelled(engine.read_preferences(question));
            matches!(reply.await, Some(Ok(_)))
        }
        None => true,
    };
    if !prepared || matches!(input.steps(&session)[..], [Step::DieEarly]) {
        return release(&session, Outcome::Failed.notice());
    }
    if session.state.borrow().foreground.is_some() {
        // Not refused, and reported as complete, though nothing has run.
        turn::enqueue(&session, input, false);
        return release(&session, Outcome::Done.notice());
    }
    let notice = (engine.scenario.prompt_completed).unwrap_or(match engine.profile {
        Profile::Registry => Notice::Before,
        Profile::V4_0 | Profile::V3_14 => Notice::After,
    });
    if notice == Notice::Before {
        release(&session, Outcome::Done.notice());
        return turn::start(&session, input);
    }
    let outcome = turn::run(&session, Work::Turn(input), cancel).await;
    if let Notice::AfterMs(ms) = notice {
        tokio::time::sleep(Duration::from_millis(ms)).await;
    }
    release(&session, outcome.notice().filter(|_| notice != Notice::Never));
}

/// Runs work in the background, and announces its end under the given reason.
fn run_claimed(session: &Rc<Session>, work: Work, reason: fn(Outcome) -> &'static str) {
    let (session, cancel) = (session.clone(), claim(session));
    spawn_local(async move {
        let outcome = turn::run(&session, work, cancel).await;
        release(&session, Some(reason(outcome)));
    });
}

pub fn compact(engine: &Engine, params: Compact) -> Answer {
    let session = engine.loaded_at(&params.session_id, params.expected_revision)?;
    let running = (session.state.borrow().foreground.as_ref()).is_some_and(|f| f.compacting);
    if !running {
        session.refuse_if_busy("Cannot compact while a prompt is running")?;
        session.check_model()?;
        let command = format!("/compact {}", params.instructions.unwrap_or_default());
        let input =
            Input { text: command.trim().to_owned(), id: params.input_id.map(|id| id.to_string()), ..Input::default() };
        run_claimed(&session, Work::Turn(input), |outcome| match outcome {
            Outcome::Done => "session_compacted",
            Outcome::Cancelled => "session_compact_cancelled",
            Outcome::Failed | Outcome::Vanished => "session_compact_failed",
        });
        session.announce("compact_started");
    }
    Ok(json!({
        "response": "",
        "snapshot": session.snapshot(Models::Current, None),
        "compact": {"state": if running { "already_running" } else { "accepted" }},
    }))
}

pub fn goal(engine: &Engine, params: Goal) -> Answer {
    let session = engine.loaded_at(&params.session_id, params.expected_revision)?;
    if params.action != GoalAction::Pause {
        session.refuse_if_busy("Cannot manage goals while a prompt is running")?;
    }
    let objective = params.objective.as_deref().unwrap_or_default().trim();
    let mut continues = false;
    let (response, reason) = match (params.action, goal::current(&session)) {
        (GoalAction::Show, Some(goal)) => (format!("Objective: {}", goal.objective), None),
        (GoalAction::Show, None) => ("No goal is set.".into(), None),
        (GoalAction::Pause, None) => ("No goal to pause.".into(), Some("goal_paused")),
        (GoalAction::Resume, None) => ("No goal to resume.".into(), None),
        (GoalAction::Clear, None) => ("No goal to clear.".into(), Some("goal_cleared")),
        (GoalAction::Pause, Some(goal)) => {
            goal::set_status(&session, goal, GoalStatus::Paused, "command");
            (session.state.borrow().host_work.iter()).for_each(CancellationToken::cancel);
            (String::new(), Some("goal_paused"))
        }
        (GoalAction::Clear, Some(_)) => {
            goal::change(&session, "cleared", "command", None);
            ("Goal cleared.".into(), Some("goal_cleared"))
        }
        (GoalAction::Resume, Some(goal)) => {
            session.check_model()?;
            goal::set_status(&session, goal, GoalStatus::Active, "command");
            continues = true;
            ("Goal resumed".into(), Some("goal_resumed"))
        }
        _ if objective.is_empty() => ("Usage: /goal <objective>".into(), None),
        (action, previous) => {
            session.check_model()?;
            session.persist()?;
            goal::set(&session, objective);
            continues = true;
            let replaces = action == GoalAction::Replace || previous.is_some();
            let reason = if replaces { "goal_replaced" } else { "goal_set" };
            (format!("Goal active\nObjective: {objective}"), Some(reason))
        }
    };
    let starts_turn = continues && !session.settings().plan;
    if starts_turn {
        let input_id = params.input_id.map(|id| id.to_string());
        run_claimed(&session, Work::Goal { input_id }, |outcome| match outcome {
            Outcome::Done | Outcome::Vanished => "goal_continuation_completed",
            Outcome::Failed | Outcome::Cancelled => "goal_continuation_failed",
        });
    }
    if let Some(reason) = reason {
        session.announce(reason);
    }
    let snapshot = session.snapshot(Models::Current, None);
    Ok(json!({"response": response, "snapshot": snapshot, "startedTurn": starts_turn}))
}
