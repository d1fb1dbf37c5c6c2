//! The work behind the commands and the MCP tools.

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

/// As zcode-supervisor writes a time.
pub fn format_time(time: jiff::Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%S+00:00").to_string()
}
