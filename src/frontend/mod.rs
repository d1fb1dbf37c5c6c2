//! The ways to drive a session. Each turns its client's input into commands and
//! the session's events into output; none talks to the engine or holds turn logic.

mod ending;
mod exit;
pub mod mcp;
pub mod stream_json;
pub mod terminal;

pub use ending::{Endings, SHUTDOWN_LIMIT};
pub use exit::Exit;
