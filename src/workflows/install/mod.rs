//! Sets a repository up so that Codex delegates to ZCode.
//!
//! Every file is read and merged before any is written, so one that cannot be used changes nothing.

mod merge;

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::json;

use super::files::{self, BYTE_ORDER_MARK, FileError};
use crate::supervisor::VISION_SERVER;
use merge::Merged;

pub const ROUTING_FILE: &str = ".codex/zcode-routing.json";
pub const VISION_FILE: &str = ".agents/mcp.json";
pub const VISION_PACKAGE: &str = "@z_ai/mcp-server";
const DELEGATION_FILE: &str = ".codex/ZCODE_DELEGATION.md";
const CODEX_CONFIG_FILE: &str = ".codex/config.toml";
const AGENTS_FILE: &str = "AGENTS.md";

macro_rules! template {
    ($name:literal) => {
        include_str!(concat!("../../../templates/install/", $name))
    };
}

/// Both agents read `.agents/skills`, so each one's skills go where only it looks.
const DOCUMENTS: [(&str, &str); 7] = [
    (DELEGATION_FILE, template!("delegation.md")),
    (".codex/skills/zcode-delegation/SKILL.md", template!("codex-skill.md")),
    (".codex/zcode/.gitignore", "# Packets and results of zcode-bridge auto-route.\n*\n"),
    (".zcode/skills/bounded-change/SKILL.md", template!("playbooks/bounded-change.md")),
    (".zcode/skills/root-cause/SKILL.md", template!("playbooks/root-cause.md")),
    (".zcode/skills/large-change/SKILL.md", template!("playbooks/large-change.md")),
    (".zcode/skills/from-image/SKILL.md", template!("playbooks/from-image.md")),
];

#[derive(Debug, Clone)]
pub struct Options {
    pub write_agents: bool,
    /// Replace our own items where they differ. The user's text around them stays.
    pub force: bool,
    pub vision: Option<VisionServer>,
}

#[derive(Debug, Clone)]
pub struct VisionServer {
    pub name: String,
    pub package: String,
}

#[derive(Debug, Serialize)]
pub struct Installed {
    ok: bool,
    repo: PathBuf,
    routing_file: PathBuf,
    delegation_file: PathBuf,
    agents_file: Option<PathBuf>,
    agents_status: Status,
    codex_mcp_file: PathBuf,
    codex_mcp_status: Status,
    vision_mcp_file: Option<PathBuf>,
    vision_mcp_status: Status,
    written: Vec<PathBuf>,
    skipped: Vec<PathBuf>,
    next_action: &'static str,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Created,
    Appended,
    Written,
    Added,
    Replaced,
    AlreadyPresent,
    NotRequested,
}

/// `repo` is an absolute path with its links resolved.
pub fn install(repo: &Path, options: &Options) -> Result<Installed, FileError> {
    let mut plan = Plan { repo, force: options.force, writes: Vec::new(), skipped: Vec::new() };
    let (as_config, as_prose) = ([Status::Written, Status::Added], [Status::Created, Status::Appended]);

    let service = json!(options.vision.as_ref().map_or(VISION_SERVER, |vision| &vision.name)).to_string();
    let routing = template!("zcode-routing.json").replace(&json!(VISION_SERVER).to_string(), &service);
    for (path, text) in [(ROUTING_FILE, routing.as_str())].into_iter().chain(DOCUMENTS) {
        plan.add(path, as_config, |old| Ok(Merged { text: text.to_owned(), was_present: !old.is_empty() }))?;
    }
    let codex_mcp_status =
        plan.add(CODEX_CONFIG_FILE, as_config, |old| merge::codex_server(old, template!("codex-server.toml")))?;
    let vision_mcp_status = match &options.vision {
        Some(VisionServer { name, package }) => {
            let entry =
                format!(r#"{{"type": "stdio", "command": "npx", "args": ["-y", {}], "enable": true}}"#, json!(package));
            plan.add(VISION_FILE, as_config, |old| merge::json_server(old, name, &entry))?
        }
        None => Status::NotRequested,
    };
    let agents_status = match options.write_agents {
        true => plan.add(AGENTS_FILE, as_prose, |old| merge::marked_block(old, template!("agents-block.md")))?,
        false => Status::NotRequested,
    };

    plan.writes.iter().try_for_each(|(path, text)| files::replace(path, text))?;
    Ok(Installed {
        ok: true,
        repo: repo.to_owned(),
        routing_file: repo.join(ROUTING_FILE),
        delegation_file: repo.join(DELEGATION_FILE),
        agents_file: options.write_agents.then(|| repo.join(AGENTS_FILE)),
        agents_status,
        codex_mcp_file: repo.join(CODEX_CONFIG_FILE),
        codex_mcp_status,
        vision_mcp_file: options.vision.is_some().then(|| repo.join(VISION_FILE)),
        vision_mcp_status,
        written: plan.writes.into_iter().map(|(path, _)| path).collect(),
        skipped: plan.skipped,
        next_action: "Start Codex in this repository, trust the project so that it reads .codex/config.toml, and ask it to use ZCode.",
    })
}

struct Plan<'a> {
    repo: &'a Path,
    force: bool,
    writes: Vec<(PathBuf, String)>,
    skipped: Vec<PathBuf>,
}

impl Plan<'_> {
    /// `merge` is given the file's text, which is empty if it is missing.
    fn add(
        &mut self,
        path: &str,
        [if_new_file, if_new_item]: [Status; 2],
        merge: impl FnOnce(&str) -> Result<Merged, String>,
    ) -> Result<Status, FileError> {
        let path = files::place_inside(self.repo, Path::new(path))?;
        let found = files::read_text(&path)?;
        let whole = found.as_deref().unwrap_or_default();
        let old = whole.trim_start_matches(BYTE_ORDER_MARK);
        let merged = merge(old).map_err(|cause| FileError::Invalid { path: path.clone(), cause })?;
        let text = [&whole[..whole.len() - old.len()], &merged.text].concat();
        if merged.was_present && (!self.force || text == whole) {
            self.skipped.push(path);
            return Ok(Status::AlreadyPresent);
        }
        self.writes.push((path, text));
        Ok(match found {
            None => if_new_file,
            Some(_) if merged.was_present => Status::Replaced,
            Some(_) => if_new_item,
        })
    }
}
