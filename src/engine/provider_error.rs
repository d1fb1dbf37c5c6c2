//! Sorts a failed turn by the provider's code. The engine's own labels cannot
//! be used: it calls both a passing overload and a spent quota `rate_limited`.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use zcode_bridge_protocol::zcode::events::{Cause, ErrorDetail};

use super::TurnEnd;

/// A refusal or fault at the model's provider.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ProviderError {
    /// The provider's own code, unchanged.
    pub code: Option<String>,
    pub kind: ProviderErrorKind,
    /// Whether trying again soon can help. The engine has already retried such errors.
    pub retryable: bool,
    pub message: String,
    pub provider_id: Option<String>,
    pub http_status: Option<u16>,
    /// When the limit lifts, in RFC 3339, where the provider gave a time zone or a delay.
    pub resets_at: Option<String>,
    /// The reset time as the provider's message words it, which may be without a zone.
    pub reset_text: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProviderErrorKind {
    RateLimit,
    Overload,
    Server,
    /// A usage limit that lifts at a set time.
    Quota,
    Concurrency,
    /// No balance, or a plan that does not cover the request.
    Plan,
    Authentication,
    InvalidRequest,
    ContextTooLong,
    Policy,
    Unknown,
}

impl ProviderErrorKind {
    fn of_code(code: &str) -> Option<Self> {
        Some(match (code, code.parse::<u32>().unwrap_or(0)) {
            ("rate_limit_error", _) | (_, 1302 | 1303 | 3002) => Self::RateLimit,
            ("overloaded_error", _) | (_, 1305 | 1312) => Self::Overload,
            (_, 500 | 1120 | 1230 | 1234 | 2007) => Self::Server,
            ("insufficient_quota", _) | (_, 1304 | 1308 | 1310 | 1316..=1321) => Self::Quota,
            (_, 3008..=3010) => Self::Concurrency,
            (_, 1008 | 1113 | 1309 | 1311 | 1313..=1315) => Self::Plan,
            (_, 1000..=1004 | 1006 | 1110..=1112 | 1121 | 3007) => Self::Authentication,
            (_, 1005 | 1210..=1215 | 1220..=1222 | 3001 | 3006) => Self::InvalidRequest,
            ("model_context_exceeded", _) | (_, 1261) => Self::ContextTooLong,
            (_, 1300 | 1301) => Self::Policy,
            _ => return None,
        })
    }

    fn of_transport(reason: &str, status: Option<u16>) -> Self {
        match (reason, status) {
            ("provider_overloaded", _) | (_, Some(529)) => Self::Overload,
            ("rate_limited", _) | (_, Some(429)) => Self::RateLimit,
            ("server_error" | "network_error" | "timeout", _) | (_, Some(500..)) => Self::Server,
            ("auth_failed", _) | (_, Some(401 | 403)) => Self::Authentication,
            ("context_exceeded", _) => Self::ContextTooLong,
            ("invalid_request", _) | (_, Some(400)) => Self::InvalidRequest,
            _ => Self::Unknown,
        }
    }

    fn advice(self) -> &'static str {
        match self {
            Self::RateLimit | Self::Overload | Self::Server => "Try again in a few minutes.",
            Self::Quota => "The plan's quota is spent; try again after it resets.",
            Self::Concurrency => "The plan allows no more sessions at once; let another finish first.",
            Self::Plan => "Retrying will not help; check the plan and the balance of this key.",
            Self::Authentication => "Check the key, and where `zcode-bridge doctor` finds it.",
            Self::InvalidRequest => "Retrying will not help; check the model's name and the endpoint.",
            Self::ContextTooLong => "Send /compact, or start a new session.",
            Self::Policy => "The provider blocked the content; reword the prompt.",
            Self::Unknown => "The session can be continued.",
        }
    }
}

/// What the engine knows of one failed request.
#[derive(Debug, Default)]
pub(super) struct Symptoms {
    pub code: Option<String>,
    pub message: String,
    pub reason: String,
    pub provider_id: Option<String>,
    pub http_status: Option<u16>,
    pub engine_would_retry: Option<bool>,
    pub retry_after_ms: Option<f64>,
}

impl ProviderError {
    pub(super) fn diagnose(symptoms: Symptoms) -> Self {
        use ProviderErrorKind as Kind;
        let Symptoms { code, message, reason, provider_id, http_status, engine_would_retry, retry_after_ms } = symptoms;
        let known = code.as_deref().and_then(Kind::of_code);
        let kind = known.unwrap_or_else(|| Kind::of_transport(&reason, http_status));
        let passes = matches!(kind, Kind::RateLimit | Kind::Overload | Kind::Server);
        let retryable = if known.is_some() { passes } else { engine_would_retry.unwrap_or(passes) };

        let reset_text = time_in(&message).map(str::to_owned);
        let after_delay = || {
            let delay = SignedDuration::try_from_secs_f64(retry_after_ms? / 1000.0).ok()?;
            Timestamp::now().checked_add(delay).ok()
        };
        let resets_at = reset_text.as_deref().and_then(|text| text.parse().ok()).or_else(after_delay);
        let resets_at = resets_at.map(|time: Timestamp| format!("{time:.0}"));
        Self { code, kind, retryable, message, provider_id, http_status, resets_at, reset_text }
    }
}

impl fmt::Display for ProviderError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let code = self.code.as_ref().map(|code| format!(" {code}")).unwrap_or_default();
        write!(f, "Provider error{code}: {}. {}", self.message.trim_end_matches(['.', '。']), self.kind.advice())
    }
}

/// Reads `turn.failed`, whose real cause may lie several wrappers deep.
pub(super) fn failed_turn(error: ErrorDetail, retry_after_ms: Option<f64>) -> TurnEnd {
    let mut codes: Vec<String> = error.code.into_iter().map(String::from).collect();
    let mut messages = vec![error.message];
    let mut next = error.cause;
    while let Some(cause) = next.take() {
        match cause {
            Cause::Text(text) => messages.push(text),
            Cause::Error { code, message, cause } => {
                codes.extend(code.map(String::from));
                messages.extend(message);
                next = cause.map(|inner| *inner);
            }
        }
    }
    messages.push(error.underlying_error_message);
    let innermost = messages.iter().rfind(|message| !message.trim().is_empty());
    let message = innermost.cloned().unwrap_or_else(|| "no reason was given".to_owned());
    let all_text = || messages.iter().chain([&error.detail]);

    let attribution = error.attribution;
    let is_providers = |code: &&String| code.parse::<u32>().is_ok() || ProviderErrorKind::of_code(code).is_some();
    let code = (attribution.provider_error_code.map(String::from))
        .or_else(|| codes.iter().find(is_providers).cloned())
        .or_else(|| all_text().find_map(|text| bracketed_code(text)));
    let rate_limited = codes.iter().any(|code| code == "model_rate_limited");
    if code.is_none() && attribution.source != "provider" && attribution.status_code.is_none() && !rate_limited {
        let is_busy = |text: &&String| text.contains("database is locked") || text.contains("SQLITE_BUSY");
        let busy = all_text().rfind(is_busy).or(codes.iter().find(is_busy).and(innermost));
        let transient = busy.is_some() || attribution.retryable == Some(true);
        return TurnEnd::Failed { message: busy.unwrap_or(&message).clone(), transient };
    }
    let reason = if rate_limited { "rate_limited".to_owned() } else { attribution.reason };
    TurnEnd::ProviderFailed(ProviderError::diagnose(Symptoms {
        code,
        message,
        reason,
        provider_id: attribution.provider_id,
        http_status: attribution.status_code,
        engine_would_retry: attribution.retryable,
        retry_after_ms,
    }))
}

/// Finds the `1308` in `[1308][Usage limit reached]`.
fn bracketed_code(text: &str) -> Option<String> {
    let inside = text.split('[').skip(1).filter_map(|rest| Some(rest.split_once(']')?.0));
    inside.into_iter().find(|code| code.len() == 4 && code.bytes().all(|b| b.is_ascii_digit())).map(str::to_owned)
}

fn time_in(message: &str) -> Option<&str> {
    let pattern = r"(?-u)\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?";
    Some(regex::Regex::new(pattern).ok()?.find(message)?.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(error: &str) -> TurnEnd {
        failed_turn(serde_json::from_str(error).unwrap(), None)
    }

    fn provider_error(error: &str) -> ProviderError {
        match read(error) {
            TurnEnd::ProviderFailed(error) => error,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn the_code_decides_where_the_labels_are_alike() {
        use ProviderErrorKind::*;
        for (code, kind, retryable) in
            [("1302", RateLimit, true), ("1305", Overload, true), ("1308", Quota, false), ("1113", Plan, false)]
        {
            let error = provider_error(&format!(
                r#"{{"attribution":{{"reason":"rate_limited","statusCode":429,"providerErrorCode":"{code}"}}}}"#
            ));
            assert_eq!((error.code.as_deref(), error.kind, error.retryable), (Some(code), kind, retryable));
        }
    }

    #[test]
    fn an_unknown_code_is_passed_on_with_the_engines_advice() {
        let error = provider_error(r#"{"code":9999,"attribution":{"statusCode":429,"retryable":false}}"#);
        assert_eq!((error.code.as_deref(), error.retryable), (Some("9999"), false));
    }

    #[test]
    fn a_quota_is_found_inside_a_generic_failure() {
        let error = provider_error(
            r#"{"code":"UNKNOWN_ERROR","message":"Turn failed","cause":{"code":"model_rate_limited",
                "message":"[1308][Your limit will reset at 2027-01-03 01:30:00]"}}"#,
        );
        assert_eq!(error.kind, ProviderErrorKind::Quota);
        assert_eq!((error.reset_text.as_deref(), error.resets_at), (Some("2027-01-03 01:30:00"), None));
    }

    #[test]
    fn a_reset_time_with_a_zone_becomes_an_instant() {
        let error = provider_error(r#"{"code":"1310","message":"Resets at 2027-01-03T08:00:00+08:00."}"#);
        assert_eq!(error.resets_at.as_deref(), Some("2027-01-03T00:00:00Z"));
    }

    #[test]
    fn a_locked_database_is_named_and_transient() {
        let end = read(r#"{"message":"Turn failed","cause":{"message":"query","cause":"database is locked"}}"#);
        assert_eq!(end, TurnEnd::Failed { message: "database is locked".into(), transient: true });
    }
}
