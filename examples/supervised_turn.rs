//! One supervised turn through the library, on the fake engine.
//! The argument is the `zcode-bridge` executable, if that is not on `PATH`.

use zcode_bridge::engine::Program;
use zcode_bridge::session::{Activity, Prompt, Session, SessionEvent, Settings};
use zcode_bridge::store::Store;
use zcode_bridge::supervisor::Packet;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    if let Some(executable) = std::env::args_os().nth(1) {
        zcode_bridge::process::use_executable(std::path::absolute(executable)?);
    }
    let (project, state) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let mut settings = Settings::new(project.path().canonicalize()?);
    // Without these two lines, the session runs on your ZCode and your key.
    settings.engine.program = Program::Fake { scenario: None };
    settings.engine.isolated = Some(Vec::new());

    let packet = Packet::parse(r#"{"allowed_files": ["src"], "validation": "true"}"#, &settings.workspace)?;
    let (session, mut events) = Session::open(settings, Store::open(state.path())?);
    session.prompt(Prompt { packet: Some(packet), ..Prompt::new("Fix the sum") });
    session.finish();

    while let Some(event) = events.next().await {
        match event {
            SessionEvent::Activity(Activity::Text(piece)) => print!("{piece}"),
            SessionEvent::TurnEnded(report) => println!("\n{}: {:?}", report.state(), report.reasons()),
            _ => {}
        }
    }
    Ok(())
}
