//! The record of each worktree: whose files it copies, and what of its work has been settled.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rusqlite::{OptionalExtension, Params, params};

use super::{Store, StoreError, now};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WorktreeRecord {
    /// Where the session works.
    pub workspace: PathBuf,
    /// The top of the worktree, which is above the workspace if the origin is below its repository's.
    pub top: PathBuf,
    /// The user's own directory.
    pub origin: PathBuf,
    /// The last turn whose work has been accepted or discarded.
    pub settled: u32,
    /// What has been accepted since it was made. Written and read by the workflow.
    pub landed: Vec<u8>,
}

impl Store {
    /// `base` is its files as it was made; `None` says that the directory is not to be trusted.
    pub fn save_worktree(&self, worktree: &WorktreeRecord, base: Option<&[u8]>) -> Result<(), StoreError> {
        let [workspace, top, origin] =
            [&worktree.workspace, &worktree.top, &worktree.origin].map(|path| path.to_string_lossy());
        let params = params![workspace, top, origin, now(), worktree.settled, base, worktree.landed];
        self.write(|db| db.execute("REPLACE INTO worktrees VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)", params).map(drop))
    }

    pub fn worktree(&self, workspace: &Path) -> Result<Option<WorktreeRecord>, StoreError> {
        Ok(self.select_worktrees("WHERE workspace = ?1", [workspace.to_string_lossy()])?.pop())
    }

    pub fn worktree_base(&self, workspace: &Path) -> Result<Option<Vec<u8>>, StoreError> {
        let sql = "SELECT base FROM worktrees WHERE workspace = ?1";
        Ok(self.with(|db| db.query_row(sql, [workspace.to_string_lossy()], |row| row.get(0)).optional())?.flatten())
    }

    /// Those that exist and have not been used since `idle_since` or, if they have no session, since `made_before`.
    pub fn idle_worktrees(
        &self,
        idle_since: Timestamp,
        made_before: Timestamp,
    ) -> Result<Vec<WorktreeRecord>, StoreError> {
        let filter = "WHERE base IS NOT NULL AND coalesce(
                          max(settled_at, (SELECT max(updated_at) FROM sessions WHERE workspace = worktrees.workspace)) < ?1,
                          settled_at < ?2)";
        self.select_worktrees(filter, [idle_since.as_millisecond(), made_before.as_millisecond()])
    }

    fn select_worktrees(&self, filter: &str, params: impl Params) -> Result<Vec<WorktreeRecord>, StoreError> {
        let sql = format!("SELECT workspace, top, origin, settled, landed FROM worktrees {filter}");
        let read = |row: &rusqlite::Row<'_>| {
            let path = |column| row.get::<_, String>(column).map(PathBuf::from);
            Ok(WorktreeRecord {
                workspace: path(0)?,
                top: path(1)?,
                origin: path(2)?,
                settled: row.get(3)?,
                landed: row.get(4)?,
            })
        };
        self.with(|db| db.prepare_cached(&sql)?.query_map(params, read)?.collect())
    }
}
