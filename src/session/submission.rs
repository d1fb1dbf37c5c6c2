//! What the engine is sent for a prompt.

use super::{Failure, FailureKind, Prompt};
use crate::engine::{AttachmentKind, Model, SlashCommand, Submission};
use crate::supervisor::Packet;

/// Text that goes in front of the next prompt that the model reads.
#[derive(Debug, Default)]
pub(super) struct Preface {
    /// Until the conversation has begun.
    pub instructions: String,
    /// What an undo has put back.
    pub notices: Vec<String>,
    /// Whether the last submission carried it.
    on_its_way: bool,
}

impl Preface {
    pub fn new(instructions: String) -> Self {
        Self { instructions, ..Self::default() }
    }

    /// The last submission has begun its turn. Until then it could still be lost, and the preface with it.
    /// Returns whether it told the agent of an undo.
    pub fn delivered(&mut self) -> bool {
        self.on_its_way && !std::mem::take(self).notices.is_empty()
    }
}

/// Refuses what the engine would drop without a word.
pub(super) fn check(prompt: &Prompt, model: &Model) -> Result<(), Failure> {
    let has = |kind| prompt.attachments.iter().any(|attachment| attachment.kind == kind);
    let fault = if has(AttachmentKind::Image) && model.sees_images == Some(false) {
        "cannot see images. Choose a model that can, such as GLM-5.3-Flash"
    } else if has(AttachmentKind::Pdf) && model.reads_pdfs == Some(false) {
        "cannot read PDFs. Send the text instead"
    } else {
        return Ok(());
    };
    Err(bad_input(format!("{} {fault}.", model.id)))
}

pub(super) fn compose(
    prompt: Prompt,
    packet: Option<&Packet>,
    commands: &[SlashCommand],
    preface: &mut Preface,
) -> Result<Submission, Failure> {
    preface.on_its_way = false;
    let Prompt { text, attachments, goal, .. } = prompt;
    if text.trim().is_empty() && attachments.is_empty() && packet.is_none_or(|packet| packet.objective.is_none()) {
        return Err(bad_input(super::EMPTY_PROMPT));
    }
    let (first_word, rest) = text.trim().split_once(char::is_whitespace).unwrap_or((text.trim(), ""));
    let command = first_word.strip_prefix('/').filter(|_| attachments.is_empty());
    let (text, goal) = match command {
        Some("compact") => return Ok(Submission::Compact { instructions: rest.trim().to_owned() }),
        // The engine would take it as a goal too, and we would not know to wait for its end.
        Some("goal") if rest.trim().is_empty() => return Err(bad_input("Say what the goal is: /goal OBJECTIVE.")),
        Some("goal") => (rest.trim(), true),
        // The engine sees a command only at the very start of the text.
        Some(name) if packet.is_none() && commands.iter().any(|command| command.name == name) => {
            return Ok(Submission::Prompt { text, attachments });
        }
        _ => (text.as_str(), goal),
    };
    preface.on_its_way = true;
    let body = packet.map_or_else(|| text.to_owned(), |packet| packet.prompt(text));
    let paragraphs = std::iter::once(&preface.instructions).chain(&preface.notices).chain([&body]);
    let text =
        paragraphs.filter(|paragraph| !paragraph.is_empty()).map(String::as_str).collect::<Vec<_>>().join("\n\n");
    match (goal || packet.is_some_and(|packet| packet.goal), attachments.is_empty()) {
        (false, _) => Ok(Submission::Prompt { text, attachments }),
        (true, true) => Ok(Submission::Goal { objective: text }),
        (true, false) => Err(bad_input("ZCode takes no attachment with a goal. Send it in a prompt first.")),
    }
}

fn bad_input(message: impl Into<String>) -> Failure {
    Failure::new(FailureKind::BadInput, message)
}
