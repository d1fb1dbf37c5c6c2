//! What the tools return, cut to fit a model's context.

use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::session::{Failure, TurnReport, Verdict};
use crate::supervisor::{ChangedFiles, Moved};
use crate::workflows::accept::Accepted;
use crate::workflows::diff::FileDiff;

/// Codex cuts a result at 10,000 tokens.
const MOST_TEXT_BYTES: usize = 8000;
const MOST_PATCH_BYTES: usize = 20_000;
const MOST_OUTPUT_BYTES: usize = 1500;
const MOST_LISTED: usize = 30;

#[derive(Debug, Serialize)]
pub struct Progress {
    pub session_id: String,
    /// Where the session's files are until they are accepted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worktree: Option<PathBuf>,
    #[serde(flatten)]
    pub status: Status,
}

#[derive(Debug, Serialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum Status {
    Running { activity: Vec<String> },
    Done(Box<Outcome>),
}

#[derive(Debug, Serialize)]
pub struct Outcome {
    result: String,
    is_error: bool,
    supervisor: Verdict,
    /// Steering that comes too late runs as a turn of its own, after these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    earlier_turns: Vec<Verdict>,
    #[serde(skip_serializing_if = "Option::is_none")]
    failure: Option<Failure>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
}

impl Status {
    /// `reports` are those of one task. The last that ran speaks for it. `None` if there is none.
    pub fn done(mut reports: Vec<TurnReport>, mut notes: Vec<String>) -> Option<Self> {
        let is_error = reports.iter().any(TurnReport::is_error);
        let last = reports.iter().rposition(|report| report.turn.is_some()).or(reports.len().checked_sub(1));
        let mut report = reports.remove(last?);
        notes.extend(
            reports
                .iter()
                .flat_map(TurnReport::reasons)
                .map(|why| format!("Another prompt of this task failed. {why}")),
        );
        reports.retain(|earlier| earlier.turn.is_some());
        report.under_packet &= reports.is_empty();
        notes.extend(report.notes());

        let mut result = report.text();
        if result.len() > MOST_TEXT_BYTES {
            result.truncate(result.floor_char_boundary(MOST_TEXT_BYTES));
            result.push_str("\n[zcode-bridge cut the rest]");
        }
        let (supervisor, earlier_turns) = (compact(&report), reports.iter().map(compact).collect());
        Some(Self::Done(Box::new(Outcome {
            result,
            is_error,
            supervisor,
            earlier_turns,
            failure: report.failure,
            notes,
        })))
    }
}

fn compact(report: &TurnReport) -> Verdict {
    let mut audit = report.audit.as_ref().map(|audit| audit.abridged_to(MOST_LISTED));
    if let Some(run) = audit.as_mut().and_then(|audit| audit.validation.as_mut()) {
        for output in [&mut run.stdout_tail, &mut run.stderr_tail] {
            output.drain(..output.ceil_char_boundary(output.len().saturating_sub(MOST_OUTPUT_BYTES)));
        }
    }
    Verdict { audit, ..report.verdict() }
}

#[derive(Debug, Serialize)]
pub struct Patch {
    changed_count: usize,
    files: Vec<String>,
    patch: String,
    /// Present if there is more.
    #[serde(skip_serializing_if = "Option::is_none")]
    next_offset: Option<usize>,
}

impl Patch {
    pub fn new(mut files: Vec<FileDiff>, under: &Path, offset: usize) -> Self {
        files.retain(|diff| Path::new(&diff.file).starts_with(under.strip_prefix(".").unwrap_or(under)));
        let whole: String = files.iter().map(|diff| diff.patch.as_str()).collect();
        let start = whole.floor_char_boundary(offset);
        let end = whole.floor_char_boundary(start + MOST_PATCH_BYTES);
        Self {
            changed_count: files.len(),
            files: files.into_iter().take(MOST_LISTED).map(|diff| diff.file).collect(),
            patch: whole[start..end].to_owned(),
            next_offset: (end < whole.len()).then_some(end),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Undone {
    restored_count: usize,
    skipped_count: usize,
    #[serde(flatten)]
    moved: Moved,
}

impl From<Moved> for Undone {
    fn from(mut moved: Moved) -> Self {
        let (restored_count, skipped_count) = (moved.restored.len(), moved.skipped.len());
        moved.restored.truncate(MOST_LISTED);
        moved.skipped.truncate(MOST_LISTED);
        Self { restored_count, skipped_count, moved }
    }
}

#[derive(Debug, Serialize)]
pub struct Landed {
    changed_count: usize,
    #[serde(flatten)]
    accepted: Accepted,
}

impl From<Accepted> for Landed {
    fn from(mut accepted: Accepted) -> Self {
        let changed_count = accepted.changed_files.iter().count();
        let ChangedFiles { added, modified, deleted } = &mut accepted.changed_files;
        [added, modified, deleted, &mut accepted.left_behind].into_iter().for_each(|list| list.truncate(MOST_LISTED));
        Self { changed_count, accepted }
    }
}
