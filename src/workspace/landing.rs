//! Copies changes from one tree into another, all or nothing.
//!
//! The new files are first written to a staging directory. From there on only names change, which
//! needs no space and can be reversed. Doing it again after a crash finishes the job.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::restore::{is_at, is_direct};
use super::{BlobId, Change, Kind, current_version, display};

const STAGING: &str = ".zcode-bridge-landing";

#[derive(Debug)]
pub enum LandingError {
    /// These are neither as the changes found them nor as they leave them. Nothing was touched.
    Conflicts(Vec<PathBuf>),
    /// All that had been landed was put back.
    Failed(io::Error),
    /// It could not be put back either. The old files are in this directory.
    Stuck(io::Error, PathBuf),
}

/// What takes one step back.
enum Reversal {
    Rename(PathBuf, PathBuf),
    MakeDir(PathBuf),
    RemoveDir(PathBuf),
}

struct Landing<'a> {
    to: &'a Path,
    staging: PathBuf,
    reversals: Vec<Reversal>,
}

/// `changes` must be sorted by path, and `from` must be as they leave it.
pub fn land(from: &Path, to: &Path, changes: &[Change]) -> Result<(), LandingError> {
    let mut landing = Landing { to, staging: to.join(STAGING), reversals: Vec::new() };
    let (mut pending, mut conflicts) = (Vec::new(), Vec::new());
    for change in changes {
        let now = current_version(to, change.path()).map_err(naming(change)).map_err(LandingError::Failed)?;
        let was_cut_short = now.is_none() && landing.staged("old", change).symlink_metadata().is_ok();
        match () {
            () if is_at(now, change.after) => {}
            () if is_at(now, change.before) || was_cut_short => pending.push(change),
            () => conflicts.push(change.path().to_owned()),
        }
    }
    if !conflicts.is_empty() {
        return Err(LandingError::Conflicts(conflicts));
    }

    let landed = landing.stage(from, &pending).and_then(|()| landing.swap(&pending));
    if let Err(cause) = &landed
        && landing.reversals.iter().rev().try_for_each(Reversal::perform).is_err()
    {
        return Err(LandingError::Stuck(io::Error::other(cause.to_string()), landing.staging));
    }
    let _ = fs::remove_dir_all(&landing.staging);
    landed.map_err(LandingError::Failed)
}

impl Landing<'_> {
    fn staged(&self, side: &str, change: &Change) -> PathBuf {
        self.staging.join(format!("{side}-{}", hex::encode(BlobId::of(change.path().as_os_str().as_bytes()).0)))
    }

    fn stage(&self, from: &Path, changes: &[&Change]) -> io::Result<()> {
        fs::create_dir_all(&self.staging)?;
        let copy = |change: &Change| {
            let (source, staged) = (from.join(change.path()), self.staged("new", change));
            let _ = fs::remove_file(&staged);
            match change.after.map(|after| after.kind) {
                None | Some(Kind::Directory) => return Ok(()),
                Some(Kind::Special) => return Err(io::Error::other("it is a FIFO, socket or device")),
                Some(Kind::Link) => symlink(fs::read_link(source)?, &staged)?,
                Some(Kind::File) => drop(fs::copy(source, &staged)?),
            }
            let is_exact = current_version(&self.staging, &staged)? == change.after;
            if is_exact { Ok(()) } else { Err(io::Error::other("it changed while it was copied")) }
        };
        changes.iter().try_for_each(|change| copy(change).map_err(naming(change)))
    }

    /// Children go before their parents, and come after them.
    fn swap(&mut self, changes: &[&Change]) -> io::Result<()> {
        for change in changes.iter().rev().filter(|change| change.clears_the_way()) {
            self.clear(change).map_err(naming(change))?;
        }
        changes.iter().try_for_each(|change| self.put(change).map_err(naming(change)))
    }

    fn clear(&mut self, change: &Change) -> io::Result<()> {
        let path = self.to.join(change.path());
        match path.symlink_metadata() {
            Err(_) => Ok(()),
            Ok(found) if !found.is_dir() => self.rename(path, self.staged("old", change)),
            Ok(_) => match fs::remove_dir(&path) {
                // What else is in it is the user's.
                Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty && change.after.is_none() => Ok(()),
                removed => removed.map(|()| self.reversals.push(Reversal::MakeDir(path))),
            },
        }
    }

    fn put(&mut self, change: &Change) -> io::Result<()> {
        let (Some(after), Some(parent)) = (change.after, change.path().parent()) else { return Ok(()) };
        if !is_direct(self.to, parent) {
            return Err(io::Error::other("a link has taken the place of its directory"));
        }
        let path = self.to.join(change.path());
        if after.kind == Kind::Directory {
            return self.make_dirs(&path);
        }
        self.make_dirs(&self.to.join(parent))?;
        self.clear(change)?;
        self.rename(self.staged("new", change), path)
    }

    fn make_dirs(&mut self, dir: &Path) -> io::Result<()> {
        let missing: Vec<&Path> = dir.ancestors().take_while(|dir| !dir.is_dir()).collect();
        let make = |dir: &Path| fs::create_dir(dir).map(|()| self.reversals.push(Reversal::RemoveDir(dir.into())));
        missing.into_iter().rev().try_for_each(make)
    }

    fn rename(&mut self, from: PathBuf, to: PathBuf) -> io::Result<()> {
        fs::rename(&from, &to).map(|()| self.reversals.push(Reversal::Rename(to, from)))
    }
}

impl Reversal {
    fn perform(&self) -> io::Result<()> {
        match self {
            Self::Rename(from, to) => fs::rename(from, to),
            Self::MakeDir(dir) => fs::create_dir(dir),
            Self::RemoveDir(dir) => fs::remove_dir(dir),
        }
    }
}

fn naming(change: &Change) -> impl FnOnce(io::Error) -> io::Error {
    |error| io::Error::new(error.kind(), format!("{}: {error}", display(change.path())))
}
