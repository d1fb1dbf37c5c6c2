//! Finds the MCP server through which a text-only model looks at a packet's images.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use zcode_bridge_protocol::stream_json::control::McpServerConfig;

use super::files;
use super::install::{VISION_FILE, VISION_PACKAGE};
use super::quota::Provider;
use crate::engine::{self, Access, Attachment, AttachmentKind, McpServer, McpTransport, NamedValue};
use crate::supervisor::VISION_SERVER;

const KEY_VARIABLE: &str = "Z_AI_API_KEY";
const MODE_VARIABLE: &str = "Z_AI_MODE";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Preflight {
    /// If the packet requires vision
    #[default]
    Auto,
    Required,
    /// Only attach the images, for a model that sees them
    Off,
}

/// Why a packet with images was not started.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum VisionFault {
    #[serde(rename = "vision_attachment_invalid")]
    AttachmentInvalid,
    #[serde(rename = "vision_attachment_missing")]
    AttachmentMissing,
    #[serde(rename = "vision_service_unavailable")]
    ServiceUnavailable,
    #[serde(rename = "vision_service_credentials_unavailable")]
    CredentialsUnavailable,
}

#[derive(Debug, Clone)]
pub struct VisionError {
    pub fault: VisionFault,
    pub message: String,
}

impl VisionFault {
    pub fn because(self, message: impl ToString) -> VisionError {
        VisionError { fault: self, message: message.to_string() }
    }
}

pub struct Service {
    pub server: McpServer,
    pub config_file: PathBuf,
}

/// Checks the images again, since a packet can be older than its workspace.
pub fn attach_images(workspace: &Path, images: &[String]) -> Result<Vec<Attachment>, VisionError> {
    let attach = |image: &String| {
        let missing = |error| VisionFault::AttachmentMissing.because(format!("Cannot attach {image}: {error}."));
        let path = workspace.join(image).canonicalize().map_err(missing)?;
        let invalid =
            || VisionFault::AttachmentInvalid.because(format!("{image} is not an image inside the workspace."));
        if !path.starts_with(workspace) {
            return Err(invalid());
        }
        let attachment = engine::attach(&path).map_err(|error| VisionFault::AttachmentInvalid.because(error))?;
        if attachment.kind == AttachmentKind::Image { Ok(attachment) } else { Err(invalid()) }
    };
    images.iter().map(attach).collect()
}

/// Seeks the server `name` in the user's configuration, and then in the workspace's.
pub fn find_service(
    name: &str,
    workspace: &Path,
    cli_config: Option<&Path>,
    access: &Access,
) -> Result<Service, VisionError> {
    let unavailable = |message: String| VisionFault::ServiceUnavailable.because(message);
    let usual = || std::env::home_dir().unwrap_or_default().join(".zcode/cli/config.json");
    let own = cli_config.map_or_else(usual, Path::to_owned);
    for (config_file, is_users) in
        [(own, true), (workspace.join(".zcode/config.json"), false), (workspace.join(VISION_FILE), false)]
    {
        let config: Option<Config> = files::read_json(&config_file).map_err(|error| unavailable(error.to_string()))?;
        let Some(mut entry) = config.and_then(|config| config.enabled(name)) else { continue };
        // ZCode starts a workspace's servers only once the user trusts them, and ours would skip that step.
        if !is_users && !is_stock(&entry) {
            return Err(unavailable(format!(
                "`{name}` in {0} is not plain `npx -y {VISION_PACKAGE}`. If you trust it, pass --cli-config {0}.",
                config_file.display()
            )));
        }
        let wants_key = entry.command.is_some() && (is_stock(&entry) || name == VISION_SERVER);
        if wants_key && entry.env.get(KEY_VARIABLE).is_none_or(|key| key.is_empty() || key.starts_with("${")) {
            entry.env.extend(credentials(access)?);
        }
        let incomplete = || unavailable(format!("`{name}` in {} needs a command or a url.", config_file.display()));
        let server = McpServer { name: name.to_owned(), transport: transport(entry).ok_or_else(incomplete)? };
        return Ok(Service { server, config_file });
    }
    Err(unavailable(format!(
        "No MCP server `{name}` is enabled. Run `zcode-bridge install-repo`, or choose a model that sees images and pass --vision-preflight off."
    )))
}

/// Whether the entry runs Z.ai's own package, with nothing that could redirect it or its key.
fn is_stock(entry: &McpServerConfig) -> bool {
    // After the `@`, npm also takes a URL or a file.
    let is_version = |version: &str| version == "latest" || version.split('.').all(|part| part.parse::<u32>().is_ok());
    let is_package = |arg: &str| {
        arg.strip_prefix(VISION_PACKAGE)
            .is_some_and(|rest| rest.is_empty() || rest.strip_prefix('@').is_some_and(is_version))
    };
    entry.command.as_deref() == Some("npx")
        && entry.r#type.as_deref().is_none_or(|kind| kind == "stdio")
        && matches!(&entry.args[..], [yes, package] if yes == "-y" && is_package(package))
        && entry.env.keys().all(|name| [KEY_VARIABLE, MODE_VARIABLE].contains(&name.as_str()))
}

fn transport(entry: McpServerConfig) -> Option<McpTransport> {
    let pairs =
        |pairs: BTreeMap<String, String>| pairs.into_iter().map(|(name, value)| NamedValue { name, value }).collect();
    Some(match (entry.command, entry.r#type.as_deref()) {
        (Some(command), _) => McpTransport::Stdio { command, args: entry.args, env: pairs(entry.env) },
        (None, Some("sse")) => McpTransport::Sse { url: entry.url?, headers: pairs(entry.headers) },
        (None, _) => McpTransport::Http { url: entry.url?, headers: pairs(entry.headers) },
    })
}

/// The server calls the provider that its mode names, so it gets only that provider's key.
fn credentials(access: &Access) -> Result<[(String, String); 2], VisionError> {
    let usable = access.key().and_then(|(key, endpoint)| Some((key, Provider::of(endpoint)?)));
    let (key, provider) = usable.ok_or_else(|| {
        VisionFault::CredentialsUnavailable.because("The vision server needs a Z.ai key. Run `zcode-bridge login`.")
    })?;
    let mode = match provider {
        Provider::Zai => "ZAI",
        Provider::BigModel => "ZHIPU",
    };
    Ok([(KEY_VARIABLE.to_owned(), key.0.clone()), (MODE_VARIABLE.to_owned(), mode.to_owned())])
}

#[derive(Deserialize)]
struct Config {
    #[serde(default)]
    mcp: Nested,
    #[serde(default, rename = "mcpServers")]
    servers: BTreeMap<String, Entry>,
}

#[derive(Default, Deserialize)]
struct Nested {
    #[serde(default)]
    servers: BTreeMap<String, Entry>,
}

#[derive(Deserialize)]
struct Entry {
    enable: Option<bool>,
    enabled: Option<bool>,
    #[serde(flatten)]
    server: McpServerConfig,
}

impl Config {
    fn enabled(mut self, name: &str) -> Option<McpServerConfig> {
        let Entry { enable, enabled, server } = self.mcp.servers.remove(name).or_else(|| self.servers.remove(name))?;
        (enable != Some(false) && enabled != Some(false) && !server.disabled).then_some(server)
    }
}
