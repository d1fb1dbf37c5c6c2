//! Moves the files of one recorded turn back, or forward again.

use std::path::Path;

use schemars::JsonSchema;
use serde::Serialize;

use super::audit::name_some;
use crate::store::{ChangeSet, SessionKey, Store, StoreError};
use crate::workspace::{self, Change, Contents, display};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Undo,
    Redo,
}

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct Moved {
    pub turn: u32,
    pub direction: Direction,
    pub restored: Vec<String>,
    /// These were left as they are.
    pub skipped: Vec<SkippedFile>,
}

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct SkippedFile {
    pub file: String,
    pub reason: String,
}

pub fn changes_of(store: &Store, set: &ChangeSet) -> Result<Vec<Change>, StoreError> {
    postcard::from_bytes(&set.changes).map_err(|_| store.damaged())
}

/// The caller must have the workspace to itself.
pub fn move_files(store: &Store, root: &Path, set: &ChangeSet, direction: Direction) -> Result<Moved, StoreError> {
    let mut changes = changes_of(store, set)?;
    if direction == Direction::Undo {
        changes = changes.iter().map(Change::reversed).collect();
    }
    store.begin_moving(set.turn, direction == Direction::Undo)?;
    let outcome = workspace::restore(root, &changes, &mut Contents::new(store.clone(), Vec::new()));
    let restored: Vec<String> = outcome.done.iter().map(|path| display(path)).collect();
    let skipped = outcome
        .skipped
        .iter()
        .map(|(path, why)| SkippedFile { file: display(path), reason: why.to_string() })
        .collect();

    let what = match direction {
        Direction::Undo => "were undone, and these files are as they were before",
        Direction::Redo => "that had been undone are back, in these files",
    };
    let notice = format!(
        "[Note: your changes of turn {} {what}: {}. Read them again before you rely on them.]",
        set.turn.number,
        name_some(&restored)
    );
    // While any of its changes is there, the turn stands.
    let undone =
        if direction == Direction::Undo { outcome.skipped.is_empty() } else { set.undone && restored.is_empty() };
    let in_part = direction == Direction::Undo && !undone;
    store.finish_moving(set.turn, undone, in_part, Some(notice.as_str()).filter(|_| !restored.is_empty()))?;
    Ok(Moved { turn: set.turn.number, direction, restored, skipped })
}

/// Carries through any undo or redo of the session's that a crash cut short.
pub fn finish_interrupted_undos(store: &Store, root: &Path, session: SessionKey) -> Result<Vec<Moved>, StoreError> {
    let finish =
        |set: &ChangeSet| move_files(store, root, set, if set.undone { Direction::Undo } else { Direction::Redo });
    store.half_moved_change_sets(session)?.iter().map(finish).collect()
}
