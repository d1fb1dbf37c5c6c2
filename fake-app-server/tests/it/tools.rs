//! Tool calls, their permissions, and MCP.

use serde_json::{Value, json};

use crate::host::World;

fn write_and_report() -> Value {
    json!([{"write": {"path": "src/a.txt", "content": "a"}}, {"say": "{last_tool_result}"}])
}

#[test]
fn tools_have_real_effects_and_each_step_costs_the_same() {
    let world = World::playing(json!([
        {"think": "Let me see."},
        {"write": {"path": "a.txt", "content": "one two"}},
        {"edit": {"path": "a.txt", "old": "two", "new": "three"}},
        {"parallel": [{"bash": "printf \" $FAKE_ZCODE_PROMPT\" >> a.txt"}, {"read": "a.txt"}]},
        {"say": "{last_tool_result}"},
    ]));
    let mut host = world.session();
    assert_eq!(host.turn("four"), "one three four");
    let end = host.all("turn.completed")[0];
    assert_eq!(end["toolCallCount"], 4);
    assert_eq!([&end["usage"]["inputTokens"], &end["usage"]["cacheReadTokens"]], [4000, 3200]);
    assert_eq!(host.all("interaction/requestPermission").len(), 3);
    assert_eq!(host.all("tool:scheduled")[0]["inputOmitted"], true);
}

#[test]
fn each_mode_asks_as_the_engine_does() {
    let asked = "interaction/requestPermission permission.requested permission.resolved tool:result";
    for (mode, story) in [
        ("build", asked),
        ("edit", "tool:result"),
        ("yolo", "tool:result"),
        ("plan", "permission.resolved"),
        ("auto", "permission.resolved"),
    ] {
        let world = World::playing(write_and_report());
        let mut host = world.start();
        host.open(json!({"mode": mode}));
        host.turn("go");
        assert_eq!(host.story(&["interaction", "permission", "tool:result"]), story, "{mode}");
        assert_eq!(world.path("work/src/a.txt").exists(), story.ends_with("result"));
    }
}

#[test]
fn a_denied_or_malformed_reply_leaves_only_a_batch() {
    for (reply, reason) in [
        (json!({"decision": "deny", "reason": "Not there"}), "Not there"),
        (json!({"optionId": "allow_once"}), "Permission request failed"),
        (json!({"decision": "allow", "reason": null}), "Permission request failed"),
    ] {
        let world = World::playing(write_and_report());
        let mut host = world.session();
        host.reply = Some(reply);
        assert_eq!(host.turn("go"), reason);
        assert_eq!(host.story(&["tool:"]), "tool:scheduled tool:batch");
        assert_eq!(world.read("work/src/a.txt"), None);
    }
}

#[test]
fn a_modified_input_is_what_runs() {
    let world = World::playing(write_and_report());
    let mut host = world.session();
    let input = json!({"file_path": world.path("work/b.txt"), "content": "b"});
    host.reply = Some(json!({"decision": "modify", "modifiedInput": input}));
    host.turn("go");
    assert_eq!([world.read("work/src/a.txt"), world.read("work/b.txt")], [None, Some("b".into())]);
}

#[test]
fn an_unanswered_request_is_repeated_under_new_ids() {
    let world = World::new("4.0", json!({"repeat_requests": 1, "turns": [{"steps": write_and_report()}]}));
    let mut host = world.session();
    host.reply = None;
    host.send("go");
    let copies = [(); 3].map(|()| host.until("interaction/requestPermission"));
    assert_eq!(copies[0]["params"], copies[2]["params"]);
    assert_ne!(copies[0]["id"], copies[2]["id"]);
    host.write(json!({"id": copies[1]["id"], "result": {"decision": "allow"}}));
    host.write(json!({"id": copies[0]["id"], "result": {"decision": "deny"}}));
    host.end();
    assert_eq!(world.read("work/src/a.txt").unwrap(), "a");
}

#[test]
fn a_stored_rule_outlives_its_session() {
    let world = World::playing(write_and_report());
    let mut host = world.session();
    let update = json!({"type": "addRules", "behavior": "allow", "rules": [{"toolName": "Write"}]});
    host.reply = Some(json!({"decision": "allow", "permissionUpdates": [update]}));
    host.turn("go");
    let mut host = world.session();
    host.turn("go");
    assert_eq!(host.story(&["interaction", "tool:result"]), "tool:result");
}

#[test]
fn tool_lists_remove_tools_until_a_resume_forgets_them() {
    let world = World::playing(json!([{"unasked": {"bash": "printf ran"}}, {"say": "{last_tool_result}"}]));
    for lists in [json!({"toolDenylist": ["Bash"]}), json!({"toolAllowlist": ["Read"]})] {
        let mut host = world.start();
        host.open(lists);
        assert_eq!(host.turn("go"), "No such tool available: Bash");
        host.on_session("session/close", json!({}));
        host.resume(&host.session.clone());
        assert_eq!(host.turn("go"), "ran");
        assert_eq!(host.story(&["interaction"]), "");
    }
}

#[test]
fn a_question_returns_its_answer() {
    let ask = json!({"ask": {"question": "Which?", "options": ["a", "b"]}});
    let world = World::playing(json!([ask, {"say": "{last_tool_result}"}]));
    let mut host = world.session();
    host.reply = Some(json!({"action": "accept", "content": {"answers": {"Which?": ["a", "b"]}}}));
    assert_eq!(host.turn("go"), "a, b");
}

#[test]
fn only_an_approved_plan_lets_writes_through() {
    let write = json!({"write": {"path": "a.txt", "content": "a"}});
    for (reply, response, written) in [
        (json!({"action": "accept", "content": {"answer": "approve"}}), "done", true),
        (json!({"action": "accept", "content": {"answer": "shorter"}}), "done", false),
        (json!({"action": "decline"}), "", false),
    ] {
        let world = World::playing(json!(["enter_plan", {"exit_plan": "Write."}, write, {"say": "done"}]));
        let mut host = world.start();
        host.open(json!({"mode": "yolo"}));
        host.reply = Some(reply);
        assert_eq!(host.turn("go"), response);
        assert_eq!(world.path("work/a.txt").exists(), written);
    }
}

const MCP_SERVER: &str = r#"
read -r _; echo '{"jsonrpc":"2.0","id":1,"result":{}}'
read -r _; read -r _; echo '{"jsonrpc":"2.0","id":2,"result":{"tools":[{"name":"greet"}]}}'
read -r call; echo "$call" > call.json
echo '{"jsonrpc":"2.0","id":3,"result":{"content":[{"type":"text","text":"'$WORD'"}]}}'
"#;

fn stdio_server() -> Value {
    json!({"name": "local", "command": "sh", "args": ["-c", MCP_SERVER], "env": [{"name": "WORD", "value": "hello"}]})
}

#[test]
fn a_stdio_server_is_really_called() {
    let call = json!({"mcp": {"server": "local", "tool": "greet", "input": {"who": "you"}}});
    let world = World::playing(json!([call, {"say": "{last_tool_result}"}]));
    let mut host = world.start();
    host.open(json!({"mcpServers": [stdio_server()]}));
    assert_eq!(host.turn("go"), "hello");
    assert_eq!(host.all("interaction/requestPermission")[0]["toolName"], "mcp__local__greet");
    let call: Value = serde_json::from_str(&world.read("work/call.json").unwrap()).unwrap();
    assert_eq!(call["params"], json!({"name": "greet", "arguments": {"who": "you"}}));
}

#[test]
fn mcp_list_reports_its_own_connections() {
    let world = World::new("4.0", json!({}));
    let mut host = world.start();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    let servers = json!([
        stdio_server(),
        {"name": "web", "type": "http", "url": url, "headers": []},
        {"name": "gone", "command": world.path("none"), "args": [], "env": []},
    ]);
    for (mode, expected) in [
        ("status", ["disconnected"; 3]),
        ("connect", ["connected", "connected", "failed"]),
        ("status", ["connected", "connected", "failed"]),
    ] {
        let list = host.on_workspace("mcp/list", json!({"mcpServers": servers, "mode": mode}));
        assert_eq!(["local", "web", "gone"].map(|name| &list["statuses"][name]["status"]), expected);
    }
}
