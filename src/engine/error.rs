//! Why the engine could not do what it was asked. Each message names its remedy.

use std::time::Duration;

use zcode_bridge_protocol::zcode::SessionId;

#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    #[error(
        "ZCode was not found{0}. Install the desktop app from https://zcode.z.ai, or point --zcode-bin or \
         ZCODE_BIN at its zcode.cjs. To try the bridge without ZCode, run `zcode-bridge demo`."
    )]
    NotFound(String),
    #[error("ZCode needs Node 22.13 or later, and {0}. Install a newer Node, or point --node-bin at one.")]
    NoRuntime(String),
    #[error(
        "ZCode has no API key that it can use{0}. A desktop sign-in alone is not enough. Create a Coding Plan key \
         at https://z.ai/manage-apikey/apikey-list, then run `zcode-bridge login` or set ZAI_API_KEY."
    )]
    NoKey(String),
    #[error("There is no key for {url}, and a Z.ai key is not sent there unasked. Put that host's key in {variable}.")]
    NoKeyForHost { url: String, variable: String },
    #[error(
        "ZCode did not accept the provider `{0}`, so it lists no model for it. Check --base-url and \
         --provider-id, and run `zcode-bridge doctor`."
    )]
    ProviderRefused(String),
    #[error(
        "ZCode does not list the model `{name}`. Choose one of: {listed}. For a model that it does not know, \
         name the model's endpoint with --base-url."
    )]
    UnknownModel { name: String, listed: String },
    #[error("ZCode has no session {0}. Run `zcode-bridge sessions` to list them, or start a new one without --resume.")]
    UnknownSession(SessionId),
    #[error("{0}")]
    Setting(String),
    #[error("ZCode refused {method}: {message} (error {code}).")]
    Refused { method: &'static str, code: i64, message: String },
    #[error("ZCode did not answer {method} within {} s.", limit.as_secs_f32())]
    Silent { method: &'static str, limit: Duration },
    /// Says how it ended, with its last words.
    #[error("{0}")]
    Gone(String),
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: std::io::Error },
}

impl EngineError {
    pub(super) fn io(action: impl Into<String>) -> impl FnOnce(std::io::Error) -> Self {
        |cause| Self::Io { action: action.into(), cause }
    }

    pub(super) fn code(&self) -> Option<i64> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Whether the engine refused the request with a message that holds `word`.
    pub(super) fn names(&self, word: &str) -> bool {
        matches!(self, Self::Refused { message, .. } if message.contains(word))
    }
}
