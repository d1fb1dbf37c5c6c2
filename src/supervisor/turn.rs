//! Supervises one session, a turn at a time. Every call blocks.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::audit::name_some;
use super::{
    Audit, Baseline, Carried, Direction, Finding, Inspection, Packet, PacketDraft, PacketError, PacketMode, Surveyor,
    Validator, finish_interrupted_undos, move_files,
};
use crate::store::{Findings, Occupancy, Occupation, StoreError, TurnKey};
use crate::workspace::{self, BlobId, Change, Contents, ScanError, Tree, Watch};

/// The engine writes its plans there, in plan mode too.
pub const ENGINE_PLANS: &str = ".zcode/plans";

#[derive(Debug, Clone)]
pub struct Options {
    pub packet: PacketSource,
    /// The bridge's own output files, which are no part of a turn's changes.
    pub exempt: Vec<PathBuf>,
    pub validation_timeout: Duration,
    pub on_reject: OnReject,
    /// How long to wait for another session's turn in the same workspace.
    pub workspace_wait: Duration,
    /// For a session in a worktree, the user's own directory. Packets are written for that.
    pub origin: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        let (validation_timeout, workspace_wait) = (Duration::from_secs(600), Duration::from_secs(120));
        Self {
            packet: PacketSource::None,
            exempt: Vec::new(),
            validation_timeout,
            on_reject: OnReject::Keep,
            workspace_wait,
            origin: None,
        }
    }
}

#[derive(Debug, Clone)]
pub enum PacketSource {
    None,
    /// Read again before each turn.
    File(PathBuf),
    Fixed(Box<Packet>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum OnReject {
    Keep,
    Revert,
}

/// What holds for one turn.
#[derive(Debug, Clone, Default)]
pub struct Rules {
    /// For a session that has none of its own.
    pub packet: Option<Packet>,
    pub read_only: bool,
}

#[derive(Debug)]
pub struct Begun {
    pub packet: Option<Packet>,
    /// Tell the agent what an undo put back. They come again until the store's are cleared.
    pub notices: Vec<String>,
}

/// What only the session knows of a turn.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Facts {
    pub ran_writing_tool: bool,
    /// It was read-only to its end; no plan was approved on the way.
    pub read_only: bool,
    pub validate: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum BeginError {
    #[error(transparent)]
    Packet(#[from] PacketError),
    #[error("The workspace {} cannot be supervised: {}. Work in a project's own folder.", .0.display(), .1)]
    Workspace(PathBuf, ScanError),
    #[error("Another session kept this workspace for {} s. Try again later, or use --worktree.", .0.as_secs())]
    Busy(Duration),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// What a process that finds the turn unfinished needs, beside the baseline. It is one line of JSON.
#[derive(Serialize, Deserialize)]
struct Terms {
    packet: Option<PacketDraft>,
    packet_file: Option<PacketFile>,
    held: Vec<Change>,
    read_only: bool,
}

/// The path of a packet, and its contents as the turn began.
type PacketFile = (PathBuf, Option<BlobId>);

struct OpenTurn {
    key: TurnKey,
    packet: Option<Packet>,
    packet_file: Option<PacketFile>,
    carried: Carried,
    /// An error if the workspace is too large to be tracked.
    inspection: Result<Inspection, String>,
    /// Absent for a recovered turn.
    place: Option<Occupancy>,
    /// Some of the changes may not be the agent's own work, so they are not undone unless forced.
    doubtful: bool,
}

pub struct Supervisor {
    surveyor: Surveyor,
    options: Options,
    validator: Validator,
    /// The packet last read from a file. While the text is the same, its links are not resolved again.
    read_packet: Option<(BlobId, Packet)>,
    is_too_large: bool,
    turn: Option<OpenTurn>,
}

impl Supervisor {
    /// `hidden_env` names the variables that validation must not inherit.
    pub fn new(surveyor: Surveyor, options: Options, hidden_env: Vec<String>) -> Self {
        let validator = Validator { timeout: options.validation_timeout, hidden_env, mask: surveyor.mask.clone() };
        Self { surveyor, options, validator, read_packet: None, is_too_large: false, turn: None }
    }

    /// Takes a first look, so that the first turn's is quick. Any fault is reported by that turn.
    pub fn warm(&mut self) {
        let packet = self.session_packet(&mut Carried::default()).ok().and_then(|(packet, _)| packet);
        if let Ok(baseline) = self.baseline(packet.as_ref(), &[], &CancellationToken::new()) {
            let _ = self.surveyor.keep(&baseline.tree);
        }
    }

    pub fn begin(&mut self, key: TurnKey, rules: Rules, cancel: &CancellationToken) -> Result<Begun, BeginError> {
        self.turn = None;
        let (store, root) = (self.surveyor.store.clone(), self.surveyor.root.clone());
        let mut carried = Carried::of(&store, key.session)?;
        let (packet, packet_file) = match rules.packet {
            Some(packet) if matches!(self.options.packet, PacketSource::None) => (Some(packet), None),
            Some(_) => return Err(PacketError::Second.into()),
            None => self.session_packet(&mut carried)?,
        };
        let read_only = rules.read_only || packet.as_ref().is_some_and(|packet| packet.mode == PacketMode::Plan);
        let occupation = match (read_only, &packet) {
            (true, _) => Occupation::Reading,
            (false, None) => Occupation::Writing,
            (false, Some(_)) => Occupation::WritingAlone,
        };
        let wait = self.options.workspace_wait;
        let place = store
            .occupy(&root, (key.session, "turn"), occupation, wait, || cancel.is_cancelled())?
            .ok_or(BeginError::Busy(wait))?;
        finish_interrupted_undos(&store, &root, key.session)?;

        // What is no longer as it was rejected has been reverted, or edited by someone else.
        carried
            .rejected
            .retain(|held| workspace::current_version(&root, held.path()).map_or(true, |now| now == held.after));
        let terms = Terms {
            packet: packet.as_deref().cloned(),
            packet_file: packet_file.clone(),
            held: carried.rejected.clone(),
            read_only,
        };
        let head = (self.masked_json(&terms) + "\n").into_bytes();
        let inspection = match self.baseline(packet.as_ref(), &carried.rejected, cancel) {
            Ok(baseline) => {
                self.surveyor.save(key, &head, &baseline)?;
                Ok(Inspection::new(baseline, terms.held))
            }
            Err(BeginError::Workspace(_, cause @ ScanError::TooLarge)) if packet.is_none() => {
                store.save_baseline(key, None, &head)?;
                Err(format!("the workspace is not tracked, and the turn cannot be undone: {cause}"))
            }
            Err(error) => return Err(error),
        };
        let begun = Begun { packet: packet.clone(), notices: store.notices(key.session)? };
        self.turn =
            Some(OpenTurn { key, packet, packet_file, carried, inspection, place: Some(place), doubtful: false });
        Ok(begun)
    }

    /// The session's own packet and, if it comes from a file, that file's state.
    fn session_packet(&mut self, carried: &mut Carried) -> Result<(Option<Packet>, Option<PacketFile>), PacketError> {
        let path = match &self.options.packet {
            PacketSource::None => return Ok((None, None)),
            PacketSource::Fixed(packet) => return Ok((Some((**packet).clone()), None)),
            PacketSource::File(path) => path.clone(),
        };
        let (text, root) = (PacketDraft::read_file(&path), self.options.origin.as_ref().unwrap_or(&self.surveyor.root));
        let id = text.as_ref().ok().map(|text| BlobId::of(text.as_bytes()));
        carried.tampered.take_if(|(left, _)| *left != id);
        let packet = match (&carried.tampered, &self.read_packet) {
            (Some((_, in_force)), _) => in_force.clone().check(root)?,
            (None, Some((known, packet))) if Some(*known) == id => packet.clone(),
            (None, _) => self.read_packet.insert((id.unwrap_or_default(), Packet::parse(&text?, root)?)).1.clone(),
        };
        Ok((Some(packet), Some((path, id))))
    }

    fn baseline(
        &mut self,
        packet: Option<&Packet>,
        held: &[Change],
        cancel: &CancellationToken,
    ) -> Result<Baseline, BeginError> {
        let root = self.surveyor.root.clone();
        if self.is_too_large {
            return Err(BeginError::Workspace(root, ScanError::TooLarge));
        }
        let mut watch = watch(&root, packet, &self.options.exempt);
        let mut contents = Contents::new(self.surveyor.store.clone(), Vec::new());
        let rejected_rules =
            held.iter().filter(|held| held.path().ends_with(".gitignore") && held.path().to_str().is_some());
        watch
            .accepted_rules
            .extend(rejected_rules.map(|held| (held.path().to_owned(), contents.of(held.before).unwrap_or_default())));
        let baseline = self.surveyor.baseline(watch, cancel);
        self.is_too_large = matches!(baseline, Err(BeginError::Workspace(_, ScanError::TooLarge)));
        baseline
    }

    /// Judges the open turn as it stands. After a repair it is called again. `cancel` ends a running validation.
    pub fn audit(&mut self, facts: Facts, cancel: &CancellationToken) -> Audit {
        let Some(turn) = &mut self.turn else { return Audit::incomplete("no baseline was taken") };
        let is_shared = || turn.place.as_ref().is_some_and(Occupancy::was_shared);
        let mut audit = match &mut turn.inspection {
            Err(message) => {
                Audit { warnings: vec![Finding::IncompleteLook { message: message.clone() }], ..Audit::default() }
            }
            Ok(inspection) => {
                inspection.must_not_write = facts.read_only && facts.ran_writing_tool && !is_shared();
                inspection.audit(
                    &mut self.surveyor,
                    turn.packet.as_ref(),
                    facts.validate.then_some(&self.validator),
                    cancel,
                )
            }
        };
        audit.shared_workspace = is_shared();
        let took_in_ignored =
            turn.inspection.as_ref().is_ok_and(|seen| seen.took_in_ignored_files(&self.surveyor.root));
        turn.doubtful = audit.shared_workspace || took_in_ignored || (facts.read_only && !facts.ran_writing_tool);

        if let (Some((path, before)), Some(packet)) = (&turn.packet_file, &turn.packet) {
            let now = PacketDraft::read_file(path).ok().map(|text| BlobId::of(text.as_bytes()));
            if now != *before {
                audit.violations.push(Finding::PacketChanged);
                turn.carried.tampered = Some((now, PacketDraft::clone(packet)));
            }
        }
        audit
    }

    /// Records the turn's changes, reverts them if asked to, and gives up the workspace.
    pub fn finish(&mut self, mut audit: Audit) -> Audit {
        let Some(mut turn) = self.turn.take() else { return audit };
        let reverts = self.options.on_reject == OnReject::Revert && !audit.passed() && turn.place.is_some();
        let finished =
            self.record(&mut turn, &audit).and_then(|()| if reverts { self.revert(&turn, &mut audit) } else { Ok(()) });
        if let Err(error) = finished {
            audit
                .violations
                .push(Finding::IncompleteLook { message: format!("the changes could not be recorded: {error}") });
        }
        audit
    }

    fn record(&self, turn: &mut OpenTurn, audit: &Audit) -> Result<(), StoreError> {
        let mut changes = None;
        if let Ok(inspection) = &mut turn.inspection {
            turn.carried.rejected = std::mem::take(&mut inspection.rejected);
            if self.options.origin.is_some() {
                turn.carried.add_by_products(std::mem::take(&mut inspection.by_products));
            }
            changes = postcard::to_stdvec(&inspection.changes()).ok().filter(|_| audit.changed_count > 0);
        }
        let (audit, carried) = (self.masked_json(audit), self.masked_json(&turn.carried));
        let findings =
            Findings { audit: &audit, changes: changes.as_deref(), shared: turn.doubtful, carried: &carried };
        self.surveyor.store.save_findings(turn.key, findings)
    }

    fn masked_json(&self, value: &impl Serialize) -> String {
        self.surveyor.mask.apply(&serde_json::to_string(value).unwrap_or_default()).into_owned()
    }

    fn revert(&self, turn: &OpenTurn, audit: &mut Audit) -> Result<(), StoreError> {
        let Some(set) = self.surveyor.store.change_set(turn.key)? else { return Ok(()) };
        let mut left: Vec<String> = match set.shared {
            true => vec!["the changes, as some may be someone else's or moved ignored files".to_owned()],
            false => (move_files(&self.surveyor.store, &self.surveyor.root, &set, Direction::Undo)?.skipped.iter())
                .map(|skipped| format!("{} ({})", skipped.file, skipped.reason))
                .collect(),
        };
        let changed_git = audit.violations.iter().any(|found| matches!(found, Finding::GitStateChanged { .. }));
        left.extend(changed_git.then(|| "git's own state".to_owned()));
        audit.reverted = left.is_empty();
        audit.warnings.extend(
            (!audit.reverted).then(|| Finding::NotReverted { message: format!("not put back: {}", name_some(&left)) }),
        );
        Ok(())
    }

    /// Audits and records a turn that a dead process left open. Its validation is not run.
    pub fn recover(&mut self, key: TurnKey) -> Audit {
        self.reopen(key).unwrap_or_else(Audit::incomplete)
    }

    fn reopen(&mut self, key: TurnKey) -> Result<Audit, BeginError> {
        let store = self.surveyor.store.clone();
        // Without a baseline, the engine was never sent the prompt.
        let Some(saved) = store.baseline(key)? else { return Ok(Audit::default()) };
        if let Some(audit) = saved.audit {
            return Ok(serde_json::from_str(&audit).map_err(|_| store.damaged())?);
        }
        let (head, rest) = saved.rest.split_at(memchr::memchr(b'\n', &saved.rest).map_or(0, |end| end + 1));
        let terms: Terms = serde_json::from_slice(head).map_err(|_| store.damaged())?;
        let inspection = match saved.tree {
            None => Err("the workspace was not tracked".to_owned()),
            Some(whole) => {
                let baseline = Tree::decode(&whole, None).and_then(|whole| Baseline::decode(rest, Some(&whole)));
                Ok(Inspection::new(baseline.ok_or_else(|| store.damaged())?, terms.held))
            }
        };
        let packet = terms.packet.map(|draft| draft.review(&self.surveyor.root)).transpose()?.map(|(packet, _)| packet);
        let (packet_file, carried) = (terms.packet_file, Carried::of(&store, key.session)?);
        self.turn = Some(OpenTurn { key, packet, packet_file, carried, inspection, place: None, doubtful: false });
        // Nobody saw whether a tool ran, so a read-only turn is not blamed for what the user did since.
        let facts = Facts { ran_writing_tool: !terms.read_only, read_only: terms.read_only, validate: false };
        let audit = self.audit(facts, &CancellationToken::new());
        Ok(self.finish(audit))
    }
}

/// What a look must take in, and leave out, for a packet.
pub fn watch(root: &Path, packet: Option<&Packet>, exempt: &[PathBuf]) -> Watch {
    let inside = |path: &PathBuf| workspace::resolve(root, path).ok().flatten();
    Watch {
        named: packet.iter().flat_map(|packet| packet.allowed.stems().chain(packet.forbidden.stems())).collect(),
        exempt: exempt
            .iter()
            .filter_map(inside)
            .chain([ENGINE_PLANS.into()])
            .chain(packet.map(|packet| packet.marker.clone()))
            .collect(),
        ..Watch::default()
    }
}
