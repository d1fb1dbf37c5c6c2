//! Claude-style stream-json on standard input and output. This is the only
//! folder that knows the clients' dialects.

mod activity;
mod additions;
mod client;
mod control;
mod mcp_config;
mod pipes;
mod prompts;
mod relay;
mod results;
mod wire;

use std::io;

use futures::StreamExt;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use zcode_bridge_protocol::stream_json::control::ControlResponse;
use zcode_bridge_protocol::stream_json::input::ClientFrame;
use zcode_bridge_protocol::stream_json::output::{Block, Control, Message, UserMessage};

pub use additions::Additions;
use client::Client;
pub use mcp_config::McpServers;
pub use pipes::MAX_INPUT_LINE_BYTES;
use pipes::Stdout;
pub use relay::{RELAY_ARGUMENT, run_relay};
use results::ResultWriter;
use wire::Wire;

use super::{Endings, Exit, SHUTDOWN_LIMIT};
use crate::engine::Attachment;
use crate::lines::Line;
use crate::session::{Failure, FailureKind, Prompt, PromptId, Session, Settings, TurnReport};
use crate::store::Store;

/// With this much unwritten, events stay in the session, which merges them and has the real cap.
const BATCH_BYTES: usize = 64 * 1024;

/// Clients count turns, tools and tokens from different frames, so no one stream suits them all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Dialect {
    /// Claw's custom engines, its zcode preset among them
    Claw,
    /// The Claude Agent SDKs, and Claw's claude engine
    Claude,
}

/// Which frames to write.
#[derive(Debug, Clone, Copy)]
pub struct Style {
    pub dialect: Dialect,
    pub partial_messages: bool,
    pub echo_prompts: bool,
    /// Claw's one-shot engine counts only top-level tool frames, and shows only the text blocks, run together.
    pub one_shot_claw: bool,
    pub result_only: bool,
    pub one_shot: bool,
}

#[derive(Debug)]
pub struct Options {
    pub style: Style,
    /// Run this and leave standard input alone.
    pub prompt: Option<Prompt>,
    pub attachments: Vec<Attachment>,
    pub mcp_servers: McpServers,
    /// Start the engine only after the first frame, which may bring MCP servers.
    pub await_initialize: bool,
}

/// Whether a model's name is one of Claude's, which all mean the default model here.
pub fn is_claude_model(name: &str) -> bool {
    let name = name.trim_end_matches("[1m]").to_ascii_lowercase();
    ["", "default", "best", "opus", "opusplan", "sonnet", "haiku"].contains(&name.as_str())
        || name.starts_with("claude-")
}

/// Serves one client until its input ends and its prompts are answered, or until told to end.
pub async fn serve(settings: Settings, store: Store, mut options: Options) -> io::Result<Exit> {
    let mut endings = Endings::listen()?;
    let (session, mut events) = Session::open(settings.clone(), store.clone());
    let mut client = Client::new(session, &settings, store, &options);
    if let Err(fault) = client.extend_session(String::new(), std::mem::take(&mut options.mcp_servers)) {
        client.give_up(Failure::new(FailureKind::BadInput, fault));
    }
    if !options.await_initialize {
        client.start();
    }
    endings.watch_stdout();
    let mut lines = match options.prompt {
        Some(prompt) => {
            client.prompt(prompt);
            client.end_input();
            mpsc::channel(1).1
        }
        None => {
            endings.watch_parent();
            pipes::read_stdin()
        }
    };

    let stdout = Stdout::open();
    let mut forced: Option<(Exit, Instant)> = None;
    loop {
        let unsent = client.wire.unsent.len();
        let deadline = forced.map_or_else(Instant::now, |(_, deadline)| deadline);
        let mut ending = None;
        tokio::select! {
            biased;
            exit = endings.next(), if forced.is_none() => ending = Some(exit),
            () = sleep_until(deadline), if forced.is_some() => break,
            line = lines.recv(), if client.has_input && unsent < MAX_INPUT_LINE_BYTES => match line {
                Some(line) => client.read(line),
                None => client.end_input(),
            },
            Some((id, reply)) = client.replies.next() => client.respond(id, reply),
            event = events.next(), if unsent < BATCH_BYTES || forced.is_some() => match event {
                Some(event) => client.hear(event),
                None => break,
            },
            Some(relayed) = client.relay.messages.recv() => client.pass_to_client(relayed),
            permit = stdout.batches.reserve(), if unsent > 0 => {
                let batch = std::mem::take(&mut client.wire.unsent);
                ending = permit.map(|permit| permit.send(batch)).err().map(|_closed| Exit::Failed);
            }
        }
        if let (Some(exit), None) = (ending, forced) {
            client.session.abort();
            (forced, client.has_input) = (Some((exit, Instant::now() + SHUTDOWN_LIMIT)), false);
        }
    }

    let written = async {
        while let Some((id, reply)) = client.replies.next().await {
            client.respond(id, reply);
        }
        client.results.exit.after(stdout.finish(std::mem::take(&mut client.wire.unsent)).await)
    };
    Ok(match forced {
        Some((exit, deadline)) => tokio::time::timeout_at(deadline, written).await.map_or(exit, |_| exit),
        None => tokio::select! {
            biased;
            exit = written => exit,
            exit = endings.next() => exit,
        },
    })
}

/// For settings that no retry can mend: writes `failure` as a result and, for Claw, as the answer to every prompt.
pub async fn refuse(failure: Failure, style: Style) -> Exit {
    eprintln!("zcode-bridge: {failure}");
    let (mut wire, mut results, stdout) = (Wire::new(), ResultWriter::new(style.dialect), Stdout::open());
    let mut answer = |id: Option<String>, wire: &mut Wire| {
        results.write(TurnReport::refusal(id.map(PromptId).into_iter().collect(), failure.clone()), false, wire);
    };
    if style.dialect == Dialect::Claude || style.one_shot {
        answer(None, &mut wire);
    } else {
        let mut lines = pipes::read_stdin();
        while let Some(line) = lines.recv().await {
            let frame = if let Line::Text(line) = line { ClientFrame::decode(&line).ok() } else { None };
            if let Some(ClientFrame::ControlRequest { request_id, .. }) = frame {
                let response = ControlResponse::Error { request_id, error: failure.message.clone(), error_code: None };
                wire.control(Control::ControlResponse { response });
            } else {
                let message = UserMessage { content: [Block::Text { text: "" }] };
                wire.message(Message::User { message, parent_tool_use_id: None, is_replay: true });
                answer(if let Some(ClientFrame::User { uuid, .. }) = frame { uuid } else { None }, &mut wire);
            }
            let _ = stdout.batches.send(std::mem::take(&mut wire.unsent)).await;
        }
    }
    Exit::from(&failure).after(stdout.finish(wire.unsent).await)
}
