//! Turns the engine's session events into [`EngineEvent`]s.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use zcode_bridge_protocol::zcode::events::{
    Payload, SessionEvent, Streaming, StreamingKind, ToolUpdate, ToolUpdateKind, TurnCompleted, Updated, Usage,
};
use zcode_bridge_protocol::zcode::requests::Interaction;

use super::event::*;
use super::provider_error::{ProviderError, Symptoms, failed_turn};
use crate::store::Tokens;

/// A repeat follows its original closely, so a short memory finds it.
const REMEMBERED_EVENTS: usize = 256;

#[derive(Debug, Default)]
pub(super) struct Translator {
    /// The sequence number alone would not do: it starts again when a session is reloaded.
    recent: VecDeque<(u64, String)>,
    /// The engine's own names for input that waits to join a turn.
    waiting_inputs: HashMap<String, InputId>,
    /// From the last failed request. The failure of the turn does not repeat it.
    retry_after_ms: Option<f64>,
}

impl Translator {
    pub fn translate(&mut self, event: SessionEvent) -> Vec<EngineEvent> {
        if event.seq.is_some_and(|seq| self.is_repeat((seq, event.event_id))) {
            return Vec::new();
        }
        let kinds = match event.payload {
            Payload::TurnStarted(started) => {
                self.retry_after_ms = None;
                if let Some(input) = &started.input_id {
                    self.waiting_inputs.retain(|_, waiting| waiting != input);
                }
                vec![EventKind::TurnStarted { input: started.input_id, by_engine: started.input_source.is_some() }]
            }
            Payload::TurnCompleted(completed) => vec![completed_turn(completed)],
            Payload::TurnFailed(failed) => {
                let end = failed_turn(failed.error, self.retry_after_ms);
                vec![EventKind::TurnEnded { input: failed.input_id, end, tokens: None }]
            }
            Payload::SteerQueued(queued) => {
                self.waiting_inputs.extend(queued.input_id.map(|input| (queued.pending_input_id, input)));
                Vec::new()
            }
            Payload::SteerDrained(drained) => (drained.pending_input_ids.iter())
                .filter_map(|id| self.waiting_inputs.remove(id).map(EventKind::InputJoined))
                .collect(),
            Payload::Streaming(streaming) => vec![EventKind::Progress(streamed(streaming))],
            Payload::Tool(update) => vec![EventKind::Progress(tool_update(update))],
            Payload::PermissionResolved(resolved) => {
                let refusal = Progress::ToolRefused { id: resolved.tool_call_id, reason: resolved.reason };
                let refusal = (resolved.decision == "deny").then_some(EventKind::Progress(refusal));
                resolved.request_id.map(EventKind::RequestSettled).into_iter().chain(refusal).collect()
            }
            Payload::StreamRecovery(recovery) if recovery.discarded_text_bytes.is_some() => {
                vec![EventKind::Progress(Progress::Retracted)]
            }
            Payload::Updated(update) => vec![self.updated(*update)],
            Payload::StreamRecovery(_) | Payload::TitleUpdated | Payload::Other => Vec::new(),
        };
        kinds.into_iter().map(|kind| EngineEvent { turn: event.turn_id.clone(), kind }).collect()
    }

    fn is_repeat(&mut self, identity: (u64, String)) -> bool {
        if self.recent.contains(&identity) {
            return true;
        }
        self.recent.truncate(REMEMBERED_EVENTS);
        self.recent.push_front(identity);
        false
    }

    fn updated(&mut self, update: Updated) -> EventKind {
        let is_conversation = update.query_source.as_deref().is_none_or(|source| source == "main_turn");
        if update.r#type.starts_with("model_request_") {
            self.retry_after_ms = update.retry_after_ms;
        }
        let progress = match update {
            // A subagent's start bears a task id too.
            Updated { agent_id: Some(agent_id), status: Some(status), agent_type, .. } => {
                let tool_use_id = update.parent_tool_call_id;
                return EventKind::Subagent(Subagent { agent_id, agent_type, tool_use_id, status });
            }
            Updated { task_id: Some(id), status: Some(status), .. } => {
                let (is_subagent, running) = (update.task_kind == "subagent", status == "running");
                return EventKind::Task(Task { id, call: update.tool_call_id, is_subagent, running });
            }
            _ if update.r#type == "model_retry_scheduled" => Progress::Retrying(retry(update)),
            Updated { stop_reason: Some(reason), content: text, usage, .. } if is_conversation => {
                let stop = match reason.as_str() {
                    "tool-calls" => StepStop::CallsTools,
                    "length" => StepStop::OutOfTokens,
                    _ => StepStop::Answered,
                };
                Progress::StepEnded { text, tokens: usage.map(tokens).unwrap_or_default(), stop }
            }
            Updated { message_count: Some(_), iteration: Some(_), .. }
                if is_conversation && update.r#type.is_empty() =>
            {
                Progress::StepStarted
            }
            Updated { operation_id: Some(_), status: Some(status), .. } if status == "started" => Progress::Compacting,
            Updated { summarized_message_count: Some(_), status: None, .. } => Progress::Compacted {
                manual: update.trigger == "manual",
                tokens_before: update.pre_compact_token_count,
            },
            _ => Progress::Alive,
        };
        EventKind::Progress(progress)
    }
}

/// Returns `None` for a request for input that no user of ours can answer, such as an MCP server's form.
pub(super) fn request(id: RequestId, asks_permission: bool, asked: Interaction) -> Option<EngineEvent> {
    let (kind, name) = match asked.tool_name.as_str() {
        name if asks_permission => (RequestKind::Permission, name),
        _ if asked.schema.interaction == "plan_approval" => (RequestKind::Plan, EXIT_PLAN_MODE),
        ASK_USER_QUESTION => (RequestKind::Questions, ASK_USER_QUESTION),
        _ => return None,
    };
    let mut call = tool_call(asked.tool_call_id, name.to_owned(), asked.input, None);
    if kind == RequestKind::Questions && call.input.get("questions").is_none() {
        call.input["questions"] = asked.questions;
    }
    if let Some(origin) = asked.origin {
        // A subagent's calls appear on the parent's stream under this longer id.
        if !call.id.0.starts_with("tool_subagent_") {
            call.id = ToolCallId(format!("tool_subagent_{}_{}", origin.agent_id, call.id));
        }
        call.parent = Some(origin.parent_tool_call_id.unwrap_or(ToolCallId(origin.agent_id)));
    }
    Some(EngineEvent { turn: asked.turn_id, kind: EventKind::Request(Request { id, kind, call }) })
}

fn completed_turn(completed: TurnCompleted) -> EventKind {
    let end = match completed.result_type.as_str() {
        "success" => TurnEnd::Completed { response: completed.response },
        "cancelled" => TurnEnd::Cancelled,
        other => TurnEnd::Failed { message: format!("it ended the turn with the result `{other}`"), transient: false },
    };
    EventKind::TurnEnded { input: completed.input_id, end, tokens: completed.usage.map(tokens) }
}

fn streamed(streaming: Streaming) -> Progress {
    match streaming.kind {
        StreamingKind::TextDelta => Progress::Text(streaming.delta),
        StreamingKind::ReasoningDelta => Progress::Thinking(streaming.delta),
        StreamingKind::ToolCall => {
            Progress::ToolCalled(tool_call(streaming.tool_call_id, streaming.tool_name, streaming.input, None))
        }
        StreamingKind::Other => Progress::Alive,
    }
}

fn tool_update(update: ToolUpdate) -> Progress {
    let id = update.tool_call_id;
    match update.kind {
        ToolUpdateKind::Scheduled => {
            let name = update.tool_name.unwrap_or_default();
            Progress::ToolCalled(tool_call(id, name, update.input, update.parent_tool_call_id))
        }
        ToolUpdateKind::Started => Progress::ToolStarted(id),
        ToolUpdateKind::Result => {
            let output = match update.result.content {
                Opaque::String(text) if !text.is_empty() => text,
                Opaque::String(_) | Opaque::Null => update.result.error.message,
                structured => structured.to_string(),
            };
            Progress::ToolEnded { id, output, is_error: update.result.success == Some(false) }
        }
        ToolUpdateKind::Error => Progress::ToolEnded { id, output: update.error.message, is_error: true },
        ToolUpdateKind::Batch => Progress::BatchEnded(update.tool_call_ids),
        ToolUpdateKind::Other => Progress::Alive,
    }
}

fn tool_call(id: ToolCallId, name: String, input: Opaque, parent: Option<ToolCallId>) -> ToolCall {
    let input = if input.is_object() { input } else { Opaque::Object(Default::default()) };
    ToolCall { id, name, input, parent }
}

fn retry(update: Updated) -> Retry {
    let error = ProviderError::diagnose(Symptoms {
        code: update.provider_error_code.map(String::from),
        message: update.message,
        reason: update.reason.clone(),
        http_status: update.status_code,
        ..Symptoms::default()
    });
    Retry {
        attempt: update.attempt,
        max_retries: update.max_attempts.saturating_sub(1),
        delay: Duration::try_from_secs_f64(update.delay_ms / 1000.0).unwrap_or_default(),
        reason: update.reason,
        error,
    }
}

fn tokens(usage: Usage) -> Tokens {
    let Usage { input_tokens, output_tokens: output, cache_read_tokens: cache_read, cache_write_tokens: cache_write } =
        usage;
    Tokens {
        input: input_tokens.saturating_sub(cache_read).saturating_sub(cache_write),
        output,
        cache_read,
        cache_write,
    }
}
