//! Private directories for what one engine process needs while it runs, such as its key.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{BUSY_WAIT, SessionKey, Store, StoreError, create_private_dir, lock};

const DIRECTORY: &str = "run";
const IN_USE: &str = "in-use";

/// A directory that is removed when dropped, or else by whoever next makes one.
#[derive(Debug)]
pub struct Scratch {
    dir: PathBuf,
    in_use: File,
}

impl Scratch {
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The directory counts as in use while any process holds this file open.
    pub fn lock(&self) -> &File {
        &self.in_use
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.dir);
    }
}

impl Store {
    /// Makes a scratch directory, and sweeps away those whose processes are gone.
    pub fn scratch(&self) -> Result<Scratch, StoreError> {
        let parent = self.subdir(DIRECTORY)?;
        // Between its making and its locking, a directory would look abandoned to a sweeper.
        let _alone = self.lock(DIRECTORY, BUSY_WAIT)?;
        for entry in fs::read_dir(&parent).map_err(StoreError::io(&parent))?.flatten() {
            if !File::open(entry.path().join(IN_USE)).is_ok_and(|lock| lock.try_lock_shared().is_err()) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        let dir = parent.join(uuid::Uuid::new_v4().simple().to_string());
        create_private_dir(&dir)?;
        let in_use = File::create(dir.join(IN_USE)).map_err(StoreError::io(&dir))?;
        in_use.lock().map_err(StoreError::io(&dir))?;
        Ok(Scratch { dir, in_use })
    }

    /// Lets the session's next owner wait for the engine that uses the scratch directory `dir`.
    pub fn note_engine_of(&self, session: SessionKey, dir: &Path) -> Result<(), StoreError> {
        let link = self.dir.join(lock::DIRECTORY).join(engine_lock(session));
        let _ = fs::remove_file(&link);
        fs::hard_link(dir.join(IN_USE), &link).map_err(StoreError::io(&link))
    }

    /// Waits until the session's last engine and all that it started are gone. False if they are not.
    pub fn outwait_engine_of(&self, session: SessionKey, wait: Duration) -> Result<bool, StoreError> {
        Ok(self.lock(&engine_lock(session), wait)?.is_some())
    }
}

fn engine_lock(session: SessionKey) -> String {
    format!("engine-{}", session.0)
}
