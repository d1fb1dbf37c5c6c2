//! The queue of events that wait for the client. Putting one in never waits, so
//! the engine is always drained.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

use super::{Activity, Block, SessionEvent};

/// Past this much unread output, the running turn is failed.
pub const MAX_UNSENT_BYTES: usize = 64 * 1024 * 1024;
/// A client this far behind gets its deltas merged.
const BEHIND: usize = 64;
const LONGEST_MERGED_DELTA: usize = 32 * 1024;
/// About what an event costs apart from its text.
const EVENT_BYTES: usize = 256;

/// The receiving end of a session.
#[derive(Debug)]
pub struct Events(Arc<Shared>);

#[derive(Debug)]
pub(super) struct Outbox(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Notify,
}

#[derive(Debug, Default)]
struct Queue {
    events: VecDeque<(SessionEvent, usize)>,
    bytes: usize,
    closed: bool,
}

pub(super) fn channel() -> (Outbox, Events) {
    let shared = Arc::<Shared>::default();
    (Outbox(shared.clone()), Events(shared))
}

impl Shared {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Events {
    /// Returns `None` once the session has ended, with its engine and all that the engine started.
    /// Safe to cancel.
    pub async fn next(&mut self) -> Option<SessionEvent> {
        loop {
            {
                let mut queue = self.0.queue();
                if let Some((event, bytes)) = queue.events.pop_front() {
                    queue.bytes -= bytes;
                    return Some(event);
                }
                if queue.closed {
                    return None;
                }
            }
            self.0.changed.notified().await;
        }
    }
}

impl Outbox {
    /// Returns false if the client is too far behind. Then deltas are dropped, but nothing else is.
    pub fn push(&self, event: SessionEvent) -> bool {
        let mut guard = self.0.queue();
        let queue = &mut *guard;
        let has_room = queue.bytes <= MAX_UNSENT_BYTES;
        let is_behind = queue.events.len() >= BEHIND;
        use {Activity::Text, Activity::Thinking, SessionEvent::Activity as Act};
        match (queue.events.back_mut(), &event) {
            (_, Act(Text(_) | Thinking(_))) if !has_room => {}
            (Some((Act(Text(last)), bytes)), Act(Text(more)))
            | (Some((Act(Thinking(last)), bytes)), Act(Thinking(more)))
                if is_behind && last.len() < LONGEST_MERGED_DELTA =>
            {
                last.push_str(more);
                *bytes += more.len();
                queue.bytes += more.len();
            }
            _ => {
                let bytes = EVENT_BYTES + text_bytes(&event);
                queue.bytes += bytes;
                queue.events.push_back((event, bytes));
            }
        }
        self.0.changed.notify_one();
        has_room
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        self.0.queue().closed = true;
        self.0.changed.notify_one();
    }
}

fn text_bytes(event: &SessionEvent) -> usize {
    match event {
        SessionEvent::PromptTaken { text, .. }
        | SessionEvent::Activity(
            Activity::Text(text)
            | Activity::Thinking(text)
            | Activity::Block(Block::Text(text) | Block::Thinking(text))
            | Activity::ToolResult { output: text, .. },
        ) => text.len(),
        SessionEvent::Activity(Activity::Block(Block::ToolUse(call))) => call.input.to_string().len(),
        SessionEvent::TurnEnded(report) => report.answer.len(),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delta(text: &str) -> SessionEvent {
        SessionEvent::Activity(Activity::Text(text.to_owned()))
    }

    #[tokio::test]
    async fn a_slow_client_gets_all_the_text_in_fewer_deltas() {
        let (outbox, mut events) = channel();
        assert!((0..10_000).all(|_| outbox.push(delta("word "))));
        drop(outbox);
        let mut pieces = Vec::new();
        while let Some(SessionEvent::Activity(Activity::Text(piece))) = events.next().await {
            pieces.push(piece);
        }
        assert_eq!(pieces.concat(), "word ".repeat(10_000));
        assert_eq!(pieces.len(), BEHIND + 1);
    }

    #[tokio::test]
    async fn past_the_cap_deltas_are_dropped_and_the_result_is_kept() {
        let (outbox, mut events) = channel();
        assert!(outbox.push(delta(&"x".repeat(MAX_UNSENT_BYTES))));
        assert!(!outbox.push(delta("more")));
        assert!(!outbox.push(SessionEvent::TurnEnded(Box::default())));
        events.next().await;
        assert_eq!(events.next().await, Some(SessionEvent::TurnEnded(Box::default())));
    }
}
