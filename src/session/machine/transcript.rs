//! Turns the engine's progress into whole steps, and pairs each tool call with one result.
//!
//! The engine marks no block boundaries, can withdraw streamed text, starts
//! read-only tools while the model still writes, and gives a refused call no
//! result. So a step's blocks are held until the step ends, or until one of its
//! calls must be shown.

use std::collections::HashSet;

use super::Context;
use crate::engine::{Action, Progress, StepStop, ToolCall, ToolCallId};
use crate::session::{Activity, Block, Denial, SessionEvent};
use crate::store::Tokens;

#[derive(Debug, Default)]
pub struct Transcript {
    step: Option<Step>,
    open_calls: Vec<OpenCall>,
    seen_calls: HashSet<ToolCallId>,
    /// The tokens of the running engine turn's steps, for when it ends with no total.
    step_tokens: Tokens,
    tokens: Tokens,
    /// The last text that the agent wrote.
    pub answer: String,
    /// Whether the last step was a whole answer, with no call to follow up.
    pub answered: bool,
    pub steps: u32,
    pub ran_tool: bool,
    pub ran_writing_tool: bool,
    pub denials: Vec<Denial>,
    /// The first denied call that ran anyway.
    pub breach: Option<String>,
}

#[derive(Debug, Default)]
struct Step {
    text: Stream,
    thinking: Stream,
    /// Calls, and results that came early, in order.
    held: Vec<Activity>,
    /// Whether the client has been shown any of it.
    shown: bool,
}

#[derive(Debug, Default)]
struct Stream {
    streamed: String,
    /// How much of `streamed` is in blocks already.
    in_blocks: usize,
    /// An ending that might be the start of a secret.
    undecided: String,
}

#[derive(Debug)]
struct OpenCall {
    call: ToolCall,
    started: bool,
    forbidden: bool,
}

impl Transcript {
    /// `forbidden` says that the policy denies the tool call in `progress`.
    pub fn record(&mut self, progress: Progress, forbidden: bool, cx: &mut Context) {
        match progress {
            Progress::StepStarted => {
                self.end_step(None, Tokens::default(), None, cx);
                (self.step, self.answered) = (Some(Step::default()), false);
                self.steps = self.steps.saturating_add(1);
            }
            Progress::Text(piece) => {
                let step = self.step.get_or_insert_default();
                step.close_thinking(cx);
                if let Some(delta) = step.text.push(&piece, cx) {
                    step.show(Activity::Text(delta), cx);
                }
            }
            Progress::Thinking(piece) => {
                let step = self.step.get_or_insert_default();
                if let Some(delta) = step.thinking.push(&piece, cx) {
                    step.show(Activity::Thinking(delta), cx);
                }
            }
            Progress::Retracted => {
                if let Some(step) = &mut self.step {
                    (step.text, step.thinking) = Default::default();
                    if step.shown {
                        step.show(Activity::Retracted, cx);
                    }
                }
                self.end_step(None, Tokens::default(), None, cx);
                self.steps = self.steps.saturating_sub(1);
            }
            Progress::StepEnded { text, tokens, stop } => {
                self.step_tokens += tokens;
                self.answered = stop == StepStop::Answered;
                self.step.get_or_insert_default();
                self.end_step(text, tokens, Some(stop), cx);
            }
            Progress::ToolCalled(call) => self.open_call(call, forbidden, cx),
            Progress::ToolStarted(id) => self.start_call(&id, cx),
            Progress::ToolEnded { id, output, is_error } => {
                if !is_error {
                    self.start_call(&id, cx);
                }
                self.close_call(&id, output, is_error, cx);
            }
            Progress::ToolRefused { id, reason } => {
                if let Some(call) = self.open_calls.iter().find(|open| open.call.id == id).map(|open| open.call.clone())
                {
                    self.note_denial(&call, None);
                    self.close_call(&id, format!("Denied. {reason}"), true, cx);
                }
            }
            Progress::BatchEnded(ids) => {
                for id in ids {
                    self.close_call(&id, "The call ended without a result.".to_owned(), true, cx);
                }
            }
            Progress::Retrying(retry) => show(Activity::Retrying(retry), cx),
            Progress::Compacting => show(Activity::Compacting, cx),
            Progress::Compacted { manual, tokens_before } => show(Activity::Compacted { manual, tokens_before }, cx),
            Progress::Alive => {}
        }
    }

    /// Makes sure that the client has seen `call` before it is asked about it.
    pub fn introduce(&mut self, call: &ToolCall, cx: &mut Context) {
        self.open_call(call.clone(), false, cx);
        if let Some(step) = self.step.as_mut().filter(|_| call.parent.is_none()) {
            step.release(None, cx);
        }
    }

    /// Notes our answer to a request for permission. A denied call must not start.
    pub fn note_permission(&mut self, id: &ToolCallId, granted: bool) {
        // It may run before we hear that it has started.
        self.ran_tool |= granted;
        if let Some(open) = self.open_calls.iter_mut().find(|open| open.call.id == *id) {
            open.forbidden = !granted;
        }
    }

    pub fn note_denial(&mut self, call: &ToolCall, remedy: Option<String>) {
        if self.denials.iter().all(|denial| denial.id != call.id) {
            let (id, tool, input) = (call.id.clone(), call.name.clone(), call.input.clone());
            self.denials.push(Denial { id, tool, input, summary: call.summary(), remedy });
        }
    }

    /// One of the engine's turns is over. `response` is its last step's text, if it succeeded.
    pub fn end_engine_turn(&mut self, response: Option<String>, total: Option<Tokens>, cx: &mut Context) {
        let response = response.filter(|text| !text.is_empty());
        // Some turns have no deltas and no step events, only this.
        if self.step.as_ref().is_none_or(|step| !step.held.is_empty() || step.shown && step.text.streamed.is_empty()) {
            self.end_step(None, Tokens::default(), None, cx);
            if response.as_ref().is_some_and(|text| text.trim() != self.answer.trim()) {
                self.step = Some(Step::default());
            }
        }
        let stop = response.is_some().then_some(StepStop::Answered);
        self.end_step(response, Tokens::default(), stop, cx);
        let counted = std::mem::take(&mut self.step_tokens);
        self.tokens += total.unwrap_or(counted);
    }

    /// Ends the open step and gives every open call its result.
    pub fn close(&mut self, cx: &mut Context) {
        self.end_engine_turn(None, None, cx);
        while let Some(id) = self.open_calls.first().map(|open| open.call.id.clone()) {
            self.close_call(&id, "The turn ended before the call did.".to_owned(), true, cx);
        }
    }

    pub fn tokens(&self) -> Tokens {
        self.tokens
    }

    pub fn tool_calls(&self) -> usize {
        self.seen_calls.len()
    }

    /// Whether a tool that can write has started and not ended.
    pub fn has_running_writer(&self) -> bool {
        self.open_calls.iter().any(|open| open.started && open.call.action() != Action::Harmless)
    }

    /// The size of the text that the open step holds.
    pub fn held_bytes(&self) -> usize {
        self.step.as_ref().map_or(0, |step| step.text.streamed.len() + step.thinking.streamed.len())
    }

    fn open_call(&mut self, call: ToolCall, forbidden: bool, cx: &mut Context) {
        if self.seen_calls.insert(call.id.clone()) {
            let block = Activity::Block(Block::ToolUse(call.clone()));
            if call.parent.is_some() {
                show(block, cx);
            } else if let Some(step) = &mut self.step {
                step.held.push(block);
            } else {
                self.step = Some(Step { held: vec![block], ..Step::default() });
                self.end_step(None, Tokens::default(), Some(StepStop::CallsTools), cx);
            }
            self.open_calls.push(OpenCall { call, started: false, forbidden });
        }
    }

    fn start_call(&mut self, id: &ToolCallId, cx: &mut Context) {
        let open = self.open_calls.iter_mut().find(|open| open.call.id == *id);
        // A call that we cannot name might do anything.
        let writes = open.as_ref().is_none_or(|open| open.call.action() != Action::Harmless);
        self.ran_tool = true;
        self.ran_writing_tool |= writes;
        let Some(open) = open else { return };
        open.started = true;
        if open.forbidden {
            self.breach.get_or_insert_with(|| open.call.summary());
        }
        if let Some(step) = self.step.as_mut().filter(|_| writes).filter(|step| step.holds(id)) {
            step.release(None, cx);
        }
    }

    fn close_call(&mut self, id: &ToolCallId, output: String, is_error: bool, cx: &mut Context) {
        let Some(at) = self.open_calls.iter().position(|open| open.call.id == *id) else { return };
        let ToolCall { id, parent, .. } = self.open_calls.remove(at).call;
        let holder = self.step.as_mut().filter(|step| step.holds(&id));
        let result = Activity::ToolResult { id, parent, output, is_error };
        match holder {
            Some(step) => step.held.push(result),
            None => show(result, cx),
        }
    }

    fn end_step(&mut self, whole_text: Option<String>, tokens: Tokens, stop: Option<StepStop>, cx: &mut Context) {
        let Some(mut step) = self.step.take() else { return };
        let is_result = |held: &mut Activity| matches!(held, Activity::ToolResult { .. });
        let results: Vec<Activity> = step.held.extract_if(.., is_result).collect();
        step.release(whole_text, cx);
        if step.shown {
            show(Activity::StepEnded { tokens, stop }, cx);
        }
        results.into_iter().for_each(|result| show(result, cx));
        if !step.text.streamed.is_empty() {
            self.answer = step.text.streamed;
        }
    }
}

impl Step {
    fn show(&mut self, activity: Activity, cx: &mut Context) {
        self.shown = true;
        show(activity, cx);
    }

    fn holds(&self, id: &ToolCallId) -> bool {
        self.held.iter().any(|held| matches!(held, Activity::Block(Block::ToolUse(call)) if call.id == *id))
    }

    fn close_thinking(&mut self, cx: &mut Context) {
        if let Some(delta) = self.thinking.finish(None) {
            self.show(Activity::Thinking(delta), cx);
        }
        if let Some(block) = self.thinking.take_block() {
            self.show(Activity::Block(Block::Thinking(block)), cx);
        }
    }

    /// Shows all that the step holds so far.
    fn release(&mut self, whole_text: Option<String>, cx: &mut Context) {
        self.close_thinking(cx);
        if let Some(delta) = self.text.finish(whole_text) {
            self.show(Activity::Text(delta), cx);
        }
        if let Some(block) = self.text.take_block() {
            self.show(Activity::Block(Block::Text(block)), cx);
        }
        for held in std::mem::take(&mut self.held) {
            self.show(held, cx);
        }
    }
}

impl Stream {
    /// Returns the part of `piece` that is safe to show now.
    fn push(&mut self, piece: &str, cx: &Context) -> Option<String> {
        let delta = cx.mask.apply_to_piece(&mut self.undecided, piece);
        self.streamed.push_str(&delta);
        (!delta.is_empty()).then_some(delta)
    }

    /// Takes the engine's final word on the text, and returns what of it was never streamed.
    fn finish(&mut self, whole: Option<String>) -> Option<String> {
        let undecided = std::mem::take(&mut self.undecided);
        let missing = match whole.filter(|whole| !whole.is_empty()) {
            None => undecided,
            Some(whole) => match whole.strip_prefix(&self.streamed) {
                Some(rest) => rest.to_owned(),
                // Deltas were repeated or lost. They cannot be taken back, but the block can be right.
                None => {
                    self.in_blocks =
                        if whole.starts_with(&self.streamed[..self.in_blocks]) { self.in_blocks } else { 0 };
                    self.streamed = whole;
                    return None;
                }
            },
        };
        self.streamed.push_str(&missing);
        (!missing.is_empty()).then_some(missing)
    }

    fn take_block(&mut self) -> Option<String> {
        let block = &self.streamed[std::mem::replace(&mut self.in_blocks, self.streamed.len())..];
        (!block.is_empty()).then(|| block.to_owned())
    }
}

fn show(activity: Activity, cx: &mut Context) {
    cx.emit(SessionEvent::Activity(activity));
}
