//! One prompt for a person: the answer on standard output, and all else on standard error.

use std::io::{self, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::feed::Feed;
use super::text::harmless;
use crate::frontend::{Endings, Exit, SHUTDOWN_LIMIT};
use crate::session::{Events, Prompt, Session, SessionEvent, Settings, TurnReport};
use crate::store::Store;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Volume {
    /// The live feed and the verdict.
    Normal,
    /// Only why a turn failed, and what it was denied.
    Quiet,
}

pub async fn print(settings: Settings, store: Store, prompt: Prompt, volume: Volume) -> io::Result<Exit> {
    let mut endings = Endings::listen()?;
    endings.watch_stdout();
    let (session, mut events) = Session::open(settings, store);
    session.prompt(prompt);
    session.finish();

    let shown = async {
        let mut feed = Feed::new(false);
        let mut exit = Exit::Failed;
        while let Some((report, written)) = follow(&mut events, &mut feed, volume, true).await {
            exit = Exit::from(&report).after(written);
        }
        exit
    };
    tokio::pin!(shown);
    tokio::select! {
        exit = &mut shown => Ok(exit),
        exit = endings.next() => {
            session.abort();
            let _ = tokio::time::timeout(SHUTDOWN_LIMIT, shown).await;
            Ok(exit)
        }
    }
}

/// Shows a session's next turn on standard output, the agent's words included, and returns its report.
pub async fn show_turn(events: &mut Events, feed: &mut Feed) -> Option<TurnReport> {
    follow(events, feed, Volume::Normal, false).await.map(|(report, _)| report)
}

async fn follow(
    events: &mut Events,
    feed: &mut Feed,
    volume: Volume,
    answer_apart: bool,
) -> Option<(TurnReport, io::Result<()>)> {
    let spinner = if volume == Volume::Normal { spinner() } else { ProgressBar::hidden() };
    let report = loop {
        let Some(event) = events.next().await else { break None };
        let lines = match (&event, volume) {
            (_, Volume::Normal) => feed.lines(&event),
            (SessionEvent::TurnEnded(report) | SessionEvent::Recovered(report), _) => {
                report.reasons().iter().chain(&report.notes()).map(|reason| harmless(reason)).collect()
            }
            _ => Vec::new(),
        };
        let answer = match &event {
            SessionEvent::TurnEnded(report) if answer_apart => harmless(report.answer.trim_end()),
            _ => String::new(),
        };
        let mut written = Ok(());
        if !lines.is_empty() || !answer.is_empty() {
            let spinner = spinner.clone();
            // A pager or a paused terminal can block a write, and the engine must still be drained.
            let writing = tokio::task::spawn_blocking(move || spinner.suspend(|| write(&answer, &lines, answer_apart)));
            written = writing.await.unwrap_or(Ok(()));
        }
        if let SessionEvent::TurnEnded(report) = event {
            break Some((*report, written));
        }
    };
    spinner.finish_and_clear();
    report
}

fn write(answer: &str, lines: &[String], answer_apart: bool) -> io::Result<()> {
    let answered = if answer.is_empty() { Ok(()) } else { writeln!(io::stdout(), "{answer}") };
    let text: String = lines.iter().flat_map(|line| [line, "\n"]).collect();
    let _ = if answer_apart {
        anstream::stderr().write_all(text.as_bytes())
    } else {
        anstream::stdout().write_all(text.as_bytes())
    };
    answered
}

/// Draws nothing unless standard error is a terminal.
fn spinner() -> ProgressBar {
    let style =
        ProgressStyle::with_template("{spinner} {elapsed}").unwrap_or_else(|_| ProgressStyle::default_spinner());
    let spinner = ProgressBar::new_spinner().with_style(style);
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(Duration::from_millis(100));
    }
    spinner
}
