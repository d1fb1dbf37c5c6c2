//! No descendant of a kept program survives it, or our letting go of it.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use zcode_bridge::process::{Custody, Tree, use_executable};

/// Runs a script that prints a descendant's id, and returns the exit code once that one is gone.
fn check(script: &str, let_go: bool) -> i32 {
    use_executable(env!("CARGO_BIN_EXE_zcode-bridge"));
    let (mut command, tree) = Tree::command("sh", Custody::default()).unwrap();
    let mut child = command.args(["-c", script]).stdout(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
    let _kept = (!let_go).then_some(tree);
    let code = child.wait().unwrap().code().unwrap();
    assert!(crate::support::is_gone(line.trim().parse().unwrap()));
    code
}

#[test]
fn a_background_child_ends_with_its_program() {
    assert_eq!(check("sleep 600 & echo $!; exit 7", false), 7);
}

#[test]
fn letting_go_ends_a_child_that_left_the_group_and_ignores_sigterm() {
    let script = r#"perl -e 'use POSIX; setsid; $SIG{TERM} = "IGNORE"; $| = 1; print "$$\n"; sleep 600' & wait"#;
    assert_eq!(check(script, true), 143);
}
