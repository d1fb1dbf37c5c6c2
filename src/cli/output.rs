//! What commands print. A closed standard output ends them quietly.

use std::io::{self, Write};
use std::process::ExitCode;

use serde::Serialize;

/// With sorted keys and an indent of two, as zcode-supervisor writes it.
pub fn pretty(value: &impl Serialize) -> anyhow::Result<String> {
    let mut value = serde_json::to_value(value)?;
    value.sort_all_objects();
    Ok(format!("{value:#}\n"))
}

pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    quietly(io::stdout().write_all(pretty(value)?.as_bytes()))
}

/// Prints styled text, without its colours where they are not wanted.
pub fn text(text: impl std::fmt::Display) -> anyhow::Result<()> {
    quietly(anstream::stdout().write_all(format!("{text}\n").as_bytes()))
}

pub fn quietly(written: io::Result<()>) -> anyhow::Result<()> {
    Ok(written.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })?)
}

pub fn exit_code(ok: bool) -> ExitCode {
    if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// For the commands whose callers read only JSON: an error is printed as JSON too.
pub fn errors_as_json(outcome: anyhow::Result<ExitCode>) -> anyhow::Result<ExitCode> {
    outcome.or_else(|error| {
        json(&serde_json::json!({"ok": false, "error": format!("{error:#}")})).map(|()| ExitCode::FAILURE)
    })
}
