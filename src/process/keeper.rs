//! The keeper process: starts one program, and ends all that descends from it.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{self, Pid};

use super::census::Census;
use super::{platform, take_descriptor};

/// The first argument that makes this executable a keeper.
pub const ARGUMENT: &str = "__keep";

/// The time between SIGTERM and SIGKILL. ZCode takes at most 1.5 s to shut down.
const GRACE: Duration = Duration::from_millis(1600);
/// A process that we may not signal, or one stuck in the kernel, must not hold us for ever.
const GIVE_UP: Duration = Duration::from_millis(2500);
const CENSUS_PERIOD: Duration = Duration::from_millis(500);
const RECHECK: Duration = Duration::from_millis(20);
/// Long enough to hear that nothing is left, which spares a census.
const FIRST_CHECK: Duration = Duration::from_millis(5);
const CANNOT_START: u8 = 127;
const KILLED: u8 = 128 + Signal::SIGKILL as u8;

enum Event {
    /// The bridge let go of the tree, or died, or we were signalled.
    Released,
    Exited(u8),
    /// We have no child left. Where orphans are adopted, that means no descendant.
    Childless,
}

/// Runs with the arguments that [`super::Tree::command`] wrote after [`ARGUMENT`].
pub fn run(args: &[OsString]) -> ExitCode {
    let [descriptors, scratch, program, program_args @ ..] = args else {
        return ExitCode::from(CANNOT_START);
    };
    let kept = inherit(&descriptors.to_string_lossy()).and_then(|inherited| {
        let code = keep(Command::new(program).args(program_args), &inherited)?;
        Ok((code, inherited))
    });
    if !scratch.is_empty() {
        // What cannot be removed now is swept at the next start.
        let _ = fs::remove_dir_all(scratch);
    }
    match kept {
        Ok((code, _locks)) => ExitCode::from(code),
        Err(error) => {
            eprintln!("cannot run {}: {error}", Path::new(program).display());
            ExitCode::from(CANNOT_START)
        }
    }
}

/// Takes over the lifeline and the locks, in that order, and hides them from the program.
fn inherit(descriptors: &str) -> io::Result<Vec<File>> {
    descriptors.split(',').map(|number| take_descriptor(number.parse().map_err(io::Error::other)?)).collect()
}

fn keep(command: &mut Command, inherited: &[File]) -> io::Result<u8> {
    let mut lifeline = inherited.first().ok_or(io::ErrorKind::InvalidInput)?.try_clone()?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    let adopts = platform::adopt_orphans();
    let root = Pid::from_raw(command.process_group(0).spawn()?.id().cast_signed());
    // Our copies of its pipes would hide their closing from both sides.
    let _ = unistd::dup2_stdin(&null).and(unistd::dup2_stdout(&null)).and(unistd::dup2_stderr(&null));

    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    let _ = signals.thread_block();
    let (sender, events) = mpsc::channel();
    release_after(&sender, move || signals.wait().is_ok());
    release_after(&sender, move || io::copy(&mut lifeline, &mut io::sink()).is_ok());
    thread::spawn(move || reap(root, &sender));

    let mut census = Census::default();
    let first = loop {
        if adopts {
            break events.recv().unwrap_or(Event::Released);
        }
        match events.recv_timeout(CENSUS_PERIOD) {
            Ok(event) => break event,
            Err(_) => drop(census.take()),
        }
    };
    let code = if let Event::Exited(code) = first { Some(code) } else { None };
    Ok(end_tree(root, &mut census, &events, code, adopts))
}

fn release_after(sender: &Sender<Event>, wait: impl FnOnce() -> bool + Send + 'static) {
    let sender = sender.clone();
    thread::spawn(move || {
        wait();
        sender.send(Event::Released)
    });
}

/// Collects every child, adopted ones too, and reports the end of `root`.
fn reap(root: Pid, sender: &Sender<Event>) {
    loop {
        let code = match waitpid(None, None) {
            Ok(WaitStatus::Exited(pid, code)) if pid == root => code as u8,
            Ok(WaitStatus::Signaled(pid, signal, _)) if pid == root => 128 + signal as u8,
            Err(Errno::ECHILD) => return drop(sender.send(Event::Childless)),
            _ => continue,
        };
        let _ = sender.send(Event::Exited(code));
    }
}

/// Ends the tree politely, then by force, and returns the exit code of `root`.
fn end_tree(root: Pid, census: &mut Census, events: &Receiver<Event>, mut code: Option<u8>, adopts: bool) -> u8 {
    let (began, mut warned) = (Instant::now(), HashSet::new());
    let _ = killpg(root, Signal::SIGTERM);
    // A census can miss a process that is born while it is taken, so it is trusted only where nothing is better.
    let mut patience = FIRST_CHECK;
    while began.elapsed() < GIVE_UP {
        match events.recv_timeout(std::mem::replace(&mut patience, RECHECK)) {
            Ok(Event::Childless) if adopts => break,
            Ok(Event::Exited(exited)) => {
                (code, patience) = (Some(exited), FIRST_CHECK);
                continue;
            }
            Err(RecvTimeoutError::Disconnected) => thread::sleep(RECHECK),
            _ => {}
        }
        let living = census.take();
        if living.is_empty() && code.is_some() && !adopts {
            break;
        }
        for pid in living {
            if began.elapsed() >= GRACE {
                let _ = kill(pid, Signal::SIGKILL);
            } else if warned.insert(pid) && unistd::getpgid(Some(pid)) != Ok(root) {
                let _ = kill(pid, Signal::SIGTERM);
            }
        }
    }
    // Where orphans are not adopted, the group may hold processes that no census saw.
    let _ = killpg(root, Signal::SIGKILL);
    code.unwrap_or(KILLED)
}
