//! The calls that differ between Linux and macOS.

pub use imp::{adopt_orphans, wait_for_exit};

#[cfg(target_os = "linux")]
mod imp {
    use std::io;

    use rustix::event::{PollFd, PollFlags, poll};
    use rustix::process::{Pid, PidfdFlags, pidfd_open};

    /// Asks the kernel to make us the parent of our orphaned descendants, and says whether it agreed.
    pub fn adopt_orphans() -> bool {
        nix::sys::prctl::set_child_subreaper(true).is_ok()
    }

    /// Blocks until a process that is not our child has ended.
    pub fn wait_for_exit(process: Pid) -> io::Result<()> {
        let handle = pidfd_open(process, PidfdFlags::empty())?;
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&handle, PollFlags::IN)], None))?;
        Ok(())
    }
}

#[cfg(not(target_os = "linux"))]
mod imp {
    use std::io;

    use nix::errno::Errno;
    use nix::sys::event::{EvFlags, EventFilter, FilterFlag, KEvent, Kqueue};
    use rustix::process::Pid;

    /// macOS hands every orphan to `launchd`, so the keeper takes a regular census instead.
    pub fn adopt_orphans() -> bool {
        false
    }

    pub fn wait_for_exit(process: Pid) -> io::Result<()> {
        let id = process.as_raw_nonzero().get().unsigned_abs() as usize;
        let exit = KEvent::new(id, EventFilter::EVFILT_PROC, EvFlags::EV_ADD, FilterFlag::NOTE_EXIT, 0, 0);
        let queue = Kqueue::new()?;
        queue.kevent(&[exit], &mut [], None)?;
        loop {
            match queue.kevent(&[], &mut [exit], None) {
                Err(Errno::EINTR) => {}
                other => return Ok(other.map(drop)?),
            }
        }
    }
}
