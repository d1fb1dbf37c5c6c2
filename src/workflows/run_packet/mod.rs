//! Runs one packet to a verdict, with its retries, its repairs and the quota that it used.

mod result;

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use futures::future::BoxFuture;

pub use result::{Outcome, RunResult, RunState};

use super::quota::{QuotaQuery, Snapshot};
use super::vision::{self, Preflight, VisionError, VisionFault};
use crate::engine::{Access, Attachment, Effort, McpState};
use crate::session::{
    Failure, FailureKind, Mode, Prompt, Session, SessionEvent, SessionInfo, Settings, State, ToolRule, TurnReport,
};
use crate::store::Store;
use crate::supervisor::{Packet, PacketMode, PacketSource, WorkspaceKind};

/// Resolves, to the exit code that it calls for, when the run must end at once.
pub type Stop = BoxFuture<'static, u8>;

#[derive(Debug, Clone)]
pub struct Job {
    /// The absolute path of the file that `packet` was read from.
    pub packet_file: PathBuf,
    pub packet: Packet,
    /// Its mode and packet are set from the other fields.
    pub settings: Settings,
    /// In place of the packet's.
    pub mode: Option<Mode>,
    pub allow_regular_full_access: bool,
    pub attachments: Vec<Attachment>,
    pub attempts: Attempts,
    pub quota: Option<QuotaQuery>,
    pub preflight: Preflight,
    pub cli_config: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy)]
pub struct Attempts {
    /// The first try, the retries and the repairs together.
    pub most: u32,
    pub retry_delay: Duration,
    pub repair: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error(
        "Full Access (mode yolo) is refused in a regular workspace. Use --worktree, or a disposable copy and say so with \
         --workspace-kind, or pass --allow-regular-full-access."
    )]
    FullAccess,
    #[error("The effort `{0}` is not known. Use high or max.")]
    Effort(String),
    #[error(transparent)]
    Engine(#[from] crate::engine::EngineError),
}

/// A job that has passed its checks.
pub struct Run {
    job: Job,
    store: Store,
    access: Access,
    images: Vec<Attachment>,
    stop: Stop,
    record: Record,
}

pub struct Finished {
    job: Job,
    record: Record,
    verdict: Turn,
}

/// What has happened so far.
#[derive(Default)]
struct Record {
    /// Each holds its own repairs.
    turns: Vec<Turn>,
    awaits_retry: bool,
    retry_delays: Vec<Duration>,
    quota_before: Option<Snapshot>,
    quota_after: Option<Snapshot>,
    /// The file that named the vision server.
    vision_config: Option<PathBuf>,
    refusal: Option<VisionError>,
    /// The exit code of a stop, if one came.
    stopped: Option<u8>,
}

#[derive(Clone)]
struct Turn {
    session_id: Option<String>,
    report: TurnReport,
}

impl Record {
    /// The turn that stands for the run, or a stand-in that says why there is none.
    fn verdict(&self) -> Turn {
        let failure = match (&self.refusal, self.turns.last()) {
            (Some(refusal), _) => Failure::new(FailureKind::BadInput, &refusal.message),
            (None, Some(last)) if !self.awaits_retry => return last.clone(),
            (None, _) => Failure::new(FailureKind::Signalled, "The run was stopped before its next attempt began."),
        };
        Turn { session_id: None, report: TurnReport::refusal(Vec::new(), failure) }
    }

    fn attempts_used(&self) -> u32 {
        self.turns.iter().map(|turn| 1 + turn.report.repairs).sum()
    }
}

pub fn guard_full_access(mode: Mode, kind: WorkspaceKind, is_permitted: bool) -> Result<(), RunError> {
    if mode == Mode::Yolo && kind == WorkspaceKind::Regular && !is_permitted {
        Err(RunError::FullAccess)
    } else {
        Ok(())
    }
}

impl From<PacketMode> for Mode {
    fn from(mode: PacketMode) -> Self {
        match mode {
            PacketMode::Plan => Self::Plan,
            PacketMode::ConfirmBeforeChanges => Self::Build,
            PacketMode::AutoEdit => Self::Edit,
            PacketMode::FullAccess => Self::Yolo,
        }
    }
}

impl From<Mode> for PacketMode {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::Plan => Self::Plan,
            Mode::Build => Self::ConfirmBeforeChanges,
            Mode::Edit => Self::AutoEdit,
            Mode::Yolo => Self::FullAccess,
        }
    }
}

impl Run {
    pub fn new(mut job: Job, store: Store, stop: Stop) -> Result<Self, RunError> {
        let (packet, settings) = (&job.packet, &mut job.settings);
        // A plan packet is a restriction, which no flag lifts.
        let own = Mode::from(packet.mode);
        let mode = job.mode.filter(|_| own != Mode::Plan).unwrap_or(own);
        // A Full Access packet passed the guard when it was made.
        let kind = if settings.supervision.origin.is_some() { WorkspaceKind::Worktree } else { packet.workspace_kind };
        guard_full_access(mode, kind, job.allow_regular_full_access || own == Mode::Yolo)?;
        (settings.permissions.mode, settings.permissions.read_only) = (mode, mode == Mode::Plan);
        let effort =
            packet.effort.as_ref().map(|name| Effort::from_str(name, true).map_err(|_| RunError::Effort(name.clone())));
        settings.effort = settings.effort.or(effort.transpose()?);
        settings.supervision.packet = PacketSource::File(job.packet_file.clone());
        let access = Access::resolve(&settings.engine, settings.model.as_deref(), store.dir())?;
        Ok(Self { job, store, access, images: Vec::new(), stop, record: Record::default() })
    }

    pub async fn finish(mut self) -> Finished {
        if let Err(error) = self.prepare_vision() {
            self.record.refusal = Some(error);
        } else {
            self.record.quota_before = self.read_quota().await;
            self.attempt_until_done().await;
            self.record.quota_after = self.read_quota().await;
        }
        Finished { verdict: self.record.verdict(), job: self.job, record: self.record }
    }

    fn prepare_vision(&mut self) -> Result<(), VisionError> {
        let Job { packet, settings, preflight, cli_config, .. } = &mut self.job;
        self.images = vision::attach_images(&settings.workspace, &packet.vision.image_files)?;
        if *preflight == Preflight::Required || (*preflight == Preflight::Auto && packet.vision.required) {
            let service =
                vision::find_service(&packet.vision.service, &settings.workspace, cli_config.as_deref(), &self.access)?;
            let its_tools = ToolRule::allowing(&[crate::engine::mcp_tool_prefix(&service.server.name)]);
            settings
                .permissions
                .allowed
                .extend(its_tools.map_err(|error| VisionFault::ServiceUnavailable.because(error))?);
            settings.mcp_servers.push(service.server);
            self.record.vision_config = Some(service.config_file);
        }
        Ok(())
    }

    async fn read_quota(&mut self) -> Option<Snapshot> {
        let (query, access) = (self.job.quota.clone()?, self.access.clone());
        self.unless_stopped(async { tokio::task::spawn_blocking(move || query.ask(&access)).await }).await?.ok()
    }

    async fn attempt_until_done(&mut self) {
        let Attempts { most, retry_delay, .. } = self.job.attempts;
        while self.record.stopped.is_none() {
            let Some(turn) = self.attempt().await else { return };
            // A tool may have done something that no file shows, and must not do it twice.
            let may_retry = turn.report.state() == State::RetryableProviderError && !turn.report.ran_tool;
            self.record.turns.push(turn);
            self.record.awaits_retry = may_retry && self.record.attempts_used() < most;
            if !self.record.awaits_retry {
                return;
            }
            if self.unless_stopped(tokio::time::sleep(retry_delay)).await.is_some() {
                self.record.retry_delays.push(retry_delay);
            }
        }
    }

    /// Each attempt has a session of its own, so that no engine idles through the delay. `None` if no prompt was sent.
    async fn attempt(&mut self) -> Option<Turn> {
        let mut settings = self.job.settings.clone();
        let Attempts { most, repair, .. } = self.job.attempts;
        settings.limits.max_repairs = if repair { most.saturating_sub(self.record.attempts_used() + 1) } else { 0 };
        let (session, mut events) = Session::open(settings, self.store.clone());
        session.start();
        let (mut session_id, mut report) = (None, None);
        loop {
            let event = match self.unless_stopped(events.next()).await {
                Some(event) => event,
                None => {
                    session.abort();
                    events.next().await
                }
            };
            match event {
                Some(SessionEvent::Ready(info)) if session_id.is_none() => {
                    match self.prompt(&info) {
                        Ok(prompt) => session.prompt(prompt),
                        Err(error) => self.record.refusal = Some(error),
                    }
                    session.finish();
                    session_id = Some(info.id);
                }
                Some(SessionEvent::StartFailed(failure)) if session_id.is_none() => {
                    report = Some(TurnReport::refusal(Vec::new(), failure));
                    session.finish();
                }
                Some(SessionEvent::TurnEnded(ended)) => report = Some(*ended),
                Some(_) => {}
                None => return report.map(|report| Turn { session_id, report }),
            }
        }
    }

    /// The packet's objective stands in for the text.
    fn prompt(&self, info: &SessionInfo) -> Result<Prompt, VisionError> {
        if let Some(broken) =
            info.mcp_servers.iter().find(|server| matches!(server.state, McpState::Failed | McpState::Disabled))
        {
            let cause = broken.error.as_deref().unwrap_or("no reason given");
            let message =
                format!("The vision server `{}` did not start: {cause}. Check that its command runs.", broken.name);
            return Err(VisionFault::ServiceUnavailable.because(info.mask.apply(&message)));
        }
        // The server reads an image by its path. Without one, the session refuses images that the model would not get.
        let takes_images = info.model.sees_images != Some(false) && !self.job.packet.goal;
        let images = self.images.iter().filter(|_| takes_images || self.record.vision_config.is_none());
        Ok(Prompt { attachments: self.job.attachments.iter().chain(images).cloned().collect(), ..Prompt::new("") })
    }

    async fn unless_stopped<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        if self.record.stopped.is_some() {
            return None;
        }
        tokio::select! {
            biased;
            code = &mut self.stop => {
                self.record.stopped = Some(code);
                None
            }
            done = work => Some(done),
        }
    }
}
