//! The prompt of `-p`: an argument, standard input, or both.

use std::io::{self, IsTerminal, Read};

use anyhow::{Context, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::FileType;

use crate::frontend::stream_json::MAX_INPUT_LINE_BYTES;
use crate::session::{EMPTY_PROMPT, Prompt};

/// Some callers leave us a pipe that they never write to or close.
const PIPE_WAIT: Timespec = Timespec { tv_sec: 3, tv_nsec: 0 };

/// Node gives every child a socket, and writes its `input` there at once or never.
const SOCKET_WAIT: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// With `joins_input`, what is piped in follows the argument. A packet's objective can stand in for both.
pub fn read(given: Option<String>, joins_input: bool, has_packet_file: bool) -> anyhow::Result<Prompt> {
    let mut piped = String::new();
    if if given.is_some() { joins_input && has_piped_input() } else { !io::stdin().is_terminal() } {
        let mut input = io::stdin().take(MAX_INPUT_LINE_BYTES as u64 + 1);
        let length = input.read_to_string(&mut piped).context("cannot read the prompt from standard input")?;
        let most = MAX_INPUT_LINE_BYTES >> 20;
        ensure!(
            length <= MAX_INPUT_LINE_BYTES,
            "the prompt is longer than {most} MiB. Name its files instead of pasting them"
        );
    }
    let parts = [given.as_deref().unwrap_or_default(), piped.trim_start_matches('\u{feff}')].map(str::trim_end);
    let text = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n");
    ensure!(!text.is_empty() || has_packet_file, "{EMPTY_PROMPT} Put the prompt right after -p, or pipe it in.");
    Ok(Prompt::new(text))
}

fn has_piped_input() -> bool {
    let stdin = io::stdin();
    let kind = rustix::fs::fstat(&stdin).map(|stat| FileType::from_raw_mode(stat.st_mode));
    let is_silent = |wait| poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(wait)) == Ok(0);
    match kind {
        Ok(FileType::Socket) => !is_silent(&SOCKET_WAIT),
        Ok(FileType::Fifo) if is_silent(&PIPE_WAIT) => {
            eprintln!(
                "zcode-bridge: nothing came on standard input in 3 s, so it is not read. </dev/null spares the wait."
            );
            false
        }
        kind => matches!(kind, Ok(FileType::Fifo | FileType::RegularFile)),
    }
}
