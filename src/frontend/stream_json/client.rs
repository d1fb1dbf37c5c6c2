//! One stream-json client: what it has sent, and what it is owed.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::path::PathBuf;

use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use zcode_bridge_protocol::stream_json::control::Reply;
use zcode_bridge_protocol::stream_json::input::ClientFrame;
use zcode_bridge_protocol::stream_json::output::{Block, Init, Message, System, UserMessage};

use super::activity::ActivityWriter;
use super::additions::BridgeFrame;
use super::control::{Awaiting, mcp_status};
use super::pipes::MAX_INPUT_LINE_BYTES;
use super::relay::Relay;
use super::results::{ResultWriter, signed};
use super::wire::Wire;
use super::{Dialect, Options, Style, prompts};
use crate::engine::{Attachment, Surface};
use crate::lines::Line;
use crate::session::{
    Failure, Mode, Notice, NoticeKind, Prompt, PromptId, Session, SessionEvent, SessionInfo, Settings, TurnReport,
};
use crate::store::Store;

/// The release whose behaviour we follow. The SDKs check that it is a version.
const CLAUDE_CODE_VERSION: &str = "2.1.358";

pub struct Client {
    pub session: Session,
    pub(super) store: Store,
    style: Style,
    packet_root: PathBuf,
    pub(super) mode: Mode,
    pub(super) read_only: bool,
    surface: Surface,
    max_tool_concurrency: Option<NonZeroU32>,
    /// For the first prompt.
    attachments: Vec<Attachment>,

    pub wire: Wire,
    pub(super) activity: ActivityWriter,
    pub results: ResultWriter,
    pub relay: Relay,
    pub replies: FuturesUnordered<LocalBoxFuture<'static, (String, Result<Reply, String>)>>,
    pub(super) awaiting: HashMap<String, Awaiting>,
    /// The `initialize` requests that wait for the engine.
    pub(super) initializing: Vec<String>,

    pub(super) info: Option<SessionInfo>,
    /// Whether no turn has begun since the last `init`.
    init_is_fresh: bool,
    /// The prompts without a result, and whether each has left the queue.
    unanswered: Vec<(PromptId, bool)>,
    pub has_input: bool,
    has_started: bool,
    /// Once set, the session is ending and its events are of no interest.
    has_given_up: bool,
}

impl Client {
    pub fn new(session: Session, settings: &Settings, store: Store, options: &Options) -> Self {
        Self {
            session,
            store,
            style: options.style,
            packet_root: settings.packet_root().to_owned(),
            mode: settings.permissions.effective_mode(),
            read_only: settings.permissions.read_only,
            surface: settings.engine.surface,
            max_tool_concurrency: settings.engine.max_tool_concurrency,
            attachments: options.attachments.clone(),
            wire: Wire::new(),
            activity: ActivityWriter::new(options.style),
            results: ResultWriter::new(options.style.dialect),
            relay: Relay::new(),
            replies: FuturesUnordered::new(),
            awaiting: HashMap::new(),
            initializing: Vec::new(),
            info: None,
            init_is_fresh: false,
            unanswered: Vec::new(),
            has_input: true,
            has_started: false,
            has_given_up: false,
        }
    }

    /// Starts the engine, the first time that it is called.
    pub fn start(&mut self) {
        if !std::mem::replace(&mut self.has_started, true) {
            self.session.start();
        }
    }

    pub fn read(&mut self, line: Line) {
        let Line::Text(line) = line else {
            let limit = MAX_INPUT_LINE_BYTES >> 20;
            // Only a prompt can be that long, so it is owed a result.
            return self.prompt(prompts::defective(format!(
                "A line of more than {limit} MiB was dropped. Send less at once."
            )));
        };
        match ClientFrame::decode(&line) {
            Ok(ClientFrame::User { uuid, message }) => self.prompt(prompts::read(uuid, message, &self.packet_root)),
            Ok(ClientFrame::ControlRequest { request_id, subtype, request }) => {
                self.obey(request_id, &subtype, request)
            }
            Ok(ClientFrame::ControlResponse(response)) => self.take_response(response),
            Ok(ClientFrame::Nothing) => {}
            Ok(ClientFrame::Unknown(kind)) => {
                self.complain(format!("A frame of the unknown type {kind:?} was ignored."))
            }
            Err(error) => self.complain(format!("A line that is no JSON frame was ignored: {error}.")),
        }
        self.start();
    }

    fn complain(&mut self, fault: String) {
        let remedy =
            r#"Send one frame a line, such as {"type":"user","message":{"content":"…"}}, or use -p for plain text."#;
        self.wire.message(BridgeFrame::Notice(Notice::new(NoticeKind::InputError, format!("{fault} {remedy}"))));
    }

    pub fn prompt(&mut self, mut prompt: Prompt) {
        prompt.attachments.append(&mut self.attachments);
        self.unanswered.push((prompt.id.clone(), false));
        self.session.prompt(prompt);
    }

    /// The accepted prompts still run.
    pub fn end_input(&mut self) {
        self.has_input = false;
        self.stop_awaiting();
        self.session.finish();
    }

    pub fn hear(&mut self, event: SessionEvent) {
        match event {
            _ if self.has_given_up => {}
            SessionEvent::Ready(info) => {
                self.wire.session_id.clone_from(&info.id);
                self.activity.model.clone_from(&info.model.id);
                self.results.models.clone_from(&info.models);
                self.answer_initialize(&info);
                self.info = Some(*info);
                self.write_init();
            }
            // Claw would take our exit for a success, so there each prompt gets the error instead.
            SessionEvent::StartFailed(failure) if self.info.is_none() && self.style.dialect == Dialect::Claude => {
                self.give_up(failure);
            }
            SessionEvent::StartFailed(failure) => {
                eprintln!("zcode-bridge: {failure}");
                self.results.exit = (&failure).into();
                for id in std::mem::take(&mut self.initializing) {
                    self.respond(id, Err(failure.message.clone()));
                }
            }
            SessionEvent::Recovered(report) => {
                self.results.note_recovery(&report);
                self.show(BridgeFrame::recovered(&report));
            }
            SessionEvent::PromptTaken { id, text, joins } => self.prompt_taken(&id, &text, joins),
            SessionEvent::Activity(_) if self.style.result_only => {}
            SessionEvent::Activity(activity) => self.activity.write(activity, &mut self.wire),
            SessionEvent::Asked(request) => self.ask(request),
            SessionEvent::AskWithdrawn(request) => self.withdraw(&request),
            SessionEvent::Notice(notice) => self.show(BridgeFrame::Notice(notice)),
            SessionEvent::TurnEnded(report) => self.turn_ended(*report),
        }
    }

    /// Answers every prompt with `failure`, or writes it once if there is none, and ends the session.
    pub(super) fn give_up(&mut self, failure: Failure) {
        eprintln!("zcode-bridge: {failure}");
        let mut owed: Vec<Vec<PromptId>> = self.unanswered.drain(..).map(|(id, _)| vec![id]).collect();
        if owed.is_empty() {
            owed.push(Vec::new());
        }
        for prompts in owed {
            self.results.write(TurnReport::refusal(prompts, failure.clone()), false, &mut self.wire);
        }
        (self.has_given_up, self.has_input) = (true, false);
        self.session.abort();
    }

    fn prompt_taken(&mut self, id: &PromptId, text: &str, joins: bool) {
        let Some((_, was_taken)) = self.unanswered.iter_mut().find(|(known, taken)| known == id && !taken) else {
            return;
        };
        *was_taken = true;
        if !joins {
            if self.style.dialect == Dialect::Claude && !self.init_is_fresh {
                self.write_init();
            }
            self.init_is_fresh = false;
        }
        // Claw counts these frames as turns.
        if self.style.echo_prompts && !(joins && self.style.dialect == Dialect::Claw) {
            self.echo(id, text);
        }
    }

    fn turn_ended(&mut self, report: TurnReport) {
        for id in &report.prompts {
            let answered =
                self.unanswered.iter().position(|(known, _)| known == id).map(|at| self.unanswered.remove(at));
            // Without the echo of a turn, Claw's ledger would record this failure as a success.
            if self.style.dialect == Dialect::Claw && self.style.echo_prompts && matches!(answered, Some((_, false))) {
                self.echo(id, "");
            }
        }
        // A client that runs one prompt may show nothing but the exit code and standard error.
        if self.style.one_shot {
            report.reasons().iter().for_each(|reason| eprintln!("zcode-bridge: {reason}"));
        }
        if self.style.one_shot_claw && !self.style.result_only {
            report.notes().into_iter().for_each(|note| self.activity.remark(signed(note), &mut self.wire));
        }
        self.results.write(report, !self.unanswered.is_empty(), &mut self.wire);
    }

    fn echo(&mut self, id: &PromptId, text: &str) {
        let message = UserMessage { content: [Block::Text { text }] };
        self.wire.message_with_id(Message::User { message, parent_tool_use_id: None, is_replay: true }, &id.0);
    }

    fn show(&mut self, frame: BridgeFrame) {
        match frame {
            BridgeFrame::Report(report) if self.style.result_only => {
                eprintln!("{}", serde_json::to_string(&report).unwrap_or_default());
            }
            _ if self.style.result_only => {}
            frame => self.wire.message(frame),
        }
    }

    fn write_init(&mut self) {
        let Some(info) = self.info.as_ref().filter(|_| !self.style.result_only) else { return };
        self.init_is_fresh = true;
        let permission_mode = match self.mode {
            Mode::Plan => "plan",
            Mode::Build => "default",
            Mode::Edit => "acceptEdits",
            Mode::Yolo => "bypassPermissions",
        };
        self.wire.message(Message::System(System::Init(Box::new(Init {
            cwd: &info.workspace,
            model: &self.activity.model,
            permission_mode,
            claude_code_version: CLAUDE_CODE_VERSION,
            api_key_source: "none",
            tools: &info.tools,
            mcp_servers: info.mcp_servers.iter().map(mcp_status).collect(),
            slash_commands: info.commands.iter().map(|command| command.name.as_str()).collect(),
            skills: [],
            plugins: [],
            output_style: "default",
            engine: "zcode-app-server",
            zcode_session_id: &info.id,
            zcode_protocol: "ZCode Protocol",
            mode: self.mode.name(),
            readonly: self.read_only,
            surface: self.surface.name(),
            max_tool_concurrency: self.max_tool_concurrency.map(NonZeroU32::get),
        }))));
    }
}
