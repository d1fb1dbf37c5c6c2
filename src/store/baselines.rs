//! What each open turn is judged against, kept so that another process can judge it after a crash.

use std::path::Path;

use rusqlite::{OptionalExtension, params};

use super::{Store, StoreError, TREE_LIFE, TurnKey, now};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TreeKey {
    key: i64,
    /// When the oldest of its contents were saved.
    read_at: i64,
}

impl TreeKey {
    /// Whether its contents are far from being pruned, so that new looks may build on it.
    pub fn is_fresh(self) -> bool {
        now() - self.read_at < TREE_LIFE
    }
}

pub struct SavedBaseline {
    pub tree: Option<Vec<u8>>,
    pub rest: Vec<u8>,
    pub audit: Option<String>,
}

impl Store {
    /// Saves a whole look, in place of the workspace's older ones. `built_on` is the look that it reused.
    pub fn save_tree(&self, workspace: &Path, bytes: &[u8], built_on: Option<TreeKey>) -> Result<TreeKey, StoreError> {
        let (workspace, read_at) = (workspace.to_string_lossy(), built_on.map_or_else(now, |older| older.read_at));
        self.write_lazily(|db| {
            db.execute(
                "DELETE FROM trees WHERE workspace = ?1 AND NOT EXISTS (SELECT 1 FROM baselines WHERE tree = key)",
                [&workspace],
            )?;
            db.execute(
                "INSERT INTO trees (workspace, read_at, bytes) VALUES (?1, ?2, ?3)",
                params![workspace, read_at, bytes],
            )?;
            Ok(TreeKey { key: db.last_insert_rowid(), read_at })
        })
    }

    /// The workspace's last whole look, if it is fresh.
    pub fn latest_tree(&self, workspace: &Path) -> Result<Option<(TreeKey, Vec<u8>)>, StoreError> {
        let sql = "SELECT key, read_at, bytes FROM trees WHERE workspace = ?1 ORDER BY key DESC LIMIT 1";
        let read = |row: &rusqlite::Row<'_>| Ok((TreeKey { key: row.get(0)?, read_at: row.get(1)? }, row.get(2)?));
        let latest = self.with(|db| db.query_row(sql, [workspace.to_string_lossy()], read).optional())?;
        Ok(latest.filter(|(key, _)| key.is_fresh()))
    }

    /// Puts the turn, and all that was saved for it, on disk. Returns false, saving nothing, if `tree` is gone.
    pub fn save_baseline(&self, turn: TurnKey, tree: Option<TreeKey>, rest: &[u8]) -> Result<bool, StoreError> {
        let sql = "INSERT INTO baselines (session, number, tree, rest) SELECT ?1, ?2, ?3, ?4
                   WHERE ?3 IS NULL OR EXISTS (SELECT 1 FROM trees WHERE key = ?3)";
        let params = params![turn.session.0, turn.number, tree.map(|tree| tree.key), rest];
        self.write(|db| Ok(db.prepare_cached(sql)?.execute(params)? == 1))
    }

    pub fn baseline(&self, turn: TurnKey) -> Result<Option<SavedBaseline>, StoreError> {
        let sql =
            "SELECT bytes, rest, audit FROM baselines LEFT JOIN trees ON tree = key WHERE session = ?1 AND number = ?2";
        let read =
            |row: &rusqlite::Row<'_>| Ok(SavedBaseline { tree: row.get(0)?, rest: row.get(1)?, audit: row.get(2)? });
        self.with(|db| db.query_row(sql, params![turn.session.0, turn.number], read).optional())
    }
}
