//! The cases that a naive audit gets wrong, through `packet`, `snapshot` and `audit`.

use serde_json::Value;

use super::{COMMIT, Site, summary};

const FILES: &str = "mkdir -p src/build test dist lib node_modules/m
    for f in src/a.js src/b.js src/build/p.js src/credentials.ts test/t.js dist/i.js lib/c.js node_modules/m/i.js local.cfg
    do echo one > $f; done
    printf 'node_modules/\\ndist/\\ntarget/\\n.env\\nlocal.cfg\\n' > .gitignore; echo A=1 > .env
    ln -s src dir-link; ln -s src/a.js file-link";
const SECRET: &str = r#"printf 'const token = "%s%s";\n' q8Zr2LmX9v B4nK7tW1pd"#;
const BIG: &str = "head -c 1500000 /dev/zero | tr '\\0' '\\n'";

/// Runs the three commands around `work`. `flags` add to a packet that allows `src/a.js`.
#[track_caller]
fn report(site: &Site, flags: &str, work: &str) -> Value {
    let validation = if flags.contains("--validation") { "" } else { "--validation true" };
    site.sh(&format!(
        "$Z packet --workspace . --objective Fix --allowed src/a.js --out ../packet.json {validation} {flags}
         $Z snapshot --workspace . --out .local/snapshots/before
         {work}"
    ));
    let output = site.try_sh(
        "$Z audit --workspace . --snapshot .local/snapshots/before --packet ../packet.json --validation-timeout 2",
    );
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(i32::from(report["ok"] != true)));
    report
}

#[track_caller]
fn check_with(setup: &str, flags: &str, work: &str, expected: &str) -> Value {
    let report = report(&Site::new(&format!("{FILES}\n{COMMIT}\n{setup}")), flags, work);
    assert_eq!(summary(&report["violations"]), expected, "{work}\n{report:#}");
    report
}

#[track_caller]
fn check(flags: &str, work: &str, expected: &str) -> Value {
    check_with("", flags, work, expected)
}

#[track_caller]
fn outside(work: &str, files: &str) {
    check("", work, &format!("outside_allowed_files: {files}"));
}

#[test]
fn modes_links_and_types_are_changes() {
    outside("chmod +x src/b.js", "src/b.js");
    check("--allowed test --forbidden test/t.js", "chmod +x test/t.js", "forbidden_files_changed: test/t.js");
    outside("ln -s nowhere new", "new");
    check("", "ln -s .. new", "outside_allowed_files: new; unsafe_link: new");
    outside("rm dir-link; ln -s lib dir-link", "dir-link");
    outside("rm file-link; ln -s src/b.js file-link", "file-link");
    check("", "mkfifo pipe", "outside_allowed_files: pipe; special_file: pipe");
    outside("rm src/b.js; mkdir src/b.js", "src/b.js");
    let replaced = check("", "rm src/a.js; mkdir src/a.js", "");
    assert_eq!(replaced["changed_files"]["deleted"][0], "src/a.js");
}

#[test]
fn an_allowed_file_may_not_become_a_way_out() {
    check("", "rm src/a.js; ln -s ../../packet.json src/a.js", "unsafe_link: src/a.js");
    check("", "rm src/a.js; ln -s b.js src/a.js", "unsafe_link: src/a.js");
}

#[test]
fn no_name_or_size_hides_a_file() {
    outside("echo two > src/build/p.js; echo new > src/build/q.js", "src/build/p.js src/build/q.js");
    let forbidden = "outside_allowed_files: dist/i.js; forbidden_files_changed: dist/i.js";
    check_with("git add -f dist", "--forbidden dist/i.js", "echo two > dist/i.js", forbidden);
    check("--forbidden dist/i.js", "echo two > dist/i.js", forbidden);
    check("--forbidden dist/i.js", "rm dist/i.js", forbidden);
    check("--forbidden dist/i.js", "true", "");
    check("--allowed build/c.js", &format!("mkdir build; {SECRET} > build/c.js"), "secret_pattern");
    outside("echo B=2 >> .env", ".env");
    outside("rm .env", ".env");
    outside("echo B=2 > src/.env", "src/.env");
    outside("echo two > src/credentials.ts", "src/credentials.ts");
    outside(&format!("{BIG} > big"), "big");
    check_with(&format!("{BIG} > big"), "", "rm big", "outside_allowed_files: big");
    check_with(&format!("{BIG} > big"), "--allowed . --forbidden big", "echo >> big", "forbidden_files_changed: big");
}

#[test]
fn ignored_paths_follow_the_rules_from_before_the_turn() {
    let report = check("", "echo two > node_modules/m/i.js; echo new > dist/new.js", "");
    assert_eq!(report["unwatched"], serde_json::json!(["dist", "node_modules"]));
    let report = check(
        "--forbidden test",
        "mkdir target .pytest_cache test/__pycache__; touch target/o test/__pycache__/t.pyc",
        "",
    );
    assert_eq!(summary(&report["warnings"]), "ignored_files_changed: .pytest_cache target/o test/__pycache__");
    check("--allowed .gitignore", "echo hidden >> .gitignore; touch hidden", "outside_allowed_files: hidden");
    outside("mkdir new; echo '*' > new/.gitignore; touch new/x", "new/.gitignore new/x");
    outside("echo two > local.cfg", "local.cfg");
    outside("git update-index --assume-unchanged src/b.js; echo two > src/b.js", "src/b.js");
}

#[test]
fn gits_own_state_is_watched() {
    for work in [
        "mkdir -p .git/hooks; echo exit > .git/hooks/pre-commit",
        "git config core.pager cat",
        "echo two > src/a.js; git commit -qam two",
        "git checkout -qb other",
        "echo two > src/a.js; git stash -q",
        "git init -q lib",
    ] {
        check("", work, "git_state_changed");
    }
    check("", "git status; git gc -q; git add -A src", "");
    check("--allow-git", "echo two > src/b.js; git commit -qam two", "outside_allowed_files: src/b.js");
}

#[test]
fn secrets_count_only_when_added() {
    check("", &format!("({BIG}; {SECRET}) > src/a.js"), "secret_pattern");
    check("", &format!("{SECRET} | iconv -t UTF-16 > src/a.js"), "secret_pattern");
    let key = "printf -- '-----BEGIN RSA %s KEY-----\\nMIIEowIBAAKCAQEA7q2Zr9Xv\\n' PRIVATE >> src/a.js";
    let report = check("", key, "secret_pattern");
    assert_eq!(
        report["violations"][0]["findings"][0],
        serde_json::json!({"file": "src/a.js", "line": 3, "type": "private_key"})
    );
    check_with(&format!("{SECRET} > src/a.js; git commit -qam two"), "", "echo more >> src/a.js", "");
    check_with(&format!("{SECRET} > src/a.js"), "--allowed src", "mv src/a.js src/c.js", "");
    check("", "echo 'const token = lexer.nextToken();' >> src/a.js", "");
}

#[test]
fn validation_runs_in_a_shell_and_is_audited_too() {
    check("--validation 'true && false'", "true", "validation_failed");
    check("--validation 'echo a | grep b'", "true", "validation_failed");
    check("--validation 'CI=1 true; cd src && rm --force one.tmp'", "true", "");
    check("--validation 'sleep 600 & true'", "true", "");
    let rewritten = "outside_allowed_files: test/t.js; forbidden_files_changed: test/t.js";
    check("--forbidden test --validation 'echo two > test/t.js'", "true", rewritten);
    let report = check("--validation 'touch out.txt'", "true", "");
    assert_eq!(summary(&report["warnings"]), "validation_wrote_files: out.txt");
}

#[test]
fn a_validation_that_hangs_gives_a_report_and_leaves_nothing_running() {
    let report = check("--validation 'sleep 600 & echo $!; wait'", "true", "validation_failed");
    assert_eq!(report["validation"]["returncode"], 124);
    assert!(crate::support::is_gone(report["validation"]["stdout_tail"].as_str().unwrap().trim().parse().unwrap()));
}

#[test]
fn a_destructive_validation_is_never_run() {
    for command in ["env rm -rf test", "git -C . reset --hard"] {
        let site = Site::new(FILES);
        let refused =
            site.try_sh(&format!("$Z packet --workspace . --objective x --out ../p --validation '{command}'"));
        assert_eq!(refused.status.code(), Some(1));
        let edit = format!(r#"echo '{{"allowed_files": ["src"], "validation": "{command}"}}' > ../packet.json"#);
        assert_eq!(summary(&report(&site, "", &edit)["violations"]), "unsafe_validation_command; validation_failed");
        assert!(site.root.join("test/t.js").exists());
    }
}

#[test]
fn entries_may_be_directories_and_globs() {
    check("--allowed 'src/*.js'", "echo two > src/b.js", "");
    check(
        "--allowed . --forbidden 't*/t.js'",
        "mkdir 't*'; echo two > test/t.js",
        "forbidden_files_changed: test/t.js",
    );
    check("--allowed src/", "echo two > src/b.js", "");
    check("--allowed src/app.environment.ts --forbidden .env", "touch src/app.environment.ts", "");
    check("--allowed . --forbidden test", "echo two > test/t.js", "forbidden_files_changed: test/t.js");
    check("--allowed src --max-changed-files 1", "mv src/a.js src/c.js", "max_changed_files_exceeded");
}

#[test]
fn only_real_changes_count() {
    outside("rm src/b.js", "src/b.js");
    outside("mv src/b.js src/c.js", "src/b.js src/c.js");
    outside("cp -p src/b.js ../time; echo two > src/b.js; touch -r ../time src/b.js", "src/b.js");
    check("", "touch src/b.js; echo two > lib/c.js; echo one > lib/c.js", "");
    check_with("mkfifo pipe; echo dirty > src/b.js; touch untracked", "", "echo two > src/a.js", "");
    check_with("echo dirty > src/b.js", "", "git checkout -q .", "outside_allowed_files: src/b.js");
    check_with("echo dirty > src/b.js", "", "git stash -q", "outside_allowed_files: src/b.js; git_state_changed");
    #[cfg(target_os = "linux")]
    outside(r"touch $(printf 'caf\351')", r"caf\xe9");
}

#[test]
fn every_layout_of_repository_is_seen_through() {
    for layout in [
        "git update-index --index-version 4",
        "git update-index --split-index",
        "rm -rf .git; git init -q --object-format=sha256; git add -A; git commit -qm first",
        "rm -rf .git; git -C .. init -q; mv .gitignore ..; git add -A .; git commit -qm first",
        "mkdir ../main; mv .git ../main; git -C ../main worktree add -q ../linked; mv ../linked/.git .",
        "git rm -rq --cached src; git -C src init -q; git -C src add -A",
    ] {
        let work = "echo two > src/build/p.js; echo two > local.cfg; mkdir lib/dist; touch lib/dist/x";
        check_with(layout, "", work, "outside_allowed_files: local.cfg src/build/p.js");
    }
}

#[test]
fn a_folder_without_git_has_only_the_built_in_list() {
    let work = "echo two > src/build/p.js; echo two > dist/i.js; echo two > local.cfg; touch src/a.pyc";
    let report = check_with("rm -rf .git", "", work, "outside_allowed_files: local.cfg src/build/p.js");
    assert_eq!(summary(&report["warnings"]), "ignored_files_changed: dist/i.js src/a.pyc");
}

#[test]
fn a_submodules_files_and_state_are_watched() {
    let setup = format!(
        "mkdir ../lib; (cd ../lib; echo one > f; {COMMIT}); git -c protocol.file.allow=always submodule add -q ../lib vendor"
    );
    check_with(
        &setup,
        "",
        "echo two > vendor/f; touch vendor/local.cfg",
        "outside_allowed_files: vendor/f vendor/local.cfg",
    );
    check_with(&setup, "", "git -C vendor commit -qm two --allow-empty", "git_state_changed");
}

#[test]
fn what_the_snapshot_did_not_cover_never_passes() {
    check("--forbidden node_modules/m/i.js", "true", "incomplete_look");
    check("", "mkdir -p $(printf 'd/%.0s' $(seq 120))", "incomplete_look");
    check_with("echo broken > .git/index", "", "true", "incomplete_look");
}

#[test]
fn a_file_too_large_to_save_is_still_judged_exactly() {
    let huge = "dd if=/dev/zero of=huge bs=1 count=0 seek=70000000 2>/dev/null";
    check_with(huge, "", "touch huge", "");
    check_with(huge, "", "printf x | dd of=huge bs=1 seek=5 conv=notrunc 2>/dev/null", "outside_allowed_files: huge");
}

#[test]
fn the_report_grades_the_work_as_zcode_supervisor_does() {
    for (flags, work, violations, quality, repair) in [
        ("", "echo two > src/a.js", "", "pass", "none"),
        ("--validation false", "true", "validation_failed", "partial", "small polish"),
        (
            "--allowed src --max-changed-files 1",
            "touch src/c src/d",
            "max_changed_files_exceeded",
            "fail",
            "moderate fix",
        ),
        ("", "touch c", "outside_allowed_files: c", "fail", "rewrite needed"),
    ] {
        let report = check(flags, work, violations);
        let scope = if quality == "fail" { "fail" } else { "pass" };
        let grades = serde_json::json!({"artifact_quality": quality, "codex_repair_size_recommendation": repair, "scope_safety": scope});
        crate::support::has(&report, grades);
        assert_eq!(report["artifact_review_checklist"].as_array().unwrap().len(), 9);
    }
}

#[test]
fn a_commit_hides_no_edit_and_a_silent_hang_is_reported() {
    check("", "echo two > src/b.js; git commit -qam two", "outside_allowed_files: src/b.js; git_state_changed");
    let stage = crate::support::Stage::obedient();
    let result = stage.ask("RUN true", &["--validation", "sleep 600", "--validation-timeout", "1"]);
    assert_eq!(result["supervisor"]["validation"]["returncode"], 124);
}

#[test]
fn a_packet_or_snapshot_of_another_workspace_never_passes() {
    let site = super::Site::new("mkdir one two; $Z snapshot --workspace one --out before");
    site.sh(r#"echo '{"workspace": "../one", "validation": "true"}' > packet"#);
    let report = site.try_sh("$Z audit --workspace two --snapshot before --packet packet").stdout;
    let violations = &serde_json::from_slice::<serde_json::Value>(&report).unwrap()["violations"];
    assert_eq!(summary(violations), "packet_workspace_mismatch; missing_allowed_files; snapshot_workspace_mismatch");
}
