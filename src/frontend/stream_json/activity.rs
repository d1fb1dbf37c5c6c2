//! Writes the agent's activity as Claude Code would: streamed blocks, each followed by an `assistant` frame.

use zcode_bridge_protocol::Opaque;
use zcode_bridge_protocol::stream_json::output::{
    AssistantMessage, Block as WireBlock, CompactMetadata, Delta, Message, MessageEnd, StreamEvent, System, ToolResult,
    Usage, UserMessage,
};

use super::additions::BridgeFrame;
use super::results::usage;
use super::wire::Wire;
use super::{Dialect, Style};
use crate::engine::{StepStop, ToolCall};
use crate::session::{Activity, Block, Notice, NoticeKind};

/// Even if every byte must be escaped, a delta of this size fits in a line.
const LONGEST_DELTA: usize = 128 * 1024;

pub struct ActivityWriter {
    style: Style,
    pub model: String,
    /// Claw adds a step's usage to the result's, so only the SDKs, which send `initialize`, get it.
    pub reports_step_usage: bool,
    message: Option<OpenMessage>,
    has_spoken: bool,
}

struct OpenMessage {
    id: String,
    blocks: u32,
    open_block: Option<Kind>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Text,
    Thinking,
    ToolUse,
}

impl ActivityWriter {
    pub fn new(style: Style) -> Self {
        Self { style, model: String::new(), reports_step_usage: false, message: None, has_spoken: false }
    }

    pub fn write(&mut self, activity: Activity, wire: &mut Wire) {
        match activity {
            Activity::Text(text) => {
                self.deltas(Kind::Text, text_block(""), &text, |text| Delta::TextDelta { text }, wire)
            }
            Activity::Thinking(text) => {
                self.deltas(
                    Kind::Thinking,
                    thinking_block(""),
                    &text,
                    |thinking| Delta::ThinkingDelta { thinking },
                    wire,
                );
            }
            Activity::Block(Block::Text(mut text)) => {
                if std::mem::replace(&mut self.has_spoken, true) && self.style.one_shot_claw {
                    text.insert_str(0, "\n\n");
                }
                self.whole_block(Kind::Text, text_block(&text), wire);
            }
            Activity::Block(Block::Thinking(text)) => self.whole_block(Kind::Thinking, thinking_block(&text), wire),
            Activity::Block(Block::ToolUse(call)) => self.tool_use(&call, wire),
            Activity::Retracted => {
                self.close_block(wire);
                let message = "The model's stream broke. The deltas since the last assistant frame do not count.";
                wire.message(BridgeFrame::Notice(Notice::new(NoticeKind::Retracted, message)));
            }
            Activity::StepEnded { tokens, stop } => self.end_message(usage(tokens), stop, wire),
            Activity::ToolResult { id, parent, output, is_error } => {
                let result = ToolResult { tool_use_id: &id.0, content: &output, is_error };
                if self.style.dialect == Dialect::Claude {
                    let message = UserMessage { content: [WireBlock::ToolResult(result)] };
                    let parent_tool_use_id = parent.as_ref().map(|parent| parent.0.as_str());
                    wire.message(Message::User { message, parent_tool_use_id, is_replay: false });
                }
                if self.style.dialect == Dialect::Claw || self.style.one_shot_claw {
                    wire.message(Message::ToolResult(result));
                }
            }
            Activity::Retrying(retry) => wire.message(Message::System(System::ApiRetry {
                attempt: retry.attempt,
                max_retries: retry.max_retries,
                retry_delay_ms: u64::try_from(retry.delay.as_millis()).unwrap_or(u64::MAX),
                error_status: retry.error.http_status,
                error: &retry.reason,
                provider_code: retry.error.code.as_deref(),
                message: &retry.error.message,
            })),
            Activity::Compacting => wire.message(Message::System(System::Status { status: Some("compacting") })),
            Activity::Compacted { manual, tokens_before } => {
                let trigger = if manual { "manual" } else { "auto" };
                wire.message(Message::System(System::Status { status: None }));
                let compact_metadata = CompactMetadata { trigger, pre_tokens: tokens_before };
                wire.message(Message::System(System::CompactBoundary { compact_metadata }));
            }
            // The result lists the subagents, and their tool calls name their parents.
            Activity::Subagent(_) => {}
            Activity::Task(task) => wire.message(BridgeFrame::task(task)),
        }
    }

    /// Says something of our own, as a message of the agent's.
    pub fn remark(&mut self, text: String, wire: &mut Wire) {
        self.write(Activity::Block(Block::Text(text)), wire);
        self.end_message(Usage::default(), None, wire);
    }

    fn tool_use(&mut self, call: &ToolCall, wire: &mut Wire) {
        let block = |input| WireBlock::ToolUse { id: &call.id.0, name: &call.name, input };
        if let Some(parent) = &call.parent {
            let id = message_id(wire);
            let content = [block(&call.input)];
            wire.message(Message::Assistant {
                message: self.assistant(&id, &content),
                parent_tool_use_id: Some(&parent.0),
            });
        } else {
            let no_input = Opaque::Object(Default::default());
            let input = if self.style.partial_messages { call.input.to_string() } else { String::new() };
            let delta = |partial_json| Delta::InputJsonDelta { partial_json };
            self.deltas(Kind::ToolUse, block(&no_input), &input, delta, wire);
            self.whole_block(Kind::ToolUse, block(&call.input), wire);
        }
        if self.style.one_shot_claw {
            wire.message(Message::ToolUse { tool_use_id: &call.id.0, name: &call.name, input: &call.input });
        }
    }

    fn deltas<'a>(
        &mut self,
        kind: Kind,
        empty_block: WireBlock<'_>,
        mut text: &'a str,
        delta: fn(&'a str) -> Delta<'a>,
        wire: &mut Wire,
    ) {
        if self.open_message(wire).open_block != Some(kind) {
            self.close_block(wire);
            let message = self.open_message(wire);
            message.open_block = Some(kind);
            let index = message.blocks;
            self.stream(StreamEvent::ContentBlockStart { index, content_block: empty_block }, wire);
        }
        let index = self.open_message(wire).blocks;
        while !text.is_empty() {
            let (piece, rest) = text.split_at(text.floor_char_boundary(LONGEST_DELTA));
            self.stream(StreamEvent::ContentBlockDelta { index, delta: delta(piece) }, wire);
            text = rest;
        }
    }

    fn whole_block(&mut self, kind: Kind, block: WireBlock<'_>, wire: &mut Wire) {
        let id = self.open_message(wire).id.clone();
        wire.message(Message::Assistant { message: self.assistant(&id, &[block]), parent_tool_use_id: None });
        if self.open_message(wire).open_block == Some(kind) {
            self.close_block(wire);
        }
    }

    fn open_message(&mut self, wire: &mut Wire) -> &mut OpenMessage {
        let message = self.message.take().unwrap_or_else(|| {
            let id = message_id(wire);
            self.stream(StreamEvent::MessageStart { message: self.assistant(&id, &[]) }, wire);
            OpenMessage { id, blocks: 0, open_block: None }
        });
        self.message.insert(message)
    }

    fn close_block(&mut self, wire: &mut Wire) {
        if let Some(message) = &mut self.message
            && message.open_block.take().is_some()
        {
            let index = message.blocks;
            message.blocks += 1;
            self.stream(StreamEvent::ContentBlockStop { index }, wire);
        }
    }

    fn end_message(&mut self, usage: Usage, stop: Option<StepStop>, wire: &mut Wire) {
        self.close_block(wire);
        if self.message.take().is_some() {
            let stop_reason = stop.map(|stop| match stop {
                StepStop::Answered => "end_turn",
                StepStop::CallsTools => "tool_use",
                StepStop::OutOfTokens => "max_tokens",
            });
            let usage = (self.reports_step_usage && self.style.dialect == Dialect::Claude).then_some(usage);
            self.stream(
                StreamEvent::MessageDelta { delta: MessageEnd { stop_reason, stop_sequence: () }, usage },
                wire,
            );
            self.stream(StreamEvent::MessageStop, wire);
        }
    }

    fn stream(&self, event: StreamEvent<'_>, wire: &mut Wire) {
        if self.style.partial_messages {
            wire.message(Message::StreamEvent { event, parent_tool_use_id: None });
        }
    }

    fn assistant<'a>(&'a self, id: &'a str, content: &'a [WireBlock<'a>]) -> AssistantMessage<'a> {
        let (role, model, usage) = ("assistant", &self.model, Usage::default());
        AssistantMessage { id, role, model, content, stop_reason: (), stop_sequence: (), usage }
    }
}

fn message_id(wire: &mut Wire) -> String {
    format!("msg_{}", wire.fresh_id())
}

fn text_block(text: &str) -> WireBlock<'_> {
    WireBlock::Text { text }
}

fn thinking_block(thinking: &str) -> WireBlock<'_> {
    WireBlock::Thinking { thinking, signature: "" }
}
