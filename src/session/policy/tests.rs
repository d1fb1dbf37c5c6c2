use serde_json::json;

use super::*;
use crate::engine::{RequestId, ToolCallId};

const WORKSPACE: &str = "/no/such/workspace";

fn policy(mode: Mode, allowed: &str, disallowed: &str) -> Policy {
    let (allowed, disallowed) =
        (ToolRule::allowing(&[allowed.into()]).unwrap(), ToolRule::denying(&[disallowed.into()]).unwrap());
    Policy::new(WORKSPACE.into(), Permissions { mode, allowed, disallowed, ..Permissions::default() })
}

fn under_packet(mut policy: Policy, packet: serde_json::Value) -> Policy {
    policy.packet = Some(Packet::parse(&packet.to_string(), WORKSPACE.as_ref()).unwrap());
    policy
}

/// Each case is a ruling, a tool, and its path or command.
#[track_caller]
fn check(policy: &Policy, cases: &[&str]) {
    for case in cases {
        let [expected, name, subject] = case.splitn(3, ' ').chain([""]).collect::<Vec<_>>()[..3] else { panic!() };
        let kind = match name {
            "ExitPlanMode" => RequestKind::Plan,
            "AskUserQuestion" => RequestKind::Questions,
            _ => RequestKind::Permission,
        };
        let input = if subject.is_empty() { json!({}) } else { json!({"command": subject, "file_path": subject}) };
        let call = ToolCall { id: ToolCallId::default(), name: name.into(), input, parent: None };
        let ruling = format!("{:?}", policy.judge(&Request { id: RequestId::default(), kind, call }));
        assert!(ruling.starts_with(expected), "{case}: {ruling}");
    }
}

#[test]
fn each_mode_allows_its_own() {
    check(&policy(Mode::Build, "", ""), &["Ask Write a", "Ask Bash make", "Ask mcp__s__t"]);
    let edit = [
        "Allow Write a",
        "Allow Edit /no/such/workspace/a",
        "Ask Write ../a",
        "Ask Write .git/config",
        "Ask Write a/.GIT/x",
        "Ask Write",
        "Ask Bash make",
    ];
    check(&policy(Mode::Edit, "", ""), &edit);
    check(
        &policy(Mode::Yolo, "", ""),
        &["Allow Write /etc/a", "Allow Bash make", "Allow js", "Ask AskUserQuestion", "Ask ExitPlanMode"],
    );
    let plan = [
        "Deny Write a",
        "Deny Write",
        "Deny Bash make",
        "Allow Write .zcode/plans/p.md",
        "Ask mcp__s__t",
        "Ask ExitPlanMode",
    ];
    check(&policy(Mode::Plan, "Write Bash", ""), &plan);
}

#[test]
fn read_only_beats_every_mode_and_so_does_a_packet_in_plan_mode() {
    let mut read_only = policy(Mode::Yolo, "", "");
    read_only.permissions.read_only = true;
    let planning =
        under_packet(policy(Mode::Yolo, "", ""), json!({"allowed_files": ["a"], "validation": "make", "mode": "Plan"}));
    for policy in [read_only, planning] {
        check(&policy, &["Deny Write a", "Deny Bash make", "Deny ExitPlanMode", "Deny js", "Ask mcp__s__t"]);
    }
}

#[test]
fn a_packet_decides_every_write() {
    let packet = json!({"allowed_files": ["src"], "forbidden_files": ["src/test"], "validation": "npm test"});
    let writes = [
        "Allow Write src/a",
        "Deny Write b",
        "Deny Edit src/test/a",
        "Deny Write src/../../a",
        "Deny Write src/.git/x",
        "Deny Write",
    ];
    for mode in [Mode::Build, Mode::Yolo] {
        check(&under_packet(policy(mode, "Write", ""), packet.clone()), &writes);
    }
    check(&under_packet(policy(Mode::Edit, "", ""), packet), &["Allow Bash npm test", "Ask Bash npm test; rm a"]);
}

#[test]
fn every_part_of_a_command_must_be_allowed() {
    let cases = [
        "Allow Bash npm test",
        "Allow Bash npm  test -- 'a; b' 2>&1 | tail -n 5",
        "Allow Bash git diff && npm test",
        "Ask Bash npm testing",
        "Ask Bash git diff HEAD",
        "Ask Bash npm test; rm a",
        "Ask Bash npm test & rm a",
        "Ask Bash npm test\nrm a",
        "Ask Bash npm test $(rm a)",
        "Ask Bash npm test \"`rm a`\"",
        "Ask Bash npm test > a",
        "Ask Bash npm test >/dev/nullx",
        "Ask Bash npm test #'\nrm a #'",
        "Ask Bash npm test \\\"; rm a; \\\"",
        "Ask Bash NODE_OPTIONS=x npm test",
        "Ask Bash ;",
    ];
    check(&policy(Mode::Build, "Bash(npm test:*), Bash(tail *) Bash(git diff)", ""), &cases);
}

#[test]
fn one_part_of_a_command_is_enough_to_deny_it() {
    let cases = [
        "Deny Bash git push",
        "Deny Bash make && git  'push' origin",
        "Deny Bash A=1 /usr/bin/git push",
        "Deny Bash echo $(git push)",
        "Deny Bash sh -c 'cd a; git push'",
        "Deny Bash if true; then git push; fi",
        "Allow Bash git commit -m 'git push'",
        "Allow Bash git pushover",
    ];
    check(&policy(Mode::Yolo, "Bash", "Bash(git push:*)"), &cases);
}

#[test]
fn rules_name_paths_tools_and_servers() {
    let allowed = [
        "Allow Write docs/a/b.md",
        "Ask Write a/docs/b",
        "Allow Edit /tmp-x/a",
        "Allow mcp__s__t",
        "Ask mcp__s2__t",
        "Allow mcp__u__get_a",
    ];
    check(&policy(Mode::Build, "Edit(./docs/**) Write(//tmp-x/*) mcp__s mcp__u__get_*", ""), &allowed);
    let denied = [
        "Deny Write a/b.lock",
        "Deny Edit src/a",
        "Deny Write",
        "Deny Agent",
        "Deny mcp__s__t",
        "Allow Write b",
        "Allow mcp__u__t",
    ];
    check(&policy(Mode::Yolo, "", "Edit(*.lock) Write(/no/such/workspace/src) Task mcp__s__*"), &denied);
    for (rule, error) in [("Bash(git", "no tool rule"), ("WebFetch(domain:x)", "cannot be enforced")] {
        assert!(ToolRule::denying(&[rule.into()]).unwrap_err().to_string().contains(error));
    }
}

#[test]
fn tools_that_must_not_run_are_withheld_from_the_engine() {
    assert_eq!(
        policy(Mode::Yolo, "", "webfetch Bash(rm:*) mcp__s").withheld_tools(),
        ["AskUserQuestion", "EnterPlanMode", "WebFetch", "mcp__s"]
    );
    assert_eq!(
        policy(Mode::Plan, "", "").withheld_tools(),
        ["Agent", "AskUserQuestion", "EnterPlanMode", "Task", "js", "mcp__node_repl__js"]
    );
    assert!(policy(Mode::Yolo, "", "js").withheld_tools().contains(&"mcp__node_repl__js".to_owned()));
    check(&policy(Mode::Yolo, "", "Bash(*.lock)"), &["Allow Write a.lock"]);
    let mut strict = policy(Mode::Yolo, "", "");
    strict.permissions = Permissions { can_ask: true, only_given_mcp_servers: true, ..strict.permissions };
    strict.mcp_servers = vec!["s".into()];
    assert!(strict.withheld_tools().is_empty());
    check(&strict, &["Allow mcp__s__t", "Deny mcp__other__t"]);
    strict.permissions.only_tools = Some(vec!["Read".into()]);
    check(&strict, &["Deny SomeNewTool", "Allow Read a", "Allow mcp__s__t"]);
}
