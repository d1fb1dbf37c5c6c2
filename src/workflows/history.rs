//! A recorded session, seen from outside the process that runs it.

use std::time::Duration;

use crate::mask::Mask;
use crate::store::{ChangeSet, SessionKey, SessionRecord, Store, StoreError, TurnKey};
use crate::supervisor::{Options, Supervisor, Surveyor};

#[derive(Debug, thiserror::Error)]
pub enum HistoryError {
    #[error("The session has no turn {0}. `zcode-bridge sessions ID` lists its turns.")]
    NoSuchTurn(u32),
    #[error("Turn {0} changed no files, or is still running.")]
    NoChanges(u32),
    #[error("No turn has changes left to undo. To bring back what was undone, add --redo.")]
    NothingToUndo,
    #[error("No turn has been undone.")]
    NothingToRedo,
    #[error("Someone else may have made some of the changes of turn {0}. Look at its diff, then add --force.")]
    Shared(u32),
    #[error("A turn is running in this workspace. Wait for it, or cancel it.")]
    Busy,
    #[error("No turn was begun by the message {0}.")]
    UnknownMessage(String),
    #[error("Some files were left as they are: {0}.")]
    Partial(String),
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

    pub(super) fn change_set(&self, number: u32) -> Result<ChangeSet, HistoryError> {
        let last = self.store.last_turn(self.session.key)?.map_or(0, |turn| turn.key.number);
        if !(1..=last).contains(&number) {
            return Err(HistoryError::NoSuchTurn(number));
        }
        self.store.change_set(TurnKey { session: self.session.key, number })?.ok_or(HistoryError::NoChanges(number))
    }

    /// The turns whose changes have not been undone, oldest first.
    pub(super) fn standing(&self) -> Result<Vec<ChangeSet>, StoreError> {
        Ok(self.store.change_sets(self.session.key)?.into_iter().filter(|set| !set.undone).collect())
    }
}
