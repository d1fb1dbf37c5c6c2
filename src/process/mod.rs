//! Runs a program so that neither it nor anything it starts outlives us.
//!
//! The program runs under a *keeper*, a small second copy of this executable.
//! The keeper holds one end of a pipe and we hold the other. However we die,
//! the pipe closes, and the keeper ends the whole tree.

mod census;
pub mod keeper;
mod platform;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, PipeWriter};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

static EXECUTABLE: OnceLock<PathBuf> = OnceLock::new();

/// Names the `zcode-bridge` executable that serves as keeper, MCP relay and
/// fake engine. The default is the one on `PATH`. The first call wins.
pub fn use_executable(path: impl Into<PathBuf>) {
    EXECUTABLE.get_or_init(|| path.into());
}

pub fn executable() -> &'static Path {
    EXECUTABLE.get().map_or(Path::new("zcode-bridge"), PathBuf::as_path)
}

/// The right of a process tree to live. Dropping it ends the tree.
#[derive(Debug)]
pub struct Tree {
    _lifeline: PipeWriter,
}

/// What the keeper looks after until the last process of its tree is gone.
#[derive(Debug, Default)]
pub struct Custody<'a> {
    /// Locks to hold, so that no successor starts while the tree can still write.
    pub locks: Vec<&'a File>,
    /// A directory to remove.
    pub scratch: Option<&'a Path>,
}

impl Tree {
    /// Returns a command for `program`, to be given arguments and spawned once.
    ///
    /// The child exits with the program's code (128 plus the signal, if one
    /// killed it; 127 if it could not start), once every descendant is gone.
    /// To stop it, drop the `Tree` and wait for the child; never kill the child.
    pub fn command(program: impl AsRef<OsStr>, custody: Custody<'_>) -> io::Result<(Command, Self)> {
        let (watched, lifeline) = io::pipe()?;
        let mut inherited = vec![OwnedFd::from(watched)];
        for lock in custody.locks {
            inherited.push(lock.try_clone()?.into());
        }
        let numbers: Vec<String> = inherited.iter().map(|fd| fd.as_raw_fd().to_string()).collect();

        let mut command = Command::new(executable());
        command.arg(keeper::ARGUMENT).arg(numbers.join(","));
        command.arg(custody.scratch.unwrap_or(Path::new(""))).arg(program);
        // SAFETY: `setsid` and `fcntl` are async-signal-safe, and nothing here allocates.
        unsafe {
            command.pre_exec(move || {
                // Clients and terminals signal our whole group; the keeper must survive that.
                nix::unistd::setsid()?;
                for fd in &inherited {
                    fcntl(fd, FcntlArg::F_SETFD(FdFlag::empty()))?;
                }
                Ok(())
            });
        }
        Ok((command, Self { _lifeline: lifeline }))
    }
}

/// Kills every program that runs under a keeper of ours, as a crash would. Returns whether there was any.
pub fn kill_kept_programs() -> bool {
    // A keeper leads a session of its own, and its program does not.
    let is_kept = |&process: &Pid| nix::unistd::getsid(Some(process)).is_ok_and(|leader| leader != process);
    let kept = census::Census::default().take().into_iter().filter(is_kept);
    kept.filter(|&process| kill(process, Signal::SIGKILL).is_ok()).count() > 0
}

/// Blocks until the process that started us has ended. Fails where that cannot be watched.
pub fn wait_for_parent_exit() -> io::Result<()> {
    platform::wait_for_exit(rustix::process::getppid().ok_or(io::ErrorKind::NotFound)?)
}

/// Takes over a descriptor that our parent left open for us, and hides it from our children.
pub fn take_descriptor(number: RawFd) -> io::Result<File> {
    // SAFETY: only reads the descriptor's flags, and fails if it is not open.
    if unsafe { nix::libc::fcntl(number, nix::libc::F_GETFD) } != 0 {
        return Err(io::Error::other("no such descriptor was passed to this process"));
    }
    // SAFETY: it is open and has no close-on-exec flag. Everything that we open or take has that flag.
    let file = unsafe { File::from_raw_fd(number) };
    fcntl(&file, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    Ok(file)
}
