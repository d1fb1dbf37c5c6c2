//! Applies recorded changes to the files. Doing it again after a crash finishes the job.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::{BlobId, Change, Contents, Kind, Version, current_version};

/// A fixed name, so that the one that a crash leaves is found by the next attempt.
const TEMPORARY: &str = ".zcode-bridge-restoring";

#[derive(Debug, Default)]
pub struct Restored {
    /// The files that are now as they should be.
    pub done: Vec<PathBuf>,
    pub skipped: Vec<(PathBuf, Skip)>,
}

#[derive(Debug, thiserror::Error)]
pub enum Skip {
    #[error("it was changed since; `diff` shows what to take back by hand")]
    ChangedSince,
    #[error("its contents were not saved (too large, holding the API key, or pruned)")]
    NotSaved,
    #[error("it may be the only copy of a file that cannot be brought back")]
    OnlyCopy,
    #[error("{0}")]
    Failed(#[from] io::Error),
}

/// Takes each path from its `before` to its `after`, and leaves alone any that is at neither.
/// `changes` must be sorted by path.
pub fn restore(root: &Path, changes: &[Change], contents: &mut Contents) -> Restored {
    link_back_moved_files(root, changes, contents);
    // A file that cannot be brought back may live on, edited, in one that is just as unsaved.
    let is_lost = |change: &Change| {
        contents.of(change.after).is_none()
            && !current_version(root, change.path()).is_ok_and(|now| now == change.after)
    };
    let has_loss = changes.iter().filter(|change| change.before.is_none()).any(is_lost);
    let spare =
        |change: &Change| if has_loss && contents.of(change.before).is_none() { Err(Skip::OnlyCopy) } else { Ok(()) };
    let mut outcomes: Vec<Result<(), Skip>> = changes.iter().map(spare).collect();

    // Children go before their parents, and come after them.
    for (change, outcome) in
        changes.iter().zip(&mut outcomes).rev().filter(|(change, outcome)| change.clears_the_way() && outcome.is_ok())
    {
        *outcome = remove(root, change, contents);
    }
    for (change, outcome) in changes.iter().zip(&mut outcomes).filter(|(_, outcome)| outcome.is_ok()) {
        let expected = change.before.filter(|_| !change.clears_the_way());
        *outcome = change.after.map_or(Ok(()), |wanted| put(root, change.path(), expected, wanted, contents));
    }
    let mut restored = Restored::default();
    for (change, outcome) in changes.iter().zip(outcomes).filter(|(change, _)| change.of_files().is_some()) {
        match outcome {
            Ok(()) => restored.done.push(change.path().to_owned()),
            Err(skip) => restored.skipped.push((change.path().to_owned(), skip)),
        }
    }
    restored
}

/// Contents that could not be saved may still be on disk under another name, as after a rename.
fn link_back_moved_files(root: &Path, changes: &[Change], contents: &mut Contents) {
    let file_id = |version: Option<Version>| version.filter(|version| version.kind == Kind::File).map(|file| file.id);
    let sources: HashMap<BlobId, &Change> =
        changes.iter().filter_map(|change| Some((file_id(change.before)?, change))).collect();
    let is_untouched = |change: &Change| current_version(root, change.path()).is_ok_and(|now| now == change.before);
    for change in changes.iter().filter(|change| change.before.is_none()) {
        let parent = change.path().parent().unwrap_or(root);
        if let Some(source) = file_id(change.after).and_then(|id| sources.get(&id))
            && contents.of(change.after).is_none()
            && is_untouched(change)
            && is_untouched(source)
            && is_direct(root, parent)
        {
            let _ = fs::create_dir_all(root.join(parent))
                .and_then(|()| fs::hard_link(root.join(source.path()), root.join(change.path())));
        }
    }
}

/// Writing through a link that has taken a directory's place could reach any file of the user's.
pub(super) fn is_direct(root: &Path, dir: &Path) -> bool {
    super::resolve(root, dir).is_ok_and(|real| real.as_deref() == Some(dir))
}

fn remove(root: &Path, change: &Change, contents: &mut Contents) -> Result<(), Skip> {
    let path = root.join(change.path());
    match current_version(root, change.path())? {
        current if current.is_none() || is_at(current, change.after) => Ok(()),
        current if !is_at(current, change.before) => Err(Skip::ChangedSince),
        _ if contents.of(change.after).is_none() => Err(Skip::NotSaved),
        Some(Version { kind: Kind::Directory, .. }) => Ok(fs::remove_dir(path)?),
        _ => Ok(fs::remove_file(path)?),
    }
}

fn put(
    root: &Path,
    path: &Path,
    expected: Option<Version>,
    wanted: Version,
    contents: &mut Contents,
) -> Result<(), Skip> {
    let current = current_version(root, path)?;
    if is_at(current, Some(wanted)) {
        return Ok(());
    }
    let parent = path.parent().unwrap_or(path);
    let has_contents = |version: Version| (version.kind, version.id) == (wanted.kind, wanted.id);
    if !(is_at(current, expected) || expected.is_none() && current.is_some_and(has_contents))
        || !is_direct(root, parent)
    {
        return Err(Skip::ChangedSince);
    }
    let (target, temporary) = (root.join(path), root.join(parent).join(TEMPORARY));
    let permissions = Permissions::from_mode(wanted.mode.into());
    if current.is_some_and(has_contents) {
        return Ok(fs::set_permissions(target, permissions)?);
    }
    let bytes = contents.of(Some(wanted)).filter(|_| wanted.kind != Kind::Special).ok_or(Skip::NotSaved)?;
    fs::create_dir_all(root.join(parent))?;
    let _ = fs::remove_file(&temporary);
    let written = match wanted.kind {
        // Its files are yet to be written.
        Kind::Directory => return Ok(DirBuilder::new().mode(u32::from(wanted.mode) | 0o700).create(&target)?),
        Kind::Link => symlink(OsStr::from_bytes(&bytes), &temporary),
        Kind::File | Kind::Special => {
            File::options().write(true).create_new(true).mode(0o600).open(&temporary).and_then(|mut file| {
                file.write_all(&bytes)?;
                file.set_permissions(permissions)
            })
        }
    };
    Ok(written.and_then(|()| fs::rename(&temporary, target)).inspect_err(|_| drop(fs::remove_file(&temporary)))?)
}

/// A directory's mode is not watched.
pub(super) fn is_at(current: Option<Version>, version: Option<Version>) -> bool {
    current == version || [current, version].iter().all(|side| side.is_some_and(|side| side.kind == Kind::Directory))
}
