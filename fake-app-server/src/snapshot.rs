//! How a session is shown to the host, placeholders included.

use serde_json::{Value, json};

use crate::json::{present, spread};
use crate::params::Mode;
use crate::providers::{Choice, Model};
use crate::session::Session;
use crate::store::{History, Message, MessageKind};
use crate::turn::usage;

/// Only create and resume list the whole catalogue.
#[derive(Clone, Copy, PartialEq)]
pub enum Models {
    All,
    Current,
}

impl Session {
    pub fn settings_view(&self, models: Models) -> Value {
        let settings = self.settings();
        let catalogue = self.engine.catalogue(&self.workspace);
        let model = settings.model.as_ref().and_then(|m| catalogue.find(m));
        let choice = model.and(settings.model.as_ref());
        let available: Vec<_> = match models {
            Models::All => catalogue.models.iter().map(Model::listing).collect(),
            Models::Current => model.into_iter().map(Model::listing).collect(),
        };
        let levels = model.map(Model::level_options).unwrap_or_default();
        json!({
            "mode": {"current": settings.mode},
            "permission": {"mode": settings.mode},
            "model": present(json!({
                "current": choice.map(|choice| choice.selection(self.engine.profile)),
                "available": available,
            })),
            "thoughtLevel": present(json!({
                "enabled": !levels.is_empty(),
                "current": choice.and_then(|choice| choice.level.as_ref()),
                "available": levels,
            })),
        })
    }

    pub fn snapshot(&self, models: Models, message_limit: Option<usize>) -> Value {
        let state = self.state.borrow();
        let history = &state.history;
        let turn_id = state.foreground.as_ref().and_then(|f| f.turn_id.as_ref());
        let status = if turn_id.is_some() { "running" } else { "idle" };
        let used = usage::TOTAL * history.requests.min(1) + state.quiet_tokens;
        let shown = message_limit.unwrap_or(usize::MAX);
        let messages = &history.messages[history.messages.len().saturating_sub(shown)..];
        let jobs = state.tasks.iter().filter(|task| task.background);
        let mut info = session_info(history);
        info["status"] = json!(status);
        json!({
            "protocol": {"name": "ZCode Protocol", "version": 1},
            "session": info,
            "settings": self.settings_view(models),
            "projection": present(json!({
                "sessionId": "unknown",
                "status": status,
                "mode": Mode::Build,
                "turnCount": history.turns,
                "totalTokenCount": usage::TOTAL * history.requests + state.quiet_tokens,
                "contextUsed": used,
                "contextWindow": 200_000,
                "currentTurnId": turn_id,
                "pendingPermissions": [],
                "activeToolCalls": [],
                "backgroundJobs": jobs.map(|task| task.info()).collect::<Vec<_>>(),
                "target": history.goal,
            })),
            "runtime": present(json!({
                "eventSeq": state.seq,
                "stateRevision": state.revision,
                "pendingRequestIds": [],
                "activeTurnId": turn_id,
                "contextUsage": (used > 0).then(|| json!({"used": used, "size": self.window()})),
            })),
            "messages": messages.iter().map(message_view).collect::<Vec<_>>(),
            "todos": [],
            "todoGroups": [],
            "slashCommands": slash_commands(),
        })
    }

    fn window(&self) -> u64 {
        let catalogue = self.engine.catalogue(&self.workspace);
        let model = self.settings().model.and_then(|m| catalogue.find(&m));
        model.map_or(200_000, |model| model.context_window)
    }
}

pub fn session_info(history: &History) -> Value {
    let identity = &history.identity;
    let mut info = present(json!({
        "sessionId": identity.id,
        "parentSessionId": identity.forked_from,
        "workspace": identity.workspace,
        "sessionKind": if identity.forked_from.is_some() { "fork" } else { "interactive" },
        "title": history.title(),
        "mode": Mode::Build,
        "status": "idle",
        "model": history.settings.model.as_ref().map(Choice::reference),
        "createdAt": identity.created_at,
        "updatedAt": history.updated_at(),
    }));
    info["target"] = json!(history.goal);
    info
}

pub fn message_view(message: &Message) -> Value {
    let kind = match message.kind {
        MessageKind::Prompt | MessageKind::Steer => json!({"role": "user"}),
        MessageKind::Hidden => json!({"role": "user", "visibility": "model-only"}),
        MessageKind::Assistant => json!({"role": "assistant"}),
    };
    let info = json!({"messageId": message.id, "time": {"created": message.at}});
    let text = (!message.text.is_empty()).then(|| json!({"type": "text", "text": message.text}));
    let parts: Vec<_> = text.iter().chain(&message.tool_parts).collect();
    json!({"info": spread(info, kind), "parts": parts})
}

pub fn slash_commands() -> Value {
    json!([
        {"name": "compact", "description": "Compact the conversation", "source": "builtin",
         "inputHint": "[instructions]"},
        {"name": "goal", "description": "Show or set the session's goal", "source": "builtin",
         "inputHint": "[objective]"},
    ])
}
