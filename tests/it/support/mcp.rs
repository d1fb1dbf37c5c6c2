//! A client of `zcode-bridge mcp`.

use serde_json::{Value, json};

use super::{Bridge, Stage};

pub struct Mcp {
    pub bridge: Bridge,
    pub greeting: Value,
    last_id: u64,
}

impl Mcp {
    pub fn start(stage: &Stage, args: &[&str]) -> Self {
        let mut mcp = Self { bridge: stage.claw(&[&["mcp"], args].concat()), greeting: Value::Null, last_id: 0 };
        let client = json!({"name": "test", "version": "1"});
        mcp.greeting = mcp
            .request("initialize", json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}));
        mcp.bridge.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        mcp
    }

    /// Returns the request's id.
    pub fn begin(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.bridge.send(json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}));
        self.last_id
    }

    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.begin(method, params);
        loop {
            let reply = self.bridge.next().expect("the server ended");
            if reply["id"] == id {
                return reply.get("result").unwrap_or(&reply).clone();
            }
        }
    }

    /// The structured content of a tool's result, or else the whole reply.
    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let result = self.request("tools/call", json!({"name": tool, "arguments": arguments}));
        let Some(content) = result.get("structuredContent") else { return result };
        assert_eq!(result["isError"] == true, content.get("error").is_some(), "{result:#}");
        content.clone()
    }
}
