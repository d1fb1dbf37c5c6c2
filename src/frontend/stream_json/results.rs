//! Writes the `result` frame for one turn or, in the claw dialect, for several.

use std::collections::BTreeMap;

use zcode_bridge_protocol::stream_json::output::{ModelUsage, PermissionDenial, TurnResult, Usage};

use super::Dialect;
use super::additions::{EarlierTurn, ResultAdditions};
use super::wire::Wire;
use crate::engine::Model;
use crate::frontend::Exit;
use crate::session::{FailureKind, TurnReport};
use crate::store::Tokens;

/// A client that always has another prompt waiting still hears from us.
const MOST_SHARED: usize = 100;

pub struct ResultWriter {
    dialect: Dialect,
    pub models: Vec<Model>,
    totals: BTreeMap<String, ModelUsage>,
    /// Turns whose result waits for a later prompt's.
    held: Vec<TurnReport>,
    /// For the next result's text, in the claw dialect.
    recoveries: Vec<String>,
    /// What the last result makes of the process's exit code.
    pub exit: Exit,
}

impl ResultWriter {
    pub fn new(dialect: Dialect) -> Self {
        let (models, held, recoveries) = Default::default();
        Self { dialect, models, totals: BTreeMap::new(), held, recoveries, exit: Exit::Success }
    }

    pub fn note_recovery(&mut self, report: &TurnReport) {
        self.recoveries.push(report.recovery_note());
    }

    /// Claw takes the first result after a send as that send's answer, so there a result waits while `more_to_come`.
    pub fn write(&mut self, report: TurnReport, more_to_come: bool, wire: &mut Wire) {
        self.add_to_totals(&report);
        self.held.push(report);
        if self.dialect == Dialect::Claw && more_to_come && self.held.len() < MOST_SHARED {
            return;
        }
        let turns = std::mem::take(&mut self.held);
        let Some((newest, earlier)) = turns.split_last() else { return };
        let culprit = turns.iter().rfind(|turn| turn.is_error());
        self.exit = culprit.map_or(Exit::Success, Exit::from);
        let failure = culprit.and_then(|turn| turn.failure.as_ref());

        let earlier_reasons =
            earlier.iter().flat_map(TurnReport::reasons).map(|why| format!("An earlier prompt failed. {why}"));
        let errors: Vec<String> = newest.reasons().into_iter().chain(earlier_reasons).collect();
        let text = self.text(&errors, &turns);
        let (subtype, terminal_reason) = match failure.map(|failure| failure.kind) {
            None if culprit.is_none() => ("success", Some("completed")),
            // Claude Code reports a provider's error in this way, and the SDKs expect it.
            Some(FailureKind::Provider) if self.dialect == Dialect::Claude => ("success", Some("api_error")),
            Some(FailureKind::MaxTurns) => ("error_max_turns", Some("max_turns")),
            Some(FailureKind::Cancelled) if newest.tool_calls > 0 => ("error_during_execution", Some("aborted_tools")),
            Some(FailureKind::Cancelled) => ("error_during_execution", Some("aborted_streaming")),
            _ => ("error_during_execution", None),
        };
        let mut tokens = Tokens::default();
        turns.iter().for_each(|turn| tokens += turn.tokens);
        let duration_ms = turns.iter().map(|turn| turn.duration_ms).sum();
        let denials = turns.iter().flat_map(|turn| &turn.denials);
        let earlier_turn = |turn: &TurnReport| EarlierTurn {
            supervisor: turn.verdict(),
            failure: turn.failure.clone(),
            tokens: turn.tokens,
        };
        wire.message(TurnResult {
            subtype,
            is_error: culprit.is_some(),
            result: &text,
            errors,
            stop_reason: if culprit.is_some() { "error" } else { "end_turn" },
            terminal_reason,
            api_error_status: failure.and_then(|failure| failure.provider.as_ref()?.http_status),
            num_turns: turns.iter().map(|turn| turn.steps).fold(0, u32::saturating_add),
            duration_ms,
            duration_api_ms: duration_ms,
            total_cost_usd: 0.0,
            usage: usage(tokens),
            model_usage: &self.totals,
            permission_denials: denials
                .map(|denial| PermissionDenial {
                    tool_name: &denial.tool,
                    tool_use_id: &denial.id.0,
                    tool_input: &denial.input,
                })
                .collect(),
            user_message_uuids: turns.iter().flat_map(|turn| &turn.prompts).map(|id| id.0.as_str()).collect(),
            additions: ResultAdditions {
                supervisor: newest.verdict(),
                failure: newest.failure.clone(),
                subagents: turns.iter().flat_map(|turn| turn.subagents.clone()).collect(),
                earlier_turns: earlier.iter().map(earlier_turn).collect(),
            },
        });
    }

    /// Claw shows nothing but this text, so there it also carries what other clients read from keys.
    fn text(&mut self, errors: &[String], turns: &[TurnReport]) -> String {
        let answer = turns.last().map(|newest| newest.answer.clone()).filter(|answer| !answer.is_empty());
        let notes = std::mem::take(&mut self.recoveries).into_iter().chain(turns.iter().flat_map(TurnReport::notes));
        let notes = notes.filter(|_| self.dialect == Dialect::Claw).map(signed);
        errors.iter().cloned().chain(answer).chain(notes).collect::<Vec<_>>().join("\n\n")
    }

    fn add_to_totals(&mut self, report: &TurnReport) {
        let Some(model) = self.models.iter().find(|model| model.id == report.model) else { return };
        let total = self.totals.entry(model.id.clone()).or_default();
        total.context_window = model.context_window;
        let Tokens { input, output, cache_read, cache_write } = report.tokens;
        for (total, count) in [
            (&mut total.input_tokens, input),
            (&mut total.output_tokens, output),
            (&mut total.cache_read_input_tokens, cache_read),
            (&mut total.cache_creation_input_tokens, cache_write),
        ] {
            *total = total.saturating_add(count);
        }
    }
}

/// Marks a note as ours, where it stands among the agent's words.
pub fn signed(note: String) -> String {
    format!("[zcode-bridge] {note}")
}

pub fn usage(tokens: Tokens) -> Usage {
    Usage {
        input_tokens: tokens.input,
        output_tokens: tokens.output,
        cache_read_input_tokens: tokens.cache_read,
        cache_creation_input_tokens: tokens.cache_write,
    }
}
