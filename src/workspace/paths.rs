//! Paths in a workspace: resolving them, matching them, and showing them.

use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use globset::{GlobBuilder, GlobMatcher};

/// macOS ignores letter case by default, so there `Test/` and `test/` are one directory.
pub(super) const IGNORES_CASE: bool = cfg!(target_os = "macos");
const MOST_LINKS: u32 = 40;

/// Where `path` really leads, relative to `root`, or `None` if that is outside. It need not exist.
pub fn resolve(root: &Path, path: &Path) -> io::Result<Option<PathBuf>> {
    let (mut real, mut rest, mut links) = (PathBuf::new(), root.join(path), 0);
    'restart: loop {
        let mut parts = rest.components();
        while let Some(part) = parts.next() {
            match part {
                Component::ParentDir => drop(real.pop()),
                Component::CurDir => {}
                _ => real.push(part),
            }
            if let Ok(target) = fs::read_link(&real) {
                links += 1;
                if links > MOST_LINKS {
                    return Err(rustix::io::Errno::LOOP.into());
                }
                real.pop();
                rest = target.join(parts.as_path());
                continue 'restart;
            }
        }
        return Ok(real.strip_prefix(root).ok().map(Path::to_owned));
    }
}

/// A path as text. Bytes that are not UTF-8 become `\xNN`, so that two names never look alike.
pub fn display(path: &Path) -> String {
    let mut text = String::new();
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    text
}

/// A packet's entries. Each matches as a literal path, as a directory, or else as a glob.
#[derive(Debug, Clone, Default)]
pub struct PathSet {
    entries: Vec<String>,
    /// The entries, and where their links lead.
    literals: Vec<PathBuf>,
    globs: Vec<GlobMatcher>,
    /// The entries that a link takes out of the workspace.
    pub escaping: Vec<String>,
}

impl PartialEq for PathSet {
    fn eq(&self, other: &Self) -> bool {
        self.literals == other.literals
    }
}

#[derive(Debug, thiserror::Error)]
#[error("`{entry}` {fault}")]
pub struct EntryError {
    entry: String,
    fault: String,
}

impl PathSet {
    /// The files that may be changed.
    pub fn allowing(entries: &[String], root: &Path) -> Result<Self, EntryError> {
        Self::new(entries, root, false)
    }

    /// The files that may not. A glob without a slash matches at any depth, as its writer will expect.
    pub fn forbidding(entries: &[String], root: &Path) -> Result<Self, EntryError> {
        Self::new(entries, root, true)
    }

    fn new(entries: &[String], root: &Path, forbids: bool) -> Result<Self, EntryError> {
        let mut set = Self::default();
        for entry in entries {
            set.add(entry, root, forbids).map_err(|fault| EntryError { entry: entry.clone(), fault })?;
        }
        set.entries.sort();
        set.entries.dedup();
        Ok(set)
    }

    fn add(&mut self, entry: &str, root: &Path, forbids: bool) -> Result<(), String> {
        let exists = |path: &Path| root.join(path).symlink_metadata().is_ok();
        let entry = if exists(entry.as_ref()) { entry } else { entry.trim() };
        // Making a directory named `t*` must not disarm that forbidden pattern.
        let is_glob =
            entry.contains(['*', '?', '[', '{']) && (!exists(entry.as_ref()) || forbids && entry.contains('*'));
        if entry.is_empty() || entry.contains('\0') {
            return Err("is no path. Write `.` for the whole workspace".to_owned());
        } else if !exists(entry.as_ref()) && (entry.contains('\\') || entry.starts_with(['!', '~'])) {
            return Err("would match nothing. Write a path from the workspace, with `/` and no `!` or `~`".to_owned());
        }
        let resolved = resolve(root, entry.as_ref()).map_err(|error| format!("cannot be resolved: {error}"))?;
        // A link is a file too, so an entry counts both as it is written and where it leads.
        let written = Path::new(entry).strip_prefix(root).unwrap_or(entry.as_ref());
        let is_plain = written.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        let written =
            is_plain.then(|| written.components().filter(|part| *part != Component::CurDir).collect::<PathBuf>());
        let first = written.clone().or(resolved.clone());
        let first =
            first.ok_or_else(|| format!("leads out of the workspace {}. Write a path inside it", root.display()))?;
        self.escaping.extend(resolved.is_none().then(|| display(&first)));
        self.entries.push(if first.as_os_str().is_empty() { ".".to_owned() } else { display(&first) });

        for path in [first].into_iter().chain(resolved.filter(|resolved| Some(resolved) != written.as_ref())) {
            let text = path.to_string_lossy();
            if is_glob {
                let pattern = if forbids && !entry.contains('/') { format!("**/{text}") } else { text.into_owned() };
                let glob = GlobBuilder::new(&pattern).literal_separator(true).case_insensitive(IGNORES_CASE).build();
                self.globs.push(glob.map_err(|error| format!("is no valid glob: {}", error.kind()))?.compile_matcher());
            }
            self.literals.push(path);
        }
        Ok(())
    }

    /// Relative, sorted and unique.
    pub fn entries(&self) -> &[String] {
        &self.entries
    }

    pub fn covers(&self, path: &Path) -> bool {
        let is_globbed =
            |path: &Path| !path.as_os_str().is_empty() && self.globs.iter().any(|glob| glob.is_match(path));
        path.ancestors().any(|path| self.literals.iter().any(|literal| is_same(literal, path)) || is_globbed(path))
    }

    /// Whether an entry means this very file: by its path, or by a glob that begins as its name does, such as `.env*`.
    pub fn names(&self, path: &Path) -> bool {
        let is_specific = |glob: &&GlobMatcher| {
            !glob.glob().glob().ends_with('*') || !glob.glob().glob().trim_end_matches('*').ends_with('/')
        };
        let is_bare = |glob: &&GlobMatcher| glob.glob().glob().trim_matches('*').is_empty();
        self.literals.iter().any(|literal| is_same(literal, path))
            || self.globs.iter().filter(is_specific).filter(|glob| !is_bare(glob)).any(|glob| glob.is_match(path))
    }

    /// The paths that the entries spell out, and for a glob the directory that it leads into.
    pub fn stems(&self) -> impl Iterator<Item = PathBuf> {
        let is_plain = |part: &Component<'_>| !part.as_os_str().to_string_lossy().contains(['*', '?', '[', '{']);
        let stems =
            self.literals.iter().flat_map(move |path| [path.clone(), path.components().take_while(is_plain).collect()]);
        stems.filter(|stem| !stem.as_os_str().is_empty())
    }
}

fn is_same(a: &Path, b: &Path) -> bool {
    a == b || (IGNORES_CASE && a.as_os_str().eq_ignore_ascii_case(b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_a_path_then_a_directory_then_a_glob() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("app/[id]")).unwrap();
        std::os::unix::fs::symlink("app", root.join("link")).unwrap();
        for (entry, path, allowed, forbidden) in [
            ("app/[id]", "app/[id]/page.tsx", true, true),
            ("app/[id]", "app/i/page.tsx", false, false),
            ("new/[slug].tsx", "new/[slug].tsx", true, true),
            ("./src/", "src/deep/a.js", true, true),
            ("src", "src2/a.js", false, false),
            ("src/*.js", "src/a.js", true, true),
            ("src/*.js", "src/deep/a.js", false, false),
            ("src/**/*.{js,ts}", "src/deep/a.ts", true, true),
            ("*.lock", "deep/Cargo.lock", false, true),
            ("link/a.js", "app/a.js", true, true),
            ("app/../b.js ", "b.js", true, true),
            (".", "anything", true, true),
        ] {
            let entries = [entry.to_owned()];
            assert_eq!(PathSet::allowing(&entries, &root).unwrap().covers(path.as_ref()), allowed, "{entry} {path}");
            assert_eq!(
                PathSet::forbidding(&entries, &root).unwrap().covers(path.as_ref()),
                forbidden,
                "{entry} {path}"
            );
        }
        for entry in ["../out", "/etc/passwd", "", "src\\a.js", "!src", "~/a", "a/{b"] {
            assert!(PathSet::forbidding(&[entry.to_owned()], &root).is_err(), "{entry}");
        }
    }
}
