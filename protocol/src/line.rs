//! One JSON value on one line, as JavaScript programs write and read them.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

/// Which characters are written as `\u` escapes.
#[derive(Debug, Clone, Copy)]
pub enum Escape {
    /// The engine decodes its input chunk by chunk, and corrupts a character that spans two.
    NonAscii,
    /// Some readers split lines at U+0085, U+2028 and U+2029.
    LineSeparators,
}

impl Formatter for Escape {
    fn write_string_fragment<W: Write + ?Sized>(&mut self, out: &mut W, text: &str) -> io::Result<()> {
        if text.is_ascii() {
            return out.write_all(text.as_bytes());
        }
        let escaped = |c: char| match self {
            Self::NonAscii => !c.is_ascii(),
            Self::LineSeparators => matches!(c, '\u{85}' | '\u{2028}' | '\u{2029}'),
        };
        let mut plain_from = 0;
        for (at, character) in text.match_indices(escaped) {
            out.write_all(&text.as_bytes()[plain_from..at])?;
            character.encode_utf16().try_for_each(|unit| write!(out, "\\u{unit:04x}"))?;
            plain_from = at + character.len();
        }
        out.write_all(&text.as_bytes()[plain_from..])
    }
}

/// Returns `frame` as one line, with its newline.
pub fn encode(frame: &impl Serialize, escape: Escape) -> serde_json::Result<String> {
    let mut line = Vec::with_capacity(256);
    frame.serialize(&mut Serializer::with_formatter(&mut line, escape))?;
    line.push(b'\n');
    String::from_utf8(line).map_err(serde::ser::Error::custom)
}

/// Replaces each escape of half a surrogate pair with that of U+FFFD.
///
/// JavaScript writes one whenever it cuts a string inside an emoji, and no Rust
/// string can hold it.
pub fn mend_surrogates(line: &str) -> Cow<'_, str> {
    let unit_at = |at: usize| u16::from_str_radix(line.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let mut mended = Cow::Borrowed(line);
    let mut next_escape = 0;
    for (at, _) in line.match_indices('\\') {
        if at < next_escape {
            continue;
        }
        next_escape = at + 2;
        match unit_at(at) {
            Some(0xD800..0xDC00) if matches!(unit_at(at + 6), Some(0xDC00..0xE000)) => next_escape = at + 12,
            Some(0xD800..0xE000) => mended.to_mut().replace_range(at..at + 6, "\\ufffd"),
            _ => {}
        }
    }
    mended
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_wire_gets_the_escapes_that_it_needs() {
        let text = "é\u{2028}😀";
        assert_eq!(encode(&text, Escape::NonAscii).unwrap(), "\"\\u00e9\\u2028\\ud83d\\ude00\"\n");
        assert_eq!(encode(&text, Escape::LineSeparators).unwrap(), "\"é\\u2028😀\"\n");
    }

    #[test]
    fn only_lone_surrogates_are_mended() {
        let line = r#""\ud83d \ud83d\ude00 \ude00 \\ud83d \ud83d\ud83d\ude00""#;
        let text: String = serde_json::from_str(&mend_surrogates(line)).unwrap();
        assert_eq!(text, "\u{fffd} 😀 \u{fffd} \\ud83d \u{fffd}😀");
    }
}
