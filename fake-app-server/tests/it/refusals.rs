//! What the fake must refuse, and in which words.

use serde_json::{Value, json};

use crate::host::{PROFILES, World, model, provider_file, pushed_provider, with};

fn plain(profile: &'static str) -> World {
    World::new(profile, json!({}))
}

#[test]
fn a_bad_envelope_is_refused_under_a_fixed_id() {
    let world = plain("registry");
    let mut host = world.start();
    for (line, id, code) in [
        ("{", "parse-error", -32700),
        ("[]", "invalid-message", -32600),
        (r#"{"jsonrpc":"2.0","id":1,"method":"session/list"}"#, "invalid-message", -32600),
        (r#"{"id":null,"method":"session/list"}"#, "invalid-message", -32600),
        (r#"{"id":"server-1","result":{},"trace":{}}"#, "invalid-message", -32600),
        (r#"{"id":"server-1","error":{"code":1,"message":""}}"#, "invalid-message", -32600),
        (r#"{"id":"a","method":"initialize"}"#, "a", -32601),
    ] {
        host.write_bytes(format!("\n{line}\n").as_bytes());
        let frame = host.next();
        assert_eq!((&frame["id"], &frame["error"]["code"]), (&json!(id), &json!(code)), "{line}");
    }
}

#[test]
fn bad_parameters_are_named_by_their_path() {
    let world = plain("4.0");
    let mut host = world.start();
    let typed_stdio = json!({"name": "a", "type": "stdio", "command": "a", "args": [], "env": []});
    for (params, problem) in [
        (json!({"cwd": "/"}), r#"(root): Unrecognized key: "cwd""#),
        (json!({"a": 1, "b": 2}), r#"(root): Unrecognized keys: "a", "b""#),
        (json!({"toolDenylist": null}), "toolDenylist: Invalid input: expected array, received null"),
        (json!({"toolDenylist": [" "]}), "toolDenylist.0: Too small: expected string to have >=1 characters"),
        (json!({"model": {"providerId": "z"}}), "model.modelId: Invalid input: expected string, received undefined"),
        (json!({"workspace": ["/", "/"]}), "workspace: Invalid input: expected object, received array"),
        (json!({"mcpServers": [typed_stdio]}), "mcpServers.0: Invalid input"),
        (
            json!({"mode": "default"}),
            r#"mode: Invalid option: expected one of "plan"|"build"|"edit"|"yolo"|"guarded"|"auto""#,
        ),
    ] {
        let expected = json!({"code": -32602, "message": format!("Invalid params — {problem}")});
        assert_eq!(host.on_workspace("session/create", params), expected);
    }
}

#[test]
fn each_generation_refuses_the_keys_of_the_others() {
    let bare = json!({"providerId": "z", "modelId": "GLM-5.3"});
    let runtime = json!({"revision": "0", "generatedAt": 1, "model": bare, "provider": pushed_provider()});
    for (params, accepted_by) in [
        (json!({"sessionId": "sess_mine"}), "4.0"),
        (json!({"additionalDirectories": ["/a"]}), "4.0"),
        (json!({"mode": "guarded"}), "4.0"),
        (json!({"model": model("GLM-5.3", "low")}), "4.0 3.14"),
        (json!({"runtimeModel": runtime}), "registry"),
    ] {
        for profile in PROFILES {
            let answer = plain(profile).session().on_workspace("session/create", params.clone());
            let expected = if accepted_by.contains(profile) { Value::Null } else { json!(-32602) };
            assert_eq!(answer["code"], expected, "{profile} {params}");
        }
    }
}

#[test]
fn an_empty_push_tells_the_generations_apart() {
    let probe = |profile| plain(profile).start().call("workspace/updateProviderRegistry", json!({}));
    assert_eq!(PROFILES.map(|profile| probe(profile)["code"].clone()), [-32601, -32601, -32602]);
}

#[test]
fn a_bad_preferences_reply_fails_the_create() {
    let newer = json!({"nativeSearchEnhancementsEnabled": false, "agentAlwaysBackgroundEnabled": false});
    for (profile, reply, key) in
        [("4.0", json!({}), "nativeSearchEnhancementsEnabled"), ("3.14", newer, "agentAlwaysBackgroundEnabled")]
    {
        let world = plain(profile);
        let mut host = world.start();
        host.preferences = reply;
        let error = host.on_workspace("session/create", json!({}));
        assert_eq!((&error["code"], &error["data"]["name"]), (&json!(-32603), &json!("ZodError")));
        assert!(error["message"].as_str().unwrap().contains(key), "{error}");
    }
}

#[test]
fn models_and_levels_must_match_exactly() {
    let world = plain("4.0");
    let mut host = world.session();
    for (model, code) in [
        (model("glm-5.3", "high"), "model_not_found"),
        (model("GLM-5.3", "medium"), "invalid_model_request"),
        (json!({"providerId": "z", "modelId": "GLM-5.3"}), "invalid_model_request"),
    ] {
        assert_eq!(host.on_session("session/setModel", json!({"model": model}))["data"]["code"], code);
    }
}

#[test]
fn a_turn_needs_a_model_and_create_drops_its_level() {
    let world = World::playing(json!([{"say": "{model} {level}"}]));
    let mut host = world.start();
    let chosen = json!({"model": model("GLM-5.3", "low")});
    for (params, pointer, expected) in [
        (json!({}), "/error/message", "Select a model before continuing"),
        (chosen.clone(), "/error/message", "Reasoning level is required for z/GLM-5.3"),
        (with(chosen, json!({"thoughtLevel": "low"})), "/response", "GLM-5.3 low"),
    ] {
        let snapshot = host.on_workspace("session/create", params);
        host.attach(&snapshot);
        host.send("hi");
        assert_eq!(host.end().pointer(pointer).unwrap(), expected);
    }
}

#[test]
fn one_fault_empties_the_provider_file() {
    const RULE: &str = "/config/providerConfigRules/providerRules/0";
    let world = plain("3.14");
    let mut host = world.start();
    for (pointer, key, value, models) in [
        (RULE, "providerName", json!("Z"), 2),
        (RULE, "enabled", json!(true), 0),
        (RULE, "templateId", json!("unknown"), 0),
        (RULE, "providerId", json!("account:z"), 0),
        (RULE, "name", json!("Z"), 0),
        ("/config", "modelConfigRules", json!({"providerModelRules": []}), 0),
    ] {
        let mut file = provider_file();
        file.pointer_mut(pointer).unwrap()[key] = value;
        world.write(".zcode/v2/provider_config.json", &file.to_string());
        let snapshot = host.on_workspace("session/create", json!({}));
        assert_eq!(snapshot["settings"]["model"]["available"].as_array().unwrap().len(), models, "{key}");
    }
}

#[test]
fn a_character_split_across_reads_is_corrupted() {
    let world = plain("registry");
    let mut host = world.start();
    // The answer to the first line shows that the read has happened.
    host.write_bytes(b"{\n{\"id\":1,\"method\":\"\xc3");
    assert_eq!(host.next()["id"], "parse-error");
    host.write_bytes(b"\xa9\"}\n");
    assert_eq!(host.next()["error"]["message"], "Method not found: \u{fffd}\u{fffd}");
}

#[track_caller]
fn assert_exits(command: &mut std::process::Command, code: i32, complaint: &str) {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(code), "{stderr}");
    assert!(stderr.contains(complaint), "{stderr}");
}

#[test]
fn start_up_fails_as_the_engine_does() {
    const BUILTIN: &str = "ZCODE_BUILTIN_PROVIDER_CONFIG_FILE";
    let world = plain("4.0");
    assert_exits(world.command().env("TMPDIR", "/".to_owned() + &"t".repeat(56)), 0, "");
    assert_exits(world.command().env("TMPDIR", "/".to_owned() + &"t".repeat(57)), 1, "EINVAL");
    assert_exits(world.command().arg("--json"), 1, "Unknown option '--json'");
    assert_exits(world.command().env(BUILTIN, world.path("none")), 1, "Built-in Provider Config");
    let script = World::new("3.14", json!({"startup": "no_catalogue"}));
    assert_exits(&mut script.command(), 1, "Built-in Provider Config");
    let dying = World::new("4.0", json!({"startup": {"exit": {"code": 7, "stderr": "boom"}}}));
    assert_exits(&mut dying.command(), 7, "boom");
}

#[test]
fn a_bad_scenario_names_its_fault() {
    for (steps, complaint) in [
        (json!([{"sya": "hi"}]), "unknown variant `sya`"),
        (json!([{"write": {"path": "a", "text": "b"}}]), "unknown field `text`"),
        (json!([{"unasked": {"say": "hi"}}]), "takes a tool call"),
        (json!([{"say": "hi"}, "die_early"]), "only step"),
        (json!([{"replay": "none.jsonl"}]), "no recording at"),
    ] {
        assert_exits(&mut World::playing(steps).command(), 1, complaint);
    }
}
