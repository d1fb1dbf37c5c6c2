//! A baseline in a file, and its audit: supervision for work that the bridge does not run itself.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::{files, format_time};
use crate::supervisor::{self, Audit, Baseline, Finding, Inspection, Packet, PacketDraft, Surveyor, Validator};
use crate::workspace::{self, BlobId, Watch, display};

const FORMAT: &str = "zcode-bridge-snapshot-1";

/// What `snapshot` prints, and the first line of its file. The baseline follows, in base64.
#[derive(Debug, Serialize, Deserialize)]
pub struct Summary {
    format: String,
    created_at: String,
    workspace: PathBuf,
    file_count: u64,
    unwatched: Vec<String>,
    /// Of the packet that the snapshot was taken for.
    packet_digest: Option<String>,
}

pub fn take(surveyor: &mut Surveyor, out: &Path, packet: Option<&Packet>) -> anyhow::Result<Summary> {
    let watch =
        Watch { survey: packet.is_none(), ..supervisor::watch(&surveyor.root, packet, &[std::path::absolute(out)?]) };
    let baseline = surveyor.baseline(watch, &CancellationToken::new())?;
    surveyor.keep(&baseline.tree)?;
    let gaps = baseline.tree.gaps(&baseline.tree);
    let unwatched = gaps.unwatched.iter().map(|path| display(path)).collect();
    let workspace = surveyor.root.clone();
    let summary = Summary {
        format: FORMAT.to_owned(),
        created_at: format_time(jiff::Timestamp::now()),
        workspace,
        file_count: gaps.files,
        unwatched,
        packet_digest: packet.map(digest),
    };
    files::replace(
        out,
        &format!("{}\n{}\n", serde_json::to_string(&summary)?, STANDARD.encode(baseline.encode(None))),
    )?;
    Ok(summary)
}

/// Returns the audit, and the packet that it was held to.
pub fn audit(
    surveyor: &mut Surveyor,
    snapshot: &Path,
    packet: &Path,
    validator: &Validator,
) -> anyhow::Result<(Audit, Packet)> {
    let (summary, mut baseline) = read(snapshot)?;
    let packet_path = std::path::absolute(packet)?;
    let (packet, mut faults) = PacketDraft::parse(&PacketDraft::read_file(packet)?)?.review(&surveyor.root)?;
    if summary.workspace != surveyor.root {
        faults.push(Finding::SnapshotWorkspaceMismatch { snapshot_workspace: display(&summary.workspace) });
    }
    if summary.packet_digest.is_some_and(|given| given != digest(&packet)) {
        faults.push(Finding::PacketChanged);
    }
    let packet_in_workspace = workspace::resolve(&surveyor.root, &packet_path)?.map(|path| display(&path));
    // The packet may have been written after the snapshot was taken.
    let own_files =
        supervisor::watch(&surveyor.root, Some(&packet), &[packet_path, std::path::absolute(snapshot)?]).exempt;
    baseline.watch.exempt.extend(own_files);

    let was_surveyed = baseline.watch.survey;
    let mut inspection = Inspection::new(baseline, Vec::new());
    if was_surveyed {
        faults.extend(inspection.adopt(surveyor, &packet)?);
    }
    let mut audit = inspection.audit(surveyor, Some(&packet), Some(validator), &CancellationToken::new());
    if packet_in_workspace.is_some_and(|path| audit.changed_files.modified.contains(&path)) {
        faults.retain(|fault| *fault != Finding::PacketChanged);
        faults.push(Finding::PacketChanged);
    }
    faults.retain(|fault| !audit.violations.contains(fault));
    audit.violations.splice(0..0, faults);
    Ok((audit, packet))
}

fn digest(packet: &Packet) -> String {
    hex::encode(BlobId::of(&serde_json::to_vec::<PacketDraft>(packet).unwrap_or_default()).0)
}

fn read(path: &Path) -> anyhow::Result<(Summary, Baseline)> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read the snapshot {}", path.display()))?;
    let decoded = text.split_once('\n').and_then(|(summary, baseline)| {
        let summary = serde_json::from_str::<Summary>(summary).ok().filter(|summary| summary.format == FORMAT)?;
        Some((summary, Baseline::decode(&STANDARD.decode(baseline.trim()).ok()?, None)?))
    });
    decoded.with_context(|| {
        format!("{} is not a whole snapshot of ours. Take it with `zcode-bridge snapshot`", path.display())
    })
}
