//! Small helpers for composing the frames that the engine writes.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::Value;

/// Drops an object's null members, as `JSON.stringify` drops `undefined` ones.
pub fn present(mut object: Value) -> Value {
    if let Value::Object(members) = &mut object {
        members.retain(|_, member| !member.is_null());
    }
    object
}

/// `{...base, ...extra}`, without null members.
pub fn spread(mut base: Value, extra: Value) -> Value {
    if let (Value::Object(members), Value::Object(extra)) = (&mut base, extra) {
        members.extend(extra);
    }
    present(base)
}

pub fn new_id(prefix: &str) -> String {
    format!("{prefix}_{}", uuid::Uuid::new_v4())
}

pub fn now_ms() -> u64 {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH);
    elapsed.map_or(0, |time| time.as_millis() as u64)
}
