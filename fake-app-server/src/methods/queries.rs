//! Reading sessions: their events, messages, usage and subagents.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::engine::Engine;
use crate::json::present;
use crate::params::{Direction, Events, ListSessions, Messages, Read, SessionOnly, Subagents, Subscribe};
use crate::refusal::{Answer, Refusal};
use crate::session::Session;
use crate::snapshot::{Models, message_view, session_info};
use crate::store::History;
use crate::turn::{self, TaskStatus};

fn events_after(session: &Session, seq: u64) -> Vec<Value> {
    let state = session.state.borrow();
    let later = (state.events.iter()).filter(|event| event["seq"].as_u64() > Some(seq));
    later.cloned().collect()
}

pub fn subscribe(engine: &Engine, params: Subscribe) -> Answer {
    let session = engine.loaded(&params.session_id)?;
    session.state.borrow_mut().subscription = Some(params.delivery_kind);
    let with_snapshot = params.include_snapshot == Some(true);
    Ok(present(json!({
        "sessionId": session.id,
        "eventSeq": session.state.borrow().seq,
        "events": events_after(&session, params.after_seq.unwrap_or(u64::MAX)),
        "snapshot": with_snapshot.then(|| session.snapshot(Models::Current, None)),
    })))
}

pub fn read(engine: &Engine, params: Read) -> Answer {
    let session = engine.loaded(&params.session_id)?;
    {
        let mut state = session.state.borrow_mut();
        state.subscription = params.delivery_kind.or(state.subscription);
        state.quiet_tokens += u64::from(state.working_quietly);
    }
    Ok(session.snapshot(Models::Current, params.message_limit.map(|limit| limit.0)))
}

pub fn events(engine: &Engine, params: Events) -> Answer {
    let session = engine.loaded(&params.session_id)?;
    let mut events = events_after(&session, params.after_seq.unwrap_or(0));
    events.truncate(params.limit.map_or(usize::MAX, |limit| limit.0));
    Ok(json!({"events": events}))
}

/// Looks at a session's history, whether it is loaded or only stored.
fn with_history<T>(engine: &Engine, id: &str, f: impl Fn(&History) -> T) -> Result<T, Refusal> {
    match engine.loaded(id) {
        Ok(session) => Ok(f(&session.state.borrow().history)),
        Err(_) => (engine.store.load(id).map(|h| f(&h))).ok_or_else(|| Refusal::not_found(id)),
    }
}

pub fn messages(engine: &Engine, params: Messages) -> Answer {
    let forward = params.direction == Some(Direction::Forward);
    if !forward {
        engine.loaded(&params.session_id)?;
    }
    with_history(engine, &params.session_id, |history| {
        let cursor = params.after_message_id.as_deref();
        let after = history.messages.iter().position(|m| Some(&*m.id) == cursor);
        let rest = &history.messages[after.map_or(0, |index| index + 1)..];
        let count = params.limit.map_or(rest.len(), |limit| limit.0);
        let skipped = if forward { 0 } else { rest.len().saturating_sub(count) };
        let page = rest.iter().skip(skipped).take(count).map(message_view);
        json!({"messages": page.collect::<Vec<_>>()})
    })
}

pub fn usage(engine: &Engine, params: SessionOnly) -> Answer {
    with_history(engine, &params.session_id, |history| {
        turn::usage::of_session(&params.session_id, history.requests, history.errors)
    })
}

pub fn list(engine: &Engine, params: ListSessions) -> Answer {
    let keyed = |history: History| (history.identity.id.clone(), history);
    let known: HashMap<_, _> = match &params.session_ids {
        Some(ids) => (ids.0.iter().filter_map(|id| engine.store.load(id)).map(keyed)).collect(),
        None => {
            let sessions = engine.sessions.borrow();
            let states = sessions.values().map(|session| session.state.borrow());
            let loaded = states.filter(|s| !s.deferred).map(|s| s.history.clone());
            engine.store.load_all().chain(loaded).map(keyed).collect()
        }
    };
    let wanted = params.workspace.map(|workspace| workspace.workspace_path);
    let mut found: Vec<_> = known.values().collect();
    found.retain(|h| (wanted.as_ref()).is_none_or(|path| *path == h.identity.workspace.workspace_path));
    found.sort_by_key(|history| std::cmp::Reverse(history.updated_at()));
    found.truncate(params.limit.map_or(50, |limit| limit.0));
    Ok(json!({"sessions": found.into_iter().map(session_info).collect::<Vec<_>>()}))
}

pub fn subagents(engine: &Engine, params: Subagents) -> Answer {
    let session = engine.loaded(&params.session_id)?;
    let state = session.state.borrow();
    let listed = |running: bool| -> Vec<_> {
        let tasks = state.tasks.iter().rev();
        let tasks = tasks.filter(|task| running == (task.status == TaskStatus::Running));
        tasks.filter_map(|task| task.listing()).collect()
    };
    let children = state.tasks.iter().filter_map(|task| task.child.as_ref());
    let ended = listed(false);
    let start = (params.ended_cursor.and_then(|cursor| cursor.parse().ok())).unwrap_or(0);
    let limit = params.ended_limit.map_or(20, |limit| limit.0);
    let page: Vec<_> = ended.iter().skip(start).take(limit).collect();
    let next = Some(start + page.len()).filter(|next| *next < ended.len());
    Ok(json!({
        "revision": state.revision,
        "childSessionIds": children.map(|child| &child.session_id).collect::<Vec<_>>(),
        "running": listed(true),
        "ended": present(json!({
            "total": ended.len(), "items": page, "nextCursor": next.map(|next| next.to_string()),
        })),
    }))
}
