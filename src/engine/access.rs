//! Finds the key, and decides which providers the engine is given.

use std::env;
use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use url::Url;
use zcode_bridge_protocol::zcode::providers::{
    Api, ApiKeyAccess, DesktopConfig, DesktopSettings, Key, KeySource, OwnProviderFile, Provider, ProviderFile,
    ProviderModel, ProviderRule, Registry, RuleConfig,
};

use super::models::{KNOWN_MODELS, description, split_model_name};
use super::{EngineError, EngineSettings, Program};
use crate::mask::Mask;

pub const DEFAULT_KEY_VARIABLE: &str = "ZCODE_APPSERVER_KEY";
pub const ZAI_KEY_VARIABLE: &str = "ZAI_API_KEY";
/// Where `login` keeps the key, in the state directory.
pub const LOGIN_FILE: &str = "api-key";
pub(super) const PROVIDER_FILE_VARIABLE: &str = "ZCODE_PERSONAL_PROVIDER_CONFIG_FILE";

const DEFAULT_PROVIDER_ID: &str = "z";
const ZAI_URL: &str = "https://api.z.ai/api/anthropic";
/// The endpoints for which the engine has a template, with its models' true limits.
const TEMPLATES: [(&str, &str); 2] = [(ZAI_URL, "zai-api"), ("https://open.bigmodel.cn/api/anthropic", "bigmodel-api")];

/// The keys that this machine offers, and which of them the engine gets.
#[derive(Debug, Clone)]
pub struct Access {
    pub origin: KeyOrigin,
    /// Every key in it is inline. It is empty when we have no key to give.
    pub(super) registry: Registry,
    /// Every key that was seen, used or not: the agent can read them all.
    secrets: Vec<Key>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum KeyOrigin {
    Registry,
    Variable(String),
    Login(PathBuf),
    /// The engine reads this file itself.
    OwnProviderFile(PathBuf),
    DesktopConfig(PathBuf),
    /// The fake engine checks only that there is one.
    Placeholder,
    None,
}

impl fmt::Display for KeyOrigin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Registry => f.write_str("the registry from --registry-fd"),
            Self::Variable(name) => write!(f, "the variable {name}"),
            Self::Login(path) => write!(f, "`zcode-bridge login` ({})", path.display()),
            Self::OwnProviderFile(path) => write!(f, "ZCode's provider file ({})", path.display()),
            Self::DesktopConfig(path) => write!(f, "the old desktop configuration ({})", path.display()),
            Self::Placeholder => f.write_str("a placeholder for the fake engine"),
            Self::None => f.write_str("nowhere"),
        }
    }
}

struct Candidate {
    origin: KeyOrigin,
    key: Key,
    base_url: String,
}

impl Access {
    /// `model` matters because its prefix names the provider, and a custom endpoint must list it.
    pub fn resolve(settings: &EngineSettings, model: Option<&str>, state_dir: &Path) -> Result<Self, EngineError> {
        let chosen_url = settings.provider.base_url.as_ref();
        let base_url = chosen_url.map_or(ZAI_URL, |url| url.as_str().trim_end_matches('/'));
        let candidate = |origin, key: Option<String>| {
            let key = Key(key?.trim().to_owned());
            (!key.0.is_empty()).then(|| Candidate { origin, key, base_url: base_url.to_owned() })
        };
        let from_variable = |name: &str| candidate(KeyOrigin::Variable(name.to_owned()), env::var(name).ok());
        let login_file = state_dir.join(LOGIN_FILE);

        let variable = settings.provider.key_variable.as_deref();
        let named = from_variable(variable.unwrap_or(DEFAULT_KEY_VARIABLE));
        let (desktop_dir, is_rehearsal) = (desktop_dir(), matches!(settings.program, Program::Fake { .. }));
        let desktop = desktop_keys(&desktop_dir);
        let has_its_own = is_rehearsal
            || settings.provider.registry.is_some()
            || (variable.is_none() && desktop.iter().any(|stored| may_go_to(stored, chosen_url)));
        let is_for_another_host = |url: &&Url| variable.is_some() || !is_plan_host(url);
        if let (Some(url), None, false) = (chosen_url.filter(is_for_another_host), &named, has_its_own) {
            // Falling back would send a Z.ai key to a host that was meant to get another.
            let name = variable.unwrap_or(DEFAULT_KEY_VARIABLE);
            return Err(EngineError::NoKeyForHost { url: url.to_string(), variable: name.to_owned() });
        }
        let login = candidate(KeyOrigin::Login(login_file.clone()), fs::read_to_string(&login_file).ok());
        let has_named = named.is_some();
        let mut given: Vec<Candidate> = [named, from_variable(ZAI_KEY_VARIABLE), login].into_iter().flatten().collect();
        let (own_file, own_keys) = own_provider_file(&desktop_dir);

        let mut secrets = own_keys.clone();
        secrets.extend(given.iter().chain(&desktop).chain(&from_variable(DEFAULT_KEY_VARIABLE)).map(|c| c.key.clone()));
        if let Some(registry) = &settings.provider.registry {
            let registry = with_inline_keys(registry.clone(), &given)?;
            secrets.extend(registry.providers.iter().filter_map(key_of).cloned());
            return Ok(Self { origin: KeyOrigin::Registry, registry, secrets });
        }

        if !has_named && chosen_url.is_some_and(|url| !is_plan_host(url)) {
            given.clear();
        }
        let own_file_serves = given.is_empty() && chosen_url.is_none() && !own_keys.is_empty();
        let best = match settings.program {
            Program::Fake { .. } => candidate(KeyOrigin::Placeholder, Some("no-key-needed".to_owned())),
            _ => given.into_iter().next().or_else(|| {
                let mut fitting = desktop.into_iter().filter(|stored| may_go_to(stored, chosen_url));
                let stored = fitting.next()?;
                Some(if chosen_url.is_some() { Candidate { base_url: base_url.to_owned(), ..stored } } else { stored })
            }),
        };
        let origin = match &best {
            Some(best) if best.origin == KeyOrigin::Placeholder || !own_file_serves => best.origin.clone(),
            _ if own_file_serves => KeyOrigin::OwnProviderFile(own_file),
            _ => KeyOrigin::None,
        };
        let providers = best.into_iter().map(|best| provider(best, settings, model)).collect();
        let generated_at = jiff::Timestamp::now().as_millisecond();
        Ok(Self {
            origin,
            registry: Registry { revision: "zcode-bridge".to_owned(), generated_at, providers },
            secrets,
        })
    }

    pub fn mask(&self) -> Mask {
        Mask::new(self.secrets.iter().map(|key| &key.0))
    }

    /// The key that pays for the engine's work, and the endpoint that it is for. `None` in a
    /// rehearsal, and where the engine reads a key of its own.
    pub fn key(&self) -> Option<(&Key, &str)> {
        let is_ours = !matches!(self.origin, KeyOrigin::Placeholder | KeyOrigin::OwnProviderFile(_));
        let provider = self.registry.providers.first().filter(|_| is_ours)?;
        Some((key_of(provider)?, &provider.base_url))
    }

    /// The names of the variables that no child of ours may inherit, since they hold a key.
    pub fn secret_variables(&self) -> Vec<String> {
        let mask = self.mask();
        let holds_key =
            |value: &str| mask.apply(value) != value || self.secrets.iter().any(|key| key.0 == value.trim());
        env::vars_os()
            .filter(|(_, value)| holds_key(&value.to_string_lossy()))
            .map(|(name, _)| name.to_string_lossy().into_owned())
            .collect()
    }

    /// The providers in the form that a file engine reads, unless it reads the user's own file.
    pub(super) fn provider_file(&self) -> Option<ProviderFile<'_>> {
        let ours = !matches!(self.origin, KeyOrigin::OwnProviderFile(_) | KeyOrigin::None);
        ours.then(|| ProviderFile::new(self.registry.providers.iter().filter_map(provider_rule).collect()))
    }
}

fn provider(Candidate { key, base_url, .. }: Candidate, settings: &EngineSettings, model: Option<&str>) -> Provider {
    let (prefix, model) = model.map(split_model_name).unzip();
    // Ids that begin with `account:` belong to the desktop's sign-in.
    let id = prefix.flatten().or(settings.provider.id.as_deref()).filter(|id| !id.starts_with("account:"));
    // A name that is not known is a slip, unless the user also named the endpoint that serves it.
    let unlisted = model.filter(|model| {
        settings.provider.base_url.is_some() && !KNOWN_MODELS.iter().any(|known| known.eq_ignore_ascii_case(model))
    });
    let models = KNOWN_MODELS.into_iter().chain(unlisted);
    Provider {
        provider_id: id.unwrap_or(DEFAULT_PROVIDER_ID).to_owned(),
        kind: "anthropic".to_owned(),
        base_url,
        api_key: KeySource::Inline { value: key },
        models: models.map(|id| ProviderModel { model_id: id.to_owned(), rest: description(id) }).collect(),
        rest: Default::default(),
    }
}

fn provider_rule(provider: &Provider) -> Option<ProviderRule<'_>> {
    let template_id = TEMPLATES.iter().find(|(url, _)| *url == provider.base_url).map(|&(_, id)| id);
    let r#type = if provider.kind == "anthropic" { "anthropic-messages" } else { "openai-chat-completions" };
    let config = RuleConfig {
        access: ApiKeyAccess { api_key: key_of(provider)? },
        api: template_id.is_none().then_some(Api { r#type, base_url: &provider.base_url }),
        personal_model_ids: provider.models.iter().map(|model| model.model_id.as_str()).collect(),
    };
    Some(ProviderRule { provider_id: &provider.provider_id, template_id, config })
}

fn key_of(provider: &Provider) -> Option<&Key> {
    match &provider.api_key {
        KeySource::Inline { value } => Some(value),
        KeySource::Env { .. } => None,
    }
}

/// The engine's environment holds no key, so a registry cannot refer to it.
fn with_inline_keys(mut registry: Registry, given: &[Candidate]) -> Result<Registry, EngineError> {
    for provider in &mut registry.providers {
        if let KeySource::Env { name } = &provider.api_key {
            let set = env::var(name).ok().filter(|key| !key.trim().is_empty()).map(|key| Key(key.trim().to_owned()));
            let usual = given.first().filter(|_| name == DEFAULT_KEY_VARIABLE).map(|given| given.key.clone());
            let missing = || EngineError::NoKey(format!(": the registry names the variable {name}, which is empty"));
            provider.api_key = KeySource::Inline { value: set.or(usual).ok_or_else(missing)? };
        }
    }
    Ok(registry)
}

/// A stored key goes only to the host that it was stored for. With no host
/// chosen, that must be a Coding Plan endpoint: the Start Plan needs a browser.
fn may_go_to(stored: &Candidate, chosen: Option<&Url>) -> bool {
    Url::parse(&stored.base_url)
        .is_ok_and(|host| chosen.map_or(is_plan_host(&host), |url| url.origin() == host.origin()))
}

fn is_plan_host(url: &Url) -> bool {
    TEMPLATES.iter().any(|(endpoint, _)| Url::parse(endpoint).is_ok_and(|endpoint| endpoint.origin() == url.origin()))
}

/// `.zcode/v2`, wherever the user has moved it.
fn desktop_dir() -> PathBuf {
    let under = |base: PathBuf| base.join(".zcode/v2");
    let usual = under(env::var_os("ZCODE_DATA_BASE_DIR").map(PathBuf::from).or_else(env::home_dir).unwrap_or_default());
    let moved = read_json::<DesktopSettings>(&usual.join("setting.json")).data_base_dir;
    moved.filter(|base| base.is_absolute()).map_or(usual, under)
}

fn own_provider_file(desktop_dir: &Path) -> (PathBuf, Vec<Key>) {
    // A shell that the desktop app started may have inherited a path that is gone.
    let inherited = env::var_os(PROVIDER_FILE_VARIABLE).and_then(|path| fs::canonicalize(path).ok());
    let path = inherited.unwrap_or_else(|| desktop_dir.join("provider_config.json"));
    let rules = read_json::<OwnProviderFile>(&path).config.provider_config_rules.provider_rules;
    (path, rules.into_iter().map(|rule| rule.config.access.api_key).filter(|key| !key.0.trim().is_empty()).collect())
}

fn desktop_keys(desktop_dir: &Path) -> Vec<Candidate> {
    let path = env::var_os("ZCODE_DESKTOP_CONFIG").map_or_else(|| desktop_dir.join("config.json"), PathBuf::from);
    (read_json::<DesktopConfig>(&path).provider.0.into_iter())
        .filter(|entry| entry.enabled != Some(false) && entry.system_disabled_reason.is_empty())
        .filter(|entry| !entry.options.api_key.0.trim().is_empty())
        .map(|entry| Candidate {
            origin: KeyOrigin::DesktopConfig(path.clone()),
            key: entry.options.api_key,
            base_url: entry.options.base_url,
        })
        .collect()
}

/// These files are ZCode's, and only a fallback: one that cannot be read offers nothing.
fn read_json<T: DeserializeOwned + Default>(path: &Path) -> T {
    fs::read_to_string(path).ok().and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
}
