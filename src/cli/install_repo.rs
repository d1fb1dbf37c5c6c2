//! `install-repo`: sets a repository up so that Codex delegates to ZCode.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::NonEmptyStringValueParser;

use super::output;
use super::values::directory;
use crate::supervisor::VISION_SERVER;
use crate::workflows::install::{self, Options, VISION_PACKAGE, VisionServer};

#[derive(Debug, clap::Args)]
pub struct InstallRepoArgs {
    /// The repository's root
    #[arg(long, value_name = "DIR", default_value = ".")]
    repo: PathBuf,
    /// Also add a block to AGENTS.md, so that Codex delegates unasked
    #[arg(long)]
    write_agents: bool,
    /// Replace earlier copies of our files and entries; your text around them stays
    #[arg(long)]
    force: bool,
    /// Leave out the MCP server through which ZCode sees images
    #[arg(long)]
    skip_vision_mcp: bool,
    /// That server's name
    #[arg(long, value_name = "NAME", default_value = VISION_SERVER, value_parser = NonEmptyStringValueParser::new())]
    vision_mcp_server: String,
    /// Its npm package
    #[arg(long, value_name = "PACKAGE", default_value = VISION_PACKAGE, value_parser = NonEmptyStringValueParser::new())]
    vision_mcp_package: String,
}

pub fn run(args: InstallRepoArgs) -> anyhow::Result<ExitCode> {
    let vision = VisionServer { name: args.vision_mcp_server, package: args.vision_mcp_package };
    let options = Options {
        write_agents: args.write_agents,
        force: args.force,
        vision: (!args.skip_vision_mcp).then_some(vision),
    };
    output::json(&install::install(&directory(&args.repo)?, &options)?).map(|()| ExitCode::SUCCESS)
}
