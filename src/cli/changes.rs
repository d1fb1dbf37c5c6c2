//! `diff`, `undo` and `accept`: looking at, reversing and landing what recorded turns changed.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use super::output;
use super::state_dir::{StateDirArg, usual_access};
use crate::frontend::terminal::{accepted, changes, undone};
use crate::supervisor::Direction;
use crate::workflows::history::History;

#[derive(Debug, clap::Args)]
pub struct SessionArg {
    /// Its id, a unique prefix of that, or its name, as `sessions` lists them
    session: String,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    state_dir: StateDirArg,
}

impl SessionArg {
    pub fn history(&self) -> anyhow::Result<History> {
        let store = self.state_dir.open()?;
        Ok(History::open(&store, store.find_session(&self.session)?.key, usual_access(&store)?.mask())?)
    }
}

#[derive(Debug, clap::Args)]
pub struct DiffArgs {
    #[command(flatten)]
    session: SessionArg,
    /// Only this turn [default: all that has not been undone]
    #[arg(long, value_name = "N")]
    turn: Option<u32>,
}

#[derive(Debug, clap::Args)]
pub struct UndoArgs {
    #[command(flatten)]
    session: SessionArg,
    /// This turn [default: the last whose changes stand]
    #[arg(long, value_name = "N")]
    turn: Option<u32>,
    /// Undo an undo
    #[arg(long)]
    redo: bool,
    /// Even if someone else may have made some of the turn's changes
    #[arg(long)]
    force: bool,
}

#[derive(Debug, clap::Args)]
pub struct AcceptArgs {
    #[command(flatten)]
    session: SessionArg,
    /// Drop the work and its worktree instead
    #[arg(long)]
    discard: bool,
    /// Land the work although a turn failed; a conflict is still refused
    #[arg(long, conflicts_with = "discard")]
    force: bool,
}

pub fn diff(args: DiffArgs) -> anyhow::Result<ExitCode> {
    let files = args.session.history()?.diff(args.turn)?;
    if args.session.json {
        output::json(&serde_json::json!({ "files": files }))?;
    } else if io::stdout().is_terminal() {
        output::text(changes(&files))?;
    } else {
        // Byte for byte, so that `git apply` takes it.
        let _ = files
            .iter()
            .try_for_each(|file| io::stdout().write_all(file.exact.as_deref().unwrap_or(file.patch.as_bytes())));
    }
    Ok(ExitCode::SUCCESS)
}

pub fn undo(args: UndoArgs) -> anyhow::Result<ExitCode> {
    let direction = if args.redo { Direction::Redo } else { Direction::Undo };
    let moved = args.session.history()?.undo(args.turn, direction, args.force)?;
    if args.session.json { output::json(&moved) } else { output::text(undone(&moved)) }?;
    Ok(output::exit_code(moved.skipped.is_empty()))
}

pub fn accept(args: AcceptArgs) -> anyhow::Result<()> {
    let history = args.session.history()?;
    let outcome = if args.discard { history.discard() } else { history.accept(args.force) }?;
    if args.session.json { output::json(&outcome) } else { output::text(accepted(&outcome)) }
}
