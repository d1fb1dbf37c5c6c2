//! Routes a task by a repository's configuration, and words what came of delegating it.

use std::num::{NonZeroU32, NonZeroU64};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::files::{self, FileError};
use super::install::ROUTING_FILE;
use super::quota::QuotaSource;
use super::run_packet::{Outcome, RunResult};
use crate::supervisor::routing::{self, Reason, Route, TaskKind};
use crate::supervisor::{ChangedFiles, Finding, PacketMode, WorkspaceKind};

/// Holds nothing but our own output.
const OWN_FOLDER: &str = ".codex/zcode";
const SLUG_CHARS: usize = 40;

/// `.codex/zcode-routing.json`. zcode-supervisor's other keys are passed over.
#[derive(Debug, Default, Deserialize)]
#[serde(default, expecting = "a JSON object")]
pub struct RoutingConfig {
    routing_mode: Option<String>,
    pub defaults: Defaults,
    paths: Paths,
    policy: Policy,
    pub vision: VisionDefaults,
}

/// What a flag that is left out means.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Defaults {
    pub effort: Option<String>,
    pub mode: PacketMode,
    pub risk_budget: Option<String>,
    pub task_class: Option<String>,
    pub workspace_kind: Option<WorkspaceKind>,
    pub max_changed_files: Option<u32>,
    pub max_attempts: Option<NonZeroU32>,
    pub retry_delay_ms: Option<u64>,
    pub prompt_timeout_ms: Option<u64>,
    pub validation_timeout_seconds: Option<NonZeroU32>,
    pub repair_validation: Option<bool>,
    pub require_changed_files: Option<bool>,
    pub result_verbosity: Verbosity,
    pub usage_snapshot_source: Option<QuotaSource>,
    pub usage_snapshot_timeout_ms: Option<NonZeroU64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Verbosity {
    Compact,
    #[default]
    Full,
}

#[derive(Debug, Default, Deserialize)]
struct Paths {
    packets: Option<PathBuf>,
    runs: Option<PathBuf>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Policy {
    codex_owns: Vec<String>,
    zcode_owns: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
pub struct VisionDefaults {
    pub service: Option<String>,
}

/// Where one delegation leaves its records.
#[derive(Debug, Clone, Serialize)]
pub struct Records {
    pub packet: PathBuf,
    pub prompt: PathBuf,
    pub run: PathBuf,
    #[serde(skip)]
    pub route: PathBuf,
}

impl RoutingConfig {
    /// `None` if the repository has not been set up.
    pub fn load(workspace: &Path) -> Result<Option<Self>, FileError> {
        files::read_json(&workspace.join(ROUTING_FILE))
    }

    pub fn records(&self, workspace: &Path, objective: &str) -> Result<Records, FileError> {
        let folder = |named: &Option<PathBuf>, usual| {
            files::place_inside(workspace, &named.clone().unwrap_or_else(|| Path::new(OWN_FOLDER).join(usual)))
        };
        let (packets, runs) = (folder(&self.paths.packets, "packets")?, folder(&self.paths.runs, "runs")?);
        let words = objective.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let slug = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
        let slug = if slug.is_empty() { "task" } else { slug[..slug.len().min(SLUG_CHARS)].trim_end_matches('-') };
        let id = format!("{}-{slug}", Timestamp::now().strftime("%Y%m%d-%H%M%S-%6f"));
        Ok(Records {
            packet: packets.join(format!("{id}.json")),
            prompt: packets.join(format!("{id}.prompt.txt")),
            run: runs.join(format!("{id}.zcode.json")),
            route: runs.join(format!("{id}.zcode.route.json")),
        })
    }
}

impl Records {
    /// What another delegation may write during this one's turn. A folder elsewhere could hold source, and stays watched.
    pub fn shared_folders(&self, workspace: &Path) -> impl Iterator<Item = PathBuf> {
        let own = workspace.join(OWN_FOLDER);
        let folders = [&self.packet, &self.run].into_iter().filter_map(|file| file.parent());
        folders.filter(move |folder| folder.starts_with(&own)).map(Path::to_owned)
    }
}

/// What `auto-route` prints.
#[derive(Debug, Serialize)]
pub struct Decision<'a> {
    pub ok: bool,
    pub route: Route,
    reason: Reason,
    next_action: &'static str,
    workspace: &'a Path,
    routing_config: PathBuf,
    routing_mode: Option<&'a str>,
    codex_owns: &'a [String],
    zcode_owns: &'a [String],
    #[serde(flatten)]
    execution: Option<Execution<'a>>,
}

#[derive(Debug, Default, Serialize)]
struct Execution<'a> {
    executed: bool,
    delegation_ok: bool,
    task_acceptance_ready: bool,
    route_used: Option<Route>,
    failure_reason: Option<FailureReason>,
    fallback_reason: Option<FailureReason>,
    codex_fallback_required: bool,
    error: Option<String>,
    timed_out: bool,
    zcode_changed_count: usize,
    zcode_did_work: bool,
    #[serde(flatten)]
    records: Option<&'a Records>,
    run_result_summary: Option<RunSummary<'a>>,
}

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum FailureReason {
    ExecutionBlockedByRoute,
    RunTimeout,
    ZcodeNoChanges,
    /// The run could not be set up.
    RunCommandFailed,
    RunResultNotOk,
}

#[derive(Debug, Serialize)]
struct RunSummary<'a> {
    ok: bool,
    #[serde(flatten)]
    outcome: &'a Outcome,
    attempts: u32,
    safe_to_retry_later: bool,
    partial_artifacts_possible: bool,
    changed_files: Option<&'a ChangedFiles>,
    violations: Option<&'a [Finding]>,
    notes: &'a [String],
}

/// How to judge a delegation.
#[derive(Debug, Clone, Copy)]
pub struct Terms {
    pub require_changes: bool,
    /// The caller will do the task itself if ZCode does not, so that is no failure of the command.
    pub may_fall_back: bool,
}

impl<'a> Decision<'a> {
    /// `is_bounded`: the task has allowed files and a validation command.
    pub fn new(
        workspace: &'a Path,
        config: Option<&'a RoutingConfig>,
        objective: &str,
        kind: TaskKind,
        is_bounded: bool,
    ) -> Self {
        let reason = match config.map(|_| routing::classify(objective, kind)) {
            None => Reason::RoutingConfigMissing,
            Some(reason) if reason.route() == Route::DelegateZcode && !is_bounded => Reason::MissingAllowedOrValidation,
            Some(reason) => reason,
        };
        Self {
            ok: true,
            route: reason.route(),
            reason,
            next_action: next_action(reason),
            workspace,
            routing_config: workspace.join(ROUTING_FILE),
            routing_mode: config.and_then(|config| config.routing_mode.as_deref()),
            codex_owns: config.map_or(&[], |config| &config.policy.codex_owns),
            zcode_owns: config.map_or(&[], |config| &config.policy.zcode_owns),
            execution: None,
        }
    }

    /// The route does not lead to ZCode. No flag turns a risky or unplanned task into a go-ahead.
    pub fn blocked(self, terms: Terms) -> Self {
        let is_unrouted = self.reason == Reason::RoutingConfigMissing;
        let falls_back = terms.may_fall_back && self.route == Route::CodexDirect;
        let failure = (!is_unrouted).then_some(FailureReason::ExecutionBlockedByRoute);
        self.conclude(Execution::default(), failure, falls_back)
    }

    pub fn packet_refused(mut self, error: String) -> Self {
        self.reason = Reason::PacketRefused;
        (self.ok, self.route, self.next_action) = (false, self.reason.route(), next_action(self.reason));
        Self { execution: Some(Execution { error: Some(error), ..Execution::default() }), ..self }
    }

    pub fn not_started(mut self, error: String, records: &'a Records, terms: Terms) -> Self {
        self.next_action = "ZCode was not started. Remove the cause that `error` names, and try again.";
        let execution = Execution { error: Some(error), records: Some(records), ..Execution::default() };
        self.conclude(execution, Some(FailureReason::RunCommandFailed), terms.may_fall_back)
    }

    pub fn ran(mut self, result: &'a RunResult<'a>, records: &'a Records, terms: Terms) -> Self {
        let changed = result.outcome.changed_count;
        let failure = match () {
            () if result.timed_out => Some(FailureReason::RunTimeout),
            () if !result.ok => Some(FailureReason::RunResultNotOk),
            () if changed == 0 && terms.require_changes => Some(FailureReason::ZcodeNoChanges),
            () => None,
        };
        self.next_action = match failure {
            None => "Review the work with `zcode-bridge diff SESSION_ID`, then keep it or undo it.",
            Some(_) if changed > 0 => {
                "The work was not accepted, and its changes are still there. Mend them, or run `zcode-bridge undo SESSION_ID`."
            }
            Some(_) => "The task is not done. Read `error` and the run's result, then try again or do it yourself.",
        };
        let audit = result.audit.as_ref().map(|report| report.audit);
        let summary = RunSummary {
            ok: result.ok,
            outcome: &result.outcome,
            attempts: result.attempts,
            safe_to_retry_later: result.safe_to_retry_later,
            partial_artifacts_possible: result.partial_artifacts_possible,
            changed_files: audit.map(|audit| &audit.changed_files),
            violations: audit.map(|audit| &audit.violations[..]),
            notes: &result.notes,
        };
        let execution = Execution {
            executed: true,
            delegation_ok: failure.is_none(),
            task_acceptance_ready: failure.is_none(),
            route_used: Some(Route::DelegateZcode),
            error: result.error.clone(),
            timed_out: result.timed_out,
            zcode_changed_count: changed,
            zcode_did_work: changed > 0,
            records: Some(records),
            run_result_summary: Some(summary),
            ..Execution::default()
        };
        // Someone who stops a run does not want the task carried on by another.
        self.conclude(execution, failure, terms.may_fall_back && result.stopped.is_none())
    }

    fn conclude(self, mut execution: Execution<'a>, failure: Option<FailureReason>, may_fall_back: bool) -> Self {
        execution.failure_reason = failure;
        execution.fallback_reason = failure.filter(|_| may_fall_back);
        if execution.fallback_reason.is_some() {
            (execution.codex_fallback_required, execution.route_used) = (true, Some(Route::CodexDirect));
        }
        Self { ok: failure.is_none() || may_fall_back, execution: Some(execution), ..self }
    }
}

fn next_action(reason: Reason) -> &'static str {
    match reason.route() {
        _ if reason == Reason::RoutingConfigMissing => {
            "Do the task yourself. `zcode-bridge install-repo` turns routing on."
        }
        Route::CodexDirect => "Do the task yourself.",
        Route::AskUser => "Ask the user before anyone starts on this.",
        Route::DelegateZcode => "Run this again with --execute, or call the MCP tool `send`.",
        Route::NeedsCodexPlanning => "Name the files with --allowed and a check with --validation, and route it again.",
        Route::PacketFailed => "Correct what `error` names, and route it again.",
    }
}
