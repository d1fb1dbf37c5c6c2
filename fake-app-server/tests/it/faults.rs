//! Turns that go wrong, and recordings.

use serde_json::{Value, json};

use crate::host::World;

#[test]
fn provider_errors_are_retried_by_code() {
    for (error, retries, code) in [
        (json!({"code": "1305"}), 10, json!("1305")),
        (json!({"code": "1305", "times": 2}), 2, Value::Null),
        (json!({"code": "1308"}), 0, json!("1308")),
        (json!({"code": "1308", "nested": true}), 0, json!("UNKNOWN_ERROR")),
        (json!({"code": "1261", "times": 1}), 0, Value::Null),
    ] {
        let world = World::playing(json!([{"provider_error": error}, {"say": "ok"}]));
        let mut host = world.session();
        host.send("go");
        assert_eq!(host.end()["error"]["code"], code);
        assert_eq!(host.all("model_retry_scheduled").len(), retries);
        host.until(if code.is_null() { "prompt_completed" } else { "prompt_failed" });
    }
}

#[test]
fn a_wrong_key_and_a_nested_cause_fail_the_turn() {
    let locked = json!({"turns": [{"steps": [{"fail": ["Failed", "Query", "database is locked"]}]}]});
    for (scenario, pointer, expected) in [
        (json!({"api_key": "other"}), "/error/attribution/reason", "auth_failed"),
        (json!({"api_key": "fake-key"}), "/resultType", "success"),
        (locked, "/error/cause/cause/message", "database is locked"),
    ] {
        let world = World::new("4.0", scenario);
        let mut host = world.session();
        host.send("go");
        assert_eq!(host.end().pointer(pointer).unwrap(), expected);
    }
}

#[test]
fn a_prompt_can_die_before_its_turn() {
    let world = World::playing(json!(["die_early"]));
    let mut host = world.session();
    let accepted = host.send("go");
    let notice = host.until("prompt_failed");
    assert!(notice["params"]["revision"].as_u64() > accepted["stateRevision"].as_u64());
    assert_eq!(host.story(&["turn"]), "");
}

#[test]
fn a_quiet_turn_advances_and_a_lost_end_shows_as_idle() {
    let steps = json!([{"think": "Hm"}, {"quiet": {"wait_for": "go"}}, {"say": "done"}, "no_end"]);
    let world = World::playing(steps);
    let mut host = world.session();
    host.send("go");
    host.until("reasoning_delta");
    let [first, second] = [(); 2].map(|()| host.on_session("session/read", json!({}))["projection"].clone());
    assert_eq!(second["status"], "running");
    assert!(second["totalTokenCount"].as_u64() > first["totalTokenCount"].as_u64());

    world.write("work/go", "");
    host.until("model_request_completed");
    let snapshot = host.on_session("session/read", json!({"messageLimit": 1}));
    assert_eq!(snapshot["projection"]["status"], "idle");
    assert_eq!(snapshot["messages"][0]["parts"][0]["text"], "done");
    assert_eq!(host.story(&["turn", "prompt"]), "prompt_started turn.started");
}

#[test]
fn retracted_text_is_streamed_again_under_a_new_id() {
    let world = World::playing(json!([{"retract": "wrong"}, {"say": "right"}]));
    let mut host = world.session();
    assert_eq!(host.turn("go"), "right");
    let (deltas, discard) = (host.all("text_delta"), host.all("streamRecovery.updated")[2]);
    assert_eq!(discard["discardedTextBytes"], 5);
    assert_eq!(discard["assistantMessageId"], deltas[0]["assistantMessageId"]);
    assert_ne!(deltas[0]["assistantMessageId"], deltas[1]["assistantMessageId"]);
}

#[test]
fn deltas_can_be_missing_or_repeated() {
    for (style, count) in [("words", 300), ("none", 0), ("repeated", 600)] {
        let world = World::new("4.0", json!({"deltas": style, "turns": [{"steps": [{"deltas": 300}]}]}));
        let mut host = world.session();
        assert_eq!(host.turn("go"), "word ".repeat(300));
        assert_eq!(host.all("text_delta").len(), count);
    }
}

#[test]
fn a_crash_exits_mid_turn_with_the_prompt_stored() {
    let world = World::playing(json!([{"say": "Half"}, {"crash": {"code": 9}}]));
    let mut host = world.session();
    host.send("go");
    host.until("text_delta");
    assert_eq!(host.child.wait().unwrap().code(), Some(9));
    assert_eq!(world.start().resume(&host.session)["messages"].as_array().unwrap().len(), 1);
}

#[test]
fn odd_lines_reach_the_host_and_the_log_stays_json() {
    const SURROGATE: &str = r#"{"method":"x","params":"\ud83d"}"#;
    let steps = json!([{"raw": SURROGATE}, {"request": {"method": "new/thing"}}, {"say": "{last_tool_result}"}]);
    let world = World::playing(steps);
    let mut host = world.session();
    assert_eq!(host.turn("go"), "error -32601");
    assert!(host.seen.contains(&json!(SURROGATE)));
    drop(host);
    let log = world.read("log.jsonl").unwrap();
    let entries: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(entries[0]["args"][0], "app-server");
    assert!(entries.contains(&json!({"dir": "out", "frame": SURROGATE})));
}

#[test]
fn a_log_replays_with_only_its_ids_changed() {
    let original = World::playing(json!([{"bash": "true"}, {"say": "{prompt}"}]));
    let mut recorded = original.session();
    recorded.turn("one");
    recorded.turn("two");

    let world = World::playing(json!([{"replay_turn": {"path": original.path("log.jsonl"), "turn": 1}}]));
    let mut host = world.session();
    host.seen.clear();
    host.on_session("session/send", json!({"content": "again", "inputId": "live"}));
    host.until("prompt_completed");
    let events = |frames: &[Value]| {
        let events = frames.iter().filter(|frame| frame["method"] == "session/event");
        json!(events.collect::<Vec<_>>()).to_string()
    };
    let expected = events(&recorded.seen).replace(&recorded.session, &host.session);
    let expected = expected.replace(r#"Id":"input""#, r#"Id":"live""#);
    assert_eq!(events(&host.seen), expected);
    assert_eq!(host.all("interaction/requestPermission").len(), 1);
}

#[test]
fn a_hung_engine_reads_and_answers_nothing() {
    let mid_turn = World::playing(json!([{"say": "Half"}, "hang"]));
    let mut in_turn = mid_turn.session();
    in_turn.send("go");
    in_turn.until("text_delta");
    let at_start = World::new("4.0", json!({"startup": "hang"}));
    for (world, mut host) in [(&mid_turn, in_turn), (&at_start, at_start.start())] {
        let request = json!({"id": "last", "method": "session/list"});
        host.write(request.clone());
        drop(host);
        let log = world.read("log.jsonl").unwrap();
        let last: Value = serde_json::from_str(log.lines().last().unwrap()).unwrap();
        assert_eq!(last, json!({"dir": "in", "frame": request}));
    }
}

#[test]
fn a_babbling_engine_writes_no_frames() {
    let world = World::new("4.0", json!({"startup": "babble"}));
    let mut host = world.start();
    host.write(json!({"id": 1, "method": "session/list"}));
    assert!([(); 3].map(|()| host.next()).iter().all(Value::is_string));
}
