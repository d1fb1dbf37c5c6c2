//! Decides from its wording who should do a task: ZCode, the orchestrator, or nobody until the user agrees.

#[cfg(test)]
mod tests;
mod words;

use serde::Serialize;

use words::{Meaning, Word};

/// A longer objective is not trivial, whatever it calls itself.
const TRIVIAL_CHARS: usize = 140;

/// What the caller says that the task is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum TaskKind {
    #[default]
    Auto,
    Implementation,
    ReadOnly,
    Plan,
    Audit,
    Trivial,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    CodexDirect,
    AskUser,
    DelegateZcode,
    NeedsCodexPlanning,
    PacketFailed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    RoutingConfigMissing,
    HighRiskTask,
    NoZcodeRequested,
    ReadOnlyTask,
    TrivialTask,
    PlanOwnedByCodex,
    AuditOwnedByCodex,
    ZcodeRequested,
    ImplementationTask,
    UnclearOrPlanningTask,
    MissingAllowedOrValidation,
    PacketRefused,
}

impl Reason {
    pub fn route(self) -> Route {
        match self {
            Self::HighRiskTask => Route::AskUser,
            Self::ZcodeRequested | Self::ImplementationTask => Route::DelegateZcode,
            Self::MissingAllowedOrValidation => Route::NeedsCodexPlanning,
            Self::PacketRefused => Route::PacketFailed,
            Self::RoutingConfigMissing
            | Self::NoZcodeRequested
            | Self::ReadOnlyTask
            | Self::TrivialTask
            | Self::PlanOwnedByCodex
            | Self::AuditOwnedByCodex
            | Self::UnclearOrPlanningTask => Route::CodexDirect,
        }
    }
}

/// Reads an objective in English or Japanese. The first rule that matches wins.
pub fn classify(objective: &str, kind: TaskKind) -> Reason {
    let words = words::read(objective);
    let meant = |meaning| words.iter().filter(move |word| word.meaning == meaning && !word.negated);
    let says = |meaning| meant(meaning).next().is_some();
    let refuses_zcode = |word: &Word| word.meaning == Meaning::UseZcode && word.negated;

    if says(Meaning::Risk) {
        return Reason::HighRiskTask;
    }
    if words.iter().any(|word| word.meaning == Meaning::NoZcode || refuses_zcode(word)) {
        return Reason::NoZcodeRequested;
    }
    // Beside "review" or "explain", a word such as "fix" names the subject, unless it gives an order.
    let reads = says(Meaning::Reading);
    let writes = meant(Meaning::Writing).any(|word| word.is_order || !reads);
    match kind {
        TaskKind::ReadOnly => Reason::ReadOnlyTask,
        TaskKind::Trivial => Reason::TrivialTask,
        TaskKind::Plan => Reason::PlanOwnedByCodex,
        TaskKind::Audit => Reason::AuditOwnedByCodex,
        TaskKind::Implementation => Reason::ImplementationTask,
        TaskKind::Auto if says(Meaning::UseZcode) && !reads => Reason::ZcodeRequested,
        TaskKind::Auto if says(Meaning::Trivial) && objective.chars().count() < TRIVIAL_CHARS => Reason::TrivialTask,
        TaskKind::Auto if writes => Reason::ImplementationTask,
        TaskKind::Auto if reads => Reason::ReadOnlyTask,
        TaskKind::Auto => Reason::UnclearOrPlanningTask,
    }
}
