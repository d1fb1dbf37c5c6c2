//! The MCP server.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::mcp::Mcp;
use crate::support::*;

fn of(progress: &Value) -> Value {
    json!({"session_id": progress["session_id"]})
}

fn with(progress: &Value, more: Value) -> Value {
    let mut arguments = more;
    arguments["session_id"] = progress["session_id"].clone();
    arguments
}

fn writer() -> Stage {
    let write = |path| json!({"write": {"path": path, "content": "new\n"}});
    Stage::new(json!({"turns": [
        {"when": "recall", "steps": [{"say": "{model}: {history}"}]},
        {"when": "slow", "steps": [write("a"), {"wait_for": "../go"}, {"say": "Late."}]},
        {"when": "steerable", "steps": ["wait_for_steer", write("a"), {"say": "Heard {steer}"}]},
        {"steps": [write("a"), write("b"), {"say": "Done."}]},
    ]}))
}

#[test]
fn the_server_teaches_its_workflow_and_starts_no_engine_for_that() {
    let stage = writer();
    let mut mcp = Mcp::start(&stage, &[]);
    has(&mcp.greeting, json!({"serverInfo": {"name": "zcode-bridge"}, "instructions": "~`accept`"}));
    let tools = mcp.request("tools/list", json!({}))["tools"].as_array().unwrap().clone();
    let named = |read_only: bool| -> Vec<&str> {
        let matching = tools.iter().filter(|tool| tool["annotations"]["readOnlyHint"] == read_only);
        matching.map(|tool| tool["name"].as_str().unwrap()).collect()
    };
    assert_eq!(named(true), ["diff", "sessions", "wait"]);
    assert_eq!(named(false), ["accept", "cancel", "send", "steer", "undo"]);
    assert!(stage.engine_pids().is_empty());
    assert_eq!(mcp.bridge.close(), 0);
}

#[test]
fn a_session_keeps_its_result_packet_and_model_when_the_server_is_gone() {
    let stage = writer();
    let mut mcp = Mcp::start(&stage, &[]);
    let packet = json!({"allowed_files": ["a"], "validation": "test -f a"});
    let first = mcp.call("send", json!({"prompt": "go", "packet": packet, "model": "glm-4.7"}));
    let supervisor = json!({"state": "success", "changed_files": {"added": ["a"]}, "validation": {"ok": true}});
    has(
        &first,
        json!({"status": "done", "result": "Done.", "is_error": false, "supervisor": supervisor, "notes": ["~Denied Write"]}),
    );
    has(&mcp.call("diff", of(&first)), json!({"files": ["a"], "patch": "~+new"}));
    has(&mcp.call("send", with(&first, json!({"prompt": "again"}))), json!({"supervisor": {"turn": 2}}));
    assert_eq!(stage.engine_pids().len(), 1);
    mcp.bridge.signal(Signal::SIGTERM);
    assert_eq!(mcp.bridge.exit_code(), Some(143));
    assert!(is_gone(stage.engine_pids()[0]));

    let mut mcp = Mcp::start(&stage, &[]);
    has(
        &mcp.call("sessions", json!({})),
        json!({"sessions": [{"session_id": first["session_id"], "status": "closed"}]}),
    );
    has(&mcp.call("wait", of(&first)), json!({"status": "done", "result": "Done.", "supervisor": {"turn": 2}}));
    has(&mcp.call("undo", of(&first)), json!({"turn": 1, "restored": ["a"]}));
    has(
        &mcp.call("send", with(&first, json!({"prompt": "go"}))),
        json!({"supervisor": {"changed_files": {"added": ["a"]}}}),
    );
    has(&mcp.call("send", with(&first, json!({"prompt": "recall"}))), json!({"result": "~GLM-4.7: "}));
}

#[test]
fn an_abandoned_call_leaves_its_turn_running() {
    let stage = writer();
    let mut mcp = Mcp::start(&stage, &[]);
    let id = mcp.begin("tools/call", json!({"name": "send", "arguments": {"prompt": "slow"}}));
    mcp.bridge.send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}));
    eventually("the write", || stage.read("a").is_some());
    let session = mcp.call("sessions", json!({}))["sessions"][0].clone();
    has(
        &mcp.call("wait", with(&session, json!({"wait_seconds": 0}))),
        json!({"status": "running", "activity": ["~Write("]}),
    );
    has(&mcp.call("send", with(&session, json!({"prompt": "more"}))), json!({"error": "~Call `wait`"}));

    let mut other = Mcp::start(&stage, &[]);
    has(&other.call("cancel", of(&session)), json!({"error": "~Another process"}));
    stage.write("../go", "");
    for server in [&mut mcp, &mut other] {
        has(&server.call("wait", of(&session)), json!({"status": "done", "result": "Late."}));
    }
}

#[test]
fn a_turn_can_be_steered_or_cancelled() {
    let stage = writer();
    let mut mcp = Mcp::start(&stage, &[]);
    let packet = json!({"allowed_files": ["a"], "validation": "true"});
    let turn = mcp.call("send", json!({"prompt": "steerable", "packet": packet, "wait_seconds": 0}));
    has(&mcp.call("steer", with(&turn, json!({"prompt": "left"}))), json!({"status": "running"}));
    has(&mcp.call("wait", of(&turn)), json!({"result": "Heard left", "supervisor": {"turn": 1}}));
    has(&mcp.call("steer", with(&turn, json!({"prompt": "late"}))), json!({"error": "~Call `send`"}));

    mcp.call("undo", of(&turn));
    mcp.call("send", with(&turn, json!({"prompt": "slow", "wait_seconds": 0})));
    eventually("the write", || stage.read("a").is_some());
    let supervisor = json!({"state": "aborted", "changed_files": {"added": ["a"]}});
    has(&mcp.call("cancel", of(&turn)), json!({"status": "done", "is_error": true, "supervisor": supervisor}));
}

#[test]
fn a_killed_servers_turn_is_audited_by_the_next() {
    let stage = writer();
    let mut mcp = Mcp::start(&stage, &[]);
    let turn = mcp.call("send", json!({"prompt": "slow", "wait_seconds": 0}));
    eventually("the write", || stage.read("a").is_some());
    drop(mcp);
    let mut mcp = Mcp::start(&stage, &[]);
    let supervisor = json!({"state": "aborted", "changed_files": {"added": ["a"]}});
    has(&mcp.call("wait", of(&turn)), json!({"is_error": true, "supervisor": supervisor}));
    has(
        &mcp.call("send", with(&turn, json!({"prompt": "recall"}))),
        json!({"result": "~slow", "notes": ["~cut short"]}),
    );
}

#[test]
fn an_idle_engine_is_stopped_and_its_session_goes_on() {
    let stage = writer();
    let mut mcp = Mcp::start(&stage, &["--idle-timeout", "1"]);
    let turn = mcp.call("send", json!({"prompt": "hello"}));
    eventually("the engine's end", || is_gone(stage.engine_pids()[0]));
    has(&mcp.call("send", with(&turn, json!({"prompt": "recall"}))), json!({"result": "~hello"}));
}

#[test]
fn the_servers_flags_bound_every_call() {
    let stage = writer();
    stage.write("sub/file", "");
    let outside = stage.ask("hi", &[]);
    let mut mcp = Mcp::start(&stage, &["--root", "sub"]);
    let packet = json!({"allowed_files": ["a"], "validation": "true"});
    for (tool, arguments, error) in [
        ("send", json!({"prompt": "go", "mode": "yolo"}), "~at most mode edit"),
        ("send", json!({"prompt": "go", "workspace": ".."}), "~--root"),
        ("send", json!({"prompt": "go", "workspace": "none"}), "~not a directory"),
        ("send", json!({"prompt": " "}), "~empty"),
        ("send", json!({"prompt": "go", "model": "gpt"}), "~does not list"),
        (
            "send",
            json!({"prompt": "go", "packet": {"allowed_files": ["a"], "validation": "true", "forbiden_files": []}}),
            "~forbidden_files",
        ),
        ("send", with(&outside, json!({"prompt": "go"})), "~--root"),
        ("diff", of(&outside), "~--root"),
        ("wait", json!({"session_id": "none"}), "~no session matches"),
    ] {
        has(&mcp.call(tool, arguments), json!({"error": error}));
    }
    assert!(mcp.call("send", json!({"prompt": "go", "work_tree": true})).to_string().contains("work_tree"));
    has(&mcp.call("sessions", json!({})), json!({"sessions": []}));

    let planned = mcp.call("send", json!({"prompt": "go", "mode": "plan"}));
    has(&mcp.call("send", with(&planned, json!({"prompt": "go"}))), json!({"supervisor": {"changed_count": 0}}));
    has(
        &mcp.call("send", with(&planned, json!({"prompt": "go", "mode": "edit"}))),
        json!({"supervisor": {"changed_count": 2}}),
    );
    for flags in [["--forbidden", "sub/a"], ["--disallowedTools", "Edit(sub/**)"]] {
        has(
            &Mcp::start(&stage, &flags).call("send", json!({"prompt": "go", "workspace": "sub"})),
            json!({"error": "~must work there"}),
        );
    }
    for flags in [&["--readonly"][..], &["--allowed", "b"]] {
        has(
            &Mcp::start(&stage, flags).call("send", json!({"prompt": "go", "packet": packet})),
            json!({"error": "~Send no packet"}),
        );
    }
}

#[test]
fn four_sessions_work_at_once_and_are_accepted_in_turn() {
    let stage = Stage::obedient();
    stage.sh("git init -q .; echo old > shared; git add -A; git commit -qm first");
    let mut mcp = Mcp::start(&stage, &["--mode", "yolo"]);
    // Each waits for all four to have begun.
    let sessions = [("one", "shared"), ("two", "two"), ("three", "three"), ("four", "shared")].map(|(name, file)| {
        let script = format!(
            "touch ~/began-{name}; until [ $(ls ~/began-* | wc -l) = 4 ]; do sleep 0.02; done; echo {name} | tee {name} > {file}"
        );
        let packet = json!({"allowed_files": [name, file], "validation": format!("test -f {name}")});
        mcp.call("send", json!({"prompt": format!("RUN {script}"), "packet": packet, "worktree": true, "wait_seconds": 0}))
    });
    sessions.iter().for_each(|session| {
        has(&mcp.call("wait", of(session)), json!({"is_error": false, "worktree": "~/worktrees/"}))
    });
    assert_eq!(stage.sh("git status --porcelain"), "");

    sessions[..3].iter().for_each(|session| has(&mcp.call("accept", of(session)), json!({"discarded": false})));
    has(&mcp.call("accept", of(&sessions[3])), json!({"error": "~changed these too: shared."}));
    assert_eq!(stage.sh("ls; cat shared"), "one\nshared\nthree\ntwo\none\n");
    has(&mcp.call("accept", with(&sessions[3], json!({"discard": true}))), json!({"discarded": true}));
}

#[test]
fn a_huge_turn_fits_a_models_context() {
    let stage = Stage::steps(json!([{"bash": "for i in $(seq 600); do seq 30 > file-$i; done"}, {"deltas": 20_000}]));
    let mut mcp = Mcp::start(&stage, &["--mode", "yolo"]);
    let packet = json!({"allowed_files": ["a"], "validation": "seq 9000; seq 9000 >&2; false"});
    let turn = mcp.call("send", json!({"prompt": "go", "packet": packet}));
    has(&turn, json!({"result": "~Rejected", "supervisor": {"changed_count": 600}}));
    assert!(turn.to_string().len() < 20_000);

    let (mut patch, mut offset) = (String::new(), json!(0));
    while !offset.is_null() {
        let page = mcp.call("diff", with(&turn, json!({"offset": offset})));
        assert!(page.to_string().len() < 30_000);
        patch += page["patch"].as_str().unwrap();
        offset = page["next_offset"].clone();
    }
    assert_eq!(patch, stage.run(&["diff", turn["session_id"].as_str().unwrap()]).stdout);
    has(&mcp.call("diff", with(&turn, json!({"path": "./file-7"}))), json!({"files": ["file-7"]}));
}

#[test]
fn no_call_overtakes_a_send_whose_engine_is_starting() {
    let stage = writer();
    let packet = json!({"allowed_files": ["a"], "validation": "true"});
    let session = Mcp::start(&stage, &[]).call("send", json!({"prompt": "recall", "packet": packet}));
    for (task, tool, arguments, expected) in [
        ("steerable", "steer", json!({"prompt": "left"}), json!({"result": "Heard left", "supervisor": {"turn": 2}})),
        ("slow", "cancel", json!({}), json!({"supervisor": {"state": "aborted", "turn": 3}})),
        ("go", "wait", json!({}), json!({"result": "Done.", "supervisor": {"turn": 4}})),
    ] {
        let mut mcp = Mcp::start(&stage, &[]);
        mcp.begin("tools/call", json!({"name": "send", "arguments": with(&session, json!({"prompt": task}))}));
        mcp.call(tool, with(&session, arguments));
        has(&mcp.call("wait", of(&session)), expected);
    }

    let mut mcp = Mcp::start(&stage, &[]);
    mcp.call("send", with(&session, json!({"prompt": "go", "model": "none"})));
    has(&mcp.call("wait", of(&session)), json!({"error": "~did not start"}));
}

#[test]
fn late_steering_does_not_hide_the_tasks_own_audit() {
    let stage = writer();
    let mut mcp = Mcp::start(&stage, &[]);
    let validation = "echo > ~/validating; until test -f ~/valid; do sleep 0.01; done";
    let packet = json!({"allowed_files": ["a"], "validation": validation});
    let task = mcp.call("send", json!({"prompt": "go", "packet": packet, "wait_seconds": 0}));
    stage.wait_for("validating");
    mcp.call("steer", with(&task, json!({"prompt": "recall"})));
    stage.write("../home/valid", "");
    has(&mcp.call("wait", of(&task)), json!({"earlier_turns": [{"changed_files": {"added": ["a"]}}]}));
}
