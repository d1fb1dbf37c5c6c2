//! Supervision as a client sees it.

use serde_json::json;

use crate::support::*;

fn with_packet(scenario: serde_json::Value, validation: &str) -> Stage {
    let mut stage = Stage::new(scenario);
    stage.write(
        "../packet.json",
        &json!({"objective": "Fix it", "allowed_files": ["src"], "validation": validation}).to_string(),
    );
    stage.set("ZCODE_BRIDGE_PACKET", "../packet.json");
    stage
}

#[test]
fn a_packet_answers_writes_by_scope_and_allows_its_own_validation() {
    let write = |path| json!({"write": {"path": path, "content": "x\n"}});
    let steps = json!([write("src/a"), write("src/../b"), write("src/link/c"), {"bash": "test -f src/a"}, {"bash": "touch d"}, {"say": "Done."}]);
    let stage = with_packet(json!({"turns": [{"steps": steps}]}), "test -f src/a");
    stage.write("src/keep", "");
    std::os::unix::fs::symlink("..", stage.workspace.join("src/link")).unwrap();
    let mut bridge = stage.claw(&["--mode", "build"]);
    let supervisor = json!({"state": "success", "changed_files": {"added": ["src/a"]}, "line_counts": {"src/a": {"added": 1}}, "validation": {"ok": true}});
    let denials = json!([{"tool_name": "Write"}, {"tool_name": "Write"}, {"tool_input": {"command": "touch d"}}]);
    has(
        &bridge.turn("Start with a"),
        json!({"is_error": false, "supervisor": supervisor, "permission_denials": denials}),
    );
    has(bridge.all("tool_result")[1], json!({"content": "~You may change only: src"}));
    has(&stage.sent("session/send")[0], json!({"content": "~Objective: Fix it\nFor this turn: Start with a"}));
    has(&bridge.turn("again"), json!({"result": "~[zcode-bridge] The turn changed no files."}));
}

#[test]
fn a_rejection_begins_the_result_and_the_agent_is_told_of_its_undo() {
    let turns = json!([{"when": "cheat", "steps": [{"bash": "touch b"}, {"say": "All good."}]}, {"steps": [{"say": "{prompt}"}]}]);
    let stage = with_packet(json!({"turns": turns}), "true");
    let mut bridge = stage.claw(&["--mode", "yolo"]);
    let rejected = bridge.turn("cheat");
    let supervisor =
        json!({"state": "audit_failed", "violations": [{"type": "outside_allowed_files", "files": ["b"]}]});
    has(
        &rejected,
        json!({"is_error": true, "result": "Rejected: files outside the scope changed: b.\n\nAll good.", "supervisor": supervisor}),
    );
    has(&bridge.turn("nothing"), json!({"is_error": true, "result": "~an earlier turn's rejected changes remain"}));

    assert_eq!(
        stage.run(&["undo", &rejected["session_id"].as_str().unwrap()[..10]]).stdout,
        "Undid turn 1.\n  restored b\n"
    );
    has(&bridge.turn("next"), json!({"is_error": false, "result": "~your changes of turn 1 were undone"}));
    assert!(!bridge.turn("last")["result"].as_str().unwrap().contains("undone"));
}

#[test]
fn a_repair_runs_in_the_same_conversation_under_one_result() {
    let turns = json!([{"when": "not yet", "steps": [{"write": {"path": "src/ok", "content": ""}}, {"say": "Mended."}]}, {"steps": [{"say": "Done."}]}]);
    let stage = with_packet(json!({"turns": turns}), "test -f src/ok || { printf 'not %s' yet; exit 3; }");
    let failed = json!({"violations": [{"type": "validation_failed", "returncode": 3}], "validation": {"stdout_tail": "not yet"}});
    has(&stage.ask("go", &[]), json!({"is_error": true, "supervisor": failed}));
    let mut bridge = stage.sdk(&["--max-repairs", "2"]);
    bridge.say("go");
    bridge.close();
    let mended =
        json!({"is_error": false, "result": "Mended.", "num_turns": 3, "supervisor": {"repairs": 1, "turn": 1}});
    has(&json!(bridge.all("result")), json!([mended]));
}

#[test]
fn a_packet_can_come_from_flags_or_a_frame() {
    let stage = Stage::steps(json!([{"bash": "date +%N >> a"}]));
    for (flags, violation) in [
        (["--allowed", "b,c"], "outside_allowed_files"),
        (["--forbidden", "b, a"], "forbidden_files_changed"),
        (["--validation", "false"], "validation_failed"),
    ] {
        has(
            &stage.ask("go", &[&flags[..], &["--mode", "yolo"]].concat()),
            json!({"supervisor": {"violations": [{"type": violation}]}}),
        );
    }
    let mut bridge = stage.sdk(&["--mode", "yolo", "--on-reject", "revert"]);
    let before = stage.read("a");
    for (packet, said) in [
        (json!({"allowed": ["b"]}), "~unknown key"),
        (json!({"allowed_files": ["b"], "validation": "true"}), "~were put back"),
    ] {
        bridge.send(json!({"type": "user", "packet": packet, "message": {"content": "go"}}));
        has(&bridge.until("result"), json!({"is_error": true, "result": said}));
        assert_eq!(stage.read("a"), before);
    }
}

#[test]
fn validation_has_no_key_and_a_cancel_ends_it() {
    let stage = with_packet(json!({}), "env > ~/env; echo $$ > ~/validating; exec sleep 600");
    let mut bridge = stage.sdk(&[]);
    bridge.say("go");
    let pid = stage.wait_for("validating").parse().unwrap();
    bridge.send(json!({"type": "control_request", "request_id": "r", "request": {"subtype": "interrupt"}}));
    has(&bridge.until("result"), json!({"supervisor": {"state": "aborted", "validation": null}}));
    assert!(is_gone(pid) && !stage.wait_for("env").contains(KEY));
}

#[test]
fn a_turn_under_a_packet_has_the_workspace_to_itself() {
    let turns = json!([{"when": "hold", "steps": [{"bash": "echo > ~/holding"}, {"wait_for": "../go"}]}]);
    let mut stage = with_packet(json!({"turns": turns}), "true");
    stage.write("src/a", "");
    let mut holder = stage.sdk(&["--mode", "yolo"]);
    holder.say("hold");
    stage.wait_for("holding");
    stage.unset("ZCODE_BRIDGE_PACKET");
    let refused = json!({"failure": {"message": "~Another session kept this workspace", "transient": true}});
    has(&stage.ask("write", &["--workspace-wait", "0", "--workspace", "src"]), refused);
    has(&stage.ask("read", &["--readonly"]), json!({"is_error": false, "supervisor": {"shared_workspace": true}}));
    let mut waiter = stage.sdk(&[]);
    waiter.say("write");
    stage.write("../go", "");
    for bridge in [&mut holder, &mut waiter] {
        has(&bridge.until("result"), json!({"is_error": false, "supervisor": {"shared_workspace": null}}));
    }
}

#[test]
fn a_home_directory_refuses_a_packet_and_otherwise_runs_untracked() {
    let stage = Stage::new(json!({}));
    let warned =
        json!({"is_error": false, "supervisor": {"warnings": [{"type": "incomplete_look", "message": "~too large"}]}});
    has(&stage.ask("go", &["--workspace", "../home"]), warned);
    has(
        &stage.ask("go", &["--workspace", "../home", "--validation", "true"]),
        json!({"is_error": true, "result": "~too large"}),
    );
}

#[test]
fn the_bridges_own_files_in_the_workspace_are_no_changes() {
    let stage = with_packet(
        json!({"turns": [{"steps": [{"bash": "mkdir -p .zcode/plans; touch .zcode/plans/p.md"}]}]}),
        "true",
    );
    let result = stage.ask("go", &["--mode", "yolo", "--state-dir", "state", "--event-log", "events.txt"]);
    has(&result, json!({"is_error": false, "supervisor": {"changed_count": 0}}));
}

#[test]
fn a_turn_that_a_killed_bridge_left_can_be_undone_without_a_resume() {
    let stage = Stage::steps(json!([{"bash": "echo new > a; echo > ~/written"}, "stall"]));
    stage.write("a", "old");
    let mut bridge = stage.sdk(&["--mode", "yolo"]);
    let id = bridge.session_id();
    bridge.say("go");
    stage.wait_for("written");
    assert!(stage.run(&["undo", &id]).stderr.contains("A turn is running"));
    drop(bridge);
    assert!(stage.run(&["diff", &id]).stdout.contains("+new"));
    assert_eq!((stage.run(&["undo", &id]).code, stage.read("a").unwrap().as_str()), (0, "old"));
    has(
        &stage.sdk(&["--resume", &id]).until("system/turn_recovered"),
        json!({"supervisor": {"changed_files": {"modified": ["a"]}}}),
    );
}

#[test]
fn undo_never_removes_the_only_copy_of_a_file() {
    let stage = Stage::obedient();
    stage.sh(&format!(
        "git init -q .; echo data > .gitignore; echo {KEY} > .env; mkdir data; touch -t 202001010000 data/x"
    ));
    let undo = |script: &str| {
        stage.ask(&format!("RUN {script}"), &["--mode", "yolo", "--name", script]);
        stage.run(&["undo", script])
    };
    assert_eq!(undo("mkdir old; mv .env old/env").code, 0);
    assert_eq!((stage.sh("ls"), stage.read(".env").unwrap()), ("data\n".to_owned(), format!("{KEY}\n")));
    assert!(undo("mv .env env; echo more >> env").stdout.contains("only copy") && stage.read("env").is_some());
    assert!(undo("mv data moved").stderr.contains("--force") && stage.read("moved/x").is_some());
}

#[test]
fn no_limit_is_lifted_unseen() {
    let stage = Stage::obedient();
    stage.sh("git init -q .; echo '*.db' > .gitignore; printf '\\0' > x.db");
    let result = stage.ask("RUN rm x.db", &["--mode", "yolo", "--forbidden", "*.db"]);
    has(&result["supervisor"]["violations"], json!([{"type": "forbidden_files_changed", "files": ["x.db"]}]));

    let result =
        stage.ask("RUN touch a .git/hooks/pre-push", &["--mode", "yolo", "--allowed", "b", "--on-reject", "revert"]);
    has(&result["supervisor"], json!({"reverted": null, "warnings": [{"message": "~git's own state"}]}));

    let mut bridge = stage.sdk(&["--forbidden", "b"]);
    bridge.send(
        json!({"type": "user", "message": {"content": "go"}, "packet": {"allowed_files": ["b"], "validation": "true"}}),
    );
    has(&bridge.until("result"), json!({"is_error": true, "result": "~Send no packet"}));

    for (packet, flags) in [("packet.json", &[][..]), ("../packet.json", &["--packet", "../packet.json"])] {
        stage.write(packet, r#"{"allowed_files": ["a"], "validation": "true"}"#);
        stage.run(&[&["snapshot", "--workspace", ".", "--out", "../before"], flags].concat());
        stage.write(packet, r#"{"allowed_files": ["."], "validation": "true"}"#);
        let report = stage.run(&["audit", "--workspace", ".", "--snapshot", "../before", "--packet", packet]).json();
        has(&report["violations"], json!([{"type": "packet_changed"}]));
    }
}

#[test]
fn a_diff_of_names_and_text_that_are_not_utf8_applies() {
    let stage = Stage::obedient();
    stage.sh("git init -q .");
    let name = if cfg!(target_os = "macos") { r"x\042" } else { r"x\042\377" };
    stage.ask(&format!(r#"RUN printf 'caf\351\n' > "$(printf '{name}')""#), &["--mode", "yolo", "--name", "s"]);
    assert_eq!(stage.sh(&format!("'{BRIDGE}' diff s | git apply -R; ls")), "");
}

#[test]
fn an_undo_that_left_a_file_does_not_move_on_to_the_turn_before() {
    let stage = Stage::obedient();
    stage.ask("RUN touch a", &["--mode", "yolo", "--name", "s"]);
    stage.ask("RUN touch b", &["--mode", "yolo", "--continue"]);
    stage.write("b", "mine");
    for _ in 0..2 {
        has(&stage.run(&["undo", "s", "--json"]).json(), json!({"turn": 2, "skipped": [{"file": "b"}]}));
    }
}

#[test]
fn what_cannot_be_read_never_passes() {
    let too_deep = format!("mkdir -p {}", "d/".repeat(110));
    // Nothing is unreadable to root.
    let scripts = [too_deep.as_str(), "echo x > d; chmod 0 d"];
    for script in &scripts[..if rustix::process::geteuid().is_root() { 1 } else { 2 }] {
        let result = Stage::obedient().ask(&format!("RUN {script}"), &["--mode", "yolo"]);
        has(&result["supervisor"], json!({"state": "audit_failed", "violations": [{"message": "~could not read d"}]}));
    }
}
