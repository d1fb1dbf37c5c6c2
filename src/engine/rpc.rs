//! Requests to the engine and their replies, over its standard input and output.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::Serialize;
use serde_json::value::RawValue;
use tokio::io::AsyncWriteExt;
use tokio::process::ChildStdin;
use tokio::sync::{mpsc, oneshot};
use zcode_bridge_protocol::line::{self, Escape};
use zcode_bridge_protocol::zcode::frame::{FrameId, Outgoing, RpcError};
use zcode_bridge_protocol::zcode::methods::Method;
use zcode_bridge_protocol::zcode::requests::MethodNotFound;

use super::EngineError;

/// Decodes a reply in place, so that a snapshot of many megabytes is never copied.
type Waiter = Box<dyn FnOnce(Result<&RawValue, EngineError>) + Send>;

#[derive(Clone)]
pub(super) struct Rpc {
    lines: mpsc::UnboundedSender<String>,
    calls: Arc<Mutex<Calls>>,
    /// How long the engine may take over one request.
    patience: Duration,
}

#[derive(Default)]
struct Calls {
    last_id: u64,
    waiting: HashMap<u64, (&'static str, Waiter)>,
    /// How the engine ended, once it has.
    epitaph: Option<String>,
}

impl Rpc {
    /// The writer is a task of its own, so that an engine that stops reading blocks no one.
    pub fn new(mut stdin: ChildStdin, patience: Duration) -> Self {
        let (lines, mut unsent) = mpsc::unbounded_channel::<String>();
        tokio::spawn(async move {
            while let Some(line) = unsent.recv().await {
                if stdin.write_all(line.as_bytes()).await.is_err() {
                    break;
                }
            }
        });
        Self { lines, calls: Arc::default(), patience }
    }

    /// Writes the request at once, in call order; the future only waits for the reply.
    pub fn call<M: Method>(&self, params: &M) -> impl Future<Output = Result<M::Reply, EngineError>> + use<M> {
        self.call_as(M::NAME, params)
    }

    fn call_as<Reply, P: Serialize>(
        &self,
        method: &'static str,
        params: &P,
    ) -> impl Future<Output = Result<Reply, EngineError>> + use<Reply, P>
    where
        Reply: serde::de::DeserializeOwned + Default + Send + 'static,
    {
        let (sender, reply) = oneshot::channel();
        let waiter: Waiter = Box::new(|outcome| {
            let _ = sender.send(outcome.map(|raw| serde_json::from_str(raw.get()).unwrap_or_default()));
        });
        let mut calls = self.calls();
        if let Some(epitaph) = &calls.epitaph {
            waiter(Err(EngineError::Gone(epitaph.clone())));
        } else {
            calls.last_id += 1;
            let id = calls.last_id;
            calls.waiting.insert(id, (method, waiter));
            // Parameters can hold a key or a token, so only the method is logged.
            tracing::debug!("CALL {method}");
            self.write(&Outgoing::Request { id, method, params });
        }
        let limit = self.patience;
        async move {
            let answered = tokio::time::timeout(limit, reply).await;
            answered.ok().and_then(Result::ok).unwrap_or(Err(EngineError::Silent { method, limit }))
        }
    }

    pub fn reply(&self, id: &FrameId, result: &impl Serialize) {
        self.write(&Outgoing::Result { id, result });
    }

    pub fn refuse(&self, id: &FrameId, method: &str) {
        self.write(&Outgoing::Error { id, error: &MethodNotFound::new(method) });
    }

    /// Hands a response to the call that waits for it.
    pub fn settle(&self, id: &FrameId, outcome: Result<&RawValue, RpcError>) {
        let waiting = match id {
            FrameId::Number(id) => self.calls().waiting.remove(id),
            FrameId::Text(_) => None,
        };
        match waiting {
            Some((method, waiter)) => waiter(outcome.map_err(|RpcError { code, message, data }| {
                let message = if data.code.is_empty() { message } else { format!("{message} [{}]", data.code) };
                tracing::debug!("REFUSED {method} {code} {message}");
                EngineError::Refused { method, code, message }
            })),
            None => tracing::debug!("ZCode answered a request that nobody made: {id:?} {:?}", outcome.err()),
        }
    }

    /// Fails every call, now and later, with the story of the engine's end.
    pub fn close(&self, epitaph: &str) {
        let mut calls = self.calls();
        calls.epitaph = Some(epitaph.to_owned());
        for (_, (_, waiter)) in calls.waiting.drain() {
            waiter(Err(EngineError::Gone(epitaph.to_owned())));
        }
    }

    fn write(&self, frame: &Outgoing<'_, impl Serialize>) {
        match line::encode(frame, Escape::NonAscii) {
            // If the engine is gone, `close` tells every caller.
            Ok(line) => drop(self.lines.send(line)),
            Err(error) => tracing::warn!("cannot write a frame to ZCode: {error}"),
        }
    }

    fn calls(&self) -> MutexGuard<'_, Calls> {
        self.calls.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
