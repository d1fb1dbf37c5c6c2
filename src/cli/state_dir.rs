//! The `--state-dir` flag, which every command that uses the store shares.

use std::path::PathBuf;

use anyhow::Context;
use etcetera::BaseStrategy;

use crate::engine::{Access, EngineSettings};
use crate::store::Store;

#[derive(Debug, Clone, clap::Args)]
pub struct StateDirArg {
    /// Where sessions, turns and saved contents are kept [default: ~/.local/state/zcode-bridge]
    #[arg(long, env = "ZCODE_CLAW_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

impl StateDirArg {
    pub fn path(&self) -> anyhow::Result<PathBuf> {
        if let Some(dir) = &self.state_dir {
            return Ok(dir.clone());
        }
        let base = etcetera::base_strategy::Xdg::new().ok().and_then(|xdg| xdg.state_dir());
        Ok(base.context("there is no home directory. Pass --state-dir.")?.join("zcode-bridge"))
    }

    pub fn open(&self) -> anyhow::Result<Store> {
        Ok(Store::open(&self.path()?)?)
    }
}

/// The keys that a session would find. A command that starts no engine must still hide them.
pub fn usual_access(store: &Store) -> anyhow::Result<Access> {
    let mut settings = EngineSettings::default();
    let variables = ["ZCODE_BRIDGE_API_KEY_ENV", "ZCODE_APPSERVER_KEY_ENV"];
    settings.provider.key_variable = variables.into_iter().find_map(|name| std::env::var(name).ok());
    Ok(Access::resolve(&settings, None, store.dir())?)
}
