//! Every integration test, linked into one binary.

#![allow(clippy::unwrap_used)]

mod control;
mod conversation;
mod faults;
mod late_work;
mod process_tree;
mod start_up;
mod supervision;
mod support;
