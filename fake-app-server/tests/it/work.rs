//! Stops, steering, goals, and work that outlives its turn.

use nix::sys::signal::kill;
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::host::{Host, World};

fn is_running(host: &mut Host) -> bool {
    host.on_session("session/read", json!({}))["runtime"].get("activeTurnId").is_some()
}

#[test]
fn a_stop_ends_the_turn_and_its_command() {
    let world = World::playing(json!([{"bash": "exec sleep 600"}]));
    let mut host = world.session();
    host.send("go");
    let pid = host.until("tool:progress")["params"]["payload"]["pid"].as_i64().unwrap();
    let pid = Pid::from_raw(pid as i32);
    assert_eq!(nix::unistd::getpgid(Some(pid)), Ok(pid));
    assert_eq!(host.send("again")["code"], -32010);
    host.on_session("session/stop", json!({}));
    assert_eq!(host.end()["resultType"], "cancelled");
    assert_eq!(host.all("tool:error")[0]["error"]["type"], "tool_cancelled");
    host.until("prompt_failed");
    // The engine reaps the command as it goes about other work.
    let gone = (0..10_000).any(|_| !is_running(&mut host) && kill(pid, None).is_err());
    assert!(gone);
}

#[test]
fn each_kind_of_stop_can_be_ignored() {
    let world = World::new("4.0", json!({"ignore_stop": ["v4"], "turns": [{"steps": ["stall"]}]}));
    let mut host = world.session();
    host.send("go");
    host.until("turn.started");
    assert_eq!(host.command("stop", json!({}))["status"], "accepted");
    assert!(is_running(&mut host));
    host.on_session("session/stop", json!({}));
    assert_eq!(host.end()["resultType"], "cancelled");
}

#[test]
fn only_the_v4_stop_reaches_a_turn_that_the_engine_started() {
    let world = World::playing(json!([{"wake": {"steps": ["stall"]}}]));
    let mut host = world.session();
    host.turn("go");
    assert_eq!(host.until("turn.started")["params"]["payload"]["inputSource"], "background_task");
    host.on_session("session/stop", json!({}));
    assert!(is_running(&mut host));

    host.send("queued");
    host.until("prompt_completed");
    assert_eq!(host.story(&["turn"]), "turn.steerQueued");

    let stale = host.command("stop", json!({"expectedForegroundExecutionId": "old"}));
    assert_eq!(stale["reasonCode"], "guard.stopTargetChanged");
    host.command("stop", json!({}));
    assert_eq!(host.end()["resultType"], "cancelled");
    let held = host.command("sendText", json!({"text": "more"}));
    assert_eq!(held["reasonCode"], "heldQueueDispositionRequired");
    let cleared = json!({"text": "more", "heldQueueDisposition": "clearQueueAndSend"});
    assert_eq!(host.command("sendText", cleared)["result"]["delivery"], "startNow");
}

#[test]
fn guidance_joins_the_turn_and_queued_text_follows_it() {
    let steps = json!([{"say": "Working"}, "wait_for_steer", {"say": "{steer}"}]);
    let world = World::new("4.0", json!({"turns": [{"when": "go", "steps": steps}]}));
    let mut host = world.session();
    host.send("go");
    host.until("text_delta");
    host.command("sendText", json!({"text": "later", "requestedDelivery": "queue"}));
    host.command("sendText", json!({"text": "use tabs", "requestedDelivery": "guide"}));
    assert_eq!(host.end()["response"], "use tabs");
    assert_eq!(host.all("turn.steerDrained").len(), 1);
    assert_eq!(host.end()["response"], "You said: later");
}

fn delegating(profile: &'static str) -> World {
    let subagent = json!({"subagent": {"steps": [{"bash": "true"}, {"say": "found it"}]}});
    World::new(profile, json!({"turns": [{"steps": [subagent, {"say": "{last_tool_result}"}]}]}))
}

#[test]
fn a_subagent_runs_in_the_foreground_before_4_0_or_on_request() {
    for profile in ["3.14", "4.0"] {
        let world = delegating(profile);
        let mut host = world.start();
        if profile == "4.0" {
            host.preferences["agentAlwaysBackgroundEnabled"] = json!(false);
        }
        host.open(json!({}));
        assert_eq!(host.turn("go"), "found it");
        let scheduled = host.all("tool:scheduled");
        assert_eq!(scheduled[1]["parentToolCallId"], scheduled[0]["toolCallId"]);
        assert_eq!(scheduled[1]["input"], json!({"command": "true"}));
        assert_eq!(host.all("interaction/requestPermission")[0]["origin"]["kind"], "subagent");
        let listed = host.on_session("session/subagents", json!({}));
        assert_eq!(listed["ended"]["items"][0]["status"], "success");
    }
}

#[test]
fn a_background_subagent_answers_in_a_later_turn() {
    let world = delegating("4.0");
    let mut host = world.session();
    assert!(host.turn("go").as_str().unwrap().starts_with("Async agent launched"));
    let later = host.end();
    assert_eq!(later["response"], "Task ended: found it");
    assert_ne!(later["inputId"], "input");
}

#[test]
fn a_background_command_wakes_a_turn_unless_it_is_cancelled() {
    let world = World::playing(json!([
        {"background": {"bash": "sleep 600"}},
        {"background": {"bash": "until [ -e go ]; do sleep 0.01; done; echo built"}},
    ]));
    let mut host = world.session();
    host.turn("go");
    let jobs = host.on_session("session/read", json!({}))["projection"]["backgroundJobs"].clone();
    let cancel = json!({"taskId": jobs[0]["taskId"]});
    assert_eq!(host.on_session("session/cancelBackgroundTask", cancel.clone())["cancelled"], true);
    assert_eq!(host.on_session("session/cancelBackgroundTask", cancel)["cancelled"], false);
    world.write("work/go", "");
    assert_eq!(host.end()["response"], "Task ended: built");
}

#[test]
fn a_goal_starts_turns_until_its_verifier_is_done() {
    for (ends, status) in [("complete", "complete"), ("stuck", "active")] {
        let world = World::new("4.0", json!({"goal": {"continuations": 2, "ends": ends}}));
        let mut host = world.session();
        let set = host.on_session("session/goal", json!({"action": "set", "objective": "Win", "inputId": "g"}));
        assert_eq!(set["startedTurn"], true);
        host.until("goal_continuation_completed");
        let ids: Vec<&Value> = host.all("turn.completed").iter().map(|end| &end["inputId"]).collect();
        assert_eq!(ids, ["g"; 3]);
        assert_eq!(host.on_session("session/read", json!({}))["session"]["target"]["status"], status);
    }
}

#[test]
fn compaction_is_a_turn_of_its_own() {
    let world = World::playing(json!(["stall"]));
    let mut host = world.session();
    assert_eq!(host.turn("/compact"), "");
    assert_eq!(host.all("turn.started")[0]["inputVisibility"], "model-only");
    host.on_session("session/compact", json!({}));
    host.until("session_compacted");
    let updates = host.all("session.updated");
    assert_eq!(updates.iter().filter(|update| update.get("boundaryId").is_some()).count(), 2);
}

#[test]
fn a_signal_ends_the_engine_with_its_code() {
    let world = World::new("4.0", json!({}));
    let mut host = world.session();
    kill(Pid::from_raw(host.child.id() as i32), nix::sys::signal::SIGTERM).unwrap();
    // `wait` would close stdin, which ends the engine too.
    let _stdin = host.child.stdin.take();
    assert_eq!(host.child.wait().unwrap().code(), Some(143));
}

#[test]
fn a_stubborn_engine_outlives_a_signal() {
    let world = World::new("4.0", json!({"ignore_shutdown": true}));
    let mut host = world.session();
    kill(Pid::from_raw(host.child.id() as i32), nix::sys::signal::SIGTERM).unwrap();
    let response = host.turn("still there?");
    host.child.kill().unwrap();
    assert_eq!(response, "You said: still there?");
}

#[test]
fn a_stop_closes_an_open_request_and_a_foreground_subagent() {
    let world = delegating("3.14");
    let mut host = world.session();
    host.reply = None;
    host.send("go");
    host.until("permission.requested");
    host.command("stop", json!({}));
    assert_eq!(host.end()["resultType"], "cancelled");
    assert_eq!(host.all("permission.resolved")[0]["decision"], "deny");
    assert_eq!(host.on_session("session/subagents", json!({}))["ended"]["items"][0]["status"], "cancelled");
}
