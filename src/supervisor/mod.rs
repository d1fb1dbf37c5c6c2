//! Judges each turn by the files: its packet, its baseline, the audit and validation.

mod audit;
mod baseline;
mod carried;
mod inspection;
mod packet;
mod prompt;
pub mod routing;
mod rules;
mod secrets;
mod turn;
mod undo;
mod validation;
mod vision;

pub use audit::{Audit, ChangedFiles, Finding, LineCounts, name_some};
pub use baseline::{Baseline, Surveyor};
pub use carried::Carried;
pub use inspection::Inspection;
pub use packet::{DEFAULT_MARKER, Packet, PacketDraft, PacketError, PacketMode, WorkerFinalization, WorkspaceKind};
pub use secrets::{Secret, find_secrets};
pub use turn::{BeginError, Begun, ENGINE_PLANS, Facts, OnReject, Options, PacketSource, Rules, Supervisor, watch};
pub use undo::{Direction, Moved, SkippedFile, changes_of, finish_interrupted_undos, move_files};
pub use validation::{Validation, Validator};
pub use vision::{ColorSample, VISION_SERVER, Vision};
