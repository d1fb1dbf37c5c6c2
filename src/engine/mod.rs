//! ZCode itself: finding it, giving it a key, starting it and talking to it.
//!
//! This is the only folder that knows ZCode's wire and its generations. One
//! engine process serves one session.

mod access;
mod attachment;
mod connection;
mod desktop;
mod error;
mod event;
mod launch;
mod listener;
mod locate;
mod models;
mod provider_error;
mod rpc;
mod settings;
mod startup;
mod translate;
mod turn;

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use access::{Access, DEFAULT_KEY_VARIABLE, KeyOrigin, LOGIN_FILE, ZAI_KEY_VARIABLE};
pub use attachment::attach;
pub use connection::{Heard, Leash};
pub use error::EngineError;
pub use event::*;
pub use launch::Launch;
pub use listener::FRAME_LOG;
pub use locate::{FAKE_ARGUMENT, Installation, Runtime};
pub use models::{DEFAULT_MODEL, Effort, Model, ModelWish, Models};
pub use provider_error::{ProviderError, ProviderErrorKind};
pub use settings::{EngineSettings, Program, ProviderSettings, Registry, Surface};
pub use startup::{Conversation, Generation, Opening};
pub use turn::Submission;
pub use zcode_bridge_protocol::zcode::methods::{
    Attachment, AttachmentKind, AttachmentSource, CatalogueEntry, Equipment, McpServer, McpTransport, NamedValue,
};
use zcode_bridge_protocol::zcode::methods::{
    ListMcp, ListPlugins, ListSkills, McpListMode, Mode, ModelOptions, ModelRef, RuntimeModel, SetMode, SetModel,
    SetThoughtLevel, Workspace,
};

use rpc::Rpc;
use startup::Loader;

/// A running engine with its session loaded. Its events arrive through the [`Leash`].
pub struct Engine {
    pub session: SessionId,
    /// Where the engine will work. After a resume this comes from its own records, not from us.
    pub stored_workspace: Option<PathBuf>,
    /// A new session is stored by the engine only when its first turn begins.
    pub is_new: bool,
    /// The model that start-up chose.
    pub first_model: Model,
    pub models: Models,
    pub commands: Vec<SlashCommand>,
    loader: Loader,
    applied: Mutex<Applied>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SlashCommand {
    pub name: String,
    pub description: String,
    pub hint: String,
}

/// The settings that can change between turns.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tuning {
    pub model: Model,
    pub effort: Option<Effort>,
    pub plan: bool,
}

/// What the engine was last told, so that a turn repeats none of it.
struct Applied {
    model: Option<(Model, Option<Effort>)>,
    plan: Option<bool>,
    has_goal: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct McpConnection {
    pub name: String,
    pub state: McpState,
    pub error: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum McpState {
    Connected,
    Connecting,
    Disabled,
    Failed,
}

impl Engine {
    pub fn generation(&self) -> Generation {
        self.loader.generation
    }

    /// Ends the engine, and returns once it and all that it started are gone.
    pub async fn end(&self) {
        self.loader.connection.end.cancel();
        self.loader.connection.gone.cancelled().await;
    }

    async fn tune(&self, tuning: &Tuning) -> Result<(), EngineError> {
        let wanted = (tuning.model.clone(), tuning.effort);
        if self.applied().model.as_ref() != Some(&wanted) {
            self.set_model(&tuning.model, tuning.effort).await?;
            self.applied().model = Some(wanted);
        }
        if self.applied().plan != Some(tuning.plan) {
            self.set_plan(tuning.plan).await?;
        }
        Ok(())
    }

    async fn set_model(&self, model: &Model, effort: Option<Effort>) -> Result<(), EngineError> {
        let (session_id, persist_as_workspace_last_used) = (&self.session, false);
        let (inline_level, separate_level) = match self.generation() {
            Generation::File => (model.level(effort), None),
            Generation::Registry => (None, effort.and(model.level(effort))),
        };
        let (model, runtime_model) = (model_ref(model, inline_level), runtime_model(&self.loader, model));
        self.rpc().call(&SetModel { session_id, model, runtime_model, persist_as_workspace_last_used }).await?;
        if let Some(thought_level) = separate_level {
            self.rpc().call(&SetThoughtLevel { session_id, thought_level, persist_as_workspace_last_used }).await?;
        }
        Ok(())
    }

    /// Enters or leaves plan mode, also during a turn.
    pub async fn set_plan(&self, plan: bool) -> Result<(), EngineError> {
        let mode = if plan { Mode::Plan } else { Mode::Build };
        self.applied().plan = None;
        self.rpc().call(&SetMode { session_id: &self.session, mode }).await?;
        self.applied().plan = Some(plan);
        Ok(())
    }

    /// The state of the session's MCP servers; with `connect`, once each has been tried.
    pub async fn mcp_connections(&self, connect: bool) -> Result<Vec<McpConnection>, EngineError> {
        let mode = if connect { McpListMode::Connect } else { McpListMode::Status };
        let list = ListMcp { workspace: self.workspace(), mcp_servers: &self.loader.equipment.mcp_servers, mode };
        let statuses = self.rpc().call(&list).await?.statuses.into_iter().map(|(name, status)| {
            let state = match status.status.as_str() {
                "connected" => McpState::Connected,
                "connecting" => McpState::Connecting,
                "disabled" | "untrusted" => McpState::Disabled,
                _ => McpState::Failed,
            };
            McpConnection { name, state, error: status.error }
        });
        Ok(statuses.collect())
    }

    pub async fn skills(&self) -> Result<Vec<CatalogueEntry>, EngineError> {
        Ok(self.rpc().call(&ListSkills { workspace: self.workspace() }).await?.entries)
    }

    pub async fn plugins(&self) -> Result<Vec<CatalogueEntry>, EngineError> {
        Ok(self.rpc().call(&ListPlugins { workspace: self.workspace() }).await?.entries)
    }

    fn workspace(&self) -> Workspace<'_> {
        Workspace::at(&self.loader.workspace)
    }

    fn rpc(&self) -> &Rpc {
        &self.loader.connection.rpc
    }

    fn applied(&self) -> MutexGuard<'_, Applied> {
        self.applied.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn model_ref<'a>(model: &'a Model, level: Option<&'a str>) -> ModelRef<'a> {
    let options = level.map(|reasoning_level| ModelOptions { reasoning_level });
    ModelRef { provider_id: &model.provider, model_id: &model.id, options }
}

/// A registry engine forgets a session's provider, so it is sent along with the model.
fn runtime_model<'a>(loader: &'a Loader, model: &'a Model) -> Option<RuntimeModel<'a>> {
    let Registry { revision, generated_at, providers } = &loader.registry;
    let provider = providers.iter().find(|provider| provider.provider_id == model.provider)?;
    let runtime_model = RuntimeModel { revision, generated_at: *generated_at, model: model_ref(model, None), provider };
    (loader.generation == Generation::Registry).then_some(runtime_model)
}
