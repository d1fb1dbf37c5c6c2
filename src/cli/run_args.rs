//! The flags that `run-packet` and `auto-route` share, and the run that they lead to.

use std::num::{NonZeroU32, NonZeroU64};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Arg;
use serde_json::json;

use super::state_dir::StateDirArg;
use super::values::web_url;
use super::{block_on, output};
use crate::frontend::Endings;
use crate::session::Settings;
use crate::supervisor::Packet;
use crate::workflows::files;
use crate::workflows::quota::{QuotaQuery, QuotaSource};
use crate::workflows::route::Defaults;
use crate::workflows::run_packet::{Attempts, Finished, Job, Run};
use crate::workflows::vision::Preflight;

const RUN: &str = "Run";
const QUOTA: &str = "Quota";

/// zcode-supervisor's flags that we lack, and what to do without them.
const REFUSED: [(&[&str], &str); 4] = [
    (&["codexbar-path"], "CodexBar is not supported; the quota comes from the provider"),
    (&["model-usage-db"], "it is not needed; the engine reports each turn's tokens"),
    (&["target", "target-replace"], "it is not supported; make the packet with --goal"),
    (
        &[
            "self-audit",
            "task-contract",
            "task-contract-out",
            "strict-contract-rubric-id",
            "strict-contract-risk-level",
            "strict-contract-task-id",
        ],
        "strict contracts are not supported; use --acceptance-criterion and --validation",
    ),
];

#[derive(Debug, clap::Args)]
#[command(args = refused_flags())]
pub struct RunArgs {
    /// The first try, retries and repairs together [default: 2]
    #[arg(long, help_heading = RUN, value_name = "N")]
    max_attempts: Option<NonZeroU32>,
    /// The wait before a retry [default: 60000]
    #[arg(long, help_heading = RUN, value_name = "MS")]
    retry_delay_ms: Option<u64>,
    /// How long an attempt may take with its repairs; 0 for no limit [default: 1800000]
    #[arg(long, alias = "prompt-timeout-ms", help_heading = RUN, value_name = "MS")]
    timeout_ms: Option<u64>,
    /// How long validation may take [default: 60]
    #[arg(long, help_heading = RUN, value_name = "SECONDS")]
    validation_timeout: Option<NonZeroU32>,
    /// Let the agent mend work whose only fault is validation [default]
    #[arg(long, help_heading = RUN, overrides_with = "no_repair_validation")]
    repair_validation: bool,
    /// Do not
    #[arg(long, help_heading = RUN, overrides_with = "repair_validation")]
    no_repair_validation: bool,
    /// End an attempt when one request has met a rate limit this often
    #[arg(long, help_heading = RUN, value_name = "N", default_value = "3")]
    provider_rate_limit_fail_fast_count: u32,
    /// Let the engine wait a rate limit out
    #[arg(long, help_heading = RUN)]
    no_provider_rate_limit_fail_fast: bool,
    /// Permit mode yolo in a regular workspace
    #[arg(long, help_heading = RUN)]
    pub allow_regular_full_access: bool,
    /// When to insist on the MCP server that describes images
    #[arg(long, help_heading = RUN, value_name = "WHEN", default_value = "auto")]
    vision_preflight: Preflight,
    /// Where to seek that server first [default: ~/.zcode/cli/config.json]
    #[arg(long, help_heading = RUN, value_name = "FILE")]
    cli_config: Option<PathBuf>,
    #[arg(long, hide = true, default_value = "0")]
    accept_validated_artifact_after_ms: u64,
    /// Whether to read the quota before and after [default: auto]
    #[arg(long, env = "ZCODE_USAGE_SNAPSHOT_SOURCE", help_heading = QUOTA, value_name = "SOURCE")]
    usage_snapshot_source: Option<QuotaSource>,
    #[arg(long, env = "ZCODE_USAGE_PROVIDER", hide = true, value_parser = ["zai"])]
    usage_provider: Option<String>,
    #[command(flatten)]
    quota: QuotaArgs,
    #[command(flatten)]
    pub state_dir: StateDirArg,
}

#[derive(Debug, clap::Args)]
pub struct QuotaArgs {
    /// Where to ask for the quota. It is sent the key [default: the key's own provider]
    #[arg(long, env = "ZCODE_ZAI_QUOTA_URL", help_heading = QUOTA, value_name = "URL", value_parser = web_url)]
    zai_quota_url: Option<url::Url>,
    /// How long to wait for the answer [default: 20000]
    #[arg(long, help_heading = QUOTA, value_name = "MS")]
    usage_snapshot_timeout_ms: Option<NonZeroU64>,
}

impl QuotaArgs {
    pub fn query(&self, default_timeout_ms: Option<NonZeroU64>) -> QuotaQuery {
        let timeout = self.usage_snapshot_timeout_ms.or(default_timeout_ms).map_or(20_000, NonZeroU64::get);
        QuotaQuery { url: self.zai_quota_url.clone(), timeout: Duration::from_millis(timeout) }
    }
}

impl RunArgs {
    /// Flags come first, then `defaults`, then zcode-supervisor's own values.
    pub fn job(&self, packet: Packet, packet_file: PathBuf, mut settings: Settings, defaults: &Defaults) -> Job {
        if self.accept_validated_artifact_after_ms > 0 {
            eprintln!(
                "zcode-bridge: --accept-validated-artifact-after-ms is ignored: work is judged once the agent has stopped."
            );
        }
        let timeout = self.timeout_ms.or(defaults.prompt_timeout_ms).unwrap_or(1_800_000);
        settings.limits.turn_timeout = (timeout > 0).then(|| Duration::from_millis(timeout));
        settings.limits.max_rate_limits = NonZeroU32::new(self.provider_rate_limit_fail_fast_count)
            .filter(|_| !self.no_provider_rate_limit_fail_fast);
        let seconds = self.validation_timeout.or(defaults.validation_timeout_seconds).map_or(60, NonZeroU32::get);
        settings.supervision.validation_timeout = Duration::from_secs(seconds.into());
        let attempts = Attempts {
            most: self.max_attempts.or(defaults.max_attempts).map_or(2, NonZeroU32::get),
            retry_delay: Duration::from_millis(self.retry_delay_ms.or(defaults.retry_delay_ms).unwrap_or(60_000)),
            repair: self.repair_validation
                || (!self.no_repair_validation && defaults.repair_validation.unwrap_or(true)),
        };
        let reads_quota = self.usage_snapshot_source.or(defaults.usage_snapshot_source) != Some(QuotaSource::None);
        Job {
            packet_file,
            packet,
            settings,
            mode: None,
            allow_regular_full_access: self.allow_regular_full_access,
            attachments: Vec::new(),
            attempts,
            quota: reads_quota.then(|| self.quota.query(defaults.usage_snapshot_timeout_ms)),
            preflight: self.vision_preflight,
            cli_config: self.cli_config.clone(),
        }
    }

    /// Runs the job, while `out` says so. An error means that the agent was not started.
    pub fn run(&self, mut job: Job, out: Option<&Path>) -> anyhow::Result<Finished> {
        job.settings.supervision.exempt.extend(out.map(Path::to_owned));
        block_on(async {
            let mut endings = Endings::listen()?;
            let run = Run::new(job, self.state_dir.open()?, Box::pin(async move { endings.next().await as u8 }))?;
            if let Some(out) = out {
                files::replace(
                    out,
                    &output::pretty(&json!({"ok": false, "status": "running", "supervisor_state": "running"}))?,
                )?;
            }
            Ok(run.finish().await)
        })
    }
}

fn refused_flags() -> impl Iterator<Item = Arg> {
    REFUSED.into_iter().flat_map(|(flags, why)| {
        let refuse = move |_: &str| Err::<bool, _>(why);
        flags.iter().map(move |flag| {
            Arg::new(flag).long(flag).hide(true).num_args(0..=1).default_missing_value("").value_parser(refuse)
        })
    })
}
