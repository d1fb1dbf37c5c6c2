//! Reads MCP servers in the form that Claude Code takes them.

use std::collections::BTreeMap;
use std::fs;

use zcode_bridge_protocol::stream_json::control::{McpConfig, McpServerConfig};

use crate::engine::{McpServer, McpTransport, NamedValue};

#[derive(Debug, Clone, Default)]
pub struct McpServers {
    /// The engine connects to these itself.
    pub external: Vec<McpServer>,
    /// These run inside the client, and are reached through us.
    pub in_process: Vec<String>,
}

impl McpServers {
    /// Adds the servers of one `--mcp-config`: JSON, or the path of a file that holds it.
    pub fn add_config(&mut self, argument: &str) -> Result<(), String> {
        // Inline JSON can hold tokens, so an error never quotes it.
        let (source, text) = if argument.trim_start().starts_with('{') {
            ("--mcp-config", argument.to_owned())
        } else {
            (argument, fs::read_to_string(argument).map_err(|error| format!("Cannot read {argument}: {error}."))?)
        };
        let config: McpConfig = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
            let cause = crate::mask::without_values(&error);
            format!(r#"{source} is not a valid MCP configuration: {cause}. It must be plain JSON, such as {{"mcpServers": {{"NAME": {{"command": "…", "args": ["…"]}}}}}}."#)
        })?;
        self.add(config.mcp_servers)
    }

    pub fn add(&mut self, servers: BTreeMap<String, McpServerConfig>) -> Result<(), String> {
        for (name, config) in servers.into_iter().filter(|(_, config)| !config.disabled) {
            self.external.retain(|earlier| earlier.name != name);
            match transport(config).map_err(|fault| format!("The MCP server `{name}` {fault}."))? {
                Some(transport) => self.external.push(McpServer { name, transport }),
                None => self.in_process.push(name),
            }
        }
        Ok(())
    }
}

/// `None` for a server inside the client.
fn transport(config: McpServerConfig) -> Result<Option<McpTransport>, String> {
    let required = |value: Option<String>, key: &str| match value.filter(|value| !value.trim().is_empty()) {
        Some(value) => expand(&value),
        None => Err(format!("needs a \"{key}\"")),
    };
    let pairs = |pairs: BTreeMap<String, String>| -> Result<Vec<NamedValue>, String> {
        pairs.into_iter().map(|(name, value)| Ok(NamedValue { name, value: expand(&value)? })).collect()
    };
    let implied = if config.url.is_some() && config.command.is_none() { "http" } else { "stdio" };
    Ok(Some(match config.r#type.as_deref().unwrap_or(implied) {
        "sdk" => return Ok(None),
        "stdio" => McpTransport::Stdio {
            command: required(config.command, "command")?,
            args: config.args.iter().map(|arg| expand(arg)).collect::<Result<_, _>>()?,
            env: pairs(config.env)?,
        },
        "http" | "streamable-http" => {
            McpTransport::Http { url: required(config.url, "url")?, headers: pairs(config.headers)? }
        }
        "sse" => McpTransport::Sse { url: required(config.url, "url")?, headers: pairs(config.headers)? },
        other => return Err(format!("has the type `{other}`; use stdio, http or sse")),
    }))
}

/// Fills in `${NAME}` and `${NAME:-default}`, so that a token need be neither in a file nor in an argument.
fn expand(mut text: &str) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${")
        && let Some((reference, after)) = rest.split_once('}')
    {
        let (name, default) = reference.split_once(":-").map_or((reference, None), |(name, text)| (name, Some(text)));
        let value = std::env::var(name).ok().filter(|value| !value.is_empty()).or(default.map(str::to_owned));
        expanded.extend([before, &value.ok_or_else(|| format!("needs the variable {name}, which is not set"))?]);
        text = after;
    }
    Ok(expanded + text)
}
