//! Looks at a workspace, reading only what `stat` says may have changed.
//!
//! A *baseline* look, before a turn, takes up the ignore rules and git's index
//! as they are. A look *within* a turn keeps to the baseline's, so that nothing
//! the agent does to them can hide a change. Links are never followed.

mod read;
mod scope;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use rayon::prelude::*;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use tokio_util::sync::CancellationToken;

pub use read::current_version;
use scope::{Care, Scope};

use super::Saver;
use super::git::{Repo, read_regular};
use super::ignored::RuleFile;
use super::tree::{Dir, Entry, Fingerprint, Leaf, Node, Tree};

const MAX_FILES: u64 = 2_000_000;
const MAX_BYTES_READ: u64 = 64 << 30;
const MAX_DEPTH: usize = 100;
/// Timestamps come from a clock that ticks every few milliseconds, or on some file systems every second or two.
const FINE_TICK: Duration = Duration::from_millis(20);
const COARSE_TICK: Duration = Duration::from_secs(2);

/// What a turn watches beyond the usual, and what it leaves out. Paths are relative to the workspace.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Watch {
    /// Watched even if ignored.
    pub named: BTreeSet<PathBuf>,
    pub exempt: BTreeSet<PathBuf>,
    /// Used in place of these `.gitignore` files, whose present contents were rejected.
    pub accepted_rules: BTreeMap<PathBuf, Vec<u8>>,
    /// Take the fingerprints of ignored build output too, for a packet that is not known yet.
    pub survey: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum ScanError {
    #[error("it is too large to scan (a home directory, or more than {MAX_FILES} files or {} GiB)", MAX_BYTES_READ >> 30)]
    TooLarge,
    #[error("the look at the files was cancelled")]
    Cancelled,
    #[error("it cannot be read: {0}")]
    Unreadable(#[from] io::Error),
}

/// One look, ready to be taken.
pub struct Look<'a> {
    pub root: &'a Path,
    pub watch: &'a Watch,
    /// Gets the bytes of each file that is read, unless git has them.
    pub saver: &'a Saver,
    pub cancel: &'a CancellationToken,
}

struct Scan<'a> {
    look: &'a Look<'a>,
    started: Duration,
    is_baseline: bool,
    /// For a baseline, those of the last look; within a turn, the baseline's.
    known_repos: &'a BTreeMap<PathBuf, Arc<Repo>>,
    repos: Mutex<BTreeMap<PathBuf, Arc<Repo>>>,
    files: AtomicU64,
    bytes_read: AtomicU64,
}

/// The same directory in earlier looks.
#[derive(Clone, Copy, Default)]
struct Earlier<'a> {
    /// Spares us reading what has not changed.
    last: Option<&'a Arc<Dir>>,
    /// Within a turn, decides what is watched.
    baseline: Option<&'a Arc<Dir>>,
}

enum Update {
    Same,
    Vanished,
    Now(Node),
}

impl Look<'_> {
    /// With `rules_changed`, the [`Watch`] may differ from the one that `last` was taken with.
    pub fn baseline(&self, last: Option<&Tree>, rules_changed: bool) -> Result<Tree, ScanError> {
        if self.root.parent().is_none()
            || std::env::home_dir().and_then(|home| home.canonicalize().ok()).as_deref() == Some(self.root)
        {
            return Err(ScanError::TooLarge);
        }
        let earlier = Earlier { last: last.map(|last| &last.root), baseline: None };
        self.take(earlier, last.map_or(&BTreeMap::new(), |last| &last.repos), rules_changed)
    }

    pub fn within_turn(&self, baseline: &Tree, last: &Tree) -> Result<Tree, ScanError> {
        let tree =
            self.take(Earlier { last: Some(&last.root), baseline: Some(&baseline.root) }, &baseline.repos, false)?;
        Ok(Tree { repos: baseline.repos.clone(), ..tree })
    }

    fn take(
        &self,
        earlier: Earlier<'_>,
        known_repos: &BTreeMap<PathBuf, Arc<Repo>>,
        resort: bool,
    ) -> Result<Tree, ScanError> {
        let started = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let (repos, files, bytes_read) = Default::default();
        let scan = Scan {
            look: self,
            started,
            is_baseline: earlier.baseline.is_none(),
            known_repos,
            repos,
            files,
            bytes_read,
        };
        let stat = rustix::fs::lstat(self.root).map_err(io::Error::from)?;
        let root = scan.dir(rustix::fs::CWD, self.root.as_os_str(), &stat, Scope::top(resort), earlier);
        scan.check_limits()?;
        Ok(Tree { root: root?, repos: scan.repos.into_inner().unwrap_or_else(PoisonError::into_inner) })
    }
}

impl Scan<'_> {
    fn check_limits(&self) -> Result<(), ScanError> {
        if self.look.cancel.is_cancelled() {
            return Err(ScanError::Cancelled);
        }
        let is_too_large =
            self.files.load(Ordering::Relaxed) > MAX_FILES || self.bytes_read.load(Ordering::Relaxed) > MAX_BYTES_READ;
        if is_too_large { Err(ScanError::TooLarge) } else { Ok(()) }
    }

    /// A fingerprint that later looks may trust. Two writes in one tick of the
    /// clock leave equal timestamps, so there is none for a path that changed just now.
    fn settled(&self, stat: &Stat) -> Option<Fingerprint> {
        let changed = Duration::new(u64::try_from(stat.st_ctime).unwrap_or(0), stat.st_ctime_nsec as u32);
        let tick = if stat.st_ctime_nsec == 0 { COARSE_TICK } else { FINE_TICK };
        (changed.saturating_add(tick) < self.started).then(|| Fingerprint::of(stat))
    }

    fn dir(
        &self,
        parent: BorrowedFd<'_>,
        name: &OsStr,
        stat: &Stat,
        mut scope: Scope<'_>,
        earlier: Earlier<'_>,
    ) -> io::Result<Arc<Dir>> {
        if scope.depth > MAX_DEPTH {
            return Err(io::Error::other(format!("it lies more than {MAX_DEPTH} directories deep")));
        }
        self.check_limits().map_err(io::Error::other)?;
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let handle = rustix::fs::openat(parent, name, flags, Mode::empty())?;
        let entries = match earlier.last {
            Some(last) if last.listing == Some(Fingerprint::of(stat)) => Cow::Borrowed(&last.entries[..]),
            last => Cow::Owned(list(handle.as_fd(), last)?),
        };
        self.files.fetch_add(entries.len() as u64, Ordering::Relaxed);

        let has = |name: &str| entries.binary_search_by(|entry| (*entry.name).cmp(name.as_ref())).is_ok();
        let repo = self.repo_at(&mut scope, has(".git"), earlier.last.is_none());
        let rules = self.rules_at(&mut scope, has(".gitignore"), earlier);
        scope.resort |= earlier.last.is_some_and(|last| last.zone != scope.zone);
        let scope = scope.enter(repo.as_deref(), rules.as_deref(), &entries);

        let updates: Vec<(usize, Update)> = (entries.par_iter().enumerate())
            .map(|(at, entry)| (at, self.entry(handle.as_fd(), entry, &scope, earlier.baseline)))
            .filter(|(_, update)| !matches!(update, Update::Same))
            .collect();
        let zone = scope.zone;
        if let (Some(last), Cow::Borrowed(_), true) = (earlier.last, &entries, updates.is_empty())
            && last.zone == zone
            && last.rules.as_ref().map(Arc::as_ptr) == rules.as_ref().map(Arc::as_ptr)
        {
            return Ok(last.clone());
        }
        let mut entries = entries.into_owned();
        for (at, update) in updates {
            entries[at].node = if let Update::Now(node) = update { node } else { Node::Leaf(Leaf::Unseen) };
        }
        entries.retain(|entry| entry.node.leaf() != Some(&Leaf::Unseen));
        entries.shrink_to_fit();
        Ok(Arc::new(Dir { listing: self.settled(stat), mode: read::permissions(stat), zone, rules, entries }))
    }

    /// The repository whose files begin in this directory.
    fn repo_at(&self, scope: &mut Scope<'_>, has_dot_git: bool, is_first_look: bool) -> Option<Arc<Repo>> {
        let known = self.known_repos.get(&scope.path);
        if !self.is_baseline {
            return known.cloned();
        }
        let find =
            || Repo::find(&self.look.root.join(&scope.path), scope.depth == 0, known.map(Arc::as_ref), is_first_look);
        let repo = (has_dot_git || scope.depth == 0).then(find).flatten().map(Arc::new);
        scope.resort |= match (&repo, known) {
            (Some(repo), Some(known)) => !repo.sorts_like(known),
            (repo, known) => repo.is_some() != known.is_some(),
        };
        if let Some(repo) = &repo {
            self.repos.lock().unwrap_or_else(PoisonError::into_inner).insert(scope.path.clone(), repo.clone());
        }
        repo
    }

    fn rules_at(&self, scope: &mut Scope<'_>, has_file: bool, earlier: Earlier<'_>) -> Option<Arc<RuleFile>> {
        if !self.is_baseline {
            return earlier.baseline?.rules.clone();
        }
        let last = earlier.last.and_then(|last| last.rules.as_ref());
        let read = |path: PathBuf| {
            self.look.watch.accepted_rules.get(&path).cloned().or_else(|| read_regular(&self.look.root.join(path)))
        };
        let bytes = has_file.then(|| read(scope.path.join(".gitignore"))).flatten();
        let rules = bytes.map(|bytes| RuleFile::new(&bytes));
        if rules.as_ref().map(|rules| &rules.text) == last.map(|last| &last.text) {
            return last.cloned();
        }
        scope.resort = true;
        rules.map(Arc::new)
    }

    fn entry(&self, dir: BorrowedFd<'_>, entry: &Entry, scope: &Scope<'_>, baseline: Option<&Arc<Dir>>) -> Update {
        let Entry { name, node: last } = entry;
        let stat = match rustix::fs::statat(dir, &**name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(stat) => stat,
            Err(Errno::NOENT) => return Update::Vanished,
            Err(error) => return changed(last, unreadable(None, &error.into())),
        };
        let (fingerprint, is_dir) = (Fingerprint::of(&stat), FileType::from_raw_mode(stat.st_mode).is_dir());
        // This is the whole cost of a file that has not changed.
        let is_unchanged = matches!(last, Node::Leaf(Leaf::Watched(_, Some(known))) if *known == fingerprint);
        if is_unchanged && !scope.resort {
            return Update::Same;
        }

        let (path, before_turn) = (scope.path.join(&**name), baseline.and_then(|baseline| baseline.get(name)));
        let is_named = || self.look.watch.named.range(path.clone()..).next().is_some_and(|at| at.starts_with(&path));
        let is_passed_over = |node: &Node| matches!(node, Node::Leaf(Leaf::Unwatched | Leaf::Ignored { .. }));
        let precedent = before_turn.or(Some(last)).filter(|node| !(scope.resort || is_passed_over(node) && is_named()));
        let care = precedent.and_then(|node| Care::kept_from(node, is_dir, fingerprint, self.is_baseline));
        let tracked = scope.tracked(&path);
        let seen = match care.unwrap_or_else(|| scope.care_for(&path, name, is_dir, tracked.is_some(), self.look.watch))
        {
            Care::Skip(leaf) => Ok(Node::Leaf(leaf)),
            Care::Enter(zone) => {
                let earlier = Earlier { last: last.dir(), baseline: before_turn.and_then(Node::dir) };
                self.dir(dir, name, &stat, scope.below(path, zone), earlier).map(Node::Dir)
            }
            Care::Watch | Care::WatchIfText if is_unchanged => return Update::Same,
            Care::WatchIfText if self.is_baseline && read::is_text(dir, name, &stat) => {
                self.watched(dir, name, &stat, tracked)
            }
            Care::Watch => self.watched(dir, name, &stat, tracked),
            Care::WatchIfText | Care::Ignore => {
                Ok(Node::Leaf(Leaf::Ignored { fingerprint, examined: self.is_baseline }))
            }
        };
        match seen {
            Ok(node) => changed(last, node),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Update::Vanished,
            Err(error) => changed(last, unreadable(Some(fingerprint), &error)),
        }
    }
}

fn changed(last: &Node, now: Node) -> Update {
    match (last, &now) {
        (Node::Dir(last), Node::Dir(now)) if Arc::ptr_eq(last, now) => Update::Same,
        (Node::Leaf(last), Node::Leaf(now)) if last == now => Update::Same,
        _ => Update::Now(now),
    }
}

fn unreadable(fingerprint: Option<Fingerprint>, error: &io::Error) -> Node {
    Node::Leaf(Leaf::Unreadable(Box::new((fingerprint, error.to_string()))))
}

/// The directory's names, each with what the last look found there.
fn list(dir: BorrowedFd<'_>, last: Option<&Arc<Dir>>) -> io::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for listed in rustix::fs::Dir::read_from(dir)? {
        let listed = listed?;
        let name = OsStr::from_bytes(listed.file_name().to_bytes());
        if name != "." && name != ".." {
            let node = last.and_then(|last| last.get(name)).cloned().unwrap_or(Node::Leaf(Leaf::Unseen));
            entries.push(Entry { name: name.into(), node });
        }
    }
    entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    Ok(entries)
}
