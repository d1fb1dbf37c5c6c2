//! Choosing a session's model, level and mode, and pushing providers.

use serde_json::json;

use crate::engine::Engine;
use crate::params::{
    RefreshRegistry, RuntimeModel, SetDefaultModel, SetMode, SetModel, SetThoughtLevel, UpdateRegistry,
};
use crate::providers::Selection;
use crate::refusal::{Answer, Refusal};
use crate::session::Session;
use crate::snapshot::Models;
use crate::store::ProjectFact;

pub fn select(session: &Session, selection: &Selection) -> Result<(), Refusal> {
    let catalogue = session.engine.catalogue(&session.workspace);
    session.set_model(catalogue.admit(selection, session.engine.profile)?);
    Ok(())
}

/// The only way to revive a session that a registry engine resumed too early.
pub fn apply_runtime_model(session: &Session, runtime: &RuntimeModel) -> Result<(), Refusal> {
    session.engine.push_runtime_model(&session.workspace, runtime);
    select(session, &runtime.model)?;
    session.state.borrow_mut().model_lost = false;
    Ok(())
}

fn changed(session: &Session, reason: &str) -> Answer {
    session.announce(reason);
    Ok(session.snapshot(Models::Current, None))
}

pub fn set_model(engine: &Engine, params: SetModel) -> Answer {
    let session = engine.loaded_at(&params.session_id, params.expected_revision)?;
    if let Some(runtime) = &params.runtime_model {
        apply_runtime_model(&session, runtime)?;
    }
    select(&session, &params.model)?;
    changed(&session, "model_changed")
}

pub fn set_thought_level(engine: &Engine, params: SetThoughtLevel) -> Answer {
    let session = engine.loaded_at(&params.session_id, params.expected_revision)?;
    let no_model = || Refusal::thrown("Select a model before continuing", None);
    let mut choice = session.settings().model.ok_or_else(no_model)?;
    choice.level = Some(params.thought_level.to_string());
    let catalogue = engine.catalogue(&session.workspace);
    let model = catalogue.find(&choice).ok_or_else(no_model)?;
    (model.check_level(&choice)).map_err(|problem| Refusal::thrown(problem, None))?;
    session.set_model(choice);
    changed(&session, "thought_level_changed")
}

pub fn set_mode(engine: &Engine, params: SetMode) -> Answer {
    let session = engine.loaded_at(&params.session_id, params.expected_revision)?;
    session.set_mode(params.mode, "command", None);
    session.remember_for_project(ProjectFact::Mode(session.settings().mode))?;
    changed(&session, "mode_changed")
}

pub fn update_registry(engine: &Engine, params: UpdateRegistry) -> Answer {
    let pushed = params.registry;
    let status = engine.with_registry(&params.workspace, |registry| {
        if registry.revision.as_deref() == Some(&pushed.revision) {
            return "unchanged";
        }
        registry.revision = Some(pushed.revision.to_string());
        registry.catalogue.models.clear();
        (pushed.providers.iter()).for_each(|provider| registry.catalogue.push(provider));
        "applied"
    });
    Ok(json!({"status": status, "providerCount": pushed.providers.len()}))
}

pub fn set_default_model(engine: &Engine, params: SetDefaultModel) -> Answer {
    engine.with_registry(&params.workspace, |registry| {
        let catalogue = &mut registry.catalogue;
        catalogue.default = Some(catalogue.admit(&params.model, engine.profile)?);
        Ok(json!({"workspace": params.workspace}))
    })
}

/// There is nothing to do, as the provider file is read at each use.
pub fn refresh_registry(_: RefreshRegistry) -> Answer {
    Ok(json!({"refreshed": true}))
}
