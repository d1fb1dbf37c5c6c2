//! Decides how closely each path is watched.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::Watch;
use crate::workspace::git::Repo;
use crate::workspace::ignored::{self, RuleFile, Zone};
use crate::workspace::index::Tracked;
use crate::workspace::tree::{Entry, Fingerprint, Leaf, Node};

pub(super) enum Care {
    Watch,
    /// An ignored file is watched if it is text and was there before the turn, like a local configuration.
    WatchIfText,
    /// Only its fingerprint is kept.
    Ignore,
    Enter(Zone),
    Skip(Leaf),
}

impl Care {
    /// What an earlier look decided for the same path, where that still holds.
    pub fn kept_from(earlier: &Node, is_dir: bool, fingerprint: Fingerprint, is_baseline: bool) -> Option<Self> {
        match (earlier, is_dir) {
            (Node::Dir(dir), true) => Some(Self::Enter(dir.zone)),
            (Node::Leaf(Leaf::Unwatched), true) => Some(Self::Skip(Leaf::Unwatched)),
            (Node::Leaf(Leaf::Watched(..)), false) => Some(Self::Watch),
            (Node::Leaf(same @ Leaf::Ignored { fingerprint: known, examined }), false)
                if *known == fingerprint && (*examined || !is_baseline) =>
            {
                Some(Self::Skip(same.clone()))
            }
            _ => None,
        }
    }
}

/// A directory, with all that bears on the paths in it.
pub(super) struct Scope<'a> {
    /// Relative to the workspace.
    pub path: PathBuf,
    pub depth: usize,
    pub zone: Zone,
    /// The rules have changed, so no earlier decision holds.
    pub resort: bool,
    parent: Option<&'a Scope<'a>>,
    /// Set where a repository's files begin.
    repo: Option<&'a Repo>,
    rules: Option<&'a RuleFile>,
    entries: &'a [Entry],
}

impl<'a> Scope<'a> {
    pub fn top(resort: bool) -> Self {
        Self {
            path: PathBuf::new(),
            depth: 0,
            zone: Zone::Normal,
            resort,
            parent: None,
            repo: None,
            rules: None,
            entries: &[],
        }
    }

    pub fn below(&'a self, path: PathBuf, zone: Zone) -> Self {
        Self { path, depth: self.depth + 1, zone, parent: Some(self), ..Self::top(self.resort) }
    }

    pub fn enter(self, repo: Option<&'a Repo>, rules: Option<&'a RuleFile>, entries: &'a [Entry]) -> Self {
        Self { repo, rules, entries, ..self }
    }

    fn upwards(&self) -> impl Iterator<Item = &Scope<'a>> {
        std::iter::successors(Some(self), |scope| scope.parent)
    }

    /// The innermost repository, and `path` as it knows it.
    fn repo<'p>(&self, path: &'p Path) -> Option<(&'a Repo, &'p Path)> {
        self.upwards().find_map(|scope| Some((scope.repo?, path.strip_prefix(&scope.path).ok()?)))
    }

    pub fn tracked(&self, path: &Path) -> Option<&'a Tracked> {
        self.repo(path).and_then(|(repo, path)| repo.index.get(path))
    }

    /// Without git's index we could not tell which ignored files are tracked, so then no rule applies.
    fn git_ignores(&self, path: &Path, is_dir: bool) -> bool {
        let Some((repo, in_repo)) = self.repo(path).filter(|(repo, _)| repo.fault.is_none()) else { return false };
        for scope in self.upwards() {
            if let Some(verdict) =
                scope.rules.and_then(|rules| rules.ignores(path.strip_prefix(&scope.path).ok()?, is_dir))
            {
                return verdict;
            } else if scope.repo.is_some() {
                break;
            }
        }
        repo.outer_rules.iter().rev().find_map(|outer| outer.file.ignores(&outer.way_down.join(in_repo), is_dir))
            == Some(true)
    }

    pub fn care_for(&self, path: &Path, name: &OsStr, is_dir: bool, is_tracked: bool, watch: &Watch) -> Care {
        let is_ignored = || match self.zone {
            Zone::Normal => self.git_ignores(path, is_dir),
            Zone::Named => false,
            Zone::Passage | Zone::Surveyed => true,
        };
        if name == ".git" {
            Care::Skip(Leaf::Git)
        } else if watch.exempt.contains(path) {
            Care::Skip(Leaf::Exempt)
        } else if is_dir {
            self.care_for_dir(path, name, is_ignored(), watch)
        } else if is_tracked || watch.named.contains(path) {
            Care::Watch
        } else if self.zone == Zone::Surveyed || ignored::is_cache_file(name) {
            Care::Ignore
        } else if !is_ignored() || ignored::is_secret_file(path) {
            Care::Watch
        } else if self.zone == Zone::Passage || path.extension().is_some_and(|ending| ending == "log") {
            // Its neighbours in an ignored directory are build output, and a running server writes its log at any time.
            Care::Ignore
        } else {
            Care::WatchIfText
        }
    }

    fn care_for_dir(&self, path: &Path, name: &OsStr, is_ignored: bool, watch: &Watch) -> Care {
        let siblings = self.entries.iter().map(|entry| &*entry.name);
        let is_listed = ignored::is_cache_dir(name) || ignored::is_output_dir(name, self.depth == 0, siblings);
        let holds_tracked = || self.repo(path).is_some_and(|(repo, path)| repo.index.leads_to_tracked(path));
        if !is_ignored && (!is_listed || holds_tracked()) {
            Care::Enter(self.zone)
        } else if watch.named.contains(path) {
            Care::Enter(Zone::Named)
        } else if holds_tracked() || watch.named.iter().any(|named| named.starts_with(path)) {
            Care::Enter(Zone::Passage)
        } else if watch.survey && !ignored::is_cache_dir(name) {
            Care::Enter(Zone::Surveyed)
        } else {
            Care::Skip(Leaf::Unwatched)
        }
    }
}
