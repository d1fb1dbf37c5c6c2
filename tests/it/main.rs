//! Every integration test, linked into one binary.

#![allow(clippy::unwrap_used)]

mod process_tree;
mod support;
