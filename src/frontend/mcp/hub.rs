//! The server's sessions: which a caller may use, on what terms, and which are open.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Options;
use super::calls::{self, LONGEST_WAIT, patience};
use super::live::{Live, Reservation};
use super::replies::{Progress, Status};
use crate::session::{EMPTY_PROMPT, Mode, Origin, Prompt, Session, Settings, ToolRule};
use crate::store::{SessionKey, SessionRecord, Store};
use crate::supervisor::{Packet, PacketDraft, PacketError, PacketSource};
use crate::workflows::history::{History, HistoryError};
use crate::workflows::sessions::{self, SessionSummary};
use crate::workflows::worktree;

const MOST_SESSIONS: u32 = 20;
/// Another process tells us nothing when its turn ends.
const FOREIGN_TURN_CHECK: Duration = Duration::from_millis(250);

pub struct Hub {
    options: Options,
    store: Store,
    live: Mutex<HashMap<SessionKey, Live>>,
    gates: Mutex<HashMap<SessionKey, Gate>>,
    followers: TaskTracker,
    closing: CancellationToken,
}

/// Held by a `send` until its prompt is in the session, so that no later call overtakes it.
/// It keeps why the last `send` could not start, which must not be taken for the result before.
type Gate = Arc<tokio::sync::Mutex<Option<String>>>;

/// What a caller asked for. It holds until the caller asks for something else, so that no limit is dropped unseen.
#[derive(Default, Serialize, Deserialize)]
struct Terms {
    mode: Option<Mode>,
    packet: Option<PacketDraft>,
}

/// A `send` that has passed its checks.
struct Task {
    session: Option<SessionKey>,
    settings: Settings,
    terms: Terms,
    packet: Option<Packet>,
}

impl Hub {
    pub fn new(options: Options, store: Store) -> Self {
        Self {
            options,
            store,
            live: Mutex::default(),
            gates: Mutex::default(),
            followers: TaskTracker::new(),
            closing: CancellationToken::new(),
        }
    }

    pub async fn send(self: Arc<Self>, call: calls::Send) -> anyhow::Result<Progress> {
        let deadline = Instant::now() + patience(call.wait_seconds);
        let known = call.session_id.as_deref().filter(|id| !id.is_empty()).map(|id| self.find(id)).transpose()?;
        let mut gate = known.as_ref().map_or_else(Gate::default, |session| self.gate(session.key)).lock_owned().await;
        let (prompt, model) = (Prompt::new(&call.prompt), call.model.clone());
        let Task { session, settings, terms, packet } = self.blocking(|hub| hub.plan(call, known)).await?;
        let mode = settings.permissions.mode;

        let open = session.and_then(|key| self.live().get(&key).cloned());
        let reservation = match open.as_ref().and_then(Live::reserve) {
            Some(reservation) => reservation,
            None if open.is_some_and(|live| live.is_running()) => {
                bail!("A turn is running in this session. Call `wait`, `steer` or `cancel`.")
            }
            None => self.open(settings, session),
        };
        let live = reservation.0.clone();
        let prepared = async {
            let key = live.opened().await?;
            self.live().insert(key, live.clone());
            live.session.set_mode(mode).await?;
            if model.is_some() {
                live.session.set_model(model).await?;
            }
            let terms = self.hide(&serde_json::to_string(&terms)?);
            self.blocking(move |hub| Ok(hub.store.save_terms(key, &terms)?)).await.map(|()| key)
        };
        let prepared = prepared.await;
        *gate = prepared.as_ref().err().map(|error| format!("{error:#}"));
        match prepared {
            Ok(key) => {
                reservation.send(Prompt { packet, ..prompt });
                drop(gate);
                self.progress(key, deadline).await
            }
            Err(error) => {
                drop(reservation);
                live.close_if_idle();
                Err(error)
            }
        }
    }

    fn plan(&self, call: calls::Send, session: Option<SessionRecord>) -> anyhow::Result<Task> {
        let (root, asked_dir) = (&self.options.roots[0], call.workspace.unwrap_or_default());
        let (dir, mut terms) = match &session {
            Some(session) => {
                let saved = self.store.terms(session.key)?.map(|json| serde_json::from_str(&json)).transpose()?;
                (self.home_of(session)?, saved.unwrap_or_default())
            }
            None => {
                let found = root.join(&asked_dir).canonicalize().ok().filter(|dir| dir.is_dir());
                (found.with_context(|| format!("{} is not a directory.", asked_dir.display()))?, Terms::default())
            }
        };
        self.admit(&dir)?;
        ensure!(
            asked_dir.as_os_str().is_empty() || root.join(&asked_dir).canonicalize().is_ok_and(|asked| asked == dir),
            "That session works in {}. Leave out `workspace`, or start a new session.",
            dir.display()
        );

        let mut settings = (self.options.settings)(dir)?;
        let has_own_packet = !matches!(settings.supervision.packet, PacketSource::None);
        let names_paths = has_own_packet || settings.permissions.disallowed.iter().any(ToolRule::is_for_paths);
        ensure!(
            !names_paths || self.options.roots.contains(&settings.workspace),
            "This server's limits name paths from its own directory, so a session must work there. Leave out `workspace`."
        );
        let highest = settings.permissions.effective_mode();
        if let Some(mode) = call.mode.filter(|&mode| mode > highest) {
            bail!(
                "This server allows at most mode {}. Only the user can start it with --mode {}.",
                highest.name(),
                mode.name()
            );
        }
        (terms.mode, terms.packet) = (call.mode.or(terms.mode), call.packet.or(terms.packet));
        settings.permissions.mode = terms.mode.unwrap_or(highest).min(highest);
        settings.model = call.model.or(settings.model);

        let packet = terms.packet.clone().map(|draft| draft.check(&settings.workspace)).transpose()?;
        if packet.is_some() {
            ensure!(highest > Mode::Plan, "This server only reads, so it runs no packet's validation. Send no packet.");
            ensure!(!has_own_packet, PacketError::Second);
        }
        ensure!(!call.prompt.trim().is_empty() || packet.as_ref().is_some_and(|p| p.objective.is_some()), EMPTY_PROMPT);

        settings.origin = session.as_ref().map_or(Origin::New, |session| Origin::Resume(session.id.clone()));
        worktree::enter(&mut settings, call.worktree == Some(true), &self.store)?;
        Ok(Task { session: session.map(|session| session.key), settings, terms, packet })
    }

    fn open(self: &Arc<Self>, settings: Settings, key: Option<SessionKey>) -> Reservation {
        let (session, events) = Session::open(settings, self.store.clone());
        session.start();
        let reservation = Live::reserved(session);
        let (hub, live) = (self.clone(), reservation.0.clone());
        self.live().extend(key.map(|key| (key, live.clone())));
        self.followers.spawn(async move {
            live.follow(events, hub.options.idle, &hub.closing).await;
            hub.live().retain(|_, other| !other.is(&live));
        });
        reservation
    }

    pub async fn wait(self: &Arc<Self>, id: &str, patience: Duration) -> anyhow::Result<Progress> {
        let (session, deadline) = (self.find(id)?, Instant::now() + patience);
        match tokio::time::timeout_at(deadline, self.gate(session.key).lock_owned()).await.map(|gate| gate.clone()) {
            Ok(None) => self.progress(session.key, deadline).await,
            Ok(Some(failure)) => bail!("The last `send` did not start. {failure}"),
            Err(_) => {
                let status = Status::Running { activity: vec!["ZCode is starting.".to_owned()] };
                Ok(Progress { session_id: session.id, worktree: None, status })
            }
        }
    }

    pub async fn steer(self: &Arc<Self>, id: &str, text: String) -> anyhow::Result<Progress> {
        ensure!(!text.trim().is_empty(), EMPTY_PROMPT);
        let key = self.key_of(id).await?;
        let steered = self.live().get(&key).is_some_and(|live| live.steer(text));
        ensure!(steered, "This server runs no turn in that session. Call `send` with its `session_id`.");
        self.progress(key, Instant::now()).await
    }

    pub async fn cancel(self: &Arc<Self>, id: &str) -> anyhow::Result<Progress> {
        let key = self.key_of(id).await?;
        let is_ours = self.live().get(&key).map(|live| live.session.cancel(true)).is_some();
        let progress = self.progress(key, Instant::now() + if is_ours { LONGEST_WAIT } else { Duration::ZERO }).await?;
        let is_foreign = !is_ours && matches!(progress.status, Status::Running { .. });
        ensure!(!is_foreign, "Another process runs that turn, and only it can stop it.");
        Ok(progress)
    }

    /// Stops an idle session's engine.
    pub async fn release(self: &Arc<Self>, id: &str) -> anyhow::Result<()> {
        let key = self.key_of(id).await?;
        if let Some(live) = self.live().get(&key) {
            ensure!(!live.is_running(), HistoryError::Busy);
            live.close_if_idle();
        }
        Ok(())
    }

    async fn progress(self: &Arc<Self>, key: SessionKey, deadline: Instant) -> anyhow::Result<Progress> {
        let live = self.live().get(&key).cloned();
        let mut status = match live {
            Some(live) => live.status(deadline.saturating_duration_since(Instant::now())).await,
            None => None,
        };
        let status = loop {
            let current = match status.take() {
                Some(status) => break status,
                None => self.blocking(move |hub| hub.stored_status(key)).await?,
            };
            if matches!(current, Status::Done(_)) || Instant::now() >= deadline {
                break current;
            }
            tokio::time::sleep(FOREIGN_TURN_CHECK).await;
        };
        self.blocking(move |hub| {
            let session = hub.store.session(key)?;
            let worktree = hub.store.worktree(&session.workspace)?.map(|worktree| worktree.workspace);
            Ok(Progress { session_id: session.id, worktree, status })
        })
        .await
    }

    fn stored_status(&self, key: SessionKey) -> anyhow::Result<Status> {
        ensure!(self.store.last_turn(key)?.is_some(), "That session has had no turn yet. Call `send`.");
        let report = History::open(&self.store, key, self.options.mask.clone())?.last_report()?;
        let running = || Status::Running { activity: vec!["Another process runs this turn.".to_owned()] };
        Ok(Status::done(report.into_iter().collect(), Vec::new()).unwrap_or_else(running))
    }

    pub async fn in_history<T: Send + 'static>(
        self: &Arc<Self>,
        id: &str,
        work: impl FnOnce(&History) -> Result<T, HistoryError> + Send + 'static,
    ) -> anyhow::Result<T> {
        let key = self.key_of(id).await?;
        self.blocking(move |hub| Ok(work(&History::open(&hub.store, key, hub.options.mask.clone())?)?)).await
    }

    pub async fn sessions(self: &Arc<Self>) -> anyhow::Result<Vec<SessionSummary>> {
        self.blocking(|hub| {
            let mut all = Vec::new();
            for root in &hub.options.roots {
                all.extend(sessions::recent(&hub.store, root, MOST_SESSIONS)?);
            }
            all.sort_by(|a, b| (b.updated_at, &b.session_id).cmp(&(a.updated_at, &a.session_id)));
            all.dedup_by(|a, b| a.session_id == b.session_id);
            all.truncate(MOST_SESSIONS as usize);
            Ok(all)
        })
        .await
    }

    /// Ends every session at once.
    pub async fn close(&self) {
        self.closing.cancel();
        self.followers.close();
        self.followers.wait().await;
    }

    pub fn hide(&self, text: &str) -> String {
        self.options.mask.apply(text).into_owned()
    }

    /// Waits for any `send` that came earlier.
    async fn key_of(&self, id: &str) -> anyhow::Result<SessionKey> {
        let key = self.find(id)?.key;
        drop(self.gate(key).lock().await);
        Ok(key)
    }

    fn gate(&self, key: SessionKey) -> Gate {
        self.gates.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default().clone()
    }

    /// Not on another thread, where calls would lose their order.
    fn find(&self, id: &str) -> anyhow::Result<SessionRecord> {
        let session = self.store.find_session(id)?;
        self.admit(&self.home_of(&session)?).map(|()| session)
    }

    /// The user's own directory, also for a session in a worktree.
    fn home_of(&self, session: &SessionRecord) -> anyhow::Result<PathBuf> {
        Ok(self.store.worktree(&session.workspace)?.map_or_else(|| session.workspace.clone(), |found| found.origin))
    }

    fn admit(&self, dir: &Path) -> anyhow::Result<()> {
        ensure!(
            self.options.roots.iter().any(|root| dir.starts_with(root)),
            "{} is outside this server's directories. Only the user can add it, with --root.",
            dir.display()
        );
        Ok(())
    }

    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let hub = self.clone();
        spawn_blocking(move || work(&hub)).await?
    }

    fn live(&self) -> MutexGuard<'_, HashMap<SessionKey, Live>> {
        self.live.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
