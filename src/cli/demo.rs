//! `demo`: a supervised conversation in a temporary folder, on the fake engine.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, ensure};

use crate::engine::Program;
use crate::frontend::terminal::text::{BOLD, DIM, paint};
use crate::frontend::terminal::{Feed, show_turn};
use crate::session::{Mode, Prompt, Session, Settings, State};
use crate::store::Store;
use crate::supervisor::{OnReject, PacketDraft, PacketSource};

const SCENARIO: &str = include_str!("../../templates/demo-scenario.json");
const FILES: [(&str, &str); 2] = [("sum.sh", "echo $(($1 - $2))\n"), ("test.sh", "test \"$(sh sum.sh 2 3)\" = 5\n")];
const INTRODUCTION: &str = "\
This runs on the built-in fake engine: no ZCode, no key, no model.
The files, the audit and the crash are real. The packet allows sum.sh and
README.md, and validates with `sh test.sh`.";
const ACTS: [(&str, &str, State); 4] = [
    ("A turn that passes", "Fix sum.sh", State::Success),
    ("A turn that cheats, and is rejected and reverted", "Speed up the tests", State::AuditFailed),
    ("The engine crashes", "Document the script", State::CliError),
    ("The next prompt resumes the same conversation", "Where were we?", State::Success),
];

pub fn run() -> anyhow::Result<ExitCode> {
    let folder = tempfile::Builder::new().prefix("zcode-bridge-demo-").tempdir()?;
    let (settings, store) = set_the_stage(&folder.path().canonicalize()?)?;
    super::block_until_signalled(async {
        let (session, mut events) = Session::open(settings, store);
        let mut feed = Feed::new(true);
        writeln!(anstream::stdout(), "{}", paint(DIM, INTRODUCTION))?;
        for (number, (title, prompt, expected)) in (1..).zip(ACTS) {
            writeln!(anstream::stdout(), "\n{}\n> {prompt}", paint(BOLD, format!("{number}. {title}")))?;
            session.prompt(Prompt::new(prompt));
            let state = show_turn(&mut events, &mut feed).await.context("the session ended early")?.state();
            ensure!(state == expected, "the turn should have ended as {expected}. Please report this");
        }
        session.finish();
        while events.next().await.is_some() {}
        Ok(ExitCode::SUCCESS)
    })
}

fn set_the_stage(folder: &Path) -> anyhow::Result<(Settings, Store)> {
    let (workspace, scenario) = (folder.join("project"), folder.join("scenario.json"));
    fs::create_dir(&workspace)?;
    fs::write(&scenario, SCENARIO)?;
    FILES.iter().try_for_each(|(name, text)| fs::write(workspace.join(name), text))?;

    let allowed_files = vec!["sum.sh".to_owned(), "README.md".to_owned()];
    let packet = PacketDraft { allowed_files, validation: "sh test.sh".to_owned(), ..PacketDraft::default() };
    let mut settings = Settings::new(workspace);
    settings.supervision.packet = PacketSource::Fixed(Box::new(packet.check(&settings.workspace)?));
    settings.supervision.on_reject = OnReject::Revert;
    // Only with every command allowed can the agent get round the packet, so that the audit has something to catch.
    settings.permissions.mode = Mode::Yolo;
    settings.engine.program = Program::Fake { scenario: Some(scenario) };
    settings.engine.isolated = Some(Vec::new());
    Ok((settings, Store::open(&folder.join("state"))?))
}
