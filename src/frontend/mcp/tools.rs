//! The tools, as the calling model sees them.

use std::sync::Arc;

use anyhow::anyhow;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{CallToolResult, Implementation, ServerCapabilities, ServerConfig};
use rmcp::{ServerHandler, tool, tool_handler, tool_router};
use serde::Serialize;
use serde_json::json;

use super::calls::{self, LONGEST_WAIT, patience};
use super::hub::Hub;
use super::replies::{Landed, Patch, Undone};
use crate::supervisor::Direction;

const INSTRUCTIONS: &str = include_str!("../../../templates/mcp-instructions.md");

#[derive(Clone)]
pub struct Tools {
    hub: Arc<Hub>,
}

#[tool_router]
impl Tools {
    pub fn new(hub: Arc<Hub>) -> Self {
        Self { hub }
    }

    /// Gives ZCode a task, or continues a session, and waits for the result. If `status` is `running`, call `wait`.
    /// When it is `done`, `supervisor` says which files really changed and whether they passed.
    #[tool(annotations(read_only_hint = false, destructive_hint = true, open_world_hint = true))]
    async fn send(&self, Parameters(call): Parameters<calls::Send>) -> CallToolResult {
        self.answer(|hub| hub.send(call)).await
    }

    /// Waits for a session's running turn, or returns its last result again.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn wait(&self, Parameters(call): Parameters<calls::Wait>) -> CallToolResult {
        self.answer(|hub| async move { hub.wait(&call.session_id, patience(call.wait_seconds)).await }).await
    }

    /// Adds a correction to a running turn. It keeps to that turn's packet. If the turn is just ending, it runs next.
    #[tool(annotations(read_only_hint = false, destructive_hint = true, open_world_hint = true))]
    async fn steer(&self, Parameters(call): Parameters<calls::Steer>) -> CallToolResult {
        self.answer(|hub| async move { hub.steer(&call.session_id, call.prompt).await }).await
    }

    /// Stops a running turn and returns its audit. Its changes stay until `undo`; the session can go on.
    #[tool(annotations(
        read_only_hint = false,
        destructive_hint = false,
        idempotent_hint = true,
        open_world_hint = false
    ))]
    async fn cancel(&self, Parameters(call): Parameters<calls::Cancel>) -> CallToolResult {
        self.answer(|hub| async move { hub.cancel(&call.session_id).await }).await
    }

    /// Shows what a session changed, as a patch. Review it even after a pass.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn diff(&self, Parameters(call): Parameters<calls::Diff>) -> CallToolResult {
        let calls::Diff { session_id, turn, path, offset } = call;
        self.answer(|hub| async move {
            let files = hub.in_history(&session_id, move |history| history.diff(turn)).await?;
            Ok(Patch::new(files, &path.unwrap_or_default(), offset.unwrap_or(0)))
        })
        .await
    }

    /// Puts back the files that one turn changed, and leaves any that were edited since.
    #[tool(annotations(read_only_hint = false, destructive_hint = true, open_world_hint = false))]
    async fn undo(&self, Parameters(call): Parameters<calls::Undo>) -> CallToolResult {
        let calls::Undo { session_id, turn, redo, force } = call;
        let direction = if redo == Some(true) { Direction::Redo } else { Direction::Undo };
        self.answer(|hub| async move {
            let undo = hub.in_history(&session_id, move |history| history.undo(turn, direction, force == Some(true)));
            undo.await.map(Undone::from)
        })
        .await
    }

    /// Lands a worktree session's work in the user's files, all or nothing. It refuses a conflict or a failed turn.
    #[tool(annotations(read_only_hint = false, destructive_hint = true, open_world_hint = false))]
    async fn accept(&self, Parameters(call): Parameters<calls::Accept>) -> CallToolResult {
        let calls::Accept { session_id, discard, force } = call;
        self.answer(|hub| async move {
            let accepted = if discard == Some(true) {
                hub.release(&session_id).await?;
                hub.in_history(&session_id, |history| history.discard()).await
            } else {
                hub.in_history(&session_id, move |history| history.accept(force == Some(true))).await
            };
            accepted.map(Landed::from)
        })
        .await
    }

    /// Lists recent sessions, with each one's last prompt and verdict.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn sessions(&self) -> CallToolResult {
        self.answer(|hub| async move { Ok(json!({"sessions": hub.sessions().await?})) }).await
    }

    /// The work is a task of its own, so that it is finished even if the call is abandoned.
    async fn answer<Work, Reply>(&self, work: impl FnOnce(Arc<Hub>) -> Work) -> CallToolResult
    where
        Work: Future<Output = anyhow::Result<Reply>> + Send + 'static,
        Reply: Serialize + Send + 'static,
    {
        let reply = async {
            let late = |_| anyhow!("This is taking long, and goes on. Call `sessions` to see how far it is.");
            let limit = LONGEST_WAIT + std::time::Duration::from_secs(4);
            let reply = tokio::time::timeout(limit, tokio::spawn(work(self.hub.clone()))).await.map_err(late)???;
            anyhow::Ok(serde_json::to_value(reply)?)
        };
        match reply.await {
            Ok(reply) => CallToolResult::structured(reply),
            Err(error) => CallToolResult::structured_error(json!({"error": self.hub.hide(&format!("{error:#}"))})),
        }
    }
}

#[tool_handler]
impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }
}
