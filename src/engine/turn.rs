//! What a session asks of the engine during a turn.

use std::time::Duration;

use serde::Serialize;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use zcode_bridge_protocol::zcode::frame::code;
use zcode_bridge_protocol::zcode::methods::{
    CancelTask, ChangeGoal, Compact, GoalAction, Method, Read, SendPrompt, Stop, V4Action, V4Command,
};
use zcode_bridge_protocol::zcode::requests::{PermissionReply, UserInput, UserInputReply};

use super::{
    Answer, Attachment, Engine, EngineError, InputId, RequestId, RequestKind, Revision, Status, TaskId, Tuning,
};

/// The engine stays busy for a moment after a turn ends, and not every one says when that is over.
const READY_WAIT: Duration = Duration::from_secs(2);
const BUSY_WAIT: Duration = Duration::from_secs(5);
const BUSY_RETRY: Duration = Duration::from_millis(50);

/// Something that makes the engine start a turn.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Submission {
    Prompt { text: String, attachments: Vec<Attachment> },
    Compact { instructions: String },
    Goal { objective: String },
}

impl Engine {
    /// Hands over a submission, and returns once the engine has accepted it.
    ///
    /// It is sent again only after a refusal, which proves that it has not run.
    /// Once `withdrawn` is cancelled it is not sent at all, and the result is `None`.
    pub async fn submit(
        &self,
        input: &InputId,
        submission: &Submission,
        tuning: &Tuning,
        withdrawn: &CancellationToken,
    ) -> Result<Option<Revision>, EngineError> {
        let shared = &self.loader.connection.shared;
        let mut changes = shared.subscribe();
        let _ =
            withdrawn.run_until_cancelled(timeout(READY_WAIT, changes.wait_for(|shared| !shared.prompt_open))).await;

        let busy_until = Instant::now() + BUSY_WAIT;
        let mut repaired = false;
        loop {
            let sent = async {
                self.tune(tuning).await?;
                self.clear_old_goal().await?;
                if withdrawn.is_cancelled() {
                    return Ok(None);
                }
                shared.send_modify(|shared| shared.prompt_open = true);
                self.send(input, submission).await.map(Some)
            };
            let sent = sent.await;
            match sent.as_ref().err().and_then(EngineError::code) {
                Some(code::BUSY) if Instant::now() < busy_until => sleep(BUSY_RETRY).await,
                Some(code::SESSION_UNAVAILABLE | code::MODEL_UNAVAILABLE) if !repaired => {
                    repaired = true;
                    self.reload(tuning).await?;
                }
                _ => return sent,
            }
        }
    }

    async fn send(&self, input_id: &InputId, submission: &Submission) -> Result<Revision, EngineError> {
        let (rpc, session_id) = (self.rpc(), &self.session);
        let revision = match submission {
            Submission::Prompt { text, attachments } => {
                let reply = rpc.call(&SendPrompt { session_id, content: text, input_id, attachments }).await?;
                if !reply.accepted {
                    // Registry engines refuse in this way when the session's model is gone.
                    let (code, message) = (code::MODEL_UNAVAILABLE, "the prompt was not accepted".to_owned());
                    return Err(EngineError::Refused { method: SendPrompt::NAME, code, message });
                }
                reply.state_revision
            }
            Submission::Compact { instructions } => {
                rpc.call(&Compact { session_id, input_id, instructions }).await?.snapshot.runtime.state_revision
            }
            Submission::Goal { objective } => {
                let reply =
                    rpc.call(&ChangeGoal { session_id, action: GoalAction::Set { objective, input_id } }).await?;
                self.applied().has_goal = true;
                if !reply.started_turn {
                    return Err(EngineError::Setting(format!("ZCode did not start on the goal: {}", reply.response)));
                }
                reply.snapshot.runtime.state_revision
            }
        };
        Ok(Revision(revision))
    }

    /// A goal that is still set would start turns of its own after the next prompt.
    async fn clear_old_goal(&self) -> Result<(), EngineError> {
        if self.applied().has_goal {
            self.rpc().call(&ChangeGoal { session_id: &self.session, action: GoalAction::Clear }).await?;
            self.applied().has_goal = false;
        }
        Ok(())
    }

    /// The engine unloads idle sessions, and forgets their subscription, tools and model.
    async fn reload(&self, tuning: &Tuning) -> Result<(), EngineError> {
        self.loader.resume(&self.session, Some(&tuning.model)).await?;
        self.loader.subscribe(&self.session).await?;
        let mut applied = self.applied();
        (applied.model, applied.plan) = (None, None);
        Ok(())
    }

    /// Sends both of the engine's stops, since each misses cases. Neither reply
    /// means that the turn has ended, so none is waited for.
    pub fn stop(&self) {
        drop(self.rpc().call(&self.v4_command(&InputId(uuid::Uuid::new_v4().to_string()), V4Action::Stop {})));
        drop(self.rpc().call(&Stop { session_id: &self.session }));
    }

    /// Adds text to the running turn. `Ok(false)` is a refusal: the text will not run.
    pub async fn steer(&self, input: &InputId, text: &str) -> Result<bool, EngineError> {
        let command = self.v4_command(input, V4Action::SendText { text, requested_delivery: "guide" });
        match self.rpc().call(&command).await {
            Ok(reply) => Ok(reply.status == "accepted"),
            Err(EngineError::Refused { .. }) => Ok(false),
            Err(unknown) => Err(unknown),
        }
    }

    fn v4_command<'a>(&'a self, command_id: &'a InputId, action: V4Action<'a>) -> V4Command<'a> {
        let issued_at = jiff::Timestamp::now().as_millisecond();
        V4Command { command_id, client_id: "zcode-bridge", session_id: &self.session, issued_at, action }
    }

    /// Answers a request. Only the first answer to each is sent.
    pub fn answer(&self, request: &RequestId, kind: RequestKind, answer: Answer) {
        #[derive(Serialize)]
        #[serde(untagged)]
        enum Reply {
            Permission(PermissionReply),
            Input(UserInputReply),
        }
        let accept = |content| Reply::Input(UserInputReply::Accept { content });
        let reply = match (kind, answer) {
            (RequestKind::Permission, Answer::Deny(reason)) => Reply::Permission(PermissionReply::Deny { reason }),
            (RequestKind::Permission, Answer::AllowChanged(modified_input)) => {
                Reply::Permission(PermissionReply::Modify { modified_input })
            }
            (RequestKind::Permission, _) => Reply::Permission(PermissionReply::Allow),
            (RequestKind::Questions, Answer::Answers(answers)) => accept(UserInput::Answers(answers)),
            (RequestKind::Questions, Answer::Deny(reason)) => Reply::Input(UserInputReply::Decline { reason }),
            (RequestKind::Questions, _) => accept(UserInput::Answers(Default::default())),
            // Declining a plan would end the turn before the model could answer; feedback lets it go on.
            (RequestKind::Plan, Answer::Deny(reason)) => accept(UserInput::Answer(format!("Not approved. {reason}"))),
            (RequestKind::Plan, _) => accept(UserInput::Answer("approve".to_owned())),
        };
        self.loader.connection.shared.send_modify(|shared| {
            let unanswered = shared.requests.iter_mut().find(|(id, _)| id == request);
            if let Some(frame) = unanswered.and_then(|(_, frame)| frame.take()) {
                self.rpc().reply(&frame, &reply);
            }
        });
    }

    pub async fn cancel_task(&self, task_id: &TaskId) -> Result<(), EngineError> {
        let reply = self.rpc().call(&CancelTask { session_id: &self.session, task_id }).await?;
        let refusal = || EngineError::Setting(format!("ZCode has no running task {task_id}. {}", reply.reason));
        reply.cancelled.then_some(()).ok_or_else(refusal)
    }

    pub async fn status(&self) -> Result<Status, EngineError> {
        let mut reading = self.rpc().call(&Read { session_id: &self.session, message_limit: 1 }).await?;
        let (runtime, projection) = (reading.runtime, reading.projection);
        let is = |status| reading.session.status == status || projection.status == status;
        let answer = (reading.messages.pop())
            .filter(|last| last.info.role == "assistant" && last.info.error.is_none() && !is("error"))
            .filter(|last| last.parts.iter().all(|part| part.r#type != "tool"))
            .map(|last| last.parts.into_iter().filter(|part| part.r#type == "text").map(|part| part.text).collect())
            .filter(|text: &String| !text.is_empty());
        let context_used = runtime.context_usage.map_or(projection.context_used, |usage| usage.used);
        Ok(Status {
            busy: runtime.active_turn_id.is_some() || is("running") || is("waiting"),
            odometer: [runtime.event_seq, runtime.state_revision, projection.total_token_count, context_used],
            answer,
            goal: reading.session.target.as_ref().map(|goal| goal.status.clone()),
            context_used,
        })
    }
}
