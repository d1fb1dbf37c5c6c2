//! The exit codes of a session.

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
