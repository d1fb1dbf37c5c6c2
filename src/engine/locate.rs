//! Finds ZCode on this machine, and a runtime that can run it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{EngineError, EngineSettings, Program};
use crate::process;

/// The first argument that makes this executable the fake engine.
pub const FAKE_ARGUMENT: &str = "__fake-engine";

const SCRIPT_IN_MAC_APP: &str = "Contents/Resources/glm/zcode.cjs";
const SCRIPT_IN_LINUX_APP: &str = "resources/glm/zcode.cjs";
/// Relative to the app. The helper comes first because it shows no icon in the Dock.
const RUNTIMES_IN_APP: [&str; 3] =
    ["Contents/Frameworks/ZCode Helper.app/Contents/MacOS/ZCode Helper", "Contents/MacOS/ZCode", "zcode"];

/// How to start the engine.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Installation {
    pub engine: PathBuf,
    pub runtime: Runtime,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Runtime {
    /// The engine is a program of its own.
    None,
    Node(PathBuf),
    /// The desktop app's executable, which must be told to act as Node.
    App(PathBuf),
    Fake,
}

impl Installation {
    pub fn find(settings: &EngineSettings) -> Result<Self, EngineError> {
        let found = match &settings.program {
            Program::Fake { .. } => return Ok(Self { engine: process::executable().into(), runtime: Runtime::Fake }),
            Program::At(path) => engine_at(path)
                .or_else(|| engine_at(&which::which(path).ok()?))
                .ok_or_else(|| format!(" at {}", path.display())),
            Program::Search => (which::which("zcode").into_iter().chain(app_places()))
                .find_map(|place| engine_at(&place))
                .ok_or_else(|| " on PATH or among the installed apps".to_owned()),
        };
        let engine = found.map_err(EngineError::NotFound)?;
        let is_script = engine.extension().is_some_and(|end| ["cjs", "mjs", "js"].iter().any(|js| end == *js));
        let runtime = if is_script { runtime_for(&engine, settings.node.as_deref())? } else { Runtime::None };
        Ok(Self { engine, runtime })
    }

    /// The program, and the argument that it needs before the engine's own.
    pub(super) fn invocation(&self) -> (&Path, Option<OsString>) {
        match &self.runtime {
            Runtime::None => (&self.engine, None),
            Runtime::Fake => (&self.engine, Some(FAKE_ARGUMENT.into())),
            Runtime::Node(runtime) | Runtime::App(runtime) => (runtime, Some(self.engine.clone().into())),
        }
    }

    /// The catalogue of providers that ships beside newer engines.
    pub(super) fn builtin_providers(&self) -> Option<PathBuf> {
        let beside = |place| self.engine.parent()?.join(place).canonicalize().ok();
        ["provider/zcode-builtin.json", "../config/provider/zcode-builtin.json"].into_iter().find_map(beside)
    }

    /// Starts Node to see whether it is new enough. That takes longer than all
    /// the rest of our start-up, so it is for explaining a failure.
    pub fn check_runtime(&self) -> Result<(), EngineError> {
        match &self.runtime {
            Runtime::Node(node) if !has_sqlite(node) => {
                Err(EngineError::NoRuntime(format!("{} lacks node:sqlite", node.display())))
            }
            _ => Ok(()),
        }
    }
}

fn app_places() -> impl Iterator<Item = PathBuf> {
    let home = std::env::home_dir().unwrap_or_default();
    [
        "Applications/ZCode.app",
        "/Applications/ZCode.app",
        "/opt/ZCode",
        "/opt/ZCode/app",
        "/usr/share/zcode",
        "/usr/lib/zcode",
        ".local/share/ZCode",
    ]
    .into_iter()
    .map(move |place| home.join(place))
}

/// Takes the engine itself, the desktop app's folder, or its Linux executable, which would open a window.
fn engine_at(path: &Path) -> Option<PathBuf> {
    let path = path.canonicalize().ok()?;
    let mut candidates = vec![path.join(SCRIPT_IN_MAC_APP), path.join(SCRIPT_IN_LINUX_APP)];
    if path.ends_with("zcode") {
        candidates.push(path.with_file_name(SCRIPT_IN_LINUX_APP));
    }
    candidates.into_iter().chain([path]).find(|candidate| candidate.is_file())
}

fn runtime_for(script: &Path, chosen: Option<&Path>) -> Result<Runtime, EngineError> {
    if let Some(node) = chosen {
        let missing = |_| EngineError::NoRuntime(format!("{} is not a program", node.display()));
        return which::which(node).map(Runtime::Node).map_err(missing);
    }
    let app = [SCRIPT_IN_MAC_APP, SCRIPT_IN_LINUX_APP]
        .into_iter()
        .find(|inner| script.ends_with(inner))
        .and_then(|inner| script.ancestors().nth(Path::new(inner).components().count()));
    if let Some(bundled) = app.and_then(|app| RUNTIMES_IN_APP.iter().map(|place| app.join(place)).find(|p| p.is_file()))
    {
        return Ok(Runtime::App(bundled));
    }
    let mut nodes: Vec<PathBuf> = which::which_all("node").into_iter().flatten().collect();
    let last = nodes.pop().ok_or_else(|| EngineError::NoRuntime("there is no `node` on PATH".to_owned()))?;
    // With no choice left there is no point in asking.
    Ok(Runtime::Node(nodes.into_iter().find(|node| has_sqlite(node)).unwrap_or(last)))
}

fn has_sqlite(node: &Path) -> bool {
    let probe = Command::new(node).args(["-e", "require('node:sqlite')"]).stdin(Stdio::null()).output();
    probe.is_ok_and(|output| output.status.success())
}
