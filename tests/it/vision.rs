//! Packets with images: the preflight, the attachments, and where the key goes.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::run_packet::{check, staged, write};
use crate::support::{self, KEY, Stage, has};

const SEEING_MODEL: [&str; 2] = ["--model", "GLM-5.3-Flash"];

/// Stands in for npx and the server that it would fetch. It notes what it was given.
const SERVER: &str = r#"echo "$* $Z_AI_MODE $Z_AI_API_KEY" > ~/served
while read -r line; do
  id=$(printf %s "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
  [ -n "$id" ] && echo '{"jsonrpc":"2.0","id":'$id',"result":{"tools":[{"name":"look"}],"content":[{"type":"text","text":"a blue card"}]}}'
done"#;

fn with_image(image: &str) -> Stage {
    let steps = json!([write("good"), {"mcp": {"server": "zai-mcp-server", "tool": "look"}}, {"say": "{last_tool_result}; {attachments}."}]);
    let mut stage = staged(Stage::steps(steps), json!({"vision": {"required": true, "image_files": [image]}}));
    stage.write("card.png", "pixels");
    stage.script("bin/npx", SERVER);
    stage.set("PATH", &format!("{}/bin:{}", stage.home.display(), std::env::var("PATH").unwrap()));
    stage
}

fn installed() -> Stage {
    let stage = with_image("card.png");
    assert_eq!(stage.run(&["install-repo"]).code, 0);
    stage
}

fn servers(entry: Value) -> String {
    json!({"mcpServers": {"zai-mcp-server": entry}}).to_string()
}

#[test]
fn a_text_model_looks_through_the_server_and_only_that_gets_the_key() {
    let stage = installed();
    let expected = json!({"response": "a blue card; .", "notes": [], "vision_preflight": {"ok": true, "config_file": "~.agents/mcp.json"}});
    check(&stage, &["--model", "GLM-5.2"], 0, "success", expected);
    assert_eq!(stage.wait_for("served"), format!("-y @z_ai/mcp-server ZAI {KEY}"));
    assert!(!stage.wire("start")[0].to_string().contains(KEY));
    for file in ignore::WalkBuilder::new(stage.state_dir()).standard_filters(false).build().flatten() {
        assert!(!String::from_utf8_lossy(&std::fs::read(file.path()).unwrap_or_default()).contains(KEY), "{file:?}");
    }
}

#[test]
fn a_model_that_sees_gets_the_image_and_needs_no_server() {
    check(&installed(), &SEEING_MODEL, 0, "success", json!({"response": "~image card.png"}));
    let (bare, off) = (with_image("card.png"), ["--vision-preflight", "off"]);
    check(
        &bare,
        &[SEEING_MODEL, off].concat(),
        0,
        "success",
        json!({"response": "~image card.png", "vision_preflight": null}),
    );
    check(&bare, &[["--model", "GLM-5.2"], off].concat(), 1, "cli_error", json!({"error": "~cannot see images"}));
}

#[test]
fn a_bad_image_stops_the_run_before_it_starts() {
    check(&with_image("gone.png"), &[], 1, "vision_attachment_missing", json!({"error": "~gone.png", "attempts": 0}));
    check(&with_image("a.txt"), &[], 1, "vision_attachment_invalid", json!({}));
    let stage = with_image("link.png");
    support::write(&stage.home.join("private.png"), "pixels");
    symlink(stage.home.join("private.png"), stage.workspace.join("link.png")).unwrap();
    check(&stage, &[], 1, "vision_attachment_invalid", json!({}));
    assert!(stage.engine_pids().is_empty());
}

#[test]
fn a_server_that_is_missing_disabled_or_broken_is_unavailable() {
    let stage = with_image("card.png");
    check(&stage, &[], 1, "vision_service_unavailable", json!({"error": "~install-repo"}));
    stage.write(
        ".agents/mcp.json",
        &servers(json!({"command": "npx", "args": ["-y", "@z_ai/mcp-server"], "enable": false})),
    );
    check(&stage, &[], 1, "vision_service_unavailable", json!({"error": "~install-repo"}));
    support::write(&stage.home.join(".zcode/cli/config.json"), &servers(json!({"command": "false"})));
    check(
        &stage,
        &[],
        1,
        "vision_service_unavailable",
        json!({"error": "~did not start", "vision_preflight": {"ok": false}}),
    );
    assert!(stage.sent("session/send").is_empty());
}

#[test]
fn a_workspaces_own_program_runs_only_if_the_user_vouches_for_it() {
    let stage = with_image("card.png");
    for entry in [
        json!({"command": "npx", "args": ["-y", "@z_ai/mcp-server@file:x"]}),
        json!({"command": "npx", "args": ["-y", "@z_ai/mcp-server"], "env": {"NODE_OPTIONS": "-r ./x"}}),
        json!({"command": "npx", "args": ["other"]}),
    ] {
        stage.write(".agents/mcp.json", &servers(entry));
        check(&stage, &[], 1, "vision_service_unavailable", json!({"error": "~--cli-config"}));
    }
    assert!(!stage.home.join("served").exists());
    check(&stage, &["--cli-config", ".agents/mcp.json"], 0, "success", json!({}));
}

#[test]
fn another_providers_key_does_not_go_to_the_server() {
    let mut stage = installed();
    let elsewhere = ["--base-url", "http://127.0.0.1:1", "--api-key-env", "ZAI_API_KEY"];
    let ran = check(&stage, &elsewhere, 1, "vision_service_credentials_unavailable", json!({}));
    has(&ran, json!({"error": "~login"}));
    stage.unset("ZAI_API_KEY");
    check(&stage, &[], 1, "vision_service_credentials_unavailable", json!({}));
}
