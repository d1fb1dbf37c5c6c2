//! Reads all that the engine writes, answers what needs no decision, and passes on the rest.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::watch;
use zcode_bridge_protocol::zcode::events::{Payload, StateReason, StateUpdate};
use zcode_bridge_protocol::zcode::frame::{FrameId, Incoming, Notification};
use zcode_bridge_protocol::zcode::requests::{
    EngineRequest, Interaction, OfficialAuthRefusal, ReplyLanguage, RuntimeHeadersRefusal, RuntimePreferences,
    UserInputReply,
};

use super::desktop::Refresh;
use super::rpc::Rpc;
use super::translate::{self, Translator};
use super::{EngineEvent, EventKind, RequestId, Revision, SessionId};

/// The `tracing` target under which the engine's events and requests are logged as they came, but masked.
pub const FRAME_LOG: &str = "engine_frames";
/// Far more than can be open at once, and a repeat of a settled request comes at once or never.
const REMEMBERED_REQUESTS: usize = 1024;

/// What the listener and the [`super::Engine`] both need to know.
#[derive(Debug, Default)]
pub(super) struct Shared {
    /// Events of any other session, such as the parent of a fork, are not ours.
    pub session: Option<SessionId>,
    /// Whether to ask for subagents in the foreground. Engines before 4.0 refuse the wish.
    pub foreground_subagents: bool,
    /// From a send until the engine says that it is ready for the next.
    pub prompt_open: bool,
    /// Each request, with the frame to answer while it is unanswered.
    pub requests: VecDeque<(RequestId, Option<FrameId>)>,
    /// To run once the session has a title.
    pub refresh: Option<Refresh>,
}

pub(super) struct Listener {
    rpc: Rpc,
    shared: Arc<watch::Sender<Shared>>,
    translator: Translator,
}

impl Listener {
    pub fn new(rpc: Rpc, shared: Arc<watch::Sender<Shared>>) -> Self {
        Self { rpc, shared, translator: Translator::default() }
    }

    pub fn hear(&mut self, line: &str) -> Vec<EngineEvent> {
        match Incoming::decode(line) {
            Some(Incoming::Response { id, outcome }) => self.rpc.settle(&id, outcome),
            Some(Incoming::Request { id, request }) => {
                tracing::debug!("REQUEST {line}");
                tracing::debug!(target: FRAME_LOG, "{line}");
                return self.requested(id, *request).into_iter().collect();
            }
            Some(Incoming::Notification { method, params }) => {
                tracing::debug!("NOTIF {method} {params}");
                tracing::debug!(target: FRAME_LOG, "{line}");
                return self.notified(Notification::decode(&method, params));
            }
            None => tracing::debug!("NOT A FRAME {}", &line[..line.floor_char_boundary(500)]),
        }
        Vec::new()
    }

    fn notified(&mut self, notification: Notification) -> Vec<EngineEvent> {
        match notification {
            Notification::Session(event) if self.is_ours(event.session_id.as_ref()) => {
                if let Payload::TitleUpdated | Payload::TurnCompleted(_) | Payload::TurnFailed(_) = event.payload {
                    self.shared.send_modify(|shared| shared.refresh.take().iter().for_each(Refresh::run));
                }
                self.translator.translate(*event)
            }
            Notification::State(StateUpdate { session_id, revision, reason }) if self.is_ours(session_id.as_ref()) => {
                let kind = match reason {
                    StateReason::Other => return Vec::new(),
                    StateReason::PromptCompleted => None,
                    StateReason::PromptFailed => Some(EventKind::PromptFailed(Revision(revision))),
                    StateReason::GoalContinuationEnded => Some(EventKind::GoalRested),
                };
                self.shared.send_modify(|shared| shared.prompt_open = false);
                kind.map(|kind| EngineEvent { turn: None, kind }).into_iter().collect()
            }
            _ => Vec::new(),
        }
    }

    fn is_ours(&self, session: Option<&SessionId>) -> bool {
        session.is_none() || session == self.shared.borrow().session.as_ref()
    }

    /// Every request gets a reply in its own shape: silence stalls the engine.
    fn requested(&mut self, id: FrameId, request: EngineRequest) -> Option<EngineEvent> {
        match request {
            EngineRequest::Permission(asked) => return self.interaction(id, true, asked),
            EngineRequest::UserInput(asked) => return self.interaction(id, false, asked),
            EngineRequest::RuntimePreferences => {
                let agent_always_background_enabled = self.shared.borrow().foreground_subagents.then_some(false);
                let reply =
                    RuntimePreferences { native_search_enhancements_enabled: false, agent_always_background_enabled };
                self.rpc.reply(&id, &reply);
            }
            EngineRequest::ReplyLanguage => self.rpc.reply(&id, &ReplyLanguage { language: None }),
            EngineRequest::OfficialMcpAuthHeaders => {
                self.rpc.reply(&id, &OfficialAuthRefusal { ok: false, reason: "official_auth_unavailable" });
            }
            EngineRequest::ProviderRuntimeHeaders => {
                let error_message = "A desktop sign-in cannot be used here. Run `zcode-bridge login`.";
                self.rpc.reply(&id, &RuntimeHeadersRefusal { headers_applied: false, error_message });
            }
            EngineRequest::Unknown(method) => self.rpc.refuse(&id, &method),
        }
        None
    }

    fn interaction(&mut self, frame: FrameId, asks_permission: bool, asked: Interaction) -> Option<EngineEvent> {
        let id = asked.request_id.clone().unwrap_or_else(|| RequestId(uuid::Uuid::new_v4().to_string()));
        // A reply to any copy of a request settles them all.
        if self.shared.borrow().requests.iter().any(|(known, _)| *known == id) {
            return None;
        }
        let Some(event) = translate::request(id.clone(), asks_permission, asked) else {
            self.rpc.reply(&frame, &UserInputReply::Decline { reason: "Nobody is there to ask.".to_owned() });
            return None;
        };
        self.shared.send_modify(|shared| {
            shared.requests.truncate(REMEMBERED_REQUESTS);
            shared.requests.push_front((id, Some(frame)));
        });
        Some(event)
    }
}
