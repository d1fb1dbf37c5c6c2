//! What the engine offers apart from any session: capabilities, skills,
//! commands, plugins and MCP servers.

use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde_json::{Map, Value, json};

use crate::Profile;
use crate::engine::Engine;
use crate::launch::env_path;
use crate::mcp::McpServer;
use crate::params::{Empty, McpList, McpListMode, Plugins, Skills, WorkspaceOnly};
use crate::refusal::Answer;
use crate::snapshot::slash_commands;

pub fn capabilities(engine: &Engine, _: Empty) -> Answer {
    Ok(match engine.profile {
        Profile::V4_0 => json!({
            "independentPlanState": true, "sessionLifecycleWorkspace": true,
            "sessionWorkspaceRouting": true, "sessionDirectorySource": true,
            "historyFirst": true, "worktreeCwd": true,
        }),
        Profile::V3_14 | Profile::Registry => json!({"independentPlanState": true}),
    })
}

pub fn presentation(engine: &Engine, params: WorkspaceOnly) -> Answer {
    let mode = super::lifecycle::project_mode(engine, &params.workspace);
    Ok(json!({"workspace": params.workspace, "mode": mode, "slashCommands": slash_commands()}))
}

/// `~/.zcode/cli/config.json`, or null.
fn user_config() -> Value {
    let path = env_path("HOME").map(|home| home.join(".zcode/cli/config.json"));
    let bytes = path.and_then(|path| fs::read(path).ok()).unwrap_or_default();
    serde_json::from_slice(&bytes).unwrap_or_default()
}

pub fn plugins(engine: &Engine, _: Plugins) -> Answer {
    let enabled = user_config()["plugins"]["enabled"] != false;
    let plugin = |name| {
        json!({
            "id": format!("{name}@fake"), "name": name, "enabled": enabled, "source": "marketplace",
            "marketplace": "fake", "rootPath": format!("/plugins/{name}"), "mcpServerNames": [],
        })
    };
    let plugins: Vec<_> = engine.scenario.plugins.iter().map(plugin).collect();
    Ok(json!({"plugins": plugins, "diagnostics": []}))
}

pub fn skills(params: Skills) -> Answer {
    let inside = |base: PathBuf| [base.join(".zcode/skills"), base.join(".agents/skills")];
    let configured: Vec<PathBuf> = serde_json::from_value(user_config()["skills"]["roots"].clone()).unwrap_or_default();
    let own = inside(PathBuf::from(&*params.workspace.workspace_path));
    let users = env_path("HOME").into_iter().flat_map(inside).chain(configured);
    let roots = (own.into_iter().map(|root| ("workspace", root))).chain(users.map(|r| ("user", r)));
    let mut skills = Vec::new();
    for (scope, root) in roots {
        let entries = fs::read_dir(root).into_iter().flatten().flatten();
        let mut folders: Vec<_> = entries.map(|entry| entry.path()).collect();
        folders.sort();
        skills.extend(folders.iter().filter_map(|folder| read_skill(folder, scope)));
    }
    Ok(json!({"authority": "workspace", "skills": skills}))
}

fn read_skill(folder: &Path, scope: &str) -> Option<Value> {
    let path = folder.join("SKILL.md");
    let text = fs::read_to_string(&path).ok()?;
    let field = |key| text.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
    let name = field("name:").or(folder.file_name()?.to_str())?;
    Some(json!({
        "id": format!("{scope}:{name}"), "name": name,
        "description": field("description:").unwrap_or_default(),
        "path": path.to_str()?, "scope": scope, "enabled": true,
    }))
}

/// Reports on connections of its own, never on a session's.
pub async fn mcp_servers(engine: &Engine, params: McpList) -> Answer {
    let entries = params.mcp_servers.unwrap_or_default();
    if params.mode != Some(McpListMode::Status) {
        let directory = Path::new(&*params.workspace.workspace_path);
        let connect = |entry| McpServer::connect(entry, directory);
        let servers: Vec<Rc<_>> = entries.iter().map(connect).collect();
        for server in &servers {
            server.settled().await;
        }
        engine.listed_mcp_servers.replace(servers);
    }
    let servers = engine.listed_mcp_servers.borrow();
    let mut statuses = Map::new();
    for entry in &entries {
        let status = match servers.iter().find(|s| s.entry.name() == entry.name()) {
            Some(server) => server.report(),
            None => entry.report(json!({"status": "disconnected"})),
        };
        statuses.insert(entry.name().to_owned(), status);
    }
    Ok(json!({"statuses": statuses}))
}
