//! The blocking half of a session: the store and the supervisor, off the driver's thread.

use std::sync::Arc;

use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Failure, FailureKind, Prompt, TurnReport};
use crate::mask::Mask;
use crate::store::{SessionKey, Store, TurnClosing, TurnKey};
use crate::supervisor::{Audit, Begun, Facts, Rules, Supervisor};

/// The store keeps the start of each prompt, for listings. The engine keeps all of it.
const STORED_PROMPT_BYTES: usize = 4096;

/// Runs its jobs one at a time, in the order in which they are first polled.
#[derive(Clone)]
pub(super) struct Journal(Arc<Mutex<Books>>);

pub(super) struct Books {
    store: Store,
    supervisor: Supervisor,
    mask: Mask,
    open_turn: Option<TurnKey>,
}

impl Journal {
    pub fn new(store: Store, supervisor: Supervisor, mask: Mask) -> Self {
        Self(Arc::new(Mutex::new(Books { store, supervisor, mask, open_turn: None })))
    }

    pub fn run<T: Send + 'static, Job: FnOnce(&mut Books) -> T + Send + 'static>(
        &self,
        job: Job,
    ) -> impl Future<Output = Result<T, Failure>> + use<T, Job> {
        let books = self.0.clone();
        async move {
            let mut books = books.lock_owned().await;
            off_thread(move || Ok(job(&mut books))).await
        }
    }
}

/// Runs blocking work elsewhere. A panic in it fails the turn, not the session.
pub(super) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|panic| {
        Err(Failure::new(FailureKind::Storage, format!("zcode-bridge hit a bug: {panic}. Please report it.")))
    })
}

impl Books {
    pub fn warm(&mut self) {
        self.supervisor.warm();
    }

    pub fn mark_begun(&self, session: SessionKey, told_of_undo: bool) {
        // If the store cannot be written, recording the turn will say so.
        let _ = self.store.mark_session_begun(session);
        if told_of_undo {
            let _ = self.store.clear_notices(session);
        }
    }

    /// Puts the turn in the store and takes its baseline.
    pub fn begin(
        &mut self,
        session: SessionKey,
        prompt: &Prompt,
        read_only: bool,
        hurry: &CancellationToken,
    ) -> Result<Begun, Failure> {
        let text = self.mask.apply(&prompt.text);
        let start = &text[..text.floor_char_boundary(STORED_PROMPT_BYTES)];
        let turn = *self.open_turn.insert(self.store.open_turn(session, start, Some(&prompt.id.0))?);
        Ok(self.supervisor.begin(turn, Rules { packet: prompt.packet.clone(), read_only }, hurry)?)
    }

    pub fn audit(&mut self, facts: Facts, hurry: &CancellationToken) -> Audit {
        self.supervisor.audit(facts, hurry)
    }

    /// Closes the open turn, and returns the report as it was stored.
    pub fn record(&mut self, mut report: TurnReport) -> TurnReport {
        let Some(turn) = self.open_turn.take() else { return report };
        report.audit = report.audit.map(|audit| self.supervisor.finish(audit));
        self.close(turn, report)
    }

    /// Audits and closes the turns that a dead bridge left open.
    pub fn recover(&mut self, session: SessionKey) -> Result<Vec<TurnReport>, Failure> {
        let unfinished = self.store.unfinished_turns(session)?.into_iter().map(|turn| {
            let report = TurnReport::lost(Some(self.supervisor.recover(turn.key)));
            self.close(turn.key, report)
        });
        Ok(unfinished.collect())
    }

    fn close(&self, turn: TurnKey, mut report: TurnReport) -> TurnReport {
        report.turn = Some(turn.number);
        let json = serde_json::to_string(&report).unwrap_or_default();
        let masked = self.mask.apply(&json);
        // The engine's words are masked already, but the agent could name a file after the key.
        if masked != json
            && let Ok(clean) = serde_json::from_str::<TurnReport>(&masked)
        {
            (report.audit, report.failure) = (clean.audit, clean.failure);
        }
        let (state, model) = (report.state().to_string(), report.model.clone());
        let closing = TurnClosing { state, model, tokens: report.tokens, report: masked.into_owned() };
        if let Err(error) = self.store.close_turn(turn, &closing) {
            let earlier = report.failure.take().map(|failure| failure.message + " ").unwrap_or_default();
            let message = format!("{earlier}The turn could not be recorded: {error}");
            report.failure = Some(Failure::new(FailureKind::Storage, message));
        }
        report
    }
}
