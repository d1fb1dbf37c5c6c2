//! `sessions`: the recorded sessions, or the turns of one.

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::output;
use super::state_dir::StateDirArg;
use crate::frontend::terminal::state_style;
use crate::frontend::terminal::text::{BOLD, CYAN, DIM, RED, Style, count, duration, paint, short_id, table};
use crate::workflows::sessions::{self, SessionSummary, Status, TurnSummary};

const PROMPT_COLUMNS: usize = 28;

#[derive(Debug, clap::Args)]
pub struct SessionsArgs {
    /// Show this session's turns. Its id, a unique prefix of that, or its name
    session: Option<String>,
    /// Only those in or below this directory
    #[arg(long, value_name = "DIR", conflicts_with = "session")]
    workspace: Option<PathBuf>,
    /// How many to list
    #[arg(long, value_name = "N", default_value = "20")]
    limit: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    state_dir: StateDirArg,
}

pub fn run(args: SessionsArgs) -> anyhow::Result<()> {
    let store = args.state_dir.open()?;
    let Some(query) = args.session else {
        let dir = super::values::directory(args.workspace.as_deref().unwrap_or(Path::new("/")))?;
        let sessions = sessions::recent(&store, &dir, args.limit)?;
        return if args.json { output::json(&json!({"sessions": sessions})) } else { output::text(list(&sessions)) };
    };
    let record = store.find_session(&query)?;
    let (turns, session) = (sessions::turns(&store, &record)?, sessions::summary(&store, record)?);
    if args.json {
        output::json(&json!({"session": session, "turns": turns}))
    } else {
        output::text(describe(&session, &turns))
    }
}

fn list(sessions: &[SessionSummary]) -> String {
    if sessions.is_empty() {
        return "No session has had a turn yet.".to_owned();
    }
    let row = |session: &SessionSummary| {
        let id = short_id(&session.session_id);
        let name = session.name.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
        let place =
            format!("{}{}", tilde(&session.workspace), if session.worktree.is_some() { " (worktree)" } else { "" });
        let last = session.last_turn.as_ref();
        [
            plain(format!("{id}{name}")),
            status(session.status),
            plain(age(session.updated_at)),
            plain(last.map_or(0, |turn| turn.turn)),
            last.map_or_else(|| plain("-"), verdict),
            plain(place),
        ]
    };
    table(["SESSION", "STATE", "AGE", "TURNS", "LAST VERDICT", "WORKSPACE"], sessions.iter().map(row))
}

fn describe(session: &SessionSummary, turns: &[TurnSummary]) -> String {
    let (style, state) = status(session.status);
    let mut lines = vec![format!("{} {}", paint(BOLD, &session.session_id), paint(style, state))];
    let facts = [
        ("name", session.name.clone()),
        ("workspace", Some(tilde(&session.workspace))),
        ("worktree", session.worktree.as_deref().map(tilde)),
    ];
    lines.extend(facts.into_iter().filter_map(|(label, fact)| Some(paint(DIM, format!("{label:10}{}", fact?)))));
    let row = |turn: &TurnSummary| {
        let prompt: String = turn.prompt.chars().take(PROMPT_COLUMNS).collect();
        [
            plain(turn.turn),
            verdict(turn),
            plain(format!("{}{}", turn.changed_count, if turn.undone { " undone" } else { "" })),
            plain(count(turn.tokens.total())),
            plain(duration(Duration::from_millis(turn.duration_ms))),
            plain(if prompt.len() < turn.prompt.len() { prompt + "…" } else { prompt }),
        ]
    };
    lines.push(table(["TURN", "VERDICT", "FILES", "TOKENS", "TIME", "PROMPT"], turns.iter().map(row)));
    lines.join("\n")
}

fn plain(text: impl ToString) -> (Style, String) {
    (Style::new(), text.to_string())
}

fn status(status: Status) -> (Style, String) {
    let (style, word) = match status {
        Status::Running => (CYAN.bold(), "running"),
        Status::Open => (Style::new(), "open"),
        Status::Closed => (DIM, "closed"),
        Status::Crashed => (RED.bold(), "crashed"),
    };
    (style, word.to_owned())
}

fn verdict(turn: &TurnSummary) -> (Style, String) {
    turn.state.map_or_else(|| plain("-"), |state| (state_style(state), state.to_string()))
}

fn age(time: Timestamp) -> String {
    match Timestamp::now().duration_since(time).as_secs().max(0) {
        seconds @ ..60 => format!("{seconds} s"),
        seconds @ ..3600 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} d", seconds / 86_400),
    }
}

fn tilde(path: &Path) -> String {
    let below_home = std::env::home_dir().and_then(|home| Some(Path::new("~").join(path.strip_prefix(home).ok()?)));
    below_home.as_deref().unwrap_or(path).display().to_string()
}
