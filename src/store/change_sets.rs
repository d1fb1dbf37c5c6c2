//! What each turn changed, and whether that has been undone.

use rusqlite::{OptionalExtension, Params, params};

use super::{SessionKey, Store, StoreError, TurnKey};

#[derive(Debug, Clone)]
pub struct ChangeSet {
    pub turn: TurnKey,
    /// Someone else may have made some of the changes.
    pub shared: bool,
    pub undone: bool,
    /// An undo put back only some of its files, so it still stands.
    pub undone_in_part: bool,
    /// Written and read by the supervisor.
    pub changes: Vec<u8>,
}

/// All that a turn's audit leaves in the store.
pub struct Findings<'a> {
    pub audit: &'a str,
    pub changes: Option<&'a [u8]>,
    pub shared: bool,
    /// JSON for the session's next turn.
    pub carried: &'a str,
}

impl Store {
    pub fn save_findings(&self, turn: TurnKey, findings: Findings<'_>) -> Result<(), StoreError> {
        let (session, number) = (turn.session.0, turn.number);
        self.write_lazily(|db| {
            db.prepare_cached("UPDATE baselines SET audit = ?3 WHERE session = ?1 AND number = ?2")?
                .execute(params![session, number, findings.audit])?;
            db.prepare_cached("REPLACE INTO carried VALUES (?1, ?2)")?.execute(params![session, findings.carried])?;
            if let Some(changes) = findings.changes {
                db.prepare_cached(
                    "REPLACE INTO change_sets (session, number, shared, changes) VALUES (?1, ?2, ?3, ?4)",
                )?
                .execute(params![session, number, findings.shared, changes])?;
            }
            Ok(())
        })
    }

    pub fn carried(&self, session: SessionKey) -> Result<Option<String>, StoreError> {
        let sql = "SELECT json FROM carried WHERE session = ?1";
        self.with(|db| db.prepare_cached(sql)?.query_row([session.0], |row| row.get(0)).optional())
    }

    /// Oldest first.
    pub fn change_sets(&self, session: SessionKey) -> Result<Vec<ChangeSet>, StoreError> {
        self.select_change_sets("WHERE session = ?1 ORDER BY number", [session.0])
    }

    pub fn change_set(&self, turn: TurnKey) -> Result<Option<ChangeSet>, StoreError> {
        Ok(self.select_change_sets("WHERE session = ?1 AND number = ?2", params![turn.session.0, turn.number])?.pop())
    }

    /// Those whose undo or redo a crash cut short.
    pub fn half_moved_change_sets(&self, session: SessionKey) -> Result<Vec<ChangeSet>, StoreError> {
        self.select_change_sets("INDEXED BY unfinished_undos WHERE session = ?1 AND unfinished", [session.0])
    }

    /// Records, before any file is touched, which way they are about to move.
    pub fn begin_moving(&self, turn: TurnKey, undone: bool) -> Result<(), StoreError> {
        let sql = "UPDATE change_sets SET undone = ?3, unfinished = 1 WHERE session = ?1 AND number = ?2";
        self.write(|db| db.execute(sql, params![turn.session.0, turn.number, undone]).map(drop))
    }

    pub fn finish_moving(
        &self,
        turn: TurnKey,
        undone: bool,
        in_part: bool,
        notice: Option<&str>,
    ) -> Result<(), StoreError> {
        let sql = "UPDATE change_sets SET unfinished = 0, undone = ?3, in_part = ?4, notice = coalesce(?5, notice)
                   WHERE session = ?1 AND number = ?2";
        self.write(|db| db.execute(sql, params![turn.session.0, turn.number, undone, in_part, notice]).map(drop))
    }

    /// What the agent has yet to be told about undos.
    pub fn notices(&self, session: SessionKey) -> Result<Vec<String>, StoreError> {
        let sql = "SELECT notice FROM change_sets INDEXED BY untold_undos WHERE session = ?1 AND notice IS NOT NULL";
        self.with(|db| db.prepare_cached(sql)?.query_map([session.0], |row| row.get(0))?.collect())
    }

    pub fn clear_notices(&self, session: SessionKey) -> Result<(), StoreError> {
        let sql = "UPDATE change_sets SET notice = NULL WHERE session = ?1 AND notice IS NOT NULL";
        self.write_lazily(|db| db.execute(sql, [session.0]).map(drop))
    }

    fn select_change_sets(&self, filter: &str, params: impl Params) -> Result<Vec<ChangeSet>, StoreError> {
        let sql = format!("SELECT session, number, shared, undone, in_part, changes FROM change_sets {filter}");
        let read = |row: &rusqlite::Row<'_>| {
            let turn = TurnKey { session: SessionKey(row.get(0)?), number: row.get(1)? };
            Ok(ChangeSet {
                turn,
                shared: row.get(2)?,
                undone: row.get(3)?,
                undone_in_part: row.get(4)?,
                changes: row.get(5)?,
            })
        };
        self.with(|db| db.prepare_cached(&sql)?.query_map(params, read)?.collect())
    }
}
