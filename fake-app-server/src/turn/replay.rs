//! Plays recorded frames as a turn. Only the session id and the input id
//! change; every other byte of an event is the recording's.

use std::collections::HashSet;
use std::path::Path;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::agent::Agent;
use super::{Input, Outcome};

struct Recorded {
    line: String,
    frame: Value,
}

/// A line of `FAKE_ZCODE_LOG`.
#[derive(Deserialize)]
struct Logged<'a> {
    dir: &'a str,
    #[serde(borrow)]
    frame: Option<&'a RawValue>,
}

pub async fn play(agent: &Agent, input: &Input, path: &Path, turn: Option<usize>) -> Outcome {
    let recording = match std::fs::read_to_string(path) {
        Ok(text) => turn_frames(&text, turn),
        Err(error) => {
            eprintln!("cannot read the recording {}: {error}", path.display());
            return Outcome::Failed;
        }
    };
    let played = send_frames(agent, input, &recording);
    let outcome = agent.cancel.run_until_cancelled(played).await;
    outcome.unwrap_or(Outcome::Cancelled)
}

/// Events, telemetry and questions. The fake does its own start-up and notices.
fn turn_frames(text: &str, turn: Option<usize>) -> Vec<Recorded> {
    let mut turns: Vec<Value> = Vec::new();
    let belongs = |recorded: &Recorded| {
        let method = recorded.frame["method"].as_str().unwrap_or_default();
        let turn_id = &recorded.frame["params"]["turnId"];
        if !turn_id.is_null() && !turns.contains(turn_id) {
            turns.push(turn_id.clone());
        }
        let relevant = ["session/event", "v4/telemetry/", "interaction/"];
        relevant.iter().any(|prefix| method.starts_with(prefix))
            && turn.is_none_or(|turn| turns.get(turn) == Some(turn_id))
    };
    text.lines().filter_map(read_line).filter(belongs).collect()
}

fn read_line(line: &str) -> Option<Recorded> {
    let line = match serde_json::from_str::<Logged>(line) {
        Ok(logged) => logged.frame.filter(|_| logged.dir == "out")?.get(),
        Err(_) => line.trim(),
    };
    let frame = serde_json::from_str(line).ok()?;
    let line = line.to_owned();
    Some(Recorded { line, frame })
}

async fn send_frames(agent: &Agent, input: &Input, recording: &[Recorded]) -> Outcome {
    let session = &agent.session;
    let first = |pointer| recording.iter().find_map(|r| r.frame.pointer(pointer));
    let ids = [(first("/params/sessionId"), Some(&session.id)), (first("/params/payload/inputId"), input.id.as_ref())];
    // Only as the value of a `…Id` member, since an id may be a common word.
    let member = |gap: &str, id: &Value| format!("Id\":{gap}{id}");
    let swaps: Vec<_> = ids
        .into_iter()
        .filter_map(|(old, new)| Some((old?, json!(new?))))
        .flat_map(|(old, new)| ["", " "].map(|gap| (member(gap, old), member(gap, &new))))
        .collect();
    let (mut asked, mut outcome) = (HashSet::new(), Outcome::Vanished);
    for Recorded { line, frame } in recording {
        let line = (swaps.iter()).fold(line.clone(), |line, (old, new)| line.replace(old, new));
        let params = &frame["params"];
        if let (Some(method), Some(_)) = (frame["method"].as_str(), frame.get("id")) {
            // The recording may hold the repeats of a request; one reply settles them.
            if asked.insert(params.to_string()) {
                let mut live: Value = serde_json::from_str(&line).unwrap_or_default();
                let question = session.engine.host.ask(method, live["params"].take());
                question.insist(0).await.ok();
            }
            continue;
        }
        let mut state = session.state.borrow_mut();
        state.seq = state.seq.max(params["seq"].as_u64().unwrap_or(0));
        if state.subscription.is_some() {
            session.engine.host.write_line(&line);
        }
        outcome = match (params["type"].as_str(), params["payload"]["resultType"].as_str()) {
            (Some("turn.completed"), Some("cancelled")) => Outcome::Cancelled,
            (Some("turn.completed"), _) => Outcome::Done,
            (Some("turn.failed"), _) => Outcome::Failed,
            _ => outcome,
        };
    }
    outcome
}
