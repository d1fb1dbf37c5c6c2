//! Gives a session a private copy of the user's files, and says what in it has not been settled.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio_util::sync::CancellationToken;

use crate::engine::{Access, EngineError};
use crate::mask::Mask;
use crate::session::{Origin, Settings, TurnReport};
use crate::store::{FileLock, Store, StoreError, WorktreeRecord};
use crate::supervisor::{self, Baseline, BeginError, DEFAULT_MARKER, Finding, Surveyor, changes_of};
use crate::workspace::{Change, display, worktree};

const DIRECTORY: &str = "worktrees";
/// A worktree with nothing to accept is removed after this long without use.
const IDLE_LIFE: SignedDuration = SignedDuration::from_hours(3 * 24);
const LOCK_WAIT: Duration = Duration::from_secs(120);

#[derive(Debug, thiserror::Error)]
pub enum WorktreeError {
    #[error("{} is not in a git repository with a commit, so it can have no worktree. Commit once, or work in place.", .0.display())]
    NoRepository(PathBuf),
    #[error("The session {0} works in place, so it cannot move to a worktree. Start a new session for that.")]
    InPlace(String),
    #[error("The session {0} has a worktree, which a fork would have to share. Resume it, or start a new session.")]
    Fork(String),
    #[error("The session's worktree has been removed. Its next prompt makes a new one.")]
    Removed,
    #[error("Another process is busy with this worktree. Try again.")]
    Busy,
    #[error("The worktree cannot be made or removed: {0}.")]
    Files(#[from] io::Error),
    #[error(transparent)]
    Key(#[from] EngineError),
    #[error(transparent)]
    Look(#[from] BeginError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// A worktree that no other process is making, landing or removing.
pub(super) struct Worktree {
    pub record: WorktreeRecord,
    surveyor: Surveyor,
    _alone: FileLock,
}

/// What differs from the last settled state.
pub(super) struct Work {
    /// Sorted by path.
    pub changes: Vec<Change>,
    /// The state that accepting them leads to.
    pub next_base: Baseline,
}

/// Moves a new session into a worktree if `wanted`, and a resumed one into the worktree that it has.
pub fn enter(settings: &mut Settings, wanted: bool, store: &Store) -> Result<(), WorktreeError> {
    let record = match &settings.origin {
        Origin::New if wanted => {
            let origin = settings.workspace.clone();
            let repository = worktree::repository_of(&origin).ok_or(WorktreeError::NoRepository(origin.clone()))?;
            let name = repository.file_name().unwrap_or_default().to_string_lossy();
            let top = store.subdir(DIRECTORY)?.join(format!("{name}-{:.8}", uuid::Uuid::new_v4().to_string()));
            let workspace = top.iter().chain(origin.iter().skip(repository.iter().count())).collect();
            WorktreeRecord { workspace, top, origin, settled: 0 }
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
    for record in store.worktrees_idle_since(Timestamp::now() - IDLE_LIFE)? {
        let sessions = store.sessions_in(&record.workspace)?;
        let owned: Option<Vec<FileLock>> =
            sessions.iter().map(|session| store.own_session(session.key, Duration::ZERO).ok()?).collect();
        if let (Some(_owned), Ok(mut worktree)) = (owned, Worktree::open(record, store, mask, Duration::ZERO))
            && worktree.work().is_ok_and(|work| work.changes.is_empty())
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
        let surveyor = Surveyor::new(store.clone(), &record.workspace, mask.clone());
        Ok(Self { record: store.worktree(&record.workspace)?.unwrap_or(record), surveyor, _alone: alone })
    }

    fn base(&self) -> Result<Option<Baseline>, StoreError> {
        let store = &self.surveyor.store;
        let bytes = store.worktree_base(&self.record.workspace)?.filter(|_| self.record.workspace.is_dir());
        bytes.map(|bytes| Baseline::decode(&bytes, None).ok_or_else(|| store.damaged())).transpose()
    }

    fn make(&mut self) -> Result<(), WorktreeError> {
        let WorktreeRecord { workspace, top, origin, .. } = self.record.clone();
        let repository = worktree::repository_of(&origin).ok_or(WorktreeError::NoRepository(origin.clone()))?;
        self.remove()?;
        let made = worktree::create(&repository, &top).and_then(|()| std::fs::create_dir_all(&workspace));
        made.inspect_err(|_| drop(worktree::remove(&origin, &top)))?;
        let base = self
            .surveyor
            .baseline(supervisor::watch(&workspace, None, &[DEFAULT_MARKER.into()]), &CancellationToken::new())?;
        self.surveyor.keep(&base.tree)?;
        Ok(self.settle(&base)?)
    }

    pub fn settle(&self, base: &Baseline) -> Result<(), StoreError> {
        self.surveyor.store.save_worktree(&self.record, Some(&base.encode(None)))
    }

    pub fn remove(&self) -> Result<(), WorktreeError> {
        self.surveyor.store.save_worktree(&self.record, None)?;
        Ok(worktree::remove(&self.record.origin, &self.record.top)?)
    }

    /// Counts edits made by hand too, but not the files that only validation wrote.
    pub fn work(&mut self) -> Result<Work, WorktreeError> {
        let (store, mut base) = (self.surveyor.store.clone(), self.base()?.ok_or(WorktreeError::Removed)?);
        let (mut by_turns, mut by_validation) = (BTreeSet::new(), HashSet::new());
        for session in store.sessions_in(&self.record.workspace)? {
            for set in store.change_sets(session.key)? {
                let changes = changes_of(&store, &set)?;
                by_turns.extend(changes.iter().filter_map(Change::of_files).map(|change| change.path().to_owned()));
            }
            let audits = store.turns(session.key)?.into_iter().filter_map(|turn| TurnReport::of(&turn)?.audit);
            for warning in audits.flat_map(|audit| audit.warnings) {
                if let Finding::ValidationWroteFiles { files } = warning {
                    by_validation.extend(files);
                }
            }
        }

        // A packet may have had an ignored file changed.
        base.watch.named = by_turns.iter().filter(|path| path.to_str().is_some()).cloned().collect();
        let now = self.surveyor.look_again(&base, &base.tree)?;
        if let Some((path, cause, _)) = now.gaps(&base.tree).unreadable.first() {
            return Err(io::Error::other(format!("cannot read {}: {cause}", display(path))).into());
        }
        let mut changes = now.since(&base.tree).changes;
        changes.retain(|change| by_turns.contains(change.path()) || !by_validation.contains(&display(change.path())));
        // A directory comes along only with a file in it.
        let files: Vec<PathBuf> = changes.iter().filter_map(Change::of_files).map(|file| file.path().into()).collect();
        let ways: HashSet<_> = files.iter().flat_map(|file| file.ancestors()).collect();
        changes.retain(|change| ways.contains(change.path()));
        Ok(Work { changes, next_base: Baseline { tree: now, ..base } })
    }
}
