//! Every integration test, linked into one binary.

#![allow(clippy::unwrap_used)]

mod auto_route;
mod control;
mod conversation;
mod faults;
mod install_repo;
mod late_work;
mod process_tree;
mod run_packet;
mod start_up;
mod supervision;
mod support;
mod usage;
mod vision;
