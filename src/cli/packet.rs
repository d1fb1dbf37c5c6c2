//! `packet`: writes a task packet, with zcode-supervisor's flags and keys.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{bail, ensure};
use serde::Serialize;

use super::output;
use super::values::directory;
use crate::supervisor::{Packet, PacketDraft, PacketMode, Vision, WorkerFinalization, WorkspaceKind};
use crate::workflows::run_packet::guard_full_access;
use crate::workflows::{files, format_time};
use crate::workspace::is_secret_file;

const STOCK_CRITERIA: [&str; 2] = ["The objective is met", "The validation command passes"];
const STOCK_PROHIBITIONS: [&str; 2] = ["Refactor what the task does not need", "Read or print credentials"];
const STOCK_REPORT: [&str; 3] = ["What you changed, and why", "The validation's result", "What is left, or uncertain"];
const TASK_CLASSES: [&str; 7] =
    ["small-fix", "long-horizon", "architecture", "root-cause", "production-gate", "mobile-debug", "research"];

#[derive(Debug, clap::Args)]
pub struct PacketArgs {
    /// The project's directory
    #[arg(long, value_name = "DIR")]
    workspace: PathBuf,
    /// What to do
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    objective: String,
    /// A shell command that must pass afterwards
    #[arg(long, value_name = "COMMAND")]
    validation: String,
    /// Where to write the packet
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Where to write its prompt
    #[arg(long, value_name = "FILE")]
    prompt_out: Option<PathBuf>,
    #[command(flatten)]
    task: TaskArgs,
    /// How hard to think [default: max]
    #[arg(long, value_name = "LEVEL", value_parser = ["max", "high"])]
    effort: Option<String>,
    /// What the agent may do under run-packet
    #[arg(long, default_value = "Auto Edit")]
    mode: PacketMode,
    /// Permit Full Access in a regular workspace
    #[arg(long)]
    allow_regular_full_access: bool,
    /// Permit commits, branches and other changes to git's own state
    #[arg(long)]
    allow_git: bool,
    /// What the agent should read
    #[arg(long, value_name = "TEXT")]
    context_policy: Option<String>,
    /// Whether the agent ends with a report, or with a completion marker
    #[arg(long, value_name = "WHO", default_value = "zcode_owned")]
    worker_finalization: WorkerFinalization,
    /// Refuse a longer prompt
    #[arg(long, value_name = "N", default_value = "5000")]
    max_prompt_chars: usize,
    /// A pixel whose exact colour the agent is told; repeatable
    #[arg(long, value_name = "NAME=IMAGE.png@X,Y")]
    vision_color_sample: Vec<String>,
}

/// The flags that `packet` and `auto-route` share.
#[derive(Debug, Clone, clap::Args)]
pub struct TaskArgs {
    /// A file, directory or glob that may change; repeatable
    #[arg(long, value_name = "PATH")]
    pub allowed: Vec<String>,
    /// One that may not; repeatable
    #[arg(long, value_name = "PATH")]
    forbidden: Vec<String>,
    /// Reject more changed files; 0 for no limit
    #[arg(long, value_name = "N")]
    pub max_changed_files: Option<u32>,
    /// Anything but regular permits Full Access [default: regular]
    #[arg(long, value_name = "KIND")]
    pub workspace_kind: Option<WorkspaceKind>,
    /// Told to the agent [default: small-fix]
    #[arg(long, value_name = "CLASS", value_parser = TASK_CLASSES)]
    pub task_class: Option<String>,
    /// Told to the agent [default: low]
    #[arg(long, value_name = "RISK", value_parser = ["low", "medium", "high"])]
    pub risk_budget: Option<String>,
    /// Work until the engine judges the task done
    #[arg(long)]
    goal: bool,
    /// Something that the task must produce; repeatable
    #[arg(long, value_name = "TEXT")]
    expected_output: Vec<String>,
    /// Replaces the stock criteria; repeatable
    #[arg(long, value_name = "TEXT")]
    acceptance_criterion: Vec<String>,
    /// Adds to the stock prohibitions; repeatable
    #[arg(long, value_name = "TEXT")]
    what_not_to_do: Vec<String>,
    /// Replaces the stock headings of the agent's report; repeatable
    #[arg(long, value_name = "TEXT")]
    final_report_line: Vec<String>,
    /// An image in the workspace to work from; repeatable
    #[arg(long, value_name = "FILE")]
    vision_image: Vec<String>,
    /// The task cannot be done without seeing images
    #[arg(long)]
    vision_required: bool,
    /// The MCP server that describes images [default: zai-mcp-server]
    #[arg(long, value_name = "NAME")]
    pub vision_service: Option<String>,
}

impl TaskArgs {
    pub fn draft(self, workspace: &Path, objective: String, validation: String) -> anyhow::Result<PacketDraft> {
        ensure!(!objective.trim().is_empty(), "the objective is empty. Say what the agent should do");
        if let Some(secret) = self.allowed.iter().find(|entry| is_secret_file(entry.as_ref())) {
            bail!("`{secret}` is a secret file, which should not be handed to an agent. Edit it yourself");
        }
        let mut vision = Vision { required: self.vision_required, ..Vision::default() };
        vision.service = self.vision_service.unwrap_or(vision.service);
        self.vision_image
            .iter()
            .try_for_each(|image| vision.add_image(image, workspace).map(drop))
            .map_err(anyhow::Error::msg)?;
        let or_stock = |given: Vec<String>, stock: &[&str]| {
            if given.is_empty() { stock.iter().map(|&line| line.into()).collect() } else { given }
        };
        Ok(PacketDraft {
            objective: Some(objective),
            validation,
            allowed_files: self.allowed,
            forbidden_files: self.forbidden,
            max_changed_files: self.max_changed_files.unwrap_or_default(),
            goal: self.goal,
            expected_outputs: self.expected_output,
            acceptance_criteria: or_stock(self.acceptance_criterion, &STOCK_CRITERIA),
            what_not_to_do: STOCK_PROHIBITIONS.map(String::from).into_iter().chain(self.what_not_to_do).collect(),
            required_final_report_shape: or_stock(self.final_report_line, &STOCK_REPORT),
            context_policy: Some("the allowed files first, then only what they lead to".to_owned()),
            effort: Some("max".to_owned()),
            task_class: self.task_class.or(Some("small-fix".to_owned())),
            risk_budget: self.risk_budget.or(Some("low".to_owned())),
            workspace: Some(workspace.to_owned()),
            workspace_kind: self.workspace_kind.unwrap_or_default(),
            vision,
            ..PacketDraft::default()
        })
    }
}

/// A packet with the keys that zcode-supervisor adds for its readers.
#[derive(Serialize)]
pub struct PacketFile<'a> {
    #[serde(flatten)]
    packet: &'a PacketDraft,
    version: u32,
    created_at: String,
    artifact_review_contract: ReviewContract,
    pub prompt: String,
    prompt_chars: usize,
    approx_prompt_tokens: usize,
}

#[derive(Serialize)]
struct ReviewContract {
    codex_repair_size_values: [&'static str; 4],
    codex_token_usage_status_values: [&'static str; 3],
    quality_values: [&'static str; 3],
    scope_safety_values: [&'static str; 2],
    validation_result_values: [&'static str; 2],
}

impl<'a> PacketFile<'a> {
    pub fn new(packet: &'a Packet) -> Self {
        let prompt = format!("{}{}", if packet.goal { "/goal " } else { "" }, packet.prompt(""));
        let prompt_chars = prompt.chars().count();
        let artifact_review_contract = ReviewContract {
            codex_repair_size_values: ["none", "small polish", "moderate fix", "rewrite needed"],
            codex_token_usage_status_values: ["measured", "estimated", "unavailable"],
            quality_values: ["pass", "partial", "fail"],
            scope_safety_values: ["pass", "fail"],
            validation_result_values: ["pass", "fail"],
        };
        let approx_prompt_tokens = prompt_chars.div_ceil(4);
        Self {
            packet,
            version: 1,
            created_at: format_time(jiff::Timestamp::now()),
            artifact_review_contract,
            prompt,
            prompt_chars,
            approx_prompt_tokens,
        }
    }
}

pub fn run(args: PacketArgs) -> anyhow::Result<ExitCode> {
    let workspace = directory(&args.workspace)?;
    let mut draft = args.task.draft(&workspace, args.objective, args.validation)?;
    (draft.mode, draft.allow_git, draft.worker_finalization) = (args.mode, args.allow_git, args.worker_finalization);
    draft.effort = args.effort.or(draft.effort);
    draft.context_policy = args.context_policy.or(draft.context_policy);
    args.vision_color_sample
        .iter()
        .try_for_each(|sample| draft.vision.add_sample(sample, &workspace))
        .map_err(anyhow::Error::msg)?;
    guard_full_access(draft.mode.into(), draft.workspace_kind, args.allow_regular_full_access)?;
    let packet = draft.check(&workspace)?;
    let file = PacketFile::new(&packet);
    let (length, limit) = (file.prompt_chars, args.max_prompt_chars);
    ensure!(
        length <= limit,
        "the prompt has {length} characters, more than {limit}. Shorten it, or raise --max-prompt-chars"
    );
    files::replace(&args.out, &output::pretty(&file)?)?;
    args.prompt_out.iter().try_for_each(|path| files::replace(path, &file.prompt))?;
    output::json(&file).map(|()| ExitCode::SUCCESS)
}
