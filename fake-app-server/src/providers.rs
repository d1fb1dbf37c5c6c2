//! Which models exist: read from the provider file, or pushed by the host.

#![expect(dead_code, reason = "some members exist only to be checked")]

use std::collections::BTreeMap;
use std::env;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::Profile;
use crate::json::present;
use crate::launch::env_path;
use crate::params::{strict_objects, words};
use crate::refusal::Refusal;
use crate::strict::{self, List, Name};

#[derive(Debug, Clone)]
pub struct Model {
    pub provider: String,
    pub id: String,
    pub levels: Vec<String>,
    pub default_level: Option<String>,
    pub context_window: u64,
    pub sees_images: bool,
    pub api_key: Option<String>,
}

/// A session's model, by name, with its reasoning level.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    pub provider: String,
    pub id: String,
    pub level: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Catalogue {
    pub models: Vec<Model>,
    pub default: Option<Choice>,
}

impl Catalogue {
    /// Ids match exactly, case included.
    pub fn find(&self, choice: &Choice) -> Option<&Model> {
        let named = |model: &&Model| model.provider == choice.provider && model.id == choice.id;
        self.models.iter().find(named)
    }

    pub fn admit(&self, selection: &Selection, profile: Profile) -> Result<Choice, Refusal> {
        let mut choice = Choice::from(selection);
        let model = self
            .find(&choice)
            .ok_or_else(|| Refusal::thrown(format!("Model not found: {choice}"), Some("model_not_found")))?;
        if profile == Profile::Registry {
            choice.level = model.default_level.clone();
        }
        model.check_level(&choice).map_err(|problem| Refusal::thrown(problem, Some("invalid_model_request")))?;
        Ok(choice)
    }

    /// Replaces a provider, key and all.
    pub fn push(&mut self, provider: &PushedProvider) {
        self.models.retain(|m| m.provider != *provider.provider_id);
        let api_key = match &provider.api_key {
            Some(PushedKey::Inline { value }) => Some(value.to_string()),
            Some(PushedKey::Env { name }) => env::var(&**name).ok(),
            None => None,
        };
        self.models.extend(provider.models.0.iter().map(|model| {
            let reasoning = model.reasoning.as_ref().filter(|spec| spec.enabled);
            let levels = reasoning.iter().flat_map(|spec| &spec.levels);
            let mut levels: Vec<_> = levels.map(|level| level.value.to_string()).collect();
            if model.reasoning.is_none() {
                levels = vec!["enabled".into(), "disabled".into()];
            }
            let stated = reasoning.and_then(|spec| spec.default_level.clone());
            Model {
                default_level: stated.or(levels.first().cloned()),
                levels,
                context_window: model.context_window.unwrap_or(200_000),
                api_key: api_key.clone(),
                ..Model::built_in(&provider.provider_id, &model.model_id)
            }
        }));
    }

    /// What a registry engine knows before any push.
    pub fn from_environment() -> Self {
        let Ok(name) = env::var("ZCODE_MODEL") else {
            return Self::default();
        };
        let (provider, id) = name.split_once('/').unwrap_or(("anthropic", &name));
        let api_key = env::var("ZCODE_API_KEY").or_else(|_| env::var("ANTHROPIC_API_KEY"));
        let model = Model { api_key: api_key.ok(), ..Model::built_in(provider, id) };
        let default = Choice { provider: provider.into(), id: id.into(), level: model.default_level.clone() };
        Self { models: vec![model], default: Some(default) }
    }

    /// One fault anywhere in the provider file silently empties it.
    pub fn from_file(profile: Profile) -> Self {
        let Some(config) = read_provider_file() else {
            return Self::default();
        };
        let rules = &config.provider_config_rules.provider_rules;
        let mut models: Vec<_> = rules.iter().flat_map(|rule| rule.models(profile)).collect();
        for rule in &config.model_config_rules.provider_model_rules {
            let properties = rule.config.get("properties").unwrap_or(&Value::Null);
            let named = |m: &&mut Model| m.provider == *rule.provider_id && m.id == *rule.model_id;
            if let Some(model) = models.iter_mut().find(named) {
                let images = properties["inputFormat"]["supportsImage"].as_bool();
                let window = properties["contextWindow"].as_u64();
                model.sees_images = images.unwrap_or(model.sees_images);
                model.context_window = window.unwrap_or(model.context_window);
            }
        }
        let default = config.default_model_selection.as_ref().map(Choice::from);
        Self { models, default }
    }
}

fn read_provider_file() -> Option<FileConfig> {
    let path = env_path("ZCODE_PERSONAL_PROVIDER_CONFIG_FILE").or_else(|| {
        let base = env_path("ZCODE_DATA_BASE_DIR").or_else(|| env_path("HOME"))?;
        Some(base.join(".zcode/v2/provider_config.json"))
    })?;
    let value = serde_json::from_slice(&std::fs::read(path).ok()?).ok()?;
    let file: ProviderFile = strict::parse(&value).ok()?;
    (file.schema_version == 1).then_some(file.config)
}

impl Model {
    fn built_in(provider: &str, id: &str) -> Self {
        let (levels, context_window): (&[&str], _) = match id.to_uppercase().as_str() {
            "GLM-5.3" | "GLM-5.3-FLASH" => (&["low", "high", "max"], 1_000_000),
            "GLM-5.2" => (&["disabled", "high", "max"], 1_000_000),
            "GLM-5.1" | "GLM-5-TURBO" | "GLM-4.7" => (&["disabled", "enabled"], 200_000),
            _ => (&["disabled", "enabled"], 1_000_000),
        };
        Self {
            provider: provider.into(),
            id: id.into(),
            levels: levels.iter().map(|&level| level.into()).collect(),
            default_level: levels.last().map(|&level| level.into()),
            context_window,
            sees_images: id.eq_ignore_ascii_case("GLM-5.3-Flash"),
            api_key: None,
        }
    }

    pub fn check_level(&self, choice: &Choice) -> Result<(), String> {
        match &choice.level {
            None if self.levels.is_empty() => Ok(()),
            None => Err(format!("Reasoning level is required for {choice}")),
            Some(level) if self.levels.contains(level) => Ok(()),
            Some(level) => Err(format!("Unsupported reasoning level {level} for {choice}")),
        }
    }

    pub fn level_options(&self) -> Vec<Value> {
        let option = |level| json!({"value": level, "label": level});
        self.levels.iter().map(option).collect()
    }

    /// This model as an entry of `settings.model.available`.
    pub fn listing(&self) -> Value {
        let reasoning =
            (self.default_level.as_ref()).map(|level| json!({"levels": self.level_options(), "defaultLevel": level}));
        present(json!({
            "ref": {"providerId": self.provider, "modelId": self.id},
            "label": self.id,
            "contextWindow": self.context_window,
            "maxOutputTokens": 128_000,
            "reasoning": reasoning,
            "properties": {
                "inputFormat": {"supportsText": true, "supportsImage": self.sees_images, "supportsPdf": false},
                "outputFormat": {"supportsText": true},
            },
        }))
    }
}

impl Choice {
    pub fn reference(&self) -> Value {
        json!({"providerId": self.provider, "modelId": self.id})
    }

    pub fn selection(&self, profile: Profile) -> Value {
        let mut selection = self.reference();
        if let (Some(level), false) = (&self.level, profile == Profile::Registry) {
            selection["options"] = json!({"reasoningLevel": level});
        }
        selection
    }
}

impl From<&Selection> for Choice {
    fn from(selection: &Selection) -> Self {
        let options = selection.options.as_ref();
        let level = options.and_then(|options| options.reasoning_level.as_ref());
        Self {
            provider: selection.provider_id.to_string(),
            id: selection.model_id.to_string(),
            level: level.map(Name::to_string),
        }
    }
}

impl std::fmt::Display for Choice {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.provider, self.id)
    }
}

impl ProviderRule {
    /// The rule's models, or none if the provider is not usable.
    fn models(&self, profile: Profile) -> Vec<Model> {
        let config = &self.config;
        let templated = matches!(self.template_id.as_deref(), Some("zai-api" | "bigmodel-api"));
        let key = config.access.as_ref().and_then(|a| a.api_key.as_deref());
        // The first file engines drop any rule that has an `enabled` key.
        let enabled = self.enabled.is_none_or(|on| on && profile == Profile::V4_0);
        let usable = enabled
            && config.group.is_some()
            && (templated || config.api.is_some())
            && key.is_some_and(|key| !key.trim().is_empty())
            && !self.provider_id.starts_with("account:");
        if !usable {
            return Vec::new();
        }
        let mut ids = match templated {
            true => vec!["GLM-5.3", "GLM-5.3-Flash"],
            false => Vec::new(),
        };
        for id in config.personal_model_ids.iter().flatten() {
            if !ids.contains(&&**id) {
                ids.push(id);
            }
        }
        let model = |id| Model { api_key: key.map(str::to_owned), ..Model::built_in(&self.provider_id, id) };
        ids.into_iter().map(model).collect()
    }
}

words! {
    "kebab-case" Group { StandardPersonal }
    "kebab-case" AccessKind { ApiKey, ZhipuCodingPlanApiKey }
    "kebab-case" ApiFormat { AnthropicMessages, OpenaiChatCompletions, OpenaiResponses }
    "kebab-case" ProviderKind { Anthropic, Openai, OpenaiCompatible }
}

strict_objects! {
    Selection {
        provider_id: Name,
        model_id: Name,
        options: Option<SelectionOptions>,
        variant: Option<Name>,
    }
    SelectionOptions { reasoning_level: Option<Name> }

    ProviderFile { schema_version: u64, config: FileConfig }
    FileConfig {
        provider_config_rules: ProviderRules,
        model_config_rules: ModelRules,
        default_model_selection: Option<Selection>,
        provider_order: Option<Vec<Name>>,
    }
    ProviderRules { provider_rules: Vec<ProviderRule> }
    ProviderRule {
        provider_id: Name,
        template_id: Option<Name>,
        provider_name: Option<Name>,
        enabled: Option<bool>,
        config: RuleConfig,
    }
    RuleConfig {
        group: Option<Group>,
        access: Option<Access>,
        api: Option<Api>,
        personal_model_ids: Option<Vec<Name>>,
        model_order: Option<Vec<Name>>,
    }
    Access { #[serde(rename = "type")] kind: AccessKind, api_key: Option<String> }
    Api {
        #[serde(rename = "type")]
        format: ApiFormat,
        base_url: Name,
        headers: Option<BTreeMap<String, String>>,
    }
    ModelRules { provider_model_rules: Vec<ModelRule>, manual_provider_model_rules: Vec<ModelRule> }
    ModelRule { provider_id: Name, model_id: Name, config: Map<String, Value> }

    PushedProvider {
        provider_id: Name,
        kind: ProviderKind,
        #[serde(rename = "baseURL")]
        base_url: Option<Name>,
        api_key: Option<PushedKey>,
        models: List<PushedModel, 1>,
        label: Option<Name>,
        source: Option<Name>,
        api_format: Option<ApiFormat>,
    }
    PushedModel {
        model_id: Name,
        context_window: Option<u64>,
        max_output_tokens: Option<u64>,
        reasoning: Option<PushedReasoning>,
    }
    PushedReasoning { enabled: bool, levels: Vec<PushedLevel>, default_level: Option<String> }
    PushedLevel { value: Name, label: Name }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(tag = "source", rename_all = "lowercase", deny_unknown_fields)]
pub enum PushedKey {
    Inline { value: Name },
    Env { name: Name },
}
