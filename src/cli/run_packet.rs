//! `run-packet`: runs a task packet to a verdict, with zcode-supervisor's flags and result.

use std::path::{self, Path, PathBuf};
use std::process::ExitCode;

use anyhow::ensure;

use super::converse::latest_session;
use super::engine_args::EngineArgs;
use super::output;
use super::run_args::RunArgs;
use crate::engine;
use crate::session::{Mode, Origin};
use crate::supervisor::PacketDraft;
use crate::workflows::route::Defaults;
use crate::workflows::{files, worktree};

#[derive(Debug, clap::Args)]
pub struct RunPacketArgs {
    /// The packet. One that names no workspace runs in the current directory
    #[arg(long, value_name = "FILE")]
    packet: PathBuf,
    /// Also write the result there
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// What the agent may do unasked [default: as the packet says]
    #[arg(long)]
    mode: Option<Mode>,
    /// Continue this session
    #[arg(long, value_name = "SESSION")]
    resume: Option<String>,
    /// Continue the workspace's latest session
    #[arg(long = "continue", conflicts_with = "resume")]
    continue_latest: bool,
    /// Work in a private git worktree, until `accept`
    #[arg(long)]
    worktree: bool,
    /// An image, PDF or text file for the model; repeatable
    #[arg(long, value_name = "FILE")]
    attach: Vec<PathBuf>,
    /// Always so: the result is JSON, and ZCode's configuration is never written.
    #[arg(long, alias = "no-bootstrap", hide = true, action = clap::ArgAction::Count)]
    json: u8,
    #[command(flatten)]
    run: RunArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn run(args: RunPacketArgs) -> anyhow::Result<ExitCode> {
    let draft = PacketDraft::parse(&PacketDraft::read_file(&args.packet)?)?;
    let mut settings = args.engine.settings(draft.workspace.as_deref().unwrap_or(Path::new(".")))?;
    let packet = draft.check(&settings.workspace)?;
    ensure!(packet.objective.is_some(), "the packet has no `objective`. Say what the agent should do");

    let packet_file = args.packet.canonicalize()?;
    let out = args.out.map(|out| out.canonicalize().or_else(|_| path::absolute(out))).transpose()?;
    ensure!(out.as_ref() != Some(&packet_file), "--out names the packet itself. Name another file");
    settings.origin = match args.resume {
        None if args.continue_latest => Origin::Resume(latest_session(&args.run.state_dir.open()?, &settings)?),
        named => named.map_or(Origin::New, Origin::Resume),
    };

    worktree::enter(&mut settings, args.worktree, &args.run.state_dir.open()?)?;
    let mut job = args.run.job(packet, packet_file, settings, &Defaults::default());
    job.mode = args.mode;
    job.attachments = args.attach.iter().map(|path| engine::attach(path)).collect::<Result<_, _>>()?;
    let finished = args.run.run(job, out.as_deref())?;

    // The verdict is printed even if it cannot be saved.
    let result = finished.result();
    let saved = out.map(|out| anyhow::Ok(files::replace(&out, &output::pretty(&result)?)?)).transpose();
    output::json(&result).and(saved).map(|_| result.exit_code().into())
}
