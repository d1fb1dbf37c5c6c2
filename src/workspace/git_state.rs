//! Git's own state, read from its files so that no process has to be started.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::git::{Repo, read_regular};
use super::{BlobId, Tree, display};

/// A digest of each part, by a name such as `HEAD` or `vendor/lib: hooks/pre-commit`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GitState(BTreeMap<String, BlobId>);

/// In a linked worktree, the part that any other worktree may change at any time.
const SHARED: &str = "stashes, branches or remotes (shared with other worktrees)";

/// There, a new stash may be anyone's. One that is gone may be the user's lost work, and is named by its commit.
const STASH_ENTRY: &str = "dropped stash ";

impl GitState {
    /// Whether a part that [`GitState::changes_since`] names may have been changed from another worktree.
    pub fn is_shared(part: &str) -> bool {
        part.ends_with(SHARED)
    }

    /// The state, now, of the repositories that `tree` knows.
    pub fn read(root: &Path, tree: &Tree) -> Self {
        let mut state = Self::default();
        for (place, repo) in &tree.repos {
            let prefix = if place.as_os_str().is_empty() { String::new() } else { format!("{}: ", display(place)) };
            let pointer = read_regular(&root.join(place).join(".git")).map(|bytes| (".git".to_owned(), bytes));
            for (name, bytes) in parts(repo).into_iter().chain(pointer) {
                state.0.insert(format!("{prefix}{name}"), BlobId::of(&bytes));
            }
        }
        state
    }

    /// The names of the parts that differ.
    pub fn changes_since(&self, earlier: &Self) -> Vec<String> {
        let mut names: Vec<&String> =
            self.0.keys().chain(earlier.0.keys()).filter(|name| self.0.get(*name) != earlier.0.get(*name)).collect();
        names.retain(|name| !name.contains(STASH_ENTRY) || earlier.0.contains_key(*name));
        names.sort();
        names.dedup();
        names.into_iter().cloned().collect()
    }
}

fn parts(Repo { git_dir, common_dir, .. }: &Repo) -> Vec<(String, Vec<u8>)> {
    let head = read_regular(&git_dir.join("HEAD"));
    let branch = head.as_ref().and_then(|head| str::from_utf8(head).ok()?.trim().strip_prefix("ref: "));
    // Its log is the list of stashes.
    let [mut stash, mut config] = ["logs/refs/stash", "config"].map(|name| read_regular(&common_dir.join(name)));
    let (mut shared, mut entries) = (None, Vec::new());
    if git_dir != common_dir {
        shared = Some([&stash, &config].into_iter().flatten().flatten().copied().collect());
        let log = String::from_utf8_lossy(stash.as_deref().unwrap_or_default()).into_owned();
        entries.extend(
            log.lines()
                .filter_map(|line| Some((format!("{STASH_ENTRY}{:.12}", line.split(' ').nth(1)?), Some(Vec::new())))),
        );
        stash = stash.and_then(|log| stashes_on(branch, &log));
        config = config.map(|config| without_branches_and_remotes(&config));
    }
    let mut parts = vec![
        ("branch".to_owned(), branch.and_then(|branch| reference(common_dir, branch))),
        ("stash".to_owned(), stash),
        ("config".to_owned(), config),
        (SHARED.to_owned(), shared),
        ("HEAD".to_owned(), head.clone()),
    ];
    parts.append(&mut entries);
    for (dir, name) in [
        (git_dir, "reftable/tables.list"),
        (git_dir, "config.worktree"),
        (common_dir, "info/exclude"),
        (common_dir, "info/attributes"),
    ] {
        parts.push((name.to_owned(), read_regular(&dir.join(name))));
    }
    for hook in fs::read_dir(common_dir.join("hooks")).into_iter().flatten().flatten() {
        let (name, path) = (hook.file_name().to_string_lossy().into_owned(), hook.path());
        if !name.ends_with(".sample") {
            let mode = hook.metadata().map_or(0, |hook| hook.mode()).to_le_bytes();
            let target = fs::read_link(&path).unwrap_or_default();
            let bytes =
                [&mode, target.as_os_str().as_encoded_bytes(), &read_regular(&path).unwrap_or_default()].concat();
            parts.push((format!("hooks/{name}"), Some(bytes)));
        }
    }
    parts.into_iter().filter_map(|(name, bytes)| Some((name, bytes?))).collect()
}

/// The messages of the stashes that were made on `branch`, or with none checked out.
fn stashes_on(branch: Option<&str>, log: &[u8]) -> Option<Vec<u8>> {
    let made_here = format!("n {}:", branch.map_or("(no branch)", |branch| branch.trim_start_matches("refs/heads/")));
    let log = String::from_utf8_lossy(log);
    let messages = log.lines().filter_map(|line| Some(line.split_once('\t')?.1));
    let own: String = messages.filter(|message| message.contains(&made_here)).collect();
    (!own.is_empty()).then(|| own.into_bytes())
}

/// `git push -u`, `git switch` and `git remote add` write these in the course of ordinary work.
fn without_branches_and_remotes(config: &[u8]) -> Vec<u8> {
    let mut is_skipping = false;
    let is_kept = |line: &&[u8]| {
        if line.contains(&b'[') {
            is_skipping = (line.starts_with(b"[branch \"") || line.starts_with(b"[remote \""))
                && memchr::memchr_iter(b'[', line).count() == 1;
        }
        !is_skipping
    };
    config.split_inclusive(|&byte| byte == b'\n').filter(is_kept).flatten().copied().collect()
}

/// The commit that a branch is at. It is the same whether or not git has packed the reference.
fn reference(common_dir: &Path, name: &str) -> Option<Vec<u8>> {
    read_regular(&common_dir.join(name)).map(|loose| loose.trim_ascii().to_vec()).or_else(|| {
        let (packed, ending) = (read_regular(&common_dir.join("packed-refs"))?, format!(" {name}"));
        packed.split(|&byte| byte == b'\n').find_map(|line| Some(line.strip_suffix(ending.as_bytes())?.to_vec()))
    })
}
