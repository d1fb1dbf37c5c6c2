//! The events of one model step. Steps have no start or end markers on the
//! wire, only unnamed `session.updated` events.

use serde_json::{Value, json};

use super::agent::Agent;
use super::usage;
use crate::Profile;
use crate::json::{new_id, present, spread};
use crate::scenario::Deltas;
use crate::store::{Message, MessageKind, Record};

pub struct OpenStep {
    pub message: Message,
    pub attempt: u32,
    reasoning_bytes: usize,
}

#[derive(Clone, Copy)]
pub enum Stream {
    Text,
    Reasoning,
}

impl Agent {
    /// How this generation names the model in events.
    fn model_keys(&self) -> Value {
        let Some((choice, _)) = &self.model else {
            return json!({});
        };
        match self.session.engine.profile {
            Profile::Registry => {
                json!({"model": choice.to_string(), "modelRef": choice.reference()})
            }
            Profile::V4_0 | Profile::V3_14 => choice.reference(),
        }
    }

    /// The engine reports a change of model when the next turn begins.
    pub fn announce_model(&self) {
        let Some((choice, model)) = &self.model else {
            return;
        };
        let session = &self.session;
        let previous = (session.state.borrow_mut().announced_model).replace(choice.clone());
        if previous.as_ref() != Some(choice) && session.engine.profile != Profile::Registry {
            let change = json!({
                "modelSelection": choice.selection(session.engine.profile),
                "contextWindow": model.context_window,
                "supportedThoughtLevels": model.levels,
            });
            session.emit(None, "session.updated", change);
        }
    }

    pub fn open_step(&mut self) -> &mut OpenStep {
        if self.step.is_none() {
            self.take_guidance();
            let messages = self.session.state.borrow().history.messages.len();
            let begins = json!({"messageCount": messages, "toolCount": 24, "iteration": self.requests});
            self.update(spread(begins, self.model_keys()));
            self.request_event("model_request_started", 1, json!({}));
        }
        self.step.get_or_insert_with(|| OpenStep {
            message: Message::new(MessageKind::Assistant, ""),
            attempt: 1,
            reasoning_bytes: 0,
        })
    }

    /// An event about one HTTP attempt.
    pub fn request_event(&self, kind: &str, attempt: u32, facts: Value) {
        let event = json!({
            "type": kind,
            "requestId": format!("{}-{}-{attempt}", self.turn_id, self.requests),
            "attempt": attempt,
            "maxAttempts": super::failure::max_attempts(),
            "querySource": "main_turn",
        });
        self.update(spread(spread(event, self.model_keys()), facts));
    }

    pub fn delta(&mut self, stream: Stream, delta: &str) {
        let style = self.session.engine.scenario.deltas;
        let step = self.open_step();
        let kind = match stream {
            Stream::Text => {
                step.message.text.push_str(delta);
                "text_delta"
            }
            Stream::Reasoning => {
                step.reasoning_bytes += delta.len();
                "reasoning_delta"
            }
        };
        let payload = present(json!({
            "kind": kind, "delta": delta, "done": false,
            "assistantMessageId": (style != Deltas::Anonymous).then_some(&step.message.id),
        }));
        let copies = match style {
            Deltas::None => 0,
            Deltas::Words | Deltas::Anonymous => 1,
            Deltas::Repeated => 2,
        };
        if self.child.is_none() && copies > 0 {
            let turn_id = Some(self.turn_id.as_str());
            (self.session).emit_copies(copies, turn_id, "model.streaming", payload);
        }
    }

    pub fn stream_call(&mut self, id: &str, name: &str, input: &Value) {
        let message_id = self.open_step().message.id.clone();
        let base = json!({
            "assistantMessageId": message_id, "toolCallId": id, "delta": "", "done": false,
        });
        for facts in [
            json!({"kind": "tool_input_start", "toolName": name}),
            json!({"kind": "tool_input_delta", "delta": input.to_string()}),
            json!({"kind": "tool_input_end"}),
            json!({"kind": "tool_call", "toolName": name, "input": input}),
        ] {
            self.emit("model.streaming", spread(base.clone(), facts));
        }
    }

    /// Ends the open step, if any. A message with tool calls is handed back, to
    /// be stored once they have run.
    pub fn close_step(&mut self, tool_calls: usize) -> Option<Message> {
        let OpenStep { message, attempt, .. } = self.step.take()?;
        let reason = if tool_calls > 0 { "tool-calls" } else { "stop" };
        let finished = json!({"finishReason": reason, "usage": usage::of_step()});
        self.request_event("model_request_completed", attempt, finished);
        self.update(present(json!({
            "content": message.text,
            "stopReason": reason,
            "usage": usage::of_step(),
            "toolCallCount": tool_calls,
            "querySource": "main_turn",
            "contextWindow": self.model.as_ref().map(|(_, model)| model.context_window),
        })));
        self.requests += 1;
        self.response.clone_from(&message.text);
        if tool_calls > 0 {
            return Some(message);
        }
        self.keep(message);
        None
    }

    pub fn keep(&self, message: Message) {
        if self.child.is_none() {
            self.session.record(Record::Message(message));
        }
    }

    /// After a stop: the request fails, and the partial text is kept.
    pub fn abandon_step(&mut self) {
        if let Some(step) = self.step.take() {
            let facts = json!({"reason": "cancelled", "retryable": false, "message": "Aborted"});
            self.request_event("model_request_failed", step.attempt, facts);
            self.keep(step.message);
        }
    }

    /// After a broken stream: the step is forgotten, and gets no end.
    pub fn discard_step(&mut self) {
        let Some(step) = self.step.take() else { return };
        let (id, anchor) = (&step.message.id, new_id("anchor"));
        for facts in [
            json!({"assistantMessageId": id, "failureKind": "stream_interrupted",
                   "message": "terminated", "retryNumber": 1, "maxRetries": 10}),
            json!({"anchorId": anchor, "reason": "stream_interrupted", "committedToolCallIds": []}),
            json!({"anchorId": anchor, "assistantMessageId": id, "discardedToolCallIds": [],
                   "discardedTextBytes": step.message.text.len(),
                   "discardedReasoningBytes": step.reasoning_bytes}),
            json!({"anchorId": anchor, "retryNumber": 1, "maxRetries": 10, "streamMode": "stream"}),
        ] {
            let attempt = json!({"attemptId": format!("{id}:attempt")});
            self.emit("streamRecovery.updated", spread(attempt, facts));
        }
    }

    pub fn compact(&mut self, trigger: &str) {
        self.close_step(0);
        let operation = json!({"operationId": new_id("compact"), "trigger": trigger});
        let messages = self.session.state.borrow().history.messages.len();
        self.update(spread(operation.clone(), json!({"status": "started"})));
        // The summary is a model step too, but no part of the conversation.
        self.update(spread(json!({"messageCount": messages, "toolCount": 24}), self.model_keys()));
        self.update(json!({
            "content": "A summary of the conversation.", "querySource": "compact",
            "stopReason": "stop", "usage": usage::of_step(), "toolCallCount": 0,
        }));
        self.requests += 1;
        self.update(json!({
            "boundaryId": new_id("boundary"), "trigger": trigger,
            "summarizedMessageCount": messages,
            "preCompactTokenCount": usage::TOTAL, "postCompactTokenCount": 100,
        }));
        self.update(spread(operation, json!({"status": "completed"})));
    }

    pub fn has_guidance(&self) -> bool {
        let state = self.session.state.borrow();
        self.child.is_none() && state.waiting_input.iter().any(|input| input.guides)
    }

    fn take_guidance(&mut self) {
        if !self.has_guidance() {
            return;
        }
        let waiting = std::mem::take(&mut self.session.state.borrow_mut().waiting_input);
        let (guides, others) = waiting.into_iter().partition(|input| input.guides);
        self.session.state.borrow_mut().waiting_input = others;
        for guide in guides {
            let text = guide.input.text;
            let message_id = self.session.record_message(MessageKind::Steer, &text);
            let drained = json!({
                "pendingInputIds": [guide.id],
                "queryIds": guide.input.id.as_slice(),
                "targetTurnId": self.turn_id,
                "injectedMessageIds": [message_id],
                "drainedInputs": [{"pendingInputId": guide.id, "messageId": message_id, "text": text}],
            });
            self.emit("turn.steerDrained", drained);
            self.steer.push(text);
        }
    }
}
