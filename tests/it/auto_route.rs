//! `auto-route`: its decisions through the command line, and what `--execute` makes of them.

use std::path::Path;

use serde_json::{Value, json};

use crate::run_packet::{staged, write};
use crate::support::{Stage, has};

const CONFIG: &str = ".codex/zcode-routing.json";
const BOUNDS: [&str; 4] = ["--allowed", "a.txt", "--validation", "grep -q good a.txt"];
const FALLBACK: &str = "--continue-with-codex-fallback";

fn installed(steps: Value) -> Stage {
    let stage = staged(Stage::steps(steps), json!({}));
    assert_eq!(stage.run(&["install-repo"]).code, 0);
    stage
}

#[track_caller]
fn check(stage: &Stage, objective: &str, args: &[&str], code: i32, expected: Value) -> Value {
    let ran = stage.run(&[&["auto-route", "--objective", objective], args].concat());
    has(&ran.json(), expected);
    assert_eq!((ran.code, &ran.json()["ok"]), (code, &json!(code == 0)));
    ran.json()
}

#[track_caller]
fn execute(stage: &Stage, objective: &str, args: &[&str], code: i32, expected: Value) -> Value {
    check(stage, objective, &[&BOUNDS[..], &["--execute"], args].concat(), code, expected)
}

fn read_json(path: &Value) -> Value {
    serde_json::from_slice(&std::fs::read(path.as_str().unwrap()).unwrap()).unwrap()
}

#[test]
fn a_dry_run_only_decides() {
    let stage = installed(json!([]));
    let delegated =
        json!({"route": "delegate_zcode", "reason": "implementation_task", "zcode_owns": ["bounded_implementation"]});
    check(&stage, "Fix the tokenizer", &BOUNDS, 0, delegated);
    check(
        &stage,
        "Fix the tokenizer",
        &[],
        0,
        json!({"route": "needs_codex_planning", "reason": "missing_allowed_or_validation"}),
    );
    check(
        &stage,
        "Review the latest changes",
        &BOUNDS,
        0,
        json!({"route": "codex_direct", "reason": "read_only_task"}),
    );
    check(&stage, "Rotate the token", &BOUNDS, 0, json!({"route": "ask_user", "reason": "high_risk_task"}));
    assert!(stage.engine_pids().is_empty() && !stage.workspace.join(".codex/zcode/packets").exists());
}

#[test]
fn a_delegation_leaves_its_records() {
    let stage = installed(json!([write("good")]));
    let summary = json!({"supervisor_state": "success", "session_id": "~sess_", "changed_files": {"modified": ["a.txt"], "added": []}});
    let expected = json!({
        "executed": true, "delegation_ok": true, "task_acceptance_ready": true, "zcode_changed_count": 1, "failure_reason": null,
        "run": "~-fix-the-a-txt.zcode.json", "run_result_summary": summary, "run_result": null,
    });
    let report = execute(&stage, "Fix the ../a.txt!", &[], 0, expected);
    let packet = read_json(&report["packet"]);
    has(&packet, json!({"task_class": "root-cause", "effort": "max", "mode": "Auto Edit"}));
    has(&read_json(&report["run"]), json!({"status": "success", "max_attempts": 1, "timeout_ms": 600000}));
    assert_eq!(read_json(&json!(report["run"].as_str().unwrap().replace(".json", ".route.json"))), report);
    assert_eq!(packet["prompt"], std::fs::read_to_string(report["prompt"].as_str().unwrap()).unwrap());
}

#[test]
fn flags_beat_the_config_and_the_config_beats_the_defaults() {
    let stage = installed(json!([write("good")]));
    stage.write(
        CONFIG,
        &format!("\u{feff}{}", json!({"defaults": {"risk_budget": "high", "max_attempts": 5, "effort": "max"}})),
    );
    let expected = json!({
        "packet_result": {"risk_budget": "high", "effort": "high"},
        "run_result": {"max_attempts": 3, "timeout_ms": 1800000},
    });
    execute(&stage, "Fix it", &["--max-attempts", "3", "--effort", "high"], 0, expected);
}

#[test]
fn a_route_that_is_not_zcodes_runs_nothing() {
    let stage = installed(json!([write("good")]));
    let blocked =
        json!({"executed": false, "failure_reason": "execution_blocked_by_route", "codex_fallback_required": false});
    execute(&stage, "Explain it", &[], 1, blocked.clone());
    execute(&stage, "Delete it", &[FALLBACK], 1, blocked);
    execute(
        &stage,
        "Explain it",
        &[FALLBACK],
        0,
        json!({"codex_fallback_required": true, "route_used": "codex_direct"}),
    );
    execute(&stage, "Fix it", &["--allowed", "../out"], 1, json!({"route": "packet_failed", "error": "~../out"}));
    execute(
        &stage,
        "Fix it",
        &["--run-mode", "yolo", FALLBACK],
        1,
        json!({"route": "packet_failed", "error": "~Full Access"}),
    );
    std::fs::remove_file(stage.workspace.join(CONFIG)).unwrap();
    execute(&stage, "Fix it", &[], 0, json!({"executed": false, "reason": "routing_config_missing"}));
    assert!(stage.engine_pids().is_empty());
}

#[test]
fn each_failed_delegation_has_its_reason() {
    let idle = installed(json!([{"say": "All done!"}]));
    execute(&idle, "Fix it", &[], 1, json!({"failure_reason": "run_result_not_ok", "task_acceptance_ready": false}));
    idle.write("a.txt", "good");
    execute(&idle, "Fix it", &[], 1, json!({"failure_reason": "zcode_no_changes", "zcode_did_work": false}));
    execute(&idle, "Fix it", &["--allow-no-change"], 0, json!({"delegation_ok": true}));
    let fallen_back =
        json!({"delegation_ok": false, "codex_fallback_required": true, "fallback_reason": "zcode_no_changes"});
    execute(&idle, "Fix it", &[FALLBACK], 0, fallen_back);
    execute(
        &idle,
        "Fix it",
        &["--state-dir", "a.txt"],
        1,
        json!({"failure_reason": "run_command_failed", "executed": false}),
    );
    execute(
        &installed(json!(["stall"])),
        "Fix it",
        &["--timeout-ms", "100"],
        1,
        json!({"failure_reason": "run_timeout", "timed_out": true}),
    );
}

#[test]
fn the_config_can_neither_write_outside_nor_hide_source() {
    let stage = installed(json!([write("good"), {"unasked": {"bash": "touch src/stray"}}]));
    stage.write(CONFIG, r#"{"paths": {"runs": "../runs"}}"#);
    execute(&stage, "Fix it", &[], 1, json!({"error": "~outside the workspace"}));
    stage.write(CONFIG, r#"{"paths": {"runs": "src", "packets": "src"}}"#);
    let report =
        execute(&stage, "Fix it", &[], 1, json!({"run_result_summary": {"violations": [{"files": ["src/stray"]}]}}));
    assert!(Path::new(report["run"].as_str().unwrap()).starts_with(stage.workspace.join("src")));
}

#[test]
fn a_broken_config_is_named() {
    let stage = installed(json!([]));
    stage.write(CONFIG, "{\n\"defaults\": {\"max_attempts\": 0}}");
    check(&stage, "Fix it", &[], 1, json!({"error": "~zcode-routing.json cannot be used"}));
}

#[test]
#[ignore = "reads ../shared"]
fn zcode_supervisors_own_config_is_obeyed() {
    let stage = installed(json!([write("good")]));
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/golden/supervisor/zcode-routing.json");
    stage.write(CONFIG, &std::fs::read_to_string(golden).unwrap());
    let report = execute(&stage, "Fix it", &[], 0, json!({"routing_mode": "auto", "run_result": null}));
    has(&read_json(&report["run"]), json!({"max_attempts": 1, "timeout_ms": 600000}));
}
