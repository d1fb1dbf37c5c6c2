//! Frames that real engines wrote, replayed through the fake.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::*;

const CAPTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/captures");

#[test]
#[ignore = "reads ../shared"]
fn every_capture_replays_to_the_right_frames() {
    let usage = |input, cached, output| json!({"input_tokens": input, "cache_read_input_tokens": cached, "output_tokens": output});
    let cases = [
        (
            "0.17.1-text-turn.jsonl",
            json!({"usage": usage(93_878, 320, 3), "num_turns": 1, "permission_denials": []}),
            json!([]),
            json!([]),
        ),
        (
            "0.17.1-denied-write-turn.jsonl",
            json!({"usage": usage(94_326, 94_208, 298), "num_turns": 2, "permission_denials": [{"tool_name": "Write"}]}),
            json!([{"name": "Write", "input": {"content": "hello\n"}}]),
            json!([{"is_error": true, "content": "~Permission request failed"}]),
        ),
        (
            "0.16.5-bash-turn.jsonl",
            json!({"usage": usage(13_712, 13_952, 57), "permission_denials": []}),
            json!([{"name": "Bash"}]),
            json!([{"is_error": false, "content": "~lifecycle-probe"}]),
        ),
    ];
    let files =
        std::fs::read_dir(CAPTURES).unwrap().flatten().filter(|file| file.path().extension().unwrap() == "jsonl");
    assert_eq!(files.count(), cases.len());

    for (name, expected, calls, results) in cases {
        let path = Path::new(CAPTURES).join(name);
        let last: Value =
            serde_json::from_str(std::fs::read_to_string(&path).unwrap().lines().last().unwrap()).unwrap();
        let answer = last["params"]["payload"]["response"].as_str().unwrap();
        let stage = Stage::steps(json!([{"replay": path}]));
        let mut bridge = stage.sdk(&["--include-partial-messages"]);
        let result = bridge.turn("go");
        has(&result, json!({"is_error": false, "result": answer}));
        has(&result, expected);
        has(&json!(bridge.blocks("text")), json!([{"text": answer}]));
        has(&json!(bridge.blocks("tool_use")), calls);
        has(&json!(bridge.blocks("tool_result")), results);
        assert_eq!(bridge.live_text(), answer);
        assert_eq!((bridge.close(), bridge.all("result").len()), (0, 1));
    }
}
