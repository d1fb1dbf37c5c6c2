//! What differs between two looks.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::ignored::Zone;
use super::tree::{Dir, Kind, Leaf, Node, Tree, Version};

/// One path, before and after. `None` is no path at all.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// Relative to the workspace. As an `OsString` it can be stored even if it is not UTF-8.
    name: OsString,
    pub before: Option<Version>,
    pub after: Option<Version>,
}

impl Change {
    pub fn new(path: PathBuf, before: Option<Version>, after: Option<Version>) -> Self {
        Self { name: path.into(), before, after }
    }

    pub fn path(&self) -> &Path {
        self.name.as_ref()
    }

    pub fn reversed(&self) -> Self {
        Self { name: self.name.clone(), before: self.after, after: self.before }
    }

    /// Whether what was there must go, rather than be written over.
    pub(super) fn clears_the_way(&self) -> bool {
        let is_dir = |version: Option<Version>| version.map(|version| version.kind == Kind::Directory);
        self.before.is_some() && is_dir(self.before) != is_dir(self.after)
    }

    /// The change as a user counts it. Directories are recorded only so that an undo can remove or restore them.
    pub fn of_files(&self) -> Option<Self> {
        let [before, after] =
            [self.before, self.after].map(|side| side.filter(|version| version.kind != Kind::Directory));
        (before != after).then(|| Self { name: self.name.clone(), before, after })
    }
}

#[derive(Debug, Default)]
pub struct Difference {
    /// Parents come before their children.
    pub changes: Vec<Change>,
    /// Ignored paths that came, went or were written, and whether each was there before.
    pub ignored: Vec<(PathBuf, bool)>,
    /// Each `.git` that came or went.
    pub repositories: Vec<PathBuf>,
}

/// What a look could not, or did not, see.
#[derive(Debug, Default)]
pub struct Gaps {
    pub unwatched: Vec<PathBuf>,
    /// Each with its cause, and whether it was just so before the turn.
    pub unreadable: Vec<(PathBuf, String, bool)>,
    pub files: u64,
}

impl Tree {
    pub fn since(&self, earlier: &Self) -> Difference {
        let mut difference = Difference::default();
        compare(Path::new(""), Some(&earlier.root), Some(&self.root), &mut difference);
        difference
    }

    pub fn gaps(&self, baseline: &Self) -> Gaps {
        let mut gaps = Gaps::default();
        find_gaps(Path::new(""), &self.root, Some(&baseline.root), &mut gaps);
        gaps
    }
}

fn compare(path: &Path, old: Option<&Arc<Dir>>, new: Option<&Arc<Dir>>, difference: &mut Difference) {
    if old.map(Arc::as_ptr) == new.map(Arc::as_ptr) {
        return;
    }
    let names: BTreeSet<&OsStr> =
        old.into_iter().chain(new).flat_map(|dir| &dir.entries).map(|entry| &*entry.name).collect();
    for name in names {
        let sides = [old, new].map(|dir| dir?.get(name));
        let leaves = sides.map(|node| node?.leaf());
        // What could not be read is reported as a gap; to call it deleted would be wrong.
        if leaves.iter().any(|leaf| matches!(leaf, Some(Leaf::Unreadable(_) | Leaf::Exempt))) {
            continue;
        }
        let [before, after] = sides.map(|node| match node? {
            Node::Dir(dir) => Some(Version::empty(Kind::Directory, dir.mode)),
            Node::Leaf(Leaf::Watched(version, _)) => Some(*version),
            Node::Leaf(_) => None,
        });
        let dirs = sides.map(|node| node?.dir());
        if before != after && dirs.iter().any(Option::is_none) {
            difference.changes.push(Change::new(path.join(name), before, after));
        }
        if dirs.iter().any(Option::is_some) {
            compare(&path.join(name), dirs[0], dirs[1], difference);
        }
        match leaves {
            [Some(Leaf::Git), Some(Leaf::Git)] | [Some(Leaf::Unwatched), Some(Leaf::Unwatched)] => {}
            [Some(Leaf::Ignored { fingerprint: a, .. }), Some(Leaf::Ignored { fingerprint: b, .. })] if a == b => {}
            [Some(Leaf::Git), _] | [_, Some(Leaf::Git)] => difference.repositories.push(path.join(name)),
            [Some(Leaf::Ignored { .. } | Leaf::Unwatched), _] | [_, Some(Leaf::Ignored { .. } | Leaf::Unwatched)] => {
                difference.ignored.push((path.join(name), sides[0].is_some()));
            }
            _ => {}
        }
    }
}

fn find_gaps(path: &Path, dir: &Dir, baseline: Option<&Arc<Dir>>, gaps: &mut Gaps) {
    for entry in &dir.entries {
        let before = || baseline?.get(&entry.name);
        match &entry.node {
            Node::Leaf(Leaf::Watched(..)) => gaps.files += 1,
            Node::Dir(below) => {
                let path = path.join(&*entry.name);
                gaps.unwatched
                    .extend((below.zone == Zone::Surveyed && dir.zone != Zone::Surveyed).then(|| path.clone()));
                find_gaps(&path, below, before().and_then(Node::dir), gaps);
            }
            Node::Leaf(Leaf::Unwatched) => gaps.unwatched.push(path.join(&*entry.name)),
            Node::Leaf(leaf @ Leaf::Unreadable(fault)) => {
                gaps.unreadable.push((
                    path.join(&*entry.name),
                    fault.1.clone(),
                    before().and_then(Node::leaf) == Some(leaf),
                ));
            }
            Node::Leaf(_) => {}
        }
    }
    // What was unreadable before the turn has no old state to compare with, however it is now.
    for entry in
        baseline.into_iter().filter(|baseline| !std::ptr::eq(&***baseline, dir)).flat_map(|baseline| &baseline.entries)
    {
        if let Node::Leaf(Leaf::Unreadable(fault)) = &entry.node
            && !matches!(dir.get(&entry.name), Some(Node::Leaf(Leaf::Unreadable(_))))
        {
            gaps.unreadable.push((path.join(&*entry.name), format!("before the turn: {}", fault.1), false));
        }
    }
}
