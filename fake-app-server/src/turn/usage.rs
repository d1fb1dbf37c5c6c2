//! The fixed usage of one model step.

use serde_json::{Value, json};

use crate::json::spread;

/// Includes [`CACHE_READ`].
const INPUT: u64 = 1000;
const CACHE_READ: u64 = 800;
/// Includes [`REASONING`].
const OUTPUT: u64 = 50;
const REASONING: u64 = 10;
pub const TOTAL: u64 = INPUT + OUTPUT;

fn counts(steps: u64) -> Value {
    json!({
        "inputTokens": steps * INPUT,
        "outputTokens": steps * OUTPUT,
        "totalTokens": steps * TOTAL,
        "cacheReadTokens": steps * CACHE_READ,
        "reasoningTokens": steps * REASONING,
    })
}

pub fn of_step() -> Value {
    spread(counts(1), json!({"cacheWriteTokens": 0}))
}

pub fn of_turn(steps: u64) -> Value {
    let rest = json!({
        "source": "provider", "modelRequestCount": steps, "cacheWriteTokens": 0,
        "webSearchRequests": 0, "webFetchRequests": 0,
    });
    spread(counts(steps), rest)
}

pub fn of_session(id: &str, steps: u64, errors: u64) -> Value {
    let rest = json!({
        "sessionId": id, "modelRequestCount": steps, "modelErrorCount": errors,
        "cacheCreationTokens": 0, "inputBaselineBySource": {},
    });
    spread(counts(steps), rest)
}
