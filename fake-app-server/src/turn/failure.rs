//! How a turn fails: no usable model, the provider's errors, or the engine's.

use std::time::Duration;

use serde_json::{Value, json};

use super::agent::{Agent, Halt};
use crate::Profile;
use crate::json::spread;
use crate::scenario::ProviderError;

pub fn max_attempts() -> u32 {
    let retries = std::env::var("ZCODE_MODEL_RETRY_MAX_RETRIES").ok();
    let retries: Option<u32> = retries.and_then(|retries| retries.parse().ok());
    retries.unwrap_or(10).saturating_add(1)
}

fn failed(code: &str, message: &str, facts: Value) -> Halt {
    let error = json!({"type": "unknown_error", "code": code, "message": message});
    Halt::Failed(spread(error, facts))
}

/// Fails the turn where the first model request would.
pub fn check_model(agent: &mut Agent) -> Result<(), Halt> {
    let Some((choice, model)) = &agent.model else {
        let message = "Select a model before continuing";
        return Err(failed("provider_not_configured", message, json!({})));
    };
    (model.check_level(choice)).map_err(|problem| failed("invalid_model_request", &problem, json!({})))?;
    let Some(key) = &model.api_key else {
        let message = format!("Missing API key for provider {}", choice.provider);
        return Err(failed("provider_not_configured", &message, json!({})));
    };
    let expected = agent.session.engine.scenario.api_key.as_ref();
    if expected.is_none_or(|expected| expected == key) {
        return Ok(());
    }
    let error = ProviderError {
        code: "1000".into(),
        message: Some("Authentication Failed".into()),
        times: None,
        nested: false,
    };
    fail_attempt(agent, &error, false);
    Err(give_up(agent, &error))
}

/// An error of the engine's own, whose real cause is the innermost message.
pub fn nested(agent: &Agent, messages: &[String]) -> Halt {
    let (outermost, causes) = messages.split_first().expect("checked at load");
    let wrap = |cause, message| spread(json!({"message": message}), json!({"cause": cause}));
    let flattens = agent.session.engine.profile != Profile::Registry;
    let facts = json!({
        "cause": causes.iter().rev().fold(Value::Null, wrap),
        "underlyingErrorMessage": causes.last().filter(|_| flattens),
    });
    failed("UNKNOWN_ERROR", outermost, facts)
}

pub async fn provider_error(agent: &mut Agent, error: &ProviderError) -> Result<(), Halt> {
    agent.close_step(0);
    if error.code == "1261" {
        fail_attempt(agent, error, false);
        agent.step = None;
        agent.compact("reactive");
        if error.times == Some(1) {
            return Ok(());
        }
    }
    let class = classify(&error.code);
    let wait = Duration::from_millis(agent.session.engine.scenario.retry_delay_ms);
    for attempt in 1..=error.times.unwrap_or(u32::MAX) {
        let facts = fail_attempt(agent, error, class.retried);
        if !class.retried || attempt == max_attempts() {
            return Err(give_up(agent, error));
        }
        let delay = (2000 << (attempt - 1).min(5)).min(60_000);
        let retry = json!({"delayMs": delay, "nextAttempt": attempt + 1});
        agent.request_event("model_retry_scheduled", attempt, spread(facts, retry));
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        agent.open_step().attempt = attempt + 1;
        agent.request_event("model_request_started", attempt + 1, json!({}));
    }
    Ok(())
}

fn fail_attempt(agent: &mut Agent, error: &ProviderError, retryable: bool) -> Value {
    let class = classify(&error.code);
    let attempt = agent.open_step().attempt;
    let facts = json!({
        "reason": class.reason,
        "retryable": retryable,
        "message": message(error),
        "statusCode": class.status,
        "providerErrorCode": (!error.nested).then_some(&error.code),
    });
    agent.failed_requests += 1;
    agent.request_event("model_request_failed", attempt, facts.clone());
    facts
}

fn give_up(agent: &Agent, error: &ProviderError) -> Halt {
    let (class, message) = (classify(&error.code), message(error));
    if error.nested {
        let code = match class.reason {
            "rate_limited" => "model_rate_limited",
            _ => "model_request_failed",
        };
        let cause = json!({"code": code, "message": format!("[{}][{message}]", error.code)});
        return failed("UNKNOWN_ERROR", "Turn execution failed", json!({"cause": cause}));
    }
    let attribution = json!({
        "source": "provider", "reason": class.reason, "statusCode": class.status,
        "providerErrorCode": error.code, "retryable": class.retried,
    });
    let model = agent.model.as_ref().map(|(choice, _)| choice.reference());
    let mut facts = json!({"attribution": spread(attribution, model.unwrap_or_default())});
    if class.reason == "context_exceeded" {
        facts["type"] = json!("model_context_exceeded");
    }
    failed(&error.code, &message.chars().take(500).collect::<String>(), facts)
}

fn message(error: &ProviderError) -> String {
    let stock = || format!("The provider answered with error {}", error.code);
    error.message.clone().unwrap_or_else(stock)
}

struct Class {
    reason: &'static str,
    status: u16,
    retried: bool,
}

fn classify(code: &str) -> Class {
    let (reason, status, retried) = match (code, code.parse().unwrap_or(0)) {
        ("rate_limit_error", _) | (_, 1302 | 1303 | 1305 | 3002) => ("rate_limited", 429, true),
        ("overloaded_error", _) | (_, 1312) => ("provider_overloaded", 529, true),
        (_, 500 | 1120 | 1230 | 2007) => ("server_error", 500, true),
        (_, 1234) => ("network_error", 500, true),
        ("insufficient_quota", _) | (_, 1304 | 1308 | 1310 | 1313 | 1316..=1321 | 3008..=3010) => {
            ("rate_limited", 429, false)
        }
        (_, 1008 | 1113 | 1309 | 1311 | 1314 | 1315) => ("unknown", 429, false),
        (_, 1000..=1004 | 1006 | 3007) => ("auth_failed", 401, false),
        (_, 1005 | 3001 | 3006) => ("invalid_request", 400, false),
        (_, 1261) => ("context_exceeded", 400, false),
        _ => ("unknown", 400, false),
    };
    Class { reason, status, retried }
}
