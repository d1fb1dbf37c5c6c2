//! Conversations, their storage, and what a resume or a fork restores.

use serde_json::json;
use zcode_fake_app_server::stored_prompts;

use crate::host::{PROFILES, World, model, pushed_provider};

const DATABASE: &str = ".zcode/cli/db/db.sqlite";

fn remembering(profile: &'static str) -> World {
    let write = json!([{"write": {"path": "a.txt", "content": "a"}}]);
    let recall = json!([{"say": "{history} > {prompt}"}]);
    World::new(profile, json!({"turns": [{"when": "write", "steps": write}, {"steps": recall}]}))
}

#[test]
fn a_conversation_survives_a_kill_and_a_torn_record() {
    for profile in PROFILES {
        let world = remembering(profile);
        let mut host = world.session();
        let id = host.session.clone();
        assert_eq!(world.start().call("session/resume", json!({"sessionId": id}))["code"], -32004);
        host.turn("one {model}");
        host.child.kill().unwrap();
        let file = format!("{DATABASE}.fake/{id}.jsonl");
        world.write(&file, &(world.read(&file).unwrap() + "{\"record\":\"mess"));

        let mut host = world.start();
        host.resume(&id);
        assert_eq!(host.turn("two"), "one {model} > two");
        assert_eq!(stored_prompts(&world.path(DATABASE), &id), ["one {model}", "two"]);
        assert_eq!(host.on_session("session/usage", json!({}))["inputTokens"], 2000);
        assert_eq!(host.call("session/list", json!({}))["sessions"][0]["sessionId"], id);
        assert!(!world.path(DATABASE).exists());
    }
}

#[test]
fn prompt_completed_comes_on_either_side_of_the_turn() {
    for (profile, order) in [
        ("4.0", "prompt_started turn.started turn.completed prompt_completed"),
        ("registry", "prompt_started prompt_completed turn.started turn.completed"),
    ] {
        let world = World::new(profile, json!({}));
        let mut host = world.session();
        assert_eq!(host.turn("hi"), "You said: hi");
        host.on_session("session/read", json!({}));
        assert_eq!(host.story(&["prompt", "turn"]), order);
    }
}

#[test]
fn a_send_is_busy_until_prompt_completed() {
    let world = World::new("4.0", json!({"prompt_completed": {"after_ms": 60_000}}));
    let mut host = world.session();
    host.turn("one");
    assert_eq!(host.send("two")["code"], -32010);
}

#[test]
fn a_late_accept_follows_the_first_events() {
    let world = World::new("4.0", json!({"late_accept": true}));
    let mut host = world.session();
    host.send("hi");
    assert_eq!(host.story(&["turn.started", "response"]), "turn.started response");
}

#[test]
fn there_are_no_events_without_a_subscription() {
    let world = World::new("4.0", json!({}));
    let mut host = world.start();
    let params = json!({"model": model("GLM-5.3", "low"), "thoughtLevel": "low", "sessionId": "sess_a/b"});
    host.on_workspace("session/create", params);
    host.session = "sess_a/b".into();
    host.send("hi");
    host.until("prompt_completed");
    assert_eq!(host.story(&["turn"]), "");
    let events = host.on_session("session/events", json!({}));
    assert_eq!(events["events"].as_array().unwrap().last().unwrap()["type"], "turn.completed");
}

#[test]
fn an_unknown_id_with_a_workspace_is_a_lineage_error_on_4_0() {
    for (profile, code) in [("4.0", -32603), ("3.14", -32004)] {
        let world = World::new(profile, json!({}));
        let error = world.start().on_workspace("session/resume", json!({"sessionId": "sess_none"}));
        assert_eq!(error["code"], code);
    }
}

#[test]
fn a_registry_resume_needs_its_model_again() {
    let world = remembering("registry");
    let mut first = world.session();
    first.turn("one");
    let mut host = world.start();
    let snapshot = host.call("session/resume", json!({"sessionId": first.session}));
    host.attach(&snapshot);
    assert_eq!(host.send("two")["code"], -32031);
    let model = json!({"providerId": "z", "modelId": "GLM-5.3"});
    let runtime = json!({"revision": "0", "generatedAt": 1, "model": model, "provider": pushed_provider()});
    host.on_session("session/send", json!({"content": "two", "runtimeModel": runtime}));
    assert_eq!(host.end()["response"], "one > two");
}

#[test]
fn a_model_that_left_the_file_is_unavailable() {
    let world = World::new("4.0", json!({}));
    let mut host = world.session();
    world.write(".zcode/v2/provider_config.json", "{}");
    assert_eq!(host.send("hi")["data"]["code"], "ZCODE_RUNTIME_MODEL_UNAVAILABLE");
}

#[test]
fn an_unloaded_session_needs_a_resume() {
    let world = World::new("4.0", json!({"resume_padding": 100_000, "turns": [{"steps": ["unload"]}]}));
    let mut host = world.session();
    host.turn("one");
    assert_eq!(host.send("two")["data"]["code"], "runtimeNotReady");
    assert!(host.resume(&host.session.clone()).to_string().len() > 100_000);
    assert_eq!(host.send("two")["accepted"], true);
}

#[test]
fn a_set_mode_becomes_the_default_of_the_project() {
    let world = World::new("4.0", json!({}));
    world.session().on_session("session/setMode", json!({"mode": "yolo"}));
    let snapshot = world.start().on_workspace("session/create", json!({}));
    assert_eq!(snapshot["settings"]["mode"]["current"], "yolo");
}

#[test]
fn a_fork_keeps_history_and_rolls_back_later_files() {
    let world = remembering("4.0");
    let mut host = world.session();
    host.turn("one");
    assert_eq!(host.on_session("session/fork", json!({}))["code"], -32603);
    host.turn("write");

    let last = host.on_session("session/messages", json!({"limit": 1}));
    let target = json!({"kind": "message", "messageId": last["messages"][0]["info"]["messageId"]});
    let whole = host.on_session("session/fork", json!({"target": target}));
    assert!(world.path("work/a.txt").exists());
    let early = host.on_session("session/fork", json!({"target": {"kind": "turn", "turnIndex": 0}}));
    assert!(!world.path("work/a.txt").exists());

    host.attach(&whole["snapshot"]);
    assert_eq!(host.turn("two"), "one | write > two");
    host.attach(&early["snapshot"]);
    assert_eq!(host.turn("two"), "one > two");
}

#[test]
fn attachments_that_the_model_cannot_use_are_dropped() {
    let world = World::playing(json!([{"say": "{attachments}"}]));
    let mut host = world.session();
    let attachments = json!([
        {"kind": "image", "filename": "a.png", "dataBase64": "AAAA"},
        {"kind": "file", "filename": "a.txt", "dataBase64": "aGk="},
        {"kind": "file", "dataBase64": "aGk=", "sizeBytes": 65_537},
        {"type": "image", "data": "AAAA"},
    ]);
    for (id, seen) in [("GLM-5.3", "file a.txt: hi"), ("GLM-5.3-Flash", "image a.png (3 bytes), file a.txt: hi")] {
        let params = json!({"content": "look", "attachments": attachments, "modelSelection": model(id, "low")});
        host.on_session("session/send", params);
        assert_eq!(host.end()["response"], seen);
    }
}

#[test]
fn the_catalogues_need_no_session() {
    let world = World::new("3.14", json!({"plugins": ["lint"]}));
    world.write("work/.zcode/skills/x/SKILL.md", "---\nname: tidy\ndescription: Tidies\n---\n");
    world.write(".zcode/cli/config.json", r#"{"plugins":{"enabled":false}}"#);
    let mut host = world.start();
    for (method, pointer, expected) in [
        ("skills/referenceCatalog", "/skills/0/id", json!("workspace:tidy")),
        ("plugins/list", "/plugins/0/enabled", json!(false)),
        ("workspace/readPresentation", "/slashCommands/0/name", json!("compact")),
    ] {
        assert_eq!(host.on_workspace(method, json!({})).pointer(pointer), Some(&expected));
    }
}
