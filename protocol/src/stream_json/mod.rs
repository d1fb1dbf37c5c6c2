//! Claude-style stream-json, as Claw and the Claude Agent SDKs speak it.

pub mod control;
pub mod input;
pub mod output;
