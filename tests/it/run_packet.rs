//! `run-packet`: each row of the state table, and what surrounds a run.

use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::quota::{QuotaServer, quota, reply};
use crate::support::{KEY, Stage, eventually, has, is_gone, signal};

const OUT: &str = ".local/runs/out.json";
const RUN: [&str; 5] = ["run-packet", "--packet", "packet.json", "--out", OUT];

/// A workspace whose packet passes once a.txt says "good". `more` adds to the packet.
pub fn staged(mut stage: Stage, more: Value) -> Stage {
    let mut packet =
        json!({"objective": "Make it good.", "allowed_files": ["a.txt"], "validation": "grep -q good a.txt"});
    packet.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    stage.write("packet.json", &packet.to_string());
    stage.write("a.txt", "old");
    stage.set("ZCODE_USAGE_SNAPSHOT_SOURCE", "none");
    stage.set("ZCODE_MODEL_RETRY_MAX_RETRIES", "1");
    stage
}

fn playing(steps: Value) -> Stage {
    staged(Stage::steps(steps), json!({}))
}

pub fn write(text: &str) -> Value {
    json!({"write": {"path": "a.txt", "content": text}})
}

fn provider_error(code: &str) -> Value {
    json!({"provider_error": {"code": code}})
}

/// Checks the exit code and the result, which must be the same in the file as on standard output.
#[track_caller]
pub fn check(stage: &Stage, args: &[&str], code: i32, state: &str, expected: Value) -> Value {
    let ran = stage.run(&[&RUN[..], &["--retry-delay-ms", "5"], args].concat());
    has(&ran.json(), json!({"ok": code == 0, "status": state, "supervisor_state": state}));
    has(&ran.json(), expected);
    assert_eq!((ran.code, stage.read(OUT).as_ref()), (code, Some(&ran.stdout)));
    assert!(!ran.stdout.contains(KEY));
    ran.json()
}

#[test]
fn success_is_not_spoilt_by_our_own_output_or_the_agents_prose() {
    let stage = playing(json!([write("good"), {"say": "If it is temporarily overloaded [1305], try again later."}]));
    let expected = json!({
        "cli_ok": true, "exit_code": 0, "mode": "edit", "attempts": 1, "provider_error": false, "validation_ok": true,
        "audit": {"ok": true, "changed_files": {"modified": ["a.txt"], "added": []}, "artifact_quality": "pass"},
        "response": "~try again later", "worker_total_tokens": 2100, "usage_normalized": {"output_tokens": 100},
    });
    check(&stage, &[], 0, "success", expected);
    assert!(stage.sent("session/send")[0]["content"].as_str().unwrap().contains("Make it good."));
}

#[test]
fn a_change_out_of_scope_fails_the_audit_and_is_not_repaired() {
    let stage = playing(json!([write("good"), {"unasked": {"bash": "touch b.txt"}}]));
    let violations = json!([{"type": "outside_allowed_files", "files": ["b.txt"]}]);
    check(&stage, &[], 1, "audit_failed", json!({"cli_ok": true, "attempts": 1, "audit": {"violations": violations}}));
}

#[test]
fn a_time_out_is_no_success_even_if_the_work_passes() {
    let expected = json!({"timed_out": true, "partial_artifacts_possible": true, "safe_to_retry_later": false});
    check(&playing(json!([write("good"), "stall"])), &["--timeout-ms", "3000"], 124, "run_timeout", expected);
    check(
        &playing(json!(["stall"])),
        &["--timeout-ms", "100"],
        124,
        "run_timeout",
        json!({"safe_to_retry_later": true, "attempts": 1}),
    );
}

#[test]
fn a_crash_admits_its_edits() {
    let expected =
        json!({"partial_artifacts_possible": true, "changed_count": 1, "provider_error": false, "attempts": 1});
    check(&playing(json!([write("good"), {"crash": {}}])), &[], 1, "cli_error", expected);
}

#[test]
fn an_engine_that_does_not_start_is_a_result_with_a_remedy() {
    let stage = playing(json!([])).switch("startup", json!({"exit": {"code": 3}}));
    check(&stage, &[], 1, "cli_error", json!({"error": "~doctor", "partial_artifacts_possible": false}));
}

#[test]
fn an_overload_is_retried_until_the_attempts_are_used() {
    let stage = playing(json!([provider_error("1305")]));
    let expected = json!({
        "attempts": 3, "retry_count": 2, "retry_delays_ms": [5, 5], "safe_to_retry_later": true, "provider_code": "1305",
        "provider_error_kind": "provider_overload", "infrastructure_blocker": true,
        "attempt_results": [{"attempt": 1}, {"attempt": 2}, {"attempt": 3}],
    });
    check(&stage, &["--max-attempts", "3"], 1, "retryable_provider_error", expected);
    assert_eq!(stage.sent("session/send").len(), 3);
}

#[test]
fn a_retry_can_succeed() {
    let mut stage = playing(json!([provider_error("1305")]));
    std::fs::write(stage.home.join("next.json"), json!({"turns": [{"steps": [write("good")]}]}).to_string()).unwrap();
    let second_start_differs = "[ -e ~/wire.jsonl ] && export FAKE_ZCODE_SCENARIO=~/next.json\nexec ~/zcode \"$@\"";
    let engine = stage.script("twice", second_start_differs);
    stage.set("ZCODE_BIN", engine.to_str().unwrap());
    let attempts = json!([{"supervisor_state": "retryable_provider_error"}, {"supervisor_state": "success"}]);
    check(&stage, &[], 0, "success", json!({"provider_error": false, "attempt_results": attempts}));
}

#[test]
fn a_prompt_that_ran_a_tool_is_not_sent_again() {
    let stage = playing(json!([{"unasked": {"bash": "echo >> ~/calls"}}, provider_error("1305")]));
    check(&stage, &["--no-repair-validation"], 1, "retryable_provider_error", json!({"attempts": 1, "ran_tool": true}));
    assert_eq!(std::fs::read_to_string(stage.home.join("calls")).unwrap(), "\n");
}

#[test]
fn a_rate_limit_ends_the_attempt_early() {
    let mut stage = playing(json!([{"provider_error": {"code": "1302", "times": 4}}, write("good")]))
        .switch("retry_delay_ms", json!(300));
    stage.set("ZCODE_MODEL_RETRY_MAX_RETRIES", "10");
    let limited = json!({"provider_error_kind": "provider_rate_limit_1302"});
    check(
        &stage,
        &["--max-attempts", "1", "--provider-rate-limit-fail-fast-count", "1"],
        1,
        "retryable_provider_error",
        limited,
    );
    check(&stage, &["--no-provider-rate-limit-fail-fast"], 0, "success", json!({"attempts": 1}));
}

#[test]
fn an_empty_balance_with_no_change_is_neither_partial_nor_retried() {
    let expected = json!({"provider_code": "1113", "retryable_provider_error": false, "partial_artifacts_possible": false, "attempts": 1});
    check(&playing(json!([provider_error("1113")])), &[], 1, "cli_error", expected);
}

#[test]
fn a_late_provider_error_is_judged_by_the_files() {
    let partial =
        json!({"cli_ok": false, "partial_artifacts_possible": true, "safe_to_retry_later": false, "attempts": 1});
    check(&playing(json!([write("good"), provider_error("1305")])), &[], 0, "partial_success", partial.clone());
    check(
        &playing(json!([write("bad"), provider_error("1305")])),
        &["--no-repair-validation"],
        1,
        "unsafe_partial",
        partial,
    );
}

#[test]
fn a_repair_reads_the_failure_and_is_not_blamed_for_validations_output() {
    let scenario = json!({"turns": [{"when": "Make it good", "steps": [write("bad")]}, {"when": "is still bad", "steps": [write("good")]}]});
    let packet = json!({"validation": "date > made.log; echo is still $(cat a.txt); grep -q good a.txt"});
    let expected =
        json!({"attempts": 2, "repairs": 1, "retry_count": 0, "audit": {"violations": [], "changed_count": 1}});
    check(&staged(Stage::new(scenario.clone()), packet.clone()), &[], 0, "success", expected);
    for no_repair in [&["--no-repair-validation"][..], &["--max-attempts", "1"]] {
        let stage = staged(Stage::new(scenario.clone()), packet.clone());
        check(
            &stage,
            no_repair,
            1,
            "audit_failed",
            json!({"attempts": 1, "validation": {"stdout_tail": "~is still bad"}}),
        );
    }
}

#[test]
fn a_signal_aborts_the_run_and_ends_the_engine() {
    for (sent, code) in [(Signal::SIGINT, 130), (Signal::SIGTERM, 143)] {
        let stage = playing(json!([write("good"), {"unasked": {"bash": "echo $$ > ~/began; sleep 600"}}]));
        let mut run = stage.command(&RUN).stdout(Stdio::null()).spawn().unwrap();
        let tool: u32 = stage.wait_for("began").parse().unwrap();
        let result = || serde_json::from_str::<Value>(&stage.read(OUT).unwrap()).unwrap();
        has(&result(), json!({"status": "running"}));
        signal(run.id(), sent);
        assert_eq!(run.wait().unwrap().code(), Some(code));
        has(&result(), json!({"ok": false, "status": "aborted", "partial_artifacts_possible": true}));
        for pid in [tool, stage.engine_pids()[0]] {
            eventually("the engine's end", || is_gone(pid));
        }
    }
}

#[test]
fn a_signal_cuts_the_wait_for_a_retry_short() {
    let stage = playing(json!([provider_error("1305")]));
    let run = stage.command(&RUN).args(["--retry-delay-ms", "600000"]).stdout(Stdio::piped()).spawn().unwrap();
    eventually("the first attempt", || stage.engine_pids().first().is_some_and(|&pid| is_gone(pid)));
    signal(run.id(), Signal::SIGTERM);
    let output = run.wait_with_output().unwrap();
    has(&serde_json::from_slice(&output.stdout).unwrap(), json!({"status": "aborted", "attempts": 1}));
    assert_eq!(output.status.code(), Some(143));
}

#[test]
fn yolo_does_not_bypass_the_full_access_guard() {
    let stage = playing(json!([write("good")]));
    let refused = stage.run(&[&RUN[..], &["--mode", "yolo"]].concat());
    assert!(refused.code == 1 && refused.stderr.contains("--allow-regular-full-access"), "{refused:?}");
    assert!(stage.engine_pids().is_empty());
    check(&stage, &["--mode", "yolo", "--allow-regular-full-access"], 0, "success", json!({"mode": "yolo"}));
    check(&staged(stage, json!({"workspace_kind": "disposable"})), &["--mode", "yolo"], 0, "success", json!({}));
}

#[test]
fn a_plan_packet_changes_nothing() {
    let stage = staged(Stage::steps(json!([write("good")])), json!({"mode": "Plan", "validation": "true"}));
    check(&stage, &[], 0, "success", json!({"mode": "plan", "changed_count": 0}));
}

#[test]
fn a_run_can_continue_an_earlier_conversation() {
    let stage = playing(json!([write("good")]));
    let first = check(&stage, &[], 0, "success", json!({}));
    check(&stage, &["--continue"], 0, "success", json!({"session_id": first["session_id"]}));
}

#[test]
fn the_result_never_takes_the_place_of_the_packet() {
    let stage = playing(json!([]));
    let packet = stage.read("packet.json");
    assert_eq!(stage.run(&["run-packet", "--packet", "packet.json", "--out", "./packet.json"]).code, 1);
    assert_eq!(stage.read("packet.json"), packet);
}

#[test]
fn flags_that_we_lack_are_refused_by_name() {
    let stage = playing(json!([]));
    for args in [
        &["--codexbar-path", "x"][..],
        &["--usage-snapshot-source", "codexbar"],
        &["--self-audit", "x"],
        &["--target", "x"],
    ] {
        let ran = stage.run(&[&RUN[..], args].concat());
        assert!(ran.code == 2 && ran.stderr.contains(args[0]) && !ran.stderr.contains("unexpected"), "{ran:?}");
    }
}

#[test]
fn quota_is_measured_around_the_run_and_is_never_fatal() {
    let stage = playing(json!([write("good")]));
    let measure = |replies: [String; 2], accounting: Value| {
        let url = QuotaServer::start(replies.into()).url;
        let args = ["--usage-snapshot-source", "auto", "--zai-quota-url", &url];
        check(&stage, &args, 0, "success", json!({"usage_accounting": accounting}));
    };
    let used = json!({
        "quota_percent_before": 11.5, "quota_percent_used": 1.5, "quota_percent_status": "measured",
        "quota_windows": {"primary": {"resets_at": "2026-06-18T09:00:00+00:00"}},
    });
    measure([quota(11.5, 1_781_773_200_000), quota(13.0, 1_781_773_200)], used);
    let unknown = |reason| json!({"quota_percent_used": null, "quota_percent_unavailable_reason": reason});
    measure([quota(1.0, 1_781_773_200), quota(2.0, 1_781_791_200)], unknown("quota_window_reset_changed"));
    measure([reply("503 Busy", ""), quota(2.0, 1)], unknown("usage_snapshot_unavailable"));
}
