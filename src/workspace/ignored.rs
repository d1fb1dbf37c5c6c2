//! What counts as ignored: git's rules, and one built-in list of caches and build output.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde::{Deserialize, Serialize};

use super::paths::IGNORES_CASE;

/// Caches wherever they are.
const CACHE_DIRS: &str = "node_modules __pycache__ .pytest_cache .mypy_cache .ruff_cache .hypothesis .tox .nox .venv \
                          .gradle .next .nuxt .svelte-kit .turbo .parcel-cache .dart_tool .terraform DerivedData .zig-cache";
/// Build output only at the top of the workspace or beside a manifest: `src/build/` is source.
const OUTPUT_DIRS: &str = "build dist target coverage htmlcov venv .build";
const MANIFESTS: &str = "package.json Cargo.toml pyproject.toml setup.py pom.xml build.gradle build.gradle.kts \
                         CMakeLists.txt Package.swift";
const CACHE_FILE_ENDINGS: &str = ".pyc .DS_Store .tsbuildinfo .eslintcache .coverage .swp";

/// How a directory that is entered came to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Zone {
    Normal,
    /// Ignored, but it leads to a tracked file or to a packet's entry.
    Passage,
    /// Ignored, but a packet's entry names it, so git's rules do not apply inside.
    Named,
    /// Ignored, and entered only for fingerprints, as the packet is not known yet.
    Surveyed,
}

fn lists(list: &str, name: &OsStr) -> bool {
    list.split_ascii_whitespace().any(|listed| name == listed)
}

pub(super) fn is_cache_dir(name: &OsStr) -> bool {
    lists(CACHE_DIRS, name)
}

pub fn is_cache(path: &Path) -> bool {
    path.iter().any(is_cache_dir) || is_cache_file(path.as_os_str())
}

pub(super) fn is_output_dir<'a>(name: &OsStr, at_top: bool, mut siblings: impl Iterator<Item = &'a OsStr>) -> bool {
    lists(OUTPUT_DIRS, name) && (at_top || siblings.any(|sibling| lists(MANIFESTS, sibling)))
}

pub(super) fn is_cache_file(name: &OsStr) -> bool {
    CACHE_FILE_ENDINGS.split(' ').any(|ending| name.as_encoded_bytes().ends_with(ending.as_bytes()))
}

/// Whether a file's name says that it holds credentials. Source that deals with them, such as `credentials.ts`, does not.
pub fn is_secret_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let ends = |endings: &str| endings.split(' ').any(|ending| name.ends_with(ending));
    let names = ".envrc .netrc .npmrc .pypirc .pgpass .git-credentials credentials credentials.json id_rsa id_dsa id_ecdsa id_ed25519";
    (name.starts_with(".env.") && !ends(".example .sample .template .dist .defaults .ts .js"))
        || ends(".env .pem .key .p12 .pfx .keystore .jks")
        || lists(names, name.as_ref())
}

/// A `.gitignore`, or a file of the same form.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct RuleFile {
    pub text: String,
    #[serde(skip)]
    matcher: OnceLock<Gitignore>,
}

impl RuleFile {
    pub fn new(bytes: &[u8]) -> Self {
        Self { text: String::from_utf8_lossy(bytes).into_owned(), matcher: OnceLock::new() }
    }

    /// Whether the rules ignore `path`, which is relative to their directory; `None` if they do not say.
    pub fn ignores(&self, path: &Path, is_dir: bool) -> Option<bool> {
        let matcher = self.matcher.get_or_init(|| {
            let mut builder = GitignoreBuilder::new(".");
            let _ = builder.case_insensitive(IGNORES_CASE);
            // As in git, a line that is no pattern matches nothing.
            self.text.trim_start_matches('\u{feff}').lines().for_each(|line| drop(builder.add_line(None, line)));
            builder.build().unwrap_or_else(|_| Gitignore::empty())
        });
        match matcher.matched(path, is_dir) {
            Match::None => None,
            decided => Some(decided.is_ignore()),
        }
    }
}

/// Rules from outside the part of a repository that we scan, and the way from their directory down to that part.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct OuterRules {
    pub way_down: PathBuf,
    pub file: RuleFile,
}
