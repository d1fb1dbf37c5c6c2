//! Every integration test, linked into one binary.

#![allow(clippy::unwrap_used)]

mod auto_route;
mod control;
mod conversation;
mod crashes;
mod docs;
mod faults;
mod golden;
mod install_repo;
mod late_work;
mod mcp;
mod process_tree;
mod recordings;
mod run_packet;
mod set_up;
mod start_up;
mod supervision;
mod support;
mod terminal;
mod usage;
mod vision;
mod worktrees;
