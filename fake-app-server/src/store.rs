//! Sessions on disk: one append-only file of JSON lines for each.
//!
//! Each record is one `write` to a file opened for appending, so processes do
//! not interleave, and a kill tears at most the last line, which is skipped.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::params::{Mode, PermissionRule, RuleBehavior, Workspace};
use crate::providers::Choice;

/// The prompts whose turns began in a session, oldest first. `database` is
/// where the real engine's database would be.
pub fn stored_prompts(database: &Path, session_id: &str) -> Vec<String> {
    let history = Store::beside(database).load(session_id);
    let prompts = history.iter().flat_map(History::prompts);
    prompts.map(str::to_owned).collect()
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "record", rename_all = "snake_case")]
pub enum Record {
    Session(Identity),
    Settings(Settings),
    Message(Message),
    Usage { requests: u64, errors: u64 },
    Goal { goal: Option<Goal> },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Identity {
    pub id: String,
    pub workspace: Workspace,
    pub forked_from: Option<String>,
    pub created_at: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// Never `plan`, which is a flag on top of another mode.
    pub mode: Mode,
    pub plan: bool,
    pub model: Option<Choice>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Message {
    pub id: String,
    pub at: u64,
    pub kind: MessageKind,
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_parts: Vec<Value>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MessageKind {
    /// What the host sent to begin a turn.
    Prompt,
    Steer,
    /// What the engine told the model to begin a turn of its own.
    Hidden,
    Assistant,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Goal {
    pub session_id: String,
    pub target_id: String,
    pub objective: String,
    pub summary_title: Option<String>,
    pub status: GoalStatus,
    pub token_budget: Option<u64>,
    pub tokens_used: u64,
    pub time_used_seconds: u64,
    pub created_at: u64,
    pub updated_at: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GoalStatus {
    Active,
    Paused,
    Complete,
}

/// What a session's records add up to.
#[derive(Debug, Clone)]
pub struct History {
    pub identity: Identity,
    pub settings: Settings,
    pub messages: Vec<Message>,
    pub turns: u64,
    pub requests: u64,
    pub errors: u64,
    pub goal: Option<Goal>,
}

impl History {
    pub fn new(identity: Identity, settings: Settings) -> Self {
        Self { identity, settings, messages: Vec::new(), turns: 0, requests: 0, errors: 0, goal: None }
    }

    pub fn apply(&mut self, record: Record) {
        match record {
            Record::Session(identity) => self.identity = identity,
            Record::Settings(settings) => self.settings = settings,
            Record::Message(message) => {
                self.turns += u64::from(message.begins_turn());
                self.messages.push(message);
            }
            Record::Usage { requests, errors } => {
                self.requests += requests;
                self.errors += errors;
            }
            Record::Goal { goal } => self.goal = goal,
        }
    }

    pub fn prompts(&self) -> impl Iterator<Item = &str> {
        let prompts = (self.messages.iter()).filter(|m| m.kind == MessageKind::Prompt);
        prompts.map(|message| message.text.as_str())
    }

    pub fn title(&self) -> String {
        let first = self.prompts().next().unwrap_or_default();
        first.chars().take(60).collect()
    }

    pub fn updated_at(&self) -> u64 {
        let last = self.messages.last();
        last.map_or(self.identity.created_at, |message| message.at)
    }
}

impl Message {
    pub fn new(kind: MessageKind, text: &str) -> Self {
        Self {
            id: crate::json::new_id("msg"),
            at: crate::json::now_ms(),
            kind,
            text: text.to_owned(),
            tool_parts: Vec::new(),
        }
    }

    pub fn begins_turn(&self) -> bool {
        matches!(self.kind, MessageKind::Prompt | MessageKind::Hidden)
    }
}

/// What outlives a session and belongs to its workspace.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProjectFact {
    Mode(Mode),
    Rule(RuleBehavior, PermissionRule),
}

pub struct Store {
    directory: PathBuf,
}

impl Store {
    pub fn beside(database: &Path) -> Self {
        let directory = database.with_added_extension("fake");
        Self { directory }
    }

    fn session_file(&self, id: &str) -> PathBuf {
        // The host may choose the id, so it may hold a slash.
        let name: String = url::form_urlencoded::byte_serialize(id.as_bytes()).collect();
        self.directory.join(name + ".jsonl")
    }

    pub fn contains(&self, id: &str) -> bool {
        self.session_file(id).exists()
    }

    pub fn load(&self, id: &str) -> Option<History> {
        read_history(&self.session_file(id))
    }

    pub fn load_all(&self) -> impl Iterator<Item = History> {
        let files = fs::read_dir(&self.directory).into_iter().flatten().flatten();
        files.filter_map(|file| read_history(&file.path()))
    }

    /// Stores a new session whole, so that it appears complete or not at all.
    pub fn create(&self, history: &History) -> io::Result<Journal> {
        fs::create_dir_all(&self.directory)?;
        let mut draft = tempfile::NamedTempFile::new_in(&self.directory)?;
        let head = [
            Record::Session(history.identity.clone()),
            Record::Settings(history.settings.clone()),
            Record::Goal { goal: history.goal.clone() },
        ];
        let messages = history.messages.iter().cloned().map(Record::Message);
        for record in head.into_iter().chain(messages) {
            draft.write_all(&line(&record)?)?;
        }
        draft.persist(self.session_file(&history.identity.id))?;
        self.reopen(&history.identity.id)
    }

    pub fn reopen(&self, id: &str) -> io::Result<Journal> {
        Journal::open(&self.session_file(id))
    }

    pub fn project_facts(&self, workspace: &Workspace) -> Vec<ProjectFact> {
        let all = read_lines::<(String, ProjectFact)>(&self.directory.join("projects"));
        let own = (all.into_iter()).filter(|(path, _)| *path == *workspace.workspace_path);
        own.map(|(_, fact)| fact).collect()
    }

    pub fn remember(&self, workspace: &Workspace, fact: &ProjectFact) -> io::Result<()> {
        fs::create_dir_all(&self.directory)?;
        let journal = Journal::open(&self.directory.join("projects"))?;
        journal.append(&(&workspace.workspace_path, fact))
    }
}

pub struct Journal(File);

impl Journal {
    fn open(path: &Path) -> io::Result<Self> {
        let mut file = (File::options().read(true).append(true).create(true)).open(path)?;
        if let Some(last) = file.metadata()?.len().checked_sub(1) {
            let mut byte = [0];
            file.read_exact_at(&mut byte, last)?;
            if byte != *b"\n" {
                // Close a torn line, so that it does not swallow the next record.
                file.write_all(b"\n")?;
            }
        }
        Ok(Self(file))
    }

    pub fn append(&self, record: &impl Serialize) -> io::Result<()> {
        (&self.0).write_all(&line(record)?)
    }
}

fn line(record: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(record)?;
    line.push(b'\n');
    Ok(line)
}

fn read_lines<T: DeserializeOwned>(path: &Path) -> Vec<T> {
    let bytes = fs::read(path).unwrap_or_default();
    let lines = bytes.split(|&byte| byte == b'\n');
    lines.filter_map(|l| serde_json::from_slice(l).ok()).collect()
}

fn read_history(path: &Path) -> Option<History> {
    path.extension().filter(|&extension| extension == "jsonl")?;
    let mut records = read_lines(path).into_iter();
    let (Record::Session(identity), Record::Settings(settings)) = (records.next()?, records.next()?) else {
        return None;
    };
    let mut history = History::new(identity, settings);
    records.for_each(|record| history.apply(record));
    Some(history)
}
