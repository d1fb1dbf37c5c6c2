//! A recorded session, seen from outside the process that runs it.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::worktree::WorktreeError;
use crate::mask::Mask;
use crate::session::{SavedSettings, TurnReport};
use crate::store::{ChangeSet, Occupancy, Occupation, SessionKey, SessionRecord, Store, StoreError, TurnKey};
use crate::supervisor::{Options, Supervisor, Surveyor};

/// Long enough for a turn that has just given its result to let go.
pub(super) const WORKSPACE_WAIT: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum HistoryError {
    #[error("The session has no turn {0}. `zcode-bridge sessions ID` lists its turns.")]
    NoSuchTurn(u32),
    #[error("Turn {0} changed no files, or is still running.")]
    NoChanges(u32),
    #[error("No turn has changes left to undo. A redo brings back what was undone.")]
    NothingToUndo,
    #[error("No turn has been undone.")]
    NothingToRedo,
    #[error(
        "Some changes of turn {0} may be someone else's, or ignored files that it moved. Look at its diff, then add --force."
    )]
    Shared(u32),
    #[error("A turn is running in this workspace. Wait for it, or cancel it.")]
    Busy,
    #[error("No turn was begun by the message {0}.")]
    UnknownMessage(String),
    #[error("Some files were left as they are: {0}.")]
    Partial(String),
    #[error(
        "The session works in place, so its changes are in your files already. Only one in a worktree is accepted."
    )]
    NoWorktree,
    #[error("Turn {0} failed, and its changes stand. Have them mended, undo them, or accept with `force`.")]
    Rejected(u32),
    #[error(
        "Files outside the session's directory changed, which no audit saw: {0}. Look at them, then accept with `force`."
    )]
    Unaudited(String),
    #[error(
        "Nothing was landed, since you have changed these too: {0}. Put yours aside or merge by hand, then accept again."
    )]
    Conflict(String),
    #[error("Nothing was landed: {0}. Mend that, then accept again.")]
    NotLanded(io::Error),
    #[error("An accept was cut short and cannot be taken back: {cause}. Take what you need of your old files from {}, then delete that.", old_files.display())]
    HalfLanded { cause: io::Error, old_files: PathBuf },
    #[error("The repository {} is gone. Move it back to accept this work.", .0.display())]
    OriginGone(PathBuf),
    #[error("A zcode-bridge has the session open. Stop it first.")]
    Open,
    #[error("The workspace {} is gone. Restore it or, if it was a worktree, resume the session first.", .0.display())]
    Gone(PathBuf),
    #[error(transparent)]
    Worktree(#[from] WorktreeError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

#[derive(Debug, Clone)]
pub struct History {
    pub(super) store: Store,
    pub session: SessionRecord,
    pub(super) mask: Mask,
}

impl History {
    /// If the session's bridge died during a turn, that turn's changes are recorded first.
    /// The turn stays open, so that the next resume still reports it.
    pub fn open(store: &Store, session: SessionKey, mask: Mask) -> Result<Self, StoreError> {
        let (session, unfinished) = (store.session(session)?, store.unfinished_turns(session)?);
        let mask = mask.with(SavedSettings::of(&session).key_variable.and_then(|name| std::env::var(name).ok()));
        if !unfinished.is_empty()
            && let Some(_owner) = store.own_session(session.key, Duration::ZERO)?
            && store.outwait_engine_of(session.key, Duration::from_secs(5))?
        {
            let surveyor = Surveyor::new(store.clone(), &session.workspace, mask.clone());
            let mut supervisor = Supervisor::new(surveyor, Options::default(), Vec::new());
            unfinished.iter().for_each(|turn| drop(supervisor.recover(turn.key)));
        }
        Ok(Self { store: store.clone(), session, mask })
    }

    /// The report on the last turn, unless there is none or it still runs.
    pub fn last_report(&self) -> Result<Option<TurnReport>, StoreError> {
        let Some(turn) = self.store.last_turn(self.session.key)? else { return Ok(None) };
        if turn.closed.is_some() || self.store.session_has_owner(self.session.key)? {
            return Ok(TurnReport::of(&turn));
        }
        let audit = self.store.baseline(turn.key)?.and_then(|saved| serde_json::from_str(&saved.audit?).ok());
        Ok(Some(TurnReport { turn: Some(turn.key.number), ..TurnReport::lost(audit) }))
    }

    pub(super) fn last_turn_number(&self) -> Result<u32, StoreError> {
        Ok(self.store.last_turn(self.session.key)?.map_or(0, |turn| turn.key.number))
    }

    pub(super) fn take_workspace(&self) -> Result<Occupancy, HistoryError> {
        if !self.session.workspace.is_dir() {
            return Err(HistoryError::Gone(self.session.workspace.clone()));
        }
        self.occupy(&self.session.workspace, "undo")
    }

    pub(super) fn occupy(&self, dir: &Path, purpose: &str) -> Result<Occupancy, HistoryError> {
        let holder = (self.session.key, purpose);
        self.store.occupy(dir, holder, Occupation::WritingAlone, WORKSPACE_WAIT, || false)?.ok_or(HistoryError::Busy)
    }

    pub(super) fn change_set(&self, number: u32) -> Result<ChangeSet, HistoryError> {
        if !(1..=self.last_turn_number()?).contains(&number) {
            return Err(HistoryError::NoSuchTurn(number));
        }
        self.store.change_set(TurnKey { session: self.session.key, number })?.ok_or(HistoryError::NoChanges(number))
    }

    /// The turns whose changes have not been undone, oldest first.
    pub(super) fn standing(&self) -> Result<Vec<ChangeSet>, StoreError> {
        Ok(self.store.change_sets(self.session.key)?.into_iter().filter(|set| !set.undone).collect())
    }
}
