//! Random trees and edits, checked against a naive read of every file.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use zcode_bridge::supervisor::{Direction, Options, Rules};
use zcode_bridge::workflows::history::History;

use super::{COMMIT, Site};

#[derive(Debug, Clone)]
enum Edit {
    Write(&'static str),
    Link(&'static str),
    Chmod(u32),
    Directory,
    Remove,
}

type Picture = BTreeMap<String, (u32, Vec<u8>)>;

fn edits() -> impl Strategy<Value = Vec<(String, Edit)>> {
    let edit = prop_oneof![
        4 => prop::sample::select(&["", "one\n", "two\n", "one\r\n", "a\0b"][..]).prop_map(Edit::Write),
        1 => prop::sample::select(&["a", "..", "missing"][..]).prop_map(Edit::Link),
        1 => prop::sample::select(&[0o600, 0o644, 0o755][..]).prop_map(Edit::Chmod),
        1 => Just(Edit::Directory),
        2 => Just(Edit::Remove),
    ];
    prop::collection::vec(("(a|b|a b|a\\.c)(/(a|b|ø)){0,2}", edit), 0..14)
}

fn apply(root: &Path, edits: &[(String, Edit)]) {
    for (path, edit) in edits {
        let kind = |path: &Path| path.symlink_metadata().ok().map(|found| found.file_type());
        for parent in
            Path::new(path).ancestors().skip(1).collect::<Vec<_>>().into_iter().rev().map(|dir| root.join(dir))
        {
            if !kind(&parent).is_some_and(|kind| kind.is_dir()) {
                let _ = fs::remove_file(&parent);
                fs::create_dir(&parent).unwrap();
            }
        }
        let path = root.join(path);
        let is_file = kind(&path).is_some_and(|kind| kind.is_file());
        if !matches!((edit, is_file), (Edit::Write(_), true) | (Edit::Chmod(_), _)) {
            let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
        }
        match edit {
            Edit::Write(text) => fs::write(path, text).unwrap(),
            Edit::Link(target) => symlink(target, path).unwrap(),
            Edit::Chmod(mode) if is_file => fs::set_permissions(path, PermissionsExt::from_mode(*mode)).unwrap(),
            Edit::Directory => fs::create_dir(path).unwrap(),
            Edit::Chmod(_) | Edit::Remove => {}
        }
    }
}

fn picture(root: &Path) -> Picture {
    let (mut picture, mut pending) = (Picture::new(), vec![root.to_owned()]);
    while let Some(dir) = pending.pop() {
        for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).filter(|path| !path.ends_with(".git"))
        {
            let found = path.symlink_metadata().unwrap();
            let bytes = fs::read_link(&path).map(|to| to.into_os_string().into_vec()).or_else(|_| fs::read(&path));
            let name = path.strip_prefix(root).unwrap().to_str().unwrap().to_owned();
            picture.insert(name, (found.permissions().mode(), bytes.unwrap_or_default()));
            pending.extend(found.is_dir().then_some(path));
        }
    }
    picture
}

/// The added, modified and deleted files.
fn differences(old: &Picture, new: &Picture) -> [Vec<String>; 3] {
    let mut lists: [Vec<String>; 3] = Default::default();
    for path in old.keys().chain(new.keys()).map(Path::new).collect::<BTreeSet<_>>() {
        let path = &path.to_str().unwrap().to_owned();
        let judged = |side: &Picture| {
            side.get(path).filter(|(mode, _)| mode & 0o170_000 != 0o040_000).map(|(mode, bytes)| (*mode, bytes.clone()))
        };
        match (judged(old), judged(new)) {
            (old, new) if old == new => {}
            (None, _) => lists[0].push(path.clone()),
            (_, None) => lists[2].push(path.clone()),
            _ => lists[1].push(path.clone()),
        }
    }
    lists
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(3), failure_persistence: None, cases: 48, ..Config::default() })]

    #[test]
    fn the_change_set_is_exact_and_undo_restores_everything(
        git in 0..3_usize,
        committed in edits(),
        turns in prop::collection::vec((edits(), edits()), 1..4),
    ) {
        let site = Site::new("");
        apply(&site.root, &committed);
        // The pause lets the index vouch for the files.
        let converting = format!("git init -q; git config core.autocrlf true; sleep 0.03; {COMMIT}");
        site.sh(["", &format!("sleep 0.03; {COMMIT}"), &converting][git]);
        let index = fs::read(site.root.join(".git/index")).ok();
        let mut session = site.session("sess_1", Options::default());

        for (by_user, by_agent) in &turns {
            apply(&site.root, by_user);
            let before = picture(&site.root);
            let (turn, _) = session.begin(&Rules::default());
            apply(&site.root, by_agent);
            let (after, files) = (picture(&site.root), session.end().changed_files);
            prop_assert_eq!([files.added, files.modified, files.deleted], differences(&before, &after));

            // A turn that only made or removed empty directories changed no file, and has nothing to undo.
            if differences(&before, &after).iter().any(|files| !files.is_empty()) {
                let history = History::open(&session.store, session.key, Default::default()).unwrap();
                for (direction, expected) in [(Direction::Undo, before), (Direction::Redo, after)] {
                    let moved = history.undo(Some(turn.number), direction, false).unwrap();
                    prop_assert_eq!((picture(&site.root), moved.skipped), (expected, Vec::new()));
                }
            }
        }
        prop_assert_eq!(fs::read(site.root.join(".git/index")).ok(), index);
    }
}
