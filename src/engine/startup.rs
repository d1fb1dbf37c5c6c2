//! The start-up sequence that is safe on every generation of ZCode.

use std::path::PathBuf;
use std::sync::Mutex;

use zcode_bridge_protocol::zcode::frame::code;
use zcode_bridge_protocol::zcode::methods::{
    Close, Create, Fork, ForkTarget, Mode, ProbeRegistry, PushRegistry, Read, Resume, SetDefaultModel, Subscribe,
    Workspace,
};
use zcode_bridge_protocol::zcode::snapshot::Snapshot;

use super::connection::{Connection, quote};
use super::desktop::Refresh;
use super::{
    Applied, Engine, EngineError, Equipment, KeyOrigin, Launch, Leash, Model, ModelWish, Models, Registry, SessionId,
    SlashCommand, Tuning, model_ref, runtime_model,
};

/// These call back into the desktop app, which is not there.
const DESKTOP_TOOLS: [&str; 8] = [
    "CronCreate",
    "CronList",
    "CronUpdate",
    "CronDelete",
    "CronPauseSelf",
    "ReadTopicResource",
    "SearchPlugins",
    "SuggestPluginInstall",
];

/// How an engine gets its providers. Version numbers do not tell; only a probe does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Generation {
    /// It reads a provider file: desktop 3.12 and later.
    File,
    /// The host pushes a registry: up to desktop 3.11.
    Registry,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Conversation {
    New,
    Resume(SessionId),
    /// Resume, or start anew if the engine never stored it.
    ResumeOrNew(SessionId),
    Fork(SessionId),
}

#[derive(Debug, Clone)]
pub struct Opening {
    pub conversation: Conversation,
    pub equipment: Equipment,
    pub model: ModelWish,
    pub plan: bool,
}

/// What loading a session needs, kept so that it can be loaded again.
pub(super) struct Loader {
    pub connection: Connection,
    pub generation: Generation,
    pub workspace: PathBuf,
    /// Empty if the engine uses providers of its own.
    pub registry: Registry,
    pub equipment: Equipment,
}

impl Engine {
    /// Starts the engine and loads the conversation, ready for a prompt.
    /// On failure, the process is gone by the time this returns.
    pub async fn start(launch: Launch, opening: Opening, leash: Leash) -> Result<Self, EngineError> {
        let (installation, access) = (launch.installation.clone(), launch.access.clone());
        let (workspace, refresh) = (launch.workspace.clone(), Refresh::for_launch(&launch));
        let end = leash.end.clone();
        let connection = Connection::open(launch, leash)?;
        let (gone, last_words) = (connection.gone.clone(), connection.last_words.clone());

        let opened = async {
            let generation = probe(&connection).await?;
            let mut registry = access.registry;
            if generation == Generation::File && matches!(access.origin, KeyOrigin::OwnProviderFile(_)) {
                registry.providers.clear();
            }
            let mut equipment = opening.equipment.clone();
            equipment.tool_denylist.extend(DESKTOP_TOOLS.map(String::from));
            Loader { connection, generation, workspace, registry, equipment }.open(opening, refresh).await
        };
        let error = match opened.await {
            Ok(engine) => return Ok(engine),
            Err(error) => error,
        };
        end.cancel();
        gone.cancelled().await;
        Err(match error {
            EngineError::Gone(_) => {
                let checked = tokio::task::spawn_blocking(move || installation.check_runtime()).await;
                checked.ok().and_then(Result::err).unwrap_or(error)
            }
            EngineError::Silent { .. } => EngineError::Gone(format!("{error}{}", quote(&last_words.borrow()))),
            _ if error.names("model_config_missing") => EngineError::NoKey(String::new()),
            _ => error,
        })
    }
}

async fn probe(connection: &Connection) -> Result<Generation, EngineError> {
    let generation = match connection.rpc.call(&ProbeRegistry {}).await {
        Err(error) if error.code() == Some(code::METHOD_NOT_FOUND) => Generation::File,
        Err(error) if error.code() != Some(code::INVALID_PARAMS) => return Err(error),
        _ => Generation::Registry,
    };
    connection.shared.send_modify(|shared| shared.foreground_subagents = generation == Generation::File);
    Ok(generation)
}

impl Loader {
    async fn open(mut self, opening: Opening, refresh: Option<Refresh>) -> Result<Engine, EngineError> {
        let Opening { conversation, model: mut wish, plan, .. } = opening;
        let pushed = self.push_registry(&wish).await?;
        let mode = if plan { Mode::Plan } else { Mode::Build };
        let (snapshot, is_new) = match &conversation {
            Conversation::New => (self.load(None, mode, None).await?, true),
            Conversation::Resume(id) => (self.load(Some(id), mode, pushed.as_ref()).await?, false),
            Conversation::ResumeOrNew(id) => match self.load(Some(id), mode, pushed.as_ref()).await {
                Err(EngineError::UnknownSession(_)) => (self.load(None, mode, None).await?, true),
                resumed => (resumed?, false),
            },
            Conversation::Fork(parent) => (self.fork(parent, pushed.as_ref()).await?, false),
        };
        let Snapshot { session, settings, slash_commands } = snapshot;
        if session.session_id.0.is_empty() {
            return Err(EngineError::Gone("ZCode opened a session but gave no id for it.".to_owned()));
        }
        if let Some(refresh) = refresh.filter(|_| is_new) {
            refresh.run();
            self.connection.shared.send_modify(|shared| shared.refresh = Some(refresh));
        }

        let providers = &self.registry.providers;
        let models = Models::listed(settings.model.available, providers)
            .or_else(|| Models::pushed(providers).filter(|_| self.generation == Generation::Registry))
            .ok_or_else(|| match providers.first() {
                Some(provider) => EngineError::ProviderRefused(provider.provider_id.clone()),
                None => EngineError::NoKey(String::new()),
            })?;
        // In a new session on our own providers, the engine's choice is nobody's preference.
        if let Some(current) = settings.model.current.filter(|_| !is_new || providers.is_empty()) {
            wish.remembered.get_or_insert(format!("{}/{}", current.provider_id, current.model_id));
        }
        let tuning = Tuning { model: models.choose(&wish)?.clone(), effort: wish.effort, plan };
        self.subscribe(&session.session_id).await?;

        // A stored plan flag comes back unseen on resume, so only a new session's mode can be trusted.
        let in_build = is_new && !plan && settings.mode.current == "build";
        let has_goal = session.target.is_some_and(|goal| goal.status == "active");
        let commands = slash_commands.into_iter().map(|command| SlashCommand {
            name: command.name.trim_start_matches('/').to_owned(),
            description: command.description,
            hint: command.input_hint,
        });
        let engine = Engine {
            session: session.session_id,
            stored_workspace: session.workspace.workspace_path,
            is_new,
            first_model: tuning.model.clone(),
            models,
            commands: commands.collect(),
            loader: self,
            applied: Mutex::new(Applied { model: None, plan: in_build.then_some(false), has_goal }),
        };
        engine.tune(&tuning).await?;
        Ok(engine)
    }

    /// Returns the model that a registry engine must be told again on resume.
    async fn push_registry(&self, wish: &ModelWish) -> Result<Option<Model>, EngineError> {
        let models = Models::pushed(&self.registry.providers).filter(|_| self.generation == Generation::Registry);
        let Some(models) = models else { return Ok(None) };
        let (rpc, workspace, model) = (&self.connection.rpc, Workspace::at(&self.workspace), models.choose(wish)?);
        if rpc.call(&PushRegistry { workspace, registry: &self.registry }).await?.status == "failed" {
            return Err(EngineError::ProviderRefused(model.provider.clone()));
        }
        rpc.call(&SetDefaultModel { workspace, model: model_ref(model, None) }).await?;
        Ok(Some(model.clone()))
    }

    /// Creates or resumes, dropping each wish that an older engine refuses. None of them is a limit.
    async fn load(
        &mut self,
        id: Option<&SessionId>,
        mode: Mode,
        model: Option<&Model>,
    ) -> Result<Snapshot, EngineError> {
        let mut title_generation_enabled = Some(false);
        loop {
            let (workspace, equipment) = (Workspace::at(&self.workspace), &self.equipment);
            let loaded = match id {
                Some(id) => self.resume(id, model).await,
                None => {
                    self.connection.rpc.call(&Create { workspace, mode, title_generation_enabled, equipment }).await
                }
            };
            let Err(error) = &loaded else { return loaded };
            let shared = &self.connection.shared;
            if error.names("agentAlwaysBackgroundEnabled") && shared.borrow().foreground_subagents {
                shared.send_modify(|shared| shared.foreground_subagents = false);
            } else if error.names("additionalDirectories") && !self.equipment.additional_directories.is_empty() {
                self.equipment.additional_directories.clear();
            } else if !(error.names("titleGenerationEnabled") && title_generation_enabled.take().is_some()) {
                return loaded;
            }
        }
    }

    pub(super) async fn resume(&self, session_id: &SessionId, model: Option<&Model>) -> Result<Snapshot, EngineError> {
        let runtime_model = model.and_then(|model| runtime_model(self, model));
        match self.connection.rpc.call(&Resume { session_id, runtime_model, equipment: &self.equipment }).await {
            Err(error) if error.code() == Some(code::SESSION_UNAVAILABLE) => {
                Err(EngineError::UnknownSession(session_id.clone()))
            }
            resumed => resumed,
        }
    }

    async fn fork(&mut self, parent: &SessionId, model: Option<&Model>) -> Result<Snapshot, EngineError> {
        self.load(Some(parent), Mode::Build, model).await?;
        let rpc = self.connection.rpc.clone();
        let last = rpc.call(&Read { session_id: parent, message_limit: 1 }).await?.messages.pop();
        let last =
            last.ok_or_else(|| EngineError::Setting(format!("{parent} has no message yet, so nothing to fork.")))?;
        let target = ForkTarget::Message { message_id: &last.info.message_id };
        let child = rpc.call(&Fork { session_id: parent, target }).await?.forked_session_id;
        // Tool limits and MCP servers can be given only to a session that is not loaded.
        for session_id in [parent, &child] {
            rpc.call(&Close { session_id }).await?;
        }
        self.load(Some(&child), Mode::Build, model).await
    }

    pub(super) async fn subscribe(&self, session_id: &SessionId) -> Result<(), EngineError> {
        self.connection.shared.send_modify(|shared| shared.session = Some(session_id.clone()));
        self.connection.rpc.call(&Subscribe { session_id, delivery_kind: "desktop-continuous" }).await.map(drop)
    }
}
