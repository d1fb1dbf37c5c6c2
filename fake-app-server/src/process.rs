//! Commands and files: the fake's real effects on the machine.

use std::io::{self, Read, Seek};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::{Child, Command};

/// A child that leads its own process group, as the engine's tools do.
/// Dropping it before it has exited kills the group.
pub struct Group(pub Child);

impl Group {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        command.process_group(0).spawn().map(Self)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0.id() {
            killpg(Pid::from_raw(leader as i32), Signal::SIGKILL).ok();
        }
    }
}

/// A running Bash command.
pub struct Shell {
    group: Group,
    /// A file, since a pipe would stay open for as long as any grandchild lives.
    output: std::fs::File,
}

impl Shell {
    pub fn start(command: &str, directory: &Path, prompt: &str) -> io::Result<Self> {
        let output = tempfile::tempfile()?;
        let mut bash = Command::new("bash");
        bash.args(["-c", command]).current_dir(directory);
        // Only on demand, since a long prompt does not fit in an environment.
        if command.contains("FAKE_ZCODE_PROMPT") {
            bash.env("FAKE_ZCODE_PROMPT", prompt);
        }
        bash.stdin(Stdio::null());
        bash.stdout(output.try_clone()?).stderr(output.try_clone()?);
        let group = Group::spawn(&mut bash)?;
        Ok(Self { group, output })
    }

    pub fn pid(&self) -> Option<u32> {
        self.group.0.id()
    }

    /// Whether it succeeded, and its output, which names any other exit code.
    pub async fn finish(mut self) -> io::Result<(bool, String)> {
        let status = self.group.0.wait().await?;
        let mut bytes = Vec::new();
        self.output.rewind()?;
        self.output.read_to_end(&mut bytes)?;
        let output = String::from_utf8_lossy(&bytes).trim_end().to_owned();
        Ok(match status.code().unwrap_or(-1) {
            0 => (true, output),
            code => (false, format!("Exit code {code}\n{output}")),
        })
    }
}

pub async fn wait_for_file(path: &Path) {
    while !path.exists() {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

pub fn write_file(path: &Path, content: &[u8]) -> io::Result<()> {
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    std::fs::write(path, content)
}
