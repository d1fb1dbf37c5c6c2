//! `install-repo` writes into a repository that has the user's own files in it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::{KEY, Stage, has};

fn install(stage: &Stage, more: &[&str]) -> Value {
    let ran = stage.run(&[&["install-repo", "--repo", ".", "--write-agents"], more].concat());
    assert_eq!(ran.code, i32::from(ran.json()["ok"] == false), "{ran:?}");
    ran.json()
}

fn files(stage: &Stage) -> BTreeMap<PathBuf, String> {
    let entries = ignore::WalkBuilder::new(&stage.workspace).standard_filters(false).build().flatten();
    entries.filter_map(|entry| Some((entry.path().to_owned(), fs::read_to_string(entry.path()).ok()?))).collect()
}

#[test]
fn a_second_install_changes_nothing() {
    let stage = Stage::new(json!({}));
    let first = install(&stage, &[]);
    has(
        &first,
        json!({"agents_status": "created", "codex_mcp_status": "written", "vision_mcp_status": "written", "skipped": []}),
    );
    let installed = files(&stage);
    assert_eq!(installed.len(), first["written"].as_array().unwrap().len());
    assert!(installed.values().all(|text| !text.contains(KEY)));
    assert!(
        stage
            .read(".codex/config.toml")
            .unwrap()
            .starts_with("[mcp_servers.zcode]\ncommand = \"zcode-bridge\"\nargs = [\"mcp\"]\n")
    );

    for flags in [&[][..], &["--force"]] {
        has(
            &install(&stage, flags),
            json!({"written": [], "skipped": first["written"], "agents_status": "already_present"}),
        );
        assert_eq!(files(&stage), installed);
    }
}

#[test]
fn the_users_text_stays_as_it_was_saved() {
    let stage = Stage::new(json!({}));
    let agents = "\u{feff}# Règles\r\n\r\nUse tabs.";
    let config = "# mine\nmodel = 'o9' # why\n\n[mcp_servers.docs]\nurl = 'http://127.0.0.1:1'\n";
    stage.write("AGENTS.md", agents);
    stage.write(".codex/config.toml", config);
    stage.write(
        ".agents/mcp.json",
        "{\n  \"mcp\": {\n    \"servers\": {\n      \"zz\": {\"command\": \"x\"}\n    }\n  }\n}\n",
    );
    let private = stage.workspace.join(".agents/mcp.json");
    fs::set_permissions(&private, fs::Permissions::from_mode(0o600)).unwrap();

    has(
        &install(&stage, &[]),
        json!({"agents_status": "appended", "codex_mcp_status": "added", "vision_mcp_status": "added"}),
    );
    let appended = stage.read("AGENTS.md").unwrap();
    assert!(appended.starts_with(agents) && !appended.replace("\r\n", "").contains('\n'), "{appended:?}");
    assert!(stage.read(".codex/config.toml").unwrap().starts_with(config));
    let servers = stage.read(".agents/mcp.json").unwrap();
    assert!(servers.contains("\"zz\": {\"command\": \"x\"},\n      \"zai-mcp-server\""), "{servers}");
    let stock = json!({"type": "stdio", "command": "npx", "args": ["-y", "@z_ai/mcp-server"], "enable": true});
    assert_eq!(serde_json::from_str::<Value>(&servers).unwrap()["mcp"]["servers"]["zai-mcp-server"], stock);
    assert_eq!(private.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn only_force_replaces_an_edited_copy() {
    let stage = Stage::new(json!({}));
    install(&stage, &[]);
    let (block, config) =
        (stage.read("AGENTS.md").unwrap(), stage.read(".codex/config.toml").unwrap() + "env = {A = 'b'}\n");
    stage.write("AGENTS.md", &format!("Above\n{}Below\n", block.replace("you plan", "you rest")));
    stage.write(".codex/config.toml", &config.replace("required = true", "required = false"));
    stage.write(".codex/ZCODE_DELEGATION.md", "Mine");
    has(&install(&stage, &[]), json!({"written": []}));

    has(&install(&stage, &["--force"]), json!({"agents_status": "replaced", "vision_mcp_status": "already_present"}));
    assert_eq!(stage.read("AGENTS.md").unwrap(), format!("Above\n{block}Below\n"));
    assert_eq!(stage.read(".codex/config.toml").unwrap(), config);
    assert!(stage.read(".codex/ZCODE_DELEGATION.md").unwrap().starts_with("# Delegating"));
}

#[test]
fn agents_and_vision_are_optional() {
    let stage = Stage::new(json!({}));
    let result = stage.run(&["install-repo", "--skip-vision-mcp"]).json();
    has(&result, json!({"ok": true, "agents_status": "not_requested", "vision_mcp_status": "not_requested"}));
    assert_eq!((stage.read("AGENTS.md"), stage.read(".agents/mcp.json")), (None, None));
}

#[test]
fn one_unusable_file_stops_the_whole_install() {
    for (path, text, cause) in [
        (".agents/mcp.json", format!("{{\"key\": \"{KEY}\",}}"), "~line 1"),
        (".agents/mcp.json", format!("\"{KEY}\""), "~not a JSON object"),
        (".codex/config.toml", format!("\nkey = {KEY}"), "~line 2"),
        ("AGENTS.md", "<!-- BEGIN ZCODE SUPERVISOR ROUTING -->\nMine\n".to_owned(), "~END ZCODE"),
    ] {
        let stage = Stage::new(json!({}));
        stage.write(path, &text);
        let (before, result) = (files(&stage), install(&stage, &["--force"]));
        has(&result, json!({"ok": false, "error": cause}));
        assert!(!result.to_string().contains(KEY));
        assert_eq!(files(&stage), before);
    }
}

#[test]
fn nothing_is_written_through_a_link() {
    for link in [".codex", "AGENTS.md"] {
        let stage = Stage::new(json!({}));
        let outside = stage.home.join("outside");
        symlink(&outside, stage.workspace.join(link)).unwrap();
        has(&install(&stage, &[]), json!({"ok": false, "error": "~symbolic link"}));
        assert!(!outside.exists() && files(&stage).is_empty());
    }
}
