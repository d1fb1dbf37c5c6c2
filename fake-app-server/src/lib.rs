//! A strict, scripted stand-in for `zcode app-server`.
//!
//! It refuses what the real engine refuses, really writes files and runs
//! commands, and plays a [`Scenario`] where a model would be. It shares no
//! types with the bridge, so that the two cannot agree on a mistake.
//! `docs/fake-engine.md` is the manual.

mod attachments;
mod engine;
mod host;
mod json;
mod launch;
mod mcp;
mod methods;
mod params;
mod process;
mod profile;
mod providers;
mod refusal;
pub mod scenario;
mod server;
mod session;
mod snapshot;
mod store;
mod strict;
mod turn;

pub use launch::run;
pub use profile::Profile;
pub use scenario::{Scenario, ScenarioError};
pub use store::stored_prompts;
