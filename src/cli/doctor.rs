//! `doctor`: says what is set up and what is not, and can try the engine on tiny real turns.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use serde::Serialize;
use serde_json::json;

use super::engine_args::EngineArgs;
use super::state_dir::StateDirArg;
use super::{event_log, output};
use crate::engine::{Access, EngineError, Generation, Installation, KeyOrigin, LOGIN_FILE, Program, Runtime};
use crate::frontend::terminal::text::{GREEN, RED, Style, fit, paint};
use crate::session::{Session, SessionEvent, SessionInfo, Settings};
use crate::store::{FORMAT_VERSION, Store};
use crate::workflows::trial::Trial;

const FAKE_SCENARIO: &str = include_str!("../../templates/doctor-scenario.json");
const RECORDING: &str = "recording.jsonl";
const TRIAL_LIMIT: Duration = Duration::from_secs(180);

#[derive(Debug, clap::Args)]
pub struct DoctorArgs {
    /// Also run five tiny turns in a temporary folder. They use a little quota
    #[arg(long, conflicts_with = "event_log")]
    live: bool,
    /// Where to keep their recording [default: doctor in the state directory]
    #[arg(long, value_name = "DIR", requires = "live")]
    record: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    state_dir: StateDirArg,
    #[command(flatten)]
    engine: EngineArgs,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    ok: bool,
    /// What was found, or what is wrong and its remedy.
    detail: String,
}

struct Report {
    checks: Vec<Check>,
    is_shown: bool,
}

impl Report {
    fn note(&mut self, name: &'static str, outcome: Result<impl ToString, impl ToString>) {
        let ok = outcome.is_ok();
        let detail = outcome.map_or_else(|fault| fault.to_string(), |found| found.to_string());
        if self.is_shown {
            let mark = if ok { paint(GREEN, "✓") } else { paint(RED, "✗") };
            let _ = output::text(fit(&format!("{mark} {name:11}{}", paint(Style::new(), detail.trim_end())), 13));
        }
        self.checks.push(Check { name, ok, detail });
    }

    fn found(&mut self, name: &'static str, detail: impl ToString) {
        self.note(name, Ok::<_, String>(detail));
    }

    fn is_ok(&self) -> bool {
        self.checks.iter().all(|check| check.ok)
    }
}

pub fn run(args: DoctorArgs) -> anyhow::Result<ExitCode> {
    let folder = tempfile::Builder::new().prefix("zcode-bridge-doctor-").tempdir()?;
    let (workspace, state_dir) = (folder.path().join("project"), args.state_dir.path()?);
    fs::create_dir(&workspace)?;
    let mut settings = args.engine.settings(&workspace)?;
    let mut report = Report { checks: Vec::new(), is_shown: !args.json };
    check_set_up(&settings, &state_dir, &mut report);

    // A store of its own keeps these turns out of the user's sessions and usage.
    let store = Store::open(&folder.path().join("state"))?;
    symlink(std::path::absolute(state_dir.join(LOGIN_FILE))?, store.dir().join(LOGIN_FILE))?;
    if let Program::Fake { scenario: scenario @ None } = &mut settings.engine.program {
        fs::write(scenario.insert(folder.path().join("scenario.json")), FAKE_SCENARIO)?;
    }
    (settings.engine.desktop_refresh, settings.permissions.can_ask) = (false, true);
    settings.limits.turn_timeout = Some(TRIAL_LIMIT);
    if report.is_ok() {
        let records = args.live.then(|| args.record.unwrap_or_else(|| state_dir.join("doctor")));
        super::block_until_signalled(check_engine(settings, store, records.as_deref(), &mut report))?;
    }
    if args.json {
        output::json(&json!({"ok": report.is_ok(), "checks": report.checks}))?;
    }
    Ok(output::exit_code(report.is_ok()))
}

fn check_set_up(settings: &Settings, state_dir: &Path, report: &mut Report) {
    let store = Store::open(state_dir);
    report.note("store", store.map(|store| format!("{}, format {FORMAT_VERSION}", store.dir().display())));

    match Installation::find(&settings.engine) {
        Ok(found) => {
            report.found("engine", found.engine.display());
            let runtime = match &found.runtime {
                Runtime::None => "none needed".to_owned(),
                Runtime::Node(node) => node.display().to_string(),
                Runtime::App(app) => format!("the desktop app's own ({})", app.display()),
                Runtime::Fake => "the built-in fake, which proves nothing about ZCode".to_owned(),
            };
            report.note("runtime", found.check_runtime().map(|()| runtime));
        }
        Err(error @ EngineError::NoRuntime(_)) => report.note("runtime", Err::<String, _>(error)),
        Err(error) => report.note("engine", Err::<String, _>(error)),
    }

    let origin = Access::resolve(&settings.engine, settings.model.as_deref(), state_dir).map(|access| access.origin);
    let origin = origin.and_then(|origin| match origin {
        KeyOrigin::None => Err(EngineError::NoKey(String::new())),
        origin => Ok(format!("from {origin}; only --live tries it")),
    });
    report.note("key", origin);
}

/// Opening a session calls no model. With `records`, the trials follow, and are recorded there.
async fn check_engine(
    settings: Settings,
    store: Store,
    records: Option<&Path>,
    report: &mut Report,
) -> anyhow::Result<()> {
    let scenario = records.map(start_recording).transpose()?;
    let (session, mut events) = Session::open(settings, store);
    session.start();
    match events.next().await {
        Some(SessionEvent::Ready(info)) => describe(&info, report),
        Some(SessionEvent::StartFailed(failure)) => {
            report.note(
                "start-up",
                Err::<String, _>(failure.message.replace(" Run `zcode-bridge doctor` to look further.", "")),
            );
        }
        _ => report.note("start-up", Err::<String, _>("The session ended before it began. Please report this.")),
    }
    if let Some(scenario) = scenario.filter(|_| report.is_ok()) {
        for trial in Trial::ALL {
            report.note(trial.name(), trial.run(&session, &mut events).await);
            // If no turn works at all, the others would fail for the same reason.
            if trial == Trial::Streaming && !report.is_ok() {
                break;
            }
        }
        report.found("recording", format!("replay it with --fake-engine --fake-scenario {}", scenario.display()));
    }
    session.finish();
    while events.next().await.is_some() {}
    Ok(())
}

fn describe(info: &SessionInfo, report: &mut Report) {
    let generation = match info.generation {
        Generation::File => "provider file (desktop 3.12 and later)",
        Generation::Registry => "registry (up to desktop 3.11)",
    };
    report.found("generation", generation);
    let others = info.models.iter().filter(|model| **model != info.model).map(|model| format!(", {}", model.id));
    report.found("models", format!("{} (in use){}", info.model.id, others.collect::<String>()));
}

/// Returns the path of a scenario that has the fake engine replay the recording.
fn start_recording(dir: &Path) -> anyhow::Result<PathBuf> {
    let replay = |(turn, trial): (usize, Trial)| json!({"when": trial.prompt(), "steps": [{"replay_turn": {"path": RECORDING, "turn": turn}}]});
    let scenario = json!({"turns": Trial::ALL.into_iter().enumerate().map(replay).collect::<Vec<_>>()});
    let path = dir.join("scenario.json");
    let started = fs::create_dir_all(dir).and_then(|()| fs::write(&path, format!("{scenario:#}\n")));
    started
        .and_then(|()| event_log::record(&dir.join(RECORDING)))
        .with_context(|| format!("cannot record in {}", dir.display()))?;
    Ok(path)
}
