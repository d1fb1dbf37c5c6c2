//! What a [`super::Session`] handle sends to its driver, and how the driver obeys.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::driver::Driver;
use super::machine::Input;
use super::{Failure, FailureKind, Mode, PromptId};
use crate::engine::{
    Answer, CatalogueEntry, Engine, EngineError, McpConnection, McpServer, Model, ModelWish, RequestId, TaskId,
};
use crate::mask::Mask;
use crate::store::SessionKey;

pub(super) type Reply<T> = oneshot::Sender<Result<T, Failure>>;

pub(super) enum Command {
    Input(Box<Input>),
    Answer(RequestId, Answer),
    Queued(Reply<Vec<PromptId>>),
    SetMode(Mode, Reply<()>),
    Extend { instructions: String, mcp_servers: Vec<McpServer> },
    Query(Query),
}

/// A command that needs the engine, and starts it if need be.
pub(super) enum Query {
    Key(Reply<(SessionKey, Mask)>),
    SetModel(Option<String>, Reply<Model>),
    ContextUsage(Reply<ContextUsage>),
    McpConnections(Reply<Vec<McpConnection>>),
    StopTask(TaskId, Reply<()>),
    Skills(Reply<Vec<CatalogueEntry>>),
    Plugins(Reply<Vec<CatalogueEntry>>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ContextUsage {
    pub tokens: u64,
    pub model: Model,
}

impl Query {
    pub fn fail(self, failure: Failure) {
        match self {
            Self::Key(reply) => drop(reply.send(Err(failure))),
            Self::SetModel(_, reply) => drop(reply.send(Err(failure))),
            Self::ContextUsage(reply) => drop(reply.send(Err(failure))),
            Self::McpConnections(reply) => drop(reply.send(Err(failure))),
            Self::StopTask(_, reply) => drop(reply.send(Err(failure))),
            Self::Skills(reply) | Self::Plugins(reply) => drop(reply.send(Err(failure))),
        }
    }
}

impl Driver {
    pub(super) fn obey(&mut self, command: Command) {
        match command {
            Command::Input(input) => self.feed(*input),
            Command::Answer(id, answer) => self.take_answer(id, answer),
            Command::Queued(reply) => {
                let will_run = self.queued().filter(|prompt| prompt.defect.is_none());
                let _ = reply.send(Ok(will_run.map(|prompt| prompt.id.clone()).collect()));
            }
            Command::SetMode(mode, reply) => self.set_mode(mode, reply),
            Command::Extend { instructions, mcp_servers } => {
                if !self.began && !instructions.trim().is_empty() {
                    let joined = format!("{}\n\n{instructions}", self.preface.instructions);
                    self.preface.instructions = joined.trim().to_owned();
                }
                self.settings.mcp_servers.retain(|old| mcp_servers.iter().all(|new| new.name != old.name));
                self.settings.mcp_servers.extend(mcp_servers);
                self.reload_if_outdated();
            }
            Command::Query(query) => self.ask_engine(query),
        }
    }

    fn set_mode(&mut self, mode: Mode, reply: Reply<()>) {
        if self.policy.permissions.read_only && mode != Mode::Plan {
            let message = "The session is read-only. Resume it without --readonly to change that.";
            return drop(reply.send(Err(Failure::new(FailureKind::BadInput, message))));
        }
        self.policy.permissions.mode = mode;
        let plan = self.policy.is_planning();
        match self.engine() {
            // Our own policy is in force already; this lets the running turn's model know.
            Some(engine) => drop(tokio::spawn(async move {
                let _ = engine.set_plan(plan).await;
                reply.send(Ok(()))
            })),
            None => drop(reply.send(Ok(()))),
        }
        self.reload_if_outdated();
    }

    pub(super) fn answer_query(&mut self, query: Query, engine: Arc<Engine>) {
        match query {
            Query::Key(reply) => drop(self.claim.as_ref().map(|claim| reply.send(Ok((claim.key, claim.mask.clone()))))),
            Query::SetModel(name, reply) => {
                let wish = ModelWish { name: name.or_else(|| self.settings.model.clone()), ..ModelWish::default() };
                let chosen = engine.models.choose(&wish).cloned();
                if let Ok(model) = &chosen {
                    self.model = Some(model.clone());
                }
                let _ = reply.send(chosen.map_err(Failure::from));
            }
            Query::ContextUsage(reply) => {
                let model = self.model.clone().unwrap_or_default();
                answer(reply, async move { Ok(ContextUsage { tokens: engine.status().await?.context_used, model }) });
            }
            Query::McpConnections(reply) => answer(reply, async move { engine.mcp_connections(false).await }),
            Query::StopTask(task, reply) => answer(reply, async move { engine.cancel_task(&task).await }),
            Query::Skills(reply) => answer(reply, async move { engine.skills().await }),
            Query::Plugins(reply) => answer(reply, async move { engine.plugins().await }),
        }
    }
}

fn answer<T: Send + 'static>(reply: Reply<T>, work: impl Future<Output = Result<T, EngineError>> + Send + 'static) {
    tokio::spawn(async move { drop(reply.send(work.await.map_err(Failure::from))) });
}
