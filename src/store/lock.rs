//! Locks between processes. The kernel frees them when their holder dies.

use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use super::{Store, StoreError};

pub(super) const DIRECTORY: &str = "locks";
/// `flock` has no time limit of its own, so a wait for a taken lock is a series of tries.
const RETRY: Duration = Duration::from_millis(15);

/// A held lock. Its file is never deleted: a waiter may already have it open.
#[derive(Debug)]
pub struct FileLock(File);

impl FileLock {
    pub fn file(&self) -> &File {
        &self.0
    }
}

impl Store {
    /// Takes the lock `name` for ourselves, or returns `None` if it is still taken after `wait`.
    pub fn lock(&self, name: &str, wait: Duration) -> Result<Option<FileLock>, StoreError> {
        self.acquire(name, wait, File::try_lock)
    }

    /// As [`Store::lock`], but other shared holders are welcome.
    pub fn lock_shared(&self, name: &str, wait: Duration) -> Result<Option<FileLock>, StoreError> {
        self.acquire(name, wait, File::try_lock_shared)
    }

    fn acquire(
        &self,
        name: &str,
        wait: Duration,
        try_lock: fn(&File) -> Result<(), TryLockError>,
    ) -> Result<Option<FileLock>, StoreError> {
        let path: PathBuf = self.dir.join(DIRECTORY).join(name);
        let file = File::options().append(true).create(true).open(&path).map_err(StoreError::io(&path))?;
        let deadline = Instant::now() + wait;
        loop {
            match try_lock(&file) {
                Ok(()) => return Ok(Some(FileLock(file))),
                Err(TryLockError::Error(cause)) => return Err(StoreError::Io { path, cause }),
                Err(TryLockError::WouldBlock) if Instant::now() >= deadline => return Ok(None),
                Err(TryLockError::WouldBlock) => thread::sleep(RETRY),
            }
        }
    }
}
