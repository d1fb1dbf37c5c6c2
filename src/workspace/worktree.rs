//! Makes and removes git worktrees that start from a user's files as they are on disk.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use rayon::prelude::*;

use super::git::{git, git_dir_of, output};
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
    fill(repository, top, &Places { repository, top })
}

/// Also works on what a crash left, and after the repository is gone.
pub fn remove(origin: &Path, top: &Path) -> io::Result<()> {
    if top.exists() {
        // Some tools leave directories that may not be written to.
        let unlock = || Command::new("chmod").args(["-R", "u+rwX"]).arg(top).output();
        fs::remove_dir_all(top).or_else(|_| unlock().and_then(|_| fs::remove_dir_all(top)))?;
    }
    let _ = output(git(origin).args(["worktree", "remove", "--force"]).arg(top));
    Ok(())
}

/// The files that git tracks or would offer to, and the nested repositories.
pub fn visible_files(top: &Path) -> io::Result<Vec<PathBuf>> {
    let listed = output(git(top).args(["ls-files", "-z", "--cached", "--others", "--exclude-standard"]))?;
    Ok(listed
        .split(|&byte| byte == 0)
        .filter(|path| !path.is_empty())
        .map(|path| OsStr::from_bytes(path).into())
        .collect())
}

struct Places<'a> {
    repository: &'a Path,
    top: &'a Path,
}

/// Gives an empty checkout the index and the files of another, so that the same paths count as tracked.
fn fill(from: &Path, to: &Path, places: &Places<'_>) -> io::Result<()> {
    let (Some(theirs), Some(ours)) = (git_dir_of(from), git_dir_of(to)) else { return Ok(()) };
    for name in fs::read_dir(&theirs)?.flatten().map(|entry| entry.file_name()) {
        if name == "index" || name.as_bytes().starts_with(b"sharedindex.") {
            fs::copy(theirs.join(&name), ours.join(&name))?;
        }
    }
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
        copy(&from.join(path), &to.join(path), places)
            .map_err(|error| io::Error::new(error.kind(), format!("cannot copy {}: {error}", path.display())))
    })
}

fn copy(from: &Path, to: &Path, places: &Places<'_>) -> io::Result<()> {
    // Git still lists a file that was deleted, or whose directory gave way to a link.
    let is_direct = from.parent().is_some_and(|parent| parent.canonicalize().is_ok_and(|real| real == parent));
    let Some(found) = from.symlink_metadata().ok().filter(|_| is_direct) else { return Ok(()) };
    fs::create_dir_all(to.parent().unwrap_or(to))?;
    if found.is_symlink() {
        // An absolute link would lead the agent back into the user's own files.
        let target = fs::read_link(from)?;
        let real = super::resolve(places.repository, &target).ok().flatten().filter(|_| target.is_absolute());
        symlink(real.map_or(target, |inside| places.top.join(inside)), to)
    } else if found.is_file() {
        fs::copy(from, to).map(drop)
    } else if git_dir_of(from).is_some() {
        // Unlike a worktree, a clone that borrows its objects leaves no trace in the nested repository.
        let mut clone = git(from);
        output(
            clone.env("GIT_ALLOW_PROTOCOL", "file").args(["clone", "-q", "--shared", "--no-checkout", "."]).arg(to),
        )?;
        fill(from, to, places)
    } else if found.is_dir() {
        fs::create_dir_all(to)
    } else {
        Ok(())
    }
}
