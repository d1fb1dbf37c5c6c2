//! Reads the host's frames, checks their envelopes, and orders their work.

use std::future::pending;
use std::io::{self, Read};
use std::rc::Rc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use crate::engine::Engine;
use crate::process::wait_for_file;
use crate::refusal::{Answer, Refusal};
use crate::scenario::Startup;
use crate::strict::{self, Issue, Name};
use crate::{Profile, methods};

/// What requests in flight get once stdin has closed.
const DRAIN: Duration = Duration::from_millis(100);

/// Serves until told to end, and returns the exit code.
pub async fn serve(engine: Rc<Engine>) -> io::Result<u8> {
    let mut hangup = signal(SignalKind::hangup())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    if engine.scenario.ignore_shutdown {
        read_frames(&engine).await;
        return pending().await;
    }
    Ok(tokio::select! {
        () = read_frames(&engine) => 0,
        () = engine.host.stdout_closed.notified() => 1,
        _ = hangup.recv() => 129,
        _ = interrupt.recv() => 130,
        _ = terminate.recv() => 143,
    })
}

struct Request {
    id: Value,
    method: Name,
    params: Value,
}

enum Frame {
    Request(Request),
    Reply(Value, Answer),
    Notification,
}

async fn read_frames(engine: &Rc<Engine>) {
    let mut lines = stdin_lines();
    let (queue, queued) = mpsc::unbounded_channel();
    let worker = spawn_local(work_through(engine.clone(), queued));
    let mut last_begun: Option<oneshot::Receiver<()>> = None;
    while let Some(line) = lines.recv().await {
        engine.host.log("in", &line);
        if engine.host.hung.get() {
            continue;
        }
        match decode(&line) {
            Err((id, refusal)) => engine.host.respond(&json!(id), Err(refusal)),
            Ok(Frame::Notification) => {}
            Ok(Frame::Reply(id, reply)) => engine.host.deliver_reply(&id, reply),
            Ok(Frame::Request(request)) => match &*request.method {
                "v4/command" => answer(engine, request).await,
                "session/stop" => {
                    let (engine, earlier) = (engine.clone(), last_begun.take());
                    spawn_local(async move {
                        if let Some(earlier) = earlier {
                            earlier.await.ok();
                        }
                        answer(&engine, request).await;
                    });
                }
                _ => {
                    let (begun, receiver) = oneshot::channel();
                    last_begun = Some(receiver);
                    queue.send((request, begun)).ok();
                }
            },
        }
    }
    drop(queue);
    timeout(DRAIN, worker).await.ok();
}

/// Ordinary requests wait for start-up, then run one at a time.
async fn work_through(engine: Rc<Engine>, mut queue: mpsc::UnboundedReceiver<(Request, oneshot::Sender<()>)>) {
    start_up(&engine).await;
    while let Some((request, begun)) = queue.recv().await {
        drop(begun);
        answer(&engine, request).await;
    }
}

async fn answer(engine: &Rc<Engine>, request: Request) {
    let answer = methods::call(engine, &request.method, &request.params).await;
    engine.host.respond(&request.id, answer);
}

async fn start_up(engine: &Engine) {
    match &engine.scenario.startup {
        Some(Startup::Hang) => engine.host.hung.set(true),
        Some(Startup::Babble) => loop {
            engine.host.write_line("Checking for updates... {please wait");
            sleep(Duration::from_millis(10)).await;
        },
        Some(Startup::Sleep(ms)) => sleep(Duration::from_millis(*ms)).await,
        Some(Startup::WaitFor(path)) => wait_for_file(path).await,
        Some(Startup::Exit { .. } | Startup::NoCatalogue) | None => {}
    }
    if engine.profile == Profile::Registry {
        return;
    }
    for (sequence, phase) in [(1, "checking"), (2, "ready")] {
        let state = json!({
            "schemaVersion": 1, "attemptId": "attempt-1", "sequence": sequence,
            "databaseId": "fake", "databaseKind": "session", "phase": phase, "elapsedMs": 0,
        });
        engine.host.notify("startup/storageState", &state);
    }
}

/// Decodes each read by itself, as the engine does, which corrupts a
/// multi-byte character that is split across two.
fn stdin_lines() -> mpsc::UnboundedReceiver<String> {
    let (sender, lines) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        let (mut chunk, mut line) = (vec![0; 64 * 1024], String::new());
        let hand_over = |line: &mut String| {
            if !line.trim().is_empty() {
                sender.send(line.trim().to_owned()).ok();
            }
            line.clear();
        };
        while let Ok(size @ 1..) = io::stdin().read(&mut chunk) {
            for piece in String::from_utf8_lossy(&chunk[..size]).split_inclusive('\n') {
                line.push_str(piece);
                if piece.ends_with('\n') {
                    hand_over(&mut line);
                }
            }
        }
        hand_over(&mut line);
    });
    lines
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope {
    id: Option<Value>,
    method: Option<Name>,
    params: Option<Value>,
    trace: Option<Map<String, Value>>,
    result: Option<Value>,
    error: Option<ErrorBody>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ErrorBody {
    code: i64,
    message: Name,
    data: Option<Value>,
}

/// A bad frame is refused under a fixed id, never under its own.
fn decode(line: &str) -> Result<Frame, (&'static str, Refusal)> {
    let value: Value = serde_json::from_str(line).map_err(|_| ("parse-error", Refusal::new(-32700, "Parse error")))?;
    classify(&value).map_err(|issue| {
        let issues = json!([{"path": issue.path, "message": issue.message}]);
        let refusal = Refusal::new(-32600, "Invalid ZCode Protocol message");
        ("invalid-message", refusal.with(json!({"issues": issues})))
    })
}

fn classify(value: &Value) -> Result<Frame, Issue> {
    let frame: Envelope = strict::parse(value)?;
    let invalid = || <Issue as serde::de::Error>::custom("Invalid input");
    if (frame.id.as_ref()).is_some_and(|id| !id.is_string() && !id.is_i64()) {
        return Err(invalid().inside("id"));
    }
    let bare = frame.params.is_none() && frame.trace.is_none();
    match (frame.id, frame.method, frame.result, frame.error) {
        (Some(id), Some(method), None, None) => {
            Ok(Frame::Request(Request { id, method, params: frame.params.unwrap_or_else(|| json!({})) }))
        }
        (None, Some(_), None, None) => Ok(Frame::Notification),
        (Some(id), None, Some(result), None) if bare => Ok(Frame::Reply(id, Ok(result))),
        (Some(id), None, None, Some(error)) if bare => {
            let refusal = Refusal::new(error.code, &*error.message);
            let data = error.data.unwrap_or_default();
            Ok(Frame::Reply(id, Err(refusal.with(data))))
        }
        _ => Err(invalid()),
    }
}
