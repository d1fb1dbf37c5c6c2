//! Copies changes from one tree into another, all or nothing.
//!
//! The new files and a plan are first written to a staging directory. From there on only names
//! change, which needs no space. While the plan exists, the landing can be taken back from it,
//! whether a fault or a crash cut it short.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::restore::{is_at, is_direct};
use super::{BlobId, Change, Kind, current_version, display};

const STAGING: &str = ".zcode-bridge-landing";
const PLAN: &str = "plan";

#[derive(Debug)]
pub enum LandingError {
    /// These are neither as the changes found them nor as they leave them. Nothing was touched.
    Conflicts(Vec<PathBuf>),
    /// All that had been landed was put back.
    Failed(io::Error),
    /// It could not be put back either. The old files are in this directory.
    Stuck(io::Error, PathBuf),
}

/// The tree that changes are landed in. The caller must have it to itself.
pub struct Landing<'a> {
    root: &'a Path,
    staging: PathBuf,
}

impl<'a> Landing<'a> {
    /// First takes back any landing that a crash cut short.
    pub fn at(root: &'a Path) -> Result<Self, LandingError> {
        let landing = Self { root, staging: root.join(STAGING) };
        landing.take_back().map(|()| landing)
    }

    /// `changes` must be sorted by path, and `from` must be as they leave it.
    pub fn land(&self, from: &Path, changes: &[Change]) -> Result<(), LandingError> {
        let (mut pending, mut conflicts) = (Vec::new(), Vec::new());
        for change in changes {
            match current_version(self.root, change.path()).map_err(naming(change)).map_err(LandingError::Failed)? {
                now if is_at(now, change.after) => {}
                now if is_at(now, change.before) => pending.push(change.clone()),
                _ => conflicts.push(change.path().to_owned()),
            }
        }
        if !conflicts.is_empty() {
            return Err(LandingError::Conflicts(conflicts));
        }
        let landed = self.stage(from, &pending).and_then(|()| self.swap(&pending));
        let landed = landed.and_then(|()| fs::remove_file(self.staging.join(PLAN)));
        self.take_back().and(landed.map_err(LandingError::Failed))
    }

    fn staged(&self, side: &str, change: &Change) -> PathBuf {
        self.staging.join(format!("{side}-{}", hex::encode(BlobId::of(change.path().as_os_str().as_bytes()).0)))
    }

    fn stage(&self, from: &Path, changes: &[Change]) -> io::Result<()> {
        fs::create_dir(&self.staging)?;
        let copy = |change: &Change| {
            let (source, staged) = (from.join(change.path()), self.staged("new", change));
            match change.after.map(|after| after.kind) {
                None | Some(Kind::Directory) => return Ok(()),
                Some(Kind::Special) => return Err(io::Error::other("it is a FIFO, socket or device")),
                Some(Kind::Link) => symlink(fs::read_link(source)?, &staged)?,
                Some(Kind::File) => drop(fs::copy(source, &staged)?),
            }
            let is_exact = current_version(&self.staging, &staged)? == change.after;
            if is_exact { Ok(()) } else { Err(io::Error::other("it changed while it was copied")) }
        };
        changes.iter().try_for_each(|change| copy(change).map_err(naming(change)))?;
        fs::write(self.staging.join(PLAN), postcard::to_stdvec(changes).map_err(io::Error::other)?)
    }

    /// Children go before their parents, and come after them.
    fn swap(&self, changes: &[Change]) -> io::Result<()> {
        for change in changes.iter().rev().filter(|change| change.clears_the_way()) {
            self.set_aside(change).map_err(naming(change))?;
        }
        let put = |change: &Change| {
            let Some(after) = change.after else { return Ok(()) };
            let path = self.prepare(change)?;
            if after.kind == Kind::Directory {
                return fs::create_dir_all(path);
            }
            self.set_aside(change).and_then(|()| fs::rename(self.staged("new", change), path))
        };
        changes.iter().try_for_each(|change| put(change).map_err(naming(change)))
    }

    fn set_aside(&self, change: &Change) -> io::Result<()> {
        let path = self.root.join(change.path());
        match path.symlink_metadata() {
            Err(_) => Ok(()),
            Ok(found) if !found.is_dir() => fs::rename(path, self.staged("old", change)),
            // What else is in it is the user's, and is in the way only of a file.
            Ok(_) => fs::remove_dir(path).or_else(|error| if change.after.is_none() { Ok(()) } else { Err(error) }),
        }
    }

    /// Makes the directories that lead to a change's path, and returns that.
    fn prepare(&self, change: &Change) -> io::Result<PathBuf> {
        let parent = change.path().parent().unwrap_or(change.path());
        if !is_direct(self.root, parent) {
            return Err(io::Error::other("a link has taken the place of its directory"));
        }
        fs::create_dir_all(self.root.join(parent)).map(|()| self.root.join(change.path()))
    }

    /// Reverses whatever was done of the plan, if there is one, and removes the staging directory.
    fn take_back(&self) -> Result<(), LandingError> {
        // A plan that cannot be read was still being written, so no name has changed.
        let plan = fs::read(self.staging.join(PLAN)).unwrap_or_default();
        let changes: Vec<Change> = postcard::from_bytes(&plan).unwrap_or_default();
        let exists = |path: &Path| path.symlink_metadata().is_ok();
        for change in changes.iter().rev().filter(|change| !exists(&self.staged("new", change))) {
            let (path, now) = (self.root.join(change.path()), current_version(self.root, change.path()).ok().flatten());
            if now.is_some() && is_at(now, change.after) {
                let _ = fs::remove_dir(&path).or_else(|_| fs::remove_file(&path));
            }
        }
        let put_back = |change: &Change| match change.before {
            Some(before) if before.kind == Kind::Directory => fs::create_dir_all(self.prepare(change)?),
            _ if !exists(&self.staged("old", change)) => Ok(()),
            _ if exists(&self.root.join(change.path())) => Err(io::Error::other("it was changed since")),
            _ => fs::rename(self.staged("old", change), self.prepare(change)?),
        };
        let outcomes: Vec<_> = changes.iter().map(|change| put_back(change).map_err(naming(change))).collect();
        let outcome = outcomes.into_iter().collect::<io::Result<()>>();
        outcome.map_err(|cause| LandingError::Stuck(cause, self.staging.clone()))?;
        let _ = fs::remove_file(self.staging.join(PLAN));
        let _ = fs::remove_dir_all(&self.staging);
        Ok(())
    }
}

fn naming(change: &Change) -> impl FnOnce(io::Error) -> io::Error {
    |error| io::Error::new(error.kind(), format!("{}: {error}", display(change.path())))
}
