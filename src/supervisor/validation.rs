//! Runs a packet's validation command, and refuses one that would destroy work.

use std::io;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::sync::CancellationToken;

use crate::mask::Mask;
use crate::process::{Custody, Tree};
use crate::shell;
use crate::workspace::GIT_LOCATION_VARIABLES;

const TAIL_CHARS: usize = 4000;
/// Enough for the tail in any script, and for a key that straddles its start to be masked whole.
const KEPT_BYTES: usize = 32 * 1024;
/// A process that escaped the keeper may hold the pipes open for ever.
const LAST_OUTPUT_WAIT: Duration = Duration::from_millis(200);
const TIMED_OUT: i32 = 124;
const NOT_RUN: i32 = 127;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Validation {
    pub ok: bool,
    /// 124 after a time-out, 127 if it could not be run.
    pub returncode: i32,
    /// The last 4,000 characters.
    pub stdout_tail: String,
    pub stderr_tail: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Validation {
    pub(super) fn not_run(why: String) -> Self {
        Self { returncode: NOT_RUN, error: Some(why), ..Self::default() }
    }
}

#[derive(Debug, Clone)]
pub struct Validator {
    pub timeout: Duration,
    /// Variables that the command must not inherit.
    pub hidden_env: Vec<String>,
    pub mask: Mask,
}

impl Validator {
    /// Blocks until the command and all that it started are gone. Returns `None` if it was cancelled.
    pub fn run(&self, script: &str, workspace: &Path, cancel: &CancellationToken) -> Option<Validation> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let ran = runtime.and_then(|runtime| runtime.block_on(self.supervise(script, workspace, cancel)));
        ran.unwrap_or_else(|error| Some(Validation::not_run(format!("could not be started: {error}"))))
    }

    async fn supervise(
        &self,
        script: &str,
        workspace: &Path,
        cancel: &CancellationToken,
    ) -> io::Result<Option<Validation>> {
        let (mut command, tree) = Tree::command("/bin/sh", Custody::default())?;
        command
            .args(["-c", script])
            .current_dir(workspace)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        for name in self.hidden_env.iter().map(String::as_str).chain(GIT_LOCATION_VARIABLES) {
            command.env_remove(name);
        }
        let mut child = tokio::process::Command::from(command).spawn()?;
        let pipes = (child.stdout.take(), child.stderr.take());
        let ended = CancellationToken::new();
        let wait = async {
            let in_time = cancel.run_until_cancelled(tokio::time::timeout(self.timeout, child.wait())).await;
            drop(tree);
            let _ = child.wait().await;
            ended.cancel();
            in_time
        };
        let (in_time, stdout_tail, stderr_tail) =
            tokio::join!(wait, self.tail(pipes.0, &ended), self.tail(pipes.1, &ended));
        let (returncode, error) = match in_time {
            None => return Ok(None),
            Some(Err(_)) => (TIMED_OUT, Some(format!("ran longer than its limit of {} s", self.timeout.as_secs()))),
            Some(Ok(status)) => (status?.code().unwrap_or(NOT_RUN), None),
        };
        Ok(Some(Validation { ok: returncode == 0, returncode, stdout_tail, stderr_tail, error }))
    }

    async fn tail(&self, pipe: Option<impl AsyncRead + Unpin>, ended: &CancellationToken) -> String {
        let mut kept = Vec::with_capacity(2 * KEPT_BYTES);
        let read = async {
            let Some(mut pipe) = pipe else { return };
            while pipe.read_buf(&mut kept).await.is_ok_and(|read| read > 0) {
                kept.drain(..kept.len().saturating_sub(KEPT_BYTES));
            }
        };
        tokio::select! {
            () = read => {}
            () = async { ended.cancelled().await; tokio::time::sleep(LAST_OUTPUT_WAIT).await } => {}
        }
        let text = self.mask.apply(&String::from_utf8_lossy(&kept)).into_owned();
        let start = text.char_indices().nth_back(TAIL_CHARS - 1).map_or(0, |(at, _)| at);
        text[start..].to_owned()
    }
}

/// Why a validation command is refused. This catches slips; it is no sandbox.
pub(super) fn danger(script: &str) -> Option<String> {
    let culprit = shell::possible_commands(script).into_iter().find(|words| is_destructive(words))?;
    Some(format!(
        "its validation would run `{}`, which can destroy work; use a command that only checks",
        culprit.join(" ")
    ))
}

fn is_destructive(words: &[String]) -> bool {
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let is_recursive = |word: &&str| {
        *word == "--recursive" || (word.starts_with('-') && !word.starts_with("--") && word.contains(['r', 'R']))
    };
    match words[..] {
        ["sudo" | "su" | "doas", ..] => true,
        ["rm", ref rest @ ..] => rest.iter().any(is_recursive),
        ["chmod", ref rest @ ..] => rest.iter().any(|word| word.ends_with("777")),
        ["find", ref rest @ ..] => rest.contains(&"-delete"),
        ["git", ref rest @ ..] => is_destructive_git(rest),
        _ => false,
    }
}

fn is_destructive_git(arguments: &[&str]) -> bool {
    match arguments {
        ["-C" | "-c" | "--git-dir" | "--work-tree" | "--namespace", _, rest @ ..] => is_destructive_git(rest),
        [option, rest @ ..] if option.starts_with('-') => is_destructive_git(rest),
        ["stash", "list" | "show", ..] => false,
        [command, ..] => ["clean", "reset", "checkout", "restore", "switch", "stash"].contains(command),
        [] => false,
    }
}

#[cfg(test)]
mod tests {
    use super::danger;

    #[test]
    fn destructive_commands_are_refused_however_they_are_wrapped() {
        let refused = "rm -rf test|env rm -rf test|/bin/rm -fR x|true && rm --recursive x|git -C . reset --hard|A=1 git --no-pager clean -fd|\
                       sh -c 'git checkout .'|bash -lc \"cd x; rm -r y\"|echo $(git restore .)|sudo make|chmod -R 0777 .|find . -delete|\
                       npm test > log; git stash";
        for script in refused.split('|') {
            assert!(danger(script).is_some(), "{script}");
        }
        let allowed = "rm --force one.tmp|CI=1 true|cd src && true|git diff --exit-code|grep 'rm -rf' a.sh|cargo test reset|git log -- clean";
        for script in allowed.split('|') {
            assert_eq!(danger(script), None, "{script}");
        }
    }
}
