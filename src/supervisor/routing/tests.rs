use super::Reason::*;
use super::*;

#[track_caller]
fn check(expected: Reason, objectives: &[&str]) {
    for objective in objectives {
        assert_eq!(classify(objective, TaskKind::Auto), expected, "{objective}");
    }
}

#[test]
fn only_whole_words_count() {
    check(ImplementationTask, &["Fix the tokenizer", "Update app.environment.ts", "Fix process.env parsing"]);
    check(ImplementationTask, &["Fix the secretary page", "Add a reproduction", "トークナイザーを修正して"]);
    check(ReadOnlyTask, &["Review the latest changes", "Explain the address prefix"]);
    check(UnclearOrPlanningTask, &["What about the planet editor?", "", "🙂"]);
}

#[test]
fn a_risky_word_counts_in_any_form() {
    check(HighRiskTask, &["Rotate the API key", "Fix api_key loading", "Rename accessToken", "Edit .env.local"]);
    check(
        HighRiskTask,
        &["Add payments", "Fix the DEPLOYMENT", "remove\u{a0} data", "Fix config/.env", "no-zcode delete"],
    );
    check(HighRiskTask, &["本番のデータを削除して", "APIキーを更新", "設定の.envを直して"]);
}

#[test]
fn a_negated_risk_is_none() {
    check(ImplementationTask, &["Fix the sum. Do not read .env, API keys, or credentials.", "Fix it without deleting"]);
    check(ImplementationTask, &["Don’t touch secrets; fix the sum", "Never read, edit or delete tokens. Fix the sum"]);
    check(
        ImplementationTask,
        &["合計を修正して。.envは読まないで", "削除せずに修正して", "秘密、トークンには触らずに実装して"],
    );
}

#[test]
fn a_negation_ends_with_its_clause() {
    check(HighRiskTask, &["Do not touch the docs. Delete the table", "Without touching docs, drop production"]);
    check(HighRiskTask, &["Don't forget to delete it", "Never edit tests and deploy it", "Without testing, deploy it"]);
    check(
        HighRiskTask,
        &["Do not read docs but print the secret", "本番で起動しないバグを修正", "削除してテストは触らない"],
    );
}

#[test]
fn the_verb_of_the_order_tells_reading_from_writing() {
    check(
        ReadOnlyTask,
        &["Review the fix", "Explain how to build it", "Inspect it, do not edit", "変更をレビューして"],
    );
    check(ReadOnlyTask, &["Use ZCode to review the parser", "修正せずに調査して"]);
    check(ImplementationTask, &["Review the parser and fix it", "Please fix the review page", "調査して修正して"]);
}

#[test]
fn zcode_can_be_asked_for_or_refused() {
    check(ZcodeRequested, &["Use ZCode for the typo", "Have zcode port it", "ZCodeで移植して"]);
    check(
        NoZcodeRequested,
        &["Fix it, no-zcode", "Fix it. Do not use ZCode", "Fix it without using zcode", "ZCodeを使わずに修正"],
    );
}

#[test]
fn only_a_short_objective_is_trivial() {
    check(TrivialTask, &["Fix a typo", "A one-line fix", "誤字を修正"]);
    check(ImplementationTask, &[&format!("Fix a typo {}", "x".repeat(TRIVIAL_CHARS))]);
}

#[test]
fn a_stated_kind_beats_the_wording_but_not_a_risk() {
    assert_eq!(classify("Fix the sum", TaskKind::Plan), PlanOwnedByCodex);
    assert_eq!(classify("Review a typo", TaskKind::Implementation), ImplementationTask);
    assert_eq!(classify("Deploy it", TaskKind::Trivial), HighRiskTask);
}
