//! Matches what the user asked for to the models and reasoning levels that the engine lists.

use serde_json::json;
use zcode_bridge_protocol::zcode::providers::Provider;
use zcode_bridge_protocol::zcode::snapshot::ListedModel;

use super::{EngineError, Opaque};

pub const DEFAULT_MODEL: &str = KNOWN_MODELS[0];
/// Offered to the engine with our key. A file engine adds the newer ones that it knows.
pub(super) const KNOWN_MODELS: [&str; 10] = [
    "GLM-5.3",
    "GLM-5.3-Flash",
    "GLM-5.2",
    "GLM-5.1",
    "GLM-5",
    "GLM-5-Turbo",
    "GLM-4.7",
    "GLM-4.6",
    "GLM-4.5",
    "GLM-4.5-Air",
];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Model {
    pub provider: String,
    pub id: String,
    pub context_window: Option<u64>,
    /// `None` where the engine does not say.
    pub sees_images: Option<bool>,
    pub reads_pdfs: Option<bool>,
    levels: Vec<String>,
    default_level: Option<String>,
}

/// How hard the model should think, in Claude's words.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Effort {
    Low,
    Medium,
    High,
    Xhigh,
    Max,
    Ultra,
}

#[derive(Debug, Clone, Default)]
pub struct ModelWish {
    /// In any letter case, with or without `provider/`. It must be listed.
    pub name: Option<String>,
    /// Without a name, this one is used if it is still listed.
    pub remembered: Option<String>,
    pub effort: Option<Effort>,
}

/// The models that can be used. Never empty.
#[derive(Debug, Clone)]
pub struct Models(Vec<Model>);

impl Models {
    /// Leaves out the desktop's `account:` providers, whose sign-in we cannot use,
    /// and, where we gave providers, everyone else's.
    pub(super) fn listed(available: Vec<ListedModel>, ours: &[Provider]) -> Option<Self> {
        let usable = |model: &ListedModel| {
            let provider = &model.r#ref.provider_id;
            let is_ours = ours.is_empty() || ours.iter().any(|given| given.provider_id == *provider);
            is_ours && model.disabled_reason.is_none() && !provider.starts_with("account:")
        };
        Self::new(available.into_iter().filter(usable).map(|model| Model {
            provider: model.r#ref.provider_id,
            id: model.r#ref.model_id,
            context_window: model.context_window,
            sees_images: model.properties.input_format.supports_image,
            reads_pdfs: model.properties.input_format.supports_pdf,
            levels: model.reasoning.levels.into_iter().map(|level| level.value).collect(),
            default_level: model.reasoning.default_level,
        }))
    }

    /// The models of a registry that we push, before the engine has listed any.
    pub(super) fn pushed(providers: &[Provider]) -> Option<Self> {
        Self::new(providers.iter().flat_map(|provider| {
            provider.models.iter().map(|model| Model {
                provider: provider.provider_id.clone(),
                id: model.model_id.clone(),
                ..Model::default()
            })
        }))
    }

    fn new(models: impl Iterator<Item = Model>) -> Option<Self> {
        let models: Vec<Model> = models.collect();
        (!models.is_empty()).then_some(Self(models))
    }

    pub fn all(&self) -> &[Model] {
        &self.0
    }

    pub fn choose(&self, wish: &ModelWish) -> Result<&Model, EngineError> {
        match &wish.name {
            Some(name) => self.find(name).ok_or_else(|| EngineError::UnknownModel {
                name: name.clone(),
                listed: self.0.iter().map(|model| model.id.as_str()).collect::<Vec<_>>().join(", "),
            }),
            None => {
                let remembered = wish.remembered.as_deref().and_then(|name| self.find(name));
                Ok(remembered.or_else(|| self.find(DEFAULT_MODEL)).unwrap_or(&self.0[0]))
            }
        }
    }

    fn find(&self, name: &str) -> Option<&Model> {
        let (provider, id) = split_model_name(name);
        let named = self.0.iter().filter(|model| [id, name].iter().any(|id| model.id.eq_ignore_ascii_case(id)));
        named.min_by_key(|model| provider.is_some_and(|provider| !model.provider.eq_ignore_ascii_case(provider)))
    }
}

impl Model {
    /// The lowest level that is at least `effort`, or else the highest; with no
    /// effort, the model's own default. `None` for a model without levels.
    pub(super) fn level(&self, effort: Option<Effort>) -> Option<&str> {
        if let (None, Some(default)) = (effort, &self.default_level) {
            return Some(default);
        }
        let rank = |level: &&String| match level.as_str() {
            "disabled" | "none" | "off" => None,
            other => Some(clap::ValueEnum::from_str(other, true).unwrap_or(Effort::High)),
        };
        let wanted = Some(effort.unwrap_or(Effort::High));
        let enough = self.levels.iter().filter(|level| rank(level) >= wanted).min_by_key(rank);
        enough.or_else(|| self.levels.iter().max_by_key(rank)).map(String::as_str)
    }
}

/// What a registry engine is told of a model. Untold, it offers only thinking or none, and a small window.
pub(super) fn description(id: &str) -> serde_json::Map<String, Opaque> {
    let levels = match id {
        "GLM-5.3" | "GLM-5.3-Flash" => ["low", "high", "max"],
        "GLM-5.2" => ["disabled", "high", "max"],
        _ => return serde_json::Map::new(),
    };
    let levels = levels.map(|level| json!({"value": level, "label": level}));
    let facts = [
        ("contextWindow", json!(1_000_000)),
        ("reasoning", json!({"enabled": true, "levels": levels, "defaultLevel": "max"})),
    ];
    facts.into_iter().map(|(key, fact)| (key.to_owned(), fact)).collect()
}

/// Splits `provider/model` at the last slash.
pub(super) fn split_model_name(name: &str) -> (Option<&str>, &str) {
    name.rsplit_once('/').map_or((None, name), |(provider, id)| (Some(provider).filter(|p| !p.is_empty()), id))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_effort_maps_to_a_level_that_the_model_lists() {
        for (levels, effort, expected) in [
            ("low high max", Some(Effort::Medium), Some("high")),
            ("low high max", Some(Effort::Xhigh), Some("max")),
            ("low high max", Some(Effort::Ultra), Some("max")),
            ("low high max", None, Some("high")),
            ("disabled high max", Some(Effort::Low), Some("high")),
            ("disabled enabled", Some(Effort::Max), Some("enabled")),
            ("", Some(Effort::Max), None),
        ] {
            let model = Model { levels: levels.split_whitespace().map(String::from).collect(), ..Model::default() };
            assert_eq!(model.level(effort), expected, "{levels} {effort:?}");
        }
    }

    #[test]
    fn a_prefix_chooses_among_providers_but_need_not_match() {
        let model = |provider: &str| Model { provider: provider.into(), id: "GLM-5.3".into(), ..Model::default() };
        let models = Models(vec![model("a"), model("b")]);
        for (name, provider) in [("glm-5.3", "a"), ("B/glm-5.3", "b"), ("zai/GLM-5.3", "a")] {
            assert_eq!(models.find(name).unwrap().provider, provider);
        }
        assert_eq!(models.find("glm-5"), None);
    }
}
