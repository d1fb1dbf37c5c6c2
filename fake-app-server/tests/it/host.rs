//! A minimal host that drives the binary one frame at a time.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::{Value, json};

pub const PROFILES: [&str; 3] = ["4.0", "3.14", "registry"];

/// A home with a provider file, a scenario and a workspace.
pub struct World {
    home: tempfile::TempDir,
    pub profile: &'static str,
}

impl World {
    pub fn new(profile: &'static str, scenario: Value) -> Self {
        let world = Self { home: tempfile::tempdir().unwrap(), profile };
        world.write("scenario.json", &scenario.to_string());
        world.write(".zcode/v2/provider_config.json", &provider_file().to_string());
        std::fs::create_dir(world.path("work")).unwrap();
        world
    }

    /// On 4.0, with one rule for every prompt.
    pub fn playing(steps: Value) -> Self {
        Self::new("4.0", json!({"turns": [{"steps": steps}]}))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> Option<String> {
        std::fs::read_to_string(self.path(name)).ok()
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_fake-app-server"));
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.env("HOME", self.home.path()).env("FAKE_ZCODE_PROFILE", self.profile);
        command.env("FAKE_ZCODE_SCENARIO", self.path("scenario.json"));
        command.env("FAKE_ZCODE_LOG", self.path("log.jsonl"));
        command.args(["app-server", "--stdio", "--surface", "desktop"]);
        command
    }

    pub fn start(&self) -> Host {
        let mut command = self.command();
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (sender, lines) = channel();
        let mut stdout = BufReader::new(child.stdout.take().unwrap()).lines();
        std::thread::spawn(move || stdout.try_for_each(|line| sender.send(line.unwrap()).ok()));
        Host {
            child,
            lines,
            registry: self.profile == "registry",
            workspace: json!({"workspacePath": self.path("work"), "workspaceKey": "work"}),
            session: String::new(),
            seen: Vec::new(),
            preferences: json!({"nativeSearchEnhancementsEnabled": false}),
            reply: Some(json!({"decision": "allow"})),
            last_id: 0,
        }
    }

    /// An engine with a subscribed session that has a model.
    pub fn session(&self) -> Host {
        let mut host = self.start();
        host.open(json!({}));
        host
    }
}

pub fn provider_file() -> Value {
    let access = json!({"type": "api-key", "apiKey": "fake-key"});
    let config = json!({"group": "standard-personal", "access": access});
    json!({"schemaVersion": 1, "config": {
        "providerConfigRules": {"providerRules": [
            {"providerId": "z", "templateId": "zai-api", "config": config},
        ]},
        "modelConfigRules": {"providerModelRules": [], "manualProviderModelRules": []},
    }})
}

pub fn pushed_provider() -> Value {
    json!({
        "providerId": "z", "kind": "anthropic", "baseURL": "http://127.0.0.1:1",
        "apiKey": {"source": "inline", "value": "fake-key"}, "models": [{"modelId": "GLM-5.3"}],
    })
}

pub fn model(id: &str, level: &str) -> Value {
    json!({"providerId": "z", "modelId": id, "options": {"reasoningLevel": level}})
}

pub fn with(mut base: Value, extra: Value) -> Value {
    base.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    base
}

pub struct Host {
    pub child: Child,
    lines: Receiver<String>,
    registry: bool,
    pub workspace: Value,
    pub session: String,
    /// Frames since the last send. A line that is not JSON is a string.
    pub seen: Vec<Value>,
    pub preferences: Value,
    /// The reply to each `interaction/*` request; none leaves it waiting.
    pub reply: Option<Value>,
    last_id: u64,
}

impl Host {
    pub fn write_bytes(&mut self, bytes: &[u8]) {
        self.child.stdin.as_ref().unwrap().write_all(bytes).unwrap();
    }

    pub fn write(&mut self, frame: Value) {
        self.write_bytes(format!("{frame}\n").as_bytes());
    }

    pub fn next(&mut self) -> Value {
        let line = self.lines.recv_timeout(Duration::from_secs(20));
        let line = line.unwrap_or_else(|error| panic!("{error} after {:#?}", self.labels()));
        let frame = serde_json::from_str(&line).unwrap_or(json!(line));
        if let (Some(id), Some(method)) = (frame.get("id"), frame["method"].as_str()) {
            match (method, self.reply.clone()) {
                ("session/requestRuntimePreferences", _) => {
                    self.write(json!({"id": id, "result": self.preferences}));
                }
                _ if !method.starts_with("interaction/") => {
                    self.write(json!({"id": id, "error": {"code": -32601, "message": "no"}}));
                }
                (_, Some(reply)) => self.write(json!({"id": id, "result": reply})),
                (_, None) => {}
            }
        }
        self.seen.push(frame.clone());
        frame
    }

    /// Reads on to the next frame with this label.
    pub fn until(&mut self, wanted: &str) -> Value {
        std::iter::repeat_with(|| self.next()).find(|frame| label(frame) == wanted).unwrap()
    }

    /// The result, or the error.
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let id = self.last_id;
        self.write(json!({"id": id, "method": method, "params": params}));
        let response = std::iter::repeat_with(|| self.next()).find(|frame| frame["id"] == id).unwrap();
        response.get("result").unwrap_or(&response["error"]).clone()
    }

    pub fn on_session(&mut self, method: &str, params: Value) -> Value {
        self.call(method, with(json!({"sessionId": self.session}), params))
    }

    pub fn on_workspace(&mut self, method: &str, params: Value) -> Value {
        self.call(method, with(json!({"workspace": self.workspace}), params))
    }

    pub fn command(&mut self, kind: &str, payload: Value) -> Value {
        let id = format!("command-{}", self.last_id);
        let command = json!({"commandId": id, "clientId": "test", "type": kind, "payload": payload, "issuedAt": 1});
        self.on_session("v4/command", command)
    }

    fn push_provider(&mut self) {
        if self.registry {
            let registry = json!({"revision": "1", "generatedAt": 1, "providers": [pushed_provider()]});
            self.on_workspace("workspace/updateProviderRegistry", json!({"registry": registry}));
            let model = json!({"providerId": "z", "modelId": "GLM-5.3"});
            self.on_workspace("workspace/setDefaultModel", json!({"model": model}));
        }
    }

    pub fn open(&mut self, params: Value) {
        self.push_provider();
        let snapshot = self.on_workspace("session/create", params);
        self.attach(&snapshot);
        if !self.registry {
            self.on_session("session/setModel", json!({"model": model("GLM-5.3", "high")}));
        }
    }

    pub fn resume(&mut self, id: &str) -> Value {
        self.push_provider();
        let snapshot = self.call("session/resume", json!({"sessionId": id}));
        self.attach(&snapshot);
        snapshot
    }

    pub fn attach(&mut self, snapshot: &Value) {
        let id = snapshot["session"]["sessionId"].as_str();
        self.session = id.unwrap_or_else(|| panic!("{snapshot}")).to_owned();
        self.on_session("session/subscribe", json!({"deliveryKind": "desktop-continuous"}));
    }

    pub fn send(&mut self, prompt: &str) -> Value {
        self.seen.clear();
        self.on_session("session/send", json!({"content": prompt, "inputId": "input"}))
    }

    /// Reads on to the end of a turn, and returns its payload.
    pub fn end(&mut self) -> Value {
        let ends = |frame: &Value| ["turn.completed", "turn.failed"].contains(&&*label(frame));
        std::iter::repeat_with(|| self.next()).find(ends).unwrap()["params"]["payload"].clone()
    }

    /// The final text of a whole turn.
    pub fn turn(&mut self, prompt: &str) -> Value {
        assert_eq!(self.send(prompt)["accepted"], true);
        self.end()["response"].clone()
    }

    pub fn labels(&self) -> Vec<String> {
        self.seen.iter().map(label).collect()
    }

    /// The labels seen so far that begin with one of the prefixes.
    pub fn story(&self, prefixes: &[&str]) -> String {
        let mut labels = self.labels();
        labels.retain(|label| prefixes.iter().any(|prefix| label.starts_with(prefix)));
        labels.join(" ")
    }

    /// The payloads (or parameters) of the frames seen with this label.
    pub fn all(&self, wanted: &str) -> Vec<&Value> {
        let frames = self.seen.iter().filter(|frame| label(frame) == wanted);
        frames.map(|frame| frame["params"].get("payload").unwrap_or(&frame["params"])).collect()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        self.child.wait().unwrap();
    }
}

/// A frame's most telling name: `tool:batch`, `text_delta`, `prompt_failed`…
pub fn label(frame: &Value) -> String {
    let (params, payload) = (&frame["params"], &frame["params"]["payload"]);
    let name = match params["type"].as_str() {
        Some("tool.updated") => return format!("tool:{}", payload["kind"].as_str().unwrap()),
        Some("model.streaming") => &payload["kind"],
        Some("state.updated") => &params["reason"],
        Some("session.updated") => payload.get("type").unwrap_or(&params["type"]),
        Some(_) => &params["type"],
        None => &frame["method"],
    };
    name.as_str().unwrap_or("response").to_owned()
}
