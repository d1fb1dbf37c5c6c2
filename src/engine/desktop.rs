//! Tells the macOS desktop app to look again, so that it shows the bridge's sessions.

use std::path::Path;
use std::process::Stdio;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::process::Command;

use super::{Launch, Runtime, Surface};

/// A refresh that is due. Failure is of no consequence, so none is reported.
#[derive(Debug, Clone)]
pub(super) struct Refresh {
    url: String,
}

impl Refresh {
    /// `None` where the desktop app is not wanted, or could not see the session.
    pub fn for_launch(launch: &Launch) -> Option<Self> {
        let wanted = launch.settings.desktop_refresh && launch.settings.surface == Surface::Desktop;
        let visible = launch.home.is_none() && launch.installation.runtime != Runtime::Fake;
        (cfg!(target_os = "macos") && wanted && visible).then(|| Self::of(&launch.workspace))
    }

    fn of(workspace: &Path) -> Self {
        let path = workspace.to_string_lossy();
        Self { url: format!("zcode://workspace/open?path={}", utf8_percent_encode(&path, NON_ALPHANUMERIC)) }
    }

    pub fn run(&self) {
        let mut open = Command::new("/usr/bin/open");
        // If `open` has to start the app, the app inherits this environment, key and all.
        open.env_clear().args(["-g", &self.url]);
        let _ = open.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_stays_one_value_of_the_query() {
        assert_eq!(Refresh::of(Path::new("/a b&c=é")).url, "zcode://workspace/open?path=%2Fa%20b%26c%3D%C3%A9");
    }
}
