//! `usage`: what the recorded turns cost, and how many of them passed.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::num::NonZeroU16;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;

use comfy_table::{CellAlignment, Table, presets};
use jiff::tz::TimeZone;
use jiff::{ToSpan, ZonedDateTime};
use serde::Serialize;

use super::model_args::ModelArgs;
use super::output;
use super::run_args::QuotaArgs;
use super::state_dir::StateDirArg;
use crate::engine::Access;
use crate::frontend::terminal::text::{count, duration, harmless};
use crate::session::Settings;
use crate::store::{Store, UsageGroup, UsageTotals};
use crate::workflows::quota::{Reading, Snapshot, Window};

#[derive(Debug, clap::Args)]
pub struct UsageArgs {
    /// Count only the last N days, today included [default: all]
    #[arg(long, value_name = "N")]
    days: Option<NonZeroU16>,
    /// Also ask the provider how much of the plan is used
    #[arg(long)]
    quota: bool,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    /// Print each turn as a line of JSON, oldest first
    #[arg(long, conflicts_with_all = ["json", "quota"])]
    export: bool,
    #[command(flatten)]
    state_dir: StateDirArg,
    #[command(flatten)]
    provider: QuotaArgs,
    #[command(flatten)]
    model: ModelArgs,
}

#[derive(Serialize)]
struct Summary {
    total: Line,
    by_day: BTreeMap<String, Line>,
    by_model: BTreeMap<String, Line>,
    by_state: BTreeMap<String, Line>,
    #[serde(skip_serializing_if = "Option::is_none")]
    quota: Option<Snapshot>,
}

#[derive(Default, Serialize)]
struct Line {
    #[serde(flatten)]
    totals: UsageTotals,
    /// The share of finished turns that ended in `success`.
    pass_rate: Option<f64>,
}

pub fn run(args: UsageArgs) -> anyhow::Result<()> {
    let store = args.state_dir.open()?;
    let since = args.days.and_then(start_of_last).unwrap_or(0);
    if args.export {
        return export(&store, since);
    }
    let quota = args.quota.then(|| ask_quota(&args, &store)).transpose()?;
    let summary = Summary::new(&store.usage(since)?, quota);
    if args.json { output::json(&summary) } else { output::text(summary.for_people()) }
}

/// `None` if that is before the calendar begins.
fn start_of_last(days: NonZeroU16) -> Option<i64> {
    let first = ZonedDateTime::now().checked_sub(i32::from(days.get() - 1).days()).ok()?;
    Some(first.start_of_day().ok()?.timestamp().as_millisecond())
}

fn ask_quota(args: &UsageArgs, store: &Store) -> anyhow::Result<Snapshot> {
    let mut settings = Settings::new(PathBuf::new());
    args.model.clone().apply(&mut settings)?;
    let access = Access::resolve(&settings.engine, settings.model.as_deref(), store.dir())?;
    Ok(args.provider.query(None).ask(&access))
}

fn export(store: &Store, since: i64) -> anyhow::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let failure = store.each_usage_entry(since, |entry| {
        let written = serde_json::to_writer(&mut out, &entry).map_err(io::Error::from).and_then(|()| writeln!(out));
        written.map_or_else(ControlFlow::Break, ControlFlow::Continue)
    })?;
    output::quietly(failure.map_or_else(|| out.flush(), Err))
}

impl Summary {
    fn new(groups: &[UsageGroup], quota: Option<Snapshot>) -> Self {
        let by = |key: fn(&UsageGroup) -> &str| {
            let mut lines = BTreeMap::<String, Line>::new();
            groups.iter().for_each(|group| lines.entry(key(group).to_owned()).or_default().add(group.totals));
            lines
        };
        let mut total = Line::default();
        groups.iter().for_each(|group| total.add(group.totals));
        Self {
            total,
            by_day: by(|group| &group.day),
            by_model: by(|group| if group.model.is_empty() { "unknown" } else { &group.model }),
            by_state: by(|group| group.state.as_deref().unwrap_or("unfinished")),
            quota,
        }
    }

    fn for_people(&self) -> String {
        let turns = if self.total.totals.turns == 0 { "No turns are recorded.".to_owned() } else { self.table() };
        [Some(turns), self.quota.as_ref().map(describe_quota)].into_iter().flatten().collect::<Vec<_>>().join("\n\n")
    }

    /// One table, so that the columns of its three parts line up.
    fn table(&self) -> String {
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        for (title, lines) in [("DAY", &self.by_day), ("MODEL", &self.by_model), ("STATE", &self.by_state)] {
            table.add_row([title, "TURNS", "PASSED", "INPUT", "CACHED", "OUTPUT", "TIME"]);
            table.add_rows(lines.iter().map(|(name, line)| line.cells(name))).add_row([""]);
        }
        table.add_row(self.total.cells("Total"));
        table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
        table.trim_fmt()
    }
}

impl Line {
    fn add(&mut self, more: UsageTotals) {
        self.totals += more;
        let UsageTotals { passed, finished, .. } = self.totals;
        self.pass_rate = (finished > 0).then(|| passed as f64 / finished as f64);
    }

    fn cells(&self, name: &str) -> [String; 7] {
        let UsageTotals { turns, passed, finished, tokens, duration_ms } = self.totals;
        [
            harmless(name),
            turns.to_string(),
            // Rounded down, so that 100% means every turn.
            (passed * 100).checked_div(finished).map_or_else(|| "-".to_owned(), |percent| format!("{percent}%")),
            count(tokens.input.saturating_add(tokens.cache_write)),
            count(tokens.cache_read),
            count(tokens.output),
            duration(Duration::from_millis(duration_ms)),
        ]
    }
}

fn describe_quota(snapshot: &Snapshot) -> String {
    let describe = |(name, window): (&str, Option<Window>)| {
        let Window { used_percent, resets_at } = window?;
        let local = resets_at.map(|time| time.to_zoned_datetime(TimeZone::system()));
        let reset = local.map(|time| time.strftime(", resets %F %H:%M %Z").to_string()).unwrap_or_default();
        Some(format!("\n  {name}: {}% used{reset}", used_percent?))
    };
    harmless(&match &snapshot.reading {
        Reading::Failed { error, .. } => format!("The quota is not known. {error}"),
        Reading::Quota { level, windows } => {
            let limits =
                [("Tokens", windows.primary), ("Tool calls", windows.secondary)].into_iter().filter_map(describe);
            format!("Plan: {}{}", level.as_deref().unwrap_or("unnamed"), limits.collect::<String>())
        }
    })
}
