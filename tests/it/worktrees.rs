//! Sessions in worktrees of their own, and `accept`.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::*;

/// Everything of the user's that must not change unasked.
const STATE: &str = "git status --porcelain; git rev-parse HEAD; git stash list; git diff; git diff --cached";

fn repository() -> Stage {
    let stage = Stage::obedient();
    stage.sh("git init -q .; mkdir src; for f in a b c gone; do echo $f > src/$f; done; echo dist > .gitignore");
    stage.sh("git add -A; git commit -qm first");
    stage
}

fn work(stage: &Stage, name: &str, script: &str, args: &[&str]) -> Value {
    stage.ask(&format!("RUN {script}"), &[&["--worktree", "--name", name, "--mode", "yolo"], args].concat())
}

fn go_on(stage: &Stage, name: &str, script: &str, args: &[&str]) -> Value {
    stage.ask(&format!("RUN {script}"), &[&["--resume", name, "--mode", "yolo"], args].concat())
}

fn worktree_of(stage: &Stage, name: &str) -> PathBuf {
    stage.run(&["sessions", name, "--json"]).json()["session"]["worktree"].as_str().unwrap().into()
}

#[track_caller]
fn refused(stage: &Stage, args: &[&str], reason: &str) {
    let (before, ran) = (stage.sh(STATE), stage.run(&[&["accept"], args].concat()));
    assert!(ran.code == 1 && ran.stderr.contains(reason), "{ran:#?}");
    assert_eq!(stage.sh(STATE), before);
}

#[test]
fn a_worktree_starts_from_the_files_as_they_are_and_lands_only_its_own_work() {
    let stage = repository();
    stage.sh("echo dirty > src/a; echo staged > src/b; git add src/b; rm src/gone; echo new > notes; ln -s notes link");
    stage.sh("mkdir dist; touch dist/x .env; git init -q nested; echo deep > nested/file");
    let before = stage.sh(STATE);
    let script = "cat src/a src/b link nested/file > seen; ls -A . src >> seen; echo more >> src/a; rm src/c; \
                  mkdir -p x/y; echo hi > x/y/z; chmod +x src/b";
    has(&work(&stage, "w", script, &["--validation", "touch by-product"]), json!({"is_error": false}));
    assert_eq!(stage.sh(STATE), before);
    assert!(!worktree_of(&stage, "w").starts_with(&stage.workspace));

    let landed = json!({"added": ["seen", "x/y/z"], "modified": ["src/a", "src/b"], "deleted": ["src/c"]});
    has(&stage.run(&["accept", "w", "--json"]).json(), json!({"changed_files": landed}));
    let seen = stage.read("seen").unwrap();
    assert!(seen.starts_with("dirty\nstaged\nnew\ndeep\n"), "{seen}");
    assert!(!["dist", ".env", "gone"].iter().any(|absent| seen.contains(absent)), "{seen}");
    assert_eq!((stage.read("src/a").unwrap().as_str(), stage.read("by-product")), ("dirty\nmore\n", None));
    assert_eq!(stage.sh("test -x src/b; git diff --cached --name-only"), "src/b\n");

    assert!(stage.run(&["accept", "w"]).stdout.contains("nothing new"));
    has(&stage.ask("RUN echo again >> src/a", &["--continue", "--mode", "yolo"]), json!({"is_error": false}));
    write(&worktree_of(&stage, "w").join("by-hand"), "");
    let landed = json!({"added": ["by-hand"], "modified": ["src/a"]});
    has(&stage.run(&["accept", "w", "--json"]).json(), json!({"changed_files": landed}));
}

#[test]
fn a_conflict_lands_nothing_even_if_forced() {
    let stage = repository();
    work(&stage, "w", "echo theirs > src/a; echo theirs > src/b; echo same > src/c; mkdir d; touch d/e", &[]);
    stage.sh("echo mine > src/b; echo same > src/c");
    refused(&stage, &["w", "--force"], "changed these too: src/b.");
    stage.sh("git checkout -q src/b; echo file > d");
    refused(&stage, &["w"], "changed these too: d.");
    stage.sh("rm d");
    assert_eq!(stage.run(&["accept", "w"]).code, 0);
    assert_eq!(stage.sh("cat src/a src/b src/c d/e"), "theirs\ntheirs\nsame\n");
}

#[test]
fn a_fault_half_way_puts_back_what_was_landed() {
    let stage = repository();
    stage.sh("mkdir z; touch z/old; git add z; git commit -qm z");
    work(&stage, "w", "echo theirs > src/a; rm src/b; mkdir new; touch new/file; rm -r z; touch z", &[]);
    stage.sh("mkdir z/dist");
    refused(&stage, &["w"], "z: ");
    stage.sh("rmdir z/dist; rm -r z; ln -s src z");
    refused(&stage, &["w"], "changed these too: z.");

    stage.sh("rm z; git checkout -q z");
    work(&stage, "u", "echo theirs > src/a; rm src/b; mkdir new; touch new/file z/zz", &[]);
    stage.sh("mv z y; ln -s y z");
    refused(&stage, &["u"], "a link has taken the place");
    assert_eq!(stage.sh("ls -A"), ".git\n.gitignore\nsrc\ny\nz\n");
}

#[test]
fn failed_work_is_landed_only_once_mended_undone_or_forced() {
    let stage = repository();
    let check = ["--validation", "grep -q good src/a"];
    has(&work(&stage, "w", "echo bad > src/a", &check), json!({"is_error": true}));
    has(&go_on(&stage, "w", "true", &[]), json!({"is_error": false}));
    refused(&stage, &["w"], "Turn 1 failed");
    go_on(&stage, "w", "echo good > src/a", &check);
    go_on(&stage, "w", "echo stray > src/b", &["--allowed", "src/a"]);
    refused(&stage, &["w"], "Turn 4 failed");
    stage.run(&["undo", "w"]);
    has(&stage.run(&["accept", "w", "--json"]).json(), json!({"changed_files": {"modified": ["src/a"]}}));

    go_on(&stage, "w", "echo bad > src/a", &check);
    refused(&stage, &["w"], "Turn 5 failed");
    assert_eq!(stage.run(&["accept", "w", "--force"]).code, 0);
    assert_eq!(stage.read("src/a").unwrap(), "bad\n");
}

#[test]
fn discarded_work_leaves_no_trace_but_can_be_brought_back() {
    let stage = repository();
    work(&stage, "w", "echo theirs > src/a", &[]);
    let dir = worktree_of(&stage, "w");
    has(&stage.run(&["accept", "w", "--discard", "--json"]).json(), json!({"changed_files": {"modified": ["src/a"]}}));
    assert!(!dir.exists() && stage.sh("git worktree list").lines().count() == 1);
    refused(&stage, &["w"], "is gone");

    has(&stage.ask("recall", &["--resume", "w"]), json!({"result": "~RUN echo theirs"}));
    assert_eq!(stage.run(&["undo", "w", "--redo"]).code, 0);
    assert_eq!(stage.run(&["accept", "w"]).code, 0);
    assert_eq!(stage.read("src/a").unwrap(), "theirs\n");
}

#[test]
fn only_an_idle_worktree_without_work_is_pruned() {
    let stage = repository();
    for name in ["landed", "unlanded", "by-hand", "recent"] {
        work(&stage, name, &format!("touch {name}"), &[]);
    }
    ["landed", "by-hand", "recent"].into_iter().for_each(|name| assert_eq!(stage.run(&["accept", name]).code, 0));
    write(&worktree_of(&stage, "by-hand").join("src/a"), "edited");
    let store = rusqlite::Connection::open(stage.state_dir().join("bridge.sqlite")).unwrap();
    store
        .execute_batch("UPDATE worktrees SET settled_at = 0; UPDATE sessions SET updated_at = 0 WHERE name != 'recent'")
        .unwrap();

    work(&stage, "next", "true", &[]);
    let kept = ["landed", "unlanded", "by-hand", "recent"].map(|name| worktree_of(&stage, name).exists());
    assert_eq!(kept, [false, true, true, true]);
}

#[test]
fn a_subfolder_and_its_packet_file_carry_over_with_the_ignored_files_that_it_names() {
    let stage = repository();
    let src = stage.workspace.join("src");
    let packet = json!({"workspace": src, "objective": "x", "allowed_files": [src.join("a"), "dist/api.js"], "validation": "true"});
    stage.write("../packet.json", &packet.to_string());
    let script = "echo new > a; mkdir dist; touch dist/api.js dist/other";
    let result = work(&stage, "w", script, &["--workspace", "src", "--packet", "../packet.json"]);
    has(&result, json!({"is_error": false}));
    has(
        &stage.run(&["accept", "w", "--json"]).json(),
        json!({"changed_files": {"added": ["src/dist/api.js"], "modified": ["src/a"]}}),
    );
}

#[test]
fn the_users_own_stash_and_branches_are_not_blamed_on_a_worktree() {
    let stage = repository();
    stage.sh("git config user.name test; git config user.email test");
    let user = format!(
        "cd {}; echo wip > src/a; git stash -q; git remote add x x; git config branch.x.remote x",
        stage.workspace.display()
    );
    let result = work(&stage, "w", &user, &["--allowed", "."]);
    has(&result, json!({"is_error": false, "supervisor": {"warnings": [{"type": "git_state_changed"}]}}));
    for script in ["git stash drop -q", "echo wip > src/a; git stash -q", "git config core.fsmonitor evil"] {
        let result = go_on(&stage, "w", script, &["--allowed", "."]);
        has(&result["supervisor"]["violations"], json!([{"type": "git_state_changed"}]));
    }
}

#[test]
fn what_cannot_have_a_worktree_is_refused() {
    has(&Stage::obedient().ask("hi", &["--worktree"]), json!({"is_error": true, "result": "~not in a git repository"}));
    let stage = repository();
    stage.ask("hi", &["--name", "here"]);
    has(&stage.ask("hi", &["--resume", "here", "--worktree"]), json!({"is_error": true, "result": "~works in place"}));
    refused(&stage, &["here"], "works in place");
    work(&stage, "w", "true", &[]);
    has(&stage.ask("hi", &["--resume", "w", "--fork-session"]), json!({"is_error": true, "result": "~has a worktree"}));
}

#[test]
fn rejected_work_does_not_come_back_through_undo_or_redo() {
    let stage = repository();
    let check = ["--allowed", "src", "--validation", "! grep -q bad src/a"];
    work(&stage, "mended", "echo bad > src/a", &check);
    go_on(&stage, "mended", "echo good > src/a", &check);
    stage.run(&["undo", "mended"]);
    refused(&stage, &["mended"], "Turn 1 failed");

    work(&stage, "redone", "touch stray", &check);
    stage.run(&["undo", "redone"]);
    assert_eq!(stage.run(&["accept", "redone"]).code, 0);
    stage.run(&["undo", "redone", "--redo"]);
    refused(&stage, &["redone"], "Turn 1 failed");

    work(&stage, "skipped", "echo 1 > stray", &check);
    go_on(&stage, "skipped", "echo 2 > stray", &check);
    stage.run(&["undo", "skipped", "--turn", "1"]);
    stage.run(&["undo", "skipped"]);
    refused(&stage, &["skipped"], "Turn 1 failed");

    work(&stage, "in-part", "echo bad > src/a", &check);
    go_on(&stage, "in-part", "echo good | tee src/a > src/b", &check);
    write(&worktree_of(&stage, "in-part").join("src/b"), "by hand");
    stage.run(&["undo", "in-part"]);
    refused(&stage, &["in-part"], "Turn 1 failed");
}

#[test]
fn a_worktree_tracks_what_the_users_checkout_tracks() {
    let stage = repository();
    stage
        .sh("mkdir -p build lib/dist; echo 1 | tee build/ci.sh > lib/dist/i.js; git add build; ln -s $PWD/src current");
    stage.sh("cd lib; echo dist > .gitignore; git init -q .; git add -f .; git commit -qm lib");
    let script = "echo 2 | tee build/ci.sh lib/dist/i.js > current/a; mkdir target; touch target/x target/y; \
                  git add target/y; git init -q new; touch new/file";
    work(&stage, "w", script, &[]);
    assert_eq!(stage.read("src/a").unwrap(), "a\n");
    let modified = ["build/ci.sh", "lib/dist/i.js", "src/a"];
    has(
        &stage.run(&["accept", "w", "--json"]).json(),
        json!({"changed_files": {"modified": modified}, "left_behind": ["new", "target/x", "target/y"]}),
    );
}

#[test]
fn a_by_product_stays_behind_until_someone_works_on_it() {
    let stage = repository();
    work(&stage, "w", "echo out >> .gitignore", &["--validation", "echo v >> src/b; echo v >> src/c"]);
    go_on(&stage, "w", "true", &["--validation", "mkdir out; touch out/junk"]);
    let accept = || stage.run(&["accept", "w", "--json"]).json()["changed_files"].clone();
    has(&accept(), json!({"added": [], "modified": [".gitignore"]}));
    write(&worktree_of(&stage, "w").join("src/b"), "by hand");
    go_on(&stage, "w", "echo agent >> src/c", &["--validation", "touch src/b"]);
    has(&accept(), json!({"added": [], "modified": ["src/b", "src/c"]}));
    stage.run(&["undo", "w", "--turn", "1"]);
    has(&accept(), json!({"modified": [".gitignore"]}));
    assert_eq!(stage.read(".gitignore").unwrap(), "dist\n");
}

#[test]
fn work_outside_a_subfolder_is_kept_and_needs_force() {
    let stage = repository();
    work(&stage, "w", "cd ..; mv src lib", &["--workspace", "src"]);
    has(&go_on(&stage, "w", "true", &["--workspace", "src"]), json!({"is_error": true, "result": "~is gone"}));
    refused(&stage, &["w"], "no audit saw: lib/a");
    assert_eq!(stage.run(&["accept", "w", "--force"]).code, 0);
    assert_eq!(stage.sh("ls"), "lib\n");
}

#[test]
fn files_that_cannot_be_saved_are_landed_and_a_moved_repository_is_not_made_again() {
    let stage = repository();
    stage.write("settings", KEY);
    work(&stage, "w", "echo more >> settings", &[]);
    stage.sh("mv .git ../git");
    assert!(stage.run(&["accept", "w"]).stderr.contains("Move it back"));
    stage.sh("mv ../git .git");
    assert_eq!(stage.run(&["accept", "w"]).code, 0);
    assert_eq!(stage.read("settings").unwrap(), format!("{KEY}more\n"));
}

#[test]
fn a_rule_that_names_the_users_own_path_holds_in_the_worktree() {
    let stage = repository();
    stage.play(json!({"turns": [{"steps": [{"write": {"path": "src/a", "content": ""}}]}]}));
    let rule = format!("Edit({}/src/a)", stage.workspace.display());
    has(&work(&stage, "w", "", &["--disallowedTools", &rule]), json!({"supervisor": {"changed_count": 0}}));
}

#[test]
fn an_accept_that_is_killed_half_way_is_taken_back_and_can_be_run_again() {
    let stage = repository();
    stage.sh("mkdir many; for i in $(seq 1000 1400); do echo mine > many/$i; done");
    let before = stage.sh(STATE) + &stage.sh("cat many/*");
    let script = "rm -r src; echo file > src; for f in many/*; do echo theirs > $f; done; mkdir n; touch n/n";
    for (name, then) in [("dropped", "--discard"), ("landed", "--json")] {
        work(&stage, name, script, &[]);
        let mut accept = stage.command(&["accept", name]).spawn().unwrap();
        while stage.read("src/a").is_some() && accept.try_wait().unwrap().is_none() {}
        accept.kill().and(accept.wait()).unwrap();
        // On a busy machine it may have finished first, and then only its outcome can be checked.
        if !stage.workspace.join(".zcode-bridge-landing/plan").exists() {
            assert_eq!(stage.run(&["accept", name]).code, 0);
            break;
        }
        assert_eq!(stage.run(&["accept", name, then]).code, 0);
        if then == "--discard" {
            assert_eq!(stage.sh(STATE) + &stage.sh("cat many/*"), before);
        }
    }
    assert_eq!(stage.sh("ls -A; cat src; sort -u many/*"), ".git\n.gitignore\nmany\nn\nsrc\nfile\ntheirs\n");
}

#[test]
fn a_removed_directory_keeps_what_else_the_user_has_in_it() {
    let stage = repository();
    work(&stage, "w", "rm -r src", &[]);
    stage.write("src/mine", "");
    assert_eq!(stage.run(&["accept", "w"]).code, 0);
    assert_eq!(stage.sh("ls src"), "mine\n");
}
