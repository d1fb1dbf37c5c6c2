//! Makes and removes git worktrees that start from a user's files as they are on disk.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rayon::prelude::*;

use super::git::{git, output};
use super::is_secret_file;

/// The top of the repository that holds `dir`, if it has a commit for a worktree to start from.
pub fn repository_of(dir: &Path) -> Option<PathBuf> {
    let answer = output(git(dir).args(["rev-parse", "--verify", "HEAD", "--show-toplevel"])).ok()?;
    let top = answer.split(|&byte| byte == b'\n').find(|line| line.starts_with(b"/"))?;
    Path::new(OsStr::from_bytes(top)).canonicalize().ok()
}

/// Git checks nothing out, so that no filter runs and every file is byte for byte the user's.
pub fn create(repository: &Path, top: &Path) -> io::Result<()> {
    // `--force` takes over the name of a worktree whose directory was deleted by hand.
    output(git(repository).args(["worktree", "add", "--force", "--detach", "--no-checkout"]).arg(top))?;
    output(git(top).args(["read-tree", "HEAD"]))?;
    copy_files(repository, top)
}

/// Also works on what a crash left, and after the repository is gone.
pub fn remove(origin: &Path, top: &Path) -> io::Result<()> {
    if top.exists() {
        fs::remove_dir_all(top)?;
    }
    let _ = output(git(origin).args(["worktree", "remove", "--force"]).arg(top));
    Ok(())
}

fn copy_files(from: &Path, to: &Path) -> io::Result<()> {
    let listed = output(git(from).args(["ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard"]))?;
    let mut entries: Vec<&[u8]> = listed.split(|&byte| byte == 0).collect();
    // A file with a merge conflict is listed once for each side.
    entries.dedup();
    entries.into_par_iter().try_for_each(|entry| {
        let [tag, b' ', path @ ..] = entry else { return Ok(()) };
        let path = Path::new(OsStr::from_bytes(path));
        if *tag == b'?' && is_secret_file(path) {
            return Ok(());
        }
        copy(&from.join(path), &to.join(path))
            .map_err(|error| io::Error::new(error.kind(), format!("cannot copy {}: {error}", path.display())))
    })
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    // Git still lists a file that was deleted, or whose directory gave way to a link.
    let is_direct = from.parent().is_some_and(|parent| parent.canonicalize().is_ok_and(|real| real == parent));
    let Some(found) = from.symlink_metadata().ok().filter(|_| is_direct) else { return Ok(()) };
    fs::create_dir_all(to.parent().unwrap_or(to))?;
    if found.is_symlink() {
        symlink(fs::read_link(from)?, to)
    } else if found.is_file() {
        fs::copy(from, to).map(drop)
    } else if from.join(".git").exists() {
        copy_files(from, to)
    } else {
        Ok(())
    }
}
