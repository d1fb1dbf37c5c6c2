//! The program without a command: a conversation, in stream-json or with a person.

use std::env;
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::bail;
use clap::ArgMatches;

use super::engine_args::EngineArgs;
use super::session_args::SessionArgs;
use super::state_dir::StateDirArg;
use super::variables::SESSION;
use super::{claude_options, prompt};
use crate::engine::{self, Attachment};
use crate::frontend::Exit;
use crate::frontend::stream_json::{self, Dialect, McpServers, Options, Style};
use crate::frontend::terminal::{self, Volume};
use crate::session::{Failure, FailureKind, Origin, Prompt, Settings};
use crate::store::{Store, StoreError};
use crate::supervisor::PacketSource;
use crate::workflows::worktree::{self, WorktreeError};

const CONVERSATION: &str = "Conversation";
const STREAM: &str = "Input and output";

#[derive(Debug, Clone, clap::Args)]
pub struct ConverseArgs {
    /// With -p, what to ask. What is piped in follows it
    pub prompt: Option<String>,
    /// Run one turn and exit, unless the input is stream-json
    #[arg(short, long, help_heading = STREAM)]
    pub print: bool,
    /// Send an image, PDF or text file with the first prompt; repeatable
    #[arg(long, help_heading = STREAM, value_name = "FILE")]
    attach: Vec<PathBuf>,
    /// With -p, show no progress and no verdict, only errors
    #[arg(short, long, help_heading = STREAM)]
    quiet: bool,
    /// The form of the answer [default: text with -p, else stream-json]
    #[arg(long, help_heading = STREAM, value_name = "FORMAT")]
    output_format: Option<OutputFormat>,
    /// The form of standard input [default: text with -p, else stream-json]
    #[arg(long, help_heading = STREAM, value_name = "FORMAT")]
    input_format: Option<InputFormat>,
    /// Whose stream-json to speak [default: claude with --output-format, else claw]
    #[arg(long, env = "ZCODE_BRIDGE_DIALECT", help_heading = STREAM)]
    dialect: Option<Dialect>,
    /// Stream text and thinking as they are written
    #[arg(long, help_heading = STREAM)]
    include_partial_messages: bool,
    /// Repeat each prompt as its turn begins
    #[arg(long, help_heading = STREAM)]
    replay_user_messages: bool,
    /// Put permission requests to the client
    #[arg(long, help_heading = STREAM, value_name = "stdio")]
    permission_prompt_tool: Option<String>,
    /// With `none`, never ask
    #[arg(long, hide = true)]
    permission_prompts: Option<String>,
    /// Start the engine only after the client's first frame
    #[arg(long, hide = true)]
    await_initialize: bool,
    #[arg(long, hide = true)]
    verbose: bool,

    /// Continue a session, by its id, a unique prefix of that, or its name
    #[arg(short, long, help_heading = CONVERSATION, value_name = "SESSION")]
    resume: Option<String>,
    /// Continue the workspace's latest session
    #[arg(short, long = "continue", help_heading = CONVERSATION, conflicts_with = "resume")]
    continue_latest: bool,
    /// With --resume or --continue, go on in a copy of the conversation
    #[arg(long, help_heading = CONVERSATION)]
    fork_session: bool,
    /// An id of your own that will lead to the new session
    #[arg(long, help_heading = CONVERSATION, value_name = "ID")]
    session_id: Option<String>,

    /// Where the agent works
    #[arg(long, visible_alias = "cwd", help_heading = SESSION, value_name = "DIR", default_value = ".")]
    workspace: PathBuf,
    /// Work in a private git worktree, until `accept`
    #[arg(short, long, help_heading = SESSION)]
    worktree: bool,
    /// A name that works wherever the session's id does
    #[arg(short, long, env = "CLAW_SESSION_NAME", help_heading = SESSION)]
    name: Option<String>,
    /// MCP servers, as JSON or in a file
    #[arg(long, help_heading = SESSION, value_name = "JSON|FILE", num_args = 1..)]
    mcp_config: Vec<String>,
    #[command(flatten)]
    session: SessionArgs,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    state_dir: StateDirArg,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum OutputFormat {
    Text,
    Json,
    StreamJson,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum InputFormat {
    Text,
    StreamJson,
}

#[derive(Debug, Clone, Copy)]
enum Frontend {
    Print(Volume),
    Chat,
    StreamJson(Style),
}

struct Resolved {
    settings: Settings,
    store: Store,
    prompt: Option<Prompt>,
    attachments: Vec<Attachment>,
    mcp_servers: McpServers,
}

pub fn run(mut args: ConverseArgs, matches: &ArgMatches) -> anyhow::Result<Exit> {
    // Claude Code's --worktree takes a name, which Claw passes as a word of its own.
    if args.worktree && args.input_format == Some(InputFormat::StreamJson) {
        args.name = args.prompt.take().or(args.name);
    }
    let frontend = args.frontend()?;
    // The TypeScript SDK brings its MCP servers in `initialize`, and the engine must have them from its start.
    let is_typescript_sdk =
        !args.print && env::var_os("CLAUDE_CODE_ENTRYPOINT").is_some_and(|caller| caller == "sdk-ts");
    let await_initialize = args.await_initialize || (is_typescript_sdk && args.output_format.is_some());
    let Resolved { mut settings, store, prompt, attachments, mcp_servers } =
        match claude_options::check(matches).and_then(|()| args.clone().resolve(frontend)) {
            Ok(resolved) => resolved,
            Err(error) => return refuse(&args, as_failure(error)),
        };

    super::block_on(async {
        if let Frontend::StreamJson(style) = frontend {
            let options = Options { style, prompt, attachments, mcp_servers, await_initialize };
            return Ok(stream_json::serve(settings, store, options).await?);
        }
        settings.mcp_servers = mcp_servers.external;
        Ok(match (frontend, prompt) {
            (Frontend::Print(volume), Some(prompt)) => {
                terminal::print(settings, store, Prompt { attachments, ..prompt }, volume).await?
            }
            _ => terminal::chat(settings, store, attachments).await?,
        })
    })
}

/// Tells the client, in its own way, why no session can open.
pub fn refuse(args: &ConverseArgs, failure: Failure) -> anyhow::Result<Exit> {
    match args.frontend()? {
        Frontend::StreamJson(style) => super::block_on(async { Ok(stream_json::refuse(failure, style).await) }),
        Frontend::Print(_) | Frontend::Chat => Err(failure.into()),
    }
}

/// Whatever goes wrong before a session opens is the caller's to mend, apart from the store's own faults.
fn as_failure(error: anyhow::Error) -> Failure {
    match error.downcast::<StoreError>().map(Failure::from).or_else(anyhow::Error::downcast::<Failure>) {
        Ok(failure) => failure,
        Err(error) => Failure::new(FailureKind::BadInput, format!("{error:#}")),
    }
}

impl ConverseArgs {
    fn frontend(&self) -> Result<Frontend, Failure> {
        let usage = |message: &str| Err(Failure::new(FailureKind::BadInput, message));
        let one_shot = self.print && self.input_format != Some(InputFormat::StreamJson);
        let has_format = self.input_format.is_some() || self.output_format.is_some() || self.dialect.is_some();
        match self.output_format {
            None | Some(OutputFormat::Text) if one_shot => {
                return Ok(Frontend::Print(if self.quiet { Volume::Quiet } else { Volume::Normal }));
            }
            _ if one_shot => {}
            _ if self.prompt.is_some() => {
                return usage("With --input-format stream-json, prompts come on standard input.");
            }
            Some(OutputFormat::Text | OutputFormat::Json) => {
                return usage("That --output-format needs -p and a prompt in text.");
            }
            _ if self.input_format == Some(InputFormat::Text) => return usage("--input-format text needs -p."),
            _ if !has_format && io::stdin().is_terminal() => return Ok(Frontend::Chat),
            _ => {}
        }
        let dialect =
            self.dialect.unwrap_or(if self.output_format.is_some() { Dialect::Claude } else { Dialect::Claw });
        let result_only = self.output_format == Some(OutputFormat::Json);
        Ok(Frontend::StreamJson(Style {
            dialect,
            partial_messages: self.include_partial_messages || dialect == Dialect::Claw,
            echo_prompts: !result_only && (self.replay_user_messages || dialect == Dialect::Claw),
            // Claude Code demands --verbose here, so a caller without it is Claw.
            one_shot_claw: one_shot && !self.verbose,
            result_only,
            one_shot,
        }))
    }

    fn resolve(self, frontend: Frontend) -> anyhow::Result<Resolved> {
        let mut settings = self.engine.settings(&self.workspace)?;
        self.session.apply(&mut settings)?;
        let one_shot = matches!(frontend, Frontend::Print(_) | Frontend::StreamJson(Style { one_shot: true, .. }));
        settings.permissions.can_ask = match (self.permission_prompt_tool.as_deref(), frontend) {
            (_, Frontend::Chat) => true,
            (None, _) => false,
            (Some("stdio"), _) => !one_shot && self.permission_prompts.as_deref() != Some("none"),
            (Some(tool), _) => bail!("--permission-prompt-tool {tool} cannot be enforced: only `stdio` can be asked"),
        };
        let mut mcp_servers = McpServers::default();
        self.mcp_config.iter().try_for_each(|config| mcp_servers.add_config(config)).map_err(anyhow::Error::msg)?;
        if let (Some(name), true) = (mcp_servers.in_process.first(), one_shot || matches!(frontend, Frontend::Chat)) {
            bail!("the MCP server `{name}` runs inside an SDK client, and there is none here");
        }
        let attachments: Vec<Attachment> =
            self.attach.iter().map(|path| engine::attach(path)).collect::<Result<_, _>>()?;
        let has_packet_file = matches!(settings.supervision.packet, PacketSource::File(_));
        // An orchestrator that asks for stream-json holds our standard input open, and means nothing by it.
        let joins_input = self.output_format != Some(OutputFormat::StreamJson);
        let prompt = one_shot.then(|| prompt::read(self.prompt, joins_input, has_packet_file)).transpose()?;

        let store = self.state_dir.open()?;
        let earlier = match self.resume.filter(|session| !session.is_empty()) {
            None if self.continue_latest => Some(latest_session(&store, &settings)?),
            named => named,
        };
        settings.origin = match (earlier, self.fork_session) {
            (None, _) => Origin::New,
            (Some(session), false) => Origin::Resume(session),
            (Some(session), true) => Origin::Fork(session),
        };
        (settings.name, settings.alias) = (self.name.filter(|name| !name.is_empty()), self.session_id);
        worktree::enter(&mut settings, self.worktree, &store).map_err(|error| match error {
            WorktreeError::Engine(error) => anyhow::Error::new(Failure::from(error)),
            other => other.into(),
        })?;
        Ok(Resolved { settings, store, prompt, attachments, mcp_servers })
    }
}

pub fn latest_session(store: &Store, settings: &Settings) -> anyhow::Result<String> {
    let message = format!("No session has run in {}. Leave out --continue to start one.", settings.workspace.display());
    let latest = store.latest_session(&settings.workspace)?;
    Ok(latest.ok_or_else(|| Failure::new(FailureKind::CannotResume, message))?.id)
}
