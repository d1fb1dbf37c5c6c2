//! A temporary home and workspace, and the real binary running in them on the fake engine.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

pub const BRIDGE: &str = env!("CARGO_BIN_EXE_zcode-bridge");
pub const KEY: &str = "0123456789abcdef.FakeKeyForTests";
pub const PROFILES: [&str; 3] = ["4.0", "3.14", "registry"];
/// What the SDKs always pass.
pub const SDK: [&str; 5] = ["--output-format", "stream-json", "--verbose", "--input-format", "stream-json"];
/// Only a hung test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Stage {
    _folder: TempDir,
    pub home: PathBuf,
    pub workspace: PathBuf,
    pub env: Vec<(String, String)>,
}

impl Stage {
    /// The engine is found through `ZCODE_BIN` and needs a key, as a real one would.
    pub fn new(scenario: Value) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let mut stage =
            Self { _folder: folder, home: root.join("home"), workspace: root.join("work"), env: Vec::new() };
        fs::create_dir(&stage.home).unwrap();
        fs::create_dir(&stage.workspace).unwrap();
        stage.play(scenario);
        let engine = stage.script("zcode", &format!("exec '{BRIDGE}' __fake-engine \"$@\""));
        for (name, path) in [
            ("HOME", stage.home.clone()),
            ("ZCODE_BIN", engine),
            ("FAKE_ZCODE_SCENARIO", stage.home.join("scenario.json")),
            ("FAKE_ZCODE_LOG", stage.home.join("wire.jsonl")),
        ] {
            stage.set(name, path.to_str().unwrap());
        }
        stage.set("PATH", &std::env::var("PATH").unwrap());
        stage.set("ZAI_API_KEY", KEY);
        stage
    }

    /// Every prompt plays these steps, unless it holds "recall", which is answered with the earlier prompts.
    pub fn steps(steps: Value) -> Self {
        Self::new(json!({"turns": [{"when": "recall", "steps": [{"say": "{history}"}]}, {"steps": steps}]}))
    }

    /// The agent runs what follows `RUN ` in its prompt, as a shell command.
    pub fn obedient() -> Self {
        Self::steps(
            json!([{"bash": "eval \"$(printf '%s\\n' \"$FAKE_ZCODE_PROMPT\" | sed -n 's/^.*RUN //p')\""}, {"say": "Done."}]),
        )
    }

    /// Takes effect when the engine next starts.
    pub fn play(&self, scenario: Value) {
        fs::write(self.home.join("scenario.json"), scenario.to_string()).unwrap();
    }

    /// Adds a switch to the scenario.
    pub fn switch(self, name: &str, value: Value) -> Self {
        let mut scenario: Value = serde_json::from_slice(&fs::read(self.home.join("scenario.json")).unwrap()).unwrap();
        scenario[name] = value;
        self.play(scenario);
        self
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.unset(name);
        self.env.push((name.into(), value.into()));
    }

    pub fn unset(&mut self, name: &str) {
        self.env.retain(|(known, _)| known != name);
    }

    /// Writes a shell script under the home directory. `cp` makes the executable file, since one
    /// that this process had open for writing cannot be run while another test forks.
    pub fn script(&self, name: &str, body: &str) -> PathBuf {
        let (source, path) = (self.home.join("script.tmp"), self.home.join(name));
        write(&source, &format!("#!/bin/sh\n{body}\n"));
        fs::set_permissions(&source, fs::Permissions::from_mode(0o755)).unwrap();
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        assert!(Command::new("cp").arg(&source).arg(&path).status().unwrap().success());
        path
    }

    pub fn write(&self, path: &str, text: &str) {
        write(&self.workspace.join(path), text);
    }

    pub fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.workspace.join(path)).ok()
    }

    /// Runs a script in the workspace, as the user would, and returns its output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(&self.workspace).env("HOME", &self.home);
        let identity =
            ["AUTHOR", "COMMITTER"].map(|who| ["NAME", "EMAIL"].map(|part| (format!("GIT_{who}_{part}"), "test")));
        let output = shell.envs(identity.concat()).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn state_dir(&self) -> PathBuf {
        self.home.join(".local/state/zcode-bridge")
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(BRIDGE);
        command.args(args).env_clear().envs(self.env.iter().cloned()).current_dir(&self.workspace).stdin(Stdio::null());
        command
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        let output = assert_cmd::Command::from_std(self.command(args)).timeout(PATIENCE).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    /// Runs one turn with `-p`, and returns its result.
    pub fn ask(&self, prompt: &str, args: &[&str]) -> Value {
        self.run(&[&["-p", prompt, "--output-format", "json"], args].concat()).json()
    }

    /// Starts the bridge as Claw's preset does.
    pub fn claw(&self, args: &[&str]) -> Bridge {
        Bridge::start(self.command(args))
    }

    pub fn sdk(&self, args: &[&str]) -> Bridge {
        self.claw(&[&SDK, args].concat())
    }

    /// What the engine logged in one direction: `in`, `out` or `start`.
    pub fn wire(&self, direction: &str) -> Vec<Value> {
        let log = fs::read_to_string(self.home.join("wire.jsonl")).unwrap_or_default();
        let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        lines.filter(|line| line["dir"] == direction).map(|line| line.get("frame").unwrap_or(&line).clone()).collect()
    }

    /// The parameters of each request that the engine got for `method`.
    pub fn sent(&self, method: &str) -> Vec<Value> {
        self.wire("in")
            .into_iter()
            .filter(|frame| frame["method"] == method)
            .map(|frame| frame["params"].clone())
            .collect()
    }

    pub fn engine_pids(&self) -> Vec<u32> {
        self.wire("start").iter().map(|start| start["pid"].as_u64().unwrap() as u32).collect()
    }

    /// Waits until a command of the scenario has written a line to `name` in the home directory.
    pub fn wait_for(&self, name: &str) -> String {
        let line = || fs::read_to_string(self.home.join(name)).ok().filter(|text| text.ends_with('\n'));
        eventually(name, || line().is_some());
        line().unwrap().trim().to_owned()
    }
}

pub fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn signal(pid: u32, signal: Signal) {
    let _ = kill(Pid::from_raw(pid as i32), signal);
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("no JSON: {self:#?}"))
    }
}

/// A running bridge that speaks stream-json.
pub struct Bridge {
    pub child: Child,
    stdin: Option<ChildStdin>,
    lines: Receiver<String>,
    /// Every frame read so far.
    pub seen: Vec<Value>,
}

impl Bridge {
    pub fn start(mut command: Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (sender, lines) = mpsc::sync_channel(0);
        let mut stdout = BufReader::new(child.stdout.take().unwrap());
        std::thread::spawn(move || {
            let mut line = String::new();
            // A bridge that is killed may leave half a line.
            while stdout.read_line(&mut line).is_ok()
                && line.ends_with('\n')
                && sender.send(std::mem::take(&mut line)).is_ok()
            {}
        });
        Self { stdin: child.stdin.take(), child, lines, seen: Vec::new() }
    }

    pub fn send_raw(&mut self, line: &[u8]) {
        let _ = self.stdin.as_mut().unwrap().write_all(&[line, b"\n"].concat());
    }

    pub fn send(&mut self, frame: Value) {
        self.send_raw(frame.to_string().as_bytes());
    }

    pub fn say(&mut self, text: &str) {
        self.send(user(text));
    }

    /// Returns `None` when standard output closes. Checks what must hold of every line.
    #[track_caller]
    pub fn next(&mut self) -> Option<Value> {
        let line = match self.lines.recv_timeout(PATIENCE) {
            Err(RecvTimeoutError::Timeout) => panic!("the bridge hangs after {:#?}", self.seen.last_chunk::<3>()),
            other => other.ok()?,
        };
        assert!(line.len() < 1 << 20 && !line.contains(KEY) && !line.contains(['\u{2028}', '\u{2029}']), "{line:.500}");
        self.seen.push(serde_json::from_str(&line).unwrap());
        self.seen.last().cloned()
    }

    /// Reads up to the next frame of a kind, as [`kind`] names it.
    #[track_caller]
    pub fn until(&mut self, wanted: &str) -> Value {
        loop {
            let Some(frame) = self.next() else { panic!("no {wanted} came; the last was {:#?}", self.seen.last()) };
            if kind(&frame) == wanted {
                return frame;
            }
        }
    }

    #[track_caller]
    pub fn turn(&mut self, text: &str) -> Value {
        self.say(text);
        self.until("result")
    }

    #[track_caller]
    pub fn session_id(&mut self) -> String {
        self.until("system/init")["session_id"].as_str().unwrap().to_owned()
    }

    /// Sends a control request, and returns the inner `response` of its reply.
    #[track_caller]
    pub fn control(&mut self, request: Value) -> Value {
        self.send(json!({"type": "control_request", "request_id": "r", "request": request}));
        self.until("control_response")["response"].clone()
    }

    pub fn respond(&mut self, request: &Value, response: Value) {
        let response = json!({"subtype": "success", "request_id": request["request_id"], "response": response});
        self.send(json!({"type": "control_response", "response": response}));
    }

    pub fn all(&self, wanted: &str) -> Vec<&Value> {
        self.seen.iter().filter(|frame| kind(frame) == wanted).collect()
    }

    /// The content blocks of one type, from all `assistant` and `user` frames.
    pub fn blocks(&self, wanted: &str) -> Vec<&Value> {
        let blocks = self.seen.iter().filter_map(|frame| frame["message"]["content"].as_array()).flatten();
        blocks.filter(|block| block["type"] == wanted).collect()
    }

    pub fn live_text(&self) -> String {
        self.seen.iter().filter_map(|frame| frame["event"]["delta"]["text"].as_str()).collect()
    }

    pub fn signal(&self, kind: Signal) {
        signal(self.child.id(), kind);
    }

    /// Reads to the end and returns the exit code, with standard input left open.
    pub fn exit_code(&mut self) -> Option<i32> {
        while self.next().is_some() {}
        self.child.wait().unwrap().code()
    }

    pub fn close(&mut self) -> i32 {
        self.stdin = None;
        self.exit_code().unwrap()
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn user(text: &str) -> Value {
    json!({"type": "user", "message": {"role": "user", "content": [{"type": "text", "text": text}]}})
}

/// A frame's type, with what tells it from its siblings: `result`, `system/init`, `control_request/can_use_tool`.
pub fn kind(frame: &Value) -> String {
    let detail = match frame["type"].as_str().unwrap() {
        "system" => &frame["subtype"],
        "stream_event" => &frame["event"]["type"],
        "control_request" => &frame["request"]["subtype"],
        other => return other.to_owned(),
    };
    format!("{}/{}", frame["type"].as_str().unwrap(), detail.as_str().unwrap())
}

/// Asserts that `value` has all that `expected` has. A string in `expected` that begins with `~` is a substring.
#[track_caller]
pub fn has(value: &Value, expected: Value) {
    fn includes(value: &Value, expected: &Value) -> bool {
        match (value, expected) {
            (_, Value::Object(fields)) => fields.iter().all(|(key, field)| includes(&value[key], field)),
            (Value::Array(items), Value::Array(wanted)) => {
                items.len() == wanted.len() && items.iter().zip(wanted).all(|(item, wanted)| includes(item, wanted))
            }
            (Value::String(text), Value::String(part)) if part.starts_with('~') => text.contains(&part[1..]),
            _ => value == expected,
        }
    }
    assert!(includes(value, &expected), "expected {expected:#}\nin {:.6000}", format!("{value:#}"));
}
