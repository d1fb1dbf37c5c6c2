//! Reading the user's configuration, and writing files that others may be reading.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use serde::de::DeserializeOwned;

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("cannot read {}: {cause}. It must be a UTF-8 text file.", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot write {}: {cause}.", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error("{} cannot be used: {cause}. Correct it, or move it aside.", path.display())]
    Invalid { path: PathBuf, cause: String },
    #[error("{} is a symbolic link, and nothing is written through one. Replace it with what it leads to.", .0.display())]
    Link(PathBuf),
    #[error("{} is outside the workspace. Name a place inside it.", .0.display())]
    Outside(PathBuf),
}

pub const BYTE_ORDER_MARK: char = '\u{feff}';

/// `None` if there is no such file.
pub fn read_text(path: &Path) -> Result<Option<String>, FileError> {
    // Opening a pipe would wait for ever.
    let text = fs::metadata(path)
        .and_then(|found| if found.is_file() { fs::read_to_string(path) } else { Err(io::Error::other("not a file")) });
    match text {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        text => text.map(Some).map_err(|cause| FileError::Read { path: path.to_owned(), cause }),
    }
}

/// `None` if the file is missing. An error quotes none of its values, which may be keys.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, FileError> {
    let parse = |text: String| serde_json::from_str(text.trim_start_matches(BYTE_ORDER_MARK));
    let invalid = |error| FileError::Invalid { path: path.to_owned(), cause: crate::mask::without_values(&error) };
    read_text(path)?.map(parse).transpose().map_err(invalid)
}

/// Joins `path` to `root`, unless a repository's own files could steer a write elsewhere that way.
pub fn place_inside(root: &Path, path: &Path) -> Result<PathBuf, FileError> {
    let mut place = root.to_owned();
    for part in path.strip_prefix(root).unwrap_or(path).components() {
        match part {
            Component::Normal(name) => place.push(name),
            Component::CurDir => {}
            _ => return Err(FileError::Outside(path.to_owned())),
        }
        if place.is_symlink() {
            return Err(FileError::Link(place));
        }
    }
    Ok(place)
}

/// Writes the whole file or nothing, keeping the permissions of the one that it replaces.
pub fn replace(path: &Path, text: &str) -> Result<(), FileError> {
    let write = || {
        let path = &std::path::absolute(path)?;
        let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
        let old = fs::metadata(path).ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        fs::create_dir_all(folder)?;
        let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
        old.map(|old| file.as_file().set_permissions(old.permissions())).transpose()?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(|error| error.error)
    };
    write().map_err(|cause| FileError::Write { path: path.to_owned(), cause })
}
