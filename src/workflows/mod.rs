//! What the command line and the MCP server share.

pub mod accept;
pub mod audit_report;
pub mod diff;
pub mod files;
pub mod history;
pub mod install;
pub mod quota;
pub mod route;
pub mod run_packet;
pub mod sessions;
pub mod snapshot;
pub mod trial;
pub mod undo;
pub mod vision;
pub mod worktree;
