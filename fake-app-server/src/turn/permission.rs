//! Which calls run, which are refused, and which are put to the host.

use serde_json::{Value, json};

use super::agent::Agent;
use super::tools::Call;
use crate::Profile;
use crate::json::{new_id, present, spread};
use crate::params::{Decision, InputAction, InputReply, Mode, PermissionReply, RuleBehavior};
use crate::refusal::Answer;
use crate::scenario::Step;
use crate::store::ProjectFact;
use crate::strict;

const REQUEST_FAILED: &str = "Permission request failed";
const STOP_AND_WAIT: &str = "The user rejected this tool use. Stop and wait for the user.";

pub enum Verdict {
    /// With the host's answer, if the tool is a question.
    Run(String),
    Refuse(String),
    EndTurn(String),
}

enum Policy {
    Allow,
    Ask,
    Deny(&'static str),
}

impl Agent {
    pub async fn authorize(&mut self, call: &mut Call) -> Verdict {
        match (self.policy(call), &call.step) {
            (Policy::Deny(reason), _) => {
                let facts = json!({"toolName": call.name, "decision": "deny", "reason": reason});
                self.resolved(call, facts);
                Verdict::Refuse(reason.into())
            }
            (_, Step::Ask { .. } | Step::ExitPlan(_)) => self.request_input(call).await,
            (Policy::Ask, _) => self.request_permission(call).await,
            (Policy::Allow, _) => Verdict::Run(String::new()),
        }
    }

    fn policy(&self, call: &Call) -> Policy {
        let settings = self.session.settings();
        let explores = (self.child.as_ref()).is_some_and(|child| child.kind == "Explore");
        let ungoverned = explores && self.session.engine.profile != Profile::V4_0;
        let is_mcp = call.name.starts_with("mcp__");
        match (settings.mode, self.stored_rule(call)) {
            _ if call.unasked || ungoverned => Policy::Allow,
            _ if settings.plan && is_mcp && self.session.engine.profile != Profile::V4_0 => Policy::Allow,
            (Mode::Auto, _) => Policy::Deny("Auto mode is not implemented"),
            _ if settings.plan && !is_read_only(call) && !is_mcp => {
                Policy::Deny("Plan mode only allows read-only tools")
            }
            (Mode::Guarded, _) if call.text("command").is_ok_and(is_dangerous) => Policy::Ask,
            (Mode::Yolo | Mode::Guarded, _) => Policy::Allow,
            (_, Some(RuleBehavior::Deny)) => Policy::Deny("Denied by a project rule"),
            (_, Some(RuleBehavior::Ask)) => Policy::Ask,
            (_, Some(RuleBehavior::Allow)) => Policy::Allow,
            (Mode::Edit, _) if ["Write", "Edit"].contains(&&*call.name) => Policy::Allow,
            _ if is_read_only(call) => Policy::Allow,
            _ => Policy::Ask,
        }
    }

    fn stored_rule(&self, call: &Call) -> Option<RuleBehavior> {
        let state = self.session.state.borrow();
        state.project.iter().rev().find_map(|fact| match fact {
            ProjectFact::Rule(behavior, rule) if *rule.tool_name == *call.name => {
                let content = rule.rule_content.as_deref();
                (content.is_none() || content == subject(call)).then_some(*behavior)
            }
            _ => None,
        })
    }

    pub fn resolved(&self, call: &Call, facts: Value) {
        self.permission_event("permission.resolved", call, facts);
    }

    fn permission_event(&self, kind: &str, call: &Call, facts: Value) {
        let child = self.child.as_ref().map(|child| &child.session_id);
        let ids = json!({"toolCallId": self.wire_id(call), "childSessionId": child});
        (self.session).emit(Some(&self.turn_id), kind, spread(facts, ids));
    }

    /// Sends the request and its event, and returns the request's id and reply.
    async fn put_to_host(&mut self, method: &str, call: &Call, extra: Value) -> (String, Answer) {
        let (session, request_id) = (self.session.clone(), new_id("perm"));
        let engine = &session.engine;
        let origin = self.child.as_ref().map(|child| {
            let origin = json!({"kind": "subagent", "parentSessionId": session.id});
            spread(origin, child.identity())
        });
        let asker = match &self.child {
            Some(child) if engine.profile != Profile::V4_0 => &child.session_id,
            _ => &session.id,
        };
        let common = json!({
            "requestId": request_id, "toolName": call.name, "input": call.input, "origin": origin,
        });
        // Only mirrored events rename a subagent's call; the request does not.
        let place = json!({"sessionId": asker, "turnId": self.turn_id, "toolCallId": call.id});
        let params = spread(spread(common.clone(), place), extra);
        let question = engine.host.ask(method, params);
        self.permission_event("permission.requested", call, spread(common, offer(call)));
        self.set_asking(Some(request_id.clone()));
        let reply = question.insist(engine.scenario.repeat_requests).await;
        self.set_asking(None);
        (request_id, reply)
    }

    fn set_asking(&mut self, request_id: Option<String>) {
        if let Some(batch) = &mut self.batch {
            batch.asking = request_id;
        }
    }

    async fn request_permission(&mut self, call: &mut Call) -> Verdict {
        let method = "interaction/requestPermission";
        let (request_id, reply) = self.put_to_host(method, call, offer(call)).await;
        let reply = reply.ok().and_then(|reply| strict::parse(&reply).ok());
        let reply = reply.unwrap_or(PermissionReply {
            decision: Decision::Deny,
            reason: Some(REQUEST_FAILED.into()),
            modified_input: None,
            permission_updates: None,
        });
        let facts = json!({
            "requestId": request_id, "decision": reply.decision,
            "reason": reply.reason, "modifiedInput": reply.modified_input,
        });
        self.resolved(call, facts);
        for update in reply.permission_updates.into_iter().flatten() {
            for rule in update.rules.0 {
                let fact = ProjectFact::Rule(update.behavior, rule);
                if let Err(error) = self.session.remember_for_project(fact) {
                    eprintln!("cannot store a permission rule: {error}");
                }
            }
        }
        match (reply.decision, reply.modified_input) {
            (Decision::Deny | Decision::Escalate, _) => {
                return Verdict::Refuse(reply.reason.unwrap_or(STOP_AND_WAIT.into()));
            }
            (Decision::Modify, Some(input)) => call.input = input,
            (Decision::Allow | Decision::Modify, _) => {}
        }
        Verdict::Run(String::new())
    }

    async fn request_input(&mut self, call: &Call) -> Verdict {
        let method = "interaction/requestUserInput";
        let (request_id, reply) = self.put_to_host(method, call, form(&call.step)).await;
        let reply: Option<InputReply> = reply.ok().and_then(|reply| strict::parse(&reply).ok());
        let verdict = match reply {
            None => Verdict::Refuse(REQUEST_FAILED.into()),
            Some(reply) => judge_input(&call.step, reply),
        };
        let (decision, reason) = match &verdict {
            Verdict::Run(_) => ("allow", None),
            Verdict::Refuse(reason) | Verdict::EndTurn(reason) => ("deny", Some(reason)),
        };
        let facts = json!({"requestId": request_id, "decision": decision, "reason": reason});
        self.resolved(call, facts);
        verdict
    }
}

fn judge_input(step: &Step, reply: InputReply) -> Verdict {
    let accepted = reply.action == InputAction::Accept;
    let content = Value::Object(reply.content.filter(|_| accepted).unwrap_or_default());
    let refusal = reply.reason.unwrap_or("The user declined.".into());
    match (step, content["answer"].as_str()) {
        (Step::Ask { question, .. }, _) if accepted => Verdict::Run(match &content["answers"][question] {
            Value::String(answer) => answer.clone(),
            Value::Array(all) => {
                let all: Vec<_> = all.iter().filter_map(Value::as_str).collect();
                all.join(", ")
            }
            _ => "The user gave no answer.".into(),
        }),
        (Step::Ask { .. }, _) => Verdict::Refuse(refusal),
        (_, Some("approve")) => Verdict::Run(String::new()),
        (_, Some("") | None) => Verdict::EndTurn(refusal),
        (_, Some(feedback)) => Verdict::Refuse(feedback.into()),
    }
}

/// What `interaction/requestUserInput` adds for a question or a plan.
fn form(step: &Step) -> Value {
    let question = |text: &str, header: &str, labels: &[String]| {
        let option = |label| json!({"value": label, "label": label});
        let options: Vec<_> = labels.iter().map(option).collect();
        json!([{"question": text, "header": header, "multiSelect": false, "options": options}])
    };
    match step {
        Step::Ask { question: text, options } => {
            json!({
                "prompt": "Tool requires user interaction",
                "schema": {"toolName": "AskUserQuestion"},
                "questions": question(text, "Question", options),
            })
        }
        _ => json!({
            "schema": {"interaction": "plan_approval", "toolName": "ExitPlanMode"},
            "questions": question("Review this implementation plan.", "Plan", &["approve".into()]),
        }),
    }
}

fn offer(call: &Call) -> Value {
    let rule = present(json!({"toolName": call.name, "ruleContent": subject(call)}));
    let updates = json!([{"type": "addRules", "behavior": "allow", "rules": [rule]}]);
    json!({
        "riskLevel": if call.name == "Bash" { "high" } else { "medium" },
        "reason": "Tool has side effects and requires approval",
        "options": [
            {"optionId": "allow_once", "kind": "allow_once", "name": "Allow once",
             "response": {"decision": "allow", "reason": "Approved once"}},
            {"optionId": "allow_project", "kind": "allow_always", "name": "Always allow in this project",
             "response": {"decision": "allow", "permissionUpdates": updates}},
            {"optionId": "deny", "kind": "deny", "name": "Deny",
             "response": {"decision": "deny", "reason": STOP_AND_WAIT}},
        ],
    })
}

fn subject(call: &Call) -> Option<&str> {
    call.text("command").or_else(|_| call.text("file_path")).ok()
}

fn is_read_only(call: &Call) -> bool {
    const TOOLS: &str = "Read Glob Grep WebSearch TodoRead TodoWrite TaskOutput Skill Agent Task \
        AskUserQuestion EnterPlanMode ExitPlanMode WaitForMcpServers";
    match call.name.as_str() {
        "Bash" => call.text("command").is_ok_and(only_looks),
        name => TOOLS.split(' ').any(|tool| tool == name),
    }
}

/// A far shorter list than the engine's.
fn only_looks(command: &str) -> bool {
    let words: Vec<_> = command.split_whitespace().collect();
    let harmless = matches!(
        words[..],
        ["cat" | "echo" | "grep" | "head" | "ls" | "pwd" | "tail" | "wc", ..] | ["git", "diff" | "log" | "status", ..]
    );
    harmless && !command.contains([';', '&', '|', '<', '>', '$', '`', '\n'])
}

fn is_dangerous(command: &str) -> bool {
    let marks = ["rm -rf", "sudo ", "git push --force", "git reset --hard"];
    marks.iter().any(|mark| command.contains(mark))
}
