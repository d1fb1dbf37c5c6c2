//! The host's requests, by method.

mod catalogues;
mod commands;
mod lifecycle;
mod prompts;
mod queries;
mod settings;

use std::rc::Rc;

use serde_json::Value;

use crate::engine::Engine;
use crate::refusal::{Answer, Refusal};
use crate::strict::parse;

pub async fn call(engine: &Rc<Engine>, method: &str, params: &Value) -> Answer {
    let unknown = || Refusal::new(-32601, format!("Method not found: {method}"));
    if !engine.profile.has_method(method) {
        return Err(unknown());
    }
    engine.profile.check_keys(method, params)?;
    match method {
        "session/create" => lifecycle::create(engine, parse(params)?).await,
        "session/resume" => lifecycle::resume(engine, parse(params)?).await,
        "session/fork" => lifecycle::fork(engine, parse(params)?),
        "session/close" => lifecycle::close(engine, parse(params)?),

        "session/send" => prompts::send(engine, parse(params)?).await,
        "session/compact" => prompts::compact(engine, parse(params)?),
        "session/goal" => prompts::goal(engine, parse(params)?),
        "session/stop" => commands::stop(engine, parse(params)?),
        "session/cancelBackgroundTask" => commands::cancel_task(engine, parse(params)?),
        "v4/command" => Ok(commands::command(engine, params)),

        "session/subscribe" => queries::subscribe(engine, parse(params)?),
        "session/read" => queries::read(engine, parse(params)?),
        "session/events" => queries::events(engine, parse(params)?),
        "session/messages" => queries::messages(engine, parse(params)?),
        "session/list" => queries::list(engine, parse(params)?),
        "session/usage" => queries::usage(engine, parse(params)?),
        "session/subagents" => queries::subagents(engine, parse(params)?),

        "session/setModel" => settings::set_model(engine, parse(params)?),
        "session/setThoughtLevel" => settings::set_thought_level(engine, parse(params)?),
        "session/setMode" => settings::set_mode(engine, parse(params)?),
        "workspace/updateProviderRegistry" => settings::update_registry(engine, parse(params)?),
        "workspace/setDefaultModel" => settings::set_default_model(engine, parse(params)?),
        "provider/refreshRegistry" => settings::refresh_registry(parse(params)?),

        "runtime/capabilities" => catalogues::capabilities(engine, parse(params)?),
        "skills/referenceCatalog" => catalogues::skills(parse(params)?),
        "workspace/readPresentation" => catalogues::presentation(engine, parse(params)?),
        "plugins/list" => catalogues::plugins(engine, parse(params)?),
        "mcp/list" => catalogues::mcp_servers(engine, parse(params)?).await,
        _ => Err(unknown()),
    }
}
