//! Creating, resuming, forking and closing sessions.

use std::rc::Rc;

use serde_json::json;

use crate::Profile;
use crate::engine::Engine;
use crate::json::{new_id, now_ms};
use crate::params::{Close, Create, Fork, ForkTarget, Mode, Persistence, Resume, Role, Workspace};
use crate::process::write_file;
use crate::providers::Choice;
use crate::refusal::{Answer, Refusal};
use crate::session::{Checkpoint, Session, State, Tools};
use crate::snapshot::{Models, message_view};
use crate::store::{History, Identity, Message, MessageKind, ProjectFact, Record, Settings};

pub async fn create(engine: &Rc<Engine>, params: Create) -> Answer {
    let id = choose_id(engine, &params)?;
    let model = initial_model(engine, &params)?;
    let mode = (params.mode).unwrap_or_else(|| project_mode(engine, &params.workspace));
    let settings =
        Settings { mode: if mode == Mode::Plan { Mode::Build } else { mode }, plan: mode == Mode::Plan, model };
    let in_background = materialize(engine, &id).await?;
    let identity = Identity { id, workspace: params.workspace, forked_from: None, created_at: now_ms() };
    let tools = Tools {
        allowed: params.tool_allowlist,
        denied: params.tool_denylist.unwrap_or_default(),
        mcp: params.mcp_servers.unwrap_or_default(),
    };
    let history = History::new(identity, settings);
    let session = Session::load(engine, history, None, tools, in_background);
    session.state.borrow_mut().deferred = params.persistence == Some(Persistence::Deferred);
    if let Some(imported) = params.imported_history {
        for message in imported.messages.0 {
            let kind = match message.role {
                Role::User => MessageKind::Prompt,
                Role::Assistant => MessageKind::Assistant,
            };
            session.record_message(kind, &message.content);
        }
        session.persist()?;
    }
    Ok(session.snapshot(Models::All, None))
}

/// The mode that was last set in any of the workspace's sessions.
pub fn project_mode(engine: &Engine, workspace: &Workspace) -> Mode {
    let facts = engine.store.project_facts(workspace);
    let last = facts.iter().rev().find_map(|fact| match fact {
        ProjectFact::Mode(mode) => Some(*mode),
        ProjectFact::Rule(..) => None,
    });
    last.unwrap_or(Mode::Build)
}

fn choose_id(engine: &Engine, params: &Create) -> Result<String, Refusal> {
    let Some(id) = &params.session_id else {
        return Ok(new_id("sess"));
    };
    if engine.profile != Profile::V4_0 && params.imported_history.is_none() {
        let message = "sessionId is only supported for imported history creates";
        return Err(Refusal::new(-32602, message));
    }
    if engine.loaded(id).is_ok() || engine.store.contains(id) {
        return Err(Refusal::new(-32602, "sessionId already exists"));
    }
    Ok(id.to_string())
}

fn initial_model(engine: &Engine, params: &Create) -> Result<Option<Choice>, Refusal> {
    if let Some(runtime) = &params.runtime_model {
        engine.push_runtime_model(&params.workspace, runtime);
    }
    let catalogue = engine.catalogue(&params.workspace);
    let runtime_model = params.runtime_model.as_ref().map(|runtime| &runtime.model);
    let mut choice = match (params.model.as_ref().or(runtime_model), engine.profile) {
        (Some(model), Profile::Registry) => Some(catalogue.admit(model, engine.profile)?),
        // A file engine checks the level, and then drops it.
        (Some(model), _) => Some(Choice { level: None, ..catalogue.admit(model, engine.profile)? }),
        (None, _) => (catalogue.default.clone()).filter(|choice| catalogue.find(choice).is_some()),
    };
    if engine.profile == Profile::Registry && choice.is_none() {
        let message = "Model config is missing";
        return Err(Refusal::thrown(message, Some("model_config_missing")));
    }
    if let (Some(choice), Some(level)) = (&mut choice, &params.thought_level) {
        let level = level.to_string();
        if (catalogue.find(choice)).is_some_and(|model| model.levels.contains(&level)) {
            choice.level = Some(level);
        }
    }
    Ok(choice.filter(|_| params.imported_history.is_none()))
}

/// Blocks on the host's preferences, as every load does.
async fn materialize(engine: &Engine, id: &str) -> Result<bool, Refusal> {
    engine.announce_lifecycle(id, "starting");
    let question = engine.ask_preferences(id, "runtime-materialization");
    let preferences = engine.read_preferences(question).await;
    preferences.inspect_err(|_| engine.announce_lifecycle(id, "faulted"))
}

pub async fn resume(engine: &Rc<Engine>, params: Resume) -> Answer {
    let id = &*params.session_id;
    if let Ok(session) = engine.loaded(id) {
        return Ok(session.snapshot(Models::All, None));
    }
    let stored = engine.store.load(id);
    if let (Some(workspace), Profile::V4_0) = (&params.workspace, engine.profile) {
        let stored_path = stored.as_ref().map(|h| &h.identity.workspace.workspace_path);
        if stored_path != Some(&workspace.workspace_path) {
            return Err(Refusal::thrown("project.session-lineage-invalid", None));
        }
    }
    let history = stored.ok_or_else(|| Refusal::not_found(id))?;
    let in_background = materialize(engine, id).await?;
    let tools = Tools {
        allowed: params.tool_allowlist,
        denied: params.tool_denylist.unwrap_or_default(),
        mcp: params.mcp_servers.unwrap_or_default(),
    };
    let journal = engine.store.reopen(id)?;
    let session = Session::load(engine, history, Some(journal), tools, in_background);
    if let Some(runtime) = &params.runtime_model {
        super::settings::apply_runtime_model(&session, runtime)?;
    }
    let lost = engine.profile == Profile::Registry && session.check_model().is_err();
    session.state.borrow_mut().model_lost = lost;
    let messages = session.state.borrow().history.messages.len();
    let resumed = json!({
        "directory": session.directory(), "interruptedToolCount": 0,
        "messageCount": messages, "partCount": messages,
    });
    session.emit(None, "session.resumed", resumed);

    let mut snapshot = session.snapshot(Models::All, None);
    if let (Some(messages), padding @ 1..) = (snapshot["messages"].as_array_mut(), engine.scenario.resume_padding) {
        let filler = message_view(&Message::new(MessageKind::Hidden, &"x".repeat(1000)));
        messages.splice(0..0, vec![filler; padding.div_ceil(1000)]);
    }
    Ok(snapshot)
}

pub fn close(engine: &Engine, params: Close) -> Answer {
    let session = engine.loaded(&params.session_id)?;
    let deferred = session.state.borrow().deferred;
    let closes = (params.expected_persistence).is_none_or(|expected| deferred == (expected == Persistence::Deferred));
    if closes {
        session.unload();
    }
    Ok(json!({"closed": closes}))
}

/// A fork rolls back the files written after its point, in the workspace that
/// it shares with its parent, and inherits no tool lists or MCP servers.
pub fn fork(engine: &Rc<Engine>, params: Fork) -> Answer {
    let parent = engine.loaded_at(&params.session_id, params.expected_revision)?;
    parent.refuse_if_busy("Cannot fork while a prompt is running")?;
    let state = parent.state.borrow();
    let target = params.target.unwrap_or(ForkTarget::LatestCheckpoint {});
    let (kept, undone) = fork_point(&state, &target)?;
    for checkpoint in undone.iter().rev() {
        match &checkpoint.before {
            Some(content) => write_file(&checkpoint.path, content)?,
            None if checkpoint.path.exists() => std::fs::remove_file(&checkpoint.path)?,
            None => {}
        }
    }
    let identity = Identity {
        id: new_id("sess"),
        workspace: parent.workspace.clone(),
        forked_from: Some(parent.id.clone()),
        created_at: now_ms(),
    };
    let mut history = History::new(identity, parent.settings());
    history.goal = state.history.goal.clone();
    for message in state.history.messages.iter().take(kept) {
        history.apply(Record::Message(message.clone()));
    }
    let journal = Some(engine.store.create(&history)?);
    let in_background = parent.subagents_in_background;
    let child = Session::load(engine, history, journal, Tools::default(), in_background);
    Ok(json!({
        "forkedSessionId": child.id,
        "parentSessionId": parent.id,
        "response": format!("Forked session {}: copied {kept} messages.", child.id),
        "snapshot": child.snapshot(Models::All, None),
    }))
}

/// How many messages the fork keeps, and which checkpoints it restores.
fn fork_point<'a>(state: &'a State, target: &ForkTarget) -> Result<(usize, Vec<&'a Checkpoint>), Refusal> {
    let (messages, checkpoints) = (&state.history.messages, &state.checkpoints);
    let at_checkpoint = |found: Option<&'a Checkpoint>| {
        let missing = || Refusal::thrown("No workspace checkpoint is available yet.", None);
        found.map(|c| (c.position, vec![c])).ok_or_else(missing)
    };
    let last_kept = match target {
        ForkTarget::LatestCheckpoint {} => return at_checkpoint(checkpoints.last()),
        ForkTarget::Checkpoint { checkpoint_id } => {
            return at_checkpoint(checkpoints.iter().find(|c| *c.id == **checkpoint_id));
        }
        ForkTarget::Message { message_id } => {
            let message = format!("Fork target message not found in session store: {message_id}");
            let index = messages.iter().position(|m| *m.id == **message_id);
            index.ok_or(Refusal::thrown(message, None))?
        }
        ForkTarget::Turn { turn_index } => {
            let turns = messages.iter().scan(0, |begun, message| {
                *begun += usize::from(message.kind == MessageKind::Prompt);
                Some((*begun, message.kind))
            });
            let wanted = (turn_index.saturating_add(1), MessageKind::Assistant);
            let answer = turns.enumerate().filter(|(_, turn)| *turn == wanted).last();
            let message = format!("Cannot resolve assistant message for turnIndex={turn_index}");
            answer.ok_or(Refusal::new(-32004, message))?.0
        }
    };
    let later = checkpoints.iter().filter(|c| c.position > last_kept);
    Ok((last_kept + 1, later.collect()))
}
