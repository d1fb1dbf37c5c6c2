//! Hands work to ZCode and judges each turn by the files.

pub mod cli;
pub mod engine;
mod lines;
pub mod mask;
pub mod process;
pub mod store;
