//! Gives a session a private copy of the user's files, and removes it once it is of no more use.

mod work;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio_util::sync::CancellationToken;

pub(super) use work::Work;

use crate::engine::{Access, EngineError, Installation};
use crate::mask::Mask;
use crate::session::{Origin, Settings};
use crate::store::{FileLock, Store, StoreError, WorktreeRecord};
use crate::supervisor::{self, Baseline, BeginError, DEFAULT_MARKER, ENGINE_PLANS, Surveyor};
use crate::workspace::{Change, worktree};

const DIRECTORY: &str = "worktrees";
/// A worktree with nothing to accept is removed after this long without use.
const IDLE_LIFE: SignedDuration = SignedDuration::from_hours(3 * 24);
/// And one whose session never started, after this long.
const UNUSED_LIFE: SignedDuration = SignedDuration::from_mins(10);
const LOCK_WAIT: Duration = Duration::from_secs(120);

#[derive(Debug, thiserror::Error)]
pub enum WorktreeError {
    #[error("{} is not in a git repository with a commit, so it can have no worktree. Commit once, or work in place.", .0.display())]
    NoRepository(PathBuf),
    #[error("The session {0} works in place, so it cannot move to a worktree. Start a new session for that.")]
    InPlace(String),
    #[error("The session {0} has a worktree, which a fork would have to share. Resume it, or start a new session.")]
    Fork(String),
    #[error("The session's worktree is gone. Its next prompt makes a new one.")]
    Removed,
    #[error("Another process is busy with this worktree. Try again.")]
    Busy,
    #[error("The worktree cannot be used: {0}.")]
    Files(io::Error),
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error(transparent)]
    Look(#[from] BeginError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<io::Error> for WorktreeError {
    fn from(cause: io::Error) -> Self {
        Self::Files(cause)
    }
}

/// A worktree that no other process is making, landing or removing.
pub(super) struct Worktree {
    pub record: WorktreeRecord,
    surveyor: Surveyor,
    _alone: FileLock,
}

/// Moves a new session into a worktree if `wanted`, and a resumed one into the worktree that it has.
pub fn enter(settings: &mut Settings, wanted: bool, store: &Store) -> Result<(), WorktreeError> {
    let record = match &settings.origin {
        Origin::New if wanted => {
            // Copying is slow, and of no use without an engine.
            Installation::find(&settings.engine)?;
            let origin = settings.workspace.clone();
            let repository = worktree::repository_of(&origin).ok_or(WorktreeError::NoRepository(origin.clone()))?;
            let name = repository.file_name().unwrap_or_default().to_string_lossy();
            let top = store.subdir(DIRECTORY)?.join(format!("{name}-{:.8}", uuid::Uuid::new_v4().to_string()));
            let workspace = top.iter().chain(origin.iter().skip(repository.iter().count())).collect();
            WorktreeRecord { workspace, top, origin, settled: 0, landed: Vec::new() }
        }
        Origin::New => return Ok(()),
        Origin::Resume(query) | Origin::Fork(query) => {
            // A session that cannot be found is refused when it is opened.
            let known = store.find_session(query).ok().map(|session| store.worktree(&session.workspace));
            match known.transpose()?.flatten() {
                None if wanted => return Err(WorktreeError::InPlace(query.clone())),
                Some(_) if matches!(settings.origin, Origin::Fork(_)) => {
                    return Err(WorktreeError::Fork(query.clone()));
                }
                Some(record) if [&record.origin, &record.workspace].contains(&&settings.workspace) => record,
                _ => return Ok(()),
            }
        }
    };
    let mask = Access::resolve(&settings.engine, settings.model.as_deref(), store.dir())?.mask();
    if settings.origin == Origin::New {
        prune(store, &mask)?;
    }
    let mut worktree = Worktree::open(record, store, &mask, LOCK_WAIT)?;
    if worktree.base()?.is_none() {
        worktree.make()?;
    }
    settings.workspace = worktree.record.workspace;
    settings.supervision.origin = Some(worktree.record.origin);
    Ok(())
}

/// Removes the worktrees that have long been idle and hold no work. One that cannot be looked at is kept.
fn prune(store: &Store, mask: &Mask) -> Result<(), StoreError> {
    for record in store.idle_worktrees(Timestamp::now() - IDLE_LIFE, Timestamp::now() - UNUSED_LIFE)? {
        let sessions = store.sessions_in(&record.workspace)?;
        let owned: Option<Vec<FileLock>> =
            sessions.iter().map(|session| store.own_session(session.key, Duration::ZERO).ok()?).collect();
        if let (Some(_owned), Ok(mut worktree)) = (owned, Worktree::open(record, store, mask, Duration::ZERO))
            && worktree.work().is_ok_and(|work| work.changes.is_empty() && work.left_behind.is_empty())
        {
            let _ = worktree.remove();
        }
    }
    Ok(())
}

impl Worktree {
    pub fn open(record: WorktreeRecord, store: &Store, mask: &Mask, wait: Duration) -> Result<Self, WorktreeError> {
        let name = format!("worktree-{}", record.top.file_name().unwrap_or_default().display());
        let alone = store.lock(&name, wait)?.ok_or(WorktreeError::Busy)?;
        let surveyor = Surveyor::new(store.clone(), &record.top, mask.clone());
        Ok(Self { record: store.worktree(&record.workspace)?.unwrap_or(record), surveyor, _alone: alone })
    }

    /// The way from the top down to the workspace.
    pub fn prefix(&self) -> &Path {
        self.record.workspace.strip_prefix(&self.record.top).unwrap_or(Path::new(""))
    }

    /// The user's own counterpart of the top.
    pub fn repository(&self) -> &Path {
        self.record.origin.ancestors().nth(self.prefix().iter().count()).unwrap_or(&self.record.origin)
    }

    fn base(&self) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.surveyor.store.worktree_base(&self.record.workspace)?.filter(|_| self.record.top.is_dir()))
    }

    fn make(&mut self) -> Result<(), WorktreeError> {
        let WorktreeRecord { workspace, top, origin, .. } = self.record.clone();
        self.remove()?;
        let made = worktree::create(self.repository(), &top).and_then(|()| std::fs::create_dir_all(&workspace));
        made.inspect_err(|_| drop(worktree::remove(&origin, &top)))?;
        let exempt = [DEFAULT_MARKER, ENGINE_PLANS].map(|path| workspace.join(path));
        let base = self.surveyor.baseline(supervisor::watch(&top, None, &exempt), &CancellationToken::new())?;
        self.surveyor.keep(&base.tree)?;
        Ok(self.surveyor.store.save_worktree(&self.record, Some(&base.encode(None)))?)
    }

    pub fn remove(&mut self) -> Result<(), WorktreeError> {
        self.record.landed.clear();
        self.surveyor.store.save_worktree(&self.record, None)?;
        Ok(worktree::remove(&self.record.origin, &self.record.top)?)
    }

    /// Notes that `changes` are in the user's files now, with all turns up to `last_turn`.
    pub fn settle(&mut self, changes: &[Change], last_turn: u32) -> Result<(), StoreError> {
        let mut landed = self.landed()?;
        for change in changes {
            landed
                .entry(change.path().into())
                .and_modify(|earlier| earlier.after = change.after)
                .or_insert(change.clone());
        }
        self.record.landed = postcard::to_stdvec(&landed.into_values().collect::<Vec<_>>()).unwrap_or_default();
        self.record.settled = last_turn;
        self.surveyor.store.save_worktree(&self.record, self.base()?.as_deref())
    }

    fn landed(&self) -> Result<BTreeMap<PathBuf, Change>, StoreError> {
        let landed: Vec<Change> = match &self.record.landed[..] {
            [] => Vec::new(),
            bytes => postcard::from_bytes(bytes).map_err(|_| self.surveyor.store.damaged())?,
        };
        Ok(landed.into_iter().map(|change| (change.path().into(), change)).collect())
    }

    pub fn work(&self) -> Result<Work, WorktreeError> {
        let store = &self.surveyor.store;
        let base =
            Baseline::decode(&self.base()?.ok_or(WorktreeError::Removed)?, None).ok_or_else(|| store.damaged())?;
        work::find(self, base, self.landed()?)
    }
}
