//! The reasons to end at once: a signal, or a client that is gone.

use std::io;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::Exit;
use crate::process;

/// Claw follows its SIGTERM with a SIGKILL after 3 s.
pub const SHUTDOWN_LIMIT: Duration = Duration::from_millis(2800);

pub struct Endings {
    interrupt: Signal,
    terminate: Signal,
    hang_up: Signal,
    client_gone: CancellationToken,
}

impl Endings {
    /// From here on, SIGINT, SIGTERM and SIGHUP no longer end the process by themselves.
    pub fn listen() -> io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hang_up: signal(SignalKind::hangup())?,
            client_gone: CancellationToken::new(),
        })
    }

    /// Notices a closed standard output without waiting for a write to fail; a turn can be silent for minutes.
    pub fn watch_stdout(&self) {
        self.client_is_gone_after(|| {
            let stdout = io::stdout();
            let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
            let polled = rustix::io::retry_on_intr(|| poll(&mut watched, None));
            polled.is_ok() && watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
        });
    }

    /// Notices the death of our parent, even if another process holds its pipes open.
    pub fn watch_parent(&self) {
        self.client_is_gone_after(|| process::wait_for_parent_exit().is_ok());
    }

    fn client_is_gone_after(&self, wait: impl FnOnce() -> bool + Send + 'static) {
        let client_gone = self.client_gone.clone();
        thread::spawn(move || wait().then(|| client_gone.cancel()));
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Exit {
        tokio::select! {
            biased;
            _ = self.interrupt.recv() => Exit::Interrupted,
            _ = self.terminate.recv() => Exit::Terminated,
            _ = self.hang_up.recv() => Exit::HungUp,
            () = self.client_gone.cancelled() => Exit::Failed,
        }
    }
}
