//! Turns and their frames, in both dialects and on every generation of the engine.

use serde_json::json;

use crate::support::*;

#[test]
fn a_conversation_and_its_resume_pass_on_every_generation() {
    for profile in PROFILES {
        let mut stage = Stage::steps(json!([{"write": {"path": "a.txt", "content": "é"}}, {"say": "{model} {level}"}]));
        stage.set("FAKE_ZCODE_PROFILE", profile);
        let mut bridge = stage.claw(&["--mode", "edit", "--model", "zai/glm-5.3-flash"]);
        let id = bridge.session_id();
        assert!(id.starts_with("sess_"));
        has(&bridge.turn("one 一"), json!({"is_error": false, "result": "~GLM-5.3-Flash", "session_id": id}));
        has(&bridge.turn("two"), json!({"is_error": false, "supervisor": {"state": "success", "turn": 2}}));
        assert_eq!((bridge.close(), stage.read("a.txt").unwrap().as_str()), (0, "é"));

        let mut resumed = stage.claw(&["--resume", &id]);
        has(&resumed.until("system/init"), json!({"session_id": id, "model": "GLM-5.3-Flash"}));
        has(&resumed.turn("recall"), json!({"result": "one 一 | two", "supervisor": {"turn": 3}}));
        resumed.close();
        has(&stage.ask("recall", &["--continue"]), json!({"result": "one 一 | two | recall", "session_id": id}));
    }
}

#[test]
fn claw_gets_one_frame_for_each_thing_that_it_counts() {
    let stage = Stage::steps(
        json!([{"think": "Hm."}, {"say": "First this."}, {"bash": "echo hi"}, {"read": "missing"}, {"say": "Done."}]),
    );
    let mut bridge = stage.claw(&["--mode", "build"]);
    let result = bridge.turn("go");
    let usage = json!({"input_tokens": 600, "cache_read_input_tokens": 2400, "output_tokens": 150});
    has(&result, json!({"subtype": "success", "result": "Done.", "num_turns": 3, "usage": usage}));
    assert_eq!(bridge.live_text(), "First this.Done.");
    assert_eq!((bridge.all("user").len(), bridge.all("tool_use").len()), (1, 0));
    has(&json!(bridge.blocks("thinking")), json!([{"thinking": "Hm.", "signature": ""}]));
    has(
        &json!(bridge.blocks("tool_use")),
        json!([{"name": "Bash", "input": {"command": "echo hi"}}, {"name": "Read"}]),
    );
    has(&json!(bridge.all("tool_result")), json!([{"content": "~hi", "is_error": false}, {"is_error": true}]));
    assert!(bridge.all("stream_event/message_delta").iter().all(|frame| frame["event"].get("usage").is_none()));
}

#[test]
fn the_claude_dialect_has_no_deltas_or_echo_unless_asked() {
    let stage = Stage::steps(json!([{"bash": "echo hi"}, {"say": "Done."}]));
    let mut bridge = stage.sdk(&[]);
    bridge.turn("one");
    bridge.turn("two");
    let turn = ["system/init", "assistant", "user", "assistant", "result"];
    assert_eq!(bridge.seen.iter().map(kind).collect::<Vec<_>>(), [turn, turn].concat());
    has(
        bridge.seen.last().unwrap(),
        json!({"usage": {"input_tokens": 400}, "modelUsage": {"GLM-5.3": {"inputTokens": 800}}}),
    );
}

#[test]
fn the_answer_appears_once_however_the_engine_streams_it() {
    for deltas in ["words", "none", "repeated", "anonymous"] {
        let stage = Stage::steps(json!([{"say": "again again again"}])).switch("deltas", json!(deltas));
        let mut bridge = stage.claw(&[]);
        has(&bridge.turn("go"), json!({"result": "again again again"}));
        assert_eq!(bridge.live_text(), "again again again", "{deltas}");
        has(&json!(bridge.blocks("text")), json!([{"text": "go"}, {"text": "again again again"}]));
    }
}

#[test]
fn retracted_text_reaches_no_message() {
    let stage = Stage::steps(json!([{"retract": "Wrong start"}, {"say": "Right."}]));
    let mut bridge = stage.sdk(&["--include-partial-messages"]);
    has(&bridge.turn("go"), json!({"result": "Right.", "num_turns": 1}));
    has(&json!(bridge.blocks("text")), json!([{"text": "Right."}]));
    assert_eq!(bridge.all("system/retracted").len(), 1);
    assert_eq!(bridge.all("stream_event/message_start").len(), bridge.all("stream_event/message_stop").len());
}

#[test]
fn turns_follow_each_other_whenever_the_engine_says_that_it_is_ready() {
    for order in [json!("before"), json!("after"), json!({"after_ms": 150}), json!("never")] {
        let stage = Stage::steps(json!([{"say": "{prompt}"}]))
            .switch("prompt_completed", order)
            .switch("late_accept", json!(true));
        let mut bridge = stage.sdk(&[]);
        for prompt in ["one", "two"] {
            has(&bridge.turn(prompt), json!({"is_error": false, "result": prompt}));
        }
    }
}

#[test]
fn prompts_sent_together_get_a_result_each_in_order() {
    let stage = Stage::steps(json!([{"say": "{prompt}"}]));
    let mut bridge = stage.sdk(&[]);
    for (uuid, text) in [("a", "one"), ("b", " "), ("c", "three")] {
        bridge.send(json!({"type": "user", "uuid": uuid, "message": {"content": text}}));
    }
    assert_eq!(bridge.close(), 0);
    let expected = json!([
        {"user_message_uuids": ["a"], "result": "one"},
        {"user_message_uuids": ["b"], "result": "~The prompt is empty", "is_error": true},
        {"user_message_uuids": ["c"], "result": "three"},
    ]);
    has(&json!(bridge.all("result")), expected);
}

#[test]
fn in_the_claw_dialect_a_prompt_during_a_turn_shares_its_result() {
    let stage = Stage::steps(json!([{"wait_for": "go"}, {"say": "{prompt}"}]));
    let mut bridge = stage.claw(&[]);
    bridge.say("one");
    bridge.say("two");
    bridge.control(json!({"subtype": "mcp_status"}));
    stage.write("go", "");
    bridge.close();
    let earlier = json!([{"supervisor": {"turn": 1}, "tokens": {"input": 200}}]);
    let shared =
        json!({"result": "two", "usage": {"input_tokens": 400}, "supervisor": {"turn": 2}, "earlier_turns": earlier});
    has(&json!(bridge.all("result")), json!([shared]));
}

#[test]
fn compact_is_a_turn_with_a_boundary_and_no_answer() {
    for profile in PROFILES {
        let stage = Stage::steps(json!([{"say": "ok"}])).switch("profile", json!(profile));
        let mut bridge = stage.sdk(&[]);
        bridge.turn("one");
        has(&bridge.turn("/compact keep the names"), json!({"is_error": false, "result": "", "num_turns": 0}));
        has(&json!(bridge.all("system/compact_boundary")), json!([{"compact_metadata": {"trigger": "manual"}}]));
        has(&json!(stage.sent("session/compact")), json!([{"instructions": "keep the names"}]));
        has(&bridge.turn("two"), json!({"result": "ok"}));
    }
}

#[test]
fn print_has_three_output_formats() {
    let stage = Stage::steps(json!([{"think": "Let me see."}, {"bash": "echo hi"}, {"say": "An \u{1b}[31manswer."}]));
    let text = stage.run(&["-p", "go"]);
    assert_eq!((text.code, text.stdout.as_str()), (0, "An ␛[31manswer.\n"));
    assert!(text.stderr.starts_with("Let me see.\n• Bash(echo hi)\n✓ Turn 1: success\n"), "{text:?}");
    assert!(text.stderr.contains("2.0k in (1.6k cached), 100 out") && text.stderr.contains("session  sess_"));
    assert_eq!(stage.run(&["-p", "go", "--quiet"]).stderr, "");
    has(&stage.ask("go", &[]), json!({"type": "result", "result": "An \u{1b}[31manswer."}));

    // Standard input stays open, as it does under Claw's one-shot engine.
    let mut stream = stage.claw(&["-p", "- a list", "--output-format", "stream-json"]);
    assert_eq!(stream.exit_code(), Some(0));
    assert_eq!((stream.all("tool_use").len(), stream.all("tool_result").len(), stream.all("result").len()), (1, 1, 1));
    has(stage.sent("session/send").last().unwrap(), json!({"content": "- a list"}));
}

#[test]
fn print_reads_a_piped_prompt() {
    let stage = Stage::steps(json!([{"say": "{prompt}"}]));
    let mut command = assert_cmd::Command::from_std(stage.command(&["-p", "-q"]));
    command.write_stdin("\u{feff}from a pipe\r\n").assert().success().stdout("from a pipe\n");
}

#[test]
fn a_system_prompt_goes_before_the_first_prompt_only() {
    let stage = Stage::steps(json!([{"say": "ok"}]));
    let flags = ["--system-prompt=Be brief.", "--append-system-prompt", "Use tabs."];
    let mut bridge = stage.sdk(&flags);
    bridge.turn("one");
    bridge.turn("two");
    bridge.close();
    has(
        &stage.ask("recall", &[&flags[..], &["-c"]].concat()),
        json!({"result": "Be brief.\n\nUse tabs.\n\none | two"}),
    );
    has(stage.sent("session/send").last().unwrap(), json!({"content": "recall"}));
}

#[test]
fn bad_lines_are_named_and_cost_nothing() {
    let stage = Stage::steps(json!([{"say": "{prompt}"}]));
    let mut bridge = stage.sdk(&[]);
    let deep = "[".repeat(100_000);
    for line in [&b"not json"[..], b"null", br#"{"type":"mystery"}"#, b"\xff\xfe", deep.as_bytes()] {
        bridge.send_raw(line);
        has(&bridge.until("system/input_error"), json!({"message": "~Send one frame a line"}));
    }
    for frame in [json!({"type": "user"}), json!({"type": "user", "message": {"content": [{"type": "video"}]}})] {
        bridge.send(frame);
        has(&bridge.until("result"), json!({"is_error": true, "result": "~cannot be read"}));
    }
    bridge.send_raw("{\"type\":\"user\",\"message\":{\"content\":\"a\u{2028}b \\ud83d\"}}\r".as_bytes());
    has(&bridge.until("result"), json!({"result": "a\u{2028}b \u{fffd}"}));
}

#[test]
fn what_the_engine_babbles_does_not_fail_a_turn() {
    let half_an_emoji = r#"{"method":"session/event","params":{"type":"model.streaming","sessionId":"{session}","turnId":"{turn}","payload":{"kind":"reasoning_delta","delta":"\ud83d","done":7}}}"#;
    let stage = Stage::steps(json!([
        {"raw": "Debugger attached."},
        {"raw": "[1,2]"},
        {"raw": r#"{"id":"invalid-message","error":{"code":-32600,"message":"?"}}"#},
        {"raw": half_an_emoji},
        {"event": {"type": "turn.teleported", "payload": {"x": null}}},
        {"event": {"type": "tool.updated", "payload": {"kind": 5, "toolCallIds": "none"}}},
        {"request": {"method": "interaction/requestCredentialCipher"}},
        {"say": "{last_tool_result}"},
    ]));
    let mut bridge = stage.claw(&[]);
    has(&bridge.turn("go"), json!({"is_error": false, "result": "error -32601"}));
    has(&json!(bridge.blocks("thinking")), json!([{"thinking": "\u{fffd}"}]));
}

#[test]
fn a_huge_tool_result_is_cut_to_fit_a_line() {
    let stage = Stage::steps(json!([{"huge_result": 3_000_000}, {"say": "ok"}]));
    let mut bridge = stage.sdk(&[]);
    has(&bridge.turn("go"), json!({"result": "ok"}));
    has(&json!(bridge.blocks("tool_result")), json!([{"content": "~[zcode-bridge cut"}]));
}

#[test]
fn provider_errors_say_whether_a_retry_helps() {
    for (code, nested, kind, retryable, state) in [
        ("1305", false, "overload", true, "retryable_provider_error"),
        ("1308", false, "quota", false, "cli_error"),
        ("1308", true, "quota", false, "cli_error"),
        ("1113", false, "plan", false, "cli_error"),
    ] {
        let stage = Stage::steps(json!([{"provider_error": {"code": code, "nested": nested, "message": "Not now"}}]));
        let mut bridge = stage.sdk(&[]);
        let provider = json!({"code": code, "kind": kind, "retryable": retryable, "message": "~Not now"});
        let expected = json!({"is_error": true, "terminal_reason": "api_error", "failure": {"provider": provider}, "supervisor": {"state": state}});
        has(&bridge.turn("go"), expected);
        assert_eq!(bridge.all("system/api_retry").len(), if retryable { 10 } else { 0 });
        has(&bridge.turn("recall"), json!({"is_error": false, "result": "go"}));
    }
}

#[test]
fn max_turns_counts_model_steps() {
    let stage = Stage::steps(json!([{"bash": "echo 1"}, {"bash": "echo 2"}, {"bash": "touch late"}, {"say": "ok"}]));
    has(
        &stage.ask("go", &["--max-turns", "2", "--mode", "yolo"]),
        json!({"subtype": "error_max_turns", "is_error": true}),
    );
    assert_eq!(stage.read("late"), None);
    has(&stage.ask("go", &["--max-turns", "4", "--mode", "yolo"]), json!({"is_error": false}));
}

#[test]
fn the_demo_runs_with_nothing_set_up() {
    let mut stage = Stage::new(json!({}));
    stage.env.retain(|(name, _)| name == "PATH" || name == "HOME");
    let demo = stage.run(&["demo"]);
    assert_eq!(demo.code, 0, "{demo:#?}");
    for line in
        ["fake engine", "✓ Turn 1: success", "✗ Turn 2: audit_failed", "✗ Turn 3: cli_error", "✓ Turn 4: success"]
    {
        assert!(demo.stdout.contains(line), "{line} is not in {}", demo.stdout);
    }
    assert!(!stage.home.join(".zcode").exists() && !stage.state_dir().exists());
}

#[test]
fn a_compaction_within_a_turn_is_no_model_step() {
    let result = Stage::steps(json!(["compact", {"say": "ok"}])).ask("go", &["--max-turns", "1"]);
    has(&result, json!({"is_error": false, "num_turns": 1}));
}

#[test]
fn piped_input_follows_the_prompt() {
    let stage = Stage::new(json!({}));
    let output = assert_cmd::Command::from_std(stage.command(&["-p", "Review"])).write_stdin("a diff\n").output();
    assert_eq!(output.unwrap().stdout, b"You said: Review\n\na diff\n");
}

#[test]
#[cfg(target_os = "linux")]
fn an_answer_that_cannot_be_written_is_no_success() {
    for format in ["text", "json"] {
        let (stage, full) = (Stage::new(json!({})), std::fs::File::options().write(true).open("/dev/full").unwrap());
        let output = stage.command(&["-p", "hi", "--output-format", format]).stdout(full).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stderr).contains("No space left"));
    }
}
