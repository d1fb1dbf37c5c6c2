//! Standard input and output, arranged so that a client that stops reading or writing blocks nothing else.

use std::io::{self, Write};
use std::thread;

use tokio::sync::{mpsc, oneshot};

use crate::lines::{Line, Lines};

/// Room for a prompt with many images.
pub const MAX_INPUT_LINE_BYTES: usize = 64 * 1024 * 1024;

/// The channel closes at the end of input.
pub fn read_stdin() -> mpsc::Receiver<Line> {
    let (sender, lines) = mpsc::channel(1);
    tokio::spawn(async move {
        let mut stdin = Lines::new(tokio::io::stdin(), MAX_INPUT_LINE_BYTES);
        while let Ok(Some(line)) = stdin.next().await
            && sender.send(line).await.is_ok()
        {}
    });
    lines
}

pub struct Stdout {
    /// Closes when a write fails.
    pub batches: mpsc::Sender<String>,
    written: oneshot::Receiver<io::Result<()>>,
}

impl Stdout {
    pub fn open() -> Self {
        let (batches, mut unwritten) = mpsc::channel::<String>(2);
        let (done, written) = oneshot::channel();
        thread::spawn(move || {
            let mut batches = std::iter::from_fn(|| unwritten.blocking_recv());
            done.send(batches.try_for_each(|batch| io::stdout().write_all(batch.as_bytes())))
        });
        Self { batches, written }
    }

    /// Returns when `rest` and all before it are written, or cannot be.
    pub async fn finish(self, rest: String) -> io::Result<()> {
        let _ = self.batches.send(rest).await;
        drop(self.batches);
        self.written.await.unwrap_or(Ok(()))
    }
}
