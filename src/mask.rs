//! Hides secret values, such as the API key, in text that leaves the bridge.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

const HIDDEN: &str = "[hidden]";
/// Hiding a shorter value would garble ordinary words, and no real key is so short.
const SHORTEST_SECRET: usize = 8;

/// A set of values that must never be shown. Cheap to clone.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Mask {
    secrets: Arc<[String]>,
}

impl Mask {
    pub fn new<S: AsRef<str>>(secrets: impl IntoIterator<Item = S>) -> Self {
        let mut secrets: Vec<String> = secrets
            .into_iter()
            .map(|secret| secret.as_ref().trim().to_owned())
            .filter(|secret| secret.len() >= SHORTEST_SECRET)
            .collect();
        // Longest first, so that a secret that holds another is hidden whole.
        secrets.sort_by(|a, b| b.len().cmp(&a.len()).then_with(|| a.cmp(b)));
        secrets.dedup();
        Self { secrets: secrets.into() }
    }

    /// Returns a mask that hides `more` as well.
    pub fn with<S: AsRef<str>>(&self, more: impl IntoIterator<Item = S>) -> Self {
        let more = more.into_iter().map(|secret| secret.as_ref().to_owned());
        Self::new(self.secrets.iter().cloned().chain(more))
    }

    pub fn apply<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut text = Cow::Borrowed(text);
        for secret in self.secrets.iter() {
            if text.contains(secret.as_str()) {
                text = Cow::Owned(text.replace(secret.as_str(), HIDDEN));
            }
        }
        text
    }

    /// Where in `bytes` a secret is, if any is.
    pub fn find(&self, bytes: &[u8]) -> Option<usize> {
        self.secrets.iter().find_map(|secret| memchr::memmem::find(bytes, secret.as_bytes()))
    }

    /// Masks one piece of a stream, in which a secret may span pieces.
    ///
    /// An ending that could begin a secret stays in `held` until the next piece
    /// settles it. The caller releases what is left there when the stream ends.
    pub fn apply_to_piece(&self, held: &mut String, piece: &str) -> String {
        held.push_str(piece);
        let mut text = self.apply(held).into_owned();
        let longest = self.secrets.first().map_or(0, String::len);
        let undecided = (text.len().saturating_sub(longest)..text.len())
            .find(|&at| {
                let ending = &text.as_bytes()[at..];
                self.secrets.iter().any(|secret| secret.as_bytes().starts_with(ending))
            })
            .unwrap_or(text.len());
        *held = text.split_off(undecided);
        text
    }
}

/// Describes a fault in JSON that may hold secrets. The parser's own message quotes a misplaced string.
pub fn without_values(error: &serde_json::Error) -> String {
    let message = error.to_string();
    match message.strip_prefix("invalid type: string ").and_then(|rest| rest.rsplit_once("\", expected ")) {
        Some((_value, expected)) => format!("found a string, expected {expected}"),
        None => message,
    }
}

impl fmt::Debug for Mask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Mask({} secrets)", self.secrets.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_wherever_the_stream_splits_it() {
        let mask = Mask::new(["k3y.k3y-0123456789"]);
        let text = "é k3y. is k3y.k3y-0123456789, k3y";
        for split in (0..text.len()).filter(|&at| text.is_char_boundary(at)) {
            let mut held = String::new();
            let first = mask.apply_to_piece(&mut held, &text[..split]);
            let second = mask.apply_to_piece(&mut held, &text[split..]);
            assert_eq!(first + &second + &held, "é k3y. is [hidden], k3y");
        }
    }

    #[test]
    fn a_short_value_does_not_garble_words() {
        assert_eq!(Mask::new(["test", ""]).apply("the tests pass"), "the tests pass");
    }
}
