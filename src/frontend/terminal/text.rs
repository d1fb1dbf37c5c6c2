//! Text for a terminal.

use std::fmt::Display;
use std::time::Duration;

use anstyle::AnsiColor;
pub use anstyle::Style;
use comfy_table::{Table, presets};

pub const DIM: Style = Style::new().dimmed();
pub const BOLD: Style = Style::new().bold();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const RED: Style = AnsiColor::Red.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();

/// Shows control codes as symbols, so that text from the agent or from a file cannot drive the terminal.
pub fn harmless(text: &str) -> String {
    let show = |c: char| match c {
        '\n' | '\t' => c,
        '\0'..='\x1f' => char::from_u32(0x2400 + u32::from(c)).unwrap_or(char::REPLACEMENT_CHARACTER),
        // The last two ranges reorder what follows them, which can disguise a command.
        '\x7f'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => char::REPLACEMENT_CHARACTER,
        _ => c,
    };
    text.replace("\r\n", "\n").chars().map(show).collect()
}

/// Makes `text` harmless and gives it a style, which `anstream` removes where colour is not wanted.
pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{}{style:#}", harmless(&text.to_string()))
}

/// The terminal's columns, if there is one.
pub fn width() -> usize {
    terminal_size::terminal_size().map_or(usize::MAX, |(width, _)| usize::from(width.0).max(20))
}

/// Breaks long lines between words, and indents what follows. A path or an id is never broken.
pub fn fit(text: &str, indent: usize) -> String {
    let indent = " ".repeat(indent);
    let options = textwrap::Options::new(width()).subsequent_indent(&indent).break_words(false);
    textwrap::fill(text, options.word_splitter(textwrap::WordSplitter::NoHyphenation))
}

/// The start of a session's id, which works as the whole.
pub fn short_id(id: &str) -> &str {
    &id[..id.floor_char_boundary("sess_12345678".len())]
}

/// Colours a unified diff.
pub fn paint_diff(diff: &str) -> String {
    let style = |line: &str| match line.as_bytes() {
        [b'+', b'+', b'+', b' ', ..] | [b'-', b'-', b'-', b' ', ..] | [b'd', b'i', b'f', b'f', ..] => BOLD,
        [b'+', ..] => GREEN,
        [b'-', ..] => RED,
        [b'@', ..] => CYAN,
        _ => Style::new(),
    };
    diff.lines().map(|line| paint(style(line), line)).collect::<Vec<_>>().join("\n")
}

/// Such as `950`, `12.3k` or `1.2M`.
pub fn count(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        1000..999_950 => format!("{:.1}k", number as f64 / 1e3),
        _ => format!("{:.1}M", number as f64 / 1e6),
    }
}

/// Such as `0.4 s` or `3 min 5 s`.
pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        0..60 => format!("{:.1} s", time.as_secs_f32()),
        seconds => format!("{} min {} s", seconds / 60, seconds % 60),
    }
}

/// Lines up styled cells under their headings.
pub fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [(Style, String); N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_row(headings.map(|heading| paint(DIM, heading)));
    table.add_rows(rows.map(|row| row.map(|(style, text)| paint(style, text))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_control_code_survives() {
        assert_eq!(harmless("a\x1b[2J\x07\rb\r\n\tc\u{9b}\u{202e}é"), "a␛[2J␇␍b\n\tc\u{fffd}\u{fffd}é");
    }
}
