//! The three forms in which ZCode keeps model providers: the registry that a
//! host pushes, the provider file, and the old desktop configuration.

use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Map;

use crate::Opaque;

/// A key, which `Debug` does not show.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key(pub String);

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Registry {
    pub revision: String,
    pub generated_at: i64,
    pub providers: Vec<Provider>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Provider {
    pub provider_id: String,
    /// `anthropic` or `openai-compatible`.
    pub kind: String,
    #[serde(rename = "baseURL")]
    pub base_url: String,
    pub api_key: KeySource,
    pub models: Vec<ProviderModel>,
    /// The other keys of a registry that the user wrote, passed on unchanged.
    #[serde(flatten)]
    pub rest: Map<String, Opaque>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "source", rename_all = "camelCase")]
pub enum KeySource {
    Inline { value: Key },
    Env { name: String },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProviderModel {
    pub model_id: String,
    #[serde(flatten)]
    pub rest: Map<String, Opaque>,
}

/// `provider_config.json`. One unknown or missing key makes the engine read it as empty.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProviderFile<'a> {
    schema_version: u32,
    config: FileConfig<'a>,
}

impl<'a> ProviderFile<'a> {
    pub fn new(provider_rules: Vec<ProviderRule<'a>>) -> Self {
        let config = FileConfig {
            provider_config_rules: ProviderRules { provider_rules },
            model_config_rules: ModelRules::default(),
        };
        Self { schema_version: 1, config }
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct FileConfig<'a> {
    provider_config_rules: ProviderRules<'a>,
    model_config_rules: ModelRules,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct ProviderRules<'a> {
    provider_rules: Vec<ProviderRule<'a>>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct ModelRules {
    provider_model_rules: [(); 0],
    manual_provider_model_rules: [(); 0],
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProviderRule<'a> {
    pub provider_id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template_id: Option<&'static str>,
    pub config: RuleConfig<'a>,
}

#[derive(Debug, Serialize)]
#[serde(tag = "group", rename = "standard-personal", rename_all = "camelCase")]
pub struct RuleConfig<'a> {
    pub access: ApiKeyAccess<'a>,
    /// Needed where no template supplies it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api: Option<Api<'a>>,
    pub personal_model_ids: Vec<&'a str>,
}

#[derive(Debug, Serialize)]
#[serde(tag = "type", rename = "api-key", rename_all = "camelCase")]
pub struct ApiKeyAccess<'a> {
    pub api_key: &'a Key,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Api<'a> {
    pub r#type: &'static str,
    pub base_url: &'a str,
}

lenient! {
    /// The user's own provider file, read only for the keys in it.
    pub struct OwnProviderFile {
        pub config: OwnConfig,
    }

    pub struct OwnConfig {
        pub provider_config_rules: OwnRules,
    }

    pub struct OwnRules {
        pub provider_rules: Vec<OwnRule>,
    }

    pub struct OwnRule {
        pub config: OwnRuleConfig,
    }

    pub struct OwnRuleConfig {
        pub access: Credentials,
    }

    pub struct Credentials {
        pub api_key: Key,
        #[serde(rename = "baseURL")]
        pub base_url: String,
    }

    /// `v2/setting.json`.
    pub struct DesktopSettings {
        pub data_base_dir: Option<std::path::PathBuf>,
    }

    /// `v2/config.json`, which desktop apps before 3.14 kept.
    pub struct DesktopConfig {
        pub provider: DesktopProviders,
    }

    pub struct DesktopProvider {
        pub enabled: Option<bool>,
        pub system_disabled_reason: String,
        pub options: Credentials,
    }
}

/// The values of a JSON object in file order, which decides among several keys.
#[derive(Debug, Clone, Default)]
pub struct DesktopProviders(pub Vec<DesktopProvider>);

impl<'de> Deserialize<'de> for DesktopProviders {
    fn deserialize<D: Deserializer<'de>>(object: D) -> Result<Self, D::Error> {
        object.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for DesktopProviders {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of providers")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((_id, provider)) = entries.next_entry::<String, _>()? {
            self.0.push(provider);
        }
        Ok(self)
    }
}
