//! The supervisor, on real files and real git.

mod known_cases;
mod packets;
mod random_edits;
mod sessions;
mod turns;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;
use zcode_bridge::mask::Mask;
use zcode_bridge::store::{NewSession, SessionKey, Store, TurnKey};
use zcode_bridge::supervisor::{Audit, Begun, Facts, Options, Packet, Rules, Supervisor, Surveyor};

use crate::support::{BRIDGE, KEY};

const COMMIT: &str = "git init -q . && git add -A && git commit -qm first --allow-empty";
const WROTE: Facts = Facts { ran_writing_tool: true, read_only: false, validate: true };

/// A workspace, with a home and a state directory beside it.
struct Site {
    home: TempDir,
    root: PathBuf,
}

impl Site {
    fn new(setup: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        let root = home.path().canonicalize().unwrap().join("work");
        fs::create_dir(&root).unwrap();
        fs::write(home.path().join(".gitconfig"), "[user]\nname = Test\nemail = test@example.com\n").unwrap();
        let site = Self { home, root };
        site.sh(setup);
        site
    }

    /// Runs a script in the workspace. In it, `$Z` is the binary.
    fn try_sh(&self, script: &str) -> Output {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(&self.root).env("Z", BRIDGE).env("HOME", self.home.path());
        command.env("ZCODE_CLAW_STATE_DIR", self.home.path().join("state")).output().unwrap()
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        let output = self.try_sh(script);
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        assert!(output.status.success(), "{script}\n{stdout}{}", String::from_utf8_lossy(&output.stderr));
        stdout
    }

    fn session(&self, id: &str, options: Options) -> Session {
        zcode_bridge::process::use_executable(BRIDGE);
        let store = Store::open(&self.home.path().join("state")).unwrap();
        let key = store.add_session(NewSession::new(id, &self.root)).unwrap();
        let surveyor = Surveyor::new(store.clone(), &self.root, Mask::new([KEY]));
        Session { supervisor: Supervisor::new(surveyor, options, Vec::new()), store, key }
    }

    fn packet(&self, json: Value) -> Rules {
        Rules { packet: Some(Packet::parse(&json.to_string(), &self.root).unwrap()), read_only: false }
    }
}

struct Session {
    store: Store,
    key: SessionKey,
    supervisor: Supervisor,
}

impl Session {
    fn begin(&mut self, rules: &Rules) -> (TurnKey, Begun) {
        let turn = self.store.open_turn(self.key, "prompt", None).unwrap();
        (turn, self.supervisor.begin(turn, rules.clone(), &CancellationToken::new()).unwrap())
    }

    fn audit(&mut self) -> Audit {
        self.supervisor.audit(WROTE, &CancellationToken::new())
    }

    fn end(&mut self) -> Audit {
        let audit = self.audit();
        self.supervisor.finish(audit)
    }

    /// A whole turn, in which the agent runs `script`.
    #[track_caller]
    fn turn(&mut self, site: &Site, rules: &Rules, script: &str) -> Audit {
        self.begin(rules);
        site.sh(script);
        self.end()
    }
}

/// Findings as `type: path path; type`.
fn summary(findings: &impl serde::Serialize) -> String {
    let describe = |finding: &Value| {
        let paths =
            finding["files"].as_array().into_iter().flatten().map(|file| format!(" {}", file.as_str().unwrap()));
        let paths: String = paths.collect();
        format!("{}{}{paths}", finding["type"].as_str().unwrap(), if paths.is_empty() { "" } else { ":" })
    };
    serde_json::to_value(findings).unwrap().as_array().unwrap().iter().map(describe).collect::<Vec<_>>().join("; ")
}
