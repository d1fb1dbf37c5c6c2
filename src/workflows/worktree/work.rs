//! Finds what in a worktree has not been accepted. Paths are relative to its top.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use tokio_util::sync::CancellationToken;

use super::{Worktree, WorktreeError};
use crate::store::StoreError;
use crate::supervisor::{Baseline, Carried, Surveyor, changes_of};
use crate::workspace::{Change, Look, Saver, current_version, display, is_cache, worktree};

#[derive(Default)]
pub struct Work {
    /// Sorted by path. Edits made by hand count too.
    pub changes: Vec<Change>,
    /// What git would show as changed but cannot be landed: unaudited build output, or a nested repository.
    pub left_behind: Vec<PathBuf>,
}

/// `base` is the worktree as it was made, and `landed` what has been accepted since.
pub(super) fn find(
    worktree: &Worktree,
    mut base: Baseline,
    landed: BTreeMap<PathBuf, Change>,
) -> Result<Work, WorktreeError> {
    let (Surveyor { store, mask, .. }, top) = (&worktree.surveyor, &worktree.record.top);
    let (by_turns, by_products) = authors(worktree)?;

    // A packet may have had an ignored file changed.
    base.watch.named = by_turns;
    let (saver, cancel) = (Saver::new(store.clone(), mask.clone()).saving_nothing(), CancellationToken::new());
    let look = Look { root: top, watch: &base.watch, saver: &saver, cancel: &cancel };
    let now = look.within_turn(&base.tree, &base.tree).map_err(io::Error::other)?;
    if let Some((path, cause, _)) = now.gaps(&base.tree).unreadable.first() {
        return Err(io::Error::other(format!("cannot read {}: {cause}", display(path))).into());
    }

    // From what was last landed, back to the start, and on to the present.
    let difference = now.since(&base.tree);
    let mut changes: BTreeMap<PathBuf, Change> =
        landed.into_iter().map(|(path, landed)| (path, landed.reversed())).collect();
    for change in difference.changes {
        changes.entry(change.path().into()).and_modify(|back| back.after = change.after).or_insert(change);
    }

    let visible: BTreeSet<PathBuf> = worktree::visible_files(top)?.into_iter().collect();
    let repositories = difference.repositories.iter().filter_map(|dot_git| dot_git.parent());
    let mut left_behind: Vec<PathBuf> = repositories.filter(|dir| *dir != "").map(Path::to_owned).collect();
    let is_work = |file: &Change| {
        let path = file.path();
        let is_ignored = file.before.is_none() && !path.ancestors().any(|listed| visible.contains(listed));
        let is_by_product =
            by_products.get(path).is_some_and(|made| (made.before, made.after) == (file.before, file.after));
        (!is_ignored || base.watch.named.contains(path))
            && !is_by_product
            && !left_behind.iter().any(|dir| path.starts_with(dir))
    };
    let files: Vec<Change> = changes.values().filter_map(Change::of_files).filter(is_work).collect();
    // A directory comes along only with a file in it.
    let ways: HashSet<&Path> = files.iter().flat_map(|file| file.path().ancestors()).collect();
    changes.retain(|path, change| ways.contains(&**path) && change.before != change.after);

    let differs = |path: &Path| current_version(top, path).ok() != current_version(worktree.repository(), path).ok();
    left_behind.extend(visible.into_iter().filter(|path| now.passes_over(path) && !is_cache(path) && differs(path)));
    Ok(Work { changes: changes.into_values().collect(), left_behind })
}

/// The paths that turns changed, and the changes that only validation made.
fn authors(worktree: &Worktree) -> Result<(BTreeSet<PathBuf>, BTreeMap<PathBuf, Change>), StoreError> {
    let (store, prefix) = (&worktree.surveyor.store, worktree.prefix());
    let (mut by_turns, mut by_products) = (BTreeSet::new(), BTreeMap::new());
    for session in store.sessions_in(&worktree.record.workspace)? {
        for set in store.change_sets(session.key)? {
            let changes = changes_of(store, &set)?;
            by_turns.extend(changes.iter().filter_map(Change::of_files).map(|file| prefix.join(file.path())));
        }
        by_products.extend(
            Carried::of(store, session.key)?.by_products.into_iter().map(|made| (prefix.join(made.path()), made)),
        );
    }
    Ok((by_turns, by_products))
}
