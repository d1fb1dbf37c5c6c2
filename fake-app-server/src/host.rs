//! The engine's end of the pipe: frames out, its own requests, and the log.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::rc::Rc;
use std::time::Duration;

use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};
use tokio::sync::{Notify, mpsc};
use tokio::time::timeout;

use crate::launch::env_path;
use crate::refusal::{Answer, Refusal};

pub struct Host {
    log: Option<File>,
    /// While set, nothing is written.
    pub hung: Cell<bool>,
    pub stdout_closed: Notify,
    last_id: Cell<u64>,
    waiting: RefCell<HashMap<String, mpsc::UnboundedSender<Answer>>>,
}

impl Host {
    pub fn open(args: &[String]) -> io::Result<Rc<Self>> {
        let open = |path| File::options().create(true).append(true).mode(0o600).open(path);
        let log = env_path("FAKE_ZCODE_LOG").map(open).transpose()?;
        if let Some(mut log) = log.as_ref() {
            let env: Map<_, _> = std::env::vars_os()
                .map(|(name, value)| (name.display().to_string(), json!(value.to_string_lossy())))
                .collect();
            let start = json!({"dir": "start", "pid": std::process::id(), "args": args, "env": env});
            log.write_all(format!("{start}\n").as_bytes())?;
        }
        Ok(Rc::new(Self {
            log,
            hung: Cell::new(false),
            stdout_closed: Notify::new(),
            last_id: Cell::new(0),
            waiting: RefCell::default(),
        }))
    }

    /// Logs a line as a frame, or as a string if it is not JSON.
    pub fn log(&self, direction: &str, line: &str) {
        let Some(mut log) = self.log.as_ref() else {
            return;
        };
        // The log must stay readable by strict parsers, which refuse the lone
        // surrogates that `IgnoredAny` lets through.
        let is_json = match line.contains("\\ud") || line.contains("\\uD") {
            true => serde_json::from_str::<Value>(line).is_ok(),
            false => serde_json::from_str::<IgnoredAny>(line).is_ok(),
        };
        let entry = match is_json {
            true => format!("{{\"dir\":\"{direction}\",\"frame\":{line}}}\n"),
            false => format!("{}\n", json!({"dir": direction, "frame": line})),
        };
        if let Err(error) = log.write_all(entry.as_bytes()) {
            eprintln!("cannot write FAKE_ZCODE_LOG: {error}");
        }
    }

    /// Blocks until the host has read enough, as Node does on a pipe.
    pub fn write_line(&self, line: &str) {
        if self.hung.get() {
            return;
        }
        self.log("out", line);
        if io::stdout().write_all(format!("{line}\n").as_bytes()).is_err() {
            self.stdout_closed.notify_one();
        }
    }

    pub fn notify(&self, method: &str, params: &Value) {
        self.write_line(&format!(r#"{{"method":"{method}","params":{params}}}"#));
    }

    pub fn respond(&self, id: &Value, answer: Answer) {
        self.write_line(&match answer {
            Ok(result) => format!(r#"{{"id":{id},"result":{result}}}"#),
            Err(error) => format!(r#"{{"id":{id},"error":{}}}"#, json!(error)),
        });
    }

    /// Sends a request at once. Dropping the handle abandons it, silently.
    pub fn ask(self: &Rc<Self>, method: &str, params: Value) -> Question {
        let (sender, replies) = mpsc::unbounded_channel();
        let mut question =
            Question { host: self.clone(), method: method.to_owned(), params, ids: Vec::new(), sender, replies };
        question.send_copy();
        question
    }

    /// Replies to unknown or abandoned ids are dropped.
    pub fn deliver_reply(&self, id: &Value, reply: Answer) {
        if let Some(sender) = id.as_str().and_then(|id| self.waiting.borrow_mut().remove(id)) {
            sender.send(reply).ok();
        }
    }
}

/// A request to the host. A reply to any copy of it settles them all.
pub struct Question {
    host: Rc<Host>,
    method: String,
    params: Value,
    ids: Vec<String>,
    sender: mpsc::UnboundedSender<Answer>,
    replies: mpsc::UnboundedReceiver<Answer>,
}

impl Question {
    fn send_copy(&mut self) {
        let host = &self.host;
        host.last_id.update(|id| id + 1);
        let id = format!("server-{}", host.last_id.get());
        let frame = json!({"id": id, "method": self.method, "params": self.params});
        host.write_line(&frame.to_string());
        let mut waiting = host.waiting.borrow_mut();
        waiting.insert(id.clone(), self.sender.clone());
        self.ids.push(id);
    }

    pub async fn reply(&mut self) -> Answer {
        self.replies.recv().await.expect("we hold a sender")
    }

    pub async fn reply_within(mut self, limit: Duration) -> Answer {
        let reply = timeout(limit, self.reply()).await;
        let message = format!("Client request timed out: {}", self.method);
        reply.unwrap_or_else(|_| Err(Refusal::new(-32022, message)))
    }

    /// Repeats the request under new ids: `at_once` times, then with back-off.
    pub async fn insist(mut self, at_once: usize) -> Answer {
        (0..at_once).for_each(|_| self.send_copy());
        let mut wait = Duration::from_secs(1);
        loop {
            if let Ok(reply) = timeout(wait, self.reply()).await {
                return reply;
            }
            self.send_copy();
            wait = (wait * 2).min(Duration::from_secs(10));
        }
    }
}

impl Drop for Question {
    fn drop(&mut self) {
        let mut waiting = self.host.waiting.borrow_mut();
        waiting.retain(|id, _| !self.ids.contains(id));
    }
}
