//! The turns as a ledger: totals, and an export.

use std::ops::{AddAssign, ControlFlow};

use rusqlite::Row;
use serde::Serialize;

use super::{Store, StoreError, Tokens};

/// What the turns of one day, model and state add up to.
#[derive(Debug, Clone)]
pub struct UsageGroup {
    /// `YYYY-MM-DD` in local time.
    pub day: String,
    pub model: String,
    /// `None` for turns that still run, or whose bridge died.
    pub state: Option<String>,
    pub totals: UsageTotals,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct UsageTotals {
    pub turns: u64,
    pub finished: u64,
    pub passed: u64,
    pub tokens: Tokens,
    pub duration_ms: u64,
}

impl AddAssign for UsageTotals {
    fn add_assign(&mut self, other: Self) {
        self.turns += other.turns;
        self.finished += other.finished;
        self.passed += other.passed;
        self.tokens += other.tokens;
        self.duration_ms = self.duration_ms.saturating_add(other.duration_ms);
    }
}

/// One turn, without its prompt or answer.
#[derive(Debug, Clone, Serialize)]
pub struct UsageEntry {
    pub started_at: String,
    pub session_id: String,
    pub turn: u32,
    pub workspace: String,
    pub model: Option<String>,
    pub state: Option<String>,
    pub duration_ms: Option<i64>,
    pub tokens: Tokens,
}

/// A turn that a later process closed has no known length; it is the only kind without a model.
const DURATION: &str = "iif(model = '', NULL, max(finished_at - started_at, 0))";

impl Store {
    /// Sums the turns that began at or after `since`, in milliseconds since the epoch.
    pub fn usage(&self, since: i64) -> Result<Vec<UsageGroup>, StoreError> {
        // `total`, unlike `sum`, cannot overflow.
        let sql = format!(
            "SELECT date(started_at / 1000, 'unixepoch', 'localtime'), coalesce(model, ''), state,
                    count(*), count(finished_at), count(*) FILTER (WHERE state = 'success'),
                    CAST(total({DURATION}) AS INTEGER),
                    CAST(total(input_tokens) AS INTEGER), CAST(total(output_tokens) AS INTEGER),
                    CAST(total(cache_read_tokens) AS INTEGER), CAST(total(cache_write_tokens) AS INTEGER)
             FROM turns WHERE started_at >= ?1 GROUP BY 1, 2, 3"
        );
        let read = |row: &Row<'_>| {
            let count = |column| row.get(column).map(i64::unsigned_abs);
            let tokens = Tokens::from_row(row, 7)?;
            let totals = UsageTotals {
                turns: count(3)?,
                finished: count(4)?,
                passed: count(5)?,
                duration_ms: count(6)?,
                tokens,
            };
            Ok(UsageGroup { day: row.get(0)?, model: row.get(1)?, state: row.get(2)?, totals })
        };
        self.with(|db| db.prepare(&sql)?.query_map([since], read)?.collect())
    }

    /// Visits those turns, oldest first, until `visit` breaks. It must not use the store.
    pub fn each_usage_entry<Stop>(
        &self,
        since: i64,
        mut visit: impl FnMut(UsageEntry) -> ControlFlow<Stop>,
    ) -> Result<Option<Stop>, StoreError> {
        let sql = format!(
            "SELECT strftime('%Y-%m-%dT%H:%M:%S+00:00', started_at / 1000, 'unixepoch'), id, number, workspace,
                    nullif(model, ''), state, {DURATION}, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens
             FROM turns JOIN sessions ON key = session WHERE started_at >= ?1 ORDER BY started_at"
        );
        self.with(|db| {
            let mut statement = db.prepare(&sql)?;
            let mut rows = statement.query([since])?;
            while let Some(row) = rows.next()? {
                let entry = UsageEntry {
                    started_at: row.get(0)?,
                    session_id: row.get(1)?,
                    turn: row.get(2)?,
                    workspace: row.get(3)?,
                    model: row.get(4)?,
                    state: row.get(5)?,
                    duration_ms: row.get(6)?,
                    tokens: Tokens::from_row(row, 7)?,
                };
                if let ControlFlow::Break(stop) = visit(entry) {
                    return Ok(Some(stop));
                }
            }
            Ok(None)
        })
    }
}
