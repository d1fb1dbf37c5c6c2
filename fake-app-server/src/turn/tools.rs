//! Tool calls: their events, and their real effects.

use std::collections::VecDeque;
use std::path::Path;
use std::time::Instant;
use std::{fs, io};

use serde_json::{Value, json};

use super::agent::{Agent, Halt};
use super::permission::Verdict;
use crate::json::{new_id, now_ms, spread};
use crate::params::Mode;
use crate::process::{Shell, write_file};
use crate::scenario::Step;
use crate::session::Checkpoint;
use crate::store::Message;

#[derive(Clone)]
pub struct Call {
    pub id: String,
    pub name: String,
    pub input: Value,
    pub unasked: bool,
    /// The scenario's step, for what the input does not say.
    pub step: Step,
}

/// The calls of one model step.
pub struct Batch {
    message: Message,
    ids: Vec<String>,
    /// Calls that have not been settled yet.
    open: VecDeque<Call>,
    /// The request on which the first open call waits.
    pub asking: Option<String>,
    successes: usize,
}

/// The call that a step makes, if it makes one.
pub fn describe_call(step: &Step, directory: &Path) -> Option<Call> {
    let file = |path: &Path| directory.join(path).display().to_string();
    let mcp_name;
    let (name, input) = match step {
        Step::Unasked(inner) => {
            let call = describe_call(inner, directory)?;
            return Some(Call { unasked: true, ..call });
        }
        Step::Write { path, content } => ("Write", json!({"file_path": file(path), "content": content})),
        Step::Edit { path, old, new } => {
            ("Edit", json!({"file_path": file(path), "old_string": old, "new_string": new}))
        }
        Step::Read(path) => ("Read", json!({"file_path": file(path)})),
        Step::HugeResult(_) => ("Read", json!({"file_path": file(Path::new("huge.txt"))})),
        Step::Bash(command) => ("Bash", json!({"command": command})),
        Step::Background { bash, .. } => ("Bash", json!({"command": bash, "run_in_background": true})),
        Step::Mcp { server, tool, input } => {
            let words = server.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').filter(|word| !word.is_empty());
            mcp_name = format!("mcp__{}__{tool}", words.collect::<Vec<_>>().join("_"));
            (mcp_name.as_str(), json!(input))
        }
        Step::Tool { name, input, .. } => (name.as_str(), json!(input)),
        Step::Ask { question, options } => {
            let option = |label| json!({"label": label, "description": label});
            let question = json!({
                "question": question, "header": "Question", "multiSelect": false,
                "options": options.iter().map(option).collect::<Vec<_>>(),
            });
            ("AskUserQuestion", json!({"questions": [question]}))
        }
        Step::EnterPlan => ("EnterPlanMode", json!({})),
        Step::ExitPlan(plan) => ("ExitPlanMode", json!({"plan": plan})),
        Step::Subagent(agent) => (
            "Agent",
            json!({
                "description": agent.description, "prompt": agent.description,
                "subagent_type": agent.kind, "run_in_background": agent.background,
            }),
        ),
        _ => return None,
    };
    Some(Call { id: new_id("call"), name: name.to_owned(), input, unasked: false, step: step.clone() })
}

impl Call {
    pub fn text(&self, key: &str) -> io::Result<&str> {
        let missing = || io::Error::other(format!("Invalid tool input: {key} must be a string"));
        self.input[key].as_str().ok_or_else(missing)
    }
}

impl Agent {
    pub async fn call_tools(&mut self, steps: &[Step]) -> Result<(), Halt> {
        let mut calls = VecDeque::new();
        let session = self.session.clone();
        for call in steps.iter().filter_map(|s| describe_call(s, session.directory())) {
            // A model cannot call a tool that it was never shown.
            match self.has_tool(&call).await {
                true => calls.push_back(call),
                false => self.last_tool_result = format!("No such tool available: {}", call.name),
            }
        }
        if calls.is_empty() {
            return Ok(());
        }
        self.schedule(calls);
        let mut ending = Ok(());
        while let Some(mut call) = self.batch.as_ref().and_then(|b| b.open.front().cloned()) {
            let (success, content) = match self.authorize(&mut call).await {
                Verdict::Run(answer) => self.run_call(&call, answer).await,
                Verdict::Refuse(reason) => (false, reason),
                Verdict::EndTurn(reason) => {
                    ending = Err(Halt::PlanDeclined);
                    (false, reason)
                }
            };
            self.settle(&call, success, content);
        }
        self.close_batch();
        ending
    }

    async fn has_tool(&self, call: &Call) -> bool {
        let tools = &self.session.tools;
        let names = |list: &[crate::strict::Name]| list.iter().any(|name| **name == *call.name);
        if names(&tools.denied) || names(&self.denied_tools) {
            return false;
        }
        if let Step::Mcp { server, tool, .. } = &call.step {
            let Some(server) = self.mcp_server(server) else {
                return false;
            };
            server.settled().await;
            if !server.has_tool(tool) {
                return false;
            }
        }
        tools.allowed.as_deref().is_none_or(names)
    }

    fn mcp_server(&self, name: &str) -> Option<std::rc::Rc<crate::mcp::McpServer>> {
        let mut servers = self.session.mcp_servers.iter();
        servers.find(|server| server.entry.name() == name).cloned()
    }

    fn schedule(&mut self, calls: VecDeque<Call>) {
        for call in &calls {
            self.stream_call(&call.id, &call.name, &call.input);
        }
        let message = self.close_step(calls.len()).expect("a step with calls");
        let ids: Vec<_> = calls.iter().map(|call| call.id.clone()).collect();
        for call in &calls {
            // Only a subagent's input has not been streamed already.
            let input = match self.child {
                Some(_) => json!({"input": call.input}),
                None => json!({
                    "inputOmitted": true, "inputRef": "model_stream",
                    "inputByteLength": call.input.to_string().len(),
                }),
            };
            let scheduled = json!({
                "kind": "scheduled", "toolName": call.name, "assistantMessageId": message.id,
                "schedule": {"parallelGroups": [ids], "executionOrder": ids},
            });
            self.tool_event(call, spread(scheduled, input));
        }
        self.tool_calls += calls.len() as u64;
        self.batch = Some(Batch { message, ids, open: calls, asking: None, successes: 0 });
    }

    /// The id under which the host knows a call.
    pub fn wire_id(&self, call: &Call) -> String {
        match &self.child {
            Some(child) => format!("tool_subagent_{}_{}", child.agent_id, call.id),
            None => call.id.clone(),
        }
    }

    fn tool_event(&self, call: &Call, facts: Value) {
        let mut event = spread(facts, json!({"toolCallId": self.wire_id(call)}));
        if let Some(child) = &self.child {
            let mirrored = json!({
                "source": "subagent", "childToolCallId": call.id, "toolName": call.name,
                "background": child.background.then_some(true),
            });
            event = spread(spread(event, child.identity()), mirrored);
        }
        (self.session).emit(Some(&self.turn_id), "tool.updated", event);
    }

    async fn run_call(&mut self, call: &Call, answer: String) -> (bool, String) {
        let started = json!({"kind": "started", "toolName": call.name, "startedAt": now_ms()});
        self.tool_event(call, started);
        let began = Instant::now();
        match self.execute(call, answer).await {
            Ok((success, content)) => {
                let result = json!({
                    "kind": "result", "duration": began.elapsed().as_millis() as u64,
                    "result": {"success": success, "content": content, "truncated": false},
                });
                self.tool_event(call, result);
                (success, content)
            }
            Err(error) => {
                self.tool_error(call, "tool_execution_failed", &error.to_string());
                (false, error.to_string())
            }
        }
    }

    fn tool_error(&self, call: &Call, kind: &str, message: &str) {
        let error = json!({"kind": "error", "error": {"type": kind, "message": message}});
        self.tool_event(call, error);
    }

    /// `answer` is what the host said, for the tools that ask it something.
    async fn execute(&mut self, call: &Call, answer: String) -> io::Result<(bool, String)> {
        let session = self.session.clone();
        let file = || call.text("file_path").map(|p| session.directory().join(p));
        let shell = || Shell::start(call.text("command")?, session.directory(), &self.prompt);
        let content = match &call.step {
            Step::Write { .. } => self.change_file(&file()?, call.text("content")?)?,
            Step::Edit { .. } => {
                let (text, old) = (fs::read_to_string(file()?)?, call.text("old_string")?);
                let edited = match text.matches(old).count() {
                    1 => Ok(text.replace(old, call.text("new_string")?)),
                    0 => Err("String to replace not found in file.".to_owned()),
                    n => Err(format!("Found {n} matches of the string to replace.")),
                };
                self.change_file(&file()?, &edited.map_err(io::Error::other)?)?
            }
            Step::Read(_) => String::from_utf8_lossy(&fs::read(file()?)?).into_owned(),
            Step::HugeResult(bytes) => "x".repeat(*bytes),
            Step::Bash(_) => {
                let shell = shell()?;
                let progress = json!({"kind": "progress", "elapsedMs": 0, "pid": shell.pid()});
                self.tool_event(call, progress);
                return shell.finish().await;
            }
            Step::Background { then, .. } => self.watch_shell(call, shell()?, then.clone()),
            Step::Mcp { server, tool, .. } => {
                let server = self.mcp_server(server).ok_or(io::ErrorKind::NotConnected)?;
                let input = call.input.as_object().cloned().unwrap_or_default();
                return server.call(tool, &input).await;
            }
            Step::Subagent(subagent) => return self.launch_subagent(call, subagent).await,
            Step::Tool { result, .. } => result.clone(),
            Step::EnterPlan => {
                session.set_mode(Mode::Plan, "tool", Some(&self.turn_id));
                "Entered plan mode.".to_owned()
            }
            Step::ExitPlan(plan) => {
                let path = format!(".zcode/plans/plan-{}.md", session.id);
                write_file(&session.directory().join(path), plan.as_bytes())?;
                session.set_mode(session.settings().mode, "tool", Some(&self.turn_id));
                "The user approved the plan.".to_owned()
            }
            _ => answer,
        };
        Ok((true, content))
    }

    fn change_file(&self, path: &Path, content: &str) -> io::Result<String> {
        let before = fs::read(path).ok();
        write_file(path, content.as_bytes())?;
        let mut state = self.session.state.borrow_mut();
        let checkpoint = Checkpoint {
            id: new_id("checkpoint"),
            position: state.history.messages.len(),
            path: path.to_owned(),
            before,
        };
        let created = json!({"checkpointId": checkpoint.id, "fileCount": 1});
        state.checkpoints.push(checkpoint);
        drop(state);
        self.emit("checkpoint.created", created);
        Ok(format!("The file {} has been written.", path.display()))
    }

    fn settle(&mut self, call: &Call, success: bool, content: String) {
        let Some(batch) = &mut self.batch else { return };
        let state = match success {
            true => json!({"status": "completed", "input": call.input, "output": content}),
            false => json!({"status": "error", "input": call.input, "error": content}),
        };
        let part = json!({"type": "tool", "callId": call.id, "tool": call.name, "state": state});
        batch.message.tool_parts.push(part);
        batch.open.pop_front();
        batch.successes += usize::from(success);
        self.last_tool_result = content;
    }

    fn close_batch(&mut self) {
        let Some(batch) = self.batch.take() else { return };
        let summary = json!({
            "kind": "batch", "toolCallIds": batch.ids,
            "successCount": batch.successes, "errorCount": batch.ids.len() - batch.successes,
        });
        self.emit("tool.updated", summary);
        // Healthy turns record anchors too; these retract nothing.
        let anchor = json!({
            "anchorId": new_id("anchor"), "attemptId": format!("{}:end-of-stream", batch.message.id),
            "kind": "tool_result", "assistantMessageId": batch.message.id,
            "committedToolCallIds": batch.ids,
        });
        self.emit("streamRecovery.updated", anchor);
        self.keep(batch.message);
    }

    /// After a stop: only the call in hand is closed, and there is no summary.
    pub fn abandon_batch(&mut self) {
        let Some(batch) = self.batch.take() else { return };
        match (batch.open.front(), &batch.asking) {
            (Some(call), Some(request_id)) => {
                self.resolved(call, json!({"requestId": request_id, "decision": "deny", "reason": "Cancelled"}))
            }
            (Some(call), None) => self.tool_error(call, "tool_cancelled", "Tool was cancelled"),
            (None, _) => {}
        }
        self.keep(batch.message);
    }
}
