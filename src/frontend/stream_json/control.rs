//! The control protocol: the client's requests to us, and ours to the client.

use futures::FutureExt;
use zcode_bridge_protocol::Opaque;
use zcode_bridge_protocol::stream_json::control::{
    BridgeRequest, ClientRequest, CommandInfo, ContextCategory, ContextUsage, ControlResponse, Empty, Initialize,
    McpResult, McpServerStatus, ModelInfo, Paragraphs, PermissionResult, Reply,
};
use zcode_bridge_protocol::stream_json::output::{Control, MAX_LINE_BYTES};

use super::client::Client;
use super::relay::{Caller, Relayed};
use super::wire::shortened;
use super::{McpServers, is_claude_model};
use crate::engine::{Answer, McpConnection, McpState, Request, RequestId, RequestKind, TaskId};
use crate::session::{self, Failure, FailureKind, Mode, Pending, SessionInfo};
use crate::workflows::history::History;

/// One of our requests that the client has not answered.
pub enum Awaiting {
    Permission { request: RequestId, kind: RequestKind, shown: Opaque, was_cut: bool },
    Mcp(Caller),
}

impl Client {
    pub(super) fn obey(&mut self, id: String, subtype: &str, request: serde_json::Result<ClientRequest>) {
        let session = self.session.clone();
        match request {
            Err(error) => self.respond(id, Err(format!("The {subtype} request cannot be read: {error}."))),
            Ok(ClientRequest::Unsupported) => {
                let error = format!("Unsupported control request subtype: {subtype}");
                let response =
                    ControlResponse::Error { request_id: id, error, error_code: Some("unsupported_request".into()) };
                self.wire.control(Control::ControlResponse { response });
            }
            Ok(ClientRequest::Initialize(request)) => self.initialize(id, *request),
            Ok(ClientRequest::Interrupt { cancel_queued }) => {
                self.respond_later(id, session.cancel(cancel_queued), |queued| Reply::Interrupted {
                    still_queued: queued.into_iter().map(|prompt| prompt.0).collect(),
                })
            }
            Ok(ClientRequest::SetPermissionMode { mode: name }) => {
                match <Mode as clap::ValueEnum>::from_str(&name, true) {
                    Ok(mode) => {
                        self.mode = if self.read_only { Mode::Plan } else { mode };
                        self.respond_later(id, session.set_mode(mode), |()| Reply::Mode { mode: name });
                    }
                    Err(_) => self.respond(
                        id,
                        Err(format!("`{name}` is no mode. Use default, acceptEdits, plan or bypassPermissions.")),
                    ),
                }
            }
            Ok(ClientRequest::SetModel { model }) => {
                let chosen = session.set_model(model.filter(|name| !is_claude_model(name)));
                self.respond_later(id, chosen, |model| Reply::Model { model: model.id });
            }
            Ok(ClientRequest::McpStatus) => self.respond_later(id, session.mcp_connections(), |connections| {
                Reply::McpStatus { mcp_servers: connections.iter().map(mcp_status).collect() }
            }),
            Ok(ClientRequest::GetContextUsage) => self.respond_later(id, session.context_usage(), context_usage),
            Ok(ClientRequest::StopTask { task_id }) => {
                self.respond_later(id, session.stop_task(TaskId(task_id)), |()| Reply::Done(Empty {}));
            }
            Ok(ClientRequest::RewindFiles { user_message_id, dry_run }) => {
                let rewound = self.rewind(user_message_id, dry_run);
                self.respond_later(id, rewound, |files_changed| Reply::Rewound { can_rewind: true, files_changed });
            }
        }
    }

    fn rewind(&mut self, message_id: String, dry_run: bool) -> Pending<Vec<String>> {
        let (store, key) = (self.store.clone(), self.session.key());
        Box::pin(async move {
            let (key, mask) = key.await?;
            let rewind = move || History::open(&store, key, mask)?.rewind(&message_id, dry_run);
            let rewound = tokio::task::spawn_blocking(rewind).await;
            let fail = |why: String| Failure::new(FailureKind::BadInput, why);
            rewound.map_err(|panic| fail(panic.to_string()))?.map_err(|error| fail(error.to_string()))
        })
    }

    fn initialize(&mut self, id: String, request: Initialize) {
        self.activity.reports_step_usage = true;
        match self.take_up(request) {
            // The reply lists the engine's models and commands, so it waits for the engine.
            Ok(()) => self.initializing.push(id),
            Err(refusal) => {
                self.respond(id, Err(refusal.clone()));
                self.give_up(Failure::new(FailureKind::BadInput, refusal));
            }
        }
        if let Some(info) = self.info.clone() {
            self.answer_initialize(&info);
        }
    }

    fn take_up(&mut self, request: Initialize) -> Result<(), String> {
        let hooks: Vec<String> =
            request.hooks.into_iter().flatten().filter(|(_, hooks)| !hooks.is_empty()).map(|h| h.0).collect();
        if !hooks.is_empty() {
            return Err(format!(
                "zcode-bridge cannot run hooks ({}): ZCode does not stop for them. Use a permission callback, \
                 disallowed tools or a packet instead.",
                hooks.join(", ")
            ));
        }
        if request.json_schema.is_some() {
            return Err("zcode-bridge cannot enforce an output format (jsonSchema). Ask for JSON in the prompt.".into());
        }
        if request.skills.is_some_and(|skills| skills.is_array()) {
            return Err("zcode-bridge cannot limit ZCode to a list of skills. Use --isolated with --skills DIR.".into());
        }
        if request.agents.is_some_and(|agents| !agents.is_empty()) {
            eprintln!(
                "zcode-bridge: ignoring the agents of the initialize request; ZCode reads its own from .zcode/agents"
            );
        }
        let mut servers =
            McpServers { in_process: request.sdk_mcp_servers.unwrap_or_default(), ..McpServers::default() };
        servers.add(request.mcp_servers.unwrap_or_default())?;
        let mut paragraphs = match request.system_prompt {
            Some(Paragraphs::One(text)) => vec![text],
            Some(Paragraphs::Many(texts)) => texts,
            None => Vec::new(),
        };
        paragraphs.extend(request.append_system_prompt);
        self.extend_session(paragraphs.join("\n\n"), servers)
    }

    pub(super) fn extend_session(&mut self, instructions: String, servers: McpServers) -> Result<(), String> {
        let McpServers { mut external, in_process } = servers;
        for name in in_process {
            external.retain(|server| server.name != name);
            external.push(
                self.relay.server(name).map_err(|error| format!("Cannot open a socket for MCP tools: {error}."))?,
            );
        }
        self.session.extend(instructions, external);
        Ok(())
    }

    pub(super) fn answer_initialize(&mut self, info: &SessionInfo) {
        for id in std::mem::take(&mut self.initializing) {
            let commands = info.commands.iter().cloned().map(|command| CommandInfo {
                name: command.name,
                description: command.description,
                argument_hint: command.hint,
            });
            let models = info.models.iter().map(|model| ModelInfo {
                value: model.id.clone(),
                display_name: model.id.clone(),
                description: format!("{}/{}", model.provider, model.id),
            });
            let reply = Reply::Initialized {
                commands: commands.collect(),
                agents: [],
                models: models.collect(),
                account: Empty {},
                output_style: "default",
                available_output_styles: ["default"],
                hooks_applied: false,
                mcp_servers_applied: true,
            };
            self.respond(id, Ok(reply));
        }
    }

    fn respond_later<T: 'static>(&mut self, id: String, pending: Pending<T>, reply: impl FnOnce(T) -> Reply + 'static) {
        self.replies
            .push(pending.map(|outcome| (id, outcome.map(reply).map_err(|failure| failure.message))).boxed_local());
    }

    pub(super) fn respond(&mut self, request_id: String, outcome: Result<Reply, String>) {
        if let Ok(Reply::Model { model }) = &outcome {
            self.activity.model.clone_from(model);
        }
        let response = match outcome {
            Ok(reply) => ControlResponse::Success { request_id, response: Some(reply) },
            Err(error) => ControlResponse::Error { request_id, error, error_code: None },
        };
        self.wire.control(Control::ControlResponse { response });
    }

    pub(super) fn ask(&mut self, Request { id: request, kind, call }: Request) {
        let shown = shortened(call.input.clone(), MAX_LINE_BYTES - 4096);
        let asked = BridgeRequest::CanUseTool { tool_name: &call.name, input: &shown, tool_use_id: &call.id.0 };
        let request_id = self.wire.fresh_id();
        self.wire.control(Control::ControlRequest { request_id: &request_id, request: asked });
        self.awaiting.insert(request_id, Awaiting::Permission { request, kind, was_cut: shown != call.input, shown });
    }

    pub(super) fn withdraw(&mut self, withdrawn: &RequestId) {
        let is_it = |_: &String, awaiting: &mut _| matches!(awaiting, Awaiting::Permission { request, .. } if request == withdrawn);
        for (request_id, _) in self.awaiting.extract_if(is_it) {
            self.wire.control(Control::ControlCancelRequest { request_id: &request_id });
        }
    }

    pub(super) fn pass_to_client(&mut self, Relayed { server, message, sender }: Relayed) {
        if !self.has_input {
            return sender.reply(Err("The client has closed its input.".to_owned()));
        }
        // A tool must not run on arguments that were cut short.
        if message.to_string().len() > MAX_LINE_BYTES / 2 {
            return sender.reply(Err(format!("The call is larger than {} KiB.", MAX_LINE_BYTES / 2048 + 1)));
        }
        let request_id = self.wire.fresh_id();
        let request = BridgeRequest::McpMessage { server_name: &server, message: &message };
        self.wire.control(Control::ControlRequest { request_id: &request_id, request });
        self.awaiting.insert(request_id, Awaiting::Mcp(sender));
    }

    pub(super) fn take_response(&mut self, response: ControlResponse<Opaque>) {
        let (id, body) = match response {
            ControlResponse::Success { request_id, response } => (request_id, Ok(response.unwrap_or_default())),
            ControlResponse::Error { request_id, error, .. } => (request_id, Err(error)),
        };
        match self.awaiting.remove(&id) {
            Some(Awaiting::Mcp(caller)) => caller.reply(read(body).map(|result: McpResult| result.mcp_response)),
            Some(Awaiting::Permission { request, kind, shown, was_cut }) => {
                let result = read(body);
                let interrupts = matches!(result, Ok(PermissionResult::Deny { interrupt: true, .. }));
                self.session.answer(request, answer(result, kind, &shown, was_cut));
                if interrupts {
                    drop(self.session.cancel(false));
                }
            }
            // It was withdrawn while the reply was on its way.
            None => {}
        }
    }

    /// No reply can come any more. The session denies its own open requests.
    pub(super) fn stop_awaiting(&mut self) {
        for (_, awaiting) in self.awaiting.drain() {
            if let Awaiting::Mcp(caller) = awaiting {
                caller.reply(Err("The client has closed its input.".to_owned()));
            }
        }
    }
}

fn read<T: serde::de::DeserializeOwned>(body: Result<Opaque, String>) -> Result<T, String> {
    serde_json::from_value(body?).map_err(|error| format!("its reply cannot be read: {error}"))
}

fn answer(result: Result<PermissionResult, String>, kind: RequestKind, shown: &Opaque, was_cut: bool) -> Answer {
    let changed = match result {
        Err(error) => return Answer::Deny(format!("The user's program gave no permission: {error}")),
        Ok(PermissionResult::Deny { message, .. }) if message.trim().is_empty() => {
            return Answer::Deny("The user refused this call.".to_owned());
        }
        Ok(PermissionResult::Deny { message, .. }) => return Answer::Deny(message),
        // The Python SDK sends the input back whether or not it was changed.
        Ok(PermissionResult::Allow { updated_input }) => updated_input.filter(|input| input != shown),
    };
    match (kind, changed) {
        (_, None) => Answer::Allow,
        (RequestKind::Questions, Some(input)) => {
            Answer::Answers(input["answers"].as_object().cloned().into_iter().flatten().collect())
        }
        (RequestKind::Permission, Some(input)) if !was_cut && input.is_object() => Answer::AllowChanged(input),
        (_, Some(_)) => Answer::Deny("The user changed this call in a way that cannot be applied.".to_owned()),
    }
}

pub(super) fn mcp_status(connection: &McpConnection) -> McpServerStatus {
    let status = match connection.state {
        McpState::Connected => "connected",
        McpState::Connecting => "pending",
        McpState::Disabled => "disabled",
        McpState::Failed => "failed",
    };
    McpServerStatus { name: connection.name.clone(), status, error: connection.error.clone() }
}

fn context_usage(session::ContextUsage { tokens, model }: session::ContextUsage) -> Reply {
    let window = model.context_window.unwrap_or_default();
    Reply::ContextUsage(ContextUsage {
        categories: vec![
            ContextCategory { name: "Messages", tokens, color: "promptBorder" },
            ContextCategory { name: "Free space", tokens: window.saturating_sub(tokens), color: "inactive" },
        ],
        total_tokens: tokens,
        max_tokens: window,
        raw_max_tokens: window,
        percentage: tokens.saturating_mul(100).checked_div(window).unwrap_or_default(),
        model: model.id,
        is_auto_compact_enabled: true,
        ..ContextUsage::default()
    })
}
