//! Any line from the engine is decoded or skipped, and mending its surrogates spoils no valid JSON.

#![no_main]

use serde_json::Value;
use zcode_bridge_protocol::line::mend_surrogates;
use zcode_bridge_protocol::zcode::frame::{Incoming, Notification};
use zcode_bridge_protocol::zcode::snapshot::{Reading, Snapshot};

libfuzzer_sys::fuzz_target!(|line: &str| {
    let mended = mend_surrogates(line);
    if let Ok(value) = serde_json::from_str::<Value>(line) {
        assert_eq!(serde_json::from_str(&mended).ok(), Some(value));
    }
    match Incoming::decode(&mended) {
        Some(Incoming::Notification { method, params }) => drop(Notification::decode(&method, params)),
        Some(Incoming::Response { outcome: Ok(reply), .. }) => {
            let _ = (serde_json::from_str::<Snapshot>(reply.get()), serde_json::from_str::<Reading>(reply.get()));
        }
        _ => {}
    }
});
