//! What an audit found.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Secret, Validation};
use crate::workspace::{Change, display};

const REPAIR_TEMPLATE: &str = include_str!("../../templates/repair-prompt.md");
/// The longest list that a result carries.
const MOST_LISTED: usize = 500;
/// The most names in one sentence.
const MOST_NAMED: usize = 8;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Audit {
    pub changed_files: ChangedFiles,
    /// The true number, even where the lists were cut at 500. A rename is two.
    pub changed_count: usize,
    /// For text files of up to 1 MiB.
    pub line_counts: BTreeMap<String, LineCounts>,
    /// Any of these rejects the turn.
    pub violations: Vec<Finding>,
    pub warnings: Vec<Finding>,
    /// Absent if it was not run.
    pub validation: Option<Validation>,
    /// Ignored directories that were not entered.
    pub unwatched: Vec<String>,
    /// Another session wrote in the workspace meanwhile, so some of the changes may be its.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shared_workspace: bool,
    /// The changes were put back, as `--on-reject revert` asks.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reverted: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChangedFiles {
    pub added: Vec<String>,
    pub modified: Vec<String>,
    pub deleted: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LineCounts {
    pub added: usize,
    pub removed: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Finding {
    PacketWorkspaceMismatch {
        packet_workspace: String,
    },
    SnapshotWorkspaceMismatch {
        snapshot_workspace: String,
    },
    MissingAllowedFiles {
        message: String,
    },
    OutsideAllowedFiles {
        files: Vec<String>,
    },
    MaxChangedFilesExceeded {
        limit: u32,
        actual: usize,
    },
    ForbiddenFilesChanged {
        files: Vec<String>,
    },
    SecretPattern {
        findings: Vec<Secret>,
    },
    UnsafeValidationCommand {
        message: String,
    },
    ValidationFailed {
        returncode: i32,
    },
    /// A link that leads out of the workspace, or that takes the place of an allowed path.
    UnsafeLink {
        files: Vec<String>,
    },
    /// A FIFO, socket or device.
    SpecialFile {
        files: Vec<String>,
    },
    GitStateChanged {
        parts: Vec<String>,
    },
    PacketChanged,
    ReadOnlyTurnWrote {
        files: Vec<String>,
    },
    /// An earlier turn's rejected changes are still in the tree.
    RejectedChangesRemain {
        files: Vec<String>,
    },
    /// The bridge could not see everything.
    IncompleteLook {
        message: String,
    },
    IgnoredFilesChanged {
        files: Vec<String>,
    },
    ValidationWroteFiles {
        files: Vec<String>,
    },
    NotReverted {
        message: String,
    },
}

impl ChangedFiles {
    pub fn of(changes: &[Change]) -> Self {
        let mut files = Self::default();
        for change in changes.iter().filter_map(Change::of_files) {
            let list = match (change.before, change.after) {
                (None, _) => &mut files.added,
                (_, None) => &mut files.deleted,
                _ => &mut files.modified,
            };
            list.push(display(change.path()));
        }
        files
    }

    /// Each path, after the word for what became of it.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let lists = [("added", &self.added), ("modified", &self.modified), ("deleted", &self.deleted)];
        lists.into_iter().flat_map(|(how, paths)| paths.iter().map(move |path| (how, path)))
    }
}

impl Finding {
    fn files_mut(&mut self) -> Option<&mut Vec<String>> {
        match self {
            Self::OutsideAllowedFiles { files }
            | Self::ForbiddenFilesChanged { files }
            | Self::UnsafeLink { files }
            | Self::SpecialFile { files }
            | Self::ReadOnlyTurnWrote { files }
            | Self::RejectedChangesRemain { files }
            | Self::IgnoredFilesChanged { files }
            | Self::ValidationWroteFiles { files } => Some(files),
            _ => None,
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (what, names) = match self {
            Self::PacketWorkspaceMismatch { packet_workspace } => {
                return write!(f, "the packet is for the workspace {packet_workspace}");
            }
            Self::SnapshotWorkspaceMismatch { snapshot_workspace } => {
                return write!(f, "the snapshot is of {snapshot_workspace}");
            }
            Self::MaxChangedFilesExceeded { limit, actual } => {
                return write!(f, "{actual} files changed, and the limit is {limit}");
            }
            Self::ValidationFailed { returncode: 124 } => return f.write_str("validation timed out"),
            Self::ValidationFailed { returncode } => return write!(f, "validation failed with code {returncode}"),
            Self::PacketChanged => {
                return f.write_str("the packet's file changed during the work");
            }
            Self::MissingAllowedFiles { message }
            | Self::UnsafeValidationCommand { message }
            | Self::IncompleteLook { message }
            | Self::NotReverted { message } => return f.write_str(message),
            Self::SecretPattern { findings } => {
                ("secrets were added", &findings.iter().map(ToString::to_string).collect())
            }
            Self::OutsideAllowedFiles { files } => ("files outside the scope changed", files),
            Self::ForbiddenFilesChanged { files } => ("forbidden files changed", files),
            Self::UnsafeLink { files } => ("links lead out of the workspace or the scope", files),
            Self::SpecialFile { files } => ("special files were made", files),
            Self::GitStateChanged { parts } => ("git's own state changed", parts),
            Self::ReadOnlyTurnWrote { files } => ("a read-only turn changed files", files),
            Self::RejectedChangesRemain { files } => {
                ("an earlier turn's rejected changes remain until reverted or undone", files)
            }
            Self::IgnoredFilesChanged { files } => ("ignored paths changed", files),
            Self::ValidationWroteFiles { files } => ("validation wrote files", files),
        };
        write!(f, "{what}: {}", name_some(names))
    }
}

/// The first few names, and how many more there are.
pub fn name_some(names: &[String]) -> String {
    let (named, rest) = names.split_at(names.len().min(MOST_NAMED));
    if rest.is_empty() { named.join(", ") } else { format!("{} and {} more", named.join(", "), rest.len()) }
}

impl Audit {
    /// The audit of a turn at whose files we could not look.
    pub fn incomplete(cause: impl fmt::Display) -> Self {
        let message = format!("the files could not be checked: {cause}");
        Self { violations: vec![Finding::IncompleteLook { message }], ..Self::default() }
    }

    pub fn passed(&self) -> bool {
        self.violations.is_empty()
    }

    pub fn is_incomplete(&self) -> bool {
        self.violations.iter().any(|finding| matches!(finding, Finding::IncompleteLook { .. }))
    }

    pub fn validation_passed(&self) -> bool {
        self.validation.as_ref().is_some_and(|validation| validation.ok)
    }

    pub fn only_validation_failed(&self) -> bool {
        matches!(self.violations[..], [Finding::ValidationFailed { .. }])
    }

    /// The sentence that begins a rejected turn's result.
    pub fn reasons(&self) -> String {
        let reasons: Vec<String> = self.violations.iter().map(ToString::to_string).collect();
        let reverted = if self.reverted { " The turn's changes were put back." } else { "" };
        format!("Rejected: {}.{reverted}", reasons.join("; ").trim_end_matches('.'))
    }

    pub fn repair_prompt(&self) -> String {
        let Validation { returncode, stdout_tail, stderr_tail, error, .. } =
            self.validation.clone().unwrap_or_default();
        let ending = error.unwrap_or_else(|| format!("exited with code {returncode}"));
        let output = format!("End of its standard output:\n{stdout_tail}\n\nEnd of its standard error:\n{stderr_tail}");
        REPAIR_TEMPLATE.trim_end().replace("{ending}", &ending).replace("{output}", &output)
    }

    /// A copy whose lists are short enough for a client.
    pub fn abridged(&self) -> Self {
        self.abridged_to(MOST_LISTED)
    }

    pub fn abridged_to(&self, most: usize) -> Self {
        let mut short = self.clone();
        let ChangedFiles { added, modified, deleted } = &mut short.changed_files;
        let findings = short.violations.iter_mut().chain(&mut short.warnings).filter_map(|finding| {
            if let Finding::SecretPattern { findings } = finding {
                findings.truncate(most);
            }
            finding.files_mut()
        });
        [added, modified, deleted, &mut short.unwatched]
            .into_iter()
            .chain(findings)
            .for_each(|list| list.truncate(most));
        short.line_counts = short.line_counts.into_iter().take(most).collect();
        short
    }
}
