//! Asks the provider how much of the Coding Plan is used. A failure here is a value, and never stops a run.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use ureq::tls::TlsConfig;
use url::Url;

use super::format_time;
use crate::engine::Access;

pub const SOURCE: &str = "zai-api";
const PATH: &str = "/api/monitor/usage/quota/limit";
const MAX_REPLY_BYTES: u64 = 1024 * 1024;
/// As seconds this is the year 5138, and as milliseconds 1973.
const LEAST_MILLISECONDS: f64 = 1e11;

/// Who sells a Coding Plan. A key from one is no use at the other, and must not go there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Provider {
    Zai,
    BigModel,
}

impl Provider {
    pub fn of(endpoint: &str) -> Option<Self> {
        let origin = Url::parse(endpoint).ok()?.origin().ascii_serialization();
        [Self::Zai, Self::BigModel].into_iter().find(|provider| provider.origin() == origin)
    }

    fn origin(self) -> &'static str {
        match self {
            Self::Zai => "https://api.z.ai",
            Self::BigModel => "https://open.bigmodel.cn",
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum QuotaSource {
    #[default]
    Auto,
    ZaiApi,
    None,
}

#[derive(Debug, Clone)]
pub struct QuotaQuery {
    /// Where the user says to ask, in place of the key's own provider.
    pub url: Option<Url>,
    pub timeout: Duration,
}

#[derive(Debug, Clone, Serialize)]
pub struct Snapshot {
    ok: bool,
    source: &'static str,
    #[serde(flatten)]
    pub reading: Reading,
}

#[derive(Debug, Clone, Serialize)]
#[serde(untagged)]
pub enum Reading {
    Quota { level: Option<String>, windows: Windows },
    Failed { error_type: ErrorType, error: String },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorType {
    MissingApiKey,
    UnsupportedProvider,
    HttpError,
    InvalidJson,
    ApiError,
    Timeout,
    RequestFailed,
}

#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Windows {
    /// The limit on tokens.
    pub primary: Option<Window>,
    /// The limit on calls to the provider's tools.
    pub secondary: Option<Window>,
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct Window {
    pub used_percent: Option<f64>,
    #[serde(serialize_with = "write_time")]
    pub resets_at: Option<Timestamp>,
}

/// Why the quota that a run used is not known.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unmeasured {
    UsageSnapshotUnavailable,
    ZaiLimitMissingPercentage,
    QuotaWindowResetChanged,
    QuotaPercentDeltaNegative,
}

impl QuotaQuery {
    /// Blocks for at most the time-out.
    pub fn ask(&self, access: &Access) -> Snapshot {
        let reading = self.fetch(access).and_then(|body| read_reply(&body));
        let ok = reading.is_ok();
        let reading = reading.unwrap_or_else(|(error_type, error)| Reading::Failed {
            error_type,
            error: access.mask().apply(&error).into_owned(),
        });
        Snapshot { ok, source: SOURCE, reading }
    }

    fn fetch(&self, access: &Access) -> Result<Vec<u8>, (ErrorType, String)> {
        let no_key = || (ErrorType::MissingApiKey, "There is no key to ask with. Run `zcode-bridge login`.".to_owned());
        let (key, endpoint) = access.key().ok_or_else(no_key)?;
        let url = self.url.as_ref().map(Url::to_string).or_else(|| provider_url(endpoint)).ok_or_else(|| {
            (
                ErrorType::UnsupportedProvider,
                "The key's provider has no known quota address. Pass --zai-quota-url.".to_owned(),
            )
        })?;
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds quickly for every target")]
        let tls =
            TlsConfig::builder().unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        // A redirect could lead the key to another host.
        let config = ureq::config::Config::builder().tls_config(tls.build()).max_redirects(0);
        let agent = config.http_status_as_error(false).timeout_global(Some(self.timeout)).build().new_agent();
        let failed = |error| match error {
            ureq::Error::Timeout(_) => {
                (ErrorType::Timeout, format!("No answer came in {} ms.", self.timeout.as_millis()))
            }
            other => (ErrorType::RequestFailed, format!("The request failed: {other}.")),
        };
        let mut reply = agent.get(url).header("Authorization", format!("Bearer {}", key.0)).call().map_err(failed)?;
        if !reply.status().is_success() {
            return Err((ErrorType::HttpError, format!("The provider answered {}.", reply.status())));
        }
        reply.body_mut().with_config().limit(MAX_REPLY_BYTES).read_to_vec().map_err(failed)
    }
}

impl Snapshot {
    pub fn windows(&self) -> Option<Windows> {
        match self.reading {
            Reading::Quota { windows, .. } => Some(windows),
            Reading::Failed { .. } => None,
        }
    }
}

/// The percentage points of the token limit that were spent between two readings.
pub fn percent_used(before: Option<Windows>, after: Option<Windows>) -> Result<f64, Unmeasured> {
    let (before, after) = before.zip(after).ok_or(Unmeasured::UsageSnapshotUnavailable)?;
    let (before, after) = before.primary.zip(after.primary).ok_or(Unmeasured::ZaiLimitMissingPercentage)?;
    let (from, to) = before.used_percent.zip(after.used_percent).ok_or(Unmeasured::ZaiLimitMissingPercentage)?;
    // A window that has no end yet begins with the run's first request.
    if before.resets_at.is_some() && before.resets_at != after.resets_at {
        return Err(Unmeasured::QuotaWindowResetChanged);
    }
    if to < from { Err(Unmeasured::QuotaPercentDeltaNegative) } else { Ok(((to - from) * 1e4).round() / 1e4) }
}

fn provider_url(endpoint: &str) -> Option<String> {
    Provider::of(endpoint).map(|provider| [provider.origin(), PATH].concat())
}

#[derive(Deserialize)]
struct Reply {
    code: Option<i64>,
    msg: Option<String>,
    data: Option<Plan>,
}

#[derive(Deserialize)]
struct Plan {
    level: Option<String>,
    #[serde(default)]
    limits: Vec<Limit>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Limit {
    #[serde(default)]
    r#type: String,
    percentage: Option<f64>,
    next_reset_time: Option<f64>,
}

fn read_reply(body: &[u8]) -> Result<Reading, (ErrorType, String)> {
    let unreadable = |error| format!("The answer is not a quota: {}.", crate::mask::without_values(&error));
    let reply: Reply = serde_json::from_slice(body).map_err(|error| (ErrorType::InvalidJson, unreadable(error)))?;
    let (Some(200) | None, Some(Plan { level, limits })) = (reply.code, reply.data) else {
        let reason = reply.msg.unwrap_or_else(|| "no reason given".to_owned());
        return Err((ErrorType::ApiError, format!("The provider refused: {reason:.300}")));
    };
    let window = |kind| {
        let limit = limits.iter().find(|limit| limit.r#type == kind)?;
        let seconds = limit.next_reset_time.map(|time| if time < LEAST_MILLISECONDS { time } else { time / 1e3 });
        let resets_at = seconds.filter(|&time| time > 0.0).and_then(|time| Timestamp::from_second(time as i64).ok());
        Some(Window { used_percent: limit.percentage, resets_at })
    };
    Ok(Reading::Quota { level, windows: Windows { primary: window("TOKENS_LIMIT"), secondary: window("TIME_LIMIT") } })
}

fn write_time<S: serde::Serializer>(time: &Option<Timestamp>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(format_time).serialize(serializer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_offered_only_to_its_own_provider() {
        assert_eq!(provider_url("https://api.z.ai/api/anthropic"), Some(format!("https://api.z.ai{PATH}")));
        assert_eq!(provider_url("https://open.bigmodel.cn/api"), Some(format!("https://open.bigmodel.cn{PATH}")));
        for other in ["https://proxy.example/api.z.ai", "https://api.z.ai.example", "http://api.z.ai", ""] {
            assert_eq!(provider_url(other), None, "{other}");
        }
    }

    #[test]
    fn use_is_measured_only_within_one_window() {
        let at = |used_percent, reset: Option<i64>| {
            let resets_at = reset.map(|second| Timestamp::from_second(second).unwrap());
            Some(Windows { primary: Some(Window { used_percent, resets_at }), secondary: None })
        };
        let before = at(Some(0.1), Some(5));
        assert_eq!(percent_used(before, at(Some(0.3), Some(5))), Ok(0.2));
        assert_eq!(percent_used(at(Some(0.0), None), at(Some(2.0), Some(9))), Ok(2.0));
        assert_eq!(percent_used(before, at(Some(0.3), Some(9))), Err(Unmeasured::QuotaWindowResetChanged));
        assert_eq!(percent_used(before, at(Some(0.0), Some(5))), Err(Unmeasured::QuotaPercentDeltaNegative));
        assert_eq!(percent_used(before, at(None, Some(5))), Err(Unmeasured::ZaiLimitMissingPercentage));
        assert_eq!(percent_used(before, None), Err(Unmeasured::UsageSnapshotUnavailable));
    }
}
