//! Whatever dies or hangs: one result, the same conversation, and nothing left running.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// Changes a file, leaves a process in a session of its own, and then waits to be stopped.
fn busy_agent() -> Stage {
    let escape =
        r#"perl -e 'use POSIX; setsid; open F, ">$ENV{HOME}/escaped"; print F "$$\n"; close F; sleep 600' & wait"#;
    let mut stage =
        Stage::steps(json!([{"write": {"path": "half.txt", "content": "half\n"}}, {"bash": escape}, "stall"]));
    stage.set("ZCODE_BRIDGE_MODE", "yolo");
    stage
}

#[track_caller]
fn nothing_is_left(stage: &Stage, escaped: &str) {
    let processes: Vec<u32> = stage.engine_pids().into_iter().chain([escaped.parse().unwrap()]).collect();
    eventually("every process to end", || processes.iter().all(|&pid| is_gone(pid)));
    eventually("the key file to go", || fs::read_dir(stage.state_dir().join("run")).unwrap().count() == 0);
}

#[test]
fn a_crashed_engine_gives_an_audited_error_and_the_next_prompt_resumes_with_every_setting() {
    for profile in PROFILES {
        let steps = json!([{"write": {"path": "a.txt", "content": "a"}}, {"say": "Half"}, {"crash": {"code": 7, "stderr": "out of memory"}}]);
        let stage = Stage::steps(steps).switch("profile", json!(profile));
        let mcp = r#"{"mcpServers":{"far":{"type":"http","url":"http://127.0.0.1:1/mcp"}}}"#;
        let mut bridge = stage.sdk(&["--mode", "edit", "--disallowedTools", "WebFetch", "--mcp-config", mcp]);
        let id = bridge.session_id();
        has(
            &bridge.control(json!({"subtype": "set_model", "model": "glm-5.2"})),
            json!({"response": {"model": "GLM-5.2"}}),
        );
        let supervisor = json!({"state": "cli_error", "changed_files": {"added": ["a.txt"]}});
        has(
            &bridge.turn("one"),
            json!({"is_error": true, "errors": ["~code 7. Its last output:\nout of memory"], "supervisor": supervisor}),
        );
        has(&bridge.turn("recall"), json!({"is_error": false, "result": "one", "session_id": id}));

        let (created, resumed) =
            (stage.sent("session/create").pop().unwrap(), stage.sent("session/resume").pop().unwrap());
        has(
            &resumed,
            json!({"sessionId": id, "toolDenylist": created["toolDenylist"], "mcpServers": [{"name": "far"}]}),
        );
        has(stage.sent("session/setModel").last().unwrap(), json!({"model": {"modelId": "GLM-5.2"}}));
        assert_eq!(stage.sent("session/send").len(), 2);
    }
}

#[test]
fn each_way_of_going_silent_is_told_apart() {
    for (steps, expected) in [
        (json!(["hang"]), json!({"failure": {"kind": "engine_lost"}, "result": "~did not answer session/read"})),
        (json!(["stall"]), json!({"failure": {"kind": "stalled"}, "supervisor": {"state": "run_timeout"}})),
        (json!([{"say": "All done."}, "no_end"]), json!({"is_error": false, "result": "All done."})),
        (json!([{"quiet": {"sleep": 2500}}, {"say": "Worth the wait."}]), json!({"is_error": false})),
    ] {
        let stage = Stage::steps(steps);
        let mut bridge = stage.sdk(&["--stall-timeout-ms", "1500", "--request-timeout-ms", "4000"]);
        has(&bridge.turn("one"), expected);
        has(&bridge.turn("recall"), json!({"is_error": false, "result": "one"}));
    }
}

#[test]
fn a_prompt_that_dies_before_its_turn_gets_a_result() {
    let stage = Stage::steps(json!(["die_early"]));
    has(
        &stage.ask("one", &[]),
        json!({"is_error": true, "result": "~before its turn began", "failure": {"transient": true}}),
    );
}

#[test]
fn a_locked_engine_database_is_named_and_transient() {
    let stage = Stage::steps(json!([{"fail": ["Turn execution failed", "query failed", "database is locked"]}]));
    has(
        &stage.ask("one", &[]),
        json!({"result": "~database is locked", "failure": {"kind": "engine", "transient": true}}),
    );
}

#[test]
fn a_turn_past_its_limit_exits_124_with_its_changes_audited() {
    let stage = Stage::steps(json!([{"write": {"path": "a", "content": ""}}, "stall"]));
    let ran = stage.run(&["-p", "go", "--mode", "edit", "--turn-timeout-ms", "1500", "--output-format", "json"]);
    has(
        &ran.json(),
        json!({"result": "~--turn-timeout-ms", "supervisor": {"state": "run_timeout", "changed_files": {"added": ["a"]}}}),
    );
    assert_eq!(ran.code, 124);
}

#[test]
fn an_interrupt_ends_the_turn_whichever_stop_the_engine_ignores() {
    for ignored in [json!([]), json!(["session"]), json!(["v4"]), json!(["session", "v4"])] {
        let stage = Stage::steps(json!([{"say": "Working"}, "stall"])).switch("ignore_stop", ignored);
        let mut bridge = stage.sdk(&["--include-partial-messages"]);
        bridge.say("one");
        bridge.until("stream_event/content_block_delta");
        bridge.send(json!({"type": "control_request", "request_id": "r", "request": {"subtype": "interrupt"}}));
        bridge.say("recall");
        has(
            &bridge.until("result"),
            json!({"is_error": true, "terminal_reason": "aborted_streaming", "supervisor": {"state": "aborted"}}),
        );
        has(&bridge.until("result"), json!({"is_error": false, "result": "one"}));
    }
}

#[test]
fn a_session_that_the_engine_unloaded_is_loaded_again() {
    let stage = Stage::steps(json!([{"say": "ok"}, "unload"]));
    let mut bridge = stage.sdk(&[]);
    bridge.turn("one");
    has(&bridge.turn("recall"), json!({"is_error": false, "result": "one"}));
    assert_eq!((stage.engine_pids().len(), stage.sent("session/resume").len()), (1, 1));
}

#[test]
fn a_resume_snapshot_of_26_mb_is_read() {
    let stage = Stage::steps(json!([{"say": "ok"}])).switch("resume_padding", json!(26_000_000));
    stage.ask("one", &[]);
    has(&stage.ask("recall", &["-c"]), json!({"result": "one"}));
}

#[test]
fn after_any_signal_nothing_is_left_and_the_next_resume_reports_the_turn() {
    for (kind, code) in [(Signal::SIGTERM, Some(143)), (Signal::SIGINT, Some(130)), (Signal::SIGKILL, None)] {
        let stage = busy_agent().switch("ignore_shutdown", json!(true));
        let mut bridge = stage.sdk(&[]);
        let id = bridge.session_id();
        bridge.say("one");
        let escaped = stage.wait_for("escaped");
        bridge.signal(kind);
        assert_eq!(bridge.exit_code(), code);
        if code.is_some() {
            has(
                &json!(bridge.all("result")),
                json!([{"is_error": true, "supervisor": {"state": "aborted", "changed_files": null}}]),
            );
            assert_eq!(bridge.blocks("tool_use").len(), bridge.blocks("tool_result").len());
        }
        nothing_is_left(&stage, &escaped);

        let mut resumed = stage.claw(&["--resume", &id]);
        let supervisor = json!({"turn": 1, "changed_files": {"added": ["half.txt"]}});
        has(
            &resumed.until("system/turn_recovered"),
            json!({"supervisor": supervisor, "message": "~cannot be told apart"}),
        );
        has(
            &resumed.turn("recall"),
            json!({"is_error": false, "result": "~one\n\n[zcode-bridge] Turn 1 was cut short"}),
        );
        assert_eq!((stage.run(&["undo", &id]).code, stage.read("half.txt")), (0, None));
    }
}

#[test]
fn a_closed_stdout_ends_a_silent_turn() {
    let stage = busy_agent();
    let mut bridge = stage.command(&[]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    writeln!(bridge.stdin.as_ref().unwrap(), "{}", user("one")).unwrap();
    let escaped = stage.wait_for("escaped");
    bridge.stdout = None;
    eventually("the bridge to end", || bridge.try_wait().unwrap().is_some());
    nothing_is_left(&stage, &escaped);
}

#[test]
fn a_dead_parent_ends_the_bridge_though_its_pipes_stay_open() {
    let stage = busy_agent();
    let mut parent = Command::new("sh");
    parent.env_clear().envs(stage.env.clone()).current_dir(&stage.workspace).args(["-c", "\"$0\"; exit", BRIDGE]);
    let mut bridge = Bridge::start(parent);
    bridge.say("one");
    let escaped = stage.wait_for("escaped");
    bridge.signal(Signal::SIGKILL);
    has(&bridge.until("result"), json!({"is_error": true}));
    nothing_is_left(&stage, &escaped);
}

#[test]
fn a_client_that_never_reads_can_still_be_signalled() {
    let stage = Stage::steps(json!([{"deltas": 20_000}, {"bash": "echo done > ~/streamed"}, "stall"]));
    let mut bridge = stage.claw(&["--mode", "yolo"]);
    bridge.say("one");
    stage.wait_for("streamed");
    bridge.signal(Signal::SIGTERM);
    eventually("the bridge to end", || bridge.child.try_wait().unwrap().is_some());
    assert!(stage.engine_pids().into_iter().all(is_gone));
}

#[test]
fn an_id_that_the_engine_never_stored_leads_to_a_new_session() {
    let stage = Stage::steps(json!([{"say": "ok"}]));
    let mut bridge = stage.claw(&[]);
    let unused = bridge.session_id();
    bridge.close();
    let first = stage.ask("one", &["--resume", &unused]);
    assert_ne!(first["session_id"], unused);
    has(&stage.ask("recall", &["--resume", &unused]), json!({"result": "one", "session_id": first["session_id"]}));
}

#[test]
fn a_conversation_is_never_swapped_for_an_empty_one_or_moved() {
    let stage = Stage::steps(json!([{"say": "ok"}]));
    let id = stage.ask("one", &[])["session_id"].as_str().unwrap().to_owned();
    let refused = |args: &[&str], said: &str| {
        has(
            &stage.ask("two", &[&["--resume", &id], args].concat()),
            json!({"failure": {"kind": "cannot_resume", "message": said}}),
        );
    };
    refused(&["--workspace", "../home"], "~belongs to");
    refused(&["--workspace", "../home", "--state-dir", "../other-state"], "~belongs to");
    refused(&["--isolated"], "~--isolated hides");
    has(&stage.ask("recall", &["--resume", &id, "--state-dir", "../other-state"]), json!({"result": "one"}));
    fs::remove_dir_all(stage.home.join(".zcode")).unwrap();
    refused(&[], "~has no session");
}

#[test]
fn a_second_owner_waits_for_the_first_or_is_refused() {
    let stage = Stage::steps(json!([{"say": "ok"}]));
    let mut first = stage.claw(&[]);
    let id = first.turn("one")["session_id"].as_str().unwrap().to_owned();
    has(&stage.ask("two", &["--resume", &id]), json!({"failure": {"kind": "cannot_resume", "message": "~is busy"}}));
    assert_eq!(stage.engine_pids().len(), 1);

    let mut successor = stage.claw(&["--resume", &id]);
    first.signal(Signal::SIGTERM);
    has(&successor.turn("recall"), json!({"result": "one"}));
}

#[test]
fn thirty_two_bridges_share_one_state_directory() {
    let mut stage = Stage::steps(json!([{"bash": "echo \"$FAKE_ZCODE_PROMPT\" >> log"}, {"say": "ok"}]));
    stage.unset("FAKE_ZCODE_LOG");
    let start = |n: usize| {
        stage.write(&format!("{n}/log"), "");
        let mut bridge = stage.sdk(&["--mode", "yolo", "--workspace", &n.to_string()]);
        ["one", "two", "three"].into_iter().for_each(|prompt| bridge.say(prompt));
        bridge
    };
    let mut bridges: Vec<Bridge> = (0..32).map(start).collect();
    assert!(bridges.iter_mut().all(|bridge| bridge.close() == 0));
    let store = zcode_bridge::store::Store::open(&stage.state_dir()).unwrap();
    for bridge in &bridges {
        let session = store.find_session(bridge.seen[0]["session_id"].as_str().unwrap()).unwrap();
        let reports = store.turns(session.key).unwrap().into_iter().map(|turn| turn.closed.unwrap().1.report);
        let reports: Vec<Value> = reports.map(|report| serde_json::from_str(&report).unwrap()).collect();
        has(&json!(reports), json!(vec![json!({"audit": {"changed_files": {"modified": ["log"]}}}); 3]));
    }
}

#[test]
fn a_damaged_or_newer_store_is_left_as_it_is() {
    let stage = Stage::steps(json!([{"say": "ok"}]));
    stage.ask("one", &[]);
    let path = stage.state_dir().join("bridge.sqlite");
    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
    let newer = fs::read(&path).unwrap();
    for (bytes, said) in
        [(newer, "~format version 99"), (b"not a database, but somebody's file".repeat(99), "~is damaged")]
    {
        fs::write(&path, &bytes).unwrap();
        has(&stage.ask("two", &[]), json!({"is_error": true, "result": said}));
        assert_eq!(fs::read(&path).unwrap(), bytes);
    }
}

#[test]
fn a_line_past_the_limit_is_refused_and_the_next_is_read() {
    let stage = Stage::steps(json!([{"say": "ok"}]));
    let mut bridge = stage.sdk(&[]);
    bridge.send_raw(&vec![b'x'; 65 << 20]);
    has(&bridge.until("result"), json!({"is_error": true, "result": "~more than 64 MiB"}));
    has(&bridge.turn("one"), json!({"is_error": false}));
}

#[test]
fn json_nested_past_the_limit_costs_one_frame_on_either_wire() {
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let event =
        format!(r#"{{"method":"session/event","params":{{"type":"tool.updated","payload":{{"input":{deep}}}}}}}"#);
    let stage = Stage::steps(json!([{"raw": event}, {"say": "ok"}]));
    let mut bridge = stage.sdk(&[]);
    bridge.send_raw(format!(r#"{{"type":"user","message":{{"content":{deep}}}}}"#).as_bytes());
    has(&bridge.until("result"), json!({"is_error": true, "result": "~recursion limit"}));
    has(&bridge.turn("go"), json!({"is_error": false, "result": "ok"}));
}

#[test]
fn a_turn_fails_once_too_much_of_it_is_unread() {
    let mut steps = vec![json!({"huge_result": 8_000_000}); 14];
    steps.push(json!("stall"));
    let stage = Stage::steps(json!(steps));
    let mut bridge = stage.sdk(&[]);
    bridge.say("go");
    eventually("the verdict", || stage.run(&["sessions"]).stdout.contains("cli_error"));
    has(&bridge.until("result"), json!({"failure": {"kind": "overflow"}}));
}

#[test]
fn a_store_that_cannot_grow_fails_the_turn_and_is_whole_afterwards() {
    let stage = Stage::obedient();
    let id = stage.ask("hello", &[])["session_id"].clone();
    // A limit on the size of files stands in for a full disk.
    let limited = stage.script("limited", &format!("trap '' XFSZ; ulimit -f 2000; exec '{BRIDGE}' \"$@\""));
    let prompt = "RUN for i in $(seq 8); do head -c 900000 /dev/urandom > big$i; done";
    let mut command = std::process::Command::new(limited);
    command.args(["-c", "-p", prompt, "--mode", "yolo", "--output-format", "json"]);
    let output = command.env_clear().envs(stage.env.clone()).current_dir(&stage.workspace).output().unwrap();
    has(&serde_json::from_slice(&output.stdout).unwrap(), json!({"is_error": true, "result": "~cannot use the store"}));
    has(&stage.ask("recall", &["-c"]), json!({"is_error": false, "session_id": id, "result": "~hello | RUN"}));
}
