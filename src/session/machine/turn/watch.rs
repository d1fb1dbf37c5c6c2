//! Tells a quiet turn from one that is stalled, hung, or over without a word.

use std::time::{Duration, Instant};

use super::{Context, Effect, Goal, Stage, Turn};
use crate::engine::{InputId, Status};
use crate::session::{Failure, FailureKind};

/// A quiet engine is asked how it is doing this many times before it counts as stalled.
const PROBES_PER_STALL: u32 = 20;

pub struct Watch {
    last_work: Instant,
    probe: Probe,
    /// From the last probe, unless an event has come since.
    odometer: Option<[u64; 4]>,
}

enum Probe {
    Due(Instant),
    Sent(InputId),
}

impl Watch {
    pub(super) fn new(cx: &Context) -> Self {
        Self { last_work: cx.now, probe: Probe::Due(cx.now + quiet_spell(cx)), odometer: None }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        match self.probe {
            Probe::Due(at) => Some(at),
            Probe::Sent(_) => None,
        }
    }

    /// Probes now, unless that was done since the last event.
    pub(super) fn probe_once(&mut self, cx: &mut Context) {
        if self.odometer.is_none() {
            self.probe(cx);
        }
    }

    pub(super) fn probe(&mut self, cx: &mut Context) {
        if let Probe::Due(_) = self.probe {
            let id = cx.fresh_id();
            self.probe = Probe::Sent(id.clone());
            cx.effects.push(Effect::Probe(id));
        }
    }
}

fn quiet_spell(cx: &Context) -> Duration {
    cx.limits.stall_timeout / PROBES_PER_STALL
}

impl Turn {
    pub fn probed(&mut self, probe: &InputId, outcome: Result<Option<Status>, Failure>, cx: &mut Context) {
        // Any event since the probe was sent has made its answer stale.
        let Stage::Running(watch) = &mut self.stage else { return };
        if !matches!(&watch.probe, Probe::Sent(sent) if sent == probe) {
            return;
        }
        let status = match outcome {
            Ok(status) => status,
            Err(hung) => return self.lose_engine(hung, cx),
        };
        let odometer = status.as_ref().map(|status| status.odometer).unwrap_or_default();
        if watch.odometer.replace(odometer).is_some_and(|before| before != odometer) {
            watch.last_work = cx.now;
        }
        watch.probe = Probe::Due(cx.now + quiet_spell(cx));
        let stalled = cx.now >= watch.last_work + cx.limits.stall_timeout;

        let sending = self.work.awaited.iter().any(|awaited| awaited.steer.is_none() && awaited.accepted.is_none());
        let late_work = self.work.has_running_subagents(&cx.engine) || self.work.wake_by.is_some();
        match status.filter(|status| !status.busy && !sending && !late_work) {
            Some(status) if self.work.goal == Goal::Rested || status.goal_met() && self.work.goal == Goal::Working => {
                self.goal_ended(&status, cx);
            }
            Some(status) if self.work.goal == Goal::None => self.ended_in_silence(status, cx),
            _ if stalled => {
                let seconds = cx.limits.stall_timeout.as_secs_f32();
                let message = format!("The turn stalled: ZCode did no work for {seconds} s (--stall-timeout-ms).");
                self.interrupt(Failure::new(FailureKind::Stalled, message), cx);
            }
            _ => {}
        }
    }

    fn goal_ended(&mut self, status: &Status, cx: &mut Context) {
        self.work.goal = Goal::None;
        if status.goal_met() && self.work.awaited.is_empty() {
            return self.complete(cx);
        }
        let state = status.goal.as_deref().unwrap_or("gone");
        let message = format!("ZCode stopped before the goal was met; it is now {state}.");
        self.interrupt(Failure::new(FailureKind::GoalUnmet, message), cx);
    }

    /// The engine is idle, but never said that the turn was over. It is restarted, as it may think itself busy.
    fn ended_in_silence(&mut self, status: Status, cx: &mut Context) {
        let all_ran = self.work.awaited.is_empty();
        let answer = status.answer.or_else(|| self.transcript.answered.then(|| self.transcript.answer.clone()));
        match answer.filter(|_| all_ran) {
            Some(answer) => {
                self.transcript.end_engine_turn(Some(answer), None, cx);
                cx.end_engine();
                self.complete(cx);
            }
            None => {
                let how = if all_ran { "without an answer" } else { "without running all that it was sent" };
                self.lose_engine(Failure::engine_lost(&format!("ZCode fell idle {how}.")), cx);
            }
        }
    }
}
