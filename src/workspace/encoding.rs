//! A tree as bytes. Against a base, only the directories that differ from it are written.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::git::Repo;
use super::ignored::{RuleFile, Zone};
use super::tree::{Dir, Entry, Fingerprint, Leaf, Node, Tree};

/// Deeper than any scan goes, so that damaged bytes cannot exhaust the stack.
const MAX_DEPTH: usize = 200;

#[derive(Serialize, Deserialize)]
enum Item<'a> {
    Leaf(Leaf),
    /// The base's directory of the same path.
    AsInBase,
    /// Followed by that many names, each with an item.
    Dir {
        listing: Option<Fingerprint>,
        mode: u16,
        zone: Zone,
        rules: Option<&'a str>,
        entries: usize,
    },
}

impl Tree {
    pub fn encode(&self, base: Option<&Self>) -> postcard::Result<Vec<u8>> {
        let repos: Vec<(&OsStr, &Repo)> = self.repos.iter().map(|(place, repo)| (place.as_os_str(), &**repo)).collect();
        encode_dir(&self.root, base.map(|base| &base.root), postcard::to_stdvec(&repos)?)
    }

    pub fn decode(bytes: &[u8], base: Option<&Self>) -> Option<Self> {
        let (repos, mut rest): (Vec<(OsString, Repo)>, _) = postcard::take_from_bytes(bytes).ok()?;
        let root = decode_node(&mut rest, base.map(|base| &base.root), 0)?.dir()?.clone();
        Some(Self { root, repos: repos.into_iter().map(|(place, repo)| (place.into(), Arc::new(repo))).collect() })
    }
}

fn encode_dir(dir: &Arc<Dir>, base: Option<&Arc<Dir>>, bytes: Vec<u8>) -> postcard::Result<Vec<u8>> {
    if base.is_some_and(|base| Arc::ptr_eq(base, dir)) {
        return postcard::to_extend(&Item::AsInBase, bytes);
    }
    let Dir { listing, mode, zone, ref rules, ref entries } = **dir;
    let rules = rules.as_ref().map(|rules| rules.text.as_str());
    let mut bytes = postcard::to_extend(&Item::Dir { listing, mode, zone, rules, entries: entries.len() }, bytes)?;
    for Entry { name, node } in entries {
        bytes = postcard::to_extend(name.as_bytes(), bytes)?;
        bytes = match node {
            Node::Leaf(leaf) => postcard::to_extend(&Item::Leaf(leaf.clone()), bytes)?,
            Node::Dir(below) => encode_dir(below, base.and_then(|base| base.get(name)?.dir()), bytes)?,
        };
    }
    Ok(bytes)
}

fn decode_node(bytes: &mut &[u8], base: Option<&Arc<Dir>>, depth: usize) -> Option<Node> {
    match take(bytes)? {
        Item::Leaf(leaf) => Some(Node::Leaf(leaf)),
        Item::AsInBase => base.cloned().map(Node::Dir),
        Item::Dir { .. } if depth > MAX_DEPTH => None,
        Item::Dir { listing, mode, zone, rules, entries } => {
            let entry = |_| {
                let name = OsStr::from_bytes(take(bytes)?);
                let node = decode_node(bytes, base.and_then(|base| base.get(name)?.dir()), depth + 1)?;
                Some(Entry { name: name.into(), node })
            };
            let mut entries: Vec<Entry> = (0..entries).map(entry).collect::<Option<_>>()?;
            entries.shrink_to_fit();
            let rules = rules.map(|text| Arc::new(RuleFile::new(text.as_bytes())));
            Some(Node::Dir(Arc::new(Dir { listing, mode, zone, rules, entries })))
        }
    }
}

fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Option<T> {
    let (value, rest) = postcard::take_from_bytes(bytes).ok()?;
    *bytes = rest;
    Some(value)
}
