//! The engine generations, and the keys and methods that each one lacks.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::strict::Issue;

/// Which generation of ZCode to stand in for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Profile {
    /// Desktop 4.0, which reads its providers from files.
    #[default]
    #[serde(rename = "4.0")]
    V4_0,
    /// Desktop 3.14, which reads files too, and knows fewer keys.
    #[serde(rename = "3.14")]
    V3_14,
    /// CLI 0.16.5 of desktop 3.10, to which the host pushes its providers.
    #[serde(rename = "registry")]
    Registry,
}

impl Profile {
    pub(crate) fn cli_version(self) -> &'static str {
        match self {
            Self::V4_0 => "0.17.1",
            Self::V3_14 => "0.16.9",
            Self::Registry => "0.16.5",
        }
    }

    pub(crate) fn has_method(self, method: &str) -> bool {
        match method {
            "workspace/updateProviderRegistry" | "workspace/setDefaultModel" => self == Self::Registry,
            "runtime/capabilities"
            | "provider/refreshRegistry"
            | "skills/referenceCatalog"
            | "workspace/readPresentation" => self != Self::Registry,
            _ => true,
        }
    }

    /// Refuses what only another generation accepts. The parameter types
    /// describe all generations at once, so this check comes before them.
    pub(crate) fn check_keys(self, method: &str, params: &Value) -> Result<(), Issue> {
        let foreign = self.foreign_keys(method);
        let found: Vec<_> = foreign.into_iter().filter(|key| params.get(key).is_some()).collect();
        if !found.is_empty() {
            return Err(Issue::unrecognized(&found));
        }
        let foreign_in_model = match self {
            Self::Registry => "options",
            Self::V4_0 | Self::V3_14 => "variant",
        };
        for key in ["model", "modelSelection"] {
            if params[key].get(foreign_in_model).is_some() {
                return Err(Issue::unrecognized(&[foreign_in_model]).inside(key));
            }
        }
        if self != Self::V4_0 && params["mode"] == "guarded" {
            let modes = ["plan", "build", "edit", "yolo", "auto"];
            return Err(Issue::not_one_of(&modes).inside("mode"));
        }
        Ok(())
    }

    fn foreign_keys(self, method: &str) -> Vec<&'static str> {
        let mut keys = Vec::new();
        if self != Self::Registry {
            keys.push("runtimeModel");
        } else if method == "session/send" {
            keys.extend(["toolDenylist", "modelSelection"]);
        }
        if self != Self::V4_0 {
            keys.extend([
                "additionalDirectories",
                "agentAlwaysBackgroundEnabled",
                "appControlEnabled",
                "subagentRuntimeConfigEnabled",
                "toolSearchMode",
                "totalTokensReminderEnabled",
            ]);
        }
        keys
    }
}
