//! What the command line and the MCP server share.

pub mod audit_report;
pub mod diff;
pub mod history;
pub mod snapshot;
pub mod undo;
