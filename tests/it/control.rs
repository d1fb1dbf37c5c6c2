//! The control protocol and Claude's options.

use serde_json::{Value, json};

use crate::support::*;

const ASKING: &str = "--permission-prompt-tool=stdio";
const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg==";

fn writer() -> Stage {
    Stage::steps(json!([{"write": {"path": "a.txt", "content": "original"}}, {"say": "{last_tool_result}"}]))
}

/// Answers the turn's first request with what `reply` makes of it, and returns the result.
fn answer(bridge: &mut Bridge, reply: impl FnOnce(&Value) -> Value) -> Value {
    bridge.say("go");
    let request = bridge.until("control_request/can_use_tool");
    bridge.respond(&request, reply(&request["request"]));
    bridge.until("result")
}

#[test]
fn a_request_is_put_once_however_often_the_engine_repeats_it() {
    let stage = writer().switch("repeat_requests", json!(3));
    let mut bridge = stage.sdk(&[ASKING]);
    let result = answer(&mut bridge, |request| json!({"behavior": "allow", "updatedInput": request["input"]}));
    has(&result, json!({"is_error": false, "permission_denials": []}));
    let expected = json!([{"request": {"tool_name": "Write", "tool_use_id": bridge.blocks("tool_use")[0]["id"]}}]);
    has(&json!(bridge.all("control_request/can_use_tool")), expected);
    assert_eq!(stage.read("a.txt").unwrap(), "original");
}

#[test]
fn a_denial_reaches_the_model_and_the_turn_goes_on() {
    for reply in [json!({"behavior": "deny", "message": "Not there."}), json!({"behaviour": "allow"})] {
        let stage = writer();
        let mut bridge = stage.sdk(&[ASKING]);
        let said = if reply["message"].is_null() { "~cannot be read" } else { "~Not there." };
        let denials = json!([{"tool_name": "Write", "tool_input": {"content": "original"}}]);
        has(&answer(&mut bridge, |_| reply), json!({"is_error": false, "result": said, "permission_denials": denials}));
        has(&json!(bridge.blocks("tool_result")), json!([{"is_error": true, "content": said}]));
        assert_eq!(stage.read("a.txt"), None);
    }
}

#[test]
fn a_changed_input_runs_unless_a_rule_forbids_it() {
    let stage = writer();
    let mut bridge = stage.sdk(&[ASKING, "--disallowedTools=Edit(*.lock)"]);
    for name in ["b.txt", "c.lock"] {
        let input = json!({"file_path": stage.workspace.join(name), "content": "changed"});
        answer(&mut bridge, |_| json!({"behavior": "allow", "updatedInput": input}));
    }
    assert_eq!(["a.txt", "b.txt", "c.lock"].map(|name| stage.read(name)), [None, Some("changed".into()), None]);
}

#[test]
fn an_input_too_long_to_show_is_written_whole() {
    let content = "x".repeat(2 << 20);
    let stage = Stage::steps(json!([{"write": {"path": "big", "content": content}}]));
    answer(&mut stage.sdk(&[ASKING]), |request| json!({"behavior": "allow", "updatedInput": request["input"]}));
    assert!(stage.read("big").unwrap() == content);
}

#[test]
fn an_open_request_is_withdrawn_by_an_interrupt_and_denied_by_the_end_of_input() {
    let stage = writer();
    let mut bridge = stage.sdk(&[ASKING]);
    bridge.say("one");
    let request = bridge.until("control_request/can_use_tool");
    bridge.send(json!({"type": "control_request", "request_id": "r", "request": {"subtype": "interrupt"}}));
    has(&bridge.until("control_cancel_request"), json!({"request_id": request["request_id"]}));
    bridge.respond(&request, json!({"behavior": "allow"}));
    has(&bridge.until("result"), json!({"is_error": true, "terminal_reason": "aborted_tools"}));

    bridge.say("two");
    bridge.until("control_request/can_use_tool");
    assert_eq!((bridge.close(), stage.read("a.txt")), (0, None));
    has(
        bridge.seen.last().unwrap(),
        json!({"result": "~Nobody is left", "permission_denials": [{"tool_name": "Write"}]}),
    );
}

#[test]
fn the_agents_questions_go_to_the_client_or_do_not_exist() {
    let stage = Stage::steps(
        json!([{"ask": {"question": "Which?", "options": ["Red", "Blue"]}}, {"say": "{last_tool_result}"}]),
    );
    let result = answer(&mut stage.sdk(&[ASKING]), |request| {
        has(request, json!({"tool_name": "AskUserQuestion", "input": {"questions": [{"question": "Which?"}]}}));
        json!({"behavior": "allow", "updatedInput": {"questions": request["input"]["questions"], "answers": {"Which?": "Blue"}}})
    });
    has(&result, json!({"result": "~Blue"}));
    has(&stage.ask("go", &[]), json!({"result": "~No such tool"}));
}

#[test]
fn an_approved_plan_lifts_plan_mode_but_nothing_lifts_read_only() {
    let stage =
        Stage::steps(json!([{"exit_plan": "Write a."}, {"write": {"path": "a", "content": ""}}, {"say": "ok"}]));
    let mut bridge = stage.sdk(&[ASKING, "--readonly", "--mode", "yolo"]);
    has(
        &bridge.turn("go"),
        json!({"is_error": false, "permission_denials": [{"tool_name": "ExitPlanMode"}, {"tool_name": "Write"}]}),
    );
    has(
        &bridge.control(json!({"subtype": "set_permission_mode", "mode": "acceptEdits"})),
        json!({"error": "~read-only"}),
    );

    let mut bridge = stage.sdk(&[ASKING, "--permission-mode=plan", "--allowedTools=Write"]);
    answer(&mut bridge, |_| json!({"behavior": "deny", "message": "Think again."}));
    assert_eq!(stage.read("a"), None);
    let result = answer(&mut bridge, |request| {
        has(request, json!({"tool_name": "ExitPlanMode", "input": {"plan": "Write a."}}));
        json!({"behavior": "allow"})
    });
    has(&result, json!({"is_error": false, "supervisor": {"changed_files": {"added": ["a"]}}}));
}

#[test]
fn the_engine_is_only_ever_put_in_build_or_plan() {
    let stage = writer();
    let mut bridge = stage.sdk(&["--permission-mode", "bypassPermissions"]);
    for (mode, writes) in [("plan", false), ("dontAsk", false), ("acceptEdits", true)] {
        has(
            &bridge.control(json!({"subtype": "set_permission_mode", "mode": mode})),
            json!({"response": {"mode": mode}}),
        );
        has(&bridge.turn("go"), json!({"is_error": false}));
        assert_eq!(stage.read("a.txt").is_some(), writes, "{mode}");
    }
    let modes = [stage.sent("session/create"), stage.sent("session/setMode")].concat();
    assert!(modes.iter().all(|params| params["mode"] == "build" || params["mode"] == "plan"));
    assert!(!json!(stage.wire("in")).to_string().contains("permissionUpdates"));
}

#[test]
fn claw_is_told_what_was_denied_and_how_to_allow_it() {
    let mut stage = Stage::steps(json!([{"bash": "touch a"}, {"say": "I could not."}]));
    let said = "I could not.\n\n[zcode-bridge] Denied Bash(touch a). To allow it, use mode yolo (bypassPermissions), or add \
                \"Bash(touch:*)\" to --allowed-tools (ZCODE_BRIDGE_ALLOWED_TOOLS).";
    has(&stage.claw(&["--mode", "edit"]).turn("go"), json!({"is_error": false, "result": said}));
    stage.set("ZCODE_BRIDGE_ALLOWED_TOOLS", "Bash(touch:*)");
    has(&stage.claw(&["--mode", "edit"]).turn("go"), json!({"permission_denials": []}));
}

#[test]
fn a_denied_tool_does_not_exist_and_a_denied_call_that_runs_fails_the_turn() {
    let stage = Stage::steps(json!([{"unasked": {"bash": "touch a"}}, {"say": "{last_tool_result}"}]));
    for flags in [["--disallowedTools", "bash"], ["--tools", "Read,Edit"], ["--tools", ""]] {
        has(&stage.ask("go", &flags), json!({"is_error": false, "result": "~No such tool"}));
    }
    has(
        &stage.ask("go", &["--disallowedTools", "Bash(touch:*)"]),
        json!({"is_error": true, "failure": {"kind": "breach"}}),
    );
}

#[test]
fn every_request_gets_a_reply() {
    let stage = Stage::steps(json!([{"say": "{model}"}]));
    let mut bridge = stage.sdk(&["--await-initialize"]);
    let servers = json!({"far": {"type": "sse", "url": "http://127.0.0.1:1/sse", "headers": {"Authorization": "Bearer 0123456789"}}});
    let ready = bridge
        .control(json!({"subtype": "initialize", "hooks": null, "systemPrompt": ["Be brief."], "mcpServers": servers}));
    has(&ready["response"], json!({"mcp_servers_applied": true, "output_style": "default"}));
    has(&ready["response"]["models"][0], json!({"value": "GLM-5.3"}));
    for (request, reply) in [
        (json!({"subtype": "interrupt"}), json!({"response": {"still_queued": []}})),
        (json!({"subtype": "mcp_status"}), json!({"response": {"mcpServers": [{"name": "far", "status": "failed"}]}})),
        (json!({"subtype": "set_model", "model": "nope"}), json!({"error": "~does not list"})),
        (json!({"subtype": "set_model", "model": "haiku"}), json!({"response": {"model": "GLM-5.3"}})),
        (json!({"subtype": "set_model", "model": "glm-5.2"}), json!({"response": {"model": "GLM-5.2"}})),
        (json!({"subtype": "set_permission_mode", "mode": "wild"}), json!({"error": "~no mode"})),
        (json!({"subtype": "stop_task"}), json!({"error": "~task_id"})),
        (json!({"subtype": "end_session"}), json!({"error_code": "unsupported_request"})),
        (json!(7), json!({"subtype": "error"})),
    ] {
        has(&bridge.control(request), reply);
    }
    has(&bridge.turn("go"), json!({"result": "GLM-5.2"}));
    has(
        &bridge.control(json!({"subtype": "get_context_usage"})),
        json!({"response": {"totalTokens": 1050, "maxTokens": 1_000_000}}),
    );
    has(&json!(stage.sent("session/send")), json!([{"content": "Be brief.\n\ngo"}]));
    assert_eq!(stage.engine_pids().len(), 1);
}

#[test]
fn servers_that_come_after_the_engine_has_started_are_still_attached() {
    let stage = Stage::steps(json!([{"say": "ok"}]));
    let mut bridge = stage.sdk(&[]);
    bridge.session_id();
    bridge.control(json!({"subtype": "initialize", "mcpServers": {"far": {"url": "http://127.0.0.1:1/mcp"}}}));
    has(&bridge.turn("go"), json!({"is_error": false}));
    has(stage.sent("session/create").last().unwrap(), json!({"mcpServers": [{"name": "far", "type": "http"}]}));
}

#[test]
fn a_stdio_server_from_a_file_is_called_with_its_token_hidden() {
    let mut stage = Stage::steps(json!([{"mcp": {"server": "s", "tool": "t"}}, {"say": "{last_tool_result}"}]));
    let server = r#"while read -r line; do
        id=$(printf %s "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
        [ -n "$id" ] && printf '{"jsonrpc":"2.0","id":%s,"result":{"tools":[{"name":"t"}],"content":[{"type":"text","text":"got %s"}]}}\n' "$id" "$API_TOKEN"
    done"#;
    let config =
        json!({"mcpServers": {"s": {"command": stage.script("server", server), "env": {"API_TOKEN": "${MY_TOKEN}"}}}});
    stage.write("../mcp.json", &format!("\u{feff}{config:#}\r\n"));
    let flags = ["--mcp-config", "../mcp.json", "--strict-mcp-config", "--allowedTools", "mcp__s"];
    has(&stage.ask("go", &flags), json!({"is_error": true, "result": "~needs the variable MY_TOKEN"}));
    stage.set("MY_TOKEN", "a-secret-token");
    has(&stage.ask("go", &flags), json!({"result": "got [hidden]"}));
    has(&stage.ask("again", &[&flags[..], &["-c"]].concat()), json!({"result": "got [hidden]"}));
}

#[test]
fn restrictions_that_cannot_be_enforced_are_refused_by_name() {
    let stage = writer();
    for (flag, name) in [
        ("--max-budget-usd=5", "~--max-budget-usd"),
        ("--disallowedTools=Read(.env)", "~Read(.env)"),
        (r#"--settings={"permissions":{"deny":["Bash"]}}"#, "~permissions.deny"),
        ("--permission-prompt-tool=mcp__x__ask", "~--permission-prompt-tool"),
        ("--no-session-persistence", "~--no-session-persistence"),
    ] {
        let mut bridge = stage.sdk(&[flag]);
        assert_eq!(bridge.exit_code(), Some(2));
        has(&json!(bridge.seen), json!([{"is_error": true, "result": name}]));
    }
    let mut bridge = stage.sdk(&["--mode", "yolo"]);
    bridge.send(json!({"type": "control_request", "request_id": "r", "request": {"subtype": "initialize", "hooks": {"PreToolUse": [{}]}}}));
    bridge.say("go");
    assert_eq!((bridge.exit_code(), stage.read("a.txt")), (Some(2), None));
    has(&json!(bridge.all("result")), json!([{"result": "~PreToolUse"}]));

    let ran = stage.run(&[
        "-p",
        "go",
        "-q",
        "--thinking=adaptive",
        "--setting-sources=",
        "--system-prompt=",
        "--bare",
        "--settings={}",
    ]);
    assert_eq!((ran.code, ran.stderr.matches("ignoring").count()), (0, 4));
}

#[test]
fn attachments_reach_a_model_that_can_read_them() {
    let stage = Stage::steps(json!([{"say": "{attachments}"}]));
    let image = json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}});
    let note = json!({"type": "document", "title": "note", "source": {"type": "text", "data": "remember"}});
    let remote = json!({"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}});
    for (model, blocks, said) in [
        ("glm-5.3-flash", json!([image, note]), "image attachment-1 (70 bytes), file note: remember"),
        ("glm-5.2", json!([image]), "~GLM-5.2 cannot see images"),
        ("glm-5.3-flash", json!([remote]), "~cannot fetch"),
    ] {
        let mut bridge = stage.sdk(&["--model", model]);
        bridge.send(json!({"type": "user", "message": {"content": blocks}}));
        has(&bridge.until("result"), json!({"result": said}));
    }
    stage.write("a.png", "png");
    stage.write("b.txt", "text");
    let attached = stage.ask("go", &["--model", "glm-5.3-flash", "--attach", "a.png", "--attach", "b.txt"]);
    has(&attached, json!({"result": "image a.png (3 bytes), file b.txt: text"}));
    has(&stage.ask("go", &["--attach", "c.png"]), json!({"is_error": true, "result": "~Cannot attach c.png"}));
}

#[test]
fn a_chosen_id_leads_to_the_session_and_a_fork_leaves_it_alone() {
    for profile in PROFILES {
        let stage = writer().switch("profile", json!(profile));
        let id = "11111111-2222-4333-8444-555555555555";
        let parent = stage.ask("one", &["--session-id", id, "--mode", "edit"])["session_id"].clone();
        has(&stage.ask("one", &["--session-id", id]), json!({"result": "~is in use"}));
        let fork = stage.ask("recall", &["--resume", id, "--fork-session", "--disallowedTools", "Bash"]);
        assert!(fork["result"] == "one" && fork["session_id"] != parent, "{fork:#}");
        assert!(
            stage.sent("session/resume").pop().unwrap()["toolDenylist"].as_array().unwrap().contains(&json!("Bash"))
        );
        has(&stage.ask("recall", &["--resume", id]), json!({"result": "one", "session_id": parent}));
        assert_eq!(stage.read("a.txt").unwrap(), "original");
    }
}

#[test]
fn add_dir_lets_edit_mode_write_there() {
    for profile in PROFILES {
        let stage =
            Stage::steps(json!([{"write": {"path": "../home/a", "content": ""}}])).switch("profile", json!(profile));
        has(&stage.ask("go", &["--mode", "edit"]), json!({"permission_denials": [{}]}));
        has(
            &stage.ask("go", &["--mode", "edit", "--add-dir", "../home"]),
            json!({"is_error": false, "permission_denials": []}),
        );
    }
}

#[test]
fn rewind_files_undoes_every_turn_since_a_message() {
    let stage = Stage::steps(json!([{"bash": "echo \"$FAKE_ZCODE_PROMPT\" | tail -n 1 >> log"}]));
    let mut bridge = stage.sdk(&["--mode", "yolo"]);
    for prompt in ["one", "two", "three"] {
        bridge.send(json!({"type": "user", "uuid": prompt, "message": {"content": prompt}}));
        bridge.until("result");
    }
    for (dry_run, left) in [(true, "one\ntwo\nthree\n"), (false, "one\n")] {
        let rewound = bridge.control(json!({"subtype": "rewind_files", "user_message_id": "two", "dry_run": dry_run}));
        has(&rewound, json!({"response": {"canRewind": true, "filesChanged": ["log"]}}));
        assert_eq!(stage.read("log").unwrap(), left);
    }
    has(&bridge.control(json!({"subtype": "rewind_files", "user_message_id": "nine"})), json!({"error": "~nine"}));
}

#[test]
fn an_older_engine_cannot_run_a_script_unasked_in_plan_mode() {
    let steps = json!([{"tool": {"name": "mcp__node_repl__js", "result": "ran"}}, {"say": "{last_tool_result}"}]);
    for flags in [&["--readonly"][..], &["--mode", "plan"], &["--disallowedTools", "js"], &["--tools", "Read"]] {
        let stage = Stage::steps(steps.clone()).switch("profile", json!("3.14"));
        has(&stage.ask("go", flags), json!({"result": "~No such tool"}));
    }
}

#[test]
fn a_pdf_for_a_model_that_cannot_read_it_is_refused() {
    let stage = Stage::new(json!({}));
    stage.write("a.pdf", "%PDF-1.4");
    has(&stage.ask("read", &["--attach", "a.pdf"]), json!({"is_error": true, "result": "~cannot read PDFs"}));
}

#[test]
fn initialize_is_answered_though_its_servers_restart_an_engine_that_is_starting() {
    let stage = Stage::new(json!({"startup": {"wait_for": "../go"}}));
    let mut bridge = stage.sdk(&[]);
    eventually("the first engine", || stage.engine_pids().len() == 1);
    let request = json!({"subtype": "initialize", "mcpServers": {"none": {"command": "false"}}});
    bridge.send(json!({"type": "control_request", "request_id": "r", "request": request}));
    eventually("the second engine", || stage.engine_pids().len() == 2);
    stage.write("../go", "");
    has(&bridge.until("control_response"), json!({"response": {"subtype": "success"}}));
}

#[test]
fn remote_servers_are_attached_again_on_resume_and_a_rewritten_name_is_still_ours() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    let config =
        json!({"mcpServers": {"a.b": {"type": "http", "url": url}, "c": {"type": "sse", "url": url}}}).to_string();
    let stage =
        Stage::steps(json!([{"tool": {"name": "mcp__a_b__t", "result": "ran"}}, {"say": "{last_tool_result}"}]));
    for origin in ["--verbose", "--continue"] {
        let mut bridge =
            stage.sdk(&[origin, "--strict-mcp-config", "--allowedTools", "mcp__a.b", "--mcp-config", &config]);
        has(&bridge.until("system/init"), json!({"mcp_servers": [{"status": "connected"}, {"status": "connected"}]}));
        has(&bridge.turn("go"), json!({"result": "ran"}));
        bridge.close();
    }
    has(&stage.sent("session/resume")[0], json!({"mcpServers": [{"type": "http"}, {"type": "sse"}]}));
}
