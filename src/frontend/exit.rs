//! The exit codes of a session.

use std::io;
use std::process::ExitCode;

use crate::session::{Failure, FailureKind, TurnReport};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Exit {
    #[default]
    Success = 0,
    /// The last turn failed or was rejected.
    Failed = 1,
    Usage = 2,
    CannotResume = 3,
    NoEngine = 4,
    TimedOut = 124,
    HungUp = 129,
    Interrupted = 130,
    Terminated = 143,
}

impl Exit {
    /// An answer that reached nobody is no success. A reader that left on purpose needs no message.
    pub fn after(self, written: io::Result<()>) -> Self {
        let Err(error) = written else { return self };
        if error.kind() != io::ErrorKind::BrokenPipe {
            eprintln!("zcode-bridge: cannot write to standard output: {error}");
        }
        if self == Self::Success { Self::Failed } else { self }
    }
}

impl From<&Failure> for Exit {
    fn from(failure: &Failure) -> Self {
        match failure.kind {
            FailureKind::BadInput => Self::Usage,
            FailureKind::CannotResume => Self::CannotResume,
            FailureKind::NoEngine => Self::NoEngine,
            FailureKind::TimedOut | FailureKind::Stalled => Self::TimedOut,
            _ => Self::Failed,
        }
    }
}

impl From<&TurnReport> for Exit {
    fn from(report: &TurnReport) -> Self {
        match &report.failure {
            Some(failure) => failure.into(),
            None if report.is_error() => Self::Failed,
            None => Self::Success,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}
