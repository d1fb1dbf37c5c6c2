//! Finding the engine and the key, and what the user is told when that fails.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::*;

fn echo() -> Stage {
    Stage::steps(json!([{"say": "{model} {level}"}]))
}

/// A stage whose agent answers with the provider file that its engine was given.
fn provider_file_reader() -> Stage {
    let mut stage =
        Stage::steps(json!([{"bash": "cp \"$ZCODE_PERSONAL_PROVIDER_CONFIG_FILE\" ~/seen.json"}, {"say": "ok"}]));
    stage.set("ZCODE_BRIDGE_MODE", "yolo");
    stage
}

fn provider_rule(stage: &Stage) -> Value {
    let file: Value = serde_json::from_slice(&fs::read(stage.home.join("seen.json")).unwrap()).unwrap();
    file["config"]["providerConfigRules"]["providerRules"][0].clone()
}

#[track_caller]
fn fails(stage: &Stage, args: &[&str], code: i32, parts: &[&str]) {
    let ran = stage.run(&[&["-p", "hi"], args].concat());
    assert_eq!((ran.code, ran.stdout.as_str()), (code, ""), "{ran:#?}");
    assert!(parts.iter().all(|part| ran.stderr.matches(part).count() == 1), "{ran:#?}");
}

#[test]
fn each_missing_thing_has_its_exit_code_and_remedy() {
    let mut stage = echo();
    fails(&stage, &["--zcode-bin", "/no/zcode"], 4, &["not found at /no/zcode", "ZCODE_BIN"]);
    fails(&stage, &["--workspace", "/no/dir"], 2, &["/no/dir", "Name a directory"]);
    fails(&stage, &["--model", "gpt-9"], 2, &["`gpt-9`", "GLM-5.3-Flash"]);
    fails(&stage, &["--resume", "sess_unknown"], 3, &["no session sess_unknown", "zcode-bridge sessions"]);
    fails(&stage, &["--resume", "nameless"], 3, &["`nameless`"]);
    fails(&stage, &["--continue"], 3, &["No session has run"]);
    fails(&stage, &["--turn-timeout-ms", "soon"], 2, &["'soon'"]);
    fails(&stage, &["--max-tool-concurrency", "0"], 2, &["--max-tool-concurrency"]);
    fails(&stage, &["--registry-fd", "9"], 2, &["--registry-fd 9"]);
    fails(&stage, &["--mode", "wild"], 2, &["plan, build, edit, yolo"]);
    fails(&stage, &["--alowed", "src"], 2, &["unexpected argument"]);
    assert_eq!(
        (stage.run(&["-p", " "]).code, stage.run(&["sesions"]).code, stage.run(&["hello there"]).code),
        (2, 2, 2)
    );
    stage.unset("ZAI_API_KEY");
    for profile in PROFILES {
        stage.set("FAKE_ZCODE_PROFILE", profile);
        fails(&stage, &[], 4, &["desktop sign-in alone is not enough", "zcode-bridge login"]);
    }
    assert!(stage.sent("session/send").is_empty());
}

#[test]
fn an_engine_that_does_not_start_is_quoted() {
    for (startup, said) in [
        (json!({"exit": {"code": 1, "stderr": "Built-in Provider Config 缺失"}}), "Built-in Provider Config 缺失"),
        (json!("hang"), "did not answer"),
        (json!("babble"), "did not answer"),
    ] {
        let stage = echo().switch("startup", startup);
        fails(&stage, &["--request-timeout-ms", "1500"], 4, &["ZCode did not start", said]);
        assert!(stage.engine_pids().into_iter().all(is_gone));
    }
}

#[test]
fn claw_gets_a_start_up_failure_as_each_answer_until_it_is_mended() {
    let stage = echo().switch("startup", json!({"exit": {"code": 1, "stderr": "no luck"}}));
    let mut bridge = stage.claw(&[]);
    for _ in 0..2 {
        has(&bridge.turn("hi"), json!({"is_error": true, "result": "~no luck", "stop_reason": "error"}));
    }
    stage.play(json!({}));
    has(&bridge.turn("hi"), json!({"is_error": false}));

    let mut bridge = stage.claw(&["--packet", "a.json", "--workspace", "/no/dir"]);
    for _ in 0..2 {
        has(&bridge.turn("hi"), json!({"is_error": true, "result": "~/no/dir"}));
    }
    assert_eq!(bridge.close(), 2);
}

#[test]
fn an_sdk_gets_a_start_up_failure_as_one_result_and_an_exit() {
    let stage = echo();
    let mut bridge = stage.sdk(&["--resume=sess_unknown"]);
    assert_eq!(bridge.exit_code(), Some(3));
    has(
        &json!(bridge.seen),
        json!([{"type": "result", "subtype": "error_during_execution", "errors": ["~sess_unknown"]}]),
    );
}

#[test]
fn starts_that_keep_failing_are_not_tried_for_ever() {
    let stage = echo().switch("startup", json!({"exit": {}}));
    let mut bridge = stage.claw(&[]);
    for _ in 0..9 {
        has(&bridge.turn("hi"), json!({"result": "~did not start"}));
    }
    assert_eq!(stage.engine_pids().len(), 5);
}

#[test]
fn a_script_runs_under_the_apps_own_runtime_or_a_node() {
    let mut stage = echo();
    stage.unset("ZCODE_BIN");
    let as_node = format!("shift; exec '{BRIDGE}' __fake-engine \"$@\"");
    for (app, script, runtime) in [
        (".local/share/ZCode", "resources/glm/zcode.cjs", "zcode"),
        ("Applications/ZCode.app", "Contents/Resources/glm/zcode.cjs", "Contents/MacOS/ZCode"),
    ] {
        let catalogue =
            stage.home.join(app).join(script).parent().unwrap().with_file_name("config/provider/zcode-builtin.json");
        write(&stage.home.join(app).join(script), "");
        write(&catalogue, "{}");
        stage.script(&format!("{app}/{runtime}"), &as_node);
        let path = stage.home.join(app);
        has(&stage.ask("hi", &["--zcode-bin", path.to_str().unwrap()]), json!({"is_error": false}));
        let env = json!({"ELECTRON_RUN_AS_NODE": "1", "ZCODE_BUILTIN_PROVIDER_CONFIG_FILE": catalogue});
        has(stage.wire("start").last().unwrap(), json!({"env": env}));
    }

    write(&stage.home.join("zcode.cjs"), "");
    stage.script("old/node", "exit 1");
    stage.script("new/node", &format!("[ \"$1\" = -e ] && exit 0; {as_node}"));
    let home = stage.home.display().to_string();
    stage.set("ZCODE_BIN", &format!("{home}/zcode.cjs"));
    stage.set("PATH", &format!("{home}/old:{home}/new"));
    has(&stage.ask("hi", &[]), json!({"is_error": false}));
    stage.set("PATH", &format!("{home}/old"));
    fails(&stage, &[], 4, &["old/node lacks node:sqlite", "--node-bin"]);
    has(&stage.ask("hi", &["--node-bin", &format!("{home}/new/node")]), json!({"is_error": false}));

    stage.unset("ZCODE_BIN");
    has(&stage.ask("found among the apps", &[]), json!({"is_error": false}));
}

#[test]
fn the_key_reaches_the_engine_and_nowhere_else() {
    for profile in PROFILES {
        let steps = json!([{"bash": "env; cat ~/key"}, {"think": format!("x{KEY}")}, {"say": "{last_tool_result}"}]);
        let mut stage = Stage::steps(steps).switch("api_key", json!(KEY)).switch("profile", json!(profile));
        write(&stage.home.join("key"), KEY);
        stage.set("A_COPY", &format!("Bearer {KEY}"));
        let log = stage.home.join("events.log");
        let mut bridge = stage.claw(&["--mode", "yolo", "--event-log", log.to_str().unwrap()]);
        has(&bridge.turn(&format!("use {KEY}")), json!({"is_error": false, "result": "~[hidden]"}));
        let scratch = fs::read_dir(stage.state_dir().join("run")).unwrap().next().unwrap().unwrap().path();
        assert_eq!(fs::metadata(scratch.join("provider_config.json")).unwrap().permissions().mode() & 0o777, 0o600);
        bridge.close();

        assert!(!stage.wire("start")[0].to_string().contains(KEY));
        assert!(fs::read_to_string(&log).unwrap().contains("] NOTIF session/event {"));
        let grep =
            std::process::Command::new("grep").args(["-rl", KEY]).arg(stage.state_dir()).arg(&log).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&grep.stdout), "");
    }
}

#[test]
fn the_adapters_flags_and_variables_work() {
    let mut stage = provider_file_reader();
    for (name, value) in [
        ("ZCODE_APPSERVER_KEY_ENV", "MY_KEY"),
        ("MY_KEY", "my-own-key-123"),
        ("ZCODE_APPSERVER_MODEL_ID", "my-model"),
        ("ZCODE_APPSERVER_PROVIDER_ID", "mine"),
        ("ZCODE_APPSERVER_BASE_URL", "http://127.0.0.1:1/anthropic"),
        ("CLAW_SESSION_NAME", "worker"),
        ("ZCODE_CLAW_STATE_DIR", "../state"),
        ("TMPDIR", &format!("/{}", "long".repeat(20))),
    ] {
        stage.set(name, value);
    }
    let flags = "--cwd . --surface desktop --surface terminal --no-desktop-refresh --max-tool-concurrency 3 --zcode-arg --verbose --model opus";
    let mut bridge = stage.claw(&flags.split(' ').collect::<Vec<_>>());
    let init = json!({"engine": "zcode-app-server", "model": "my-model", "mode": "yolo", "readonly": false, "surface": "terminal", "max_tool_concurrency": 3});
    has(&bridge.until("system/init"), init);
    has(&bridge.turn("hi"), json!({"is_error": false}));
    bridge.close();
    let config = json!({"access": {"apiKey": "my-own-key-123"}, "api": {"baseUrl": "http://127.0.0.1:1/anthropic"}});
    has(&provider_rule(&stage), json!({"providerId": "mine", "config": config}));
    let env =
        json!({"ZCODE_MAX_TOOL_CONCURRENCY": "3", "MAX_TOOL_CONCURRENCY": "3", "MY_KEY": null, "ZAI_API_KEY": null});
    has(
        &stage.wire("start")[0],
        json!({"args": ["app-server", "--stdio", "--surface", "terminal", "--verbose"], "env": env}),
    );
    assert!(stage.workspace.join("../state/bridge.sqlite").exists());
    has(&stage.ask("recall", &["--resume", "worker"]), json!({"result": "hi"}));
    assert_eq!(stage.run(&["-V"]).stdout, concat!(env!("CARGO_PKG_VERSION"), "\n"));

    stage.unset("MY_KEY");
    fails(&stage, &[], 4, &["key in MY_KEY"]);
}

#[test]
fn a_registry_from_a_descriptor_serves_every_generation() {
    for profile in PROFILES {
        let stage = echo().switch("profile", json!(profile)).switch("api_key", json!(KEY));
        let key = json!({"source": "env", "name": "ZAI_API_KEY"});
        let provider = json!({"providerId": "p", "kind": "anthropic", "label": "P", "baseURL": "http://127.0.0.1:1", "apiKey": key, "models": [{"modelId": "m"}]});
        write(
            &stage.home.join("registry"),
            &json!({"revision": "r", "generatedAt": 1, "providers": [provider]}).to_string(),
        );
        let mut shell = std::process::Command::new("sh");
        shell.env_clear().envs(stage.env.clone()).current_dir(&stage.workspace);
        shell.args(["-c", "exec \"$0\" --registry-fd 3 3<~/registry", BRIDGE]);
        has(&Bridge::start(shell).turn("hi"), json!({"is_error": false, "modelUsage": {"m": {"outputTokens": 50}}}));
    }
}

#[test]
fn a_desktop_key_goes_only_to_the_host_that_it_was_stored_for() {
    let mut stage = provider_file_reader();
    stage.unset("ZAI_API_KEY");
    let entry = |url: &str, key: &str| format!(r#"{{"options":{{"baseURL":"{url}","apiKey":"{key}"}}}}"#);
    let entries = [
        ("w", entry("https://api.z.ai.evil.example/api/anthropic", "look-alike-key")),
        ("x", entry("https://zcode.z.ai/api/v1/zcode-plan", "start-plan-key")),
        ("y", entry("https://api.z.ai/api/anthropic", "disabled-key").replacen('{', r#"{"enabled":false,"#, 1)),
        ("z", entry("https://api.z.ai/api/anthropic", "first-good-key")),
        ("a", entry("https://api.z.ai/api/anthropic", "second-good-key")),
    ];
    let entries = entries.map(|(id, entry)| format!("\"{id}\":{entry}")).join(",");
    write(&stage.home.join(".zcode/v2/config.json"), &format!("{{\"provider\":{{{entries}}}}}"));
    has(&stage.ask("hi", &[]), json!({"is_error": false}));
    has(&provider_rule(&stage), json!({"templateId": "zai-api", "config": {"access": {"apiKey": "first-good-key"}}}));
    fails(&stage, &["--base-url", "http://127.0.0.1:1"], 4, &["no key for http://127.0.0.1:1"]);
}

#[test]
fn without_a_key_the_engine_reads_the_users_own_provider_file() {
    let mut stage =
        Stage::steps(json!([{"bash": "cat ~/.zcode/v2/provider_config.json"}, {"say": "{last_tool_result}"}]));
    stage.unset("ZAI_API_KEY");
    let rule = json!({"providerId": "own", "templateId": "zai-api", "config": {"group": "standard-personal", "access": {"type": "api-key", "apiKey": KEY}}});
    let no_rules = json!({"providerModelRules": [], "manualProviderModelRules": []});
    let file = json!({"schemaVersion": 1, "config": {"providerConfigRules": {"providerRules": [rule]}, "modelConfigRules": no_rules}});
    write(&stage.home.join(".zcode/v2/provider_config.json"), &file.to_string());
    has(&stage.ask("hi", &["--mode", "yolo"]), json!({"is_error": false, "result": "~\"apiKey\":\"[hidden]\""}));
}

#[test]
fn effort_is_mapped_to_the_models_levels() {
    for (model, effort, expected) in
        [("glm-5.3", "xhigh", "GLM-5.3 max"), ("glm-5.3", "low", "GLM-5.3 low"), ("glm-4.7", "low", "GLM-4.7 enabled")]
    {
        has(&echo().ask("hi", &["--model", model, "--effort", effort]), json!({"result": expected}));
    }
    let registry = echo().switch("profile", json!("registry"));
    has(&registry.ask("hi", &["--effort", "low"]), json!({"result": "GLM-5.3 low"}));
}

#[test]
fn an_isolated_engine_inherits_nothing_but_the_git_identity() {
    let steps = json!([{"bash": "git config user.email; cat ~/.zcode/cli/config.json"}, {"say": "{last_tool_result}"}]);
    let mut stage = Stage::steps(steps);
    write(&stage.home.join(".gitconfig"), "[user]\nname = A User\nemail = user@example.com\n");
    write(&stage.home.join("skills/tidy/SKILL.md"), "---\nname: tidy\ndescription: Tidies.\n---\n");
    stage.set("ZCODE_SESSION_DB_PATH", stage.home.join("shared.sqlite").to_str().unwrap());
    let skills = stage.home.join("skills").display().to_string();
    let result = stage.ask("hi", &["--isolated", "--skills", &skills, "--mode", "yolo"]);
    for part in ["~user@example.com", "~\"plugins\":{\"enabled\":false}", &format!("~{skills}")] {
        has(&result, json!({"result": part}));
    }
    has(
        &stage.wire("start")[0],
        json!({"env": {"ZCODE_SESSION_DB_PATH": null, "ZCODE_BIN": null, "HOME": "~/homes/"}}),
    );
    has(&stage.ask("recall", &["-c"]), json!({"result": "hi"}));
    assert!(!stage.home.join("shared.sqlite.fake").exists() && !stage.home.join(".zcode").exists());
}

#[test]
fn the_fake_engine_runs_only_when_named_and_needs_no_key() {
    let mut stage = Stage::new(json!({}));
    stage.env.retain(|(name, _)| name == "HOME");
    fails(&stage, &[], 4, &["ZCode was not found"]);
    has(&stage.ask("hi", &["--fake-engine"]), json!({"result": "You said: hi"}));
    stage.write("bad.json", r#"{"turnz": []}"#);
    fails(&stage, &["--fake-engine", "--fake-scenario", "bad.json"], 2, &["turnz"]);
}

#[test]
fn a_zai_key_goes_to_another_host_only_if_it_is_named_for_it() {
    let (mut stage, host) =
        (provider_file_reader(), ["--base-url", "http://127.0.0.1:1/other", "--provider-id", "own"]);
    has(&stage.ask("go", &host), json!({"is_error": true, "result": "~Put that host's key in ZCODE_APPSERVER_KEY"}));
    assert!(stage.engine_pids().is_empty());
    stage.set("ZCODE_APPSERVER_KEY", "the-other-hosts-key");
    let stage = stage.switch("api_key", json!("the-other-hosts-key"));
    has(&stage.ask("go", &host), json!({"is_error": false}));
    has(
        &stage.sent("session/setModel")[0],
        json!({"model": {"providerId": "own"}, "persistAsWorkspaceLastUsed": false}),
    );
}

#[test]
fn a_slip_in_a_variable_is_the_answer_to_each_of_claws_prompts() {
    let mut stage = echo();
    stage.set("ZCODE_BRIDGE_MAX_REPAIRS", "two");
    has(&stage.claw(&["--mode", "edit"]).turn("go"), json!({"is_error": true, "result": "~--max-repairs"}));
    assert_eq!(stage.run(&["-p", "go"]).code, 2);
}

#[test]
fn no_prompt_is_sent_to_an_engine_that_refused_its_mode_or_its_provider() {
    let engine = format!("'{BRIDGE}' __fake-engine \"$@\"");
    let no_mode = r#"while read -r line; do printf '%s\n' "$line" | sed s,session/setMode\\\",none\\\",; done |"#;
    let no_provider = "echo {} > $ZCODE_PERSONAL_PROVIDER_CONFIG_FILE;";
    for (before, cause) in [(no_mode, "~refused session/setMode"), (no_provider, "~did not accept the provider")] {
        let stage = echo();
        stage.script("zcode", &format!("{before} {engine}"));
        has(&stage.ask("go", &["--read-only"]), json!({"is_error": true, "result": cause}));
        assert!(stage.sent("session/send").is_empty());
    }
}

#[test]
fn the_desktops_variables_tools_and_requests_do_not_get_in_the_way() {
    let ask =
        |method: &str| json!([{"request": {"method": format!("interaction/{method}")}}, {"say": "{last_tool_result}"}]);
    for (method, reply) in [
        ("requestOfficialMcpAuthHeaders", "~official_auth_unavailable"),
        ("requestProviderRuntimeHeaders", "~\"headersApplied\":false"),
        ("requestUserInput", "~decline"),
    ] {
        let mut stage = Stage::steps(ask(method));
        stage.set("ZCODE_BASE_URL", "http://127.0.0.1:1/stale");
        has(&stage.ask("go", &[]), json!({"is_error": false, "result": reply}));
        has(&stage.wire("start")[0], json!({"env": {"ZCODE_BASE_URL": null}}));
        assert!(stage.sent("session/create")[0]["toolDenylist"].to_string().contains("CronCreate"));
    }
}
