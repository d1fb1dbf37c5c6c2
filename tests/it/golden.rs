//! Plays the story of each recorded Claude Code session, and compares what a client would see.
//! Every difference that is allowed here is listed in docs/sdk.md.

use serde_json::{Value, json};

use crate::support::*;

const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/golden/stream-json");

/// What clients read, where Claude Code sends it. The first are compared by value, the rest by type.
const SAME_VALUE: &str = "/subtype /is_error /terminal_reason /parent_tool_use_id /message/role /message/content/0/is_error \
    /message/content/0/name /request/tool_name /permission_denials/0/tool_name /event/index /event/content_block/type \
    /response/subtype /response/request_id /response/response/mode /response/response/still_queued /attempt \
    /compact_metadata/trigger /permissionMode";
const SAME_TYPE: &str = "/uuid /session_id /result /errors /duration_ms /duration_api_ms /num_turns /total_cost_usd \
    /modelUsage /permission_denials /api_error_status /usage/input_tokens /usage/output_tokens /usage/cache_read_input_tokens \
    /usage/cache_creation_input_tokens /message/id /message/model /message/content/0/text /message/content/0/thinking \
    /message/content/0/signature /message/content/0/id /message/content/0/input /message/content/0/tool_use_id \
    /request_id /request/input /request/tool_use_id /event/message/id /event/usage/output_tokens /cwd /model /tools \
    /mcp_servers /slash_commands /claude_code_version /apiKeySource /max_retries /retry_delay_ms /error_status \
    /compact_metadata/pre_tokens /response/error /response/response/commands /response/response/models/0/value \
    /response/response/mcpServers/0/status /response/response/totalTokens /response/response/maxTokens \
    /response/response/percentage /response/response/categories";

fn scenario() -> Value {
    let rule = |when: &str, steps: Value| json!({"when": when, "steps": steps});
    let note = json!({"write": {"path": "note.txt", "content": "hi\n"}});
    json!({"turns": [
        rule("CASE_ERROR", json!([{"provider_error": {"code": "1210"}}])),
        rule("CASE_RETRY", json!([{"provider_error": {"code": "1305", "times": 1}}, {"say": "Hello."}])),
        rule("CASE_MCP", json!([{"mcp": {"server": "calc", "tool": "add", "input": {"a": 2, "b": 3}}}, {"say": "{last_tool_result}"}])),
        rule("CASE_TOOL", json!([{"say": "Writing."}, note, {"say": "Done."}])),
        rule("CASE_SLOW", json!([{"say": "One "}, "stall"])),
        rule("CASE_THINK", json!([{"think": "Easy."}, {"say": "Four."}])),
        rule("CASE_RECALL", json!([{"say": "{history}"}])),
    ]})
}

/// Frames are compared in three lanes, since a reply to a request may overtake the conversation.
/// `None` for a frame that one side leaves out.
fn lane(frame: &Value) -> Option<(usize, String)> {
    let (kind, block) = (kind(frame), frame["message"]["content"][0]["type"].as_str());
    let delta = frame["event"]["delta"]["type"].as_str();
    let is_prompt = frame["message"]["content"][0]["text"].as_str().is_some_and(|text| text.starts_with("CASE_"));
    match kind.as_str() {
        "command_lifecycle" | "system/status" | "system/thinking_tokens" | "system/session_state_changed" => None,
        "control_request/mcp_message" | "control_request/hook_callback" => None,
        "user" if block != Some("tool_result") && !is_prompt => None,
        _ if delta == Some("signature_delta") => None,
        "system/init" => Some((1, kind)),
        "control_response" => Some((2, kind)),
        _ => Some((0, format!("{kind} {}", block.or(delta).unwrap_or_default()))),
    }
}

fn lanes(frames: &[Value]) -> [Vec<(String, &Value)>; 3] {
    let mut lanes: [Vec<(String, &Value)>; 3] = Default::default();
    for (frame, (lane, label)) in frames.iter().filter_map(|frame| Some((frame, lane(frame)?))) {
        if !(label.ends_with("_delta") && lanes[lane].last().is_some_and(|(last, _)| *last == label)) {
            lanes[lane].push((label, frame));
        }
    }
    lanes
}

/// Reads until we have said as much as Claude Code had, serving the in-process MCP server on the way.
fn catch_up(bridge: &mut Bridge, theirs: &[Value]) {
    let [conversation, _, replies] = lanes(theirs).map(|lane| lane.len());
    while matches!(lanes(&bridge.seen), [ours, _, answered] if ours.len() < conversation || answered.len() < replies) {
        let frame = bridge.next().unwrap_or_else(|| panic!("ended early: {:#?}", bridge.seen));
        if kind(&frame) == "control_request/mcp_message" {
            let result = json!({
                "protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "calc", "version": "1"},
                "tools": [{"name": "add", "inputSchema": {"type": "object"}}], "content": [{"type": "text", "text": "5"}],
            });
            bridge.respond(&frame, json!({"mcp_response": {"jsonrpc": "2.0", "id": 0, "result": result}}));
        }
    }
}

fn play(name: &str) {
    let stage = Stage::new(scenario());
    let text = std::fs::read_to_string(format!("{GOLDEN}/{name}")).unwrap();
    let text = text.replace("/workspace", stage.workspace.to_str().unwrap());
    let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let args: Vec<&str> = lines[0]["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap()).collect();
    if name == "resume.jsonl" {
        stage.ask("heron", &["--session-id", args.last().unwrap().trim_start_matches("--resume=")]);
    }

    let (mut bridge, mut theirs) = (stage.claw(&args), Vec::<Value>::new());
    for line in &lines[1..] {
        let mut frame = line["frame"].clone();
        match line["dir"].as_str().unwrap() {
            // Claude Code repeats a provider's error as a message of the model's.
            "out" if frame["type"] == "assistant" && !frame["error"].is_null() => {}
            "out" => theirs.push(frame),
            "in" if frame["type"] != "control_response" => {
                catch_up(&mut bridge, &theirs);
                frame["request"].as_object_mut().and_then(|request| request.remove("hooks"));
                bridge.send(frame);
            }
            "in" if frame["response"]["response"]["behavior"].is_string() => {
                catch_up(&mut bridge, &theirs);
                let asked = bridge.all("control_request/can_use_tool").pop().unwrap().clone();
                bridge.respond(&asked, frame["response"]["response"].clone());
            }
            "exit" => {
                catch_up(&mut bridge, &theirs);
                let expected = if name == "resume-unknown.jsonl" { json!(3) } else { line["code"].clone() };
                assert_eq!(bridge.close(), expected, "{name}");
            }
            _ => {}
        }
    }

    for (ours, theirs) in lanes(&bridge.seen).iter().zip(lanes(&theirs)) {
        let labels = |lane: &[(String, &Value)]| lane.iter().map(|(label, _)| label.clone()).collect::<Vec<_>>();
        assert_eq!(labels(ours), labels(&theirs), "{name}");
        for ((label, ours), (_, theirs)) in ours.iter().zip(theirs) {
            let sent = |list: &'static str| {
                let fields = list.split_whitespace().filter_map(|at| Some((at, theirs.pointer(at)?, ours.pointer(at))));
                fields
                    .filter(|(_, theirs, _)| !theirs.is_null())
                    .map(|(at, theirs, ours)| (at, theirs, ours.unwrap_or(&Value::Null)))
            };
            for (at, theirs, ours) in sent(SAME_VALUE).chain(sent("/user_message_uuids").filter(|_| label == "result "))
            {
                assert_eq!(ours, theirs, "{name}: {label} {at}");
            }
            for (at, theirs, ours) in sent(SAME_TYPE) {
                assert_eq!(std::mem::discriminant(ours), std::mem::discriminant(theirs), "{name}: {label} {at}");
            }
        }
    }
}

#[test]
#[ignore = "reads ../shared"]
fn every_story_gives_the_frames_that_claude_code_gave() {
    let names = std::fs::read_dir(GOLDEN).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    let stories: Vec<_> =
        names.filter(|name| name.ends_with(".jsonl")).map(|name| std::thread::spawn(move || play(&name))).collect();
    assert_eq!(stories.into_iter().filter_map(|story| story.join().ok()).count(), 12);
}
