//! Lets the engine call MCP servers that live inside an SDK client.
//!
//! The engine starts this executable as a stdio server. That joins its pipes to
//! a socket in a directory that only the user can enter, and each message that
//! arrives there goes to the client as an `mcp_message` request.

use std::ffi::OsString;
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::fs::PermissionsExt;
use std::process::ExitCode;
use std::{fs, thread};

use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc;
use zcode_bridge_protocol::Opaque;

use super::pipes::MAX_INPUT_LINE_BYTES;
use crate::engine::{McpServer, McpTransport};
use crate::lines::{Line, Lines};
use crate::process;

/// The first argument that makes this executable a relay.
pub const RELAY_ARGUMENT: &str = "__mcp-relay";
const SOCKET: &str = "mcp";

/// Runs as the engine's child, with the socket's path and the server's name.
pub fn run_relay(args: &[OsString]) -> ExitCode {
    let relay = || -> io::Result<u64> {
        let [socket, name] = args else { return Err(io::ErrorKind::InvalidInput.into()) };
        let mut to_bridge = std::os::unix::net::UnixStream::connect(socket)?;
        let mut from_bridge = to_bridge.try_clone()?;
        writeln!(to_bridge, "{}", name.display())?;
        thread::spawn(move || io::copy(&mut io::stdin(), &mut to_bridge).and(to_bridge.shutdown(Shutdown::Both)));
        io::copy(&mut from_bridge, &mut io::stdout())
    };
    relay().map_or(ExitCode::FAILURE, |_| ExitCode::SUCCESS)
}

/// One message from the engine to a server in the client.
pub struct Relayed {
    pub server: String,
    pub message: Opaque,
    pub sender: Caller,
}

/// Where the reply to a relayed message goes.
pub struct Caller {
    /// The id that the engine gave its request. A notification has none, and gets no reply.
    id: Option<Opaque>,
    lines: mpsc::UnboundedSender<String>,
}

impl Caller {
    pub fn reply(self, outcome: Result<Opaque, String>) {
        let Some(id) = self.id else { return };
        let outcome =
            outcome.and_then(|reply| reply.is_object().then_some(reply).ok_or("the reply is no object".to_owned()));
        let error = |message| serde_json::json!({"jsonrpc": "2.0", "error": {"code": -32603, "message": message}});
        let mut reply = outcome.unwrap_or_else(error);
        reply["id"] = id;
        let _ = self.lines.send(format!("{reply}\n"));
    }
}

pub struct Relay {
    /// Made for the first server.
    directory: Option<TempDir>,
    sender: mpsc::Sender<Relayed>,
    pub messages: mpsc::Receiver<Relayed>,
}

impl Relay {
    pub fn new() -> Self {
        let (sender, messages) = mpsc::channel(16);
        Self { directory: None, sender, messages }
    }

    /// Returns what to tell the engine, so that it reaches the client's server of that name.
    pub fn server(&mut self, name: String) -> io::Result<McpServer> {
        let directory = match self.directory.take() {
            Some(directory) => directory,
            None => self.listen()?,
        };
        let socket = self.directory.insert(directory).path().join(SOCKET);
        let command = process::executable().display().to_string();
        let args = vec![RELAY_ARGUMENT.to_owned(), socket.display().to_string(), name.clone()];
        Ok(McpServer { name, transport: McpTransport::Stdio { command, args, env: Vec::new() } })
    }

    fn listen(&self) -> io::Result<TempDir> {
        // A socket's path must be short, which neither the state directory nor TMPDIR need be.
        let private = fs::Permissions::from_mode(0o700);
        let directory = tempfile::Builder::new().prefix("zcode-bridge-").permissions(private).tempdir_in("/tmp")?;
        let (listener, sender) = (UnixListener::bind(directory.path().join(SOCKET))?, self.sender.clone());
        tokio::spawn(async move {
            while let Ok((connection, _)) = listener.accept().await {
                tokio::spawn(carry(connection, sender.clone()));
            }
        });
        Ok(directory)
    }
}

async fn carry(connection: UnixStream, to_client: mpsc::Sender<Relayed>) {
    let (reading, mut writing) = connection.into_split();
    let (lines, mut replies) = mpsc::unbounded_channel::<String>();
    tokio::spawn(async move {
        while let Some(line) = replies.recv().await
            && writing.write_all(line.as_bytes()).await.is_ok()
        {}
    });
    let mut reading = Lines::new(reading, MAX_INPUT_LINE_BYTES);
    let Ok(Some(Line::Text(server))) = reading.next().await else { return };
    while let Ok(Some(Line::Text(line))) = reading.next().await {
        let Ok(mut message) = serde_json::from_str::<Opaque>(&line) else { continue };
        // The engine may connect to one server twice, and each connection counts its ids from the start.
        let is_call = message.get("method").is_some();
        let id = message.get_mut("id").filter(|_| is_call);
        let id = id.map(|id| std::mem::replace(id, uuid::Uuid::new_v4().to_string().into()));
        let _ = to_client
            .send(Relayed { server: server.clone(), message, sender: Caller { id, lines: lines.clone() } })
            .await;
    }
}
