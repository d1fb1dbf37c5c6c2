//! The two wires of zcode-bridge as Rust types. Nothing here does I/O.
//!
//! What we write is strict: an absent option is left out, never `null`. What we
//! read from the engine is lenient: a field that is missing or has another type
//! takes its default, and unknown fields, kinds and events are passed over.

#[macro_use]
mod lenient;

pub mod line;
pub mod stream_json;
pub mod zcode;

/// JSON whose shape belongs to someone else, such as a tool's input or an MCP message.
pub type Opaque = serde_json::Value;
