//! Opening a session: claim it in the store, start its engine, and make sure
//! that the two agree on which conversation this is and where it works.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::journal::{Journal, off_thread};
use super::{Failure, FailureKind, Origin, SavedSettings, Settings, TurnReport};
use crate::engine::{
    Access, Conversation, Engine, Equipment, Installation, Launch, Leash, McpConnection, McpState, McpTransport,
    ModelWish, NamedValue, Opening, SessionId,
};
use crate::mask::Mask;
use crate::store::{FileLock, NewSession, SessionKey, SessionRecord, Store, StoreError};
use crate::supervisor::{Supervisor, Surveyor};

/// A predecessor that was just told to stop needs up to 3 s to go.
const OWNER_WAIT: Duration = Duration::from_secs(5);
const MCP_WAIT: Duration = Duration::from_secs(20);
const HOMES: &str = "homes";

/// A session that we own. It outlives each of its engines.
#[derive(Clone)]
pub(super) struct Claim {
    pub key: SessionKey,
    pub journal: Journal,
    pub mask: Mask,
    access: Access,
    owner: Arc<FileLock>,
}

pub(super) struct Opened {
    pub claim: Claim,
    pub engine: Arc<Engine>,
    pub mcp_servers: Vec<McpConnection>,
    pub recovered: Vec<TurnReport>,
}

/// One attempt to start the engine.
pub(super) struct Attempt {
    pub settings: Settings,
    pub store: Store,
    /// Present for a restart.
    pub claim: Option<Claim>,
    pub equipment: Equipment,
    pub plan: bool,
    pub leash: Leash,
}

/// The conversation to load, as far as the store knows it.
struct Target {
    conversation: Conversation,
    owned: Option<(SessionKey, Arc<FileLock>)>,
    home: Option<PathBuf>,
    last_model: Option<String>,
    has_unfinished_turn: bool,
}

impl Attempt {
    pub async fn open(self) -> Result<Opened, Failure> {
        let attempt = Arc::new(self);
        let blocking = attempt.clone();
        let prepared = attempt.leash.end.run_until_cancelled(off_thread(move || blocking.prepare())).await;
        let (target, launch) =
            prepared.ok_or_else(|| Failure::new(FailureKind::Signalled, "Start-up was cut short."))??;
        let Self { settings, claim, equipment, plan, leash, .. } = &*attempt;

        let (access, scratch) = (launch.access.clone(), launch.scratch.dir().to_owned());
        let mask = access.mask().with(mcp_secrets(equipment));
        let journal = claim.as_ref().map_or_else(|| attempt.journal(&access, &mask), |claim| claim.journal.clone());
        if claim.is_none() && !target.has_unfinished_turn {
            tokio::spawn(journal.run(|books| books.warm()));
        }

        let model =
            ModelWish { name: settings.model.clone(), remembered: target.last_model.clone(), effort: settings.effort };
        let opening =
            Opening { conversation: target.conversation.clone(), equipment: equipment.clone(), model, plan: *plan };
        let leash = Leash { mask: mask.clone(), ..leash.clone() };
        let engine = Arc::new(Engine::start(launch, opening, leash).await.map_err(Failure::of_start)?);

        let (blocking, loaded) = (attempt.clone(), engine.clone());
        let has_unfinished_turn = target.has_unfinished_turn && claim.is_none();
        let (key, owner) = match off_thread(move || blocking.register(&loaded, target, &scratch)).await {
            Ok(owned) => owned,
            Err(failure) => {
                engine.end().await;
                return Err(failure);
            }
        };
        let mcp_servers = connect_mcp_servers(&engine, equipment).await;
        let recovered =
            if has_unfinished_turn { journal.run(move |books| books.recover(key)).await?? } else { Vec::new() };
        Ok(Opened { claim: Claim { key, journal, mask, access, owner }, engine, mcp_servers, recovered })
    }

    fn prepare(&self) -> Result<(Target, Launch), Failure> {
        let Settings { engine, workspace, model, .. } = &self.settings;
        if !workspace.is_dir() {
            let message = format!("The workspace {} is gone. Restore it, or start a new session.", workspace.display());
            return Err(Failure::new(FailureKind::Storage, message));
        }
        let installation = Installation::find(engine)?;
        let access = match &self.claim {
            Some(claim) => claim.access.clone(),
            None => Access::resolve(engine, model.as_deref(), self.store.dir())?,
        };
        let target = self.target()?;
        let (settings, workspace, home) = (engine.clone(), workspace.clone(), target.home.clone());
        Ok((target, Launch { settings, installation, access, workspace, home, scratch: self.store.scratch()? }))
    }

    fn target(&self) -> Result<Target, Failure> {
        let store = &self.store;
        if let Some(claim) = &self.claim {
            return self.known_target(&store.session(claim.key)?, Some(claim.owner.clone()));
        }
        if let Some(alias) =
            self.settings.alias.as_deref().filter(|_| !matches!(self.settings.origin, Origin::Resume(_)))
            && store.find_session(alias).is_ok()
        {
            let message = format!("The session id {alias} is in use. Continue it with --resume, or choose another.");
            return Err(Failure::new(FailureKind::BadInput, message));
        }
        let unknown = |conversation, home| Target {
            conversation,
            owned: None,
            home,
            last_model: None,
            has_unfinished_turn: false,
        };
        let (query, is_fork) = match &self.settings.origin {
            Origin::Resume(query) => (query, false),
            Origin::Fork(query) => (query, true),
            Origin::New => {
                let homes = self.settings.engine.isolated.is_some().then(|| store.subdir(HOMES)).transpose()?;
                return Ok(unknown(Conversation::New, homes.map(|homes| homes.join(uuid::Uuid::new_v4().to_string()))));
            }
        };
        match store.find_session(query) {
            Ok(record) => {
                self.check_workspace(&record.id, &record.workspace)?;
                let owner = (!is_fork).then(|| self.own(record.key, &record.id)).transpose()?;
                // Its last owner may have changed it while we waited.
                self.known_target(&store.session(record.key)?, owner)
            }
            // It may be the desktop app's, or another tool's.
            Err(StoreError::UnknownSession(_)) if query.starts_with("sess_") => {
                self.check_isolation(query, None)?;
                let id = SessionId(query.clone());
                Ok(unknown(if is_fork { Conversation::Fork(id) } else { Conversation::Resume(id) }, None))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Without an `owner`, the session is the parent of a fork.
    fn known_target(&self, record: &SessionRecord, owner: Option<Arc<FileLock>>) -> Result<Target, Failure> {
        let id = SessionId(record.id.clone());
        let unfinished = !self.store.unfinished_turns(record.key)?.is_empty();
        let conversation = match &owner {
            Some(_) if record.began => Conversation::Resume(id),
            Some(_) => Conversation::ResumeOrNew(id),
            None if unfinished && self.store.session_has_owner(record.key)? => {
                return Err(cannot_resume(format!("{id} is in the middle of a turn. Fork it when that has ended.")));
            }
            None => Conversation::Fork(id),
        };
        let home = SavedSettings::of(record).home;
        self.check_isolation(&record.id, home.as_deref())?;
        let last_model =
            self.store.last_turn(record.key)?.and_then(|turn| turn.closed).map(|(_, closing)| closing.model);
        Ok(Target {
            conversation,
            has_unfinished_turn: unfinished && owner.is_some(),
            owned: owner.map(|owner| (record.key, owner)),
            home,
            last_model: last_model.filter(|model| !model.is_empty()),
        })
    }

    fn own(&self, key: SessionKey, id: &str) -> Result<Arc<FileLock>, Failure> {
        match self.store.own_session(key, OWNER_WAIT)? {
            // A bridge that was killed frees its lock a moment before its engine is gone.
            Some(owner) if self.store.outwait_engine_of(key, OWNER_WAIT)? => Ok(Arc::new(owner)),
            _ => {
                let message =
                    format!("{id} is busy: another zcode-bridge has it open. Stop that one, or start another session.");
                Err(Failure { transient: true, ..cannot_resume(message) })
            }
        }
    }

    /// The engine works where the session began, whatever we tell it, and we would audit the wrong tree.
    fn check_workspace(&self, id: &str, stored: &Path) -> Result<(), Failure> {
        if stored.canonicalize().is_ok_and(|stored| stored == self.settings.workspace) {
            return Ok(());
        }
        let (there, here) = (stored.display(), self.settings.workspace.display());
        Err(cannot_resume(format!("{id} belongs to {there}, not to {here}. Resume it there, or start a new session.")))
    }

    fn check_isolation(&self, id: &str, home: Option<&Path>) -> Result<(), Failure> {
        if self.settings.engine.isolated.is_none() || home.is_some() {
            return Ok(());
        }
        Err(cannot_resume(format!(
            "{id} is in ZCode's shared history, which --isolated hides. Resume it without that flag."
        )))
    }

    /// Puts the engine's id in the store, before anyone is told it.
    fn register(
        &self,
        engine: &Engine,
        target: Target,
        scratch: &Path,
    ) -> Result<(SessionKey, Arc<FileLock>), Failure> {
        let (store, settings, id) = (&self.store, &self.settings, engine.session.0.as_str());
        if let Some(stored) = &engine.stored_workspace {
            self.check_workspace(id, stored)?;
        }
        let (key, owner) = match target.owned {
            Some((key, owner)) => {
                if engine.is_new {
                    store.replace_session_id(key, id)?;
                } else {
                    store.mark_session_begun(key)?;
                }
                if let Some(name) = &settings.name {
                    store.rename_session(key, name)?;
                }
                (key, owner)
            }
            None => {
                let key_variable = settings.engine.provider.key_variable.clone();
                let saved =
                    serde_json::to_string(&SavedSettings { home: target.home, key_variable }).unwrap_or_default();
                let key = store.add_session(NewSession {
                    name: settings.name.as_deref(),
                    alias: settings.alias.as_deref().filter(|_| !matches!(settings.origin, Origin::Resume(_))),
                    began: !engine.is_new,
                    settings: &saved,
                    ..NewSession::new(id, &settings.workspace)
                })?;
                (key, self.own(key, id)?)
            }
        };
        store.note_engine_of(key, scratch)?;
        Ok((key, owner))
    }

    fn journal(&self, access: &Access, mask: &Mask) -> Journal {
        let surveyor = Surveyor::new(self.store.clone(), &self.settings.workspace, mask.clone());
        let supervisor = Supervisor::new(surveyor, self.settings.supervision.clone(), access.secret_variables());
        Journal::new(self.store.clone(), supervisor, mask.clone())
    }
}

fn cannot_resume(message: String) -> Failure {
    Failure::new(FailureKind::CannotResume, message)
}

/// Waits for the servers, since the tools of a late one are missing from the first request.
async fn connect_mcp_servers(engine: &Engine, equipment: &Equipment) -> Vec<McpConnection> {
    if equipment.mcp_servers.is_empty() {
        return Vec::new();
    }
    let connected = tokio::time::timeout(MCP_WAIT, engine.mcp_connections(true)).await;
    connected.ok().and_then(Result::ok).unwrap_or_else(|| {
        let unknown = |name: &String| McpConnection { name: name.clone(), state: McpState::Connecting, error: None };
        equipment.mcp_servers.iter().map(|server| unknown(&server.name)).collect()
    })
}

/// The tokens among the servers' variables and headers, told by their names.
fn mcp_secrets(equipment: &Equipment) -> impl Iterator<Item = &str> {
    let is_secret = |pair: &&NamedValue| {
        let name = pair.name.to_ascii_lowercase();
        let is_path = pair.value.starts_with(['/', '~']);
        !is_path
            && ["key", "token", "secret", "password", "authorization", "cookie"].iter().any(|word| name.contains(word))
    };
    let pairs = equipment.mcp_servers.iter().flat_map(|server| match &server.transport {
        McpTransport::Http { headers, .. } | McpTransport::Sse { headers, .. } => headers,
        McpTransport::Stdio { env, .. } => env,
    });
    pairs.filter(is_secret).map(|pair| pair.value.strip_prefix("Bearer ").unwrap_or(&pair.value))
}
