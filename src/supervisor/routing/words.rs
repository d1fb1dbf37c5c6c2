//! Finds the words that matter to routing, and which of them are negated.
//!
//! English negates what follows ("do not touch the secrets"); Japanese negates what precedes
//! ("秘密には触らない"). In doubt a word is not negated, so a risky task goes to the user.

use std::sync::LazyLock;

use regex::Regex;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    Risk,
    NoZcode,
    UseZcode,
    Trivial,
    Writing,
    Reading,
    /// A verb that matters only after a negation, such as "touch".
    Handling,
    Negation,
    /// Japanese: negates the word just before it.
    NegatedWord,
    /// Japanese: negates its clause so far.
    NegatedClause,
    /// A comma or "and", which may continue a list or begin a new order.
    Joint,
    ClauseEnd,
    /// Leaves the next word in the place of this one.
    Filler,
    Other,
}

#[derive(Debug, Clone, Copy)]
pub struct Word {
    pub meaning: Meaning,
    pub negated: bool,
    /// Whether it stands where the verb of an order would.
    pub is_order: bool,
    is_verb: bool,
}

/// A meaning, whether it is a verb, and its patterns: in English as whole words, and in Japanese. Earlier rows win.
#[rustfmt::skip]
const VOCABULARY: &[(Meaning, bool, &str, &str)] = &[
    (Meaning::NoZcode, false, "(?:no|without)[- ]zcode", "zcode ?(?:なし|無し|不要|禁止|[をは]使わ[なず]|[をは]使用しない)"),
    (Meaning::UseZcode, true, "(?:use|using|have) zcode", "zcode ?(?:で|を使|に任せ|に依頼)"),
    (Meaning::NegatedClause, false, "", "(?:触ら|触れ|読ま|読み込ま|見|開か|使わ|変え|含め)(?:ない|ず)|(?:変更|編集|参照|使用|出力|表示|アクセス)(?:しない|せず|禁止)"),
    (Meaning::NegatedWord, false, "", "[はをも]?(?:しない|せず|しません|禁止|不要|避け)"),
    (Meaning::Risk, true, "delet(?:e[sd]?|ing)|deploy(?:s|ed|ing)?|remov(?:e|ing) data", "削除|デプロイ|データ消去"),
    (Meaning::Risk, false,
        "api[- ]?keys?|credentials?|deletions?|deployments?|destructive|migrations?|passwords?|payments?|production|secrets?|tokens?|trading",
        r"(?-u:\B)\.env(?:rc)?(?-u:\b)|api ?キー|認証情報|破壊的|マイグレーション|移行|パスワード|決済|支払|本番|秘密|シークレット|トークン|取引"),
    (Meaning::Trivial, false, "typos?|comments?|one[- ]liner?", "誤字|タイポ|コメント|一行|(?-u:\\b)1行"),
    (Meaning::Writing, true,
        "(?:add|build|edit|fix|implement|refactor|test)(?:ing)?|(?:chang|updat|writ)(?:e|ing)|tests",
        "追加|作成|作っ|変更|編集|修正|直し|直す|実装|リファクタ(?:リング)?|テスト|更新|書い"),
    (Meaning::Reading, true,
        "(?:audit|explain|inspect|review)(?:ing)?|plan(?:ning)?|summari[sz](?:e|ing)",
        "監査|説明|調査|計画|レビュー|要約"),
    (Meaning::Handling, true,
        "(?:access|alter|commit|leak|log|modify|open|print|read|reveal|run|send|show|touch)(?:ing)?|(?:expos|includ|stor|us)(?:e|ing)|committing|logging|running",
        ""),
    (Meaning::Negation, false, "(?:do|must|should) not|(?:don|mustn|shouldn)['’]?t|never|without|avoid", ""),
    (Meaning::Joint, false, "and", "[,、，]"),
    (Meaning::ClauseEnd, false, "but|then|instead|just|before|after|while|when|so|except", r"[;!?。；！？\n]|[.:](?:\s|$)| [-–—]+ "),
    (Meaning::Filler, false, "please|also|ever|or|nor|zcode to|(?:can|could) you", ""),
    (Meaning::Other, false, "", r"[\p{Latin}0-9]+"),
];

/// One group for each row of the vocabulary. `Other` takes whole words, so no match begins inside one.
static WORD: LazyLock<Regex> = LazyLock::new(|| {
    let groups = VOCABULARY.iter().map(|&(_, _, english, other)| match (english, other) {
        ("", other) => format!("({other})"),
        (english, "") => format!(r"((?:{english})(?-u:\b))"),
        (english, other) => format!(r"((?:{english})(?-u:\b)|{other})"),
    });
    Regex::new(&groups.collect::<Vec<_>>().join("|")).expect("the vocabulary is a valid pattern")
});

pub fn read(objective: &str) -> Vec<Word> {
    let text = spell_out(objective);
    let mut words: Vec<Word> = Vec::new();
    let (mut clause_start, mut previous_end) = (0, 0);
    for found in WORD.captures_iter(&text) {
        let matched = found.iter().skip(1).zip(VOCABULARY).find_map(|(group, row)| Some((group?, row)));
        let Some((place, &(meaning, is_verb, ..))) = matched else { continue };
        let rest = &text[place.end()..];
        let is_order = if place.as_str().is_ascii() {
            words
                .last()
                .is_none_or(|last| matches!(last.meaning, Meaning::Joint | Meaning::ClauseEnd | Meaning::UseZcode))
        } else {
            rest.is_empty() || rest.starts_with(['し', 'す', 'て', '。'])
        };
        match meaning {
            Meaning::Filler => {}
            Meaning::NegatedWord if place.start() == previous_end => negate(words.last_mut()),
            Meaning::NegatedClause => negate(&mut words[clause_start..]),
            _ => words.push(Word { meaning, negated: false, is_order, is_verb }),
        }
        // "削除して" is an order of its own, which a later negation does not reach.
        if meaning == Meaning::ClauseEnd || (is_verb && rest.starts_with(['し', 'て']) && !rest.starts_with("しない"))
        {
            clause_start = words.len();
        }
        previous_end = place.end();
    }
    spread_negations(&mut words);
    words
}

fn negate<'a>(words: impl IntoIterator<Item = &'a mut Word>) {
    words.into_iter().for_each(|word| word.negated = true);
}

/// An English negation needs a verb that we know, so "do not forget to delete" negates nothing.
/// It runs on through a list, and ends where a new order begins.
fn spread_negations(words: &mut [Word]) {
    let mut negating = false;
    for at in 0..words.len() {
        let next = words.get(at + 1).copied();
        match words[at].meaning {
            Meaning::Negation => negating = next.is_some_and(|next| next.is_verb),
            Meaning::ClauseEnd => negating = false,
            Meaning::Joint if negating => {
                let after_verb = words[at - 1].is_verb;
                negating = next.is_some_and(|next| match next.meaning {
                    // In "without testing, deploy it" the comma only looks like a list's.
                    Meaning::Risk => !next.is_verb,
                    Meaning::Joint => true,
                    _ => next.is_verb && after_verb,
                });
            }
            _ => words[at].negated |= negating,
        }
    }
}

/// Lower case, with single spaces between the parts of `snake_case` and `camelCase` names.
fn spell_out(objective: &str) -> String {
    let mut text = String::new();
    let mut previous = ' ';
    for c in objective.chars() {
        let is_gap = c == '_' || (c.is_whitespace() && c != '\n');
        if (is_gap || (previous.is_lowercase() && c.is_uppercase())) && !text.ends_with(' ') {
            text.push(' ');
        }
        text.extend(c.to_lowercase().filter(|_| !is_gap));
        previous = c;
    }
    text
}
