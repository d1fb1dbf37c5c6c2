//! Starts the engine's process: its arguments, its environment and its key file.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::access::PROVIDER_FILE_VARIABLE;
use super::{Access, EngineError, EngineSettings, Installation, KeyOrigin, Program, Runtime};
use crate::process::{Custody, Tree};
use crate::store::Scratch;

const BUILTIN_FILE_VARIABLE: &str = "ZCODE_BUILTIN_PROVIDER_CONFIG_FILE";
/// The engine binds a socket in `TMPDIR`, and crashes if the path is too long.
const LONGEST_TMPDIR: usize = 57;
/// Shells that the desktop app starts inherit these, and they would override our provider.
const PROVIDER_VARIABLES: [&str; 3] = ["ZCODE_BASE_URL", "ZCODE_MODEL", "ZCODE_API_KEY"];

/// Everything that is settled before the process starts.
#[derive(Debug)]
pub struct Launch {
    pub settings: EngineSettings,
    pub installation: Installation,
    pub access: Access,
    pub workspace: PathBuf,
    /// The engine's private home, if it is isolated.
    pub home: Option<PathBuf>,
    pub scratch: Scratch,
}

impl Launch {
    /// Writes the files that the engine reads, and returns the command that starts it.
    pub(super) fn command(&self) -> Result<(Command, Tree), EngineError> {
        let (program, first_argument) = self.installation.invocation();
        let custody = Custody { locks: vec![self.scratch.lock()], scratch: Some(self.scratch.dir()) };
        let (mut command, tree) = Tree::command(program, custody).map_err(EngineError::io("start ZCode"))?;
        command.args(first_argument).args(["app-server", "--stdio", "--surface", self.settings.surface.name()]);
        command.args(&self.settings.extra_args).current_dir(&self.workspace);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());

        self.withhold_variables(&mut command);
        self.deliver_providers(&mut command).map_err(EngineError::io("write ZCode's provider file"))?;
        if let Some(home) = &self.home {
            self.furnish_home(home).map_err(EngineError::io(format!("prepare {}", home.display())))?;
            command.env("HOME", home);
        }
        if let Runtime::App(_) = self.installation.runtime {
            command.env("ELECTRON_RUN_AS_NODE", "1");
        }
        if let Program::Fake { scenario: Some(scenario) } = &self.settings.program {
            command.env("FAKE_ZCODE_SCENARIO", scenario);
        }
        if let Some(limit) = self.settings.max_tool_concurrency {
            command.envs(["ZCODE_MAX_TOOL_CONCURRENCY", "MAX_TOOL_CONCURRENCY"].map(|name| (name, limit.to_string())));
        }
        if env::temp_dir().as_os_str().len() > LONGEST_TMPDIR {
            command.env("TMPDIR", "/tmp");
        }
        Ok((command, tree))
    }

    fn withhold_variables(&self, command: &mut Command) {
        // Our own settings may hold tokens, and would bind a bridge that the agent starts.
        let prefix = if self.home.is_some() { "ZCODE_" } else { "ZCODE_BRIDGE_" };
        let names = env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned());
        for name in names.filter(|name| name.starts_with(prefix)).chain(self.access.secret_variables()) {
            command.env_remove(name);
        }
    }

    /// A file engine may exit at boot without these, so they are set before we know its generation.
    fn deliver_providers(&self, command: &mut Command) -> io::Result<()> {
        let inherited = || env::var_os(BUILTIN_FILE_VARIABLE).filter(|_| self.home.is_none());
        match self.installation.builtin_providers().or_else(|| fs::canonicalize(inherited()?).ok()) {
            Some(builtin) => command.env(BUILTIN_FILE_VARIABLE, builtin),
            None => command.env_remove(BUILTIN_FILE_VARIABLE),
        };
        // With no key of ours or of its own file, they are all that an old engine has.
        for name in PROVIDER_VARIABLES.into_iter().filter(|_| self.access.origin != KeyOrigin::None) {
            command.env_remove(name);
        }
        if let KeyOrigin::OwnProviderFile(path) = &self.access.origin {
            command.env(PROVIDER_FILE_VARIABLE, path);
            return Ok(());
        }
        let path = self.scratch.dir().join("provider_config.json");
        command.env(PROVIDER_FILE_VARIABLE, &path);
        if let Some(providers) = self.access.provider_file() {
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
            file.write_all(&serde_json::to_vec(&providers)?)?;
            // With no credential store in sight, the engine has no reason to ask for the keychain.
            command.env("ZCODE_DATA_BASE_DIR", self.scratch.dir());
        }
        Ok(())
    }

    /// Gives a private home no plugins, the chosen skills, and the user's git identity.
    fn furnish_home(&self, home: &Path) -> io::Result<()> {
        let skills = self.settings.isolated.as_deref().unwrap_or_default();
        let config = serde_json::json!({"plugins": {"enabled": false}, "skills": {"roots": skills}});
        let directory = home.join(".zcode/cli");
        fs::create_dir_all(&directory)?;
        fs::write(directory.join("config.json"), config.to_string())?;

        let git_config = |args: &[&OsStr]| {
            let output = Command::new("git").arg("config").args(args).current_dir(&self.workspace).output().ok()?;
            output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
        };
        for key in ["user.name", "user.email"].map(OsStr::new) {
            if let Some(value) = git_config(&[key]) {
                git_config(&["--file".as_ref(), home.join(".gitconfig").as_ref(), "--".as_ref(), key, value.as_ref()]);
            }
        }
        Ok(())
    }
}
