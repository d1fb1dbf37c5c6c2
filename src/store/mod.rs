//! What outlives a process: sessions, turns, saved file contents and locks.
//!
//! Any number of bridges may share one state directory. Every call blocks.

mod baselines;
mod change_sets;
mod contents;
mod lock;
mod occupancy;
mod scratch;
mod sessions;
mod turns;
mod usage;
mod worktrees;

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior};

pub use baselines::{SavedBaseline, TreeKey};
pub use change_sets::{ChangeSet, Findings};
pub use lock::FileLock;
pub use occupancy::{Occupancy, Occupation};
pub use scratch::Scratch;
pub use sessions::{NewSession, SessionKey, SessionRecord};
pub use turns::{Tokens, TurnClosing, TurnKey, TurnRecord};
pub use usage::{UsageEntry, UsageGroup, UsageTotals};
pub use worktrees::WorktreeRecord;

pub const FORMAT_VERSION: i32 = 1;
const DATABASE: &str = "bridge.sqlite";
/// "ZCBR": tells our database from another program's file of the same name.
const APPLICATION_ID: i32 = 0x5A43_4252;
const BUSY_WAIT: Duration = Duration::from_secs(30);
const DAY: i64 = 24 * 60 * 60 * 1000;
/// How long a saved look may be built on before every file is read, and saved, again.
const TREE_LIFE: i64 = 7 * DAY;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use {}: {cause}. Fix that, or pass another --state-dir.", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("cannot use the store {}: {cause}. Fix that, or pass another --state-dir.", path.display())]
    Database { path: PathBuf, cause: rusqlite::Error },
    #[error(
        "{} is damaged, or is not a zcode-bridge store. It was left as it is: move it aside, or pass another --state-dir.",
        .0.display()
    )]
    Damaged(PathBuf),
    #[error(
        "{} has format version {found}, and this zcode-bridge reads up to {FORMAT_VERSION}. Upgrade zcode-bridge, or pass another --state-dir.",
        path.display()
    )]
    Newer { path: PathBuf, found: i32 },
    #[error("no session matches `{0}`. Run `zcode-bridge sessions` to list them.")]
    UnknownSession(String),
    #[error("`{0}` matches several sessions. Give more of the id.")]
    AmbiguousSession(String),
}

impl StoreError {
    fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }

    fn database(path: PathBuf, cause: rusqlite::Error) -> Self {
        match cause.sqlite_error_code() {
            Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => Self::Damaged(path),
            _ => Self::Database { path, cause },
        }
    }
}

/// An open state directory. Cheap to clone.
#[derive(Debug, Clone)]
pub struct Store {
    dir: Arc<Path>,
    connection: Arc<Mutex<Connection>>,
}

impl Store {
    /// Opens the store in `dir`, creating both if need be, for this user's eyes only.
    pub fn open(dir: &Path) -> Result<Self, StoreError> {
        create_private_dir(&dir.join(lock::DIRECTORY))?;
        let dir = dir.canonicalize().map_err(StoreError::io(dir))?;
        let path = dir.join(DATABASE);
        if !path.exists() {
            // SQLite would make the file readable by everyone. It copies this mode to its journal.
            let mut private = std::fs::File::options();
            private.append(true).create(true).mode(0o600).open(&path).map_err(StoreError::io(&path))?;
        }
        let connection = Connection::open(&path).map_err(|cause| StoreError::database(path, cause))?;
        let store = Self { dir: dir.into(), connection: Arc::new(Mutex::new(connection)) };
        store.prepare()?;
        Ok(store)
    }

    /// The state directory, with links resolved.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Returns a private directory of that name inside the state directory.
    pub fn subdir(&self, name: &str) -> Result<PathBuf, StoreError> {
        let path = self.dir.join(name);
        create_private_dir(&path)?;
        Ok(path)
    }

    /// The error for a record that cannot be decoded.
    pub fn damaged(&self) -> StoreError {
        StoreError::Damaged(self.dir.join(DATABASE))
    }

    fn prepare(&self) -> Result<(), StoreError> {
        self.with(|db| {
            db.busy_timeout(BUSY_WAIT)?;
            db.set_prepared_statement_cache_capacity(32);
            db.execute_batch("PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = 16777216")
        })?;
        if self.has_schema()? {
            return Ok(());
        }
        // Switching to WAL ignores the busy timeout, so first openers take turns.
        let _creating = self.lock("store", BUSY_WAIT)?;
        if self.has_schema()? {
            return Ok(());
        }
        self.with(|db| {
            db.pragma_update(None, "auto_vacuum", "INCREMENTAL")?;
            db.pragma_update(None, "journal_mode", "WAL")?;
            let transaction = db.transaction()?;
            transaction.execute_batch(include_str!("schema.sql"))?;
            transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
            transaction.pragma_update(None, "user_version", FORMAT_VERSION)?;
            transaction.commit()
        })
    }

    /// False for an empty database; an error for one that we must not write to.
    fn has_schema(&self) -> Result<bool, StoreError> {
        let header: (i32, i32, i64) = self.with(|db| {
            db.query_row(
                "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                 FROM pragma_application_id, pragma_user_version",
                [],
                |row| row.try_into(),
            )
        })?;
        let path = self.dir.join(DATABASE);
        match header {
            (0, 0, 0) => Ok(false),
            (APPLICATION_ID, FORMAT_VERSION, _) => Ok(true),
            (APPLICATION_ID, found, _) if found > FORMAT_VERSION => Err(StoreError::Newer { path, found }),
            _ => Err(StoreError::Damaged(path)),
        }
    }

    /// Commits `work`, and returns once it and all that was committed before it are on disk.
    fn write<T>(&self, work: impl FnOnce(&Transaction<'_>) -> rusqlite::Result<T>) -> Result<T, StoreError> {
        self.transaction("PRAGMA synchronous = FULL", work)
    }

    /// Commits `work` without waiting for the disk. It survives our death at once, and a power cut after the next `write`.
    fn write_lazily<T>(&self, work: impl FnOnce(&Transaction<'_>) -> rusqlite::Result<T>) -> Result<T, StoreError> {
        self.transaction("PRAGMA synchronous = NORMAL", work)
    }

    fn transaction<T>(
        &self,
        durability: &str,
        work: impl FnOnce(&Transaction<'_>) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        self.with(|db| {
            db.execute_batch(durability)?;
            // A transaction that began by reading would fail, rather than wait, when another bridge writes.
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let outcome = work(&transaction)?;
            transaction.commit().map(|()| outcome)
        })
    }

    fn with<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T, StoreError> {
        let mut connection = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        work(&mut connection).map_err(|cause| StoreError::database(self.dir.join(DATABASE), cause))
    }
}

fn create_private_dir(path: &Path) -> Result<(), StoreError> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(StoreError::io(path))
}

fn now() -> i64 {
    Timestamp::now().as_millisecond()
}

fn timestamp(milliseconds: i64) -> Timestamp {
    Timestamp::from_millisecond(milliseconds).unwrap_or_default()
}
