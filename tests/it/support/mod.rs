//! What the tests share.

pub mod mcp;
pub mod pty;
pub mod quota;
mod stage;

use std::process::Command;

pub use stage::*;

/// Whether a process has ended. One that only waits to be collected has.
pub fn is_gone(pid: u32) -> bool {
    let listed = Command::new("ps").args(["-o", "stat=", "-p", &pid.to_string()]).output().unwrap();
    listed.stdout.trim_ascii().first().is_none_or(|&state| state == b'Z')
}
