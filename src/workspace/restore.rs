//! Applies recorded changes to the files. Doing it again after a crash finishes the job.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::{Change, Contents, Kind, Version, current_version};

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
    #[error("it was changed since; move it aside and try again")]
    ChangedSince,
    #[error("its contents were not saved (too large, holding the API key, or pruned)")]
    NotSaved,
    #[error("{0}")]
    Failed(#[from] io::Error),
}

/// Takes each path from its `before` to its `after`, and leaves alone any that is at neither.
/// `changes` must be sorted by path.
pub fn restore(root: &Path, changes: &[Change], contents: &mut Contents) -> Restored {
    let is_dir = |version: Option<Version>| version.map(|version| version.kind == Kind::Directory);
    let clears_the_way = |change: &Change| change.before.is_some() && is_dir(change.before) != is_dir(change.after);
    let mut outcomes: Vec<Result<(), Skip>> = changes.iter().map(|_| Ok(())).collect();
    // Children go before their parents, and come after them.
    for (change, outcome) in changes.iter().zip(&mut outcomes).rev().filter(|(change, _)| clears_the_way(change)) {
        *outcome = remove(root, change, contents);
    }
    for (change, outcome) in changes.iter().zip(&mut outcomes).filter(|(_, outcome)| outcome.is_ok()) {
        let expected = change.before.filter(|_| !clears_the_way(change));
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

/// Why [`restore`] would skip a change, as far as that can be told beforehand.
pub fn obstacle(root: &Path, change: &Change, contents: &mut Contents) -> Option<Skip> {
    let current = match current_version(root, change.path()) {
        Ok(current) => current,
        Err(error) => return Some(error.into()),
    };
    let is_unsaved = |version: Option<Version>| {
        version.is_some_and(|version| version.kind == Kind::Special) || contents.of(version).is_none()
    };
    match () {
        () if is_at(current, change.after) => None,
        () if !is_at(current, change.before) => Some(Skip::ChangedSince),
        () => [change.before, change.after].into_iter().any(is_unsaved).then_some(Skip::NotSaved),
    }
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
    // Writing through a link that has taken a directory's place could reach any file of the user's.
    if !is_at(current, expected) || super::resolve(root, parent)?.as_deref() != Some(parent) {
        return Err(Skip::ChangedSince);
    }
    let (target, temporary) = (root.join(path), root.join(parent).join(TEMPORARY));
    let permissions = Permissions::from_mode(wanted.mode.into());
    if current.is_some_and(|current| (current.kind, current.id) == (wanted.kind, wanted.id)) {
        return Ok(fs::set_permissions(target, permissions)?);
    }
    let bytes = contents.of(Some(wanted)).filter(|_| wanted.kind != Kind::Special).ok_or(Skip::NotSaved)?;
    fs::create_dir_all(root.join(parent))?;
    let _ = fs::remove_file(&temporary);
    let written = match wanted.kind {
        Kind::Directory => return Ok(fs::create_dir(&target).and_then(|()| fs::set_permissions(&target, permissions))?),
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
fn is_at(current: Option<Version>, version: Option<Version>) -> bool {
    current == version || [current, version].iter().all(|side| side.is_some_and(|side| side.kind == Kind::Directory))
}
