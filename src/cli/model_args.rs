//! The flags that choose the model, its provider and the key.

use std::io::Read;

use anyhow::{Context, bail};
use clap::builder::NonEmptyStringValueParser;

use super::values::web_url;
use super::variables::MODEL;
use crate::engine::{Effort, ProviderSettings, Registry};
use crate::frontend::stream_json::is_claude_model;
use crate::session::Settings;
use crate::{mask, process};

const MODEL_VARIABLE: &str = "ZCODE_APPSERVER_MODEL_ID";
const MAX_REGISTRY_BYTES: u64 = 1024 * 1024;

#[derive(Debug, Clone, clap::Args)]
pub struct ModelArgs {
    /// A model that ZCode lists, in any case, with or without PROVIDER/ [default: GLM-5.3]
    #[arg(long, env = MODEL_VARIABLE, help_heading = MODEL)]
    model: Option<String>,
    /// How hard to think; mapped to a level that the model lists
    #[arg(long, help_heading = MODEL, value_name = "LEVEL")]
    effort: Option<Effort>,
    /// The variable that holds the key [default: ZCODE_APPSERVER_KEY, then ZAI_API_KEY, then `login`]
    #[arg(long, env = "ZCODE_APPSERVER_KEY_ENV", help_heading = MODEL, value_name = "NAME")]
    api_key_env: Option<String>,
    /// An Anthropic-compatible endpoint [default: Z.ai's]
    #[arg(long, env = "ZCODE_APPSERVER_BASE_URL", help_heading = MODEL, value_name = "URL", value_parser = web_url)]
    base_url: Option<url::Url>,
    /// The name under which ZCode knows that endpoint [default: z]
    #[arg(long, env = "ZCODE_APPSERVER_PROVIDER_ID", help_heading = MODEL, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    provider_id: Option<String>,
    /// Read a provider registry in JSON from this descriptor, in place of the three above
    #[arg(long, help_heading = MODEL, value_name = "FD", value_parser = clap::value_parser!(i32).range(3..))]
    registry_fd: Option<i32>,
}

impl ModelArgs {
    /// Call it once: it reads `--registry-fd`.
    pub fn apply(self, settings: &mut Settings) -> anyhow::Result<()> {
        let registry = self.registry_fd.map(read_registry).transpose()?;
        settings.engine.provider = ProviderSettings {
            id: self.provider_id,
            base_url: self.base_url,
            key_variable: self.api_key_env,
            registry,
        };
        // Clients pass Claude's names unasked, and those must not hide the user's own default.
        let defaults = ["ZCODE_BRIDGE_MODEL", MODEL_VARIABLE].map(|name| std::env::var(name).ok());
        settings.model = [self.model].into_iter().chain(defaults).flatten().find(|name| !is_claude_model(name));
        settings.effort = self.effort;
        Ok(())
    }
}

/// Closes the descriptor, so that the engine does not inherit the keys behind it.
fn read_registry(descriptor: i32) -> anyhow::Result<Registry> {
    let mut text = String::new();
    (process::take_descriptor(descriptor))
        .and_then(|file| file.take(MAX_REGISTRY_BYTES).read_to_string(&mut text))
        .with_context(|| format!("cannot read --registry-fd {descriptor}"))?;
    let registry: Registry = serde_json::from_str(&text).map_err(|error| {
        anyhow::anyhow!("--registry-fd holds no provider registry: {}", mask::without_values(&error))
    })?;
    if registry.providers.iter().all(|provider| provider.models.is_empty()) {
        bail!("the registry in --registry-fd lists no model");
    }
    Ok(registry)
}
