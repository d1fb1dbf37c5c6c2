//! One engine process, from its start to the end of its last descendant.

use std::io;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncRead;
use tokio::process::{ChildStdout, Command};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::listener::{Listener, Shared};
use super::rpc::Rpc;
use super::{EngineError, EngineEvent, Launch};
use crate::lines::{Line, Lines};
use crate::mask::Mask;

/// A resumed session's whole history is one line.
const MAX_ENGINE_LINE_BYTES: usize = 256 * 1024 * 1024;
const LAST_WORDS_BYTES: usize = 2000;
/// A process that escaped the keeper may hold the engine's pipes open for ever.
const LAST_OUTPUT_WAIT: Duration = Duration::from_millis(200);

/// What arrives from one engine process, in order.
#[derive(Debug)]
pub enum Heard {
    Event(EngineEvent),
    /// The last message. The engine and all that it started are gone; this says how it ended.
    Gone(String),
}

/// How the owner of an engine hears it and ends it.
#[derive(Debug, Clone)]
pub struct Leash {
    pub heard: mpsc::Sender<Heard>,
    /// Cancel this to end the engine. [`Heard::Gone`] follows.
    pub end: CancellationToken,
    /// Applied to all that the engine writes, before it is read.
    pub mask: Mask,
    /// How long the engine may take over one request.
    pub patience: Duration,
}

pub(super) struct Connection {
    pub rpc: Rpc,
    pub shared: Arc<watch::Sender<Shared>>,
    /// The end of what the engine wrote to standard error.
    pub last_words: watch::Receiver<String>,
    pub end: CancellationToken,
    /// Cancelled once the engine and all that it started are gone.
    pub gone: CancellationToken,
}

impl Connection {
    pub fn open(launch: Launch, leash: Leash) -> Result<Self, EngineError> {
        let (command, tree) = launch.command()?;
        let mut child = Command::from(command).spawn().map_err(EngineError::io("start ZCode"))?;
        let (Some(stdin), Some(stdout), Some(stderr)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(EngineError::io("start ZCode")(io::ErrorKind::BrokenPipe.into()));
        };
        let (words, last_words) = watch::channel(String::new());
        let connection = Self {
            rpc: Rpc::new(stdin, leash.patience),
            shared: Arc::default(),
            last_words: last_words.clone(),
            end: leash.end.clone(),
            gone: CancellationToken::new(),
        };
        let listener = Listener::new(connection.rpc.clone(), connection.shared.clone());
        let mut reader = tokio::spawn(read_frames(stdout, listener, leash.clone()));
        let mut stderr_reader = tokio::spawn(keep_last_words(stderr, words, leash.mask.clone()));

        let (rpc, gone) = (connection.rpc.clone(), connection.gone.clone());
        tokio::spawn(async move {
            tokio::select! {
                _ = child.wait() => {}
                () = leash.end.cancelled() => {}
                () = leash.heard.closed() => {}
            }
            drop(tree);
            let status = child.wait().await;
            drop(launch);
            let babbled = matches!(timeout(LAST_OUTPUT_WAIT, &mut reader).await, Ok(Ok(Reading::LineTooLong)));
            let _ = timeout(LAST_OUTPUT_WAIT, &mut stderr_reader).await;
            reader.abort();
            stderr_reader.abort();

            let epitaph = format!("{}{}", how_it_ended(status, babbled), quote(&last_words.borrow()));
            tracing::debug!("{epitaph}");
            rpc.close(&epitaph);
            gone.cancel();
            let _ = leash.heard.send(Heard::Gone(epitaph)).await;
        });
        Ok(connection)
    }
}

enum Reading {
    Closed,
    LineTooLong,
}

async fn read_frames(stdout: ChildStdout, mut listener: Listener, leash: Leash) -> Reading {
    // An engine that we can no longer hear must not go on working.
    let _end = leash.end.drop_guard();
    let mut lines = Lines::new(stdout, MAX_ENGINE_LINE_BYTES);
    while let Ok(Some(line)) = lines.next().await {
        let Line::Text(line) = line else { return Reading::LineTooLong };
        for event in listener.hear(&leash.mask.apply(&line)) {
            let _ = leash.heard.send(Heard::Event(event)).await;
        }
        tokio::task::consume_budget().await;
    }
    Reading::Closed
}

async fn keep_last_words(stderr: impl AsyncRead + Unpin, words: watch::Sender<String>, mask: Mask) {
    let mut lines = Lines::new(stderr, 64 * 1024);
    while let Ok(Some(line)) = lines.next().await {
        // Node prints the source line of an uncaught error, and a bundle's lines are megabytes long.
        let Line::Text(line) = line else { continue };
        let line = mask.apply(&line);
        tracing::debug!("STDERR {line}");
        words.send_modify(|words| {
            words.extend([&line, "\n"]);
            words.drain(..words.ceil_char_boundary(words.len().saturating_sub(LAST_WORDS_BYTES)));
        });
    }
}

fn how_it_ended(status: io::Result<ExitStatus>, babbled: bool) -> String {
    match status.ok().and_then(|status| status.code()) {
        _ if babbled => format!("ZCode wrote a line of more than {} MiB and was ended.", MAX_ENGINE_LINE_BYTES >> 20),
        Some(code @ 129..=192) => format!("ZCode was ended by signal {}.", code - 128),
        Some(code) => format!("ZCode exited with code {code}."),
        None => "ZCode was killed.".to_owned(),
    }
}

/// A sentence that quotes the engine's standard error, or nothing if that is empty.
pub(super) fn quote(last_words: &str) -> String {
    match last_words.trim() {
        "" => String::new(),
        words => format!(" Its last output:\n{words}\n"),
    }
}
