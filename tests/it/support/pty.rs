//! The real binary at a terminal of 80 columns.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use nix::pty::{Winsize, openpty};
use rustix::io::{FdFlags, fcntl_setfd};

use super::eventually;

pub struct Terminal {
    child: Child,
    keyboard: File,
    output: Arc<Mutex<Vec<u8>>>,
    reader: Option<JoinHandle<()>>,
}

impl Terminal {
    pub fn start(mut command: Command) -> Self {
        let pty = openpty(&Winsize { ws_row: 200, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        [&pty.master, &pty.slave].into_iter().for_each(|end| fcntl_setfd(end, FdFlags::CLOEXEC).unwrap());
        let end = || pty.slave.try_clone().unwrap();
        command.env("TERM", "xterm-256color").stdin(end()).stdout(end()).stderr(end());
        // SAFETY: both calls are async-signal-safe.
        unsafe {
            command.pre_exec(|| {
                rustix::process::setsid()?;
                Ok(rustix::process::ioctl_tiocsctty(std::os::fd::BorrowedFd::borrow_raw(0))?)
            });
        }
        let (child, keyboard, output) =
            (command.spawn().unwrap(), File::from(pty.master), Arc::<Mutex<Vec<u8>>>::default());
        let (mut screen, seen) = (keyboard.try_clone().unwrap(), output.clone());
        let reader = thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(read @ 1..) = screen.read(&mut bytes) {
                seen.lock().unwrap().extend(&bytes[..read]);
            }
        });
        Self { child, keyboard, output, reader: Some(reader) }
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Types a line once the editor waits for one.
    #[track_caller]
    pub fn enter(&mut self, line: &str) {
        eventually("the prompt", || self.screen().trim_end().ends_with('>'));
        self.press(&format!("{line}\r"));
    }

    pub fn echoes(&self) -> bool {
        rustix::termios::tcgetattr(&self.keyboard).unwrap().local_modes.contains(rustix::termios::LocalModes::ECHO)
    }

    /// Every byte that was written, control codes included.
    pub fn raw(&self) -> String {
        String::from_utf8_lossy(&self.output.lock().unwrap()).into_owned()
    }

    pub fn screen(&self) -> String {
        let mut parser = vt100::Parser::new(200, 80, 0);
        parser.process(&self.output.lock().unwrap());
        parser.screen().contents()
    }

    #[track_caller]
    pub fn expect(&self, text: &str) {
        eventually(text, || self.screen().contains(text));
    }

    pub fn exit_code(&mut self) -> i32 {
        eventually("the exit", || self.child.try_wait().unwrap().is_some());
        self.reader.take().unwrap().join().unwrap();
        self.child.wait().unwrap().code().unwrap()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        eprintln!("{}", self.screen());
        let _ = self.child.kill().and(self.child.wait());
    }
}
