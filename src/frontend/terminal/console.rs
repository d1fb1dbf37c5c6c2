//! A line editor that stays usable while text is printed above it.

use std::io::{self, Write};
use std::sync::mpsc as blocking;
use std::thread::{self, JoinHandle};

use anstream::{AutoStream, ColorChoice};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use rustyline::error::ReadlineError;
use rustyline::{DefaultEditor, ExternalPrinter};
use tokio::sync::mpsc;

pub enum Typed {
    Line(String),
    Interrupt,
    End,
}

pub struct Console {
    typed: mpsc::UnboundedReceiver<Typed>,
    printer: Option<(blocking::Sender<String>, JoinHandle<()>)>,
    has_colour: bool,
    /// A signal can end us while the editor has the terminal in raw mode.
    original: Termios,
}

impl Console {
    pub fn open() -> io::Result<Self> {
        let original = tcgetattr(io::stdin())?;
        let mut editor = DefaultEditor::new().map_err(io::Error::other)?;
        // There is none where the terminal is too plain to edit in, or the output is a pipe.
        let mut above_prompt = editor.create_external_printer().ok();
        let (texts, to_print) = blocking::channel::<String>();
        let printer = thread::spawn(move || {
            for text in to_print {
                let _ = match &mut above_prompt {
                    Some(printer) => printer.print(text).map_err(io::Error::other),
                    None => io::stdout().write_all(text.as_bytes()),
                };
            }
        });
        let (sender, typed) = mpsc::unbounded_channel();
        thread::spawn(move || {
            loop {
                let _ = sender.send(match editor.readline("> ") {
                    Ok(line) if matches!(line.split_whitespace().next(), Some("/exit" | "/quit")) => break,
                    Ok(line) => {
                        let _ = editor.add_history_entry(&line);
                        Typed::Line(line)
                    }
                    Err(ReadlineError::Interrupted) => Typed::Interrupt,
                    Err(_) => break,
                });
            }
            sender.send(Typed::End)
        });
        let has_colour = AutoStream::choice(&io::stdout()) != ColorChoice::Never;
        Ok(Self { typed, printer: Some((texts, printer)), has_colour, original })
    }

    /// After [`Typed::End`], never returns. Safe to cancel.
    pub async fn next(&mut self) -> Typed {
        match self.typed.recv().await {
            Some(typed) => typed,
            None => std::future::pending().await,
        }
    }

    pub fn show(&mut self, text: String) {
        let text = if self.has_colour { text } else { anstream::adapter::strip_str(&text).to_string() };
        if let Some((texts, _)) = &self.printer {
            let _ = texts.send(text + "\n");
        }
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        if let Some((texts, printer)) = self.printer.take() {
            drop(texts);
            let _ = printer.join();
        }
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.original);
    }
}
