//! Makes a [`Prompt`] of a client's `user` frame.

use std::path::Path;

use base64::Engine;
use zcode_bridge_protocol::stream_json::input::{Content, InputBlock, Source, UserFrame};

use crate::engine::{Attachment, AttachmentKind, AttachmentSource};
use crate::session::{EMPTY_PROMPT, Failure, FailureKind, Prompt, PromptId};
use crate::supervisor::Packet;

/// A frame that cannot be used becomes a prompt with a defect, so that it gets a result in its turn.
pub fn read(uuid: Option<String>, frame: serde_json::Result<UserFrame>, workspace: &Path) -> Prompt {
    let frame = frame.map_err(|error| {
        format!(r#"The user frame cannot be read: {error}. Send {{"type":"user","message":{{"content":"…"}}}}."#)
    });
    let mut prompt = frame.and_then(|frame| convert(frame, workspace)).unwrap_or_else(defective);
    if let Some(uuid) = uuid.filter(|uuid| !uuid.is_empty()) {
        prompt.id = PromptId(uuid);
    }
    prompt
}

pub fn defective(why: String) -> Prompt {
    Prompt { defect: Some(Failure::new(FailureKind::BadInput, why)), ..Prompt::new("") }
}

fn convert(frame: UserFrame, workspace: &Path) -> Result<Prompt, String> {
    let blocks = match frame.message.content {
        Content::Text(text) => vec![InputBlock::Text { text }],
        Content::Blocks(blocks) => blocks,
    };
    let (mut texts, mut attachments) = (Vec::new(), Vec::new());
    for block in blocks {
        match block {
            InputBlock::Text { text } => texts.push(text),
            InputBlock::Image { source } => attachments.push(attachment(source, None, attachments.len())?),
            InputBlock::Document { source, title } => attachments.push(attachment(source, title, attachments.len())?),
        }
    }
    let text = texts.join("\n");
    let packet =
        frame.packet.map(|json| Packet::parse(json.get(), workspace)).transpose().map_err(|e| e.to_string())?;
    if text.trim().is_empty() && attachments.is_empty() && packet.is_none() {
        return Err(EMPTY_PROMPT.to_owned());
    }
    Ok(Prompt { attachments, packet, goal: frame.goal, steer: frame.steer, ..Prompt::new(text) })
}

fn attachment(source: Source, title: Option<String>, index: usize) -> Result<Attachment, String> {
    let (mime_type, data) = match source {
        Source::Base64 { media_type, data } => {
            let decoded = base64::engine::general_purpose::STANDARD.decode(&data);
            let bytes = decoded.map_err(|error| format!("A {media_type} block is not base64: {error}."))?;
            match AttachmentKind::of(&media_type) {
                // The engine would drop a long file in base64 without a word, but takes any length as text.
                AttachmentKind::File => {
                    let not_text = |_| format!("ZCode cannot read {media_type}. Send an image, a PDF or UTF-8 text.");
                    let text = String::from_utf8(bytes).map_err(not_text)?;
                    (media_type, AttachmentSource::TextContent(text))
                }
                _ => (media_type, AttachmentSource::DataBase64(data)),
            }
        }
        Source::Text { data } => ("text/plain".to_owned(), AttachmentSource::TextContent(data)),
        Source::Elsewhere => return Err("ZCode cannot fetch an attachment. Send its contents in base64.".to_owned()),
    };
    let filename =
        title.filter(|title| !title.trim().is_empty()).unwrap_or_else(|| format!("attachment-{}", index + 1));
    Ok(Attachment { kind: AttachmentKind::of(&mime_type), filename, mime_type, source: data })
}
