//! What the user can choose about the engine.

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::PathBuf;

pub use zcode_bridge_protocol::zcode::providers::Registry;

#[derive(Debug, Clone, Default)]
pub struct EngineSettings {
    pub program: Program,
    pub node: Option<PathBuf>,
    pub extra_args: Vec<OsString>,
    pub surface: Surface,
    /// On macOS, tell the desktop app about new sessions.
    pub desktop_refresh: bool,
    pub max_tool_concurrency: Option<NonZeroU32>,
    pub provider: ProviderSettings,
    /// Give the engine a home of its own, with these skill directories.
    pub isolated: Option<Vec<PathBuf>>,
}

#[derive(Debug, Clone, Default)]
pub enum Program {
    /// Look on `PATH`, then where the desktop app installs.
    #[default]
    Search,
    At(PathBuf),
    /// The built-in stand-in, which calls no model.
    Fake {
        scenario: Option<PathBuf>,
    },
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Surface {
    #[default]
    Desktop,
    Terminal,
}

impl Surface {
    pub fn name(self) -> &'static str {
        match self {
            Self::Desktop => "desktop",
            Self::Terminal => "terminal",
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct ProviderSettings {
    pub id: Option<String>,
    pub base_url: Option<url::Url>,
    /// The name of the variable that holds the key.
    pub key_variable: Option<String>,
    /// Used in place of the three above.
    pub registry: Option<Registry>,
}
