//! The closing lines of a turn.

use std::time::Duration;

use super::text::{DIM, GREEN, RED, Style, YELLOW, count, duration, paint, short_id};
use crate::session::{SessionInfo, State, TurnReport};
use crate::supervisor::Audit;

const MOST_FILES: usize = 20;
const VALIDATION_LINES: usize = 10;

pub fn state_style(state: State) -> Style {
    match state {
        State::Success => GREEN,
        State::Aborted | State::PartialSuccess | State::RetryableProviderError => YELLOW,
        State::AuditFailed | State::RunTimeout | State::CliError | State::UnsafePartial => RED,
    }
}

pub fn lines(report: &TurnReport, session: Option<&SessionInfo>) -> Vec<String> {
    let state = report.state();
    let mark = if report.is_error() { "✗" } else { "✓" };
    let (reasons, indent) = (report.reasons().join("\n"), if report.turn.is_some() { "  " } else { "" });
    let reasons = reasons.lines().map(|line| paint(state_style(state), format!("{indent}{line}")));
    let identity = session.map(|session| paint(DIM, format!("  session  {}", session.id)));
    let Some(turn) = report.turn else { return reasons.chain(identity).collect() };

    let mut lines = vec![paint(state_style(state).bold(), format!("{mark} Turn {turn}: {state}"))];
    lines.extend(reasons);
    if let Some(audit) = &report.audit {
        lines.extend(changes(audit));
        lines.extend(validation(audit));
        lines.extend(audit.warnings.iter().map(|warning| paint(YELLOW, format!("  ! {warning}"))));
    }
    lines.extend(report.notes().iter().map(|note| paint(YELLOW, format!("  ! {note}"))));
    let (tokens, time) = (report.tokens, duration(Duration::from_millis(report.duration_ms)));
    let (read, written) = (tokens.total() - tokens.output, tokens.output);
    let usage = format!("{} in ({} cached), {} out, {time}", count(read), count(tokens.cache_read), count(written));
    lines.extend((report.steps > 0).then(|| paint(DIM, format!("  tokens   {usage}"))));
    lines.extend(identity);
    if let Some(session) = session.filter(|session| session.is_in_worktree && report.changed_count() > 0) {
        lines.push(paint(
            Style::new(),
            format!("  worktree To land the work: zcode-bridge accept {}", short_id(&session.id)),
        ));
    }
    lines
}

fn changes(audit: &Audit) -> Vec<String> {
    let mut lines: Vec<String> = (audit.changed_files.iter())
        .take(MOST_FILES)
        .map(|(how, path)| {
            let counts = audit.line_counts.get(path).map(|lines| {
                format!("  {} {}", paint(GREEN, format!("+{}", lines.added)), paint(RED, format!("-{}", lines.removed)))
            });
            format!("  {} {}{}", paint(DIM, format!("{how:8}")), paint(Style::new(), path), counts.unwrap_or_default())
        })
        .collect();
    if audit.changed_count > MOST_FILES {
        lines.push(paint(DIM, format!("  and {} more files", audit.changed_count - MOST_FILES)));
    }
    lines
}

fn validation(audit: &Audit) -> Vec<String> {
    let Some(run) = &audit.validation else { return Vec::new() };
    if run.ok {
        return vec![paint(GREEN, "  validation passed")];
    }
    let output: Vec<&str> = run.stdout_tail.lines().chain(run.stderr_tail.lines()).collect();
    let tail =
        output[output.len().saturating_sub(VALIDATION_LINES)..].iter().map(|line| paint(DIM, format!("    {line}")));
    [paint(RED, format!("  validation failed with code {}", run.returncode))].into_iter().chain(tail).collect()
}
