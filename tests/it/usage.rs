//! `usage` sums the store's turns, and asks for the quota.

use serde_json::{Value, json};

use crate::support::quota::{QuotaServer, quota, reply};
use crate::support::{KEY, Stage, has};

/// One turn that passes and one that fails. Each has two model steps.
fn two_turns() -> Stage {
    let stage = Stage::steps(json!([{"write": {"path": "a.txt", "content": "a"}}, {"say": "Done."}]));
    stage.ask("private words", &["--allowed", "a.txt"]);
    stage.ask("again", &["--validation", "false", "--model", "glm-5.3-flash"]);
    stage
}

fn edit_store(stage: &Stage, sql: &str) {
    rusqlite::Connection::open(stage.state_dir().join("bridge.sqlite")).unwrap().execute_batch(sql).unwrap();
}

#[test]
fn turns_are_summed_by_model_and_state() {
    let stage = two_turns();
    let tokens = json!({"input": 800, "cache_read": 3200, "output": 200});
    let expected = json!({
        "total": {"turns": 2, "pass_rate": 0.5, "tokens": tokens},
        "by_model": {"GLM-5.3": {"pass_rate": 1.0}, "GLM-5.3-Flash": {"pass_rate": 0.0}},
        "by_state": {"success": {"turns": 1}, "audit_failed": {"turns": 1}},
    });
    has(&stage.run(&["usage", "--json"]).json(), expected);
    let table = stage.run(&["usage"]).stdout;
    assert_eq!(
        table.lines().last().unwrap().split_whitespace().take(6).collect::<Vec<_>>(),
        ["Total", "2", "50%", "800", "3.2k", "200"]
    );
}

#[test]
fn days_are_local_and_can_be_limited() {
    let mut stage = two_turns();
    edit_store(
        &stage,
        "UPDATE turns SET started_at = 1781827140000, finished_at = 1781827142500 WHERE state = 'success'",
    );
    for (zone, day) in [("UTC0", "2026-06-18"), ("JST-9", "2026-06-19")] {
        stage.set("TZ", zone);
        has(&stage.run(&["usage", "--json"]).json(), json!({"by_day": {day: {"turns": 1, "duration_ms": 2500}}}));
    }
    has(&stage.run(&["usage", "--json", "--days", "2"]).json(), json!({"total": {"turns": 1, "passed": 0}}));
}

#[test]
fn a_damaged_or_unfinished_turn_spoils_no_summary() {
    let stage = two_turns();
    edit_store(
        &stage,
        "UPDATE turns SET report = '{', model = char(27) || '[2J', input_tokens = 9223372036854775807;
         UPDATE turns SET finished_at = NULL, state = NULL WHERE state = 'audit_failed'",
    );
    has(
        &stage.run(&["usage", "--json"]).json(),
        json!({"total": {"pass_rate": 1.0}, "by_state": {"unfinished": {"pass_rate": null}}}),
    );
    assert!(stage.run(&["usage"]).stdout.contains("␛[2J"));
}

#[test]
fn the_export_has_a_line_for_each_turn_and_no_prompt() {
    let exported = two_turns().run(&["usage", "--export"]).stdout;
    let lines: Value = exported.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect();
    has(
        &lines,
        json!([{"state": "success", "session_id": "~sess_", "turn": 1, "tokens": {"output": 100}}, {"state": "audit_failed"}]),
    );
    assert!(!exported.contains("private words"));
}

#[test]
fn the_quota_is_asked_for_only_on_request() {
    let (mut stage, server) = (Stage::new(json!({})), QuotaServer::start(vec![quota(11.5, 1_781_773_200_000)]));
    stage.set("ZCODE_ZAI_QUOTA_URL", &server.url);
    stage.set("TZ", "UTC0");
    assert_eq!(stage.run(&["usage"]).stdout, "No turns are recorded.\n");
    assert!(server.requests.try_recv().is_err());

    let shown = stage.run(&["usage", "--quota"]).stdout;
    assert!(
        shown.ends_with("Plan: pro\n  Tokens: 11.5% used, resets 2026-06-18 09:00 UTC\n  Tool calls: 3% used\n"),
        "{shown}"
    );
    assert!(server.requests.recv().unwrap().contains(&format!("Bearer {KEY}")));
}

#[test]
fn each_quota_failure_is_named() {
    let (mut stage, elsewhere) = (Stage::new(json!({})), QuotaServer::start(vec![quota(1.0, 1)]));
    let ask = |stage: &Stage, replies: Vec<String>, timeout: &str| {
        let url = QuotaServer::start(replies).url;
        let ran =
            stage.run(&["usage", "--quota", "--json", "--zai-quota-url", &url, "--usage-snapshot-timeout-ms", timeout]);
        assert!(ran.code == 0 && !ran.stdout.contains(KEY), "{ran:?}");
        ran.json()["quota"].clone()
    };
    for (answer, error_type) in [
        (reply("500 Oops", ""), "http_error"),
        (reply(&format!("302 Found\r\nLocation: {}", elsewhere.url), ""), "http_error"),
        (reply("200 OK", "<html>"), "invalid_json"),
        (reply("200 OK", &json!({"code": 1000, "msg": format!("bad key {KEY}")}).to_string()), "api_error"),
        ("no HTTP\r\n\r\n".to_owned(), "request_failed"),
    ] {
        has(&ask(&stage, vec![answer], "60000"), json!({"ok": false, "error_type": error_type}));
    }
    has(&ask(&stage, vec![String::new()], "100"), json!({"error_type": "timeout"}));
    assert!(elsewhere.requests.try_recv().is_err(), "the redirect was followed");
    stage.unset("ZAI_API_KEY");
    has(&ask(&stage, vec![quota(1.0, 1)], "60000"), json!({"error_type": "missing_api_key"}));
}
