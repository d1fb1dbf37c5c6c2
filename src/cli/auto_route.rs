//! `auto-route`: says who should do a task and, with `--execute`, has ZCode do it.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::ensure;
use serde::Serialize;

use super::engine_args::EngineArgs;
use super::output;
use super::packet::{PacketFile, TaskArgs};
use super::run_args::RunArgs;
use super::values::directory;
use crate::session::{Mode, Settings};
use crate::supervisor::routing::{Route, TaskKind};
use crate::supervisor::{Packet, PacketMode};
use crate::workflows::files;
use crate::workflows::route::{Decision, RoutingConfig, Terms, Verbosity};
use crate::workflows::run_packet::{RunResult, guard_full_access};

#[derive(Debug, clap::Args)]
pub struct AutoRouteArgs {
    /// The repository's root
    #[arg(long, value_name = "DIR", default_value = ".")]
    workspace: PathBuf,
    /// What to do, in English or Japanese
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    objective: String,
    /// What sort of task it is, if the wording should not decide
    #[arg(long, value_name = "KIND", default_value = "auto")]
    task_kind: TaskKind,
    /// A shell command that must pass afterwards
    #[arg(long, value_name = "COMMAND")]
    validation: Option<String>,
    /// If the task is ZCode's, write its packet and run it
    #[arg(long)]
    execute: bool,
    /// What the agent may do unasked [default: as the routing config says]
    #[arg(long, value_name = "MODE")]
    run_mode: Option<Mode>,
    /// `full` adds the whole packet and result [default: as the routing config says]
    #[arg(long, value_name = "LEVEL")]
    result_verbosity: Option<Verbosity>,
    /// Accept a run that changes nothing
    #[arg(long)]
    allow_no_change: bool,
    /// Exit 0 with `codex_fallback_required` where the caller should do the task itself
    #[arg(long)]
    continue_with_codex_fallback: bool,
    #[command(flatten)]
    task: TaskArgs,
    #[command(flatten)]
    run: RunArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    decision: Decision<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    packet_result: Option<&'a PacketFile<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    run_result: Option<&'a RunResult<'a>>,
}

pub fn run(args: AutoRouteArgs) -> anyhow::Result<ExitCode> {
    let workspace = directory(&args.workspace)?;
    ensure!(!args.objective.trim().is_empty(), "the objective is empty. Say what the task is");
    let config = RoutingConfig::load(&workspace)?;
    let is_bounded =
        !args.task.allowed.is_empty() && args.validation.as_ref().is_some_and(|text| !text.trim().is_empty());
    let decision = Decision::new(&workspace, config.as_ref(), &args.objective, args.task_kind, is_bounded);
    match &config {
        _ if !args.execute => show(&decision),
        Some(config) if decision.route == Route::DelegateZcode => delegate(&args, &workspace, config, decision),
        _ => {
            show(&decision.blocked(Terms { require_changes: false, may_fall_back: args.continue_with_codex_fallback }))
        }
    }
}

fn show(decision: &Decision) -> anyhow::Result<ExitCode> {
    output::json(decision).map(|()| output::exit_code(decision.ok))
}

fn delegate(
    args: &AutoRouteArgs,
    workspace: &Path,
    config: &RoutingConfig,
    decision: Decision,
) -> anyhow::Result<ExitCode> {
    let mut settings = args.engine.clone().settings(workspace)?;
    let packet = match make_packet(args, config, &settings) {
        Ok(packet) => packet,
        Err(error) => return show(&decision.packet_refused(format!("{error:#}"))),
    };
    let records = config.records(workspace, &args.objective)?;
    let packet_file = PacketFile::new(&packet);
    files::replace(&records.packet, &output::pretty(&packet_file)?)?;
    files::replace(&records.prompt, &packet_file.prompt)?;
    settings.supervision.exempt.extend(records.shared_folders(workspace));

    let may_write = packet.mode != PacketMode::Plan;
    let terms = Terms {
        require_changes: may_write && !args.allow_no_change && config.defaults.require_changed_files != Some(false),
        may_fall_back: args.continue_with_codex_fallback,
    };
    let job = args.run.job(packet.clone(), records.packet.clone(), settings, &config.defaults);
    let finished = match args.run.run(job, Some(&records.run)) {
        Ok(finished) => finished,
        Err(error) => return show(&decision.not_started(format!("{error:#}"), &records, terms)),
    };

    let result = finished.result();
    let is_full = args.result_verbosity.unwrap_or(config.defaults.result_verbosity) == Verbosity::Full;
    let report = Report {
        decision: decision.ran(&result, &records, terms),
        packet_result: is_full.then_some(&packet_file),
        run_result: is_full.then_some(&result),
    };
    // The verdict is printed even if it cannot be saved, and nothing but it goes to standard output.
    let texts = [(&records.run, output::pretty(&result)?), (&records.route, output::pretty(&report)?)];
    if let Err(error) = texts.iter().try_for_each(|(path, text)| files::replace(path, text)) {
        eprintln!("zcode-bridge: {}", crate::frontend::terminal::text::harmless(&error.to_string()));
    }
    output::json(&report)?;
    Ok(result.stopped.filter(|_| !result.ok).map_or(output::exit_code(report.decision.ok), ExitCode::from))
}

/// Flags come before the config's defaults.
fn make_packet(args: &AutoRouteArgs, config: &RoutingConfig, settings: &Settings) -> anyhow::Result<Packet> {
    let (mut task, defaults, workspace) = (args.task.clone(), &config.defaults, &settings.workspace);
    task.task_class = task.task_class.or(defaults.task_class.clone());
    task.risk_budget = task.risk_budget.or(defaults.risk_budget.clone());
    task.workspace_kind = task.workspace_kind.or(defaults.workspace_kind);
    task.max_changed_files = task.max_changed_files.or(defaults.max_changed_files);
    task.vision_service = task.vision_service.or(config.vision.service.clone());

    let mut draft = task.draft(workspace, args.objective.clone(), args.validation.clone().unwrap_or_default())?;
    let effort = settings.effort.and_then(|effort| clap::ValueEnum::to_possible_value(&effort));
    draft.effort = effort.map(|effort| effort.get_name().to_owned()).or(defaults.effort.clone()).or(draft.effort);
    draft.mode = args.run_mode.map_or(defaults.mode, PacketMode::from);
    guard_full_access(draft.mode.into(), draft.workspace_kind, args.run.allow_regular_full_access)?;
    Ok(draft.check(workspace)?)
}
