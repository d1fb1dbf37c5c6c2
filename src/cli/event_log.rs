//! The files behind `--event-log` and `doctor --live`.

use std::fmt;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Mutex;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::prelude::*;

const MAX_LOG_BYTES: u64 = 64 * 1024 * 1024;

/// Sends this crate's log to `path`. The engine's output is masked before it is logged.
pub fn open(path: &Path) -> io::Result<()> {
    let file = File::options().append(true).create(true).mode(0o600).open(path)?;
    let time: fn(&mut Writer<'_>) -> fmt::Result = |line| write!(line, "[{:.3}]", jiff::Timestamp::now());
    let lines = tracing_subscriber::fmt::layer().with_timer(time).with_level(false).with_target(false);
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::DEBUG);
    let log = tracing_subscriber::registry()
        .with(lines.with_writer(Mutex::new(CappedFile { file, is_full: false })))
        .with(ours);
    tracing::subscriber::set_global_default(log).map_err(io::Error::other)
}

/// Writes the engine's events and requests to `path`, masked, a frame on each line.
pub fn record(path: &Path) -> io::Result<()> {
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    let lines = tracing_subscriber::fmt::layer().without_time().with_level(false).with_target(false);
    let frames = Targets::new().with_target(crate::engine::FRAME_LOG, Level::DEBUG);
    let log = tracing_subscriber::registry().with(lines.with_writer(Mutex::new(file))).with(frames);
    tracing::subscriber::set_global_default(log).map_err(io::Error::other)
}

struct CappedFile {
    file: File,
    is_full: bool,
}

impl Write for CappedFile {
    /// Measures the file each time, since several bridges may append to it.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if !self.is_full {
            self.is_full = self.file.metadata()?.len() + line.len() as u64 > MAX_LOG_BYTES;
            if self.is_full {
                eprintln!("zcode-bridge: the event log has reached {} MiB and stops there", MAX_LOG_BYTES >> 20);
            } else {
                self.file.write_all(line)?;
            }
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
