//! An audit in the form of zcode-supervisor's report.

use std::path::Path;

use serde::Serialize;

use crate::supervisor::{Audit, Finding, Packet};

#[derive(Debug, Serialize)]
pub struct AuditReport<'a> {
    ok: bool,
    workspace: &'a Path,
    packet: &'a Path,
    #[serde(flatten)]
    pub audit: &'a Audit,
    /// Always empty: no file is too large or too secret to be watched.
    skipped_large_files: [(); 0],
    skipped_secret_files: [(); 0],
    validation_result: &'static str,
    scope_safety: &'static str,
    artifact_quality: &'static str,
    codex_repair_size_recommendation: &'static str,
    artifact_review_checklist: Vec<Check>,
    codex_review_required: Vec<&'static str>,
}

#[derive(Debug, Serialize)]
struct Check {
    id: &'static str,
    status: &'static str,
    evidence: String,
}

const NEEDS_REVIEW: &str = "codex_review_required";

impl<'a> AuditReport<'a> {
    pub fn new(audit: &'a Audit, packet: &Packet, workspace: &'a Path, packet_path: &'a Path) -> Self {
        use Finding::*;
        let grade = |passed| if passed { "pass" } else { "fail" };
        let check = |id, fails: fn(&Finding) -> bool| {
            let faults: Vec<String> =
                audit.violations.iter().filter(|found| fails(found)).map(ToString::to_string).collect();
            Check { id, status: grade(faults.is_empty()), evidence: faults.join("; ") }
        };
        let review = |id, items: &[String], is_optional: bool| Check {
            id,
            status: if is_optional && items.is_empty() { "not_applicable" } else { NEEDS_REVIEW },
            evidence: items.join("; "),
        };
        let scope = check("scope_safety", |found| !matches!(found, ValidationFailed { .. }));
        let scope_safety = scope.status;
        let validation_result = grade(audit.validation_passed());
        let checklist = vec![
            check("allowed_files_declared", |found| matches!(found, MissingAllowedFiles { .. })),
            scope,
            check("forbidden_files_unchanged", |found| matches!(found, ForbiddenFilesChanged { .. })),
            check("max_changed_files_respected", |found| matches!(found, MaxChangedFilesExceeded { .. })),
            Check {
                status: validation_result,
                ..check("validation_passed", |found| matches!(found, ValidationFailed { .. }))
            },
            check("secret_scan_clear", |found| matches!(found, SecretPattern { .. })),
            review("expected_outputs_review", &packet.expected_outputs, true),
            review("acceptance_criteria_review", &packet.acceptance_criteria, true),
            review("final_report_shape_review", &packet.required_final_report_shape, false),
        ];
        let is_mendable = |found: &Finding| {
            matches!(
                found,
                MissingAllowedFiles { .. }
                    | MaxChangedFilesExceeded { .. }
                    | ValidationFailed { .. }
                    | IncompleteLook { .. }
            )
        };
        let (artifact_quality, repair_size) = match () {
            () if audit.passed() => ("pass", "none"),
            () if audit.only_validation_failed() => ("partial", "small polish"),
            () if audit.violations.iter().all(is_mendable) => ("fail", "moderate fix"),
            () => ("fail", "rewrite needed"),
        };
        Self {
            ok: audit.passed(),
            workspace,
            packet: packet_path,
            audit,
            skipped_large_files: [],
            skipped_secret_files: [],
            validation_result,
            scope_safety,
            artifact_quality,
            codex_repair_size_recommendation: repair_size,
            codex_review_required: checklist
                .iter()
                .filter(|check| check.status == NEEDS_REVIEW)
                .map(|check| check.id)
                .collect(),
            artifact_review_checklist: checklist,
        }
    }
}
