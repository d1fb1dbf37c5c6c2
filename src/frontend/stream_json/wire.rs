//! Stamps frames, keeps each under the line limit, and gathers them for writing.

use serde::Serialize;
use uuid::Uuid;
use zcode_bridge_protocol::Opaque;
use zcode_bridge_protocol::line::{self, Escape};
use zcode_bridge_protocol::stream_json::output::{Control, MAX_LINE_BYTES, Stamped};

pub struct Wire {
    /// Empty until the engine has given one.
    pub session_id: String,
    /// Lines that standard output has not yet taken.
    pub unsent: String,
    /// Counting on from one random UUID spares a system call for each delta.
    last_id: u128,
}

impl Wire {
    pub fn new() -> Self {
        Self { session_id: String::new(), unsent: String::new(), last_id: Uuid::new_v4().as_u128() }
    }

    pub fn fresh_id(&mut self) -> String {
        self.last_id = self.last_id.wrapping_add(1);
        Uuid::from_u128(self.last_id).to_string()
    }

    pub fn message(&mut self, body: impl Serialize) {
        let uuid = self.fresh_id();
        self.message_with_id(body, &uuid);
    }

    pub fn message_with_id(&mut self, body: impl Serialize, uuid: &str) {
        let line = fitted_line(&Stamped { body, session_id: &self.session_id, uuid });
        self.unsent.push_str(&line);
    }

    pub fn control(&mut self, frame: Control<'_>) {
        self.unsent.push_str(&fitted_line(&frame));
    }
}

fn fitted_line(frame: &impl Serialize) -> String {
    match line::encode(frame, Escape::LineSeparators) {
        Ok(line) if line.len() <= MAX_LINE_BYTES => line,
        _ => {
            let frame = shortened(serde_json::to_value(frame).unwrap_or_default(), MAX_LINE_BYTES);
            line::encode(&frame, Escape::LineSeparators).unwrap_or_default()
        }
    }
}

/// Cuts the longest strings and lists, marking each cut string, until the JSON takes at most `limit` bytes.
pub fn shortened(whole: Opaque, limit: usize) -> Opaque {
    let fits = |value: &Opaque| line::encode(value, Escape::LineSeparators).is_ok_and(|line| line.len() <= limit);
    if fits(&whole) {
        return whole;
    }
    let mut keep = limit;
    loop {
        keep = keep * 3 / 4;
        let cut = cut(&whole, keep);
        if fits(&cut) || keep == 0 {
            return cut;
        }
    }
}

fn cut(value: &Opaque, keep: usize) -> Opaque {
    match value {
        Opaque::String(text) if text.len() > keep => {
            let kept = &text[..text.floor_char_boundary(keep)];
            format!("{kept}\n[zcode-bridge cut {} bytes here]", text.len() - kept.len()).into()
        }
        Opaque::Array(items) => items.iter().take(keep).map(|item| cut(item, keep)).collect(),
        Opaque::Object(fields) => {
            fields.iter().take(keep).map(|(key, field)| (key.clone(), cut(field, keep))).collect()
        }
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_fits_however_much_its_text_grows_when_escaped() {
        for character in ["x", "é", "\u{1}", "\u{2028}"] {
            let frame = serde_json::json!({"type": "user", "content": character.repeat(MAX_LINE_BYTES)});
            let line = fitted_line(&frame);
            assert!((MAX_LINE_BYTES / 2..=MAX_LINE_BYTES).contains(&line.len()));
            let read: Opaque = serde_json::from_str(&line).unwrap();
            assert_eq!(read["type"], "user");
            assert!(read["content"].as_str().unwrap().ends_with("bytes here]"));
        }
    }
}
