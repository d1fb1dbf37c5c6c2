//! Checks of values that several flags take.

use std::path::{Path, PathBuf};

use anyhow::bail;

/// Resolves the links of a directory's path. It must be UTF-8, since it travels in JSON.
pub fn directory(path: &Path) -> anyhow::Result<PathBuf> {
    match path.canonicalize() {
        Ok(real) if real.to_str().is_none() => bail!("the path {} is not UTF-8. Rename it", real.display()),
        Ok(real) if real.is_dir() => Ok(real),
        Ok(_) => bail!("{} is not a directory. Name one", path.display()),
        Err(error) => bail!("{}: {error}. Name a directory that exists", path.display()),
    }
}

pub fn web_url(text: &str) -> Result<url::Url, &'static str> {
    url::Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or("it must begin with https://")
}
