//! Holds a turn's changed files to its packet.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;
use std::time::Duration;

use similar::{DiffTag, TextDiff};

use super::{Audit, ChangedFiles, Finding, LineCounts, Packet, Secret, Surveyor, find_secrets};
use crate::mask::Mask;
use crate::store::StoreError;
use crate::workspace::{self, BlobId, Change, Contents, Kind, Saver, display};

const LARGEST_COUNTED_BYTES: usize = 1024 * 1024;
/// Past this, a comparison settles for a larger difference than the smallest.
const COMPARISON_LIMIT: Duration = Duration::from_millis(200);

pub(super) struct Case<'a> {
    pub root: &'a Path,
    pub packet: Option<&'a Packet>,
    /// The files that the turn changed.
    pub changes: &'a [Change],
    /// Changes that earlier turns were rejected for.
    pub held: &'a [Change],
    pub must_not_write: bool,
}

pub(super) struct Judgement {
    pub audit: Audit,
    /// What later turns must answer for, while it is there.
    pub rejected: Vec<Change>,
}

impl Case<'_> {
    pub fn judge(&self, contents: &mut Contents, surveyor: &Surveyor) -> Result<Judgement, StoreError> {
        let (changed_files, changed_count) = (ChangedFiles::of(self.changes), self.changes.len());
        let mut audit = Audit { changed_files, changed_count, ..Audit::default() };
        let standing = self.standing();
        let secrets = self.read_contents(&standing, contents, surveyor, &mut audit)?;

        let mut rejected: HashSet<&Path> = HashSet::new();
        let mut findings = Vec::new();
        let mut rule = |offends: &dyn Fn(&Change) -> bool, finding: &dyn Fn(Vec<String>) -> Finding| {
            let offenders: Vec<&Path> = standing.iter().filter(|change| offends(change)).map(Change::path).collect();
            findings
                .extend((!offenders.is_empty()).then(|| finding(offenders.iter().map(|path| display(path)).collect())));
            rejected.extend(offenders);
        };
        if let Some(packet) = self.packet {
            let (limit, actual) = (packet.max_changed_files, standing.len());
            rule(&|change| !packet.allows(change.path()), &|files| Finding::OutsideAllowedFiles { files });
            rule(&|_| limit > 0 && actual > limit as usize, &|_| Finding::MaxChangedFilesExceeded { limit, actual });
            rule(&|change| packet.forbidden.covers(change.path()), &|files| Finding::ForbiddenFilesChanged { files });
        }
        let has_secret: HashSet<&str> = secrets.iter().map(|secret| secret.file.as_str()).collect();
        rule(&|change| has_secret.contains(&*display(change.path())), &|_| Finding::SecretPattern {
            findings: secrets.clone(),
        });
        rule(&|change| self.is_unsafe_link(change), &|files| Finding::UnsafeLink { files });
        rule(&|change| change.after.is_some_and(|after| after.kind == Kind::Special), &|files| Finding::SpecialFile {
            files,
        });

        // A packet judges what is held afresh. Without one, findings are warnings, and what is held stays rejected.
        let held: HashSet<&Path> = self.held.iter().map(Change::path).collect();
        if self.packet.is_some() {
            audit.violations.append(&mut findings);
        } else {
            audit.warnings.append(&mut findings);
            rejected = standing.iter().map(Change::path).filter(|path| held.contains(path)).collect();
        }
        let names = |keep: &dyn Fn(&Path) -> bool| {
            standing.iter().map(Change::path).filter(|path| keep(path)).map(display).collect::<Vec<_>>()
        };
        let remaining = names(&|path| held.contains(path) && rejected.contains(path));
        audit.violations.extend((!remaining.is_empty()).then_some(Finding::RejectedChangesRemain { files: remaining }));
        let written = names(&|path| self.must_not_write && !held.contains(path));
        if !written.is_empty() {
            audit.violations.push(Finding::ReadOnlyTurnWrote { files: written });
            rejected.extend(standing.iter().map(Change::path));
        }
        let rejected = standing.iter().filter(|change| rejected.contains(change.path())).cloned().collect();
        Ok(Judgement { audit, rejected })
    }

    /// The turn's changes on top of those that are held. Putting a held file back leaves nothing of either.
    fn standing(&self) -> Vec<Change> {
        let mut standing: BTreeMap<&Path, Change> = self.held.iter().map(|held| (held.path(), held.clone())).collect();
        for change in self.changes {
            standing
                .entry(change.path())
                .and_modify(|held| held.after = change.after)
                .or_insert_with(|| change.clone());
        }
        standing.into_values().filter(|change| change.before != change.after).collect()
    }

    /// A link out of the workspace, or one that would carry an allowed entry elsewhere when the packet is next read.
    fn is_unsafe_link(&self, change: &Change) -> bool {
        let carries_entry = |packet: &Packet| packet.allowed.stems().any(|entry| entry.starts_with(change.path()));
        change.after.is_some_and(|after| after.kind == Kind::Link)
            && (self.packet.is_some_and(carries_entry)
                || matches!(workspace::resolve(self.root, change.path()), Ok(None)))
    }

    /// Counts lines and seeks secrets. It also saves the contents that only git has, since git may drop them.
    fn read_contents(
        &self,
        standing: &[Change],
        contents: &mut Contents,
        surveyor: &Surveyor,
        audit: &mut Audit,
    ) -> Result<Vec<Secret>, StoreError> {
        let saver = Saver::new(surveyor.store.clone(), surveyor.mask.clone());
        let old_ids: HashSet<BlobId> = standing.iter().filter_map(|change| Some(change.before?.id)).collect();
        let standing: BTreeMap<&Path, &Change> = standing.iter().map(|change| (change.path(), change)).collect();
        let own: HashSet<&Path> = self.changes.iter().map(Change::path).collect();
        let untouched_held = self.held.iter().filter(|held| !own.contains(held.path()));

        let mut secrets = Vec::new();
        for change in self.changes.iter().chain(untouched_held) {
            let name = display(change.path());
            let (old, new) = (contents.of(change.before), contents.of(change.after));
            if let (Some(old), Some(new), true) = (&old, &new, own.contains(change.path())) {
                audit.line_counts.extend(count_lines(old, new).map(|counts| (name.clone(), counts)));
            }
            // A file that was only moved brings nothing new.
            let is_new_file = |change: &&&Change| {
                change.after.is_some_and(|after| after.kind == Kind::File && !old_ids.contains(&after.id))
            };
            if let Some(since_accepted) = standing.get(change.path()).filter(is_new_file) {
                let accepted = (since_accepted.before != change.before).then(|| contents.of(since_accepted.before));
                let known = accepted.as_ref().unwrap_or(&old).as_deref().unwrap_or_default();
                match self.secrets_in(&name, change.path(), new.as_deref(), known, &surveyor.mask) {
                    Ok(found) => secrets.extend(found),
                    Err(error) => audit
                        .violations
                        .push(Finding::IncompleteLook { message: format!("could not read {name}: {error}") }),
                }
            }
            for (version, bytes) in [(change.before, old), (change.after, new)] {
                version.zip(bytes).into_iter().for_each(|(version, bytes)| saver.offer(version.id, bytes));
            }
        }
        saver.finish().map(|_| secrets)
    }

    /// A file that is too large to save, or that holds the API key, is read from the disk.
    fn secrets_in(
        &self,
        name: &str,
        path: &Path,
        saved: Option<&[u8]>,
        known: &[u8],
        keys: &Mask,
    ) -> io::Result<Vec<Secret>> {
        match saved {
            Some(bytes) => find_secrets(name, bytes, known, keys),
            None => find_secrets(name, BufReader::new(File::open(self.root.join(path))?), known, keys),
        }
    }
}

fn count_lines(old: &[u8], new: &[u8]) -> Option<LineCounts> {
    if [old, new].iter().any(|bytes| bytes.len() > LARGEST_COUNTED_BYTES || bytes.contains(&0)) {
        return None;
    }
    let diff = TextDiff::configure().timeout(COMPARISON_LIMIT).diff_lines(old, new);
    let changed = || diff.ops().iter().filter(|op| op.tag() != DiffTag::Equal);
    Some(LineCounts {
        added: changed().map(|op| op.new_range().len()).sum(),
        removed: changed().map(|op| op.old_range().len()).sum(),
    })
}
