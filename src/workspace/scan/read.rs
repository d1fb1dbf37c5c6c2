//! Reads one file, without following a link or blocking on a FIFO.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::atomic::Ordering;

use rustix::fs::{CWD, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::Scan;
use crate::workspace::MAX_SAVED_FILE_BYTES;
use crate::workspace::index::Tracked;
use crate::workspace::tree::{BlobId, Fingerprint, Kind, Leaf, Node, Version};

impl Scan<'_> {
    pub(super) fn watched(
        &self,
        dir: BorrowedFd<'_>,
        name: &OsStr,
        stat: &Stat,
        tracked: Option<&Tracked>,
    ) -> io::Result<Node> {
        let size = stat.st_size.unsigned_abs();
        let is_clean = |tracked: &&Tracked| self.is_baseline && tracked.clean == Some(Fingerprint::of(stat));
        let version = match tracked.filter(is_clean).filter(|_| kind(stat) == Kind::File && size <= u32::MAX.into()) {
            Some(clean) => Version { kind: Kind::File, mode: permissions(stat), size, id: clean.id },
            None => {
                self.bytes_read.fetch_add(size, Ordering::Relaxed);
                let (version, bytes) = read(dir, name, stat, || self.check_limits().is_ok())?;
                if let Some(bytes) = bytes.filter(|_| tracked.is_none_or(|tracked| tracked.id != version.id)) {
                    self.look.saver.offer(version.id, bytes);
                }
                version
            }
        };
        Ok(Node::Leaf(Leaf::Watched(version, self.settled(stat))))
    }
}

/// What is at `path` now. Nothing is, if the way there leads through a link.
pub fn current_version(root: &Path, path: &Path) -> io::Result<Option<Version>> {
    let path = root.join(path);
    let is_direct = path.parent().is_some_and(|parent| parent.canonicalize().is_ok_and(|real| real == parent));
    match rustix::fs::lstat(&path) {
        Ok(stat) if is_direct => Ok(Some(read(CWD, path.as_os_str(), &stat, || true)?.0)),
        Ok(_) | Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// The bytes come too, unless they are too many to save.
fn read(
    dir: BorrowedFd<'_>,
    name: &OsStr,
    stat: &Stat,
    go_on: impl Fn() -> bool,
) -> io::Result<(Version, Option<Vec<u8>>)> {
    let (kind, mode, size) = (kind(stat), permissions(stat), stat.st_size.unsigned_abs());
    let bytes = match kind {
        Kind::Directory | Kind::Special => return Ok((Version::empty(kind, mode), None)),
        _ if !go_on() => return Err(io::ErrorKind::Interrupted.into()),
        Kind::Link => rustix::fs::readlinkat(dir, name, Vec::new())?.into_bytes(),
        Kind::File if size > MAX_SAVED_FILE_BYTES => {
            return Ok((Version { kind, mode, size, id: BlobId::of_stream(open(dir, name)?, size, go_on)? }, None));
        }
        Kind::File => {
            let mut bytes = Vec::with_capacity(size as usize);
            open(dir, name)?.take(size).read_to_end(&mut bytes)?;
            bytes
        }
    };
    Ok((Version { kind, mode, size: bytes.len() as u64, id: BlobId::of(&bytes) }, Some(bytes)))
}

/// By git's test: no NUL near the start.
pub(super) fn is_text(dir: BorrowedFd<'_>, name: &OsStr, stat: &Stat) -> bool {
    let mut start = Vec::new();
    kind(stat) == Kind::File
        && open(dir, name).and_then(|file| file.take(8000).read_to_end(&mut start)).is_ok()
        && !start.contains(&0)
}

fn open(dir: BorrowedFd<'_>, name: &OsStr) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(dir, name, flags, Mode::empty())?.into())
}

fn kind(stat: &Stat) -> Kind {
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile => Kind::File,
        FileType::Symlink => Kind::Link,
        FileType::Directory => Kind::Directory,
        _ => Kind::Special,
    }
}

/// A link's own bits mean nothing, and depend on the system.
#[allow(clippy::useless_conversion, reason = "the mode is 16 bits wide on macOS only")]
pub(super) fn permissions(stat: &Stat) -> u16 {
    if kind(stat) == Kind::Link { 0 } else { u16::try_from(stat.st_mode & 0o7777).unwrap_or_default() }
}
