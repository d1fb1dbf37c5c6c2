//! Work that can outlive its turn: subagents and background commands, and the
//! turns that their ends wake.

use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use serde::Serialize;
use serde_json::{Value, json};
use tokio::task::spawn_local;
use tokio_util::sync::CancellationToken;

use super::agent::{Agent, Halt};
use super::tools::Call;
use super::{Input, Source};
use crate::json::{new_id, now_ms, present, spread};
use crate::process::{Shell, wait_for_file};
use crate::scenario::{Step, Subagent};
use crate::session::Session;

#[derive(Clone)]
pub struct Child {
    pub agent_id: String,
    pub session_id: String,
    pub kind: String,
    pub parent_call_id: String,
    pub background: bool,
}

impl Child {
    pub fn identity(&self) -> Value {
        json!({
            "agentId": self.agent_id, "agentType": self.kind,
            "childSessionId": self.session_id, "parentToolCallId": self.parent_call_id,
        })
    }
}

#[derive(Clone)]
pub struct Task {
    pub id: String,
    /// Absent for a command.
    pub child: Option<Child>,
    pub background: bool,
    pub status: TaskStatus,
    pub cancel: CancellationToken,
    turn_id: String,
    call_id: String,
    description: String,
    summary: Option<String>,
    started_at: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskStatus {
    Running,
    Completed,
    Failed,
    Cancelled,
}

/// How a task ended, and what it had to say.
pub type Report = (TaskStatus, String);

impl Task {
    fn kind(&self) -> &'static str {
        self.child.as_ref().map_or("bash", |_| "subagent")
    }

    /// As a background task is shown.
    pub fn info(&self) -> Value {
        json!({
            "taskId": self.id, "taskKind": self.kind(), "toolCallId": self.call_id,
            "toolName": self.child.as_ref().map_or("Bash", |_| "Agent"),
            "description": self.description, "status": self.status,
            "cancellable": self.status == TaskStatus::Running,
        })
    }

    /// As `session/subagents` shows it, where completed is spelt `success`.
    pub fn listing(&self) -> Option<Value> {
        let child = self.child.as_ref()?;
        let status = match self.status {
            TaskStatus::Completed => json!("success"),
            status => json!(status),
        };
        Some(present(json!({
            "childSessionId": child.session_id, "agentId": child.agent_id,
            "toolCallId": self.call_id, "subagentType": child.kind, "title": self.description,
            "status": status, "summary": self.summary, "startedAt": self.started_at,
        })))
    }

    fn announce(&self, session: &Session) {
        let update = |payload| session.emit(Some(&self.turn_id), "session.updated", payload);
        let is_start = self.status == TaskStatus::Running;
        let of_child = self.child.as_ref().map(|child| {
            let status = if self.status == TaskStatus::Cancelled { json!("stopped") } else { json!(self.status) };
            let facts = json!({
                "status": status, "description": self.description, "taskId": is_start.then_some(&self.id),
                "summaryText": self.summary, "background": self.background.then_some(true),
            });
            spread(child.identity(), facts)
        });
        let mut payloads = [of_child, self.background.then(|| self.info())];
        if !is_start {
            payloads.reverse();
        }
        payloads.into_iter().flatten().for_each(update);
    }

    /// Ends a running task and says so. Returns it, unless it had ended already.
    pub fn end(session: &Session, id: &str, (status, summary): Report) -> Option<Self> {
        let mut state = session.state.borrow_mut();
        let task = state.tasks.iter_mut().rfind(|task| task.id == id);
        let task = task.filter(|task| task.status == TaskStatus::Running)?;
        (task.status, task.summary) = (status, Some(summary).filter(|text| !text.is_empty()));
        task.cancel.cancel();
        let task = task.clone();
        drop(state);
        task.announce(session);
        Some(task)
    }
}

impl Agent {
    fn begin_task(&self, call: &Call, description: &str, child: Option<Child>) -> Task {
        let background = child.as_ref().is_none_or(|child| child.background);
        let owner = if background { &self.session.alive } else { &self.cancel };
        let task = Task {
            id: (child.as_ref()).map_or_else(|| new_id("bash"), |child| child.agent_id.clone()),
            child,
            background,
            status: TaskStatus::Running,
            cancel: owner.child_token(),
            turn_id: self.turn_id.clone(),
            call_id: self.wire_id(call),
            description: description.to_owned(),
            summary: None,
            started_at: now_ms(),
        };
        self.session.state.borrow_mut().tasks.push(task.clone());
        task.announce(&self.session);
        task
    }

    /// Leaves a command running, and returns the result of its call.
    pub fn watch_shell(&self, call: &Call, shell: Shell, then: Option<Vec<Step>>) -> String {
        let task = self.begin_task(call, call.text("command").unwrap_or_default(), None);
        let launched = format!("Command running in background with ID: {}", task.id);
        let session = self.session.clone();
        spawn_local(async move {
            let report = match task.cancel.run_until_cancelled(shell.finish()).await {
                Some(Ok((true, output))) => (TaskStatus::Completed, output),
                Some(Ok((false, output))) => (TaskStatus::Failed, output),
                Some(Err(error)) => (TaskStatus::Failed, error.to_string()),
                None => (TaskStatus::Cancelled, String::new()),
            };
            end_and_wake(&session, &task.id, report, then);
        });
        launched
    }

    pub async fn launch_subagent(&mut self, call: &Call, script: &Subagent) -> io::Result<(bool, String)> {
        let agent_id = new_id("agent");
        let child = Child {
            session_id: format!("sess_subagent_{agent_id}"),
            agent_id,
            kind: script.kind.clone(),
            parent_call_id: self.wire_id(call),
            background: script.background || self.session.subagents_in_background,
        };
        let task = self.begin_task(call, &script.description, Some(child));
        let mut subagent = Agent {
            turn_id: self.turn_id.clone(),
            child: task.child,
            prompt: self.prompt.clone(),
            ..Agent::new(&self.session, &Input::default(), &task.cancel)
        };
        let (id, script) = (task.id.clone(), script.clone());
        let running = spawn_local(async move {
            let report = match subagent.play_to_the_end(&script.steps, false).await {
                Err(Halt::Cancelled) => (TaskStatus::Cancelled, String::new()),
                Err(Halt::Failed(error)) => {
                    let message = error["message"].as_str().unwrap_or_default();
                    (TaskStatus::Failed, message.to_owned())
                }
                Ok(()) | Err(Halt::PlanDeclined | Halt::Vanished) => (TaskStatus::Completed, subagent.response.clone()),
            };
            end_and_wake(&subagent.session, &id, report.clone(), script.then);
            report
        });
        if task.background {
            return Ok((true, format!("Async agent launched. agentId: {}", task.id)));
        }
        let report = self.foreground_child.insert(running).await;
        self.foreground_child = None;
        match report? {
            (TaskStatus::Completed, response) => Ok((true, response)),
            (_, problem) => Err(io::Error::other(format!("Subagent failed: {problem}"))),
        }
    }
}

fn end_and_wake(session: &Rc<Session>, id: &str, report: Report, then: Option<Vec<Step>>) {
    let task = Task::end(session, id, report);
    let Some(task) = task.filter(|task| task.background) else {
        return;
    };
    let facts = json!({
        "backgroundSource": task.kind(),
        "originMeta": {"workId": task.id, "title": task.description},
    });
    let steps = then.unwrap_or_else(|| vec![Step::Say("Task ended: {last_tool_result}".into())]);
    wake(session, facts, steps, task.summary.unwrap_or_default());
}

pub fn wake_later(session: &Rc<Session>, after: Option<PathBuf>, steps: &[Step]) {
    let (session, steps) = (session.clone(), steps.to_vec());
    spawn_local(async move {
        if let Some(path) = after {
            wait_for_file(&session.directory().join(path)).await;
        }
        wake(&session, json!({}), steps, String::new());
    });
}

fn wake(session: &Rc<Session>, facts: Value, steps: Vec<Step>, result: String) {
    let input = Input {
        text: format!("<task-notification>{result}</task-notification>"),
        id: Some(new_id("notification")),
        source: Some(Source {
            facts: spread(facts, json!({"inputSource": "background_task"})),
            steps: Some(steps),
            last_tool_result: result,
        }),
        ..Input::default()
    };
    super::start(session, input);
}
