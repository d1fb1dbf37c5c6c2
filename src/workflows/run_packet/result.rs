//! The result of a run, in zcode-supervisor's fields.

use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use super::{Finished, Turn};
use crate::engine::{ProviderError, ProviderErrorKind};
use crate::session::{FailureKind, Mode, State, TurnReport};
use crate::store::Tokens;
use crate::supervisor::{Validation, Vision};
use crate::workflows::audit_report::AuditReport;
use crate::workflows::quota::{self, Snapshot, Unmeasured, Windows};
use crate::workflows::vision::VisionFault;

const TIMED_OUT: u8 = 124;

#[derive(Debug, Serialize)]
pub struct RunResult<'a> {
    pub ok: bool,
    status: RunState,
    #[serde(flatten)]
    pub outcome: Outcome,
    /// Why it is no success, and what to do.
    pub error: Option<String>,
    pub notes: Vec<String>,
    pub timed_out: bool,
    timeout_ms: Option<u128>,
    packet: &'a Path,
    workspace: &'a Path,
    mode: Mode,
    prompt_chars: usize,
    pub attempts: u32,
    attempt_count: u32,
    max_attempts: u32,
    retry_count: usize,
    retry_delays_ms: Vec<u128>,
    attempt_results: Vec<Attempt>,
    pub safe_to_retry_later: bool,
    pub partial_artifacts_possible: bool,
    pub audit: Option<AuditReport<'a>>,
    validation: Option<&'a Validation>,
    vision: &'a Vision,
    vision_preflight: Option<VisionPreflight>,
    response: &'a str,
    usage: Option<Tokens>,
    usage_normalized: Option<NormalizedUsage>,
    usage_available: bool,
    no_usage_reason: Option<&'static str>,
    worker_total_tokens: Option<u64>,
    usage_snapshots: Snapshots,
    usage_accounting: Accounting,
    quota_percent_status: &'static str,
    /// The exit code of a signal that cut the run short.
    #[serde(skip)]
    pub stopped: Option<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum RunState {
    Turn(State),
    NotStarted(VisionFault),
}

/// What is told of each attempt, and of the run as a whole.
#[derive(Debug, Clone, Serialize)]
pub struct Outcome {
    pub supervisor_state: RunState,
    /// For `diff`, `undo` and `--resume`.
    pub session_id: Option<String>,
    /// Whether the agent's turn ran to its end, whatever the audit made of it.
    cli_ok: bool,
    exit_code: u8,
    pub changed_count: usize,
    audit_ok: Option<bool>,
    validation_ok: Option<bool>,
    ran_tool: bool,
    repairs: u32,
    #[serde(flatten)]
    provider: ProviderFields,
}

#[derive(Debug, Clone, Serialize)]
struct Attempt {
    attempt: u32,
    tokens_total: u64,
    #[serde(flatten)]
    outcome: Outcome,
}

#[derive(Debug, Clone, Default, Serialize)]
struct ProviderFields {
    provider_error: bool,
    provider_error_kind: Option<&'static str>,
    provider_code: Option<String>,
    provider_message: Option<String>,
    provider_id: Option<String>,
    provider_kind: Option<ProviderErrorKind>,
    provider_resets_at: Option<String>,
    provider_error_temporary: bool,
    retryable_provider_error: bool,
    infrastructure_blocker: bool,
}

#[derive(Debug, Clone, Serialize)]
struct VisionPreflight {
    ok: bool,
    config_file: Option<String>,
}

#[derive(Debug, Clone, Copy, Serialize)]
struct NormalizedUsage {
    total_tokens: u64,
    input_tokens: u64,
    output_tokens: u64,
    cache_read_tokens: u64,
    cache_write_tokens: u64,
}

#[derive(Debug, Clone, Serialize)]
struct Snapshots {
    before: Option<Snapshot>,
    after: Option<Snapshot>,
}

#[derive(Debug, Clone, Serialize)]
struct Accounting {
    tokens_source: Option<&'static str>,
    tokens_used: Option<u64>,
    tokens_total: Option<u64>,
    quota_source: Option<&'static str>,
    quota_windows: Option<Windows>,
    quota_percent_direction: &'static str,
    quota_percent_before: Option<f64>,
    quota_percent_after: Option<f64>,
    quota_percent_used: Option<f64>,
    quota_percent_status: &'static str,
    quota_percent_unavailable_reason: Option<Unmeasured>,
}

impl Finished {
    pub fn result(&self) -> RunResult<'_> {
        let Self { job, record, verdict: last } = self;
        let (report, state) = (&last.report, last.report.state());
        let mut outcome = Outcome::new(last, record.stopped);
        if let Some(refusal) = &record.refusal {
            outcome.supervisor_state = RunState::NotStarted(refusal.fault);
        }
        let mut tokens = Tokens::default();
        record.turns.iter().for_each(|turn| tokens += turn.report.tokens);
        let usage = Some(tokens).filter(|tokens| tokens.total() > 0);
        let snapshots = Snapshots { before: record.quota_before.clone(), after: record.quota_after.clone() };
        let accounting = Accounting::new(usage, &snapshots);
        let attempt_results = record.turns.iter().scan(0, |used, turn| {
            let attempt = std::mem::replace(used, *used + 1 + turn.report.repairs) + 1;
            Some(Attempt {
                attempt,
                tokens_total: turn.report.tokens.total(),
                outcome: Outcome::new(turn, record.stopped),
            })
        });
        // With no audit, only a turn that ran no tool is known to have changed nothing.
        let may_have_changed = report.changed_count() > 0 || (report.ran_tool && report.audit.is_none());
        let checked_vision = record.vision_config.is_some() || record.refusal.is_some();
        RunResult {
            ok: matches!(state, State::Success | State::PartialSuccess),
            status: outcome.supervisor_state,
            outcome,
            error: Some(report.reasons().join("\n\n")).filter(|reasons| !reasons.is_empty()),
            notes: report.notes(),
            timed_out: state == State::RunTimeout,
            timeout_ms: job.settings.limits.turn_timeout.as_ref().map(Duration::as_millis),
            packet: &job.packet_file,
            workspace: &job.settings.workspace,
            mode: job.settings.permissions.mode,
            prompt_chars: job.packet.prompt("").chars().count(),
            attempts: record.attempts_used(),
            attempt_count: record.attempts_used(),
            max_attempts: job.attempts.most,
            retry_count: record.retry_delays.len(),
            retry_delays_ms: record.retry_delays.iter().map(Duration::as_millis).collect(),
            attempt_results: attempt_results.collect(),
            safe_to_retry_later: matches!(state, State::RetryableProviderError | State::RunTimeout)
                && !may_have_changed,
            partial_artifacts_possible: may_have_changed && report.failure.is_some(),
            audit: report
                .audit
                .as_ref()
                .map(|audit| AuditReport::new(audit, &job.packet, &job.settings.workspace, &job.packet_file)),
            validation: report.audit.as_ref().and_then(|audit| audit.validation.as_ref()),
            vision: &job.packet.vision,
            vision_preflight: checked_vision.then(|| VisionPreflight {
                ok: record.refusal.is_none(),
                config_file: record.vision_config.as_ref().map(|file| file.display().to_string()),
            }),
            response: &report.answer,
            usage,
            usage_normalized: usage.map(NormalizedUsage::from),
            usage_available: usage.is_some(),
            no_usage_reason: usage.is_none().then_some("no_usage_reported"),
            worker_total_tokens: usage.map(Tokens::total),
            usage_snapshots: snapshots,
            quota_percent_status: accounting.quota_percent_status,
            usage_accounting: accounting,
            stopped: record.stopped,
        }
    }
}

impl RunResult<'_> {
    pub fn exit_code(&self) -> u8 {
        if self.ok { 0 } else { self.outcome.exit_code.max(1) }
    }
}

impl Outcome {
    fn new(Turn { session_id, report }: &Turn, stopped: Option<u8>) -> Self {
        let TurnReport { failure, audit, .. } = report;
        Self {
            supervisor_state: RunState::Turn(report.state()),
            session_id: session_id.clone(),
            cli_ok: failure.is_none(),
            exit_code: match failure.as_ref().map(|failure| failure.kind) {
                None => 0,
                Some(FailureKind::TimedOut | FailureKind::Stalled) => TIMED_OUT,
                Some(FailureKind::Signalled) => stopped.unwrap_or(1),
                Some(_) => 1,
            },
            changed_count: report.changed_count(),
            audit_ok: audit.as_ref().map(|audit| audit.passed()),
            validation_ok: audit.as_ref().and_then(|audit| Some(audit.validation.as_ref()?.ok)),
            ran_tool: report.ran_tool,
            repairs: report.repairs,
            provider: failure
                .as_ref()
                .and_then(|failure| failure.provider.as_deref())
                .map(Into::into)
                .unwrap_or_default(),
        }
    }
}

impl From<&ProviderError> for ProviderFields {
    fn from(error: &ProviderError) -> Self {
        let blocker = match error.kind {
            ProviderErrorKind::Overload => Some("provider_overload"),
            ProviderErrorKind::RateLimit => Some("provider_rate_limit_1302"),
            _ => None,
        };
        Self {
            provider_error: true,
            provider_error_kind: blocker.or(Some("provider_error")),
            provider_code: error.code.clone(),
            provider_message: Some(error.message.clone()),
            provider_id: error.provider_id.clone(),
            provider_kind: Some(error.kind),
            provider_resets_at: error.resets_at.clone(),
            provider_error_temporary: error.retryable,
            retryable_provider_error: error.retryable,
            infrastructure_blocker: blocker.is_some(),
        }
    }
}

impl From<Tokens> for NormalizedUsage {
    fn from(tokens: Tokens) -> Self {
        Self {
            total_tokens: tokens.total(),
            input_tokens: tokens.input,
            output_tokens: tokens.output,
            cache_read_tokens: tokens.cache_read,
            cache_write_tokens: tokens.cache_write,
        }
    }
}

impl Accounting {
    fn new(usage: Option<Tokens>, snapshots: &Snapshots) -> Self {
        let [before, after] = [&snapshots.before, &snapshots.after].map(|snapshot| snapshot.as_ref()?.windows());
        let percent = |windows: Option<Windows>| windows?.primary?.used_percent;
        let used = quota::percent_used(before, after);
        Self {
            tokens_source: usage.and(Some("engine")),
            tokens_used: usage.map(Tokens::total),
            tokens_total: usage.map(Tokens::total),
            quota_source: after.or(before).and(Some(quota::SOURCE)),
            quota_windows: after.or(before),
            quota_percent_direction: "used",
            quota_percent_before: percent(before),
            quota_percent_after: percent(after),
            quota_percent_used: used.ok(),
            quota_percent_status: if used.is_ok() { "measured" } else { "unavailable" },
            quota_percent_unavailable_reason: used.err(),
        }
    }
}
