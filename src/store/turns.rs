//! The journal: a turn is opened before the engine sees its prompt, and closed
//! before the client sees its result.

use std::ops::AddAssign;

use jiff::Timestamp;
use rusqlite::{Params, Row, params};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{SessionKey, Store, StoreError, now, timestamp};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct TurnKey {
    pub session: SessionKey,
    /// Counts from 1.
    pub number: u32,
}

/// Token counts that do not overlap: `input` leaves out what was read from or written to the cache.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
}

impl Tokens {
    /// Reads the four columns from `first` on.
    pub(super) fn from_row(row: &Row<'_>, first: usize) -> rusqlite::Result<Self> {
        let count = |offset| row.get(first + offset).map(i64::unsigned_abs);
        Ok(Self { input: count(0)?, output: count(1)?, cache_read: count(2)?, cache_write: count(3)? })
    }

    pub fn total(self) -> u64 {
        [self.output, self.cache_read, self.cache_write].into_iter().fold(self.input, u64::saturating_add)
    }
}

impl AddAssign for Tokens {
    fn add_assign(&mut self, other: Self) {
        self.input = self.input.saturating_add(other.input);
        self.output = self.output.saturating_add(other.output);
        self.cache_read = self.cache_read.saturating_add(other.cache_read);
        self.cache_write = self.cache_write.saturating_add(other.cache_write);
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TurnClosing {
    pub state: String,
    pub model: String,
    pub tokens: Tokens,
    /// JSON, which the session writes and reads.
    pub report: String,
}

#[derive(Debug, Clone)]
pub struct TurnRecord {
    pub key: TurnKey,
    pub prompt: String,
    pub started_at: Timestamp,
    /// When and how it ended. Absent while it runs, and after a crash.
    pub closed: Option<(Timestamp, TurnClosing)>,
}

impl Store {
    /// Opens the session's next turn; saving its baseline puts it on disk. `message_id` is the client's id for the prompt.
    pub fn open_turn(
        &self,
        session: SessionKey,
        prompt: &str,
        message_id: Option<&str>,
    ) -> Result<TurnKey, StoreError> {
        self.write_lazily(|db| {
            let number = db
                .prepare_cached(
                    "INSERT INTO turns (session, number, prompt, message_id, started_at)
                     VALUES (?1, 1 + coalesce((SELECT max(number) FROM turns WHERE session = ?1), 0), ?2, ?3, ?4)
                     RETURNING number",
                )?
                .query_row(params![session.0, prompt, message_id, now()], |row| row.get(0))?;
            db.prepare_cached("UPDATE sessions SET updated_at = ?2 WHERE key = ?1")?.execute([session.0, now()])?;
            Ok(TurnKey { session, number })
        })
    }

    pub fn close_turn(&self, turn: TurnKey, closing: &TurnClosing) -> Result<(), StoreError> {
        let TurnClosing { state, model, tokens, report } = closing;
        let [input, output, read, write] = [tokens.input, tokens.output, tokens.cache_read, tokens.cache_write]
            .map(|count| i64::try_from(count).unwrap_or(i64::MAX));
        self.write(|db| {
            db.prepare_cached("DELETE FROM baselines WHERE session = ?1 AND number = ?2")?
                .execute(params![turn.session.0, turn.number])?;
            db.prepare_cached(
                "UPDATE turns SET finished_at = ?3, state = ?4, model = ?5, report = ?6, input_tokens = ?7,
                     output_tokens = ?8, cache_read_tokens = ?9, cache_write_tokens = ?10
                 WHERE session = ?1 AND number = ?2",
            )?
            .execute(params![turn.session.0, turn.number, now(), state, model, report, input, output, read, write])
            .map(drop)
        })
    }

    /// The session's turns, oldest first.
    pub fn turns(&self, session: SessionKey) -> Result<Vec<TurnRecord>, StoreError> {
        self.select_turns("WHERE session = ?1 ORDER BY number", [session.0])
    }

    pub fn last_turn(&self, session: SessionKey) -> Result<Option<TurnRecord>, StoreError> {
        Ok(self.select_turns("WHERE session = ?1 ORDER BY number DESC LIMIT 1", [session.0])?.pop())
    }

    pub fn unfinished_turns(&self, session: SessionKey) -> Result<Vec<TurnRecord>, StoreError> {
        let filter = "INDEXED BY unfinished_turns WHERE session = ?1 AND finished_at IS NULL ORDER BY number";
        self.select_turns(filter, [session.0])
    }

    /// The first turn whose prompt the client sent under `message_id`.
    pub fn turn_of_message(&self, session: SessionKey, message_id: &str) -> Result<Option<TurnRecord>, StoreError> {
        let filter = "WHERE session = ?1 AND message_id = ?2 ORDER BY number LIMIT 1";
        Ok(self.select_turns(filter, params![session.0, message_id])?.pop())
    }

    fn select_turns(&self, filter: &str, params: impl Params) -> Result<Vec<TurnRecord>, StoreError> {
        let sql = format!(
            "SELECT session, number, prompt, started_at, finished_at, state, model, report,
                    input_tokens, output_tokens, cache_read_tokens, cache_write_tokens
             FROM turns {filter}"
        );
        self.with(|db| db.prepare_cached(&sql)?.query_map(params, read_turn)?.collect())
    }
}

fn read_turn(row: &Row<'_>) -> rusqlite::Result<TurnRecord> {
    let closed = match row.get(4)? {
        None => None,
        Some(finished_at) => {
            let tokens = Tokens::from_row(row, 8)?;
            let closing = TurnClosing { state: row.get(5)?, model: row.get(6)?, tokens, report: row.get(7)? };
            Some((timestamp(finished_at), closing))
        }
    };
    Ok(TurnRecord {
        key: TurnKey { session: SessionKey(row.get(0)?), number: row.get(1)? },
        prompt: row.get(2)?,
        started_at: timestamp(row.get(3)?),
        closed,
    })
}
