//! A small MCP client. Stdio servers are really spoken to; a remote one counts
//! as connected if its loopback port accepts, and no other host is dialled.

use std::cell::RefCell;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::rc::Rc;
use std::time::Duration;

use serde_json::{Map, Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::sync::{Mutex, OwnedMutexGuard};
use url::{Host, Url};

use crate::json::spread;
use crate::params::{McpEntry, RemoteServer, StdioServer};
use crate::process::Group;

const DEFAULT_TIMEOUT_MS: usize = 30_000;

pub struct McpServer {
    pub entry: McpEntry,
    status: RefCell<Status>,
    /// Locked until the attempt to connect is over.
    client: std::sync::Arc<Mutex<Option<Client>>>,
}

enum Status {
    Connecting,
    Connected { tools: Vec<String> },
    Failed { kind: &'static str, error: String },
}

impl McpEntry {
    pub fn name(&self) -> &str {
        match self {
            Self::Stdio(server) => &server.name,
            Self::Remote(server) => &server.name,
        }
    }

    /// An entry of `mcp/list`, with `facts` added.
    pub fn report(&self, facts: Value) -> Value {
        let transport = match self {
            Self::Stdio(_) => json!("stdio"),
            Self::Remote(server) => json!(server.transport),
        };
        let now = format!("{:.3}", jiff::Timestamp::now());
        let base = json!({"transport": transport, "toolCount": 0, "updatedAt": now});
        spread(base, facts)
    }
}

impl McpServer {
    /// Connects in the background.
    pub fn connect(entry: &McpEntry, workspace: &Path) -> Rc<Self> {
        let server = Rc::new(Self {
            entry: entry.clone(),
            status: RefCell::new(Status::Connecting),
            client: std::sync::Arc::default(),
        });
        let slot = server.client.clone().try_lock_owned();
        let slot = slot.expect("nobody else has seen the lock");
        tokio::task::spawn_local(server.clone().dial(slot, workspace.to_owned()));
        server
    }

    async fn dial(self: Rc<Self>, mut slot: OwnedMutexGuard<Option<Client>>, workspace: PathBuf) {
        let (limit, failure) = match &self.entry {
            McpEntry::Stdio(server) => (server.timeout_ms, "process_start_failed"),
            McpEntry::Remote(server) => (server.timeout_ms, "network_unreachable"),
        };
        let attempt = async {
            match &self.entry {
                McpEntry::Stdio(server) => {
                    let mut client = Client::start(server, &workspace)?;
                    let tools = client.handshake().await?;
                    *slot = Some(client);
                    Ok(tools)
                }
                McpEntry::Remote(server) => knock(server).await.map(|()| Vec::new()),
            }
        };
        let limit = Duration::from_millis(limit.map_or(DEFAULT_TIMEOUT_MS, |ms| ms.0) as u64);
        let failed = |kind, error: String| Status::Failed { kind, error };
        let status = match tokio::time::timeout(limit, attempt).await {
            Ok(Ok(tools)) => Status::Connected { tools },
            Ok(Err(error)) => failed(failure, error.to_string()),
            Err(elapsed) => failed("connection_timeout", elapsed.to_string()),
        };
        self.status.replace(status);
    }

    /// Waits until it has connected or failed.
    pub async fn settled(&self) {
        drop(self.client.lock().await);
    }

    pub fn has_tool(&self, name: &str) -> bool {
        matches!(&*self.status.borrow(), Status::Connected { tools } if tools.iter().any(|t| t == name))
    }

    pub fn report(&self) -> Value {
        self.entry.report(match &*self.status.borrow() {
            Status::Connecting => json!({"status": "connecting"}),
            Status::Connected { tools } => json!({"status": "connected", "toolCount": tools.len()}),
            Status::Failed { kind, error } => {
                json!({"status": "failed", "failureKind": kind, "error": error})
            }
        })
    }

    /// Whether the tool succeeded, and its text.
    pub async fn call(&self, tool: &str, input: &Map<String, Value>) -> io::Result<(bool, String)> {
        let mut client = self.client.lock().await;
        let client = client.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        let params = json!({"name": tool, "arguments": input});
        let result = client.request("tools/call", params).await?;
        let text = members(&result["content"], "text").join("\n");
        Ok((result["isError"] != true, text))
    }
}

fn members(list: &Value, key: &str) -> Vec<String> {
    let items = list.as_array().into_iter().flatten();
    items.filter_map(|item| Some(item[key].as_str()?.to_owned())).collect()
}

async fn knock(server: &RemoteServer) -> io::Result<()> {
    let url = Url::parse(&server.url).map_err(io::Error::other)?;
    let address: Option<IpAddr> = match url.host() {
        Some(Host::Domain("localhost")) => Some(Ipv4Addr::LOCALHOST.into()),
        Some(Host::Ipv4(address)) => Some(address.into()),
        Some(Host::Ipv6(address)) => Some(address.into()),
        Some(Host::Domain(_)) | None => None,
    };
    let target = address.filter(IpAddr::is_loopback).zip(url.port_or_known_default());
    let target = target.ok_or(io::Error::other("the fake engine only dials loopback"))?;
    tokio::net::TcpStream::connect(target).await.map(drop)
}

struct Client {
    _group: Group,
    stdin: ChildStdin,
    stdout: Lines<BufReader<ChildStdout>>,
    last_id: u64,
}

impl Client {
    fn start(server: &StdioServer, workspace: &Path) -> io::Result<Self> {
        let mut command = Command::new(&*server.command);
        let directory = workspace.join(server.cwd.clone().unwrap_or_default());
        command.args(&server.args).current_dir(directory);
        command.envs(server.env.iter().map(|pair| (&*pair.name, &pair.value)));
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut group = Group::spawn(command.stderr(Stdio::null()))?;
        let pipes = group.0.stdin.take().zip(group.0.stdout.take());
        let (stdin, stdout) = pipes.expect("both were piped");
        Ok(Self { _group: group, stdin, stdout: BufReader::new(stdout).lines(), last_id: 0 })
    }

    /// Returns the names of the server's tools.
    async fn handshake(&mut self) -> io::Result<Vec<String>> {
        let hello = json!({
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "clientInfo": {"name": "fake-zcode", "version": env!("CARGO_PKG_VERSION")},
        });
        self.request("initialize", hello).await?;
        self.send(json!({"method": "notifications/initialized"})).await?;
        let listing = self.request("tools/list", json!({})).await?;
        Ok(members(&listing["tools"], "name"))
    }

    async fn send(&mut self, message: Value) -> io::Result<()> {
        let message = spread(message, json!({"jsonrpc": "2.0"}));
        self.stdin.write_all(format!("{message}\n").as_bytes()).await
    }

    async fn request(&mut self, method: &str, params: Value) -> io::Result<Value> {
        self.last_id += 1;
        let id = self.last_id;
        self.send(json!({"id": id, "method": method, "params": params})).await?;
        while let Some(line) = self.stdout.next_line().await? {
            let mut message: Value = serde_json::from_str(&line)?;
            if message["id"] == id && message.get("method").is_none() {
                return match message.get("error") {
                    Some(error) => Err(io::Error::other(error.to_string())),
                    None => Ok(message["result"].take()),
                };
            }
        }
        Err(io::Error::other("Connection closed"))
    }
}
