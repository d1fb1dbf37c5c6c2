//! The engine's requests: answered by the policy's ruling, or put to the client.

use super::{Context, Effect, Stage, Turn, Watch};
use crate::engine::{Answer, Request, RequestId, RequestKind};
use crate::session::SessionEvent;
use crate::session::policy::Ruling;

impl Turn {
    pub(super) fn requested(&mut self, request: Request, ruling: Ruling, cx: &mut Context) {
        self.transcript.introduce(&request.call, cx);
        let (reason, remedy) = match ruling {
            _ if !self.is_running() => ("The turn is being stopped.".to_owned(), None),
            Ruling::Allow => return self.reply(request, Answer::Allow, None, cx),
            Ruling::Ask { .. } if cx.can_ask => {
                cx.emit(SessionEvent::Asked(request.clone()));
                match &mut self.stage {
                    Stage::Asking { open, .. } => open.push(request),
                    stage => *stage = Stage::Asking { since: cx.now, open: vec![request] },
                }
                return;
            }
            Ruling::Ask { otherwise } | Ruling::Deny(otherwise) => (otherwise.reason, Some(otherwise.remedy)),
        };
        self.reply(request, Answer::Deny(reason), remedy, cx);
    }

    pub fn answer(&mut self, id: &RequestId, answer: Answer, cx: &mut Context) {
        if let Some(request) = self.take_request(id, cx) {
            self.reply(request, answer, None, cx);
        }
    }

    pub fn deny_open_requests(&mut self, reason: &str, cx: &mut Context) {
        while let Stage::Asking { open, .. } = &self.stage
            && let Some(id) = open.first().map(|request| request.id.clone())
        {
            cx.emit(SessionEvent::AskWithdrawn(id.clone()));
            self.answer(&id, Answer::Deny(reason.to_owned()), cx);
        }
    }

    pub(super) fn take_request(&mut self, id: &RequestId, cx: &Context) -> Option<Request> {
        let Stage::Asking { since, open } = &mut self.stage else { return None };
        let request = open.remove(open.iter().position(|request| request.id == *id)?);
        if open.is_empty() {
            self.time_limit = self.time_limit.map(|limit| limit + (cx.now - *since));
            self.stage = Stage::Running(Watch::new(cx));
        }
        Some(request)
    }

    fn reply(&mut self, request: Request, answer: Answer, remedy: Option<String>, cx: &mut Context) {
        let denied = matches!(answer, Answer::Deny(_));
        if request.kind == RequestKind::Permission {
            self.transcript.note_permission(&request.call.id, !denied);
        }
        if denied {
            self.transcript.note_denial(&request.call, remedy);
        }
        cx.effects.push(Effect::Answer(request.id, request.kind, answer));
    }
}
