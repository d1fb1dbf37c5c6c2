//! Which of the engine's turns belong to a prompt, and whether more are to come.
//!
//! One prompt can take several engine turns: its own, one for steering text
//! that came too late to join it, one for each background subagent that wakes
//! the session, and any number for a goal.

use std::time::{Duration, Instant};

use super::engine_view::EngineView;
use crate::engine::{EngineEvent, EventKind, InputId, Revision, Subagent, TurnId};
use crate::session::Prompt;

/// How long after a background subagent's end the engine may take to start the turn that reads its answer.
const WAKE_GRACE: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub struct Work {
    /// What we sent, or are sending, that has not begun to run.
    pub awaited: Vec<Awaited>,
    turns: Vec<Option<TurnId>>,
    pub subagents: Vec<Subagent>,
    pub goal: Goal,
    /// A background subagent has ended, and no turn has started since.
    wake_owed: bool,
    pub wake_by: Option<Instant>,
    /// The latest report of a failed prompt. It can overtake the acceptance that it follows.
    pub failed_at: Option<Revision>,
}

#[derive(Debug)]
pub struct Awaited {
    pub input: InputId,
    pub accepted: Option<Revision>,
    /// Steering text, kept so that it can be queued again if the engine refuses it.
    pub steer: Option<Prompt>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Goal {
    #[default]
    None,
    Working,
    /// The engine has stopped working on it. Only a probe tells whether it was met.
    Rested,
}

impl Work {
    /// Notes an event and says whether it is this prompt's. `engine` has not yet seen it end a task.
    pub fn claim(&mut self, event: &EngineEvent, engine: &EngineView) -> bool {
        match &event.kind {
            EventKind::TurnStarted { input, by_engine } => {
                let unnamed = input.is_none() && !by_engine;
                let for_goal = *by_engine && self.goal != Goal::None;
                let own = self.take_awaited(|awaited| {
                    Some(&awaited.input) == input.as_ref() || (awaited.steer.is_none() && (unnamed || for_goal))
                });
                let woken = for_goal || (*by_engine && (self.wake_owed || self.has_running_subagents(engine)));
                let ours = own || (woken && !self.turns.is_empty());
                if ours {
                    self.turns.push(event.turn.clone());
                    (self.wake_owed, self.wake_by) = (false, None);
                }
                ours
            }
            // Text that had to wait has entered a running turn, which is ours from here on.
            EventKind::InputJoined(input) | EventKind::TurnEnded { input: Some(input), .. }
                if self.take_awaited(|awaited| awaited.input == *input) =>
            {
                self.turns.push(event.turn.clone());
                true
            }
            EventKind::PromptFailed(_) | EventKind::GoalRested | EventKind::RequestSettled(_) => true,
            EventKind::Task(task) => {
                let launched = |subagent: &&mut Subagent| task.call.is_some() && subagent.tool_use_id == task.call;
                if let Some(subagent) =
                    self.subagents.iter_mut().find(launched).filter(|s| s.is_running() && !task.running)
                {
                    // Its own event, with the engine's word for how it ended, should follow.
                    subagent.status = "ended".to_owned();
                }
                self.wake_owed |= task.is_subagent && !task.running && !self.turns.is_empty();
                true
            }
            EventKind::Subagent(subagent) => {
                let known = self.subagents.iter().position(|known| known.agent_id == subagent.agent_id);
                let ours = known.is_some() || self.owns(event.turn.as_ref(), engine);
                match known {
                    Some(at) => {
                        let in_background = !self.is_in_foreground(engine);
                        self.wake_owed |= in_background && self.subagents[at].is_running() && !subagent.is_running();
                        self.subagents[at].status.clone_from(&subagent.status);
                    }
                    None if ours => self.subagents.push(subagent.clone()),
                    None => {}
                }
                ours
            }
            // A subagent's request may bear its own turn, of which we hear nothing else.
            EventKind::Request(request) if request.call.parent.is_some() && self.has_running_subagents(engine) => true,
            EventKind::TurnEnded { .. } if event.turn.is_none() => !self.turns.is_empty(),
            _ => self.owns(event.turn.as_ref(), engine),
        }
    }

    fn take_awaited(&mut self, matches: impl Fn(&Awaited) -> bool) -> bool {
        self.awaited.iter().position(matches).map(|at| self.awaited.remove(at)).is_some()
    }

    fn owns(&self, turn: Option<&TurnId>, engine: &EngineView) -> bool {
        match turn {
            Some(turn) => self.turns.iter().flatten().any(|ours| ours == turn),
            None => self.is_in_foreground(engine),
        }
    }

    pub fn is_in_foreground(&self, engine: &EngineView) -> bool {
        engine.foreground.as_ref().is_some_and(|running| self.turns.contains(&running.id))
    }

    pub fn has_running_subagents(&self, engine: &EngineView) -> bool {
        self.subagents.iter().any(Subagent::is_running) || engine.tasks.values().any(|task| task.is_subagent)
    }

    /// Whether our prompt waits in the engine's queue, or is on its way there.
    pub fn awaits_prompt(&self) -> bool {
        self.awaited.iter().any(|awaited| awaited.steer.is_none())
    }

    /// Forgets a prompt that the engine accepted and then dropped before its turn, and says so.
    pub fn take_dead_prompt(&mut self) -> bool {
        let failed_at = self.failed_at;
        self.take_awaited(|awaited| {
            awaited.steer.is_none() && awaited.accepted.is_some() && failed_at > awaited.accepted
        })
    }

    /// Whether every turn is over, apart from the verdict on a goal.
    pub fn is_over(&mut self, engine: &EngineView, now: Instant) -> bool {
        if !self.awaited.is_empty() || self.is_in_foreground(engine) || self.has_running_subagents(engine) {
            self.wake_by = None;
            return false;
        }
        if self.wake_owed && now >= *self.wake_by.get_or_insert(now + WAKE_GRACE) {
            (self.wake_owed, self.wake_by) = (false, None);
        }
        !self.wake_owed
    }
}
