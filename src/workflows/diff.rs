//! Shows what turns changed, as a patch.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use similar::TextDiff;

use super::history::{History, HistoryError};
use crate::store::{ChangeSet, StoreError};
use crate::supervisor::changes_of;
use crate::workspace::{Change, Contents, Kind, Version, display, is_secret_file};

/// Past this, a comparison settles for a larger difference than the smallest.
const COMPARISON_LIMIT: Duration = Duration::from_secs(2);

#[derive(Debug, Serialize)]
pub struct FileDiff {
    pub file: String,
    /// `added`, `modified` or `deleted`.
    pub status: &'static str,
    /// In git's format.
    pub patch: String,
    /// The same, where a file is not UTF-8 and the text had to stand in for some bytes.
    #[serde(skip)]
    pub exact: Option<Vec<u8>>,
}

impl History {
    /// Without a `turn`, all that the session changed and that has not been undone.
    pub fn diff(&self, turn: Option<u32>) -> Result<Vec<FileDiff>, HistoryError> {
        let sets = match turn.map(|number| self.change_set(number)) {
            None => self.standing()?,
            Some(Err(HistoryError::NoChanges(_))) => Vec::new(),
            Some(set) => vec![set?],
        };
        let mut contents = Contents::new(self.store.clone(), Vec::new());
        let diff = |change: Change| {
            let status = if change.before.is_none() {
                "added"
            } else if change.after.is_none() {
                "deleted"
            } else {
                "modified"
            };
            let bytes = patch(&change, &mut contents);
            let patch = self.mask.apply(&String::from_utf8_lossy(&bytes)).into_owned();
            let exact = (patch.as_bytes() != bytes && self.mask.find(&bytes).is_none()).then_some(bytes);
            FileDiff { file: display(change.path()), status, patch, exact }
        };
        Ok(self.net_changes(&sets)?.iter().filter_map(Change::of_files).map(diff).collect())
    }

    /// Joins each path's changes, sorted by path. Where someone else edited a file between two turns, theirs stay apart.
    pub(super) fn net_changes(&self, sets: &[ChangeSet]) -> Result<Vec<Change>, StoreError> {
        let mut by_path: BTreeMap<PathBuf, Vec<Change>> = BTreeMap::new();
        for set in sets {
            for change in changes_of(&self.store, set)? {
                let run = by_path.entry(change.path().to_owned()).or_default();
                match run.last_mut() {
                    Some(last) if last.after == change.before => last.after = change.after,
                    _ => run.push(change),
                }
            }
        }
        Ok(by_path.into_values().flatten().filter(|change| change.before != change.after).collect())
    }
}

fn patch(change: &Change, contents: &mut Contents) -> Vec<u8> {
    let [a, b] = ["a", "b"].map(|side| quoted(&Path::new(side).join(change.path())));
    let mut patch = format!("diff --git {a} {b}\n");
    let _ = match (change.before.map(git_mode), change.after.map(git_mode)) {
        (None, Some(mode)) => writeln!(patch, "new file mode {mode:o}"),
        (Some(mode), None) => writeln!(patch, "deleted file mode {mode:o}"),
        (Some(old), Some(new)) if old != new => writeln!(patch, "old mode {old:o}\nnew mode {new:o}"),
        _ => Ok(()),
    };
    if change.before.map(|before| before.id) == change.after.map(|after| after.id) {
        return patch.into();
    } else if is_secret_file(change.path()) {
        return (patch + "The contents of a secret file are not shown.\n").into();
    }
    let (Some(old), Some(new)) = (contents.of(change.before), contents.of(change.after)) else {
        return (patch + "The contents were not saved.\n").into();
    };
    if old.contains(&0) || new.contains(&0) {
        return (patch + &format!("Binary files {a} and {b} differ\n")).into();
    }
    let [a, b] = [(change.before, &a), (change.after, &b)].map(|(version, name)| version.map_or("/dev/null", |_| name));
    let diff = TextDiff::configure().timeout(COMPARISON_LIMIT).diff_lines(&old[..], &new[..]);
    let hunks: Vec<_> = diff.unified_diff().iter_hunks().collect();
    let mut patch = if hunks.is_empty() { patch } else { patch + &format!("--- {a}\n+++ {b}\n") }.into_bytes();
    hunks.iter().for_each(|hunk| drop(hunk.to_writer(&mut patch)));
    patch
}

/// A path as git writes it.
fn quoted(path: &Path) -> String {
    let is_special = |byte: u8| byte.is_ascii_control() || b"\"\\".contains(&byte);
    match path.to_str().filter(|text| !text.bytes().any(is_special)) {
        Some(plain) => plain.to_owned(),
        None => {
            let escape = |&byte: &u8| {
                if is_special(byte) || !byte.is_ascii() { format!("\\{byte:03o}") } else { char::from(byte).into() }
            };
            format!("\"{}\"", path.as_os_str().as_encoded_bytes().iter().map(escape).collect::<String>())
        }
    }
}

fn git_mode(version: Version) -> u32 {
    match version.kind {
        Kind::Link => 0o120_000,
        Kind::Special => 0o010_000 | u32::from(version.mode),
        Kind::File | Kind::Directory => 0o100_000 | u32::from(version.mode),
    }
}
