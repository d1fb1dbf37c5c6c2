//! What the machine knows of the engine, whoever's turn it is.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::{Context, Effect};
use crate::engine::{EngineEvent, EventKind, Task, TaskId, TurnId};

/// How long the engine has to obey a stop before it is ended.
pub const STOP_GRACE: Duration = Duration::from_secs(6);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Link {
    #[default]
    Down,
    Starting,
    Up,
    /// Told to end, but it or something that it started may still be writing.
    Ending,
}

#[derive(Debug, Default)]
pub struct EngineView {
    pub link: Link,
    /// The engine runs one turn at a time.
    pub foreground: Option<Foreground>,
    /// The background tasks that are running.
    pub tasks: BTreeMap<TaskId, Task>,
}

#[derive(Debug)]
pub struct Foreground {
    pub id: Option<TurnId>,
    /// When the engine is ended, if this turn has no owner and still has not stopped.
    end_engine_at: Option<Instant>,
}

impl EngineView {
    pub fn is_free(&self) -> bool {
        self.link == Link::Up && self.foreground.is_none()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.foreground.as_ref().filter(|_| self.link == Link::Up)?.end_engine_at
    }

    pub fn observe(&mut self, event: &EngineEvent) {
        match &event.kind {
            EventKind::TurnStarted { .. } => {
                self.foreground = Some(Foreground { id: event.turn.clone(), end_engine_at: None });
            }
            EventKind::TurnEnded { .. } => {
                self.foreground.take_if(|running| running.id == event.turn || event.turn.is_none());
            }
            EventKind::Task(task) if task.running => {
                // Later updates of a task need not repeat its kind.
                self.tasks.entry(task.id.clone()).or_insert_with(|| task.clone());
            }
            EventKind::Task(task) => drop(self.tasks.remove(&task.id)),
            EventKind::Subagent(subagent) if !subagent.is_running() && subagent.tool_use_id.is_some() => {
                self.tasks.retain(|_, task| task.call != subagent.tool_use_id);
            }
            _ => {}
        }
    }
}

impl Context {
    pub(super) fn end_engine(&mut self) {
        if let Link::Starting | Link::Up = self.engine.link {
            self.engine.link = Link::Ending;
            self.effects.push(Effect::EndEngine);
        }
    }

    pub(super) fn stop_unowned_turn(&mut self) {
        if let Some(foreground) = &mut self.engine.foreground {
            foreground.end_engine_at = Some(self.now + STOP_GRACE);
            self.effects.push(Effect::Stop);
        }
    }

    pub(super) fn end_engine_if_overdue(&mut self) {
        if self.engine.deadline().is_some_and(|deadline| self.now >= deadline) {
            self.end_engine();
        }
    }
}
