//! A session that this server holds open, and what a caller can see of it.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::replies::Status;
use crate::session::{Activity, Block, Events, Failure, Prompt, Session, SessionEvent, TurnReport};
use crate::store::SessionKey;

const RECENT_LINES: usize = 8;
const LONGEST_LINE: usize = 200;

#[derive(Clone)]
pub struct Live {
    pub session: Session,
    view: watch::Sender<View>,
}

#[derive(Default)]
struct View {
    opened: Option<Result<SessionKey, Failure>>,
    /// The prompts without a result, and any that a caller is about to send.
    unanswered: usize,
    activity: VecDeque<String>,
    /// Since the last `send`.
    reports: Vec<TurnReport>,
    notes: Vec<String>,
    is_closing: bool,
}

/// The right to send a session's next task. While it is held, the session counts as running.
pub struct Reservation(pub Live);

impl Drop for Reservation {
    fn drop(&mut self) {
        self.0.view.send_modify(|view| view.unanswered -= 1);
    }
}

impl Reservation {
    pub fn send(self, prompt: Prompt) {
        self.0.view.send_modify(|view| {
            (view.activity, view.reports) = Default::default();
            view.unanswered += 1;
        });
        self.0.session.prompt(prompt);
    }
}

impl Live {
    pub fn reserved(session: Session) -> Reservation {
        Reservation(Self { session, view: watch::Sender::new(View { unanswered: 1, ..View::default() }) })
    }

    /// `None` while a turn runs, and once the session is closing.
    pub fn reserve(&self) -> Option<Reservation> {
        let taken = self.if_idle(|view| (view.unanswered, view.notes) = (1, Vec::new()));
        taken.then(|| Reservation(self.clone()))
    }

    /// Lets the engine go, unless a turn runs.
    pub fn close_if_idle(&self) {
        if self.if_idle(|view| view.is_closing = true) {
            self.session.finish();
        }
    }

    fn if_idle(&self, change: impl FnOnce(&mut View)) -> bool {
        self.view.send_if_modified(|view| (view.unanswered == 0 && !view.is_closing).then(|| change(view)).is_some())
    }

    pub fn is_running(&self) -> bool {
        self.view.borrow().unanswered > 0
    }

    pub fn is(&self, other: &Self) -> bool {
        self.view.same_channel(&other.view)
    }

    /// Returns false if no turn is running.
    pub fn steer(&self, text: String) -> bool {
        let is_running = self.is_running();
        if is_running {
            self.view.send_modify(|view| view.unanswered += 1);
            self.session.prompt(Prompt { steer: true, ..Prompt::new(text) });
        }
        is_running
    }

    pub async fn opened(&self) -> anyhow::Result<SessionKey> {
        let mut views = self.view.subscribe();
        let view = views.wait_for(|view| view.opened.is_some() || view.is_closing).await?;
        Ok(view.opened.clone().ok_or_else(|| anyhow::anyhow!("The server is ending."))??)
    }

    /// Waits for the running turn. `None` if none has run since the session was opened.
    pub async fn status(&self, patience: Duration) -> Option<Status> {
        let _ = tokio::time::timeout(patience, self.view.subscribe().wait_for(|view| view.unanswered == 0)).await;
        let view = self.view.borrow();
        if view.unanswered > 0 {
            return Some(Status::Running { activity: view.activity.iter().cloned().collect() });
        }
        Status::done(view.reports.clone(), view.notes.clone())
    }

    /// Keeps the view up to date until the session has ended.
    pub async fn follow(&self, mut events: Events, idle: Duration, closing: &CancellationToken) {
        let mut is_aborted = false;
        loop {
            tokio::select! {
                event = events.next() => match event {
                    Some(SessionEvent::Activity(Activity::Text(_) | Activity::Thinking(_))) => {}
                    Some(event) => self.view.send_modify(|view| view.hear(event)),
                    None => return self.view.send_modify(|view| view.is_closing = true),
                },
                () = tokio::time::sleep(idle) => self.close_if_idle(),
                () = closing.cancelled(), if !is_aborted => {
                    is_aborted = true;
                    self.session.abort();
                }
            }
        }
    }
}

impl View {
    fn hear(&mut self, event: SessionEvent) {
        match event {
            SessionEvent::Ready(info) => self.opened = Some(Ok(info.key)),
            SessionEvent::StartFailed(failure) => drop(self.opened.get_or_insert(Err(failure))),
            SessionEvent::Recovered(report) => self.notes.push(report.recovery_note()),
            SessionEvent::Activity(Activity::Block(Block::Text(text))) => self.show(&text),
            SessionEvent::Activity(Activity::Block(Block::ToolUse(call))) => self.show(&call.summary()),
            SessionEvent::Activity(Activity::Retrying(retry)) => {
                self.show(&format!("Retry {} of {}: {}", retry.attempt, retry.max_retries, retry.error.message));
            }
            SessionEvent::Notice(notice) => self.show(&notice.message),
            SessionEvent::TurnEnded(report) => {
                self.unanswered = self.unanswered.saturating_sub(report.prompts.len());
                self.reports.push(*report);
            }
            _ => {}
        }
    }

    fn show(&mut self, line: &str) {
        if self.activity.len() == RECENT_LINES {
            self.activity.pop_front();
        }
        self.activity.push_back(line.trim().chars().take(LONGEST_LINE).collect());
    }
}
