//! One look at a workspace. Looks share every directory that did not change between them.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::Stat;
use serde::{Deserialize, Serialize};
use sha1::{Digest, Sha1};

use super::git::Repo;
use super::ignored::{RuleFile, Zone};

/// Names contents as git does, so that a clean file's id can come from git's index without being read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BlobId(pub [u8; 20]);

impl BlobId {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Self::hasher(bytes.len() as u64).chain_update(bytes).finalize().into())
    }

    /// `go_on` is asked between blocks, so that a huge file does not hold up a cancel.
    pub(super) fn of_stream(stream: impl Read, size: u64, go_on: impl Fn() -> bool) -> io::Result<Self> {
        let (mut hasher, mut stream, mut block) = (Self::hasher(size), stream.take(size), vec![0; 256 * 1024]);
        while go_on() {
            match stream.read(&mut block)? {
                0 => return Ok(Self(hasher.finalize().into())),
                read => hasher.update(&block[..read]),
            }
        }
        Err(io::ErrorKind::Interrupted.into())
    }

    fn hasher(size: u64) -> Sha1 {
        Sha1::new_with_prefix(format!("blob {size}\0"))
    }
}

/// All that is watched of one path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub kind: Kind,
    /// The permission bits.
    pub mode: u16,
    pub size: u64,
    /// Of a file's bytes, or of a link's target.
    pub id: BlobId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    File,
    Link,
    Directory,
    /// A FIFO, socket or device. It is never opened.
    Special,
}

impl Version {
    /// A file of which nothing is known but that it was there.
    pub fn unknown() -> Self {
        Self { size: u64::MAX, ..Self::empty(Kind::File, 0) }
    }

    pub(super) fn empty(kind: Kind, mode: u16) -> Self {
        Self { kind, mode, size: 0, id: BlobId::default() }
    }
}

/// A digest of a path's `stat`. It covers ctime, which no program can set back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Fingerprint(u64);

impl Fingerprint {
    /// Takes the fields at the width that git's index keeps them, so that the two can be compared.
    pub fn new(fields: [u32; 6]) -> Self {
        let mix = |state: u64, field: &u32| {
            let product = (state ^ u64::from(*field)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
            product ^ (product >> 29)
        };
        Self(fields.iter().fold(1, mix))
    }

    pub fn of(stat: &Stat) -> Self {
        let Stat { st_ctime, st_ctime_nsec, st_mtime, st_mtime_nsec, st_ino, st_size, .. } = *stat;
        Self::new([
            st_ctime as u32,
            st_ctime_nsec as u32,
            st_mtime as u32,
            st_mtime_nsec as u32,
            st_ino as u32,
            st_size as u32,
        ])
    }
}

#[derive(Debug, Clone)]
pub struct Tree {
    pub(super) root: Arc<Dir>,
    /// By the path of the topmost directory of each that lies in the workspace.
    pub(super) repos: BTreeMap<PathBuf, Arc<Repo>>,
}

#[derive(Debug)]
pub(super) struct Dir {
    /// While the directory has this fingerprint, it has the same names.
    pub listing: Option<Fingerprint>,
    pub mode: u16,
    pub zone: Zone,
    /// Its `.gitignore`, as it stood before the turn.
    pub rules: Option<Arc<RuleFile>>,
    /// Sorted by name.
    pub entries: Vec<Entry>,
}

#[derive(Debug, Clone)]
pub(super) struct Entry {
    pub name: Box<OsStr>,
    pub node: Node,
}

#[derive(Debug, Clone)]
pub(super) enum Node {
    Dir(Arc<Dir>),
    Leaf(Leaf),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Leaf {
    /// Without a fingerprint, it was changed so lately that the next look must read it again.
    Watched(Version, Option<Fingerprint>),
    /// An ignored file, of which only the fingerprint is kept.
    /// One that a turn made is `examined` by the next baseline, which may decide to watch it.
    Ignored {
        fingerprint: Fingerprint,
        examined: bool,
    },
    /// An ignored directory, which is not entered.
    Unwatched,
    /// `.git`, which [`super::GitState`] watches.
    Git,
    Exempt,
    Unreadable(Box<(Option<Fingerprint>, String)>),
    /// Listed, but not yet looked at.
    Unseen,
}

impl Dir {
    pub fn get(&self, name: &OsStr) -> Option<&Node> {
        let at = self.entries.binary_search_by(|entry| (*entry.name).cmp(name)).ok()?;
        Some(&self.entries[at].node)
    }
}

impl Node {
    pub fn dir(&self) -> Option<&Arc<Dir>> {
        if let Self::Dir(dir) = self { Some(dir) } else { None }
    }

    pub fn leaf(&self) -> Option<&Leaf> {
        if let Self::Leaf(leaf) = self { Some(leaf) } else { None }
    }
}

impl Tree {
    /// Where git keeps the old contents of this tree's clean files.
    pub fn git_dirs(&self) -> Vec<PathBuf> {
        self.repos.values().map(|repo| repo.git_dir.clone()).collect()
    }

    /// Whether `path` is an ignored directory of which only fingerprints were taken.
    pub fn is_surveyed(&self, path: &Path) -> bool {
        let dir = path.iter().try_fold(&self.root, |dir, name| dir.get(name)?.dir());
        dir.is_some_and(|dir| matches!(dir.zone, Zone::Surveyed | Zone::Passage))
    }

    /// Whether `path` is an ignored file, or lies in a directory that was not entered.
    pub fn passes_over(&self, path: &Path) -> bool {
        let walked = path
            .iter()
            .try_fold(&self.root, |dir, name| dir.get(name).map_or(Err(None), |node| node.dir().ok_or(node.leaf())));
        matches!(walked, Err(Some(Leaf::Unwatched | Leaf::Ignored { .. })))
    }

    /// Why git could not be asked about a repository. Its ignore rules are then not applied.
    pub fn git_faults(&self) -> impl Iterator<Item = &str> {
        self.repos.values().filter_map(|repo| repo.fault.as_deref())
    }
}
