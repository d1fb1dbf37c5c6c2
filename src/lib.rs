//! Hands work to ZCode and judges each turn by the files.

pub mod cli;
pub mod engine;
pub mod frontend;
mod lines;
pub mod mask;
pub mod process;
pub mod session;
mod shell;
pub mod store;
pub mod supervisor;
pub mod workflows;
pub mod workspace;
