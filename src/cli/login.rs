//! `login`: stores a key that only this user can read.

use std::io::{self, IsTerminal, Read, Write};

use anyhow::{Context, ensure};

use super::output;
use super::state_dir::{StateDirArg, usual_access};
use crate::engine::{KeyOrigin, LOGIN_FILE};

const LONGEST_KEY: u64 = 4096;

#[derive(Debug, clap::Args)]
pub struct LoginArgs {
    /// Delete the stored key
    #[arg(long)]
    forget: bool,
    #[command(flatten)]
    state_dir: StateDirArg,
}

pub fn run(args: LoginArgs) -> anyhow::Result<()> {
    let store = args.state_dir.open()?;
    let path = store.dir().join(LOGIN_FILE);
    if args.forget {
        path.exists().then(|| std::fs::remove_file(&path)).transpose()?;
        return output::text("No key is stored now.");
    }

    let typed = read_key().context("cannot read the key")?;
    let key = typed.trim_start_matches('\u{feff}').trim().trim_matches(['"', '\'']);
    ensure!(
        (8..LONGEST_KEY as usize).contains(&key.len()) && key.bytes().all(|byte| byte.is_ascii_graphic()),
        "that is not a key, so nothing was stored. Give the key alone, as https://z.ai/manage-apikey/apikey-list shows it."
    );
    // A temporary file is private from the start, and the old key stays whole until the new one is.
    let mut file = tempfile::NamedTempFile::new_in(store.dir())?;
    file.write_all(key.as_bytes()).and_then(|()| file.as_file().sync_all())?;
    file.persist(&path)?;

    output::text(format!("The key is stored in {}. `zcode-bridge doctor` checks the set-up.", path.display()))?;
    match usual_access(&store)?.origin {
        KeyOrigin::Variable(name) => output::text(format!("While {name} is set, its key is used instead.")),
        _ => Ok(()),
    }
}

fn read_key() -> io::Result<String> {
    if io::stdin().is_terminal() {
        rpassword::prompt_password("Z.ai API key (not shown): ")
    } else {
        io::read_to_string(io::stdin().take(LONGEST_KEY))
    }
}
