//! Turns a session's events into lines for a person to follow.

use super::text::{CYAN, DIM, RED, Style, YELLOW, count, duration, fit, paint, width};
use super::verdict;
use crate::engine::StepStop;
use crate::session::{Activity, Block, SessionEvent, SessionInfo};

pub struct Feed {
    /// Stream all of the agent's text. Otherwise its last words are left to the caller.
    streams_answer: bool,
    width: usize,
    /// The start of a line whose end has not come.
    partial: String,
    partial_style: Style,
    /// Text that is shown only if a tool call follows it.
    remark: String,
    session: Option<SessionInfo>,
    /// Shortens the paths of tool calls.
    workspace: String,
}

impl Feed {
    pub fn new(streams_answer: bool) -> Self {
        let (partial, partial_style, remark, workspace) = Default::default();
        Self { streams_answer, width: width(), partial, partial_style, remark, session: None, workspace }
    }

    pub fn lines(&mut self, event: &SessionEvent) -> Vec<String> {
        match event {
            SessionEvent::Ready(info) => {
                self.session = Some((**info).clone());
                self.workspace = format!("{}/", info.workspace.display());
                let failed = info.mcp_servers.iter().filter_map(|server| Some((&server.name, server.error.as_ref()?)));
                failed.map(|(name, error)| paint(YELLOW, format!("! The MCP server {name} failed: {error}"))).collect()
            }
            SessionEvent::Activity(Activity::Thinking(piece)) => self.stream(piece, DIM),
            SessionEvent::Activity(Activity::Text(piece)) if self.streams_answer => self.stream(piece, Style::new()),
            SessionEvent::Activity(activity) => self.flush().into_iter().chain(self.activity(activity)).collect(),
            SessionEvent::Notice(notice) => vec![fit(&paint(YELLOW, format!("! {}", notice.message)), 2)],
            SessionEvent::Recovered(report) | SessionEvent::TurnEnded(report) => {
                verdict::lines(report, self.session.as_ref()).iter().map(|line| fit(line, 4)).collect()
            }
            _ => Vec::new(),
        }
    }

    fn activity(&mut self, activity: &Activity) -> Vec<String> {
        let line = match activity {
            Activity::Block(Block::Text(text)) if !self.streams_answer => {
                self.remark.push_str(text);
                return Vec::new();
            }
            Activity::Block(Block::ToolUse(call)) => {
                let indent = if call.parent.is_some() { "  " } else { "" };
                let remark = Some(std::mem::take(&mut self.remark)).filter(|remark| !remark.trim().is_empty());
                let call = paint(CYAN, format!("{indent}• {}", call.summary().replace(&self.workspace, "")));
                return remark.map(|remark| paint(Style::new(), remark.trim())).into_iter().chain([call]).collect();
            }
            Activity::StepEnded { stop, .. } => {
                self.remark.clear();
                if *stop != Some(StepStop::OutOfTokens) {
                    return Vec::new();
                }
                paint(YELLOW, "! The reply reached the model's output limit.")
            }
            Activity::ToolResult { output, is_error: true, .. } => {
                let first_line = output.trim().lines().next().unwrap_or_default();
                let is_denial = first_line.starts_with("Denied.") && !self.streams_answer;
                // The verdict says why, and in words that are meant for the user.
                fit(&paint(RED, format!("  {:.200}", if is_denial { "Denied." } else { first_line })), 2)
            }
            Activity::Retrying(retry) => {
                let (wait, error) = (duration(retry.delay), &retry.error.message);
                paint(YELLOW, format!("! Retry {} of {} in {wait}: {error}", retry.attempt, retry.max_retries))
            }
            Activity::Retracted if self.streams_answer => paint(YELLOW, "! The stream broke; the reply starts again."),
            Activity::Compacted { tokens_before, .. } => {
                paint(DIM, format!("Compacted {} tokens.", count(*tokens_before)))
            }
            Activity::Subagent(subagent) => {
                paint(DIM, format!("  subagent {}: {}", subagent.agent_type, subagent.status))
            }
            _ => return Vec::new(),
        };
        vec![line]
    }

    /// Gives out each line as soon as it is full, so that it can scroll past a prompt or a spinner.
    fn stream(&mut self, piece: &str, style: Style) -> Vec<String> {
        let mut lines: Vec<String> =
            (style != self.partial_style).then(|| self.flush()).flatten().into_iter().collect();
        self.partial_style = style;
        for word in piece.split_inclusive([' ', '\n']) {
            self.partial.push_str(word);
            if self.partial.len() > self.width && self.partial.trim_end().chars().count() > self.width {
                let last_word = self.partial.trim_end().rfind(' ').map_or(self.partial.len(), |space| space + 1);
                let rest = self.partial.split_off(last_word);
                lines.push(paint(style, std::mem::replace(&mut self.partial, rest).trim_end()));
            }
            if self.partial.ends_with('\n') {
                lines.push(paint(style, std::mem::take(&mut self.partial).trim_end()));
            }
        }
        lines
    }

    /// Gives out the start of a line whose end has not come.
    pub fn flush(&mut self) -> Option<String> {
        let rest = std::mem::take(&mut self.partial);
        (!rest.trim().is_empty()).then(|| paint(self.partial_style, rest.trim_end()))
    }
}
