//! The record of each conversation, and the ways to find one.

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{OptionalExtension, Params, Row, params};

use super::{FileLock, Store, StoreError, now, timestamp};

/// Our own key for a session. Unlike the engine's id, it never changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct SessionKey(pub(super) i64);

#[derive(Debug, Clone)]
pub struct SessionRecord {
    pub key: SessionKey,
    /// The engine's own `sess_` id.
    pub id: String,
    pub name: Option<String>,
    pub workspace: PathBuf,
    /// JSON, which the session writes and reads.
    pub settings: String,
    /// Whether the engine is known to have stored the conversation.
    pub began: bool,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

#[derive(Debug, Clone, Copy)]
pub struct NewSession<'a> {
    pub id: &'a str,
    pub workspace: &'a Path,
    pub name: Option<&'a str>,
    /// An id of the client's choosing that should lead here too.
    pub alias: Option<&'a str>,
    pub began: bool,
    pub settings: &'a str,
}

impl<'a> NewSession<'a> {
    pub fn new(id: &'a str, workspace: &'a Path) -> Self {
        Self { id, workspace, name: None, alias: None, began: false, settings: "{}" }
    }
}

impl Store {
    /// Records a session, or returns the key of the one that has this id already.
    pub fn add_session(&self, new: NewSession<'_>) -> Result<SessionKey, StoreError> {
        self.write(|db| {
            let key = db.query_row(
                "INSERT INTO sessions (id, name, workspace, settings, began, created_at, updated_at)
                 VALUES (?1, ?2, ?3, ?6, ?4, ?5, ?5)
                 ON CONFLICT (id) DO UPDATE SET updated_at = ?5 RETURNING key",
                params![new.id, new.name, new.workspace.to_string_lossy(), new.began, now(), new.settings],
                |row| row.get(0),
            )?;
            if let Some(alias) = new.alias {
                db.execute("INSERT INTO aliases VALUES (?1, ?2)", params![alias, key])?;
            }
            Ok(SessionKey(key))
        })
    }

    /// Gives a session a new engine id. The old one still leads to it.
    pub fn replace_session_id(&self, key: SessionKey, id: &str) -> Result<(), StoreError> {
        self.write(|db| {
            db.execute("INSERT INTO aliases SELECT id, key FROM sessions WHERE key = ?1", [key.0])?;
            db.execute("UPDATE sessions SET id = ?2 WHERE key = ?1", params![key.0, id])?;
            Ok(())
        })
    }

    pub fn rename_session(&self, key: SessionKey, name: &str) -> Result<(), StoreError> {
        self.update_session("UPDATE sessions SET name = ?2 WHERE key = ?1", params![key.0, name])
    }

    /// Notes that the engine has stored the conversation, which it does as its first turn begins.
    pub fn mark_session_begun(&self, key: SessionKey) -> Result<(), StoreError> {
        self.update_session("UPDATE sessions SET began = 1 WHERE key = ?1 AND NOT began", [key.0])
    }

    pub fn session(&self, key: SessionKey) -> Result<SessionRecord, StoreError> {
        let found = self.select_sessions("WHERE key = ?1", [key.0])?.pop();
        found.ok_or_else(|| StoreError::UnknownSession(key.0.to_string()))
    }

    /// Finds a session by its id, a former or chosen id, its name, or a unique prefix of its id.
    /// Of several with one name, the newest is meant.
    pub fn find_session(&self, query: &str) -> Result<SessionRecord, StoreError> {
        let exact = [
            "WHERE id = ?1",
            "WHERE key = (SELECT session FROM aliases WHERE alias = ?1)",
            "WHERE name = ?1 ORDER BY updated_at DESC, key DESC LIMIT 1",
        ];
        for filter in exact {
            if let Some(found) = self.select_sessions(filter, [query])?.pop() {
                return Ok(found);
            }
        }
        let start = query.strip_prefix("sess_").unwrap_or(query);
        let by_prefix = "WHERE ?1 != '' AND id > 'sess_' || ?1 AND id < 'sess_' || ?1 || char(1114111) LIMIT 2";
        let mut found = self.select_sessions(by_prefix, [start])?;
        match (found.pop(), found.is_empty()) {
            (Some(only), true) => Ok(only),
            (Some(_), false) => Err(StoreError::AmbiguousSession(query.to_owned())),
            (None, _) => Err(StoreError::UnknownSession(query.to_owned())),
        }
    }

    /// The conversation that was last active in `workspace` or a worktree of it, passing over any that never began.
    pub fn latest_session(&self, workspace: &Path) -> Result<Option<SessionRecord>, StoreError> {
        let filter = "WHERE workspace IN (SELECT ?1 UNION SELECT workspace FROM worktrees WHERE origin = ?1)
                      AND (began OR EXISTS (SELECT 1 FROM turns WHERE session = key))
                      ORDER BY updated_at DESC, key DESC LIMIT 1";
        Ok(self.select_sessions(filter, [workspace.to_string_lossy()])?.pop())
    }

    /// The sessions in `dir`, below it, or in a worktree of either, newest first. Those without a turn are left out.
    pub fn recent_sessions(&self, dir: &Path, limit: u32) -> Result<Vec<SessionRecord>, StoreError> {
        let filter = "WHERE EXISTS (SELECT 1 FROM turns WHERE session = key) AND 1 = instr(
                          coalesce((SELECT origin FROM worktrees WHERE workspace = sessions.workspace), workspace) || '/', ?1)
                      ORDER BY updated_at DESC, key DESC LIMIT ?2";
        self.select_sessions(filter, params![dir.join("").to_string_lossy(), limit])
    }

    /// Every session that works in exactly this directory.
    pub fn sessions_in(&self, workspace: &Path) -> Result<Vec<SessionRecord>, StoreError> {
        self.select_sessions("WHERE workspace = ?1", [workspace.to_string_lossy()])
    }

    /// JSON, which the MCP server writes and reads.
    pub fn save_terms(&self, key: SessionKey, json: &str) -> Result<(), StoreError> {
        self.update_session("REPLACE INTO terms VALUES (?1, ?2)", params![key.0, json])
    }

    pub fn terms(&self, key: SessionKey) -> Result<Option<String>, StoreError> {
        self.with(|db| db.query_row("SELECT json FROM terms WHERE session = ?1", [key.0], |row| row.get(0)).optional())
    }

    /// Makes us the one owner of a session, or returns `None` if it still has another after `wait`.
    pub fn own_session(&self, key: SessionKey, wait: Duration) -> Result<Option<FileLock>, StoreError> {
        self.lock(&owner_lock(key), wait)
    }

    pub fn session_has_owner(&self, key: SessionKey) -> Result<bool, StoreError> {
        Ok(self.lock_shared(&owner_lock(key), Duration::ZERO)?.is_none())
    }

    fn update_session(&self, sql: &str, params: impl Params) -> Result<(), StoreError> {
        self.write(|db| db.execute(sql, params).map(drop))
    }

    fn select_sessions(&self, filter: &str, params: impl Params) -> Result<Vec<SessionRecord>, StoreError> {
        let sql =
            format!("SELECT key, id, name, workspace, settings, began, created_at, updated_at FROM sessions {filter}");
        self.with(|db| db.prepare_cached(&sql)?.query_map(params, read_session)?.collect())
    }
}

fn owner_lock(key: SessionKey) -> String {
    format!("session-{}", key.0)
}

fn read_session(row: &Row<'_>) -> rusqlite::Result<SessionRecord> {
    Ok(SessionRecord {
        key: SessionKey(row.get(0)?),
        id: row.get(1)?,
        name: row.get(2)?,
        workspace: row.get::<_, String>(3)?.into(),
        settings: row.get(4)?,
        began: row.get(5)?,
        created_at: timestamp(row.get(6)?),
        updated_at: timestamp(row.get(7)?),
    })
}
