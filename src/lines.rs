//! Reads JSON lines from a pipe in bounded memory.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use zcode_bridge_protocol::line::mend_surrogates;

const CHUNK: usize = 64 * 1024;

#[derive(Debug, PartialEq, Eq)]
pub enum Line {
    Text(String),
    /// Reported as soon as the limit is passed. The rest of the line is skipped.
    TooLong,
}

pub struct Lines<R> {
    reader: BufReader<R>,
    limit: usize,
    skipping: bool,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(pipe: R, limit: usize) -> Self {
        Self { reader: BufReader::with_capacity(CHUNK, pipe), limit, skipping: false }
    }

    /// Returns the next line that is not blank, or `None` at the end. Only LF ends a line.
    /// Not safe to cancel.
    pub async fn next(&mut self) -> io::Result<Option<Line>> {
        loop {
            let most = if self.skipping { CHUNK } else { self.limit + 1 };
            let mut bytes = Vec::new();
            if (&mut self.reader).take(most as u64).read_until(b'\n', &mut bytes).await? == 0 {
                return Ok(None);
            }
            let unfinished = bytes.len() == most && !bytes.ends_with(b"\n");
            if std::mem::replace(&mut self.skipping, unfinished) {
                continue;
            }
            if unfinished {
                return Ok(Some(Line::TooLong));
            }
            let text = String::from_utf8_lossy(&bytes);
            let text = text.trim_start_matches('\u{feff}').trim_ascii();
            if !text.is_empty() {
                return Ok(Some(Line::Text(mend_surrogates(text).into_owned())));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_line_past_the_limit_costs_only_itself() {
        let input = format!("\u{feff}a\r\n\n{}\n12345678\nb\u{2028}c", "x".repeat(3 * CHUNK));
        let mut lines = Lines::new(input.as_bytes(), 8);
        let text = |text: &str| Some(Line::Text(text.to_owned()));
        for expected in [text("a"), Some(Line::TooLong), text("12345678"), text("b\u{2028}c"), None] {
            assert_eq!(lines.next().await.unwrap(), expected);
        }
    }
}
