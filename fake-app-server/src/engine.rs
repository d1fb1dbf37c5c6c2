//! What all sessions of one engine process share.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::host::{Host, Question};
use crate::launch::env_path;
use crate::mcp::McpServer;
use crate::params::{Preferences, RuntimeModel, Workspace};
use crate::providers::Catalogue;
use crate::refusal::Refusal;
use crate::session::Session;
use crate::store::Store;
use crate::strict::{self, Issue};
use crate::{Profile, Scenario};

pub struct Engine {
    pub host: Rc<Host>,
    pub profile: Profile,
    pub scenario: Scenario,
    pub store: Store,
    pub sessions: RefCell<HashMap<String, Rc<Session>>>,
    /// Sessions that this process has unloaded.
    pub unloaded: RefCell<HashSet<String>>,
    pub seen_commands: RefCell<HashSet<String>>,
    /// The connections of `mcp/list`, which are apart from any session's.
    pub listed_mcp_servers: RefCell<Vec<Rc<McpServer>>>,
    /// Registry engines only, by workspace key.
    registries: RefCell<HashMap<String, Registry>>,
}

pub struct Registry {
    pub revision: Option<String>,
    pub catalogue: Catalogue,
}

impl Engine {
    pub fn new(host: Rc<Host>, scenario: Scenario) -> Result<Rc<Self>, String> {
        let database = env_path("ZCODE_SESSION_DB_PATH")
            .or_else(|| env_path("ZCODE_SESSION_DB"))
            .or_else(|| Some(env_path("HOME")?.join(".zcode/cli/db/db.sqlite")))
            .ok_or("nowhere to store sessions: set HOME or ZCODE_SESSION_DB_PATH")?;
        Ok(Rc::new(Self {
            host,
            profile: scenario.profile,
            scenario,
            store: Store::beside(&database),
            sessions: RefCell::default(),
            unloaded: RefCell::default(),
            seen_commands: RefCell::default(),
            listed_mcp_servers: RefCell::default(),
            registries: RefCell::default(),
        }))
    }

    /// Lets go of all sessions and servers, which ends their processes.
    pub fn shut_down(&self) {
        self.sessions.take();
        self.listed_mcp_servers.take();
    }

    pub fn loaded(&self, id: &str) -> Result<Rc<Session>, Refusal> {
        let session = self.sessions.borrow().get(id).cloned();
        session.ok_or_else(|| {
            if self.profile == Profile::V4_0 && self.unloaded.borrow().contains(id) {
                let data = json!({"code": "runtimeNotReady"});
                return Refusal::new(-32004, "Session runtime is not ready").with(data);
            }
            Refusal::new(-32004, format!("Session is not active: {id}"))
        })
    }

    /// A loaded session that is about to be changed.
    pub fn loaded_at(&self, id: &str, expected: Option<u64>) -> Result<Rc<Session>, Refusal> {
        let session = self.loaded(id)?;
        let actual = session.state.borrow().revision;
        match expected {
            Some(expected) if expected != actual => {
                let data = json!({"actualRevision": actual, "expectedRevision": expected});
                Err(Refusal::new(-32009, "Session state revision mismatch").with(data))
            }
            _ => Ok(session),
        }
    }

    /// File engines poll the provider file; the fake reads it at each use.
    pub fn catalogue(&self, workspace: &Workspace) -> Catalogue {
        match self.profile {
            Profile::Registry => self.with_registry(workspace, |known| known.catalogue.clone()),
            Profile::V4_0 | Profile::V3_14 => Catalogue::from_file(self.profile),
        }
    }

    pub fn with_registry<T>(&self, workspace: &Workspace, f: impl FnOnce(&mut Registry) -> T) -> T {
        let mut registries = self.registries.borrow_mut();
        let entry = registries.entry(workspace.workspace_key.to_string());
        f(entry.or_insert_with(|| Registry { revision: None, catalogue: Catalogue::from_environment() }))
    }

    pub fn push_runtime_model(&self, workspace: &Workspace, runtime: &RuntimeModel) {
        self.with_registry(workspace, |known| known.catalogue.push(&runtime.provider));
    }

    pub fn announce_lifecycle(&self, session_id: &str, state: &str) {
        if self.profile == Profile::V4_0 {
            let change = json!({
                "sessionId": session_id, "state": state,
                "generation": 1, "revision": 1, "lastError": null,
            });
            self.host.notify("session/lifecycle/changed", &change);
        }
    }

    pub fn ask_preferences(&self, session_id: &str, scope: &str) -> Question {
        let params = json!({"sessionId": session_id, "scope": scope});
        self.host.ask("session/requestRuntimePreferences", params)
    }

    /// Awaits the host's preferences, and tells whether they leave subagents
    /// always in the background.
    pub async fn read_preferences(&self, question: Question) -> Result<bool, Refusal> {
        let stated = match question.reply_within(Duration::from_secs(15)).await {
            Ok(reply) => self.parse_preferences(&reply).map_err(|issue| {
                let issues = json!([{"path": issue.path, "message": issue.message}]);
                Refusal::new(-32603, format!("{issues:#}")).with(json!({"name": "ZodError"}))
            })?,
            Err(refusal) if [-32601, -32020].contains(&refusal.code) => None,
            Err(refusal) => return Err(refusal),
        };
        Ok(stated.unwrap_or(self.profile == Profile::V4_0))
    }

    fn parse_preferences(&self, reply: &Value) -> Result<Option<bool>, Issue> {
        (self.profile).check_keys("session/requestRuntimePreferences", reply)?;
        Ok(strict::parse::<Preferences>(reply)?.agent_always_background_enabled)
    }
}
