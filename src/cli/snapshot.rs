//! `snapshot` and `audit`: the two halves of supervising work that runs elsewhere.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use super::output;
use super::state_dir::{StateDirArg, usual_access};
use super::values::directory;
use crate::engine::Access;
use crate::supervisor::{Packet, PacketDraft, Surveyor, Validator};
use crate::workflows::audit_report::AuditReport;
use crate::workflows::snapshot;

#[derive(Debug, clap::Args)]
pub struct SnapshotArgs {
    /// The project's directory
    #[arg(long, value_name = "DIR")]
    workspace: PathBuf,
    /// Where to write the snapshot
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// The packet that the audit will use; needed only if it names paths inside a cache such as node_modules
    #[arg(long, value_name = "FILE")]
    packet: Option<PathBuf>,
    #[command(flatten)]
    state_dir: StateDirArg,
}

#[derive(Debug, clap::Args)]
pub struct AuditArgs {
    /// The project's directory
    #[arg(long, value_name = "DIR")]
    workspace: PathBuf,
    /// The file that `snapshot` wrote
    #[arg(long, value_name = "FILE")]
    snapshot: PathBuf,
    /// The packet to hold the changes to
    #[arg(long, value_name = "FILE")]
    packet: PathBuf,
    /// How long validation may take
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = clap::value_parser!(u32).range(1..))]
    validation_timeout: u32,
    #[command(flatten)]
    state_dir: StateDirArg,
}

pub fn snapshot(args: SnapshotArgs) -> anyhow::Result<ExitCode> {
    let (mut surveyor, _) = surveyor(&args.workspace, &args.state_dir)?;
    let packet = args.packet.map(|path| Packet::parse(&PacketDraft::read_file(&path)?, &surveyor.root)).transpose()?;
    output::json(&snapshot::take(&mut surveyor, &args.out, packet.as_ref())?).map(|()| ExitCode::SUCCESS)
}

pub fn audit(args: AuditArgs) -> anyhow::Result<ExitCode> {
    let (mut surveyor, access) = surveyor(&args.workspace, &args.state_dir)?;
    let timeout = Duration::from_secs(args.validation_timeout.into());
    let validator = Validator { timeout, hidden_env: access.secret_variables(), mask: access.mask() };
    let (audit, packet) = snapshot::audit(&mut surveyor, &args.snapshot, &args.packet, &validator)?;
    output::json(&AuditReport::new(&audit, &packet, &surveyor.root, &args.packet))?;
    Ok(output::exit_code(audit.passed()))
}

fn surveyor(workspace: &Path, state_dir: &StateDirArg) -> anyhow::Result<(Surveyor, Access)> {
    let (workspace, store) = (directory(workspace)?, state_dir.open()?);
    let access = usual_access(&store)?;
    Ok((Surveyor::new(store, &workspace, access.mask()), access))
}
