//! Lands a worktree's work in the user's own files, all or nothing, or drops it.

use std::path::PathBuf;

use serde::Serialize;

use super::history::{History, HistoryError, WORKSPACE_WAIT};
use super::worktree::Worktree;
use crate::session::TurnReport;
use crate::supervisor::{Audit, ChangedFiles, name_some};
use crate::workspace::{self, Change, Contents, Skip, display};

#[derive(Debug, Serialize)]
pub struct Accepted {
    /// The user's own directory.
    pub workspace: PathBuf,
    /// The work was dropped, not landed.
    pub discarded: bool,
    pub changed_files: ChangedFiles,
}

impl History {
    /// If a crash cuts it short, running it again lands the rest.
    pub fn accept(&self, force: bool) -> Result<Accepted, HistoryError> {
        let mut worktree = self.worktree()?;
        let _here = self.take_workspace()?;
        let origin = worktree.record.origin.clone();
        let _there = self.occupy(&origin, "accept")?;
        if let Some(turn) = self.rejected_turn(worktree.record.settled)?.filter(|_| !force) {
            return Err(HistoryError::Rejected(turn));
        }

        let work = worktree.work()?;
        let mut contents = Contents::new(self.store.clone(), work.next_base.tree.git_dirs());
        let obstacle =
            |change: &Change| Some((change.path().to_owned(), workspace::obstacle(&origin, change, &mut contents)?));
        refuse(work.changes.iter().filter_map(obstacle).collect())?;

        let mut pending = work.changes.clone();
        pending.retain(|change| workspace::current_version(&origin, change.path()).ok() != Some(change.after));
        let skipped = workspace::restore(&origin, &pending, &mut contents).skipped;
        if !skipped.is_empty() {
            workspace::restore(&origin, &pending.iter().map(Change::reversed).collect::<Vec<_>>(), &mut contents);
        }
        refuse(skipped)?;

        worktree.record.settled = self.last_turn_number()?;
        worktree.settle(&work.next_base)?;
        Ok(Accepted { workspace: origin, discarded: false, changed_files: ChangedFiles::of(&work.changes) })
    }

    /// Removes the worktree. Its turns count as undone, so that a redo can still bring their work back.
    pub fn discard(&self) -> Result<Accepted, HistoryError> {
        let mut worktree = self.worktree()?;
        let _owner = self.store.own_session(self.session.key, WORKSPACE_WAIT)?.ok_or(HistoryError::Open)?;
        let _here = self.occupy(&self.session.workspace, "undo")?;
        let changes = worktree.work().map(|work| work.changes).unwrap_or_default();
        for set in self.standing()?.iter().filter(|set| set.turn.number > worktree.record.settled) {
            let notice = format!("[Note: your changes of turn {} were discarded.]", set.turn.number);
            self.store.begin_moving(set.turn, true)?;
            self.store.finish_moving(set.turn, Some(&notice))?;
        }
        worktree.record.settled = self.last_turn_number()?;
        worktree.remove()?;
        Ok(Accepted { workspace: worktree.record.origin, discarded: true, changed_files: ChangedFiles::of(&changes) })
    }

    fn worktree(&self) -> Result<Worktree, HistoryError> {
        let record = self.store.worktree(&self.session.workspace)?.ok_or(HistoryError::NoWorktree)?;
        Ok(Worktree::open(record, &self.store, &self.mask, WORKSPACE_WAIT)?)
    }

    /// The last turn whose changes stand though it failed, unless a later one passed as strict a test.
    fn rejected_turn(&self, settled: u32) -> Result<Option<u32>, HistoryError> {
        let standing: Vec<u32> = self.standing()?.iter().map(|set| set.turn.number).collect();
        let mut rejected: Option<(u32, bool)> = None;
        for turn in self.store.turns(self.session.key)?.iter().filter(|turn| turn.key.number > settled) {
            let report = TurnReport::of(turn).unwrap_or_else(|| TurnReport::lost(None));
            let validated = report.audit.as_ref().is_some_and(Audit::validation_passed);
            if !report.is_error() {
                rejected.take_if(|(_, needs_validation)| validated || !*needs_validation);
            } else if standing.contains(&turn.key.number) || report.audit.as_ref().is_some_and(Audit::is_incomplete) {
                let needs_validation = report.under_packet || rejected.is_some_and(|(_, needed)| needed);
                rejected = Some((turn.key.number, needs_validation));
            }
        }
        Ok(rejected.map(|(turn, _)| turn))
    }
}

fn refuse(obstacles: Vec<(PathBuf, Skip)>) -> Result<(), HistoryError> {
    let describe = |(path, skip): &(PathBuf, Skip)| match skip {
        Skip::ChangedSince => format!("{} (you have changed it too)", display(path)),
        other => format!("{} ({other})", display(path)),
    };
    let described: Vec<String> = obstacles.iter().map(describe).collect();
    if described.is_empty() { Ok(()) } else { Err(HistoryError::Conflict(name_some(&described))) }
}
