//! Lands a worktree's work in the user's own files, all or nothing, or drops it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::history::{History, HistoryError, WORKSPACE_WAIT};
use super::worktree::{Work, Worktree};
use crate::session::{State, TurnReport};
use crate::supervisor::{Audit, ChangedFiles, changes_of, name_some};
use crate::workspace::{Change, Landing, LandingError, display};

#[derive(Debug, Serialize)]
pub struct Accepted {
    /// The user's own directory.
    pub workspace: PathBuf,
    /// The work was dropped, not landed.
    pub discarded: bool,
    /// Relative to the top of the repository.
    pub changed_files: ChangedFiles,
    /// What git would show as changed, but stays in the worktree: build output, or a repository that came or went.
    pub left_behind: Vec<String>,
}

impl Accepted {
    fn new(worktree: &Worktree, work: &Work, discarded: bool) -> Self {
        let left_behind = work.left_behind.iter().filter(|_| !discarded).map(|path| display(path)).collect();
        let changed_files = ChangedFiles::of(&work.changes);
        Self { workspace: worktree.record.origin.clone(), discarded, changed_files, left_behind }
    }
}

impl History {
    /// If a crash cuts it short, the next accept or discard in that repository takes it back first.
    pub fn accept(&self, force: bool) -> Result<Accepted, HistoryError> {
        let mut worktree = self.worktree()?;
        let (top, repository) = (worktree.record.top.clone(), worktree.repository().to_owned());
        if !repository.join(".git").exists() {
            return Err(HistoryError::OriginGone(repository));
        }
        let _alone = (self.occupy(&top, "undo")?, self.occupy(&repository, "accept")?);
        let landing = Landing::at(&repository)?;
        let work = worktree.work()?;
        if !force {
            self.refuse_unproven(&worktree, &work)?;
        }
        landing.land(&top, &work.changes)?;
        worktree.settle(&work.changes, self.last_turn_number()?)?;
        Ok(Accepted::new(&worktree, &work, false))
    }

    /// Removes the worktree. Its turns count as undone, so that a redo can still bring their work back.
    pub fn discard(&self) -> Result<Accepted, HistoryError> {
        let mut worktree = self.worktree()?;
        let _owner = self.store.own_session(self.session.key, WORKSPACE_WAIT)?.ok_or(HistoryError::Open)?;
        let _here = self.occupy(&self.session.workspace, "undo")?;
        if let Ok(_there) = self.occupy(worktree.repository(), "accept") {
            Landing::at(worktree.repository())?;
        }
        let work = worktree.work().unwrap_or_default();
        for set in self.standing()?.iter().filter(|set| set.turn.number > worktree.record.settled) {
            let notice = format!("[Note: your changes of turn {} were discarded.]", set.turn.number);
            self.store.finish_moving(set.turn, true, false, Some(&notice))?;
        }
        worktree.record.settled = self.last_turn_number()?;
        worktree.remove()?;
        Ok(Accepted::new(&worktree, &work, true))
    }

    fn worktree(&self) -> Result<Worktree, HistoryError> {
        let record = self.store.worktree(&self.session.workspace)?.ok_or(HistoryError::NoWorktree)?;
        Ok(Worktree::open(record, &self.store, &self.mask, WORKSPACE_WAIT)?)
    }

    /// Refuses changes that no audit saw, and a failed turn's, unless a later turn passed as strict a test.
    fn refuse_unproven(&self, worktree: &Worktree, work: &Work) -> Result<(), HistoryError> {
        let files: HashMap<&Path, &Change> = work
            .changes
            .iter()
            .filter(|change| change.of_files().is_some())
            .map(|change| (change.path(), change))
            .collect();
        let mut outside = work
            .changes
            .iter()
            .map(Change::path)
            .filter(|path| files.contains_key(path) && !path.starts_with(worktree.prefix()))
            .peekable();
        if outside.peek().is_some() {
            return Err(HistoryError::Unaudited(names(outside)));
        }

        let mut failed: Option<(u32, Proof)> = None;
        for turn in self.store.turns(self.session.key)? {
            let (report, set) =
                (TurnReport::of(&turn).unwrap_or_else(|| TurnReport::lost(None)), self.store.change_set(turn.key)?);
            let (is_new, is_undone) =
                (turn.key.number > worktree.record.settled, set.as_ref().is_some_and(|set| set.undone));
            if matches!(report.state(), State::Success | State::PartialSuccess) {
                let given = if report.audit.as_ref().is_some_and(Audit::validation_passed) {
                    Proof::Validation
                } else {
                    Proof::AnyPass
                };
                let still_holds = set.is_none_or(|set| !set.undone && !set.undone_in_part);
                failed.take_if(|(_, needed)| still_holds && given >= *needed);
                continue;
            }
            // An undo or a redo can bring a turn's work back, whatever became of the turn.
            let would_land = |change: &Change| {
                files.get(&*worktree.prefix().join(change.path())).is_some_and(|landing| landing.after == change.after)
            };
            let own = set.as_ref().map(|set| changes_of(&self.store, set)).transpose()?.unwrap_or_default();
            let needed = match () {
                () if is_new && report.audit.as_ref().is_some_and(Audit::is_incomplete) => Proof::NoneSuffices,
                () if !(is_new && set.is_some() && !is_undone || own.iter().any(would_land)) => continue,
                () if report.under_packet => Proof::Validation,
                () => Proof::AnyPass,
            };
            failed = failed.filter(|&(_, earlier)| earlier > needed).or(Some((turn.key.number, needed)));
        }
        failed.map_or(Ok(()), |(turn, _)| Err(HistoryError::Rejected(turn)))
    }
}

impl From<LandingError> for HistoryError {
    fn from(error: LandingError) -> Self {
        match error {
            LandingError::Conflicts(paths) => Self::Conflict(names(paths.iter().map(PathBuf::as_path))),
            LandingError::Failed(cause) => Self::NotLanded(cause),
            LandingError::Stuck(cause, old_files) => Self::HalfLanded { cause, old_files },
        }
    }
}

/// What a later turn must show for a failed turn's work to count as mended.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Proof {
    AnyPass,
    Validation,
    /// Some of its changes were never seen.
    NoneSuffices,
}

fn names<'a>(paths: impl Iterator<Item = &'a Path>) -> String {
    name_some(&paths.map(display).collect::<Vec<_>>())
}
