//! `mcp`: serves Codex, or any other MCP client.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;

use super::engine_args::EngineArgs;
use super::session_args::SessionArgs;
use super::state_dir::StateDirArg;
use super::values::directory;
use crate::engine::Access;
use crate::frontend::Exit;
use crate::frontend::mcp::{self, Options};
use crate::session::{Mode, Settings};

#[derive(Debug, clap::Args)]
#[command(mut_arg("mode", |mode| mode.help("The highest mode that a caller may choose [default: edit]")))]
pub struct McpArgs {
    /// A directory in or below which sessions may work; repeatable
    #[arg(long, value_name = "DIR", default_value = ".")]
    root: Vec<PathBuf>,
    /// Stop an engine after this long without a turn; its session can still be continued
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = clap::value_parser!(u32).range(1..))]
    idle_timeout: u32,
    #[command(flatten)]
    state_dir: StateDirArg,
    #[command(flatten)]
    session: SessionArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn run(args: McpArgs) -> anyhow::Result<Exit> {
    let roots: Vec<PathBuf> =
        args.root.iter().map(|root| directory(root)).collect::<Result<_, _>>().context("--root")?;
    let (store, common) = (args.state_dir.open()?, args.engine.settings(&roots[0])?);
    let mask = Access::resolve(&common.engine, common.model.as_deref(), store.dir())?.mask();
    let session = args.session.or_mode(Mode::Edit);
    let settings = move |workspace| {
        let mut settings = Settings { workspace, ..common.clone() };
        session.clone().apply(&mut settings).map(|()| settings)
    };
    // A slip in the flags is the user's to see, not the calling model's.
    settings(roots[0].clone())?;
    let idle = Duration::from_secs(args.idle_timeout.into());
    super::block_on(mcp::serve(Options { roots, settings: Box::new(settings), idle, mask }, store))
}
