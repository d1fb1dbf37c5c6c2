//! Subagents, background tasks, goals and steering: work that outlasts the engine's first turn.

use serde_json::{Value, json};

use crate::support::*;

fn subagent(background: bool, steps: Value) -> Stage {
    let subagent = json!({"steps": steps, "background": background, "type": "general-purpose", "then": [{"say": "The real answer."}]});
    Stage::steps(json!([{"subagent": subagent}, {"say": "Launched."}]))
}

#[test]
fn a_subagents_calls_name_their_parent_and_obey_the_policy() {
    for profile in PROFILES {
        let steps = json!([{"write": {"path": "a", "content": ""}}, {"bash": "touch b"}]);
        let stage = subagent(false, steps).switch("profile", json!(profile));
        let mut bridge = stage.sdk(&["--mode", "edit", "--require-subagent"]);
        let result = bridge.turn("go");
        let (calls, launch) = (bridge.blocks("tool_use"), &bridge.blocks("tool_use")[0]["id"]);
        let subagents = json!([{"status": "completed", "agent_type": "general-purpose", "tool_use_id": launch}]);
        has(
            &result,
            json!({"is_error": false, "subagents": subagents, "permission_denials": [{"tool_use_id": calls[2]["id"]}]}),
        );
        assert_eq!((calls.len(), bridge.blocks("tool_result").len()), (3, 3));
        assert_eq!(bridge.seen.iter().filter(|frame| frame["parent_tool_use_id"] == *launch).count(), 4);
        assert_eq!((stage.read("a").is_some(), stage.read("b")), (true, None));
    }
}

#[test]
fn the_result_waits_for_a_background_subagent_and_the_turn_that_it_wakes() {
    let stage = subagent(true, json!([{"wait_for": "../go"}, {"write": {"path": "late", "content": ""}}]));
    let mut bridge = stage.sdk(&["--mode", "edit"]);
    bridge.say("go");
    while !bridge.blocks("text").iter().any(|block| block["text"] == "Launched.") {
        bridge.next();
    }
    stage.write("../go", "");
    has(
        &bridge.until("result"),
        json!({"result": "The real answer.", "supervisor": {"changed_files": {"added": ["late"]}}}),
    );
}

#[test]
fn require_subagent_fails_a_turn_in_which_none_succeeded() {
    let failed = subagent(false, json!([{"fail": ["no luck"]}])).ask("go", &["--require-subagent"]);
    has(&failed, json!({"is_error": true, "subagents": [{"status": "failed"}], "failure": {"kind": "no_subagent"}}));
    has(&Stage::new(json!({})).ask("go", &["--require-subagent"]), json!({"failure": {"kind": "no_subagent"}}));
}

#[test]
fn a_background_command_is_ended_under_a_packet_and_otherwise_by_stop_task() {
    let steps = json!([{"background": {"bash": "echo $$ > ~/task; exec sleep 600"}}, {"wait_for": "../home/task"}, {"say": "ok"}]);
    let stage = Stage::steps(steps.clone());
    let mut bridge = stage.sdk(&["--mode", "yolo", "--validation", "true"]);
    has(&bridge.turn("go"), json!({"is_error": false}));
    assert!(is_gone(stage.wait_for("task").parse().unwrap()));

    let stage = Stage::steps(steps);
    let mut bridge = stage.sdk(&["--mode", "yolo"]);
    bridge.turn("go");
    let (pid, task) =
        (stage.wait_for("task").parse().unwrap(), bridge.all("system/background_task")[0]["task_id"].clone());
    assert!(!is_gone(pid));
    has(&bridge.control(json!({"subtype": "stop_task", "task_id": task})), json!({"subtype": "success"}));
    eventually("the task to end", || is_gone(pid));
    has(&bridge.control(json!({"subtype": "stop_task", "task_id": "none"})), json!({"subtype": "error"}));
}

#[test]
fn a_turn_that_the_engine_starts_while_idle_is_denied_stopped_and_reported() {
    let wake =
        json!({"after": "../wake", "steps": [{"say": "Unasked."}, {"write": {"path": "a", "content": ""}}, "stall"]});
    let stage = Stage::steps(json!([{"wake": wake}, {"say": "ok"}]));
    let mut bridge = stage.sdk(&["--mode", "yolo"]);
    bridge.turn("one");
    stage.write("../wake", "");
    bridge.until("system/unowned_turn");
    has(&bridge.turn("recall"), json!({"is_error": false, "result": "~one"}));
    assert_eq!((stage.read("a"), bridge.blocks("text").len(), bridge.all("result").len()), (None, 2, 2));
}

#[test]
fn steering_joins_the_running_turn_and_shares_its_result() {
    for profile in PROFILES {
        let stage = Stage::steps(json!(["wait_for_steer", {"say": "{steer}"}])).switch("profile", json!(profile));
        let mut bridge = stage.sdk(&[]);
        bridge.send(json!({"type": "user", "uuid": "a", "message": {"content": "go"}}));
        bridge.send(json!({"type": "user", "uuid": "b", "steer": true, "message": {"content": "use tabs"}}));
        bridge.close();
        has(&json!(bridge.all("result")), json!([{"result": "use tabs", "user_message_uuids": ["a", "b"]}]));
    }
}

#[test]
fn steering_that_a_cancelled_turn_never_read_does_not_reach_the_next() {
    let stage = Stage::steps(json!([{"bash": "echo hi"}, "stall"]));
    let mut bridge = stage.sdk(&["--replay-user-messages"]);
    bridge.say("one");
    bridge.until("assistant");
    bridge.send(json!({"type": "user", "steer": true, "message": {"content": "use tabs"}}));
    eventually("the steering to arrive", || !stage.sent("v4/command").is_empty());
    bridge.send(json!({"type": "control_request", "request_id": "r", "request": {"subtype": "interrupt"}}));
    assert_eq!(bridge.until("result")["user_message_uuids"].as_array().unwrap().len(), 2);
    has(&bridge.turn("recall"), json!({"result": "one"}));
}

#[test]
fn a_goals_result_is_held_until_it_ends() {
    for (ends, expected) in
        [("complete", json!({"is_error": false})), ("stuck", json!({"failure": {"kind": "goal_unmet"}}))]
    {
        let stage = Stage::steps(json!([{"bash": "echo step >> log"}, {"say": "ok"}]));
        let stage = stage.switch("goal", json!({"continuations": 2, "ends": ends}));
        let mut bridge = stage.sdk(&["--mode", "yolo"]);
        bridge.send(json!({"type": "user", "goal": true, "message": {"content": "make it so"}}));
        has(&bridge.until("result"), expected.clone());
        assert_eq!(stage.read("log").unwrap().lines().count(), 3);
        has(&bridge.turn("just this"), json!({"is_error": false, "num_turns": 2}));
        assert_eq!((bridge.close(), bridge.all("system/unowned_turn").len()), (0, 0));
        has(&stage.ask("again", &["--goal", "--mode", "yolo"]), expected);
    }
}

#[test]
fn steering_that_misses_its_turn_keeps_to_that_turns_packet() {
    let stage = Stage::steps(json!([{"write": {"path": "b", "content": ""}}, {"say": "ok"}]));
    let mut bridge = stage.sdk(&["--mode", "edit"]);
    bridge.send(
        json!({"type": "user", "message": {"content": "go"}, "packet": {"allowed_files": ["a"], "validation": "true"}}),
    );
    bridge.until("result");
    bridge.send(json!({"type": "user", "message": {"content": "and b"}, "steer": true}));
    has(&bridge.until("result"), json!({"permission_denials": [{"tool_name": "Write"}]}));
    assert_eq!(stage.read("b"), None);
}
