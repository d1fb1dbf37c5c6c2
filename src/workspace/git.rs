//! Finds the repositories of a workspace and asks git about them, without ever writing to one.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::{env, fs, io};

use serde::{Deserialize, Serialize};

use super::ignored::{OuterRules, RuleFile};
use super::index::Index;
use super::tree::Fingerprint;

/// A git hook that starts us passes these on, and they would point git at another repository.
pub const GIT_LOCATION_VARIABLES: [&str; 7] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_PREFIX",
];

/// Git in `dir`, kept from running any program or fetch that the repository's configuration names.
pub fn git(dir: &Path) -> Command {
    let mut git = Command::new("git");
    git.args(["-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null", "-c", "safe.directory=*"]);
    git.env_clear().envs(
        ["PATH", "HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_NOSYSTEM", "DEVELOPER_DIR"]
            .into_iter()
            .filter_map(|name| Some((name, env::var_os(name)?))),
    );
    git.envs([
        ("GIT_OPTIONAL_LOCKS", "0"),
        ("GIT_NO_LAZY_FETCH", "1"),
        ("GIT_NO_REPLACE_OBJECTS", "1"),
        ("GIT_ALLOW_PROTOCOL", ""),
    ]);
    git.current_dir(dir).stdin(Stdio::null()).stderr(Stdio::null());
    git
}

/// Standard output, or git's own complaint.
pub(super) fn output(command: &mut Command) -> io::Result<Vec<u8>> {
    let output = command.stderr(Stdio::piped()).output()?;
    let complaint = || io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned());
    if output.status.success() { Ok(output.stdout) } else { Err(complaint()) }
}

/// A repository, as it stood before the turn.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Repo {
    pub git_dir: PathBuf,
    /// Differs from `git_dir` in a linked worktree.
    pub common_dir: PathBuf,
    /// From the weakest to the strongest.
    pub outer_rules: Vec<OuterRules>,
    pub fault: Option<String>,
    #[serde(skip)]
    pub index: Arc<Index>,
    #[serde(skip)]
    read_from: Option<Source>,
}

/// What `index` was read from, so that git is not asked again while that stands.
#[derive(Debug, Clone)]
struct Source {
    files: [Option<Fingerprint>; 2],
    global_rules: Option<PathBuf>,
}

impl Repo {
    /// The repository whose top is `dir` or, with `look_above`, one of its ancestors.
    /// `wants_clean` asks which files are clean, which is slow and only pays when none has been read yet.
    pub fn find(dir: &Path, look_above: bool, earlier: Option<&Self>, wants_clean: bool) -> Option<Self> {
        let mut tops = dir.ancestors().take(if look_above { usize::MAX } else { 1 });
        let (top, git_dir) = tops.find_map(|top| Some((top, git_dir_of(top)?)))?;
        let common_dir = pointer(&git_dir.join("commondir"), "", &git_dir).unwrap_or_else(|| git_dir.clone());
        let stats = [git_dir.join("index"), common_dir.join("config")].map(|path| rustix::fs::stat(path).ok());
        let files = stats.map(|stat| stat.as_ref().map(Fingerprint::of));
        let mut repo =
            Self { git_dir, common_dir, outer_rules: Vec::new(), fault: None, index: Arc::default(), read_from: None };

        match earlier.filter(|earlier| earlier.read_from.as_ref().is_some_and(|source| source.files == files)) {
            Some(earlier) => (repo.index, repo.read_from) = (earlier.index.clone(), earlier.read_from.clone()),
            None => {
                let (global_rules, has_filters) = configuration(dir);
                let written =
                    stats[0].filter(|_| wants_clean).map(|index| (index.st_mtime as u32, index.st_mtime_nsec as u32));
                match Index::read(dir, written, has_filters) {
                    Ok(index) => (repo.index, repo.read_from) = (Arc::new(index), Some(Source { files, global_rules })),
                    Err(error) => repo.fault = Some(format!("git cannot list the files of {}: {error}", top.display())),
                }
            }
        }
        let is_ignored = repo.gather_outer_rules(top, dir);
        // A folder that a repository above it ignores altogether is no part of that repository.
        (!is_ignored || !repo.index.is_empty()).then_some(repo)
    }

    /// Returns whether those rules ignore `dir` itself.
    fn gather_outer_rules(&mut self, top: &Path, dir: &Path) -> bool {
        let rules = |file: &Path, from: &Path| {
            Some(OuterRules {
                way_down: dir.strip_prefix(from).ok()?.to_owned(),
                file: RuleFile::new(&read_regular(file)?),
            })
        };
        let global = self.read_from.as_ref().and_then(|source| source.global_rules.clone());
        let whole_repo =
            global.into_iter().chain([self.common_dir.join("info/exclude")]).filter_map(|file| rules(&file, top));
        let mut above: Vec<&Path> = dir.ancestors().skip(1).take_while(|above| above.starts_with(top)).collect();
        above.reverse();
        self.outer_rules =
            whole_repo.chain(above.into_iter().filter_map(|above| rules(&above.join(".gitignore"), above))).collect();

        (0..dir.components().count() - top.components().count()).any(|steps_up| {
            let verdict = |rules: &OuterRules| {
                let path = rules.way_down.ancestors().nth(steps_up).filter(|path| !path.as_os_str().is_empty())?;
                rules.file.ignores(path, true)
            };
            self.outer_rules.iter().rev().find_map(verdict) == Some(true)
        })
    }

    /// Whether every path is sure to be tracked or ignored just as under `other`.
    pub fn sorts_like(&self, other: &Self) -> bool {
        let texts = |repo: &'_ Self| repo.outer_rules.iter().map(|rules| rules.file.text.clone()).collect::<Vec<_>>();
        let same_index = Arc::ptr_eq(&self.index, &other.index) || self.index.tracks_the_same_as(&other.index);
        same_index && self.fault == other.fault && texts(self) == texts(other)
    }
}

pub(super) fn git_dir_of(top: &Path) -> Option<PathBuf> {
    let dot_git = top.join(".git");
    let git_dir = pointer(&dot_git, "gitdir: ", top).unwrap_or(dot_git);
    git_dir.join("HEAD").is_file().then_some(git_dir)
}

/// Follows a file that holds a path.
fn pointer(file: &Path, prefix: &str, base: &Path) -> Option<PathBuf> {
    base.join(OsStr::from_bytes(read_regular(file)?.trim_ascii().strip_prefix(prefix.as_bytes())?)).canonicalize().ok()
}

/// Reading a FIFO that the agent put in a file's place would block for ever.
pub(super) fn read_regular(path: &Path) -> Option<Vec<u8>> {
    path.is_file().then(|| fs::read(path).ok())?
}

/// The user's global ignore file, and whether any filter is defined.
fn configuration(dir: &Path) -> (Option<PathBuf>, bool) {
    let keys = r"^(core\.excludesfile|filter\..*\.(clean|smudge|process))$";
    let listed = output(git(dir).args(["config", "-z", "--type=path", "--get-regexp", keys])).unwrap_or_default();
    let settings = || listed.split(|&byte| byte == 0);
    let chosen = settings().rev().find_map(|setting| setting.strip_prefix(b"core.excludesfile\n"));
    let usual = || {
        etcetera::base_strategy::Xdg::new().ok().map(|xdg| etcetera::BaseStrategy::config_dir(&xdg).join("git/ignore"))
    };
    (
        chosen.map(|path| dir.join(OsStr::from_bytes(path))).or_else(usual),
        settings().any(|setting| setting.starts_with(b"filter.")),
    )
}
