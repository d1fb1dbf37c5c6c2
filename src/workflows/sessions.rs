//! Lists sessions and their turns.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Serialize;

use crate::session::{State, TurnReport};
use crate::store::{SessionRecord, Store, StoreError, Tokens, TurnRecord};

const PROMPT_CHARS: usize = 120;

#[derive(Debug, Serialize)]
pub struct SessionSummary {
    pub session_id: String,
    pub name: Option<String>,
    pub status: Status,
    /// The user's own directory.
    pub workspace: PathBuf,
    /// Where the session works, if not there.
    pub worktree: Option<PathBuf>,
    #[serde(serialize_with = "in_seconds")]
    pub updated_at: Timestamp,
    pub last_turn: Option<TurnSummary>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Running,
    /// A bridge holds it, between turns.
    Open,
    Closed,
    /// Its bridge died during a turn.
    Crashed,
}

#[derive(Debug, Serialize)]
pub struct TurnSummary {
    pub turn: u32,
    /// Absent while it runs, and after a crash.
    pub state: Option<State>,
    /// The start of it, on one line.
    pub prompt: String,
    #[serde(serialize_with = "in_seconds")]
    pub started_at: Timestamp,
    pub duration_ms: u64,
    pub changed_count: usize,
    pub undone: bool,
    pub tokens: Tokens,
}

/// The sessions in or below `dir`, newest first.
pub fn recent(store: &Store, dir: &Path, limit: u32) -> Result<Vec<SessionSummary>, StoreError> {
    store.recent_sessions(dir, limit)?.into_iter().map(|session| summary(store, session)).collect()
}

pub fn summary(store: &Store, session: SessionRecord) -> Result<SessionSummary, StoreError> {
    let last = store.last_turn(session.key)?;
    let status = match (store.session_has_owner(session.key)?, last.as_ref().is_some_and(|turn| turn.closed.is_none()))
    {
        (true, true) => Status::Running,
        (true, false) => Status::Open,
        (false, true) => Status::Crashed,
        (false, false) => Status::Closed,
    };
    let (workspace, worktree) = match store.worktree(&session.workspace)? {
        Some(worktree) => (worktree.origin, Some(worktree.workspace)),
        None => (session.workspace, None),
    };
    Ok(SessionSummary {
        session_id: session.id,
        name: session.name,
        status,
        workspace,
        worktree,
        updated_at: session.updated_at,
        last_turn: last.map(|turn| turn_summary(store, &turn)).transpose()?,
    })
}

/// Oldest first.
pub fn turns(store: &Store, session: &SessionRecord) -> Result<Vec<TurnSummary>, StoreError> {
    store.turns(session.key)?.iter().map(|turn| turn_summary(store, turn)).collect()
}

fn turn_summary(store: &Store, turn: &TurnRecord) -> Result<TurnSummary, StoreError> {
    let report = TurnReport::of(turn);
    let state = report.as_ref().map(TurnReport::state);
    let report = report.unwrap_or_default();
    Ok(TurnSummary {
        turn: turn.key.number,
        state,
        prompt: turn.prompt.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(PROMPT_CHARS).collect(),
        started_at: turn.started_at,
        duration_ms: report.duration_ms,
        changed_count: report.changed_count(),
        undone: store.change_set(turn.key)?.is_some_and(|set| set.undone),
        tokens: report.tokens,
    })
}

fn in_seconds<S: serde::Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{time:.0}"))
}
