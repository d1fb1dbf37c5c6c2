//! A conversation at a terminal.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use super::console::{Console, Typed};
use super::feed::Feed;
use super::question::Question;
use super::text::{BOLD, DIM, RED, Style, count, paint};
use super::{changes, undone};
use crate::engine::{Attachment, CatalogueEntry};
use crate::frontend::{Endings, Exit, SHUTDOWN_LIMIT};
use crate::session::{Failure, Mode, Pending, Prompt, Session, SessionEvent, SessionInfo, Settings};
use crate::store::Store;
use crate::supervisor::Direction;
use crate::workflows::history::History;

const HELP: &str = "\
/diff [TURN]    what the session, or one turn, changed
/undo [TURN]    put back the files of the last turn that changed any
/model [NAME]   list the models, or switch
/mode [MODE]    plan, build, edit or yolo
/status         the session, its model and its context
/redo  /skills  /plugins  /help  /exit
Other /commands go to ZCode. Typing during a turn steers it.
Ctrl-C cancels a turn; Ctrl-D leaves.";

/// After this long, half a line is shown rather than nothing.
const PAUSE: Duration = Duration::from_secs(1);

struct Chat {
    session: Session,
    store: Store,
    console: Console,
    feed: Feed,
    info: Option<SessionInfo>,
    mode: Mode,
    /// For the first prompt.
    attachments: Vec<Attachment>,
    /// How many prompts have no result yet.
    unanswered: usize,
    /// The first one is on the screen.
    questions: VecDeque<Question>,
    replies: FuturesUnordered<LocalBoxFuture<'static, Reply>>,
    exit: Exit,
}

/// What a slash command has to show, and the mode that it set.
type Reply = Result<(String, Option<Mode>), String>;

pub async fn chat(settings: Settings, store: Store, attachments: Vec<Attachment>) -> io::Result<Exit> {
    let mut endings = Endings::listen()?;
    let mode = settings.permissions.effective_mode();
    let (session, mut events) = Session::open(settings, store.clone());
    session.start();
    // Start-up's errors are shown before there is a prompt to type at.
    let ready = tokio::select! {
        event = events.next() => event,
        exit = endings.next() => return Ok(exit),
    };
    let ready = match ready {
        Some(SessionEvent::StartFailed(failure)) => {
            eprintln!("{}", super::text::harmless(&failure.message));
            return Ok((&failure).into());
        }
        other => other,
    };

    let (questions, replies, feed, console) =
        (VecDeque::new(), FuturesUnordered::new(), Feed::new(true), Console::open()?);
    let mut chat = Chat {
        session,
        store,
        console,
        feed,
        info: None,
        mode,
        attachments,
        unanswered: 0,
        questions,
        replies,
        exit: Exit::Success,
    };
    ready.into_iter().for_each(|event| chat.hear(event));
    let exit = loop {
        tokio::select! {
                    exit = endings.next() => {
                        chat.session.abort();
                        break Some(exit);
                    }
                    typed = chat.console.next() => match typed {
                        Typed::Line(line) => chat.obey(line.trim()),
                        Typed::Interrupt if chat.unanswered > 0 => chat.cancel(),
                        Typed::Interrupt => chat.console.show(paint(DIM, "Nothing is running. Ctrl-D leaves.")),
                        Typed::End => {
                            chat.cancel();
        chat.session.finish();
                        }
                    },
                    Some(reply) = chat.replies.next() => match reply {
                        Ok((text, mode)) => {
                            chat.mode = mode.unwrap_or(chat.mode);
                            chat.console.show(text);
                        }
                        Err(error) => chat.console.show(paint(RED, error)),
                    },
                    () = tokio::time::sleep(PAUSE), if chat.unanswered > 0 => chat.feed.flush().into_iter().for_each(|line| chat.console.show(line)),
                    event = events.next() => match event {
                        Some(event) => chat.hear(event),
                        None => break None,
                    },
                }
    };
    let _ = tokio::time::timeout(SHUTDOWN_LIMIT, async { while events.next().await.is_some() {} }).await;
    if let Some(info) = &chat.info {
        chat.console.show(paint(DIM, format!("To go on: zcode-bridge --resume {}", info.id)));
    }
    Ok(exit.unwrap_or(chat.exit))
}

impl Chat {
    fn hear(&mut self, event: SessionEvent) {
        self.feed.lines(&event).into_iter().for_each(|line| self.console.show(line));
        match event {
            SessionEvent::Ready(info) => {
                if self.info.is_none() {
                    let title = format!("{} in {}, mode {}", info.model.id, info.workspace.display(), self.mode.name());
                    self.console.show(format!("{}\n{}", paint(BOLD, title), paint(DIM, "/help lists the commands.")));
                }
                self.info = Some(*info);
            }
            SessionEvent::PromptTaken { joins: false, .. } => self.console.show(paint(DIM, "Working…")),
            SessionEvent::Asked(request) => {
                let mask = self.info.as_ref().map(|info| info.mask.clone()).unwrap_or_default();
                self.questions.push_back(Question::new(request, mask));
                if self.questions.len() == 1 {
                    self.ask();
                }
            }
            SessionEvent::AskWithdrawn(id) => {
                let was_shown = self.questions.front().is_some_and(|question| *question.id() == id);
                self.questions.retain(|question| *question.id() != id);
                if was_shown {
                    self.ask();
                }
            }
            SessionEvent::TurnEnded(report) => {
                self.unanswered = self.unanswered.saturating_sub(report.prompts.len());
                self.exit = (&*report).into();
            }
            _ => {}
        }
    }

    fn cancel(&mut self) {
        if self.unanswered > 0 {
            self.console.show(paint(DIM, "Stopping…"));
            drop(self.session.cancel(true));
        }
    }

    fn ask(&mut self) {
        if let Some(question) = self.questions.front() {
            self.console.show(question.text());
        }
    }

    fn obey(&mut self, line: &str) {
        let (word, argument) = line.split_once(' ').map_or((line, ""), |(word, rest)| (word, rest.trim()));
        let session = self.session.clone();
        match word {
            "" => {}
            "/help" => self.console.show(HELP.to_owned()),
            "/diff" => self.diff_or_undo(None, argument),
            "/undo" => self.diff_or_undo(Some(Direction::Undo), argument),
            "/redo" => self.diff_or_undo(Some(Direction::Redo), argument),
            "/model" if argument.is_empty() => {
                let models: Vec<&str> =
                    self.info.iter().flat_map(|info| &info.models).map(|model| model.id.as_str()).collect();
                self.console.show(paint(Style::new(), models.join("\n")));
            }
            "/model" => self.later(session.set_model(Some(argument.to_owned())), |model| {
                format!("The next turn uses {}.", model.id)
            }),
            "/mode" => match <Mode as clap::ValueEnum>::from_str(argument, true) {
                Ok(mode) => {
                    let set = session.set_mode(mode).map(move |set| set.map_err(|failure| failure.message));
                    let said = set.map(move |set| set.map(|()| (format!("The mode is {}.", mode.name()), Some(mode))));
                    self.replies.push(said.boxed_local());
                }
                Err(_) => {
                    self.console.show(format!("The mode is {}. Choose plan, build, edit or yolo.", self.mode.name()))
                }
            },
            "/status" => {
                let (id, mode) = (self.info.as_ref().map(|info| info.id.clone()).unwrap_or_default(), self.mode.name());
                self.later(session.context_usage(), move |usage| {
                    let window =
                        usage.model.context_window.map(|window| format!(" of {}", count(window))).unwrap_or_default();
                    format!(
                        "session  {id}\nmodel    {}\nmode     {mode}\ncontext  {}{window} tokens",
                        usage.model.id,
                        count(usage.tokens)
                    )
                });
            }
            "/skills" => self.later(session.skills(), catalogue),
            "/plugins" => self.later(session.plugins(), catalogue),
            _ => self.say(line),
        }
    }

    /// Answers the question on the screen, or else speaks to the agent.
    fn say(&mut self, line: &str) {
        if let Some(question) = self.questions.front_mut().filter(|_| !line.starts_with('/')) {
            if let Some(answer) = question.take(line) {
                if question.is_approval(&answer) && self.mode == Mode::Plan {
                    self.mode = Mode::Build;
                }
                self.session.answer(question.id().clone(), answer);
                self.questions.pop_front();
            }
            return self.ask();
        }
        let steer = self.unanswered > 0 && !line.starts_with('/');
        self.unanswered += 1;
        self.session.prompt(Prompt { steer, attachments: std::mem::take(&mut self.attachments), ..Prompt::new(line) });
    }

    fn diff_or_undo(&mut self, direction: Option<Direction>, argument: &str) {
        let Some(info) = self.info.clone() else { return };
        let Ok(turn) = Some(argument).filter(|turn| !turn.is_empty()).map(str::parse::<u32>).transpose() else {
            return self.console.show(paint(RED, "Give a turn's number, or nothing."));
        };
        let store = self.store.clone();
        let work = tokio::task::spawn_blocking(move || {
            let history = History::open(&store, info.key, info.mask)?;
            if let Some(direction) = direction {
                history.undo(turn, direction, false).map(|moved| undone(&moved))
            } else {
                history.diff(turn).map(|files| changes(&files))
            }
        });
        let reply =
            work.map(|done| Ok((done.map_err(|panic| panic.to_string())?.map_err(|error| error.to_string())?, None)));
        self.replies.push(reply.boxed_local());
    }

    fn later<T: 'static>(&mut self, pending: Pending<T>, say: impl FnOnce(T) -> String + 'static) {
        let said = |outcome: Result<T, Failure>| {
            Ok((paint(Style::new(), say(outcome.map_err(|failure| failure.message)?)), None))
        };
        self.replies.push(pending.map(said).boxed_local());
    }
}

fn catalogue(entries: Vec<CatalogueEntry>) -> String {
    let line = |entry: &CatalogueEntry| {
        let about = entry.description.lines().next().unwrap_or_default();
        format!("{}{}  {about}", entry.name, if entry.enabled { "" } else { " (off)" }).trim_end().to_owned()
    };
    if entries.is_empty() {
        "There are none.".to_owned()
    } else {
        entries.iter().map(line).collect::<Vec<_>>().join("\n")
    }
}
