//! Puts back what turns changed.

use std::collections::BTreeSet;

use super::history::{History, HistoryError};
use crate::store::ChangeSet;
use crate::supervisor::{Direction, Moved, changes_of, finish_interrupted_undos, move_files};
use crate::workspace::{Change, display};

impl History {
    /// Without a `turn`, an undo takes the last one whose changes stand, and a redo the first undone one after that.
    pub fn undo(&self, turn: Option<u32>, direction: Direction, force: bool) -> Result<Moved, HistoryError> {
        let _alone = self.take_workspace()?;
        // Whoever runs the command again after a crash means the same undo, not the one before it.
        let finished = finish_interrupted_undos(&self.store, &self.session.workspace, self.session.key)?;
        if let Some(same) = finished
            .into_iter()
            .find(|moved| moved.direction == direction && turn.is_none_or(|turn| turn == moved.turn))
        {
            return Ok(same);
        }
        let set = match (turn, direction) {
            (Some(number), _) => self.change_set(number)?,
            (None, Direction::Undo) => self.standing()?.pop().ok_or(HistoryError::NothingToUndo)?,
            (None, Direction::Redo) => {
                let newest_first = self.store.change_sets(self.session.key)?.into_iter().rev();
                let was_undone = |set: &ChangeSet| set.undone || set.undone_in_part;
                newest_first
                    .skip_while(|set| !was_undone(set))
                    .take_while(was_undone)
                    .last()
                    .ok_or(HistoryError::NothingToRedo)?
            }
        };
        if set.shared && direction == Direction::Undo && !force {
            return Err(HistoryError::Shared(set.turn.number));
        }
        Ok(move_files(&self.store, &self.session.workspace, &set, direction)?)
    }

    /// Undoes the turn that a message began and all after it, and returns their files.
    pub fn rewind(&self, message_id: &str, dry_run: bool) -> Result<Vec<String>, HistoryError> {
        let first = self.store.turn_of_message(self.session.key, message_id)?;
        let first = first.ok_or_else(|| HistoryError::UnknownMessage(message_id.to_owned()))?.key.number;
        let _alone = self.take_workspace()?;
        let sets: Vec<_> = self.standing()?.into_iter().filter(|set| set.turn.number >= first).collect();
        if let Some(shared) = sets.iter().find(|set| set.shared) {
            return Err(HistoryError::Shared(shared.turn.number));
        }
        let (mut files, mut skipped) = (BTreeSet::new(), Vec::new());
        for set in sets.iter().rev() {
            files.extend(
                changes_of(&self.store, set)?.iter().filter_map(Change::of_files).map(|change| display(change.path())),
            );
            if !dry_run {
                let moved = move_files(&self.store, &self.session.workspace, set, Direction::Undo)?;
                skipped.extend(moved.skipped.iter().map(|skipped| format!("{} ({})", skipped.file, skipped.reason)));
            }
        }
        if skipped.is_empty() {
            Ok(files.into_iter().collect())
        } else {
            Err(HistoryError::Partial(skipped.join(", ")))
        }
    }
}
