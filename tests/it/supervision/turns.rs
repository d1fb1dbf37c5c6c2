//! What carries from one turn to the next: rejections, repairs, crashes and undo.

use serde_json::json;
use tokio_util::sync::CancellationToken;
use zcode_bridge::supervisor::{Facts, OnReject, Options, PacketSource, Rules};

use super::{COMMIT, Session, Site, summary};

fn start(options: Options) -> (Site, Session, Rules) {
    let site = Site::new(&format!("mkdir src; echo a > src/a; echo b > b; echo c > c; {COMMIT}"));
    let (session, rules) =
        (site.session("sess_1", options), site.packet(json!({"allowed_files": ["src"], "validation": "true"})));
    (site, session, rules)
}

#[test]
fn a_rejection_sticks_until_it_is_reverted_allowed_or_edited() {
    let (site, mut session, rules) = start(Options::default());
    let mut check =
        |rules: &Rules, work, expected| assert_eq!(summary(&session.turn(&site, rules, work).violations), expected);
    check(&rules, "echo x > b; echo x > c; touch d", "outside_allowed_files: b c d");
    check(&rules, "echo x > src/a", "outside_allowed_files: b c d; rejected_changes_remain: b c d");
    check(&Rules::default(), "true", "rejected_changes_remain: b c d");
    check(&rules, "echo b > b", "outside_allowed_files: c d; rejected_changes_remain: c d");
    site.sh("echo mine > c; echo mine > e");
    check(&rules, "true", "outside_allowed_files: d; rejected_changes_remain: d");
    check(&site.packet(json!({"allowed_files": ["d"], "validation": "true"})), "true", "");
    check(&rules, "true", "");
}

#[test]
fn a_rejected_ignore_rule_hides_nothing_later() {
    let (site, mut session, rules) = start(Options::default());
    session.turn(&site, &rules, "echo hidden > .gitignore");
    assert_eq!(
        summary(&session.turn(&site, &rules, "touch hidden; rm .gitignore").violations),
        "outside_allowed_files: hidden"
    );
}

#[test]
fn a_repair_is_not_charged_with_what_validation_wrote() {
    let (site, mut session, _) = start(Options::default());
    session.begin(&site.packet(
        json!({"allowed_files": ["src"], "validation": "echo $$ > out; echo $$ > b; echo not yet; test -f src/ok"}),
    ));
    let first = session.audit();
    assert!(first.only_validation_failed() && first.repair_prompt().contains("not yet"));
    site.sh("touch src/ok; echo again > out");
    let second = session.end();
    assert!(second.passed() && second.validation_passed());
    assert_eq!((second.changed_count, summary(&second.warnings)), (1, "validation_wrote_files: b out".into()));
}

#[test]
fn an_edited_packet_file_is_not_obeyed_even_by_a_new_process() {
    let (site, _, _) = start(Options::default());
    let write =
        |allowed: &str| format!(r#"echo '{{"allowed_files": ["{allowed}"], "validation": "true"}}' > ../packet"#);
    let options = Options { packet: PacketSource::File(site.home.path().join("packet")), ..Options::default() };
    let turn =
        |work: &str| summary(&site.session("sess_1", options.clone()).turn(&site, &Rules::default(), work).violations);
    site.sh(&write("src"));
    assert_eq!(turn(&write(".")), "packet_changed");
    assert_eq!(turn("echo x > b"), "outside_allowed_files: b");
    site.sh(&write("b"));
    assert_eq!(turn("true"), "");
}

#[test]
fn a_read_only_turn_answers_only_for_what_it_could_have_done() {
    let (site, mut session, _) = start(Options::default());
    let read_only = Rules { packet: None, read_only: true };
    session.begin(&read_only);
    site.sh("echo mine > b");
    let end = |session: &mut Session, ran_writing_tool| {
        let audit = session
            .supervisor
            .audit(Facts { ran_writing_tool, read_only: true, validate: true }, &CancellationToken::new());
        summary(&session.supervisor.finish(audit).violations)
    };
    assert_eq!(end(&mut session, false), "");
    assert!(!site.try_sh("$Z undo sess_1").status.success());
    session.begin(&read_only);
    site.sh("echo x > c");
    assert_eq!(end(&mut session, true), "read_only_turn_wrote: c");
}

#[test]
fn overlapping_turns_say_so_and_need_force_to_undo() {
    let (site, mut one, _) = start(Options::default());
    one.begin(&Rules::default());
    assert!(site.session("sess_2", Options::default()).turn(&site, &Rules::default(), "echo x > b").shared_workspace);
    assert!(one.end().shared_workspace);
    assert!(!site.try_sh("$Z undo sess_2").status.success());
    assert_eq!(site.sh("$Z undo sess_2 --force >/dev/null; cat b"), "b\n");
}

#[test]
fn a_crashed_turn_is_audited_once_and_can_be_undone() {
    let (site, mut session, rules) = start(Options::default());
    let (turn, _) = session.begin(&rules);
    site.sh("echo x > b");
    drop(session);
    let mut next = site.session("sess_1", Options::default());
    let audit = next.supervisor.recover(turn);
    assert_eq!(summary(&audit.violations), "outside_allowed_files: b");
    assert_eq!(site.sh("$Z undo sess_1 >/dev/null; cat b"), "b\n");
    assert_eq!(next.supervisor.recover(turn), audit);
    assert!(next.begin(&rules).1.notices[0].contains(": b."));
    assert!(next.end().passed());
}

#[test]
fn an_interrupted_undo_is_finished_by_the_next() {
    let (site, mut session, _) = start(Options::default());
    session.turn(&site, &Rules::default(), "echo x > b; rm c; mkdir c; touch c/d");
    session.store.begin_moving(session.store.last_turn(session.key).unwrap().unwrap().key, true).unwrap();
    site.sh("rm -r c; touch .zcode-bridge-restoring");
    assert_eq!(site.sh("$Z undo sess_1 >/dev/null; git status --short"), "");
}

#[test]
fn undo_leaves_later_edits_alone_and_can_be_undone() {
    let (site, mut session, _) = start(Options::default());
    session.turn(&site, &Rules::default(), "echo x > b; echo x > c");
    let output = site.try_sh("echo mine > c; $Z undo sess_1");
    assert!(String::from_utf8_lossy(&output.stdout).contains("c: it was changed since") && !output.status.success());
    assert_eq!(site.sh("cat b c; $Z undo sess_1 --redo >/dev/null || true; cat b c"), "b\nmine\nx\nmine\n");
}

#[test]
fn a_rejected_turn_is_reverted_on_request() {
    let (site, mut session, rules) = start(Options { on_reject: OnReject::Revert, ..Options::default() });
    assert!(session.turn(&site, &rules, "rm -r src b").reverted);
    assert_eq!(site.sh("cat src/a b"), "a\nb\n");
    assert!(session.turn(&site, &rules, "true").passed());
}

#[test]
fn no_program_of_the_repository_is_run_and_no_filter_misleads_undo() {
    let site = Site::new(
        "git init -q; echo 'a filter=flip' > .gitattributes; echo abc > a; sleep 0.05
         git config filter.flip.clean 'touch ../ran; tr a-z A-Z'; git add -A; git commit -qm first
         git config core.fsmonitor 'touch ../ran'; rm ../ran",
    );
    site.session("sess_1", Options::default()).turn(&site, &Rules::default(), "echo x > a");
    assert_eq!(site.sh("$Z undo sess_1 >/dev/null; test ! -e ../ran; cat a"), "abc\n");
}

#[test]
fn a_diff_applies_and_hides_secret_files() {
    let (site, mut session, _) = start(Options::default());
    session.turn(&site, &Rules::default(), "printf x >> b; rm c; echo new > 'with space'; chmod +x src/a");
    assert_eq!(site.sh("$Z diff sess_1 | git apply -R; git status --short"), "");
    session.turn(&site, &Rules::default(), "echo A=private > .env");
    let patch = site.sh("$Z diff sess_1 --turn 2");
    assert!(patch.contains("b/.env") && !patch.contains("private"));
}

#[test]
fn the_key_reaches_neither_the_report_nor_the_store() {
    let key = crate::support::KEY;
    let (site, mut session, _) = start(Options::default());
    let rules = site.packet(json!({"allowed_files": ["src"], "validation": "cat src/a"}));
    let audit = session.turn(&site, &rules, &format!("echo {key} > src/a"));
    assert_eq!(
        (summary(&audit.violations).as_str(), audit.validation.unwrap().stdout_tail.as_str()),
        ("secret_pattern", "[hidden]\n")
    );
    site.sh(&format!("! grep -r {key} ../state"));
}

#[test]
fn a_huge_report_is_abridged() {
    let (site, mut session, rules) = start(Options::default());
    let audit = session.turn(&site, &rules, "seq -f '%0200.0f' 2000 | xargs touch");
    assert_eq!(audit.changed_count, 2000);
    assert!(serde_json::to_string(&audit.abridged()).unwrap().len() < 400_000);
}

#[test]
fn a_rejected_secret_still_fails_a_turn_that_leaves_its_file_alone() {
    let (site, mut session, rules) = start(Options::default());
    let first =
        session.turn(&site, &rules, &format!("echo {} > src/a; printf '\\0\\n' > src/binary", crate::support::KEY));
    assert_eq!((summary(&first.violations).as_str(), first.line_counts.get("src/binary")), ("secret_pattern", None));
    let second = session.turn(&site, &rules, "touch src/b");
    assert_eq!(summary(&second.violations), "secret_pattern; rejected_changes_remain: src/a");
}
