//! Puts one of the engine's requests to a person.

use std::collections::BTreeMap;
use std::fs;

use serde::Deserialize;
use similar::TextDiff;

use super::text::{BOLD, DIM, Style, YELLOW, paint, paint_diff};
use crate::engine::{Action, Answer, Opaque, Request, RequestId, RequestKind};
use crate::mask::Mask;

const LARGEST_FILE_COMPARED: u64 = 1024 * 1024;

pub struct Question {
    request: Request,
    mask: Mask,
    /// The agent's own questions, and the answers so far.
    asked: Vec<AgentQuestion>,
    answers: BTreeMap<String, Opaque>,
    next: usize,
}

#[derive(Deserialize)]
struct AgentQuestion {
    question: String,
    #[serde(default)]
    options: Vec<Choice>,
}

#[derive(Deserialize)]
struct Choice {
    label: String,
}

impl Question {
    pub fn new(request: Request, mask: Mask) -> Self {
        let asked = Vec::deserialize(&request.call.input["questions"]).unwrap_or_default();
        let asked = if request.kind == RequestKind::Questions { asked } else { Vec::new() };
        Self { request, mask, asked, answers: BTreeMap::new(), next: 0 }
    }

    pub fn id(&self) -> &RequestId {
        &self.request.id
    }

    pub fn is_approval(&self, answer: &Answer) -> bool {
        self.request.kind == RequestKind::Plan && *answer == Answer::Allow
    }

    pub fn text(&self) -> String {
        if let Some(asked) = self.asked.get(self.next) {
            let choices = (1..).zip(&asked.options).map(|(number, choice)| format!("\n  {number}. {}", choice.label));
            let (question, choices) = (paint(BOLD, &asked.question), paint(Style::new(), choices.collect::<String>()));
            return format!("{question}{choices}\n{}", paint(DIM, "Type a number, or your own answer."));
        }
        let call = &self.request.call;
        let field = |key: &str| call.input[key].as_str().unwrap_or_default();
        let (title, detail) = match call.action() {
            _ if self.request.kind == RequestKind::Plan => {
                ("Carry out this plan?".to_owned(), paint(Style::new(), field("plan")))
            }
            Action::Shell(command) => ("Run this command?".to_owned(), paint(BOLD, command)),
            Action::Write(Some(path)) => {
                let is_small =
                    fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() <= LARGEST_FILE_COMPARED);
                let on_disk = || if is_small { fs::read_to_string(path).unwrap_or_default() } else { String::new() };
                let (old, new) = match call.name.as_str() {
                    "Edit" => (field("old_string").to_owned(), field("new_string")),
                    _ => (self.mask.apply(&on_disk()).into_owned(), field("content")),
                };
                let diff =
                    TextDiff::from_lines(old.as_str(), new).unified_diff().missing_newline_hint(false).to_string();
                (format!("{} {}?", if path.exists() { "Change" } else { "Create" }, path.display()), paint_diff(&diff))
            }
            _ => (format!("Allow {}?", call.name), paint(Style::new(), format!("{:#}", call.input))),
        };
        format!("{detail}\n{} {}", paint(YELLOW.bold(), title), paint(DIM, "y, n, or what to do instead"))
    }

    /// Takes a typed line. Returns the answer once there is nothing more to ask.
    pub fn take(&mut self, line: &str) -> Option<Answer> {
        let Some(asked) = self.asked.get(self.next) else {
            return Some(match line.to_ascii_lowercase().as_str() {
                "y" | "yes" => Answer::Allow,
                "n" | "no" => Answer::Deny("The user refused this.".to_owned()),
                _ => Answer::Deny(format!("The user refused this, and said: {line}")),
            });
        };
        let chosen = line.parse::<usize>().ok().and_then(|number| asked.options.get(number.checked_sub(1)?));
        self.answers.insert(asked.question.clone(), chosen.map_or(line, |choice| &choice.label).into());
        self.next += 1;
        (self.next == self.asked.len()).then(|| Answer::Answers(std::mem::take(&mut self.answers)))
    }
}
