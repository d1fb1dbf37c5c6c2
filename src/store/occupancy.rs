//! Who is at work in which directory. A directory overlaps all those above and below it.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use rusqlite::params;

use super::{FileLock, SessionKey, Store, StoreError};

const RETRY: Duration = Duration::from_millis(25);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Occupation {
    /// Never waits, and makes nobody wait.
    Reading = 0,
    Writing = 1,
    WritingAlone = 2,
}

/// A place in a directory, until it is dropped or its process dies.
#[derive(Debug)]
pub struct Occupancy {
    store: Store,
    holder: String,
    _alive: FileLock,
}

impl Store {
    /// Returns `None` if another writer is still in the way after `wait`, or once `gives_up` says so.
    /// A session can hold one place for each `purpose`.
    pub fn occupy(
        &self,
        workspace: &Path,
        (session, purpose): (SessionKey, &str),
        occupation: Occupation,
        wait: Duration,
        gives_up: impl Fn() -> bool,
    ) -> Result<Option<Occupancy>, StoreError> {
        let (holder, deadline) = (format!("{purpose}-{}", session.0), Instant::now() + wait);
        let Some(alive) = self.lock(&holder, wait)? else { return Ok(None) };
        while !self.try_occupy(workspace, &holder, occupation as i64)? {
            if gives_up() || Instant::now() >= deadline {
                return Ok(None);
            }
            thread::sleep(RETRY);
        }
        Ok(Some(Occupancy { store: self.clone(), holder, _alive: alive }))
    }

    fn try_occupy(&self, workspace: &Path, holder: &str, access: i64) -> Result<bool, StoreError> {
        self.write_lazily(|db| {
            let mut all = db.prepare_cached("SELECT holder, workspace, access FROM occupants WHERE holder != ?1")?;
            let all: Vec<(String, String, i64)> =
                all.query_map([holder], |row| row.try_into())?.collect::<Result<_, _>>()?;
            let mut others = Vec::new();
            for (other, _, access) in all
                .into_iter()
                .filter(|(_, dir, _)| workspace.starts_with(dir) || Path::new(dir).starts_with(workspace))
            {
                match self.lock_shared(&other, Duration::ZERO) {
                    Ok(Some(_abandoned)) => drop(db.execute("DELETE FROM occupants WHERE holder = ?1", [other])?),
                    _ => others.push((other, access)),
                }
            }
            let alone = Occupation::WritingAlone as i64;
            if others.iter().any(|&(_, theirs)| access.min(theirs) > 0 && access.max(theirs) == alone) {
                return Ok(false);
            }
            for (other, _) in others.iter().filter(|_| access > 0) {
                db.execute("UPDATE occupants SET overlapped = 1 WHERE holder = ?1", [other])?;
            }
            let overlapped = others.iter().any(|&(_, theirs)| theirs > 0);
            db.prepare_cached("REPLACE INTO occupants VALUES (?1, ?2, ?3, ?4)")?.execute(params![
                holder,
                workspace.to_string_lossy(),
                access,
                overlapped
            ])?;
            Ok(true)
        })
    }
}

impl Occupancy {
    /// Whether another writer has been there at any time since this place was taken. If that cannot be told, yes.
    pub fn was_shared(&self) -> bool {
        let sql = "SELECT overlapped FROM occupants WHERE holder = ?1";
        self.store.with(|db| db.prepare_cached(sql)?.query_row([&self.holder], |row| row.get(0))).unwrap_or(true)
    }
}

impl Drop for Occupancy {
    fn drop(&mut self) {
        // A row that stays behind counts for nothing once the lock is free.
        let _ = self
            .store
            .write_lazily(|db| db.prepare_cached("DELETE FROM occupants WHERE holder = ?1")?.execute([&self.holder]));
    }
}
