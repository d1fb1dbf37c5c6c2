//! `login`, `doctor`, `sessions` and `completions`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn login(stage: &Stage, typed: &str) -> bool {
    assert_cmd::Command::from_std(stage.command(&["login"])).write_stdin(typed).output().unwrap().status.success()
}

fn failed_checks(report: &Value) -> Value {
    report["checks"].as_array().unwrap().iter().filter(|check| check["ok"] == false).cloned().collect()
}

#[test]
fn a_stored_key_is_private_and_is_used() {
    let mut stage = Stage::new(json!({"api_key": KEY}));
    stage.unset("ZAI_API_KEY");
    assert!(login(&stage, &format!("\u{feff}\"{KEY}\"\r\n")));
    assert!(!login(&stage, "export ZAI_API_KEY=x\n") && !login(&stage, ""));
    assert_eq!(fs::metadata(stage.state_dir().join("api-key")).unwrap().permissions().mode() & 0o777, 0o600);
    has(&stage.ask("hi", &[]), json!({"is_error": false}));
    assert!(stage.run(&["doctor"]).stdout.contains("from `zcode-bridge login`"));
    assert_eq!(stage.run(&["login", "--forget"]).code, 0);
    assert_eq!(stage.run(&["-p", "hi"]).code, 4);
}

#[test]
fn doctor_describes_a_good_set_up_without_a_turn() {
    for (profile, generation) in [("4.0", "provider file"), ("registry", "registry")] {
        let stage = Stage::new(json!({"profile": profile}));
        let ran = stage.run(&["doctor"]);
        assert_eq!(ran.code, 0, "{ran:#?}");
        for part in ["format 1", "the variable ZAI_API_KEY", generation, "GLM-5.3 (in use), GLM-5.3-Flash"] {
            assert!(ran.stdout.contains(part), "{part} in {ran:#?}");
        }
        assert!(stage.sent("session/send").is_empty() && !ran.stdout.contains(KEY));
    }
}

#[test]
fn doctor_gives_one_remedy_for_each_fault() {
    let check = |stage: &Stage, args: &[&str], name: &str, remedy: &str| {
        let ran = stage.run(&[&["doctor", "--json"], args].concat());
        assert_eq!(ran.code, 1);
        has(&failed_checks(&ran.json()), json!([{"name": name, "detail": remedy}]));
    };
    let mut stage = Stage::new(json!({"startup": {"exit": {"stderr": "no luck"}}}));
    check(&stage, &[], "start-up", "~no luck");
    check(&stage, &["--zcode-bin", "/no/zcode"], "engine", "~Install the desktop app");
    let (script, old_node) = (stage.script("zcode.cjs", ""), stage.script("node", "exit 1"));
    let flags = ["--zcode-bin", script.to_str().unwrap(), "--node-bin", old_node.to_str().unwrap()];
    check(&stage, &flags, "runtime", "~Install a newer Node");
    write(&stage.home.join("damaged/bridge.sqlite"), "This is no database, and it is long enough to tell.");
    check(&stage, &["--state-dir", "../home/damaged"], "store", "~move it aside");
    stage.unset("ZAI_API_KEY");
    check(&stage, &[], "key", "~zcode-bridge login");
}

#[test]
fn a_live_check_passes_on_every_generation_and_its_recording_replays() {
    for profile in PROFILES {
        let scenario = serde_json::from_str(include_str!("../../templates/doctor-scenario.json")).unwrap();
        let stage = Stage::new(scenario).switch("profile", json!(profile));
        let report = stage.run(&["doctor", "--live", "--json", "--record", "../record"]).json();
        has(&failed_checks(&report), json!([]));
        assert_eq!((stage.sent("session/send").len(), stage.engine_pids().len()), (5, 2));
        assert!(!stage.read("../record/recording.jsonl").unwrap().contains(KEY));
        has(&stage.run(&["sessions", "--json"]).json(), json!({"sessions": []}));

        let replay = ["doctor", "--live", "--json", "--fake-engine", "--fake-scenario", "../record/scenario.json"];
        has(&failed_checks(&stage.run(&replay).json()), json!([]));
    }
}

#[test]
fn a_live_check_names_what_the_engine_does_differently() {
    let unasked = json!({"unasked": {"write": {"path": "denied.txt", "content": ""}}});
    let stage = Stage::new(json!({"turns": [{"steps": [unasked, {"say": "No idea."}]}]}));
    let failed = failed_checks(&stage.run(&["doctor", "--live", "--json"]).json());
    let names: Vec<&Value> = failed.as_array().unwrap().iter().map(|check| &check["name"]).collect();
    assert!(["permission", "denial", "resume"].iter().all(|name| names.contains(&&json!(name))), "{failed:#}");
}

#[test]
fn sessions_tells_running_from_crashed_and_lists_turns() {
    let stage = Stage::new(json!({"turns": [
        {"when": "stall", "steps": [{"say": "a "}, "stall"]},
        {"steps": [{"write": {"path": "a", "content": ""}}, {"say": "ok"}]},
    ]}));
    stage.ask("write\u{1b}[2J  a\nfile", &["--name", "done", "--mode", "edit"]);
    let [mut crashed, running] = ["crashed", "running"].map(|name| {
        let mut bridge = stage.claw(&["--name", name]);
        bridge.say("stall");
        bridge.until("stream_event/content_block_delta");
        bridge
    });
    crashed.signal(Signal::SIGKILL);
    crashed.exit_code();

    let expected = json!([
        {"name": "running", "status": "running"},
        {"name": "crashed", "status": "crashed"},
        {"name": "done", "status": "closed", "last_turn": {"state": "success", "changed_count": 1}},
    ]);
    let listed = stage.run(&["sessions", "--json"]).json();
    has(&listed["sessions"], expected);
    has(&stage.run(&["sessions", "--json", "--workspace", "../home"]).json(), json!({"sessions": []}));
    let prefix = &listed["sessions"][2]["session_id"].as_str().unwrap()[..13];
    assert!(stage.run(&["sessions"]).stdout.contains(&format!("{prefix} done")));
    drop(running);
    stage.run(&["undo", "done"]);
    let turns = stage.run(&["sessions", prefix]).stdout;
    assert!(turns.contains("1 undone") && turns.contains("write␛[2J a file"), "{turns}");
}

#[test]
fn completions_know_the_commands_and_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = Stage::new(json!({})).run(&["completions", shell]).stdout;
        assert!(script.contains("run-packet") && script.contains("max-repairs"));
    }
}
