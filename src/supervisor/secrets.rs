//! Finds secrets that a change added.

use std::collections::HashSet;
use std::fmt;
use std::io::{self, BufRead, Read};
use std::sync::{LazyLock, OnceLock};

use aho_corasick::{AhoCorasick, BuildError, Input, Match, MatchKind};
use regex::bytes::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::mask::Mask;

const CHUNK_BYTES: u64 = 1024 * 1024;
/// More in one file would tell nobody anything new.
const MOST_IN_A_FILE: usize = 20;
const PLACEHOLDERS: [&str; 18] = [
    "example",
    "sample",
    "dummy",
    "fake",
    "test",
    "mock",
    "your",
    "placeholder",
    "changeme",
    "redacted",
    "secret",
    "token",
    "password",
    "xxxx",
    "0000",
    "1234",
    "abcd",
    "aaaa",
];

/// Where a secret is, and never what it is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Secret {
    pub file: String,
    pub line: usize,
    /// The rule that found it.
    pub r#type: String,
}

impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{} ({})", self.file, self.line, self.r#type)
    }
}

struct Rule {
    name: &'static str,
    /// Compiling a pattern takes longer than a small audit, so it waits until one of these is seen.
    keywords: &'static [&'static str],
    /// Its last group that took part is the secret.
    pattern: &'static str,
    is_real: fn(&[u8]) -> bool,
}

const fn token(name: &'static str, keywords: &'static [&'static str], pattern: &'static str) -> Rule {
    Rule { name, keywords, pattern, is_real: is_varied }
}

const RULES: [Rule; 15] = [
    Rule {
        name: "private_key",
        keywords: &["private key"],
        pattern: r#"-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----(?:[A-Za-z-]+: [^\n]*|\\[nr]|[\s"',+\\#/*>-]){0,60}([A-Za-z0-9+/]{24,})"#,
        is_real: |_| true,
    },
    token("aws_access_key", &["akia", "asia"], r"\b((?:AKIA|ASIA)[A-Z2-7]{16})\b"),
    token(
        "github_token",
        &["ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"],
        r"\b((?:gh[pousr]|github_pat)_\w{36,})",
    ),
    token("gitlab_token", &["glpat-"], r"\b(glpat-[\w-]{20,})"),
    token("slack_token", &["xox"], r"\b(xox[abeprs]-\d[\w-]{20,})"),
    token("stripe_key", &["k_live_"], r"\b([sr]k_live_\w{20,})"),
    token("google_api_key", &["aiza"], r"\b(AIza[\w-]{35})"),
    token("npm_token", &["npm_"], r"\b(npm_[A-Za-z0-9]{36})\b"),
    token("pypi_token", &["pypi-age"], r"\b(pypi-AgE[\w-]{50,})"),
    token("hugging_face_token", &["hf_"], r"\b(hf_[A-Za-z]{34})\b"),
    Rule { name: "sk_key", keywords: &["sk-"], pattern: r"\b(sk-[\w-]{20,})", is_real: is_random },
    token("zai_key", &["key", "token", "bearer"], r"\b([0-9a-f]{32}\.[A-Za-z0-9]{16})\b"),
    token("json_web_token", &[".eyj"], r"\beyJ[\w-]{10,}\.eyJ[\w-]{10,}\.([\w-]{30,})"),
    Rule {
        name: "password_in_url",
        keywords: &["://"],
        pattern: r"://[\w.%-]+:([^\s:@/'\x22$<{]{10,})@[\w.-]+",
        is_real: is_random,
    },
    Rule {
        name: "credential_assignment",
        keywords: &["key", "secret", "token", "passw"],
        pattern: r#"(?im)(?:(?:api|access|private|secret|auth)[_-]?key|secret|token|passw(?:or)?d)\w{0,12}["']?\]?\s{0,4}(?::\s?[&'\w ]{1,16})?(?::=|=>|[:=])[ \t]{0,8}(?:[br]?["'`]([^\s"'`]{12,})["'`]|([\w+/=.~!@%^-]{12,})[ \t\r;,]*(?:$|#))"#,
        is_real: is_random,
    },
];

/// The secrets in `new` that `old` does not hold already. `keys` are known by their values.
pub fn find_secrets(file: &str, mut new: impl BufRead, old: &[u8], keys: &Mask) -> io::Result<Vec<Secret>> {
    static PATTERNS: [OnceLock<Option<Regex>>; RULES.len()] = [const { OnceLock::new() }; RULES.len()];
    let old = LazyLock::new(|| without_nuls(old.to_vec()));
    let (mut found, mut lines_before): (Vec<Secret>, usize) = (Vec::new(), 0);
    while found.len() < MOST_IN_A_FILE {
        let mut chunk = Vec::new();
        if new.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk)? == 0 {
            break;
        }
        // Two more lines, so that neither a token nor the head of a private key is cut in two.
        new.by_ref().take(CHUNK_BYTES).read_until(b'\n', &mut chunk)?;
        if chunk.trim_ascii_end().ends_with(b"-----") {
            new.by_ref().take(CHUNK_BYTES).read_until(b'\n', &mut chunk)?;
        }
        let chunk = without_nuls(chunk);
        let line_at = |at: usize| lines_before + 1 + memchr::memchr_iter(b'\n', &chunk[..at]).count();

        if let Some(at) = keys.find(&chunk).filter(|_| keys.find(&old).is_none()) {
            found.push(Secret { file: file.to_owned(), line: line_at(at), r#type: "api_key".to_owned() });
        }
        let hints = keywords_in(&chunk)?;
        let is_hinted = |(rule, _): &(&Rule, _)| rule.keywords.iter().any(|keyword| hints.contains(keyword));
        for (rule, pattern) in RULES.iter().zip(&PATTERNS).filter(is_hinted) {
            let pattern = pattern.get_or_init(|| RegexBuilder::new(rule.pattern).unicode(false).build().ok());
            let pattern = pattern.as_ref().ok_or_else(|| io::Error::other("the secret rules do not compile"))?;
            let is_new = |value: &[u8]| (rule.is_real)(value) && memchr::memmem::find(&old, value).is_none();
            let values = pattern.captures_iter(&chunk).filter_map(|groups| groups.iter().flatten().last());
            for line in
                values.filter(|value| is_new(value.as_bytes())).take(MOST_IN_A_FILE).map(|value| line_at(value.start()))
            {
                if found.iter().all(|secret| secret.line != line) {
                    found.push(Secret { file: file.to_owned(), line, r#type: rule.name.to_owned() });
                }
            }
        }
        lines_before = line_at(chunk.len()) - 1;
    }
    found.sort_by_key(|secret| secret.line);
    Ok(found)
}

/// The searcher is many times faster without overlaps and letter case, so both are dealt with here.
fn keywords_in(text: &[u8]) -> io::Result<HashSet<&'static str>> {
    static KEYWORDS: LazyLock<Vec<&str>> =
        LazyLock::new(|| RULES.iter().flat_map(|rule| rule.keywords).copied().collect());
    static SEARCHER: LazyLock<Result<AhoCorasick, BuildError>> =
        LazyLock::new(|| AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(&*KEYWORDS));
    let (searcher, text) = (SEARCHER.as_ref().map_err(io::Error::other)?, text.to_ascii_lowercase());
    let after = |hit: &Match| searcher.find(Input::new(&text).range(hit.start() + 1..));
    Ok(std::iter::successors(searcher.find(&text), after).map(|hit| KEYWORDS[hit.pattern().as_usize()]).collect())
}

/// Secrets are ASCII, so this is all that it takes to see them in UTF-16 too.
fn without_nuls(mut bytes: Vec<u8>) -> Vec<u8> {
    if bytes.contains(&0) {
        bytes.retain(|&byte| byte != 0);
    }
    bytes
}

/// For a value whose form already says that it is a token: not a placeholder.
fn is_varied(value: &[u8]) -> bool {
    let lower = String::from_utf8_lossy(value).to_ascii_lowercase();
    let mut distinct = value.to_vec();
    distinct.sort_unstable();
    distinct.dedup();
    distinct.len() >= 8 && !PLACEHOLDERS.iter().any(|word| lower.contains(word))
}

/// Names and phrases stay in one class of character for several at a time. Random text keeps changing.
fn is_random(value: &[u8]) -> bool {
    let alphanumeric: Vec<u8> = value.iter().copied().filter(u8::is_ascii_alphanumeric).collect();
    let has_digits = alphanumeric.iter().filter(|byte| byte.is_ascii_digit()).count() >= 2;
    // A capital followed by small letters is just how a word is written.
    let breaks_word = |pair: &&[u8]| {
        pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
            || (pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
    };
    let breaks = alphanumeric.windows(2).filter(breaks_word).count();
    let is_template =
        value.iter().any(|byte| b"{}<>()\\".contains(byte)) || value.starts_with(b"$") || value.starts_with(b"0x");
    let needed = if has_digits { alphanumeric.len() / 4 } else { alphanumeric.len() * 3 / 10 + 1 };
    let count = |wanted: u8| value.iter().filter(|&&byte| byte == wanted).count();
    let is_constant = count(b'_') >= 2 && !value.iter().any(u8::is_ascii_lowercase);
    let is_escaped_text = count(b'%') > value.len() / 8;
    alphanumeric.len() >= 10
        && breaks >= needed.max(3)
        && !(is_template || is_constant || is_escaped_text)
        && is_varied(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules_hit(text: &str) -> Vec<String> {
        find_secrets("f", text.as_bytes(), b"", &Mask::default())
            .unwrap()
            .into_iter()
            .map(|secret| secret.r#type)
            .collect()
    }

    /// Made here, so that no scanner finds a token in this file.
    fn random(alphabet: &str, length: usize) -> String {
        let mut rng = fastrand::Rng::with_seed(7);
        (0..length).map(|_| char::from(*rng.choice(alphabet.as_bytes()).unwrap())).collect()
    }

    #[test]
    fn each_rule_finds_its_kind() {
        let letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
        let any = |length| random(&format!("{letters}0123456789"), length);
        let hex = random("0123456789abcdef", 32);
        let cases = [
            ("private_key", format!("-----BEGIN RSA PRIVATE KEY-----\r\n{}", any(64))),
            ("private_key", format!(r#"{{"pem": "-----BEGIN PRIVATE KEY-----\n{}\n"}}"#, any(64))),
            ("aws_access_key", format!("AKIA{}", random(&letters[..26], 16))),
            ("github_token", format!("ghp_{}", any(36))),
            ("gitlab_token", format!("glpat-{}", any(20))),
            ("slack_token", format!("xoxb-1{}", any(40))),
            ("stripe_key", format!("sk_live_{}", any(24))),
            ("google_api_key", format!("AIza{}", any(35))),
            ("npm_token", format!("npm_{}", any(36))),
            ("pypi_token", format!("pypi-AgE{}", any(70))),
            ("hugging_face_token", format!("hf_{}", random(letters, 34))),
            ("sk_key", format!("sk-ant-api03-{}", any(80))),
            ("zai_key", format!("key = {hex}.{}", any(16))),
            ("json_web_token", format!("eyJ{0}.eyJ{0}.{1}", any(20), any(43))),
            ("password_in_url", format!("postgres://app:{}@db/main", any(20))),
            ("credential_assignment", format!("const apiKey: string = '{}';", any(24))),
            ("credential_assignment", format!("  \"client_secret\": \"{hex}\",")),
            ("credential_assignment", format!("DB_PASSWORD={}\r\n", any(20))),
        ];
        for (rule, text) in &cases {
            assert_eq!(rules_hit(text), [*rule], "{text}");
        }
        assert!(RULES.iter().all(|rule| cases.iter().any(|(name, _)| *name == rule.name)));
    }

    #[test]
    fn ordinary_code_and_placeholders_pass() {
        for line in [
            "const token = lexer.nextToken();",
            "let token = self.tokens.peek_nth2;",
            "x1.xTokenize = fts5V1toV2Tokenize;",
            "let secret = TLS13_CHACHA20_POLY1305_SHA256_INTERNAL",
            "password: '%00%01%09%0A%0D%1F%20!%22%23'",
            "password = os.environ['DATABASE_PASSWORD']",
            "api_key: \"your-api-key-goes-here\"",
            "TOKEN=${GITHUB_TOKEN_V2_ALT1}",
            "secret = \"correct-horse-battery\"",
            "tokenType: 'ClosingAngleBracket'",
            "token = \"text-embedding-3-large\"",
            "AKIAIOSFODNN7EXAMPLE",
            "class=\"sk-circle-spinner-container-inner\"",
            "if pem.starts_with(\"-----BEGIN PRIVATE KEY-----\") {",
            "postgres://user:mypassword@localhost/db",
        ] {
            assert_eq!(rules_hit(line), [""; 0], "{line}");
        }
    }

    #[test]
    fn a_secret_is_found_at_its_line_in_utf16_and_past_a_chunk_but_not_if_it_was_there() {
        let line = format!("ghp_{}\n", random("abcdefghijklmnopQRSTUV", 36));
        let text = "filler\n".repeat(200_000) + &line;
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &utf16] {
            assert_eq!(
                find_secrets("f", bytes, b"", &Mask::default())
                    .unwrap()
                    .iter()
                    .map(|secret| secret.line)
                    .collect::<Vec<_>>(),
                [200_001]
            );
            assert_eq!(find_secrets("f", bytes, line.as_bytes(), &Mask::default()).unwrap(), []);
        }
    }
}
