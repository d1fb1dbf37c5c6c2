//! The chat and the feed, at a real pseudo-terminal.

use serde_json::json;

use crate::support::pty::Terminal;
use crate::support::*;

fn editor() -> Stage {
    let fix = json!([
        {"think": "The operator is wrong."},
        {"edit": {"path": "sum.js", "old": "a - b", "new": "a + b"}},
        {"bash": "touch built"},
        {"say": "Fixed. {last_tool_result}"},
    ]);
    let stage = Stage::new(json!({"plugins": ["tidy"], "turns": [
        {"when": "fix", "steps": fix},
        {"when": "slow", "steps": [{"say": "Working.\n"}, "wait_for_steer", {"say": "Heard {steer}"}]},
        {"when": "stall", "steps": [{"say": "Stalling.\n"}, "stall"]},
        {"when": "ask", "steps": [{"ask": {"question": "Which one?", "options": ["red", "blue"]}}, {"say": "{last_tool_result}"}]},
        {"when": "recall", "steps": [{"say": "Earlier: {history}"}]},
    ]}));
    stage.write("sum.js", "return a - b\n");
    stage
}

#[test]
fn a_chat_shows_what_it_asks_about_and_can_take_it_back() {
    let stage = editor();
    let mut chat = Terminal::start(stage.command(&[]));
    chat.enter("fix it");
    chat.expect("-a - b\n+a + b\nChange ");
    chat.enter("y");
    chat.expect("touch built\nRun this command?");
    chat.enter("use make");
    chat.expect("✓ Turn 1: success");
    chat.expect("said: use make");
    chat.expect("modified sum.js  +1 -1");
    assert_eq!((stage.read("sum.js").unwrap().as_str(), stage.read("built")), ("return a + b\n", None));

    for (command, shown) in [
        ("/diff", "+return a + b"),
        ("/undo", "restored sum.js"),
        ("/model glm-4.7", "The next turn uses GLM-4.7."),
        ("/mode edit", "The mode is edit."),
        ("/status", "model    GLM-4.7\nmode     edit"),
        ("/skills", "There are none."),
        ("/plugins", "tidy"),
        ("/compact", "Compacted"),
    ] {
        chat.enter(command);
        chat.expect(shown);
    }
    assert_eq!(stage.read("sum.js").unwrap(), "return a - b\n");
    chat.enter("/exit");
    assert_eq!(chat.exit_code(), 0);
    chat.expect("zcode-bridge --resume sess_");
}

#[test]
fn typing_steers_a_turn_and_control_c_cancels_it() {
    let stage = editor();
    let mut chat = Terminal::start(stage.command(&[]));
    chat.enter("slow");
    chat.expect("Working.");
    chat.enter("go left");
    chat.expect("Heard go left");
    chat.expect("✓ Turn 1");
    chat.enter("stall");
    chat.expect("Stalling.");
    chat.press("\x03");
    chat.expect("✗ Turn 2: aborted");
    chat.enter("ask");
    chat.expect("Which one?\n  1. red\n  2. blue");
    chat.enter("2");
    chat.expect("✓ Turn 3");
    chat.press("\x04");
    assert_eq!(chat.exit_code(), 0);
}

#[test]
fn a_person_takes_over_an_orchestrators_session_by_its_name() {
    let stage = editor();
    stage.ask("hello", &["--name", "night-shift"]);
    let mut chat = Terminal::start(stage.command(&["--resume", "night-shift"]));
    chat.enter("/help\rrecall");
    chat.expect("Earlier: hello");
}

#[test]
fn the_feed_fits_80_columns_and_passes_on_no_control_code() {
    let long = "word ".repeat(60);
    let steps =
        json!([{"think": long}, {"write": {"path": "a\u{1b}[2J", "content": "x\n"}}, {"say": "Hi\u{1b}]0;owned\u{7}"}]);
    let mut stage = Stage::steps(steps);
    let args = ["-p", "go", "--allowed", ".", "--validation", "true"];
    let mut feed = Terminal::start(stage.command(&args));
    assert_eq!(feed.exit_code(), 0);
    let (screen, raw) = (feed.screen(), feed.raw());
    assert!(screen.lines().all(|line| line.chars().count() <= 80), "{screen}");
    ["• Write(a␛[2J)", "Hi␛]0;owned␇", "validation passed", "session  sess_"]
        .into_iter()
        .for_each(|part| feed.expect(part));
    assert!(raw.contains("\x1b[2mword") && !raw.contains("\x1b]0;") && !raw.contains("\x1b[2J"));

    let mut quiet = Terminal::start(stage.command(&[&args[..], &["--quiet"]].concat()));
    assert_eq!((quiet.exit_code(), quiet.screen().trim()), (0, "Hi␛]0;owned␇\nThe turn changed no files."));

    stage.set("NO_COLOR", "1");
    let mut plain = Terminal::start(stage.command(&args));
    assert_eq!(plain.exit_code(), 0);
    assert!(!plain.raw().contains("\x1b[32m") && !plain.raw().contains("\x1b[2m"));
}

#[test]
fn login_does_not_show_the_key() {
    let stage = editor();
    let mut login = Terminal::start(stage.command(&["login"]));
    login.expect("API key");
    eventually("the echo to be off", || !login.echoes());
    login.press(&format!("{KEY}\r"));
    assert_eq!(login.exit_code(), 0);
    assert!(!login.raw().contains(KEY));
    assert_eq!(std::fs::read_to_string(stage.state_dir().join("api-key")).unwrap(), KEY);
}
