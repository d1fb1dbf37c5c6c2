//! The bytes behind a [`Version`]: saved in the store, or left with git.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Stdio};
use std::sync::{Mutex, PoisonError};

use super::{BlobId, Kind, Version, git};
use crate::mask::Mask;
use crate::store::{Store, StoreError};

/// A larger file is still audited exactly, but cannot be restored.
pub const MAX_SAVED_FILE_BYTES: u64 = 64 << 20;
/// The most that one look saves.
const MAX_SAVED_BYTES: u64 = 1 << 30;
const BATCH_BYTES: usize = 2 << 20;

/// Gathers the contents that a look reads, and writes them in batches.
pub struct Saver {
    store: Store,
    mask: Mask,
    is_off: bool,
    state: Mutex<Saving>,
}

#[derive(Default)]
struct Saving {
    batch: Vec<([u8; 20], Vec<u8>)>,
    batch_bytes: usize,
    total_bytes: u64,
    error: Option<StoreError>,
}

impl Saver {
    pub fn new(store: Store, mask: Mask) -> Self {
        Self { store, mask, is_off: false, state: Mutex::default() }
    }

    /// For a look whose contents nobody will ask for.
    pub fn saving_nothing(self) -> Self {
        Self { is_off: true, ..self }
    }

    /// A file that holds the API key is not saved: the key must never be in the store.
    pub fn offer(&self, id: BlobId, bytes: Vec<u8>) {
        if self.is_off || self.mask.find(&bytes).is_some() {
            return;
        }
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if state.total_bytes + bytes.len() as u64 <= MAX_SAVED_BYTES && state.error.is_none() {
            state.total_bytes += bytes.len() as u64;
            state.batch_bytes += bytes.len() + 64;
            state.batch.push((id.0, bytes));
        }
        if state.batch_bytes >= BATCH_BYTES {
            let batch = std::mem::take(&mut state.batch);
            state.batch_bytes = 0;
            drop(state);
            if let Err(error) = self.store.save_contents(&batch) {
                self.state.lock().unwrap_or_else(PoisonError::into_inner).error = Some(error);
            }
        }
    }

    /// Writes what is left, and returns how many bytes were offered in all.
    pub fn finish(self) -> Result<u64, StoreError> {
        let state = self.state.into_inner().unwrap_or_else(PoisonError::into_inner);
        state.error.map_or_else(|| self.store.save_contents(&state.batch), Err).map(|()| state.total_bytes)
    }
}

/// Reads old and new contents.
pub struct Contents {
    store: Store,
    /// Each starts a `git cat-file` when it is first needed.
    repos: Vec<(PathBuf, Option<CatFile>)>,
}

impl Contents {
    pub fn new(store: Store, git_dirs: Vec<PathBuf>) -> Self {
        Self { store, repos: git_dirs.into_iter().map(|dir| (dir, None)).collect() }
    }

    /// `None` if they were never saved, or are gone. No version at all reads as empty.
    pub fn of(&mut self, version: Option<Version>) -> Option<Vec<u8>> {
        let Some(Version { id, size, .. }) =
            version.filter(|v| matches!(v.kind, Kind::File | Kind::Link) && v.size > 0)
        else {
            return Some(Vec::new());
        };
        if size > MAX_SAVED_FILE_BYTES {
            return None;
        }
        let from_git = |(dir, process): &mut (PathBuf, Option<CatFile>)| {
            if process.is_none() {
                *process = CatFile::start(dir);
            }
            process.as_mut()?.read(id)
        };
        let bytes = self.store.contents(&id.0).ok().flatten().or_else(|| self.repos.iter_mut().find_map(from_git))?;
        (BlobId::of(&bytes) == id).then_some(bytes)
    }
}

struct CatFile {
    child: Child,
    questions: ChildStdin,
    answers: BufReader<ChildStdout>,
}

impl CatFile {
    fn start(git_dir: &Path) -> Option<Self> {
        let mut command = git(git_dir);
        command.args(["--git-dir=.", "cat-file", "--batch=%(objectsize)"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().ok()?;
        Some(Self { questions: child.stdin.take()?, answers: BufReader::new(child.stdout.take()?), child })
    }

    fn read(&mut self, id: BlobId) -> Option<Vec<u8>> {
        self.questions.write_all(format!("{}\n", hex::encode(id.0)).as_bytes()).ok()?;
        let (mut size, mut bytes) = (String::new(), Vec::new());
        self.answers.read_line(&mut size).ok()?;
        // A newline follows the contents.
        (&mut self.answers).take(size.trim().parse::<u64>().ok()? + 1).read_to_end(&mut bytes).ok()?;
        bytes.pop().map(|_| bytes)
    }
}

impl Drop for CatFile {
    fn drop(&mut self) {
        let _ = self.child.kill().and(self.child.wait());
    }
}
