//! Between the end of a turn and its audit: making sure that nothing still writes.

use super::{Context, Effect, Goal, Link, Stage, Turn};
use crate::session::Failure;
use crate::session::machine::engine_view::STOP_GRACE;

impl Turn {
    /// Stops all that could still write, so that the audit sees the last change.
    pub(super) fn settle(&mut self, failure: Option<Failure>, cx: &mut Context) {
        if cx.engine.link == Link::Up {
            if self.work.awaits_prompt() {
                cx.effects.push(Effect::Hurry);
            }
            if cx.engine.foreground.is_some() || !self.work.awaited.is_empty() || self.work.goal == Goal::Working {
                cx.effects.push(Effect::Stop);
            }
            let doomed = cx.engine.tasks.values().filter(|task| task.is_subagent || self.under_packet);
            cx.effects.extend(doomed.map(|task| Effect::CancelTask(task.id.clone())));
        }
        // After the stop, or the model would take another step on reading the denial.
        self.deny_open_requests("The turn is being stopped.", cx);
        self.stage = Stage::Settling { failure, end_engine_at: Some(cx.now + STOP_GRACE) };
    }

    pub(super) fn is_quiet(&self, failed: bool, cx: &mut Context) -> bool {
        if cx.engine.link != Link::Up {
            return cx.engine.link == Link::Down;
        }
        let tasks_left =
            self.work.has_running_subagents(&cx.engine) || (self.under_packet && !cx.engine.tasks.is_empty());
        if cx.engine.foreground.is_some() || self.work.awaits_prompt() || self.work.goal == Goal::Working || tasks_left
        {
            return false;
        }
        // A stop can leave a command running, and leaves unused steering text in the engine's queue.
        let unclean = (failed && self.transcript.has_running_writer()) || !self.work.awaited.is_empty();
        if unclean {
            cx.end_engine();
        }
        !unclean
    }
}
