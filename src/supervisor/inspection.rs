//! Follows the files through one turn, with its repairs and validations, and says who changed what.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tokio_util::sync::CancellationToken;

use super::audit::name_some;
use super::rules::{Case, Judgement};
use super::{Audit, Baseline, BeginError, Finding, Packet, Surveyor, Validation, Validator};
use crate::workspace::{Change, Contents, GitState, Tree, Version, current_version, display};

/// Files are stamped by a clock that runs a little behind.
const CLOCK_SLACK: Duration = Duration::from_millis(10);

pub struct Inspection {
    baseline: Baseline,
    began: SystemTime,
    last: Tree,
    /// The audit that follows [`Inspection::adopt`] at once need not look again.
    has_just_looked: bool,
    /// What the turn is charged with.
    changes: BTreeMap<PathBuf, Change>,
    /// Ignored paths that changed, and whether each was there before.
    ignored: BTreeMap<PathBuf, bool>,
    /// What validation wrote, in order.
    pub(super) by_products: Vec<Change>,
    /// A repair that runs the validation command itself writes these again.
    made_by_validation: BTreeSet<PathBuf>,
    /// Changes of earlier turns that were rejected and are still there.
    held: Vec<Change>,
    /// The turn may change nothing, and ran a tool that could.
    pub(super) must_not_write: bool,
    /// After an audit: the changes that it rejected, with those still held.
    pub(super) rejected: Vec<Change>,
}

impl Inspection {
    pub fn new(baseline: Baseline, held: Vec<Change>) -> Self {
        let (changes, ignored, by_products, made_by_validation, rejected) = Default::default();
        let last = baseline.tree.clone();
        Self {
            baseline,
            began: SystemTime::now(),
            last,
            changes,
            ignored,
            by_products,
            made_by_validation,
            held,
            has_just_looked: false,
            must_not_write: false,
            rejected,
        }
    }

    /// Sorted by path.
    pub(super) fn changes(&self) -> Vec<Change> {
        self.changes.values().cloned().collect()
    }

    /// Whether an ignored path is gone and older files have turned up. Removing those would remove the user's own.
    pub(super) fn took_in_ignored_files(&self, root: &Path) -> bool {
        let written = |path: &Path| root.join(path).symlink_metadata().and_then(|file| file.modified()).ok();
        let is_older = |file: Change| written(file.path()).is_some_and(|time| time + CLOCK_SLACK < self.began);
        self.ignored.iter().any(|(path, &existed)| existed && written(path).is_none())
            && self.changes.values().filter_map(Change::of_files).any(is_older)
    }

    /// Looks, validates if given a `validator`, looks again, and judges.
    pub fn audit(
        &mut self,
        surveyor: &mut Surveyor,
        packet: Option<&Packet>,
        validator: Option<&Validator>,
        cancel: &CancellationToken,
    ) -> Audit {
        self.try_audit(surveyor, packet, validator, cancel).unwrap_or_else(|error| {
            self.rejected = self.held.clone();
            Audit::incomplete(error)
        })
    }

    fn try_audit(
        &mut self,
        surveyor: &mut Surveyor,
        packet: Option<&Packet>,
        validator: Option<&Validator>,
        cancel: &CancellationToken,
    ) -> Result<Audit, BeginError> {
        if !std::mem::take(&mut self.has_just_looked) {
            self.take_up_changes(surveyor, packet, false)?;
        }
        let validation = match (packet, validator) {
            (Some(packet), Some(validator)) => match super::validation::danger(&packet.validation) {
                Some(danger) => Some(Validation::not_run(danger)),
                None => {
                    let validation = validator.run(&packet.validation, &surveyor.root, cancel);
                    self.take_up_changes(surveyor, Some(packet), true)?;
                    validation
                }
            },
            _ => None,
        };

        let mut contents = Contents::new(surveyor.store.clone(), self.baseline.tree.git_dirs());
        let changes: Vec<Change> = self.changes.values().filter_map(Change::of_files).collect();
        let case = Case {
            root: &surveyor.root,
            packet,
            changes: &changes,
            held: &self.held,
            must_not_write: self.must_not_write,
        };
        let Judgement { mut audit, rejected } = case.judge(&mut contents, surveyor)?;
        self.rejected = rejected;
        if let Some(failed) = validation.as_ref().filter(|validation| !validation.ok) {
            audit.violations.push(Finding::ValidationFailed { returncode: failed.returncode });
        }
        audit.validation = validation;
        self.add_surroundings(&mut audit, &surveyor.root, packet);
        Ok(audit)
    }

    /// Charges the turn with what changed since the last look, unless that was validation's own doing.
    fn take_up_changes(
        &mut self,
        surveyor: &mut Surveyor,
        packet: Option<&Packet>,
        by_validation: bool,
    ) -> Result<(), BeginError> {
        let now = surveyor.look_again(&self.baseline, &self.last)?;
        let difference = now.since(&std::mem::replace(&mut self.last, now.clone()));
        for change in difference.changes {
            let path = change.path().to_owned();
            let is_forbidden = packet.is_some_and(|packet| packet.forbidden.covers(&path));
            let is_by_product =
                by_validation || (self.made_by_validation.contains(&path) && !packet.is_some_and(|p| p.allows(&path)));
            let charged = self.changes.remove(&path);
            if is_by_product && change.of_files().is_some() && !is_forbidden {
                self.by_products.extend(change.of_files());
                self.made_by_validation.extend(change.before.is_none().then(|| path.clone()));
            }
            // A file that both changed is the turn's, up to how validation left it, so that it can still be undone.
            let before = charged.as_ref().map_or(change.before, |charged| charged.before);
            if (!is_by_product || is_forbidden || charged.is_some()) && before != change.after {
                self.changes.insert(path.clone(), Change::new(path, before, change.after));
            }
        }
        // Ignored output is what validation is expected to write.
        for (path, existed) in difference.ignored {
            if !by_validation || packet.is_some_and(|packet| packet.forbidden.names(&path)) {
                self.ignored.entry(path).or_insert(existed);
            }
        }
        Ok(())
    }

    /// For a baseline taken before its packet was known: charges the turn with the ignored files that the packet names.
    pub fn adopt(&mut self, surveyor: &mut Surveyor, packet: &Packet) -> Result<Vec<Finding>, BeginError> {
        self.take_up_changes(surveyor, Some(packet), false)?;
        self.has_just_looked = true;
        let stems: Vec<PathBuf> = packet.allowed.stems().chain(packet.forbidden.stems()).collect();
        let is_named = |path: &PathBuf| {
            stems.iter().any(|stem| stem == path || (path.starts_with(stem) && self.last.is_surveyed(stem)))
        };
        for (path, existed) in self.ignored.extract_if(.., |path, _| is_named(path)) {
            let after = current_version(&surveyor.root, &path).ok().flatten();
            let before = existed.then(Version::unknown);
            self.changes.insert(path.clone(), Change::new(path, before, after));
        }
        let mut unwatched = self.last.gaps(&self.baseline.tree).unwatched;
        unwatched.retain(|dir| !self.last.is_surveyed(dir));
        let unseen: Vec<String> = stems
            .iter()
            .filter(|stem| unwatched.iter().any(|dir| stem.starts_with(dir)))
            .map(|stem| display(stem))
            .collect();
        let message = format!("the snapshot did not cover {}; give `snapshot` the --packet too", name_some(&unseen));
        Ok((!unseen.is_empty()).then_some(Finding::IncompleteLook { message }).into_iter().collect())
    }

    /// Adds what is not about one watched file: git's state, and all that was not seen.
    fn add_surroundings(&self, audit: &mut Audit, root: &Path, packet: Option<&Packet>) {
        let names = |paths: &mut dyn Iterator<Item = &PathBuf>| paths.map(|path| display(path)).collect::<Vec<_>>();
        let mut parts = GitState::read(root, &self.baseline.tree).changes_since(&self.baseline.git);
        parts.extend(names(&mut self.last.since(&self.baseline.tree).repositories.iter()));
        if !parts.is_empty() {
            let is_own = parts.iter().any(|part| !GitState::is_shared(part));
            let is_violation = is_own && packet.map_or(self.must_not_write, |packet| !packet.allow_git);
            if is_violation { &mut audit.violations } else { &mut audit.warnings }
                .push(Finding::GitStateChanged { parts });
        }

        let gaps = self.last.gaps(&self.baseline.tree);
        audit.unwatched = names(&mut gaps.unwatched.iter());
        if !gaps.unreadable.is_empty() {
            let faults: Vec<String> =
                gaps.unreadable.iter().map(|(path, cause, _)| format!("{} ({cause})", display(path))).collect();
            let finding = Finding::IncompleteLook {
                message: format!("could not read {}; fix that, or ignore it in git", name_some(&faults)),
            };
            // Without a packet, what was unreadable before and has not been touched hides nothing of this turn.
            let is_old = packet.is_none() && gaps.unreadable.iter().all(|&(_, _, was_just_so)| was_just_so);
            if is_old { &mut audit.warnings } else { &mut audit.violations }.push(finding);
        }
        for fault in self.baseline.tree.git_faults() {
            let finding = Finding::IncompleteLook { message: fault.to_owned() };
            if packet.is_some() { &mut audit.violations } else { &mut audit.warnings }.push(finding);
        }
        // Only fingerprints are kept of these, which is enough to tell that one was touched.
        let is_forbidden =
            |(path, existed): &(&PathBuf, &bool)| **existed && packet.is_some_and(|p| p.forbidden.names(path));
        let forbidden = names(&mut self.ignored.iter().filter(is_forbidden).map(|(path, _)| path));
        audit.violations.extend((!forbidden.is_empty()).then_some(Finding::ForbiddenFilesChanged { files: forbidden }));
        if !self.ignored.is_empty() {
            audit.warnings.push(Finding::IgnoredFilesChanged { files: names(&mut self.ignored.keys()) });
        }
        if !self.by_products.is_empty() {
            let paths: BTreeSet<&Path> = self.by_products.iter().map(Change::path).collect();
            audit.warnings.push(Finding::ValidationWroteFiles { files: paths.into_iter().map(display).collect() });
        }
    }
}
